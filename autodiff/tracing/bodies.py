"""Tracing the body of a loop, a branch or a user's rule."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from autodiff.runtime.leaves import CAPTURED, value_of
from autodiff.tracing.edges import require_none_between_steps
from autodiff.tracing.recording import TreeDef, flatten
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import Trace, close, state, tracing
from prims.ir.graph import INPUT, PICK, Node, placeholder
from prims.ir.program import Program
from prims.ir.types import ArrayType
from prims.primitives.constants import literal


class Body(NamedTuple):
    """A traced function. The program's inputs are its arguments' leaves, then `captured`."""

    program: Program
    captured: list[Node]
    output_tree: TreeDef
    weak: list[bool]

    def unflatten(self, results: Sequence[Node]) -> Any:
        return self.output_tree.unflatten(list(map(Tensor, results, self.weak)))

    def taking(self, captured: Sequence[Node]) -> Program:
        """The program whose inputs are the arguments' leaves, then these nodes, which include the captured ones."""
        count = len(self.program.inputs) - len(self.captured)
        own = dict(zip(self.captured, self.program.inputs[count:]))
        extra = [own.get(node) or placeholder(node.type) for node in captured]
        return Program([*self.program.inputs[:count], *extra], self.program.outputs)

    def describe(self) -> str:
        return describe(self.output_tree, self.program.output_types)


def describe(tree: TreeDef, types: Sequence[ArrayType]) -> str:
    return str(tree.unflatten(list(map(str, types)))).replace("'", "")


def all_captured(bodies: Sequence[Body]) -> list[Node]:
    return list(dict.fromkeys(node for body in bodies for node in body.captured))


@dataclass
class BodyTrace:
    """All that is built while this is open stays in the body, even if it depends on no argument.

    Moved out of a branch, `sqrt(x)` would be differentiated at the negative x that the branch guards against.
    """

    trace: Trace
    inputs: list[Node]

    def input(self, type_: ArrayType, weak: bool = False, source: Node | None = None) -> Tensor:
        self.inputs.append(self.trace.input(type_, source))
        return Tensor(self.inputs[-1], weak)

    def like(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [self.input(x._node.type, x._weak) for x in tensors]

    def standing_for(self, inputs: list[Tensor], outer: Sequence[Tensor], *, aliases: bool = True) -> list[Tensor]:
        """The `inputs`, now known to `gradients` as these tensors, or without `aliases` as rows of them."""
        self.trace.connect([x._node for x in inputs], [x._node for x in outer], aliases=aliases)
        return inputs

    def close(self, result: Any, carries: int = 0) -> Body:
        """In a loop, the first `carries` outputs are the next step's first inputs."""
        outputs, tree = flatten(self.trace.transform, "the output", result)
        if carries:
            require_none_between_steps(self.trace, {x: y._node for x, y in zip(self.inputs[:carries], outputs)})
        program, captured = close(self.inputs, [y._node for y in outputs], self._holds)
        return Body(program, captured, tree, [y._weak for y in outputs])

    def _holds(self, node: Node) -> bool:
        equation = node.inputs[0] if node.op is PICK else node
        return equation.serial > self.trace.start and node.op not in (INPUT, CAPTURED)


@contextmanager
def tracing_body(transform: str, *, differentiates: bool = False) -> Iterator[BodyTrace]:
    with tracing(transform, differentiates=differentiates) as trace:
        yield BodyTrace(trace, [])


def trace_body(
    transform: str, function: Callable[..., Any], leaves: Sequence[Tensor], structure: TreeDef, carries: int = 0
) -> Body:
    """Trace `function` on the `leaves` of the tuple that has this `structure`, with their values unknown."""
    with tracing_body(transform) as body:
        return body.close(function(*structure.unflatten(body.standing_for(body.like(leaves), leaves))), carries)


def trace_apart(
    transform: str,
    types: Sequence[ArrayType],
    function: Callable[..., Any],
    as_literal: Callable[[Node], Node] = lambda node: literal(value_of(node)),
) -> Program:
    """The program of a function that can be given no more operands, as in the middle of planning.

    `function` takes a list of tensors, and `as_literal` stands in for each array that it reads.
    """
    with state.replaced(traces={}), tracing_body(transform) as open_, state.replaced(in_operator=True):
        body = open_.close(function([open_.input(type_) for type_ in types]))
    return Program.build(types, lambda *inputs: body.program.inline(*inputs, *map(as_literal, body.captured)))
