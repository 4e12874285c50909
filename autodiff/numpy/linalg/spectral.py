"""Eigenvalues of Hermitian matrices, and singular values."""

from typing import Any, NamedTuple

from autodiff.numpy.linalg import eigenpairs  # noqa: F401
from autodiff.numpy.linalg.matrices import (
    adjoint,
    as_matrices,
    factors,
)
from autodiff.numpy.linalg.triangular_factors import completed
from autodiff.tracing.operators import operator
from autodiff.tracing.tensor import Array, ArrayLike
from prims.primitives import linalg


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


@operator
def eigh(a: ArrayLike, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns of arbitrary sign or phase.

    As in NumPy only the triangle `UPLO` is read, so the other has a zero derivative. For a symmetric gradient, as JAX
    gives, pass `(a + a.mT) / 2`.

    Derivatives hold for a simple eigenpair whatever the others do, and where eigenvalues tie, for sums and products
    over them and for `V f(λ) Vᴴ`: see [spectra](sharp-edges.md#spectra). A tied eigenpair by itself has none: NaN.
    """
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError(f"UPLO is {UPLO!r}; it must be 'L' or 'U'")
    x = as_matrices(a)
    return EighResult(*factors(linalg.eigh, x if UPLO.upper() == "L" else adjoint(x)))


@operator
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Array:
    """The eigenvalues of `eigh`, with its conventions where they tie."""
    return eigh(a, UPLO).eigenvalues


@operator
def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """U, the descending singular values S, and Vh, with `(U * S[..., None, :]) @ Vh == a` for the thin factors.

    Ties are as for `eigh`, and the polar factor `U @ Vh` is smooth at them. A zero singular value of a complex or
    non-square matrix counts as tied. Differentiating the longer factor of a non-square matrix needs
    `full_matrices=False`, and is an error otherwise.
    """
    if not compute_uv:
        return svdvals(a)
    s, u, vh = factors(linalg.svd, as_matrices(a, square=False), vectors=True)
    if full_matrices:
        u, vh = completed(u), completed(vh.mT).mT
    return SVDResult(u, s, vh)


@operator
def svdvals(x: ArrayLike) -> Array:
    """The singular values of `svd`, with its conventions where they tie."""
    return factors(linalg.svd, as_matrices(x, square=False), vectors=False)[0]
