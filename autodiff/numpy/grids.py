"""Grids and patterned matrices."""

import operator as python
from typing import Any

import numpy as np

from autodiff.derivatives import slicing
from autodiff.numpy.creation import arange, as_shape, asarray, astype, linspace, zeros
from autodiff.numpy.joining import pad, stack
from autodiff.numpy.logic import where
from autodiff.numpy.reshaping import broadcast_arrays, broadcast_to, diagonal, ravel
from autodiff.numpy.running import cumulative_prod
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_tensor
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.primitives import build

__all__ = [
    "diag",
    "diag_indices",
    "diagflat",
    "indices",
    "ix_",
    "logspace",
    "meshgrid",
    "tri",
    "tril",
    "tril_indices",
    "triu",
    "triu_indices",
    "vander",
]


@operator
def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Array:
    """A tuple of coordinate arrays from vectors. With "xy" the first two axes are swapped; with "ij" none is."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is {indexing!r}; it must be 'xy' or 'ij'")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    vectors = [ravel(x) for x in xi]
    grids = [x.reshape([x.size if at == axis else 1 for at in range(len(xi))]) for x, axis in zip(vectors, axes)]
    return tuple(grids) if sparse else broadcast_arrays(*grids)


@operator
def ix_(*args: ArrayLike) -> Array:
    """Integer vectors as an open grid, so that `x[ix_(rows, columns)]` reads a block."""
    if any(x.ndim != 1 or x.dtype.kind not in "iu" for x in map(as_tensor, args)):
        raise ValueError("each argument must be a vector of integers; turn a mask into one with flatnonzero")
    return meshgrid(*args, sparse=True, indexing="ij")


@operator
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Array:
    """Each entry's position along each axis of a grid: stacked, or with `sparse` as a tuple that broadcasts."""
    grids = meshgrid(*[arange(size, dtype=dtype) for size in as_shape(dimensions)], sparse=sparse, indexing="ij")
    if sparse:
        return grids
    return stack(grids) if grids else zeros(0, dtype)


@operator
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Array:
    """A matrix with ones on and below its `k`-th diagonal."""
    shape = as_shape((N, N if M is None else M))
    rows, columns = (Tensor(build.positions(shape, axis)) for axis in (0, 1))
    return astype(columns - rows <= python.index(k), float if dtype is None else dtype)


def _lower_triangle(x: Tensor, k: int) -> Array:
    if not x.ndim:
        raise ValueError("a 0-D array has no triangle; pass a matrix or a stack of them")
    return tri(x.shape[-min(x.ndim, 2)], x.shape[-1], k, bool)


@operator
def tril(m: ArrayLike, k: int = 0) -> Array:
    """The last two axes with zeros above the `k`-th diagonal."""
    x = as_tensor(m)
    return where(_lower_triangle(x, k), x, zeros((), x.dtype))


@operator
def triu(m: ArrayLike, k: int = 0) -> Array:
    """The last two axes with zeros below the `k`-th diagonal."""
    x = as_tensor(m)
    return where(_lower_triangle(x, k - 1), zeros((), x.dtype), x)


@operator
def diag(v: ArrayLike, k: int = 0) -> Array:
    """The `k`-th diagonal of a matrix, or the matrix that has a vector there."""
    x = as_tensor(v)
    if x.ndim not in (1, 2):
        raise ValueError("the operand must be a vector or a matrix; use diagonal for a stack of matrices")
    return diagonal(x, k) if x.ndim == 2 else diagflat(x, k)


@operator
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """The matrix with the flattened `v` on its `k`-th diagonal."""
    below, above = max(-python.index(k), 0), max(python.index(k), 0)
    return pad(Tensor(slicing.diagonal_grad(ravel(v)._node, axis=0)), ((below, above), (above, below)))


@operator
def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and columns of the entries on and below the `k`-th diagonal of an `n` by `m` matrix."""
    return tuple(map(asarray, np.tril_indices(n, k, m)))


@operator
def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and columns of the entries on and above the `k`-th diagonal of an `n` by `m` matrix."""
    return tuple(map(asarray, np.triu_indices(n, k, m)))


@operator
def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size `n`."""
    return (arange(n),) * ndim


@operator
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    """The number `base` to the powers in `linspace`."""
    return asarray(base ** linspace(start, stop, num, endpoint, axis=axis), dtype)


@operator
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The powers `N - 1` down to 0 of a vector, as columns. They are products, so 0 is an ordinary point."""
    points = as_tensor(x)
    if points.ndim != 1:
        raise ValueError("the points must be a vector; flatten them with ravel")
    rows, columns = as_shape((points.size, points.size if N is None else N))
    powers = cumulative_prod(broadcast_to(points[:, None], (rows, max(columns - 1, 0))), axis=1, include_initial=True)
    return powers[:, :columns][:, :: 1 if increasing else -1]
