"""Repeating and rolling."""

from typing import Any

import numpy as np

from autodiff.numpy.creation import arange, as_shape
from autodiff.numpy.joining import concatenate, split
from autodiff.numpy.reshaping import ravel, with_rank
from autodiff.numpy.selection import as_index
from autodiff.numpy.taking import take, wrapped
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_tensor, int_tuple, normal_axis
from autodiff.tracing.reading import read
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.types import INT32, replaced
from prims.primitives import build

__all__ = ["repeat", "roll", "tile"]


def _copies(x: Tensor, axis: int, count: int, *, entrywise: bool) -> Tensor:
    """`count` copies along `axis`: of each entry in turn, or of the whole axis."""
    if count == 1:
        return x
    new = axis + entrywise
    copies = build.broadcast(x._node, (*x.shape[:new], count, *x.shape[new:]), (new,))
    return Tensor(build.reshape(copies, replaced(x.shape, axis, x.shape[axis] * count)), x._weak)


@operator
def tile(A: ArrayLike, reps: Any) -> Array:
    """The whole array, repeated `reps` times along its last axes."""
    counts = as_shape(reps)
    x = with_rank(A, len(counts))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _copies(x, axis, count, entrywise=False)
    return x


@operator
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    """Each entry repeated, by one count or by one for each. The counts must be known. Without an axis, flattens."""
    x = ravel(a) if axis is None else as_tensor(a)
    axis = normal_axis(axis or 0, x.ndim)
    counts = read(as_index(repeats), "a number of repeats", detaches=False)
    if np.any(counts < 0) or counts.shape not in ((), (1,), (x.shape[axis],)):
        raise ValueError(f"give one count, or one for each of the {x.shape[axis]} entries; none may be negative")
    if counts.size == 1:
        return _copies(x, axis, counts.item(), entrywise=True)
    return take(x, np.repeat(np.arange(x.shape[axis]), counts.astype(int)), axis)


@operator
def roll(a: ArrayLike, shift: Any, axis: Any = None) -> Array:
    """The entries moved `shift` places on, and round the end. Without an axis they roll in flat order.

    A shift may be traced.
    """
    x = as_tensor(a)
    if axis is None:
        return roll(ravel(x), shift, 0).reshape(x.shape)
    shifts = list(shift) if isinstance(shift, list | tuple) or getattr(shift, "ndim", 0) > 0 else [shift]
    axes = [normal_axis(at, x.ndim) for at in int_tuple(axis)]
    if 1 not in (len(shifts), len(axes)) and len(shifts) != len(axes):
        raise ValueError(f"there are {len(shifts)} shifts for {len(axes)} axes; give one, or one for each")
    for amount, at in zip(shifts * len(axes), axes) if len(shifts) == 1 else zip(shifts, axes * len(shifts)):
        x = _roll_axis(x, amount, at) if x.size else x
    return x


def _roll_axis(x: Tensor, shift: Any, axis: int) -> Array:
    size = x.shape[axis]
    if isinstance(shift, int | np.integer):
        return concatenate(split(x, [-int(shift) % size], axis)[::-1], axis)
    return take(x, arange(size, dtype=INT32) - wrapped(shift, size), axis)
