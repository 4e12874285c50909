"""Reading and writing at indices. These may be traced, and out of range they behave as in `x.at[i]`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.derivatives import gathering
from autodiff.numpy.arithmetic import clip
from autodiff.numpy.creation import arange, as_shape, astype, ones
from autodiff.numpy.indexing import Places, Scatter, adding, fitted_updates, overwriting, reading_mode
from autodiff.numpy.logic import where
from autodiff.numpy.reductions import accumulator
from autodiff.numpy.reshaping import ravel
from autodiff.numpy.selection import as_index, coordinates, known_index
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_node, as_tensor, common_shape, normal_axis
from autodiff.tracing.reading import read
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Node
from prims.ir.types import BOOL, INT32, ArrayType, Shape, replaced
from prims.primitives import build, elementwise as ew
from prims.primitives.reduction import identity_of

__all__ = [
    "bincount",
    "delete",
    "dynamic_slice",
    "dynamic_update_slice",
    "put_along_axis",
    "segment_max",
    "segment_min",
    "segment_prod",
    "segment_sum",
    "take",
    "take_along_axis",
]


def wrapped(indices: ArrayLike, size: int) -> Array:
    """The indices modulo `size`."""
    index = as_index(indices)._node
    rest = Tensor(build.convert(ew.rem(index, build.full(index.type, size)), INT32))
    return where(rest < 0, rest + size, rest)


@operator
def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    *,
    mode: str | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The entries at `indices` along `axis`, or in flat order.

    Out of range, `mode` may "wrap", "fill" with `fill_value`, or "clip", which as in NumPy takes a negative index to 0.
    """
    x = as_node(ravel(a) if axis is None else a)
    axis, mode = normal_axis(axis or 0, x.ndim), reading_mode(mode, fill_value)
    if mode == "wrap":
        indices = wrapped(indices, x.shape[axis])
    mode = None if mode in ("wrap", "raise") else mode
    index, valid = coordinates([indices], (x.shape[axis],), mode, from_end=mode != "clip")
    return Tensor(Places(x, index, valid, axis).read(mode, fill_value))


def _places_along(x: Node, indices: ArrayLike, axis: int, mode: str | None) -> Places:
    """With `axis` moved last; the others run in step between the array and the indices."""
    index, last = as_index(indices)._node, x.ndim - 1
    if index.ndim != x.ndim:
        raise ValueError(f"the indices need {x.ndim} axes, as the array has; use keepdims=True or expand_dims")
    x, index = build.move_axis(x, axis, last), build.move_axis(index, axis, last)
    leading = common_shape(x.shape[:-1], index.shape[:-1])
    x, index = (build.broadcast_to(node, (*leading, node.shape[-1])) for node in (x, index))
    return Places(x, *coordinates([Tensor(index)], x.shape[-1:], mode), last, last)


@operator
def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    *,
    mode: str | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """Each line along `axis`, read at its own indices. The other axes broadcast. `mode` is that of `x.at[i].get`."""
    x = as_node(ravel(arr) if axis is None else arr)
    axis, mode = normal_axis(axis or 0, x.ndim), reading_mode(mode, fill_value)
    return Tensor(build.move_axis(_places_along(x, indices, axis, mode).read(mode, fill_value), x.ndim - 1, axis))


@operator
def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    inplace: bool = False,
    *,
    mode: str | None = None,
) -> Array:
    """A new array with `values` where `take_along_axis` would read. Of duplicates the last wins."""
    if inplace:
        raise ValueError("tensors are immutable; pass inplace=False and use the result")
    x = as_tensor(arr)
    if axis is None:
        return put_along_axis(ravel(x), indices, values, 0, mode=mode).reshape(x.shape)
    axis, last = normal_axis(axis, x.ndim), x.ndim - 1
    places = _places_along(x._node, indices, axis, mode)
    if places.x.size != x.size:
        raise ValueError(f"the indices must broadcast to the array on every axis but axis {axis}")
    updates = fitted_updates(values, x, replaced(x.shape, axis, places.shape[-1]))
    return Tensor(build.move_axis(places.write(overwriting, build.move_axis(updates, axis, last), mode), last, axis))


def _segment_count(ids: Tensor, action: str) -> int:
    known = read(ids, action, detaches=False)
    return max(int(known.max()) + 1, 0) if known.size else 0


def _by_segment(
    scatter: Scatter, start: Any, x: Tensor, segment_ids: ArrayLike, count: int | None, mode: str | None
) -> Tensor:
    ids = as_index(segment_ids)
    if ids.shape != x.shape[: ids.ndim]:
        raise ValueError(f"ids of shape {ids.shape} do not match the leading axes of the data; give one id per row")
    sizes = as_shape(_segment_count(ids, "leaving out num_segments") if count is None else count)
    totals = build.full(ArrayType(sizes + x.shape[ids.ndim :], x.dtype), start)
    return Tensor(Places(totals, *coordinates([ids], sizes, mode, from_end=False), 0).write(scatter, x._node, mode))


@operator
def segment_sum(
    data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None, *, mode: str | None = None
) -> Array:
    """The sum of the rows of `data` that share an id, in the dtype of `sum`. Traced ids need `num_segments`.

    A negative id is out of range. Rows out of range are dropped if the ids are traced or `mode="drop"`.
    """
    return _by_segment(adding, 0, accumulator(data, None), segment_ids, num_segments, mode)


@operator
def segment_prod(
    data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None, *, mode: str | None = None
) -> Array:
    """The product of the rows that share an id, with the conventions of `segment_sum`. No derivative divides."""
    return _by_segment(gathering.scatter_product, 1, accumulator(data, None), segment_ids, num_segments, mode)


@operator
def segment_max(
    data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None, *, mode: str | None = None
) -> Array:
    """The largest of the rows that share an id, or the lowest value if none does. Ties share the derivative equally."""
    x = as_tensor(data)
    return _by_segment(gathering.scatter_max, identity_of("max", x.dtype), x, segment_ids, num_segments, mode)


@operator
def segment_min(
    data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None, *, mode: str | None = None
) -> Array:
    """The smallest of the rows that share an id, or the highest value if none does. Ties are as in `segment_max`."""
    x = as_tensor(data)
    return _by_segment(gathering.scatter_min, identity_of("min", x.dtype), x, segment_ids, num_segments, mode)


def _window_starts(shape: Shape, start_indices: Any, sizes: Shape, mode: str | None) -> list[Any]:
    """Per axis, where a window of `sizes` starts once it is moved inside: an int, or a 0-D tensor."""
    starts = list(start_indices)
    if not len(starts) == len(sizes) == len(shape) or any(size > whole for size, whole in zip(sizes, shape)):
        raise ValueError(f"a window of sizes {sizes} with {len(starts)} starts does not fit the shape {shape}")
    if mode not in (None, "clip"):
        raise ValueError(f"there is no mode {mode!r}; choose from None, 'clip'")
    return [_window_start(*along, mode) for along in zip(starts, sizes, shape)]


def _window_start(start: Any, size: int, whole: int, mode: str | None) -> Any:
    index = as_index(start)
    if index.ndim:
        raise ValueError(f"each start must be 0-D, not of shape {index.shape}; use vmap for several windows")
    if (known := known_index(index)) is not None:
        position = int(known) + whole * bool(known < 0)
        inside = min(max(position, 0), whole - size)
        if position != inside and mode is None:
            raise IndexError(
                f"a window of size {size} at {known} is out of bounds for an axis of size {whole}; "
                "pass mode='clip' to move it inside"
            )
        if isinstance(start, int | np.integer):
            return inside
    return 0 if size == whole else astype(clip(where(index < 0, index + whole, index), 0, whole - size), INT32)


def _read_axis(x: Node, axis: int, positions: Tensor) -> Node:
    return gathering.gather(x, build.new_axis(positions._node, 1), axis=axis, batch=0)


@operator
def dynamic_slice(
    operand: ArrayLike, start_indices: Any, slice_sizes: Sequence[int], *, mode: str | None = None
) -> Array:
    """A window of known sizes at starts that may be traced. A negative start counts from the end.

    A window that sticks out is moved inside if its start is traced or `mode="clip"`.
    """
    x, sizes = as_node(operand), as_shape(slice_sizes)
    for axis, (start, size) in enumerate(zip(_window_starts(x.shape, start_indices, sizes, mode), sizes)):
        if isinstance(start, int):
            x = build.slice_axis(x, axis, start, start + size)
        else:
            x = _read_axis(x, axis, start + arange(size, dtype=INT32))
    return Tensor(x)


@operator
def dynamic_update_slice(
    operand: ArrayLike, update: ArrayLike, start_indices: Any, *, mode: str | None = None
) -> Array:
    """A new array with `update` in the window that `dynamic_slice` would read."""
    x, sizes = as_tensor(operand), as_tensor(update).shape
    starts = _window_starts(x.shape, start_indices, sizes, mode)
    if 0 in sizes:
        return x
    placed, covered = fitted_updates(update, x, sizes), build.full(x._node.type._replace(dtype=BOOL), True)
    for axis, (start, size, whole) in enumerate(zip(starts, sizes, x.shape)):
        offsets = arange(whole, dtype=INT32) - start
        if isinstance(start, int):
            placed = build.pad_axis(placed, axis, start, whole - start - size)
        else:
            placed = _read_axis(placed, axis, clip(offsets, 0, size - 1))
        if size < whole:
            inside = as_node((offsets >= 0) & (offsets < size))
            covered = ew.and_(covered, build.broadcast_along(inside, x.shape, (axis,)))
    return Tensor(ew.select(covered, placed, x._node))


@operator
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Array:
    """Without the entries at `obj`: a slice, or known indices or a known mask. Without an axis, flattens."""
    x = ravel(arr) if axis is None else as_tensor(arr)
    axis = normal_axis(axis or 0, x.ndim)
    removed = read(arange(x.shape[axis])[obj], "choosing the entries to delete", detaches=False)
    return take(x, np.delete(np.arange(x.shape[axis]), removed.ravel()), axis)


@operator
def bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0, *, length: int | None = None) -> Array:
    """How often each non-negative integer occurs, or the sum of its weights. Traced integers need a `length`."""
    ids = as_index(x)
    if ids.ndim != 1:
        raise ValueError("the integers must be a vector; flatten them with ravel")
    if length is None:
        length = max(_segment_count(ids, "leaving out length"), minlength)
    return segment_sum(ones(ids.shape, int) if weights is None else weights, ids, length)
