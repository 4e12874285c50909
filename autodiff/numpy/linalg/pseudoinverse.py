"""The pseudoinverse and least squares. Their rule is in the pseudoinverse itself, so singular values may repeat."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.derivatives.rule import NONE
from autodiff.numpy.complex_numbers import squared_magnitude
from autodiff.numpy.creation import asarray
from autodiff.numpy.declare import General, named
from autodiff.numpy.linalg.matrices import adjoint, as_matrices, epsilon, factors, held, largest_magnitude
from autodiff.numpy.linalg.spectral import svdvals
from autodiff.numpy.logic import where
from autodiff.numpy.reshaping import broadcast_to
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.types import real_dtype
from prims.primitives import linalg


def _rounding_level(a: Tensor) -> float:
    return max(a.shape[-2:]) * epsilon(a)


def _tolerance(a: Tensor, rtol: ArrayLike | None) -> Any:
    """The relative cut-off of each matrix, as a 1 by 1 matrix."""
    given = asarray(_rounding_level(a) if rtol is None else rtol, real_dtype(a.dtype))
    return held(broadcast_to(given, a.shape[:-2])[..., None, None])


def _dropped(s: Tensor, rtol: Tensor) -> Any:
    return s <= rtol[..., 0] * largest_magnitude(s)[..., None]


def _pinv_value(a: Tensor, rtol: Tensor) -> Any:
    s, u, vh = factors(linalg.svd, a, vectors=True)
    return (adjoint(vh) * where(_dropped(s, rtol), 0, 1 / s)[..., None, :]) @ adjoint(u)


def _nan_if_truncated(a: Tensor, rtol: Tensor) -> Any:
    s = factors(linalg.svd, a, vectors=True)[0]
    lost = _dropped(s, rtol) & (s > 10 * _rounding_level(a) * largest_magnitude(s)[..., None])
    return where(lost.sum(-1)[..., None, None] > 0, np.nan, asarray(1, a.dtype))


_validity = named("pinv_validity", _nan_if_truncated, NONE, axes=linalg.per_matrix(2), takes_complex=True)


def _pinv_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    """Golub and Pereyra's formula, grouped so that no square matrix of the longer side is formed."""
    a, rtol = operands
    p, da = Tensor(_pinv(a._node, rtol._node)), tangents[0] * Tensor(_validity(a._node, rtol._node))
    wide = a.shape[-2] < a.shape[-1]
    if wide:
        a, p, da = a.mT, p.mT, da.mT
    into_range, out_of_kernel = p @ adjoint(p) @ adjoint(da), adjoint(da) @ adjoint(p)
    dp = into_range + (out_of_kernel - p @ a @ out_of_kernel - into_range @ a - p @ da) @ p
    return dp.mT if wide else dp


_pinv = named("pinv", _pinv_value, General(_pinv_jvp), axes=linalg.per_matrix(2), takes_complex=True)


@operator
def pinv(a: ArrayLike, rcond: ArrayLike | None = None, *, rtol: ArrayLike | None = None) -> Array:
    """The pseudoinverse. Singular values up to `rtol` (or `rcond`) times the largest count as zero.

    The default is max(m, n) times the dtype's epsilon. Below full rank the pseudoinverse jumps when the rank does, so
    derivatives hold along paths that keep the rank. They are NaN if `rtol` drops more than rounding error.
    """
    if rcond is not None and rtol is not None:
        raise ValueError("rcond and rtol are two names for one cut-off; pass only one")
    x = as_matrices(a, square=False)
    return Tensor(_pinv(x._node, _tolerance(x, rcond if rtol is None else rtol)._node))


@operator
def lstsq(a: ArrayLike, b: ArrayLike, rcond: ArrayLike | None = None) -> tuple[Array, Array, Array, Array]:
    """The shortest x that minimises `norm(a @ x - b)`, the squared residuals, the rank and the singular values.

    x is `pinv(a, rcond) @ b`, with the conventions of `pinv`. Unlike NumPy's, the residuals are never left empty.
    """
    left, right = map(Tensor, promote(a, b, inexact=True)[0])
    left = as_matrices(left, square=False)
    columns = right[:, None] if right.ndim == 1 else right
    if columns.shape[-2:-1] != left.shape[-2:-1]:
        raise ValueError(f"b must be a vector of {left.shape[-2]} entries, or matrices with as many rows")
    x, s = pinv(left, rcond) @ columns, svdvals(left)
    residuals, rank = squared_magnitude(left @ x - columns).sum(-2), (~_dropped(s, _tolerance(left, rcond))).sum(-1)
    return x[..., 0] if right.ndim == 1 else x, residuals, rank, s
