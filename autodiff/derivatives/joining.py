"""`stack` and `concatenate` with their gradients. Transposing goes op -> op_grad -> op_double_grad -> op_grad."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.movement import split_axis
from autodiff.derivatives.rule import Tangents, register_rule
from prims.ir.axes import AxisMap, along_axis
from prims.ir.graph import Node
from prims.ir.operators import Composite, composite
from prims.ir.types import ArrayType, replaced, without
from prims.primitives import build, shape
from prims.primitives.control import uncompress


class Joining(NamedTuple):
    op: Composite
    grad: Composite
    double_grad: Composite

    def join_present(self, parts: Tangents, **params: Any) -> Node | None:
        """The double gradient. Missing parts are not operands: they become zeros only when it is decomposed."""
        present = [part for part in parts if part is not None]
        return self.double_grad(*present, **params, present=tuple(map(bool, parts))) if present else None


@dataclass(frozen=True)
class _Join(Linear):
    """Joining tangents leaves out the missing ones, as joining cotangents does."""

    join: Callable[[Node, Tangents], Node | None] = lambda *_: None

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        return node.rebuild([t for t in tangents if t]) if all(tangents) else [self.join(node, tangents)]


def _declare(
    name: str,
    join: Callable[..., Node],
    split: Callable[..., list[Node]],
    missing_type: Callable[..., ArrayType],
    layout: Callable[[Node], dict[str, Any]],
    join_axes: Callable[..., AxisMap],
    split_axes: Callable[..., AxisMap],
) -> Joining:
    """`layout(node)` gives the params with which the result of the join `node` is split again."""

    def fill(*parts: Node, present: tuple[bool, ...], **params: Any) -> Node:
        given = enumerate(uncompress(parts, present))
        filled = [part or build.zeros(missing_type(parts[0], at, **params)) for at, part in given]
        return join(filled, params["axis"])

    def split_params(node: Node) -> dict[str, Any]:
        return layout(node) if node.op is ops.op else {k: v for k, v in node.params.items() if k != "present"}

    def flags(node: Node) -> Sequence[bool]:
        return node.params.get("present", [True] * len(node.inputs))  # type: ignore[no-any-return]

    def transpose(node: Node, cotangent: Node) -> Tangents:
        return [part for part, flag in zip(ops.grad.bind([cotangent], split_params(node)), flags(node)) if flag]

    def join_tangents(node: Node, tangents: Tangents) -> Node | None:
        return ops.join_present(uncompress(tangents, flags(node)), **split_params(node))

    ops = Joining(
        composite(name, lambda *parts, axis: join(parts, axis), axes=join_axes),
        composite(f"{name}_grad", split, multiple=True, axes=split_axes),
        composite(f"{name}_double_grad", fill, axes=join_axes),
    )
    register_rule(ops.op, _Join(transpose, moves=True, join=join_tangents))
    register_rule(ops.double_grad, _Join(transpose, moves=True, fills=True, join=join_tangents))
    register_rule(ops.grad, Linear(lambda node, *parts: [ops.join_present(parts, **node.params)], moves=True))
    return ops


def _stack_axes(*parts: ArrayType, axis: int, **_: Any) -> AxisMap:
    names = tuple(range(parts[0].ndim))
    return AxisMap((names,) * len(parts), (*names[:axis], None, *names[axis:]))


def _unstack_axes(x: ArrayType, *, axis: int) -> AxisMap:
    return AxisMap(along_axis(x, axis=axis).operands, without(tuple(range(x.ndim)), (axis,)))


stack = _declare(
    "stack",
    build.stack,
    lambda x, *, axis: [build.take_one(x, axis, at) for at in range(x.shape[axis])],
    lambda part, at, *, axis: part.type,
    lambda node: dict(node.params),
    _stack_axes,
    _unstack_axes,
)

concatenate = _declare(
    "concatenate",
    build.concatenate,
    lambda x, *, axis, sizes: split_axis(x, axis, sizes),
    lambda part, at, *, axis, sizes: ArrayType(replaced(part.shape, axis, sizes[at]), part.dtype),
    lambda node: {**node.params, "sizes": tuple(part.shape[node.params["axis"]] for part in node.inputs)},
    along_axis,
    along_axis,
)
CONCATENATIONS = (concatenate.op, shape.concatenate)
