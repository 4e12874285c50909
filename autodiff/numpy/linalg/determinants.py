"""Determinants.

Jacobi's formula, det(a) · trace(a⁻¹ da), fails at a singular matrix and cancels badly near one. So `det` takes its
derivatives from another expression. Complete pivoting gives constant L, D and U with a = L D U up to permutations,
and det(a + e) = ± det(D + L⁻¹ e U⁻¹) for every e. `minors` and `contours` have the derivatives at the diagonal D.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from autodiff.derivatives.forward import push_forward
from autodiff.derivatives.kinds import Symmetric
from autodiff.derivatives.reverse import vjp_program
from autodiff.derivatives.rule import NONE, register_rule
from autodiff.numpy.arithmetic import sign
from autodiff.numpy.complex_numbers import imag, real
from autodiff.numpy.creation import astype, ones
from autodiff.numpy.declare import General, named
from autodiff.numpy.exponential import log
from autodiff.numpy.joining import stack
from autodiff.numpy.linalg.contours import cofactors_by_contour
from autodiff.numpy.linalg.matrices import (
    adjoint,
    as_matrices,
    below_diagonal,
    diagonal_matrix,
    diagonal_of,
    factors,
    held,
    identity_like,
    put_rows,
    require_matrices,
    take_rows,
)
from autodiff.numpy.linalg.minors import Powers, cofactors_along, det_by_minors, product_in_range
from autodiff.numpy.linalg.solving import inv, solve_triangular
from autodiff.numpy.logic import where
from autodiff.tracing.operators import on_nodes, operator
from autodiff.tracing.promotion import as_inexact
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.operators import Composite, composite
from prims.ir.program import Program
from prims.ir.types import INT32, is_complex
from prims.primitives import control, linalg

# Up to this size the written-out polynomial is the fastest way, and has no hard points.
_WRITTEN_OUT = 3
# Up to this size all minors are affordable, and L and U cannot be badly conditioned.
_ALL_MINORS = 8
# Up to this order the derivatives of a larger matrix take cubic time, and lose few digits to a dominant direction.
_ORDERS_BY_MINORS = 6


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def _parity(permutation: Tensor, dtype: Any) -> Any:
    inverted = permutation[..., :, None] < permutation[..., None, :]
    count = (inverted & (below_diagonal(inverted) > 0)).sum((-2, -1), INT32)
    return astype(1 - 2 * (count & 1), dtype)


def _pivots(a: Tensor) -> Any:
    return diagonal_of(factors(linalg.lu, a)[0])


def _row_parity(a: Tensor) -> Any:
    return _parity(factors(linalg.lu, a)[1], a.dtype)


def _sign_value(a: Tensor) -> Any:
    return _row_parity(a) * sign(_pivots(a)).prod(-1)


def _relative_change(a: Tensor, da: Tensor) -> Any:
    """Jacobi's formula. Its real part changes the magnitude, and its imaginary part the phase."""
    return (inv(a).mT * da).sum((-2, -1))


def _phase_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    return 1j * Tensor(_det_phase(operands[0]._node)) * imag(_relative_change(*operands, *tangents))


_det_sign = named("det_sign", _sign_value, NONE, axes=linalg.per_matrix(0), takes_complex=True)
_det_phase = named("det_phase", _sign_value, General(_phase_jvp), axes=linalg.per_matrix(0), takes_complex=True)
_logabsdet = named(
    "logabsdet",
    lambda a: log(abs(_pivots(a))).sum(-1),
    General(lambda a, da: real(_relative_change(*a, *da))),
    axes=linalg.per_matrix(0),
    takes_complex=True,
)


@operator
def slogdet(a: ArrayLike) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its magnitude. Only a complex sign has a derivative.

    An exactly singular matrix gives 0 and -inf, with derivatives that are infinite or NaN.
    """
    node = as_matrices(a)._node
    return SlogdetResult(Tensor((_det_phase if is_complex(node.dtype) else _det_sign)(node)), Tensor(_logabsdet(node)))


def _written_out(rows: list[list[Tensor]]) -> Any:
    total = rows[0][0]
    for at, entry in enumerate(rows[0] if len(rows) > 1 else ()):
        term = entry * _written_out([row[:at] + row[at + 1 :] for row in rows[1:]])
        total = term if at == 0 else total - term if at % 2 else total + term
    return total


def _by_elimination(a: Tensor) -> list[Any]:
    """With the results, `left @ a @ right.mT` is `diag(pivots)`, and det(a) is `parity * prod(pivots)`."""
    packed, rows, columns = factors(linalg.ldu, a)
    left = solve_triangular(packed, take_rows(identity_like(a), rows), lower=True, unit_diagonal=True)
    right = solve_triangular(packed, take_rows(identity_like(a), columns), trans="T", unit_diagonal=True)
    return [left, diagonal_of(packed), right, _parity(rows, a.dtype) * _parity(columns, a.dtype)]


def _by_rotation(packed: Tensor, rows: Tensor, columns: Tensor) -> list[Any]:
    """The same where L or U hides a small singular value, as in Kahan's matrix. QR moves it between the two."""
    triangles = where(below_diagonal(packed) > 0, stack([packed, packed.mT]), identity_like(packed))
    q, r = factors(linalg.qr, triangles, full=False)
    left, pivots, right, parity = _by_elimination((r[0] * diagonal_of(packed)[..., None, :]) @ r[1].mT)
    parity *= _parity(rows, q.dtype) * _parity(columns, q.dtype) * Tensor(_det_sign(q._node)).prod(0)
    return [left @ adjoint(put_rows(q[0], rows)), pivots, right @ adjoint(put_rows(q[1], columns)), parity]


def _diagonalise(a: Tensor) -> list[Any]:
    left, _, right, _ = plain = _by_elimination(a)
    if a.shape[-1] <= _ALL_MINORS:
        return plain
    hidden = abs(left).max((-2, -1)) * abs(right).max((-2, -1)) > 2 * a.shape[-1] ** 0.5

    def mended(hidden: Tensor, *rest: Tensor) -> list[Any]:
        flags = [hidden.reshape(hidden.shape + (1,) * (x.ndim - hidden.ndim)) for x in plain]
        return list(map(where, flags, _by_rotation(*rest[:3]), rest[3:]))

    operands = [x._node for x in (hidden, *factors(linalg.ldu, a), *plain)]
    branches = [Program.build([x.type for x in operands], f) for f in (lambda *xs: xs[4:], on_nodes(mended))]
    return list(control.cond.bind([astype(hidden.any(), INT32)._node, *operands], {"branches": tuple(branches)}))


register_rule(linalg.ldu, NONE)
_diagonalised = named("diagonalise", _diagonalise, NONE, axes=linalg.per_matrix(0), multiple=True, takes_complex=True)
_small_det = composite("det_by_minors", on_nodes(det_by_minors))


def _higher_cofactors_value(_: Tensor, *operands: Tensor, powers: Powers) -> Any:
    *given, left, diagonal, right = operands
    along = cofactors_along if sum(powers) < _ORDERS_BY_MINORS else partial(cofactors_by_contour, _cofactors_value)
    return left.mT @ along(diagonal, [left @ x @ right.mT for x in given], powers) @ right


_higher_cofactors = Composite(
    "det_higher_grad", lambda a, *_, **__: a, linalg.per_matrix(2), decompose=on_nodes(_higher_cofactors_value)
)
register_rule(_higher_cofactors, Symmetric(degree=lambda node: node.shape[-1]))


def _cofactors_value(a: Tensor) -> Any:
    """The gradient of det. This is the commonest order, and it needs no minors: each term leaves out one pivot."""
    packed, rows, columns = factors(linalg.ldu, a)
    others = product_in_range(where(below_diagonal(a) == 0, 1, diagonal_of(packed)[..., None, :]))
    parity = _parity(rows, a.dtype) * _parity(columns, a.dtype)
    half = solve_triangular(packed, diagonal_matrix(parity[..., None] * others), unit_diagonal=True)
    whole = solve_triangular(packed, put_rows(half, columns).mT, trans="T", lower=True, unit_diagonal=True)
    return put_rows(whole, rows)


def _cofactors_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    (a,), (da,) = operands, tangents
    left, pivots, right, parity = factors(_diagonalised, held(a))
    diagonal, parity = diagonal_matrix(pivots), parity[..., None, None]
    if a.shape[-1] > _ALL_MINORS:
        return parity * Tensor(_higher_cofactors(*[x._node for x in (a, da, left, diagonal, right)], powers=(1,)))
    # The second term is zero in value, with all the derivatives of `a`.
    point, direction = (diagonal + left @ (a - held(a)) @ right.mT)._node, (left @ da @ right.mT)._node
    gradient = vjp_program(_small_det.body([point.type], {}), [True], [True])
    _, (_, change) = push_forward(gradient, [point, ones(a.shape[:-2], a.dtype)._node], [direction, None])
    assert change is not None
    return (parity * left).mT @ Tensor(change) @ right


_cofactors = named("det_grad", _cofactors_value, General(_cofactors_jvp), axes=linalg.per_matrix(2), takes_complex=True)
_det = named(
    "det",
    lambda a: _row_parity(a) * product_in_range(_pivots(a)),
    General(lambda a, da: (Tensor(_cofactors(a[0]._node)) * da[0]).sum((-2, -1))),
    axes=linalg.per_matrix(0),
    takes_complex=True,
)


@operator
def det(a: ArrayLike) -> Array:
    """The determinant. Its derivatives hold at every order, at singular and nearly singular matrices of any rank.

    They take cubic time through the sixth order, and quartic time beyond it.
    """
    x = as_inexact(a)
    require_matrices(x, square=True)
    n = x.shape[-1]
    if n == 0:
        return ones(x.shape[:-2], x.dtype)
    if n <= _WRITTEN_OUT:
        return _written_out([[x[..., row, column] for column in range(n)] for row in range(n)])
    return Tensor(_det(as_matrices(x)._node))
