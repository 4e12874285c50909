"""Reading and writing at computed positions.

The last axis of `index` holds coordinates into the axes of `x` from `axis` on. The first `batch` axes of `x` and
`index` run in step. The entries read or written have the shape

    x.shape[:axis] + index.shape[batch:-1] + x.shape[axis + index.shape[-1]:]

Coordinates must be in range: what a position out of range means is decided before these primitives. An empty
`x` has no position in range: it reads as zeros, and ignores what is written.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from prims.ir.axes import AxisMap
from prims.ir.graph import Node
from prims.ir.operators import Primitive
from prims.ir.types import BOOL, ArrayType, Shape, is_integer, require, require_real
from prims.primitives.accumulation import accumulating
from prims.primitives.batching import BatchResults
from prims.primitives.build import move_axis, with_batch
from prims.primitives.elementwise import with_signed_zeros


def gather_type(x: ArrayType, index: ArrayType, *, axis: int, batch: int) -> ArrayType:
    require(is_integer(index.dtype) and index.ndim > batch, "the index must be integers, with an axis of coordinates")
    depth = index.shape[-1]
    require(depth > 0 and batch <= axis <= x.ndim - depth, "the coordinates do not fit the operand")
    require(x.shape[:batch] == index.shape[:batch], "the batch axes must match")
    return ArrayType(x.shape[:axis] + index.shape[batch:-1] + x.shape[axis + depth :], x.dtype)


def _gather_axes(x: ArrayType, index: ArrayType, *, axis: int, batch: int) -> AxisMap:
    lead, tail = tuple(range(axis)), tuple(range(axis + index.shape[-1], x.ndim))
    positions = tuple(range(x.ndim, x.ndim + index.ndim - batch - 1))
    operand = (*lead, *[None] * index.shape[-1], *tail)
    return AxisMap((operand, (*lead[:batch], *positions, None)), lead + positions + tail)


def _numpy_index(shape: Shape, index: np.ndarray, axis: int, batch: int) -> tuple[np.ndarray, ...]:
    positions = index.shape[batch:-1]
    lead = np.indices(shape[:axis] + (1,) * len(positions), sparse=True)[:axis]
    coordinates = index.reshape(shape[:batch] + (1,) * (axis - batch) + index.shape[batch:])
    return (*lead, *np.moveaxis(coordinates, -1, 0))


def _dimensions(x: Any, index: Any, axis: int, batch: int) -> tuple[tuple[int, ...], ...]:
    """XLA's description of the layout; gather and scatter take the same five tuples."""
    indexed = tuple(range(axis, axis + index.shape[-1]))
    tail = axis + index.ndim - batch - 1
    window = (*range(batch, axis), *range(tail, tail + x.ndim - axis - len(indexed)))
    return window, indexed, indexed, tuple(range(batch)), tuple(range(batch))


def _gather_kernel(x: Any, index: Any, *, axis: int, batch: int) -> Any:
    if x.size:
        return x[_numpy_index(x.shape, index, axis, batch)]
    result = gather_type(ArrayType(x.shape, x.dtype), ArrayType(index.shape, index.dtype), axis=axis, batch=batch)
    return np.zeros(result.shape, x.dtype)


def _lower_gather(x: Any, index: Any, *, axis: int, batch: int) -> Any:
    result = gather_type(ArrayType(x.shape, x.dtype), ArrayType(index.shape, index.dtype), axis=axis, batch=batch)
    if not x.size or not result.size:
        return lax.full(result.shape, 0, x.dtype)
    dimensions = _dimensions(x, index, axis, batch)
    sizes = [1 if at < batch or at in dimensions[1] else size for at, size in enumerate(x.shape)]
    return lax.gather(x, index, lax.GatherDimensionNumbers(*dimensions), sizes, mode="promise_in_bounds")


def _batch_gather(inputs: Sequence[Node], batched: Sequence[bool], _: int, *, axis: int, batch: int) -> BatchResults:
    x, index = inputs
    if all(batched):
        return [gather(x, index, axis=axis + 1, batch=batch + 1)], [True]
    if batched[0]:
        return [move_axis(gather(move_axis(x, 0, batch), index, axis=axis + 1, batch=batch), batch, 0)], [True]
    return [move_axis(gather(x, move_axis(index, 0, batch), axis=axis, batch=batch), axis, 0)], [True]


gather: Primitive = Primitive(
    "gather",
    gather_type,
    _gather_axes,
    _batch_gather,
    kernel=_gather_kernel,
    lower=_lower_gather,
)

_COMBINERS: dict[str, Any] = {
    "sum": (np.add, lax.scatter_add),
    "max": (np.maximum, lax.scatter_max),
    "min": (np.minimum, lax.scatter_min),
}


def _scatter_type(
    x: ArrayType, index: ArrayType, updates: ArrayType, *, axis: int, batch: int, reducer: str
) -> ArrayType:
    expected = gather_type(x, index, axis=axis, batch=batch)
    require(updates == expected, f"the updates must be {expected}")
    require(reducer in _COMBINERS, f"the reducer must be one of {', '.join(_COMBINERS)}")
    if reducer != "sum":
        require_real(x.dtype)
    return x


def _scatter_axes(x: ArrayType, index: ArrayType, _: ArrayType, *, axis: int, batch: int, reducer: str) -> AxisMap:
    read = _gather_axes(x, index, axis=axis, batch=batch)
    return AxisMap((*read.operands, read.result), read.operands[0])


def _scatter_kernel(x: Any, index: Any, updates: Any, *, axis: int, batch: int, reducer: str) -> Any:
    def apply(ufunc: np.ufunc, x: Any, updates: Any) -> Any:
        result = x.copy()
        if x.size:
            ufunc.at(result, _numpy_index(x.shape, index, axis, batch), updates)
        return result

    ufunc = _COMBINERS[reducer][0]
    return apply(ufunc, x, updates) if reducer == "sum" else with_signed_zeros(ufunc, apply, x, updates)


def _lower_scatter(x: Any, index: Any, updates: Any, *, axis: int, batch: int, reducer: str) -> Any:
    if not x.size or not updates.size:
        return x
    if x.dtype == BOOL:
        # JAX combines only numbers. The sum of booleans is their largest.
        numbers = x.astype(np.uint8), index, updates.astype(np.uint8)
        return _lower_scatter(*numbers, axis=axis, batch=batch, reducer="min" if reducer == "min" else "max") != 0
    dimensions = lax.ScatterDimensionNumbers(*_dimensions(x, index, axis, batch))
    combine = _COMBINERS[reducer][1]
    # Only entries that may land on one position accumulate. Widening `x` for a single one would copy all of it.
    if reducer == "sum" and math.prod(index.shape[batch:-1]) > 1:
        combine = accumulating(combine)
    return combine(x, index, updates, dimension_numbers=dimensions, mode="promise_in_bounds")


def _batch_scatter(
    inputs: Sequence[Node], batched: Sequence[bool], size: int, *, axis: int, batch: int, reducer: str
) -> BatchResults:
    x, index, updates = inputs
    x, updates = with_batch(x, batched[0], size), with_batch(updates, batched[2], size)
    if batched[1]:
        return [scatter(x, index, updates, axis=axis + 1, batch=batch + 1, reducer=reducer)], [True]
    x, updates = move_axis(x, 0, batch), move_axis(updates, 0, batch)
    return [move_axis(scatter(x, index, updates, axis=axis + 1, batch=batch, reducer=reducer), batch, 0)], [True]


# Every reducer is commutative, so duplicates give one answer on every device.
scatter: Primitive = Primitive(
    "scatter_reduce",
    _scatter_type,
    _scatter_axes,
    _batch_scatter,
    kernel=accumulating(_scatter_kernel),
    lower=_lower_scatter,
)
