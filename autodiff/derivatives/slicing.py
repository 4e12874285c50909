"""`strided_slice` and `diagonal` with their gradients."""

from collections.abc import Callable
from typing import Any

from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.movement import unslice_axis
from autodiff.derivatives.rule import register_rule
from prims.ir.axes import AxisMap, along_axes
from prims.ir.graph import Node
from prims.ir.operators import Composite, composite
from prims.ir.types import ArrayType
from prims.primitives import build, shape


def _declare(
    name: str, read: Callable[..., Node], put_back: Callable[..., Node], *rules: Callable[..., AxisMap]
) -> tuple[Composite, Composite]:
    """An operator that reads entries, its gradient, and its double gradient. All three take the same params."""
    op, double_grad = (composite(named, read, axes=rules[0]) for named in (name, f"{name}_double_grad"))
    grad = composite(f"{name}_grad", put_back, axes=rules[1])
    for reader in (op, double_grad):
        register_rule(reader, Linear(lambda node, g: [grad(g, **node.params)], moves=True))
    register_rule(grad, Linear(lambda node, g: [double_grad(g, **node.params)], moves=True, fills=True))
    return op, grad


Ints = tuple[int, ...]


def _ascending(start: int, stop: int, step: int) -> range:
    return range(start, stop, step)[:: 1 if step > 0 else -1] or range(0)


def _flip_backward_axes(x: Node, axes: Ints, strides: Ints) -> Node:
    backward = tuple(axis for axis, stride in zip(axes, strides) if stride < 0)
    return shape.reverse(x, axes=backward) if backward else x


def _strided_slice(x: Node, *, axes: Ints, starts: Ints, ends: Ints, strides: Ints, sizes: Ints) -> Node:
    for axis, read in zip(axes, map(_ascending, starts, ends, strides)):
        x = build.slice_axis(x, axis, read.start, read[-1] + 1 if read else 0, read.step if len(read) > 1 else 1)
    return _flip_backward_axes(x, axes, strides)


def _strided_slice_grad(x: Node, *, axes: Ints, starts: Ints, ends: Ints, strides: Ints, sizes: Ints) -> Node:
    x = _flip_backward_axes(x, axes, strides)
    for axis, read, size in zip(axes, map(_ascending, starts, ends, strides), sizes):
        x = unslice_axis(x, axis, read.start, read.step, size)
    return x


# Along each of `axes`, which has one of `sizes`, the entries at `range(start, end, stride)`.
strided_slice, strided_slice_grad = _declare(
    "strided_slice", _strided_slice, _strided_slice_grad, along_axes, along_axes
)


def _diagonal(x: Node, *, axis: int) -> Node:
    size = x.shape[axis]
    flat = build.reshape(x, (*x.shape[:axis], size * size))
    return build.slice_axis(flat, axis, 0, size * size, size + 1)


def _diagonal_grad(x: Node, *, axis: int) -> Node:
    size = x.shape[axis]
    return build.reshape(unslice_axis(x, axis, 0, size + 1, size * size), (*x.shape, size))


def _leading(x: ArrayType, result_rank: int, axis: int) -> AxisMap:
    names: Callable[[int], Any] = lambda rank: (*range(axis), *[None] * (rank - axis))
    return AxisMap((names(x.ndim),), names(result_rank))


# The diagonal of the last two axes, which are of one size and begin at `axis`.
diagonal, diagonal_grad = _declare(
    "diagonal",
    _diagonal,
    _diagonal_grad,
    lambda x, *, axis: _leading(x, x.ndim - 1, axis),
    lambda x, *, axis: _leading(x, x.ndim + 1, axis),
)
