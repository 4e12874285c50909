"""Determinants.

Jacobi's formula, det(a) · trace(a⁻¹ da), fails at a singular matrix and cancels badly near one. So `det` takes its
derivatives from another expression. Complete pivoting gives constant L, D and U with a = L D U up to permutations,
and det(a + e) = ± det(D + L⁻¹ e U⁻¹) for every e. The smallest pivots form a block that is expanded in minors, with
no division; the rest is eliminated. A k-th derivative is a sum of products that each leave out k pivots, so as long
as k is within the size of the block, no term that is computed exceeds the largest true one. This rests on L and
U being well conditioned, which fails only for contrived matrices such as Kahan's.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.derivatives.forward import push_forward
from autodiff.derivatives.reverse import vjp_program
from autodiff.derivatives.rule import NONE, register_rule
from autodiff.numpy.arithmetic import sign
from autodiff.numpy.creation import astype, ones, zeros_like
from autodiff.numpy.declare import General, Pointwise, named, pointwise
from autodiff.numpy.exponential import exp, log
from autodiff.numpy.linalg.matrices import (
    as_matrices,
    below_diagonal,
    diagonal_matrix,
    diagonal_of,
    epsilon,
    factors,
    held,
    identity_like,
    largest_magnitude,
    put_rows,
    require_matrices,
    take_rows,
)
from autodiff.numpy.linalg.solving import inv, solve_triangular
from autodiff.numpy.logic import where
from autodiff.tracing.operators import on_nodes, operator
from autodiff.tracing.promotion import apply_pointwise, as_float
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.operators import composite
from prims.ir.types import INT32
from prims.primitives import linalg
from prims.primitives.constants import literal
from prims.primitives.indexing import gather

# Up to this size the written-out polynomial is the fastest way, and has no hard points.
_WRITTEN_OUT = 3
# How many pivots are never divided by. Their block costs _BLOCK · 2^(_BLOCK - 1) products.
_BLOCK = 8


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def _parity(permutation: Tensor, dtype: Any) -> Any:
    inverted = permutation[..., :, None] < permutation[..., None, :]
    count = (inverted & (below_diagonal(inverted) > 0)).sum((-2, -1), INT32)
    return astype(1 - 2 * (count & 1), dtype)


def _product(pivots: Tensor) -> Any:
    """The product along the last axis. Logarithms take over where a partial product leaves the dtype's range."""
    direct = pivots.prod(-1)
    by_logarithms = sign(pivots).prod(-1) * exp(log(abs(pivots)).sum(-1))
    return where((direct != 0) & (abs(direct) < np.inf), direct, by_logarithms)


def _pivots(a: Tensor) -> Any:
    return diagonal_of(factors(linalg.lu, a)[0])


def _row_parity(a: Tensor) -> Any:
    return _parity(factors(linalg.lu, a)[1], a.dtype)


_det_sign = named("det_sign", lambda a: _row_parity(a) * sign(_pivots(a)).prod(-1), NONE, axes=linalg.per_matrix(0))
_logabsdet = named(
    "logabsdet",
    lambda a: log(abs(_pivots(a))).sum(-1),
    General(lambda a, da: (inv(a[0]).mT * da[0]).sum((-2, -1))),
    axes=linalg.per_matrix(0),
)


@operator
def slogdet(a: ArrayLike) -> SlogdetResult:
    """The sign of the determinant, which has no derivative, and the logarithm of its magnitude.

    An exactly singular matrix gives 0 and -inf, with derivatives that are infinite or NaN.
    """
    node = as_matrices(a)._node
    return SlogdetResult(Tensor(_det_sign(node)), Tensor(_logabsdet(node)))


def _written_out(rows: list[list[Tensor]]) -> Any:
    total = rows[0][0]
    for at, entry in enumerate(rows[0] if len(rows) > 1 else ()):
        term = entry * _written_out([row[:at] + row[at + 1 :] for row in rows[1:]])
        total = term if at == 0 else total - term if at % 2 else total + term
    return total


def _take(x: Tensor, places: Any) -> Tensor:
    return Tensor(gather(x._node, literal(np.asarray(places)[..., None], INT32), axis=x.ndim - 1, batch=0))


def _by_minors(a: Tensor) -> Any:
    """Laplace's expansion: all minors of the last k rows at once, from those of the last k - 1."""
    n = a.shape[-1]
    minors = a[..., -1, :]
    for k in range(2, n + 1):
        place = {columns: at for at, columns in enumerate(itertools.combinations(range(n), k - 1))}
        chosen = list(itertools.combinations(range(n), k))
        rest = [[place[columns[:at] + columns[at + 1 :]] for at in range(k)] for columns in chosen]
        signs = Tensor(literal((-1) ** np.arange(k), a.dtype))
        minors = (signs * _take(a[..., -k, :], chosen) * _take(minors, rest)).sum(-1)
    return minors[..., 0]


def _alarm_value(x: Tensor, spread: Tensor, *, n: int) -> Any:
    # Each order past the block can lose a factor `spread` to cancellation.
    return zeros_like(x) if n <= _BLOCK else where(spread ** (n - _BLOCK) > epsilon(x) ** 0.5, zeros_like(x), np.nan)


def _alarm(x: Tensor, spread: Tensor, n: int = 0) -> Tensor:
    """Zero, and so are its derivatives in `x`, until the order at which `_around_pivots` fails: those are NaN."""
    return apply_pointwise(_det_alarm, x, spread, n=n)


_det_alarm = pointwise(
    "det_alarm",
    _alarm_value,
    Pointwise(lambda x, spread, n: _alarm(x, spread, n + 1), lambda *_, n: None, family=True),
)


def _eliminating_large_pivots(pivots: Tensor, change: Tensor) -> Any:
    """det(diag(pivots) + change), by the Schur complement of all but the last `_BLOCK` pivots."""
    large, small = slice(None, -_BLOCK), slice(-_BLOCK, None)
    volume = _product(pivots[..., large])
    # Where the volume is zero so is every derivative up to the block's size, and any divisor will do.
    divisors = where(volume[..., None] == 0, 1, pivots[..., large])
    scaled = change[..., large, :] / divisors[..., None]
    leading = identity_like(scaled[..., large]) + scaled[..., large]
    coupling = change[..., small, large] @ (inv(leading) @ scaled[..., small])
    complement = diagonal_matrix(pivots[..., small]) + change[..., small, small] - coupling
    spread = where(volume == 0, 0, abs(divisors).min(-1) / largest_magnitude(divisors))
    return volume * exp(slogdet(leading).logabsdet) * _by_minors(complement) + _alarm(change.sum((-2, -1)), spread)


def _around_pivots(a: Tensor) -> Any:
    packed, rows, columns = factors(linalg.ldu, held(a))
    # Zero in value, with all the derivatives of `a`.
    change = solve_triangular(packed, take_rows(a - held(a), rows), lower=True, unit_diagonal=True)
    change = solve_triangular(packed, take_rows(change.mT, columns), trans="T", unit_diagonal=True)
    pivots, parity = diagonal_of(packed), _parity(rows, a.dtype) * _parity(columns, a.dtype)
    if a.shape[-1] <= _BLOCK:
        return parity * _by_minors(diagonal_matrix(pivots) + change)
    return parity * _eliminating_large_pivots(pivots, change)


register_rule(linalg.ldu, NONE)


def _cofactors_value(a: Tensor) -> Any:
    """The gradient of det. This is the commonest order, and it needs no minors: each term leaves out one pivot."""
    packed, rows, columns = factors(linalg.ldu, a)
    others = _product(where(below_diagonal(a) == 0, 1, diagonal_of(packed)[..., None, :]))
    parity = _parity(rows, a.dtype) * _parity(columns, a.dtype)
    half = solve_triangular(packed, diagonal_matrix(parity[..., None] * others), unit_diagonal=True)
    whole = solve_triangular(packed, put_rows(half, columns).mT, trans="T", lower=True, unit_diagonal=True)
    return put_rows(whole, rows)


def _cofactors_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    a, da = operands[0]._node, tangents[0]._node
    gradient = vjp_program(_det_around_pivots.body([a.type], {}), [True], [True])
    _, (_, change) = push_forward(gradient, [a, ones(a.shape[:-2], a.dtype)._node], [da, None])
    return change


_det_around_pivots = composite("det_around_pivots", on_nodes(_around_pivots))
_cofactors = named("det_grad", _cofactors_value, General(_cofactors_jvp), axes=linalg.per_matrix(2))
_det = named(
    "det",
    lambda a: _row_parity(a) * _product(_pivots(a)),
    General(lambda a, da: (Tensor(_cofactors(a[0]._node)) * da[0]).sum((-2, -1))),
    axes=linalg.per_matrix(0),
)


@operator
def det(a: ArrayLike) -> Array:
    """The determinant. Its derivatives hold at singular and nearly singular matrices of any rank, at cubic cost.

    Past the eighth order, a matrix with more than 8 singular values near zero gives NaN where half of the digits
    could be lost.
    """
    x = as_float(a)
    require_matrices(x, square=True)
    n = x.shape[-1]
    if n == 0:
        return ones(x.shape[:-2], x.dtype)
    if n <= _WRITTEN_OUT:
        return _written_out([[x[..., row, column] for column in range(n)] for row in range(n)])
    return Tensor(_det(as_matrices(x)._node))
