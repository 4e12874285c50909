"""Eigenvalues of symmetric matrices, and singular values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.declare import General
from autodiff.numpy.linalg.matrices import (
    as_matrices,
    below_diagonal,
    factors,
    largest_magnitude,
    mirror_lower,
    nan_if_negligible,
)
from autodiff.numpy.linalg.triangular_factors import completed
from autodiff.numpy.logic import where
from autodiff.tracing.operators import operator
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.primitives import linalg


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _over_gaps(coupling: Tensor, columns: Tensor, rows: Tensor) -> Any:
    """coupling[i, j] / (columns[j] - rows[i]) off the diagonal, and zero on it."""
    scale = largest_magnitude(columns)[..., None, None]
    gaps = nan_if_negligible(columns[..., None, :] - rows[..., :, None], scale, columns.shape[-1])
    on_diagonal = below_diagonal(coupling) == 0
    return where(on_diagonal, 0, coupling / where(on_diagonal, 1, gaps))


def _eigh_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    values, vectors = factors(linalg.eigh, operands[0])
    moved = mirror_lower(tangents[0]) @ vectors
    return (vectors * moved).sum(-2), vectors @ _over_gaps(vectors.mT @ moved, values, values)


register_rule(linalg.eigh, General(_eigh_jvp))


@operator
def eigh(a: ArrayLike, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns of arbitrary sign.

    As in NumPy only the triangle `UPLO` is read, so the other has a zero derivative. For a symmetric gradient, as JAX
    gives, pass `(a + a.mT) / 2`.

    Where eigenvalues repeat to within rounding, the first derivative of each is `v @ da @ v` for the vector v that is
    returned, which is exact for any function that treats them alike. Derivatives of their vectors, and their own
    higher ones, are NaN, and that may spread to the other eigenpairs.
    """
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError(f"UPLO is {UPLO!r}; it must be 'L' or 'U'")
    x = as_matrices(a)
    return EighResult(*factors(linalg.eigh, x if UPLO.upper() == "L" else x.mT))


@operator
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Array:
    """The eigenvalues of `eigh`, with its conventions: where they repeat, derivatives past the first are NaN."""
    return eigh(a, UPLO).eigenvalues


def _svd_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor], *, vectors: bool) -> Any:
    (a,), (da,) = operands, tangents
    (m, n), (s, u, vh) = a.shape[-2:], factors(linalg.svd, a, vectors=True)
    moved = da @ vh.mT
    ds = (u * moved).sum(-2)
    if not vectors:
        return [ds]
    within = u.mT @ moved
    together, apart = _over_gaps(0.5 * (within + within.mT), s, s), _over_gaps(0.5 * (within - within.mT), s, -s)
    du, dvh = u @ (together + apart), (together - apart).mT @ vh
    # On the longer side, the vectors can also turn out of the space that they span.
    divisors = nan_if_negligible(s, largest_magnitude(s)[..., None], min(m, n))
    if m > n:
        du = du + (moved - u @ within) / divisors[..., None, :]
    if m < n:
        dvh = dvh + (u.mT @ da - within @ vh) / divisors[..., :, None]
    return ds, du, dvh


register_rule(linalg.svd, General(_svd_jvp))


@operator
def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """U, the descending singular values S, and Vh, with `(U * S[..., None, :]) @ Vh == a` for the thin factors.

    Where singular values repeat or vanish to within rounding, the first derivative of each is `u @ da @ v` for the
    vectors that are returned. Higher ones, and those of the vectors, are NaN for a repeated value and for a zero one
    of a non-square matrix, and that may spread to the others. Differentiating the longer factor of a non-square
    matrix needs `full_matrices=False`, and is an error otherwise.
    """
    if not compute_uv:
        return svdvals(a)
    s, u, vh = factors(linalg.svd, as_matrices(a, square=False), vectors=True)
    if full_matrices:
        u, vh = completed(u), completed(vh.mT).mT
    return SVDResult(u, s, vh)


@operator
def svdvals(x: ArrayLike) -> Array:
    """The singular values of `svd`, with its conventions: where they repeat, derivatives past the first are NaN."""
    return factors(linalg.svd, as_matrices(x, square=False), vectors=False)[0]
