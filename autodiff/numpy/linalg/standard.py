"""What the array API standard adds to linear algebra. These work on the last axes, unlike their namesakes in `xp`."""

from typing import Any

from autodiff.numpy import products, reductions, reshaping
from autodiff.numpy.linalg.matrices import epsilon, require_matrices
from autodiff.numpy.linalg.spectral import svdvals
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_tensor
from autodiff.tracing.tensor import Array, ArrayLike


@operator
def cross(x1: ArrayLike, x2: ArrayLike, *, axis: int = -1) -> Array:
    """The cross product of vectors of length 3 along `axis`."""
    return products.cross(x1, x2, axis=axis)


@operator
def outer(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The matrix of all products of two vectors."""
    if as_tensor(x1).ndim != 1 or as_tensor(x2).ndim != 1:
        raise ValueError("both operands must be vectors; xp.outer flattens others")
    return products.outer(x1, x2)


@operator
def diagonal(x: ArrayLike, *, offset: int = 0) -> Array:
    """A diagonal of each matrix."""
    require_matrices(as_tensor(x), square=False)
    return reshaping.diagonal(x, offset, -2, -1)


@operator
def trace(x: ArrayLike, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum of a diagonal of each matrix."""
    return reductions.sum(diagonal(x, offset=offset), -1, dtype)


@operator
def matrix_rank(
    A: ArrayLike, tol: ArrayLike | None = None, hermitian: bool = False, *, rtol: ArrayLike | None = None
) -> Array:
    """The number of singular values above `tol`, or above `rtol` times the largest. The default is that of `pinv`."""
    if tol is not None and rtol is not None:
        raise ValueError("tol and rtol are two ways to give one cut-off; pass only one")
    x = as_tensor(A)
    if x.ndim < 2:
        return reductions.sum(reductions.sum(x != 0) > 0)
    values = svdvals(x)
    if tol is not None:
        return reductions.sum(values > as_tensor(tol)[..., None], -1)
    relative = as_tensor(max(x.shape[-2:]) * epsilon(values) if rtol is None else rtol)
    return reductions.sum(values > relative[..., None] * values[..., :1], -1)
