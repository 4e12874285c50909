"""What the differentiating transforms share: checking arguments, tracing the function, closing its body."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from autodiff.derivatives.requests import FORWARD
from autodiff.derivatives.rule import NONE, rule_of
from autodiff.tracing.arrays import PYTHON_SCALARS, canonical_dtype, capture, cast_on_host
from autodiff.tracing.edges import RequestBody
from autodiff.tracing.errors import user_facing
from autodiff.tracing.promotion import as_tensor, int_tuple, scalar
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import state, tracing
from prims.ir.graph import PICK, Node, Op, topological
from prims.ir.program import Program
from prims.ir.types import has_tangent, is_complex
from prims.primitives import build

Function = Callable[..., Any]
Argnums = int | Sequence[int]
TreeDef = Any


def transformed(function: Function, name: str, wrapper: Function) -> Function:
    """`wrapper` under the name and docstring of the `function` that the transform `name` was given."""
    if not callable(function):
        raise TypeError(
            f"{name}: expected a function, got {type(function).__name__}; write {name}(f)(x), not {name}(f(x))"
        )
    return user_facing(functools.wraps(function, updated=())(wrapper))


def as_argument(value: Any) -> Tensor:
    """A transform's argument. Outside any trace, even a Python scalar is an argument of the compiled code."""
    if type(value) in PYTHON_SCALARS and not state.traces:
        return Tensor(capture(cast_on_host(value, canonical_dtype(type(value)))), type(value) is not bool)
    return as_tensor(value)


def flatten(
    transform: str, what: str, tree: Any, convert: Callable[[Any], Tensor] = as_argument
) -> tuple[list[Tensor], TreeDef]:
    leaves, structure = jax.tree.flatten(tree)
    tensors = []
    for leaf in leaves:
        try:
            tensors.append(convert(leaf))
        except (TypeError, OverflowError) as error:
            error.args = (f"{transform}: {what}{leaf_path(tree, len(tensors))}: {error}",)
            raise
    return tensors, structure


def leaf_path(tree: Any, position: int) -> str:
    return jax.tree_util.keystr(jax.tree_util.tree_leaves_with_path(tree)[position][0])


def chosen_positions(transform: str, argnums: Argnums, count: int) -> tuple[int, ...]:
    positions = int_tuple(argnums)
    if not all(-count <= at < count for at in positions):
        raise TypeError(
            f"{transform}: argnums={argnums}, but the function was called with {count} positional arguments"
        )
    if len({at % count for at in positions}) < len(positions):
        raise ValueError(f"{transform}: argnums={argnums} names an argument twice")
    return tuple(at % count for at in positions)


def require_float_input(transform: str, name: str, node: Node) -> None:
    if not has_tangent(node.dtype):
        raise TypeError(
            f"{transform}: {name} is {node.type}, and there is no derivative with respect to {node.dtype}. "
            "Pass floats (1.0, not 1), or leave it out of what is differentiated"
        )


def require_float_output(transform: str, name: str, node: Node) -> None:
    if has_tangent(node.dtype):
        return
    # Name what made it discrete, not the sums and reshapes that came after.
    discrete = topological([node], enter=lambda x: not any(has_tangent(type_.dtype) for type_ in x.types))
    culprits = [x.op.name for x in discrete if x.inputs and x.op is not PICK and rule_of(x.op) in (None, NONE)] or [
        node.op.name
    ]
    raise TypeError(
        f"{transform}: {name} is {node.type}, from {', '.join(dict.fromkeys(culprits))}, which has no derivative. "
        "Differentiate a float result, and return others through has_aux=True"
    )


def require_dtypes(
    transform: str, mode: str, arguments: Sequence[Any], outputs: Sequence[Any], holomorphic: bool
) -> None:
    """A gradient or a Jacobian has one number for each pair of entries, and two complex ones have two derivatives."""
    of_arguments, of_outputs = ([is_complex(x.dtype) for x in values] for values in (arguments, outputs))
    if holomorphic and not all(of_arguments + of_outputs):
        raise TypeError(f"{transform}: with holomorphic=True, the arguments and the outputs must all be complex")
    if not holomorphic and mode == FORWARD and any(of_arguments):
        raise TypeError(
            f"{transform}: an argument is complex. Pass its real and imaginary parts apart, use ad.jacrev if the "
            "outputs are real, or set holomorphic=True on grad, a Jacobian or hessian if the function is holomorphic"
        )
    if not holomorphic and mode != FORWARD and any(of_outputs):
        raise TypeError(
            f"{transform}: an output is complex. Take its real part or its magnitude, use ad.jacfwd if the arguments "
            "are real, or set holomorphic=True if the function is holomorphic"
        )


@dataclass
class Recording:
    """A traced call. The body's first inputs are `arguments` and its first outputs are `outputs`; the rest is aux."""

    body: Program
    operands: list[Node]
    arguments: list[Tensor]
    argument_tree: TreeDef
    outputs: list[Tensor]
    output_tree: TreeDef
    aux: list[Tensor]
    aux_tree: TreeDef

    def request(self, op: Op, extra: Sequence[Node], **params: Any) -> tuple[Any, Any, list[Tensor]]:
        """Record a request on this body. Returns the output, the aux, and the derivatives."""
        positions = {"wrt": tuple(range(len(self.arguments))), "of": tuple(range(len(self.outputs)))}
        results = op.bind([*self.operands, *extra], {"body": self.body, **positions, **params})
        return *self.unflatten(results), [Tensor(node) for node in results[len(self.body.outputs) :]]

    def primal(self) -> tuple[Any, Any]:
        """The output and the aux, without a request. A later one holds a copy of them that `gradients` cannot reach."""
        results, count = self.body.inline(*self.operands), len(self.outputs)
        if self.aux:
            read = {x for node in topological(results[:count], set(self.operands)) for x in node.inputs}
            self.body = RequestBody(self.body, read.intersection(results[count:]).difference(self.operands))
        return self.unflatten(results)

    def unflatten(self, nodes: Sequence[Node]) -> tuple[Any, Any]:
        values = [Tensor(node, like._weak) for node, like in zip(nodes, self.outputs + self.aux)]
        count = len(self.outputs)
        return self.output_tree.unflatten(values[:count]), self.aux_tree.unflatten(values[count:])


def record(
    transform: str,
    function: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    positions: Sequence[int],
    has_aux: bool,
) -> Recording:
    """Trace `function` with respect to the arguments at `positions`. The others are passed as they are."""
    arguments: list[Tensor] = []
    for at in positions:
        leaves, _ = flatten(transform, f"argument {at}", args[at])
        for number, leaf in enumerate(leaves):
            if not has_tangent(leaf.dtype):
                require_float_input(transform, f"argument {at}{leaf_path(args[at], number)}", leaf._node)
        arguments += leaves
    argument_tree: TreeDef = jax.tree.structure(tuple(args[at] for at in positions))
    with tracing(transform, differentiates=True) as trace:
        inputs = [Tensor(trace.input(x._node.type, x._node), x._weak) for x in arguments]
        trace.connect([x._node for x in inputs], [x._node for x in arguments], aliases=False)
        traced = dict(zip(positions, argument_tree.unflatten(inputs)))
        result = function(*[traced.get(at, arg) for at, arg in enumerate(args)], **kwargs)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"{transform}: with has_aux=True the function must return a pair (output, aux)")
        output, aux = result if has_aux else (result, None)
        outputs, output_tree = flatten(transform, "the output", output)
        aux_leaves, aux_tree = flatten(transform, "aux", aux)
        for number, leaf in enumerate(outputs):
            if not has_tangent(leaf.dtype):
                require_float_output(transform, f"the output{leaf_path(output, number)}", leaf._node)
        body, captured = trace.close([x._node for x in inputs], [y._node for y in outputs + aux_leaves])
    operands = [*[x._node for x in arguments], *captured]
    return Recording(body, operands, arguments, argument_tree, outputs, output_tree, aux_leaves, aux_tree)


def matching(transform: str, what: str, tree: Any, like: Sequence[Tensor], structure: TreeDef) -> list[Node]:
    """Tangents or cotangents, checked against the values that they belong to."""
    leaves, given = jax.tree.flatten(tree)
    if given != structure:
        raise TypeError(f"{transform}: the {what} has the structure {given}; give it the structure {structure}")
    tensors, _ = flatten(transform, f"the {what}", tree)
    nodes = []
    for at, (leaf, tensor, primal) in enumerate(zip(leaves, tensors, like)):
        converts = (tensor._weak or primal._weak) and is_complex(tensor.dtype) <= is_complex(primal.dtype)
        if tensor.shape != primal.shape or not (tensor.dtype == primal.dtype or converts):
            raise (TypeError if tensor.shape == primal.shape else ValueError)(
                f"{transform}: the {what}{leaf_path(tree, at)} is {tensor._node.type}; give it the shape and dtype "
                f"of its value, {primal._node.type}"
            )
        literal = type(leaf) in PYTHON_SCALARS
        nodes.append(scalar(leaf, primal.dtype) if literal else build.convert(tensor._node, primal.dtype))
    return nodes
