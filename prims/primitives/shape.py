"""Primitives that move entries without computing on them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from prims.ir.axes import AxisMap, along_axes, along_axis
from prims.ir.graph import Node
from prims.ir.operators import Primitive
from prims.ir.types import ArrayType, Shape, replaced, require, without

Axes = tuple[int, ...]


def require_axes(axes: Axes, ndim: int) -> None:
    require(list(axes) == sorted(set(axes) & set(range(ndim))), f"axes {axes} must ascend within rank {ndim}")


def _reshape_type(x: ArrayType, *, shape: Shape) -> ArrayType:
    require(math.prod(shape) == x.size and min(shape, default=0) >= 0, f"cannot take the shape {shape}")
    return ArrayType(shape, x.dtype)


def _reshape_axes(x: ArrayType, *, shape: Shape) -> AxisMap:
    # An axis survives if it keeps its size and the number of entries before it.
    places = {(math.prod(x.shape[:axis]), size): axis for axis, size in enumerate(x.shape) if x.size}
    result = tuple(places.pop((math.prod(shape[:axis]), size), None) for axis, size in enumerate(shape))
    return AxisMap((tuple(axis if axis in result else None for axis in range(x.ndim)),), result)


reshape = Primitive(
    "reshape",
    _reshape_type,
    _reshape_axes,
    kernel=lambda x, *, shape: x.reshape(shape),
    lower=lambda x, *, shape: lax.reshape(x, shape),
)


def _transpose_type(x: ArrayType, *, order: Axes) -> ArrayType:
    require(sorted(order) == list(range(x.ndim)), f"{order} is not an order of the axes")
    return ArrayType(tuple(x.shape[axis] for axis in order), x.dtype)


def moves_only_unit_axes(transposed: Node) -> bool:
    """Whether a transpose leaves the entries in their order, as a reshape does."""
    long = [axis for axis in transposed.params["order"] if transposed.inputs[0].shape[axis] != 1]
    return long == sorted(long)


def _batch_transpose(inputs: Sequence[Node], *_: Any, order: Axes) -> tuple[list[Node], list[bool]]:
    return [transpose(inputs[0], order=(0, *[axis + 1 for axis in order]))], [True]


transpose = Primitive(
    "transpose",
    _transpose_type,
    lambda x, *, order: AxisMap((tuple(range(x.ndim)),), order),
    _batch_transpose,
    kernel=lambda x, *, order: x.transpose(order),
    lower=lambda x, *, order: lax.transpose(x, order),
)


def _broadcast_type(x: ArrayType, *, shape: Shape, axes: Axes) -> ArrayType:
    require_axes(axes, len(shape))
    require(without(shape, axes) == x.shape, f"new axes {axes} do not give the shape {shape}")
    return ArrayType(shape, x.dtype)


def _kept(shape: Shape, axes: Axes) -> Axes:
    return without(tuple(range(len(shape))), axes)


# `axes` are the new axes. Nothing is stretched, so the transpose is a sum over the same axes.
broadcast = Primitive(
    "broadcast",
    _broadcast_type,
    lambda x, *, shape, axes: AxisMap((_kept(shape, axes),), tuple(range(len(shape)))),
    kernel=lambda x, *, shape, axes: np.broadcast_to(np.expand_dims(x, axes), shape),
    lower=lambda x, *, shape, axes: lax.broadcast_in_dim(x, shape, _kept(shape, axes)),
)


def _spread(axes: Axes, values: Sequence[int], defaults: Sequence[int]) -> list[int]:
    given = dict(zip(axes, values, strict=True))
    return [given.get(axis, default) for axis, default in enumerate(defaults)]


def _slice_bounds(shape: Shape, axes: Axes, starts: Axes, stops: Axes, steps: Axes) -> tuple[list[int], ...]:
    return _spread(axes, starts, [0] * len(shape)), _spread(axes, stops, shape), _spread(axes, steps, [1] * len(shape))


def _slice_type(x: ArrayType, **params: Axes) -> ArrayType:
    require_axes(params["axes"], x.ndim)
    bounds = list(zip(*_slice_bounds(x.shape, **params)))
    inside = all(0 <= start <= stop <= size and step > 0 for (start, stop, step), size in zip(bounds, x.shape))
    require(inside, "bounds must lie within the operand, and steps be positive")
    return ArrayType(tuple(len(range(*bound)) for bound in bounds), x.dtype)


slice_ = Primitive(
    "slice",
    _slice_type,
    along_axes,
    kernel=lambda x, **params: x[tuple(map(slice, *_slice_bounds(x.shape, **params)))],
    lower=lambda x, **params: lax.slice(x, *_slice_bounds(x.shape, **params)),
)


def _padding(ndim: int, axes: Axes, before: Axes, after: Axes, between: Axes) -> list[tuple[int, ...]]:
    return list(zip(*[_spread(axes, amounts, [0] * ndim) for amounts in (before, after, between)]))


def _pad_type(x: ArrayType, **params: Axes) -> ArrayType:
    require_axes(params["axes"], x.ndim)
    padding = _padding(x.ndim, **params)
    require(all(min(amounts) >= 0 for amounts in padding), "padding must not be negative")
    sizes = [size + before + after + max(size - 1, 0) * gap for size, (before, after, gap) in zip(x.shape, padding)]
    return ArrayType(tuple(sizes), x.dtype)


def _pad_kernel(x: np.ndarray, **params: Axes) -> np.ndarray:
    padded = np.zeros(_pad_type(ArrayType(x.shape, x.dtype), **params).shape, x.dtype)
    padding = _padding(x.ndim, **params)
    padded[tuple(slice(before, size - after, gap + 1) for size, (before, after, gap) in zip(padded.shape, padding))] = x
    return padded


def _lower_pad(x: Any, **params: Axes) -> Any:
    return lax.pad(x, np.zeros((), x.dtype), [(a, b, c) for a, b, c in _padding(x.ndim, **params)])


# Pads with zeros.
pad = Primitive("pad", _pad_type, along_axes, kernel=_pad_kernel, lower=_lower_pad)


def _reverse_type(x: ArrayType, *, axes: Axes) -> ArrayType:
    require_axes(axes, x.ndim)
    return x


reverse = Primitive(
    "rev",
    _reverse_type,
    along_axes,
    kernel=lambda x, *, axes: np.flip(x, axes),
    lower=lambda x, *, axes: lax.rev(x, axes),
)


def _concatenate_type(*parts: ArrayType, axis: int) -> ArrayType:
    require_axes((axis,), parts[0].ndim)
    others = {(part.ndim, without(part.shape, (axis,)), part.dtype) for part in parts}
    require(len(others) == 1, f"operands must agree in dtype and on every axis but {axis}")
    return ArrayType(replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts)), parts[0].dtype)


concatenate = Primitive(
    "concatenate",
    _concatenate_type,
    along_axis,
    kernel=lambda *parts, axis: np.concatenate(parts, axis),
    lower=lambda *parts, axis: lax.concatenate(parts, axis),
)
