"""Averages and spreads."""

import builtins
import math
from typing import Any

import numpy as np

from autodiff.numpy.complex_numbers import conj, squared_magnitude
from autodiff.numpy.creation import astype, full
from autodiff.numpy.joining import concatenate
from autodiff.numpy.logic import where
from autodiff.numpy.powers import sqrt
from autodiff.numpy.reductions import max, mean, min, sum
from autodiff.numpy.reshaping import atleast_2d, broadcast_to, expand_dims, moveaxis, squeeze
from autodiff.numpy.searching import sort
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import Axis, as_float, as_inexact, as_tensor, normal_axes
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.types import real_dtype, without
from prims.primitives import build

__all__ = ["average", "cov", "median", "nanmean", "nansum", "ptp", "std", "var"]


@operator
def var(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Array:
    """The squared deviations from the mean, summed and divided by `count - ddof`. `correction` is `ddof` too."""
    if correction is not None and ddof:
        raise ValueError("ddof and correction mean the same; give one of them")
    x = as_inexact(a if dtype is None else astype(a, dtype))
    wide = astype(x, np.float32) if x.dtype.itemsize < 4 else x
    freedom = math.prod(x.shape[at] for at in normal_axes(axis, x.ndim)) - (correction or ddof)
    deviations = wide - mean(wide, axis, keepdims=True)
    squares = sum(squared_magnitude(deviations), axis, keepdims=keepdims)
    return astype(squares / float(builtins.max(freedom, 0)), real_dtype(x.dtype))


@operator
def std(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Array:
    """The square root of `var`. Where that is 0 only even functions of it have derivatives; others give NaN."""
    x = as_inexact(a if dtype is None else astype(a, dtype))
    wide = np.float32 if x.dtype.itemsize < 4 else None
    return astype(sqrt(var(x, axis, wide, ddof=ddof, keepdims=keepdims, correction=correction)), real_dtype(x.dtype))


@operator
def average(
    a: ArrayLike, axis: Axis = None, weights: ArrayLike | None = None, returned: bool = False, *, keepdims: bool = False
) -> Array:
    """The weighted mean; with `returned`, also the sum of the weights. They have the shape of `a`, or of its `axis`."""
    x = as_inexact(a)
    axes = normal_axes(axis, x.ndim)
    if weights is None:
        result = mean(x, axes, keepdims=keepdims)
        return (result, full(result.shape, math.prod(x.shape[at] for at in axes), x.dtype)) if returned else result
    w = as_tensor(weights)
    if w.shape != x.shape:
        if w.shape != tuple(x.shape[at] for at in axes):
            raise ValueError(f"weights of shape {w.shape} fit neither the array nor the axes that are averaged")
        w = Tensor(build.broadcast_along(w._node, x.shape, axes))
    weighted = sum(x * w, axes, keepdims=keepdims)
    total = sum(w, axes, weighted.dtype, keepdims=keepdims)
    return (weighted / total, broadcast_to(total, weighted.shape)) if returned else weighted / total


@operator
def ptp(a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """`max - min` over `axis`."""
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


def sorted_groups(x: Tensor, axes: tuple[int, ...]) -> Any:
    """The entries over `axes` in order, along one last axis."""
    count = math.prod(x.shape[at] for at in axes)
    return sort(moveaxis(x, axes, range(-len(axes), 0)).reshape(*without(x.shape, axes), count))


@operator
def median(a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The middle entry over `axis`, or the mean of the middle two. It is NaN if any entry is. Ties are as in `sort`."""
    x = as_float(a)
    axes = normal_axes(axis, x.ndim)
    ordered = sorted_groups(x, axes)
    count = ordered.shape[-1]
    middle = mean(ordered[..., (count - 1) // 2 : count // 2 + 1], -1)
    if count:
        middle = where(ordered[..., -1] != ordered[..., -1], ordered[..., -1], middle)
    return expand_dims(middle, axes) if keepdims else middle


@operator
def cov(
    m: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Array:
    """The covariance matrix of the rows of `m` and `y`, or of their columns. It divides by `count - 1` by default."""
    given = [as_inexact(part) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in given):
        raise ValueError("the observations must be a vector or a matrix; use vmap for a stack of them")
    x = concatenate([atleast_2d(part if rowvar else part.T) for part in given])
    freedom = x.shape[1] - (int(not bias) if ddof is None else ddof)
    deviations = x - mean(x, 1, keepdims=True)
    return squeeze(deviations @ conj(deviations.T) / float(builtins.max(freedom, 0)))


@operator
def nansum(a: ArrayLike, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The sum of the entries that are not NaN. The others get a zero derivative."""
    x = as_tensor(a)
    return sum(where(x == x, x, 0), axis, dtype, keepdims=keepdims)


@operator
def nanmean(a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The mean of the entries that are not NaN. The others get a zero derivative."""
    x = as_inexact(a)
    wide = np.float32 if x.dtype.itemsize < 4 else x.dtype
    return astype(nansum(x, axis, wide, keepdims=keepdims) / sum(x == x, axis, wide, keepdims=keepdims), x.dtype)
