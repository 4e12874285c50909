"""Order statistics. Each derivative moves with its entry, as in `sort`."""

import math
import operator as python
from typing import Any

import jax
import numpy as np

from autodiff.numpy.creation import asarray, full
from autodiff.numpy.logic import where
from autodiff.numpy.predicates import isinf, isnan
from autodiff.numpy.reshaping import expand_dims, moveaxis
from autodiff.numpy.searching import argsort
from autodiff.numpy.statistics import sorted_groups
from autodiff.numpy.taking import take, take_along_axis
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import Axis, as_float, as_tensor, normal_axes, normal_axis
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.types import INT32, require_real

__all__ = ["percentile", "quantile", "top_k"]

# Hyndman and Fan's α and β: the k-th smallest of n entries is the quantile (k - α) / (n + 1 - α - β).
_INTERPOLATING = {
    "linear": (1, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
    "interpolated_inverted_cdf": (0, 1),
}
_ROUNDING: dict[str, Any] = {
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda position: (np.floor(position) + np.ceil(position)) / 2,
}


@operator
def top_k(operand: ArrayLike, k: int, axis: int = -1) -> tuple[Array, Array]:
    """The `k` largest entries along `axis`, the largest first, and their positions. Ties keep their order."""
    x = as_tensor(operand)
    require_real(x.dtype)
    axis = normal_axis(axis, x.ndim)
    if not 0 <= python.index(k) <= x.shape[axis]:
        raise ValueError(f"k is {k}; it must be from 0 to the size of the axis, {x.shape[axis]}")
    positions = argsort(x, axis, descending=True)[(slice(None),) * axis + (slice(k),)]
    return take_along_axis(x, positions, axis), positions


def _between(ordered: Tensor, position: Any) -> Any:
    """The entries at fractional positions along the last axis, whose axes take its place."""
    last = ordered.shape[-1] - 1
    position = np.where(position < 0, 0, np.where(position > last, last, position))
    start = np.fmin(np.floor(position), max(last - 1, 0))
    low, high = (take(ordered, asarray(index, INT32), -1, mode="clip") for index in (start, start + 1))
    share = asarray(position - start, ordered.dtype)
    # An infinite neighbour of no weight must not reach the product.
    low, high = where((share == 1) & isinf(low), 0, low), where((share == 0) & isinf(high), 0, high)
    return (1 - share) * low + share * high


def _quantile(a: ArrayLike, q: ArrayLike, whole: int, axis: Axis, method: str, keepdims: bool) -> Any:
    if method not in _INTERPOLATING | _ROUNDING:
        raise ValueError(f"there is no method {method!r}; choose from {', '.join(_INTERPOLATING | _ROUNDING)}")
    x = as_float(a)
    # Known levels stay in NumPy's float64, so that they pick the same entries in every dtype. Traced ones are
    # at least float32, which can count the entries.
    traced = any(isinstance(leaf, Tensor | jax.Array) for leaf in jax.tree.leaves(q))
    level = (as_float(q) * np.float32(1) if traced else np.asarray(q, float)) / whole
    valid = (level >= 0) & (level <= 1)
    if not traced and not np.all(valid):
        raise ValueError(f"q is {q}; it must be from 0 to {whole}")
    axes = normal_axes(axis, x.ndim)
    ordered = sorted_groups(x, axes)
    if not ordered.shape[-1]:
        ordered = full((*ordered.shape[:-1], 1), math.nan, x.dtype)
    alpha, beta = _INTERPOLATING.get(method, (1, 1))
    position = level * (ordered.shape[-1] + 1 - alpha - beta) + (alpha - 1)
    found = _between(ordered, _ROUNDING[method](position) if method in _ROUNDING else position)
    found = where(isnan(largest := take(ordered, np.full(level.shape, -1), -1)), largest, found)
    found = moveaxis(found * where(valid, 1.0, math.nan) if traced else found, range(-level.ndim, 0), range(level.ndim))
    return expand_dims(found, [level.ndim + at for at in axes]) if keepdims else found


@operator
def quantile(a: ArrayLike, q: ArrayLike, axis: Axis = None, *, method: str = "linear", keepdims: bool = False) -> Array:
    """The `q`-th quantiles over `axis`, with the axes of `q` first. It is NaN if any entry is.

    It is differentiable in `q` too, with the slope to the right of each entry. A traced `q` outside [0, 1] gives NaN.
    """
    return _quantile(a, q, 1, axis, method, keepdims)


@operator
def percentile(
    a: ArrayLike, q: ArrayLike, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """`quantile`, with `q` from 0 to 100."""
    return _quantile(a, q, 100, axis, method, keepdims)
