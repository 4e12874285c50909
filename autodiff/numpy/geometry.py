"""Distances and images."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from autodiff.numpy.arithmetic import clip, sign
from autodiff.numpy.creation import as_shape, asarray, astype, eye, zeros
from autodiff.numpy.linalg.norms import vector_norm
from autodiff.numpy.logic import by_cases
from autodiff.numpy.products import tensordot
from autodiff.numpy.reshaping import broadcast_arrays, moveaxis, ravel
from autodiff.numpy.rounding import floor, trunc
from autodiff.numpy.taking import take
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_float, as_tensor, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.operators import is_same_expression
from prims.ir.types import BOOL, INT32, has_tangent

__all__ = ["cdist", "map_coordinates", "resize"]

_ORDERS = {"euclidean": 2.0, "minkowski": 2.0, "cityblock": 1.0, "chebyshev": math.inf}


@operator
def cdist(XA: ArrayLike, XB: ArrayLike, metric: str = "euclidean", *, p: float | None = None) -> Array:
    """The distance from each row of `XA` to each row of `XB`. Leading axes broadcast.

    `metric` is "euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", or "minkowski", which `p` implies.
    In `cdist(x, x)` the diagonal is the constant 0. Elsewhere, coincident points have the derivatives of `vector_norm`.
    """
    x, y = map(Tensor, promote(XA, XB, floating=True)[0])
    if min(x.ndim, y.ndim) < 2 or x.shape[-1] != y.shape[-1]:
        raise ValueError("each operand must have one point in each row, with the same number of coordinates")
    if metric not in (known := [*_ORDERS, "sqeuclidean", "cosine"]):
        raise ValueError(f"there is no metric {metric!r}; choose from {', '.join(known)}, and give an order as p=")
    if p is not None and (metric not in ("euclidean", "minkowski") or not p >= 0):
        raise ValueError(f"p is {p} for the metric {metric!r}; it is the order of 'minkowski', and cannot be negative")
    if metric == "cosine":
        x, y = (points / vector_norm(points, axis=-1, keepdims=True) for points in (x, y))
    # The expansion into |x|² + |y|² - 2x·y would lose the digits of nearby points.
    differences = x[..., None, :] - y[..., None, :, :]
    if metric not in _ORDERS:
        squares = (differences * differences).sum(-1)
        return squares / 2 if metric == "cosine" else squares
    distances = vector_norm(differences, axis=-1, ord=_ORDERS[metric] if p is None else p)
    to_themselves = XA is XB or is_same_expression(x._node, y._node)
    return by_cases(eye(x.shape[-2], dtype=BOOL), 0, distances) if to_themselves else distances


def _folded(index: Tensor, period: int, back: int) -> Any:
    rest = index % period
    return by_cases(2 * rest < period, rest, back - rest)


# Where each mode reads for an index that may lie beyond an axis of this size.
_BOUNDARIES: dict[str, Callable[[Tensor, int], Any]] = {
    "constant": lambda index, size: clip(index, 0, size - 1),
    "nearest": lambda index, size: clip(index, 0, size - 1),
    "wrap": lambda index, size: index % size,
    "mirror": lambda index, size: _folded(index, max(2 * size - 2, 1), 2 * size - 2),
    "reflect": lambda index, size: _folded(index, 2 * size, 2 * size - 1),
}


def _rounded_outwards(x: Tensor) -> Any:
    return trunc(x) + by_cases(abs(x - trunc(x)) >= 0.5, sign(x), 0)


def _interpolated(read: Callable[[Sequence[Tensor]], Any], points: Sequence[Tensor]) -> Any:
    corners = [floor(x) for x in points]
    values = [read([x + step for x, step in zip(corners, steps)]) for steps in product((0, 1), repeat=len(points))]
    for x, corner in zip(points[::-1], corners[::-1]):
        values = [(1 - (x - corner)) * low + (x - corner) * high for low, high in zip(values[::2], values[1::2])]
    return values[0]


@operator
def map_coordinates(
    input: ArrayLike, coordinates: ArrayLike, order: int, mode: str = "constant", cval: ArrayLike = 0.0
) -> Array:
    """`input` read between its entries, with one array of `coordinates` for each axis. `order` is 0 or 1.

    As in JAX, the grid is extended by `mode` first: "constant" with `cval`, "nearest", "wrap", "mirror" or "reflect".
    It is differentiable in the coordinates too, with the slope to the right of each entry.
    """
    grid = as_tensor(input)
    if order not in (0, 1):
        raise ValueError(f"the order is {order}; it must be 0 for the nearest entry, or 1 for linear interpolation")
    if mode not in _BOUNDARIES:
        raise ValueError(f"there is no mode {mode!r}; choose from {', '.join(_BOUNDARIES)}")
    if len(coordinates) != grid.ndim or not grid.ndim or not grid.size:
        raise ValueError(f"give one array of coordinates for each axis of an input that has entries, not {grid.shape}")
    points = broadcast_arrays(*map(as_float, coordinates))

    def read(places: Sequence[Tensor]) -> Any:
        entries = grid[tuple(astype(_BOUNDARIES[mode](x, size), INT32) for x, size in zip(places, grid.shape))]
        for x, size in zip(places, grid.shape) if mode == "constant" else ():
            entries = by_cases((x >= 0) & (x < size), entries, asarray(cval, grid.dtype))
        return entries

    if not order:
        return read([_rounded_outwards(x) for x in points])
    values = _interpolated(read, points)
    return astype(values if has_tangent(grid.dtype) else _rounded_outwards(values), grid.dtype)


def _triangle(distance: np.ndarray) -> Any:
    return np.maximum(1 - distance, 0)


def _keys_cubic(distance: np.ndarray) -> Any:
    inner, outer = np.polyval([1.5, -2.5, 0, 1], distance), np.polyval([-0.5, 2.5, -4, 2], distance)
    return np.select([distance < 1, distance < 2], [inner, outer])


def _lanczos(radius: int) -> Callable[[np.ndarray], Any]:
    return lambda distance: np.sinc(distance) * np.sinc(distance / radius) * (distance < radius)


_KERNELS = {
    **dict.fromkeys(("linear", "bilinear", "trilinear", "triangle"), _triangle),
    **dict.fromkeys(("cubic", "bicubic", "tricubic"), _keys_cubic),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}


def _resampled(x: Tensor, axis: int, size: int, method: str, antialias: bool) -> Any:
    before = x.shape[axis]
    if method == "nearest":
        return take(x, (2 * np.arange(size) + 1) * before // (2 * size), axis)
    step = before / size
    centres = (np.arange(size) + 0.5) * step - 0.5
    weights = _KERNELS[method](np.abs(np.arange(before)[:, None] - centres) / (max(step, 1) if antialias else 1))
    return moveaxis(tensordot(x, asarray(weights / weights.sum(0), x.dtype), (axis, 0)), -1, axis)


@operator
def resize(image: ArrayLike, shape: Any, method: str | None = None, antialias: bool = True) -> Array:
    """`image` resampled to `shape` as by `jax.image.resize`: "nearest", "linear", "cubic", "lanczos3" or "lanczos5".

    Without a `method` it is NumPy's `resize`, which repeats the flattened entries until they fill the shape.
    """
    x, sizes = as_tensor(image), as_shape(shape)
    if method is None:
        return take(ravel(x), np.arange(math.prod(sizes)).reshape(sizes) % x.size) if x.size else zeros(sizes, x.dtype)
    if method != "nearest" and method not in _KERNELS:
        raise ValueError(f"there is no method {method!r}; choose from nearest, {', '.join(_KERNELS)}")
    if len(sizes) != x.ndim:
        raise ValueError(f"the shape {sizes} must give a size for each of the {x.ndim} axes, batch and channels too")
    x = x if method == "nearest" or has_tangent(x.dtype) else as_float(x)
    if not x.size or 0 in sizes:
        return zeros(sizes, x.dtype)
    # What shrinks most goes first, so that no intermediate is large.
    for axis in sorted(range(x.ndim), key=lambda at: sizes[at] / x.shape[at]):
        x = x if sizes[axis] == x.shape[axis] else _resampled(x, axis, sizes[axis], method, antialias)
    return x
