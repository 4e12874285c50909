"""Paddle's slicing and scattering."""

from typing import Any

from autodiff.numpy.creation import zeros
from autodiff.numpy.indexing import at_add, at_set, getitem
from autodiff.numpy.joining import unstack
from autodiff.numpy.reshaping import broadcast_to
from autodiff.numpy.selection import known_bound
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_tensor, normal_axis, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.types import is_integer

__all__ = ["gather_nd", "scatter", "scatter_nd", "scatter_nd_add", "strided_slice"]


def _bounds(values: Any) -> list[Any]:
    several = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    # Paddle takes a bound as a tensor of one entry, whatever its rank.
    return [
        known_bound(item.reshape(()) if getattr(item, "ndim", 0) else item)
        for item in (values if several else [values])
    ]


@operator
def strided_slice(x: ArrayLike, axes: Any, starts: Any, ends: Any, strides: Any) -> Array:
    """Python slicing on the named axes. A repeated axis uses its last entry. The bounds must be known."""
    x, columns = as_tensor(x), [_bounds(values) for values in (axes, starts, ends, strides)]
    if len(set(map(len, columns))) > 1:
        raise ValueError(
            f"axes, starts, ends and strides have the lengths {list(map(len, columns))}; give one of each per axis"
        )
    slices = {normal_axis(axis, x.ndim): slice(*bounds) for axis, *bounds in zip(*columns)}
    return x[tuple(slices.get(axis, slice(None)) for axis in range(x.ndim))]


def _as_index(index: ArrayLike) -> Tensor:
    tensor = as_tensor(index)
    if not is_integer(tensor.dtype):
        raise TypeError(f"the index must hold integers, not {tensor.dtype}; convert it with astype")
    return tensor


@operator
def scatter(x: ArrayLike, index: ArrayLike, updates: ArrayLike, overwrite: bool = True) -> Array:
    """Write rows of `x`; a 0-D index writes one. Of duplicates the last wins, and the others get a zero gradient.

    With `overwrite=False` the indexed rows are zeroed, and the updates summed into them.
    """
    (x, updates), index = map(Tensor, promote(x, updates)[0]), _as_index(index)
    if not x.ndim or index.shape[1:] not in ((), (1,)):
        raise ValueError(
            "x must have rows, and the index must be 0-D, 1-D or one column; for coordinates use scatter_nd_add"
        )
    if not index.ndim:
        index, updates = index[None], updates if updates.ndim == x.ndim else updates[None]
    rows = index.shape[0]
    if updates.ndim != x.ndim or updates.shape[1:] != x.shape[1:] or updates.shape[0] < rows:
        raise ValueError(f"the updates must have the shape {(rows, *x.shape[1:])}: one row for each index")
    index, updates = index.reshape(rows), updates[:rows]
    return at_set(x, index, updates) if overwrite else at_add(at_set(x, index, 0), index, updates)


def _addressed_shape(x: Tensor, index: Tensor) -> tuple[int, ...]:
    if not index.ndim or index.shape[-1] > x.ndim:
        raise ValueError(f"the index needs a last axis of at most {x.ndim} coordinates")
    return index.shape[:-1] + x.shape[index.shape[-1] :]


@operator
def gather_nd(x: ArrayLike, index: ArrayLike, *, mode: str | None = None, fill_value: ArrayLike | None = None) -> Array:
    """Read at the coordinates along the last axis of `index`. `mode` and `fill_value` are those of `x.at[i].get`."""
    x, index = as_tensor(x), _as_index(index)
    shape = _addressed_shape(x, index)
    return getitem(x, unstack(index, axis=-1), mode, fill_value) if index.shape[-1] else broadcast_to(x, shape)


@operator
def scatter_nd_add(x: ArrayLike, index: ArrayLike, updates: ArrayLike) -> Array:
    """Add `updates` at the coordinates along the last axis of `index`. Duplicates accumulate."""
    (x, updates), index = map(Tensor, promote(x, updates)[0]), _as_index(index)
    expected = _addressed_shape(x, index)
    if updates.shape != expected:
        raise ValueError(f"the updates must have the shape {expected}: index.shape[:-1] + x.shape[index.shape[-1]:]")
    if not index.shape[-1]:
        return x + updates.sum(tuple(range(index.ndim - 1)), x.dtype)
    return at_add(x, unstack(index, axis=-1), updates)


@operator
def scatter_nd(index: ArrayLike, updates: ArrayLike, shape: Any) -> Array:
    """`scatter_nd_add` into zeros of `shape`."""
    return scatter_nd_add(zeros(shape, as_tensor(updates).dtype), index, updates)
