"""Cholesky and QR factorisations."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.creation import eye
from autodiff.numpy.declare import General, named
from autodiff.numpy.joining import concatenate, pad
from autodiff.numpy.linalg.matrices import (
    adjoint,
    as_matrices,
    below_diagonal,
    factors,
    largest_magnitude,
    mirror_lower,
    nan_if_negligible,
)
from autodiff.numpy.linalg.solving import solve_triangular
from autodiff.numpy.logic import where
from autodiff.numpy.reshaping import broadcast_to
from autodiff.tracing.operators import operator
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.primitives import linalg


class QRResult(NamedTuple):
    Q: Array
    R: Array


def _cholesky_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    (factor,), depth = factors(linalg.cholesky, operands[0]), below_diagonal(operands[0])
    half = solve_triangular(factor, mirror_lower(tangents[0]), lower=True)
    whitened = solve_triangular(factor, adjoint(half), lower=True)
    return [factor @ where(depth > 0, whitened, where(depth == 0, 0.5 * whitened, 0))]


register_rule(linalg.cholesky, General(_cholesky_jvp))


@operator
def cholesky(a: ArrayLike, *, upper: bool = False) -> Array:
    """The lower triangular L with L Lᴴ = `a`, or Lᴴ with `upper`. NaN unless `a` is positive definite.

    As in NumPy only that triangle of `a` is read, so the other has a zero derivative. For a symmetric gradient, as
    JAX gives, pass `(a + a.mT) / 2`.
    """
    x = as_matrices(a)
    factor = where(below_diagonal(x) >= 0, factors(linalg.cholesky, x.mT if upper else x)[0], 0)
    return factor.mT if upper else factor


def _qr_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor], *, full: bool) -> Any:
    (a,), (da,) = operands, tangents
    q, r = factors(linalg.qr, a, full=full)
    k = r.shape[-2]
    square = r[..., :k]
    depth = below_diagonal(square)
    checked = nan_if_negligible(square, largest_magnitude(square, -2)[..., None, :], a.shape[-2])
    moved = solve_triangular(where(depth == 0, checked, square), da[..., :k].mT, trans="T").mT
    within = adjoint(q) @ moved
    # `within` is a rotation of Q, which is anti-Hermitian, plus this stretch of R, whose diagonal stays real.
    stretch = where(depth < 0, within + adjoint(within), where(depth == 0, within.real, 0))
    dq, dr = moved - q @ stretch, stretch @ square
    if a.shape[-1] > k:
        dr = concatenate([dr, adjoint(dq) @ a[..., k:] + adjoint(q) @ da[..., k:]], -1)
    return dq, dr


# The full factorisation is only ever taken inside `complement`, which has a rule of its own.
register_rule(linalg.qr, General(_qr_jvp))


def _complement_value(q: Tensor) -> Any:
    m, k = q.shape[-2:]
    return (
        factors(linalg.qr, q, full=True)[0][..., k:] if k else broadcast_to(eye(m, dtype=q.dtype), (*q.shape[:-1], m))
    )


def _arbitrary(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "the vectors that complete the basis of a non-square matrix are arbitrary, so they have no derivative; "
        "pass full_matrices=False to svd, or mode='reduced' to qr"
    )


_complement = named("complement", _complement_value, General(_arbitrary), axes=linalg.per_matrix(2), takes_complex=True)


def completed(q: Tensor) -> Any:
    """Orthonormal columns, followed by as many more as make the matrix square."""
    return q if q.shape[-2] == q.shape[-1] else concatenate([q, Tensor(_complement(q._node))], -1)


@operator
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Q with orthonormal columns and upper triangular R, with `Q @ R == a`. `mode` is "reduced", "complete" or "r".

    Derivatives are NaN where one of the first min(m, n) columns depends on those before it, to within rounding.
    Differentiating the "complete" Q of a tall matrix is an error, since its further columns are arbitrary.
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"mode is {mode!r}; it must be 'reduced', 'complete' or 'r'")
    q, r = factors(linalg.qr, as_matrices(a, square=False), full=False)
    if mode == "complete":
        return QRResult(completed(q), pad(r, [(0, 0)] * (r.ndim - 2) + [(0, q.shape[-2] - q.shape[-1]), (0, 0)]))
    return r if mode == "r" else QRResult(q, r)
