"""A function of one number and some parameters, as a program that can be differentiated and applied entry by entry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from autodiff.derivatives.forward import push_forward, tangents_of
from autodiff.numpy.linalg.entrywise_calls import entrywise_call
from autodiff.tracing.operators import on_nodes
from autodiff.tracing.promotion import broadcast_all
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node, interning, placeholder
from prims.ir.program import Program
from prims.ir.types import BOOL, ArrayType, DType, float_limits, has_tangent, is_complex
from prims.primitives import build, complex_numbers, elementwise as ew


@dataclass(frozen=True)
class ScalarFunction:
    """`program` takes the number and then the parameters, all 0-D. The planner takes it for no body of an equation."""

    program: Program

    @staticmethod
    def of(function: Callable[[Tensor], Any], dtype: DType) -> "ScalarFunction":
        return ScalarFunction(Program.build([ArrayType((), dtype)], lambda x: [on_nodes(function)(x)]))

    def __call__(self, x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        return _entry_by_entry(self.program, [x, *parameters])[0]

    def with_error(self, x: Tensor, error: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
        """The value, and a first-order bound on its rounding error, if `x` is off by `error`."""
        return _entry_by_entry(_with_error(self.program), [x, *parameters, error])

    def partial(self, at: int = 0) -> "ScalarFunction":
        return ScalarFunction(_partial(self.program, at))

    def masked(self, otherwise: float = 0) -> "ScalarFunction":
        """The function with one more parameter, a boolean, without which it is the constant `otherwise`."""

        def choose(*inputs: Node) -> list[Node]:
            (y,) = self.program.inline(*inputs[:-1])
            return [ew.select(inputs[-1], y, build.full(y.type, otherwise))]

        return ScalarFunction(Program.build([*self.program.input_types, ArrayType((), BOOL)], choose))

    @property
    def is_constant(self) -> bool:
        """Whether only the parameters matter."""
        x = self.program.inputs[0]
        return x not in self.program.outputs and not any(x in node.inputs for node in self.program.nodes)

    def is_off(self, parameter: int, flag: bool) -> bool:
        """Whether a selection makes it a constant where that boolean parameter has this value."""
        switch = self.program.inputs[1 + parameter]

        def varies(node: Node, operands: list[bool]) -> Sequence[bool]:
            return [operands[2 - flag] if node.op is ew.select and node.inputs[0] is switch else any(operands)]

        return not self.program.fold([has_tangent(x.dtype) for x in self.program.inputs], varies)[0]

    def __str__(self) -> str:
        return f"<{' '.join(node.op.name for node in self.program.nodes if node.level) or 'x'}>"


def _entry_by_entry(program: Program, arguments: Sequence[Tensor]) -> list[Tensor]:
    def spread(node: Node, inputs: list[Node]) -> Sequence[Node]:
        return node.op.bind(broadcast_all(inputs), node.params) if inputs else node.rebuild(inputs)

    nodes = [x._node for x in arguments]
    return list(map(Tensor, broadcast_all([*program.fold(nodes, spread), *nodes])[: len(program.outputs)]))


@lru_cache(maxsize=512)
def _partial(program: Program, at: int) -> Program:
    def derive(*inputs: Node) -> list[Node]:
        ones = [build.full(x.type, 1) if x is inputs[at] else None for x in inputs]
        (y,), (slope,) = push_forward(program, inputs, ones)
        return [build.or_zeros(slope, y.type)]

    return Program.build(program.input_types, derive)


def _magnitude(x: Node) -> Node:
    return complex_numbers.modulus(x) if is_complex(x.dtype) else ew.abs_(x)


def _rounding(x: Node) -> Node:
    return build.scale(_magnitude(x), float(float_limits(x.dtype).eps))


@lru_cache(maxsize=512)
def _with_error(program: Program) -> Program:
    x, (y,) = program.inputs[0], program.outputs
    errors = {x: placeholder(x.type)}
    with interning():
        for node in program.nodes:
            for at, operand in enumerate(node.inputs if has_tangent(node.dtype) else ()):
                if operand in errors:
                    tangents: list[Node | None] = [None] * len(node.inputs)
                    tangents[at] = build.convert(errors[operand], operand.dtype)
                    # A user's rule may have no further derivative than the one that is asked for.
                    passed = None if node.op is entrywise_call else tangents_of(node, tangents)[0]
                    so_far = errors.get(node) or _rounding(node)
                    errors[node] = ew.add(so_far, _magnitude(passed)) if passed else so_far
        # Where a steep operator meets an exact zero, the bound is infinite or NaN. Times a zero gap it must vanish.
        bound = errors.get(y) or _rounding(y)
        bound = ew.minimum(bound, build.full(bound.type, float_limits(y.dtype).max / 2**10))
        return Program([*program.inputs, errors[x]], [y, ew.select(ew.lt(_rounding(y), bound), bound, _rounding(y))])
