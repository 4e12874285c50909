"""Axis rules: which operand axes run in step with which result axes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from prims.ir.graph import Node, fold
from prims.ir.operators import Composite, decomposition
from prims.ir.types import ArrayType

Names = tuple[int | None, ...]

# An axis whose entries no longer keep to themselves.
MIXED = -1


class AxisMap(NamedTuple):
    """A name for each axis, as in einsum. Entry i along a name depends only on entry i along that name.

    `None` is an axis that the operator mixes or moves along. A name that the results lack is reduced by `reducer`.
    All results of an operator share the leading names in `result`.
    """

    operands: tuple[Names, ...]
    result: Names
    reducer: str | None = None


def in_step_except(*types: ArrayType, axes: Sequence[int]) -> AxisMap:
    """The rule of an operator that keeps the rank and works along `axes` alone."""
    names = tuple(None if axis in axes else axis for axis in range(types[0].ndim))
    return AxisMap((names,) * len(types), names)


def along_axes(*types: ArrayType, axes: Sequence[int], **_: Any) -> AxisMap:
    return in_step_except(*types, axes=axes)


def along_axis(*types: ArrayType, axis: int, **_: Any) -> AxisMap:
    return in_step_except(*types, axes=(axis,))


def axis_map(node: Node) -> AxisMap | None:
    if node.op.pointwise:
        return in_step_except(*[operand.type for operand in node.inputs], axes=())
    return node.op.axes(*[operand.type for operand in node.inputs], **node.params) if node.op.axes else None


def follow_axis(node: Node, axes: list[int | None]) -> Sequence[int | None]:
    """Where the rows of the operands are in each result: an axis, `MIXED`, or `None` if no rows reach it."""
    if all(axis is None for axis in axes):
        return [None] * len(node.types)
    if node.op.follow is not None:
        return node.op.follow(node, axes)
    rule = axis_map(node)
    if rule is None and isinstance(node.op, Composite):
        return decomposition(node).fold(axes, follow_axis)
    if rule is not None and MIXED not in axes:
        names = {names[axis] for names, axis in zip(rule.operands, axes) if axis is not None}
        if len(names) == 1 and (name := names.pop()) is not None and name in rule.result:
            return [rule.result.index(name)] * len(node.types)
    return [MIXED] * len(node.types)


def join_axes(*axes: int | None) -> int | None:
    """Where the rows are in a value that may be any of several."""
    distinct = set(axes) - {None}
    return MIXED if len(distinct) > 1 else next(iter(distinct), None)


def row_axes(outputs: Sequence[Node], rows: dict[Node, int]) -> list[int | None]:
    """The axis of each output that runs in step, along every path, with the given axes of the nodes in `rows`."""
    return fold(outputs, dict(rows), follow_axis)


def resized(node: Node, inputs: Sequence[Node], sizes: Mapping[int, int]) -> tuple[Node, ...]:
    """The equation on operands that are cut along in-step axes. `sizes` has the new size of those result axes."""
    if "shape" not in node.params:
        return node.op.bind(inputs, node.params)
    shape = tuple(sizes.get(axis, size) for axis, size in enumerate(node.params["shape"]))
    return node.op.bind(inputs, {**node.params, "shape": shape})
