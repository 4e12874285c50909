"""The polar decomposition M = Q P, whose derivatives divide by sums of singular values and never by their gaps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.numpy.declare import General, multilinear, named
from autodiff.numpy.linalg.eigenpairs import resolution
from autodiff.numpy.linalg.linear_maps import linear_map
from autodiff.numpy.linalg.matrices import adjoint, below_diagonal, diagonal_matrix, diagonal_of
from autodiff.numpy.logic import where
from autodiff.tracing.tensor import Tensor
from prims.ir.types import is_complex
from prims.primitives import linalg


def _over_stretch(p: Tensor, c: Tensor, *, both_sides: bool) -> Tensor:
    """The X with X P = C, or for an anti-Hermitian C, the one with P X + X P = C. The value of P is diagonal."""
    return Tensor(_division(p._node, c._node, both_sides=both_sides))


def _division_value(p: Tensor, c: Tensor, *, both_sides: bool) -> Any:
    s = diagonal_of(p).real
    divisors = s[..., None, :] + s[..., :, None] if both_sides else s[..., None, :]
    divisors = where(divisors <= resolution(s)[..., None], np.nan, divisors)
    has_zero_diagonal = both_sides and not is_complex(c.dtype)
    return c / (where(below_diagonal(p) == 0, np.inf, divisors) if has_zero_diagonal else divisors)


def _division_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor], *, both_sides: bool) -> Any:
    x, (dp,) = _over_stretch(*operands, both_sides=both_sides), tangents
    return -_over_stretch(operands[0], x @ dp + dp @ x if both_sides else x @ dp, both_sides=both_sides)


_division = linear_map(
    "over_stretch",
    _division_value,
    multilinear(
        _division_jvp, lambda operands, g, _, both_sides: _over_stretch(operands[0].conj(), g, both_sides=both_sides)
    ),
)


def polar_factors(m: Tensor, u: Tensor, s: Tensor) -> list[Tensor]:
    """Q and P for a tall or square matrix whose value is `u * s`, given those two as constants."""
    return list(map(Tensor, _polar.bind([m._node, u._node, diagonal_matrix(s).astype(m.dtype)._node], {})))


def _polar_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor | None]) -> Any:
    (q, p), dm = map(Tensor, _polar.bind([x._node for x in operands], {})), tangents[0]
    if dm is None:
        return [None, None]
    within = adjoint(q) @ dm
    turn = _over_stretch(p, within - adjoint(within), both_sides=True)
    dq, dp = q @ turn, within - turn @ p
    if q.shape[-2] > q.shape[-1]:
        dq = dq + _over_stretch(p, dm - q @ within, both_sides=False)
    return dq, 0.5 * (dp + adjoint(dp))


_polar = named(
    "polar", lambda _, q, p: (q, p), General(_polar_jvp), axes=linalg.per_matrix(0), multiple=True, takes_complex=True
)
