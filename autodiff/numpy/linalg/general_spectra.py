"""Eigenvalues and eigenvectors of any square matrix.

With the left eigenvector w, scaled so that wᵀv = 1, an eigenvalue moves by wᵀ dA v, and its vectors by the reduced
resolvent S, the inverse of λ - A away from v. As in `eigenpairs`, no order involves the gaps among the other values,
the operators here keep every column finite, and only the primitive's rule puts NaN into those that are tied.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.creation import arange, eye
from autodiff.numpy.declare import General, multilinear, named
from autodiff.numpy.einstein import einsum
from autodiff.numpy.linalg.linear_maps import linear_map, nan_where
from autodiff.numpy.linalg.matrices import (
    as_matrices,
    below_diagonal,
    epsilon,
    factors,
    held,
    largest_magnitude,
    rounding_error,
)
from autodiff.numpy.linalg.solving import inv
from autodiff.numpy.logic import where
from autodiff.tracing.operators import operator
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.primitives import linalg

# Up to this size each eigenvalue gets a factorisation of its own, which needs no eigenvectors of the others.
_LARGEST_ONE_BY_ONE = 32


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


def _paired(x: Tensor, y: Tensor) -> Any:
    """The products of like columns, without a conjugate."""
    return (x * y).sum(-2, keepdims=True)


def _scale(a: Tensor) -> Any:
    largest = largest_magnitude(largest_magnitude(a))[..., None, None]
    return where(largest == 0, 1, largest)


def _deflated_inverses(a: Tensor) -> Any:
    """For each eigenpair, along the third last axis: the inverse of λ - A, with the zero eigenvalue moved away."""
    values, v = factors(linalg.eig, a)
    shift = (_scale(a) * v.mT)[..., None] * v.mT.conj()[..., None, :]
    return inv(values[..., None, None] * eye(a.shape[-1], dtype=v.dtype) - a[..., None, :, :] + shift)


def _triples_value(a: Tensor) -> tuple[Any, Any, Any]:
    """The left vector of a tied eigenvalue is zero."""
    values, v = factors(linalg.eig, a)
    row, n = values[..., None, :], a.shape[-1]
    if n <= _LARGEST_ONE_BY_ONE:
        w = _scale(a) * einsum("...jki,...kj->...ij", _deflated_inverses(a), v.conj())
    else:
        w = inv(v).mT
        is_diagonalised = (abs((v * row) @ w.mT - a) <= epsilon(a) ** 0.5 * _scale(a)).all((-2, -1), keepdims=True)
        w = where(is_diagonalised, w, np.nan)
    # Rounding splits a multiple eigenvalue by up to 2π steps of Newton's method. Scaling the axes changes neither term.
    blur = rounding_error(_paired(abs(w), abs(a) @ abs(v)), n) + 16 * abs(_paired(w, a @ v - v * row))
    is_apart = (abs(row - values[..., None]) > blur) | (below_diagonal(a) == 0)
    return values, v, where(is_apart.all(-2, keepdims=True), w, 0)


def _tied(a: Tensor) -> Any:
    return (held(factors(_eigentriples, a)[2]) == 0).all(-2)


def _resolved(a: Tensor, y: Tensor, transposed: bool) -> Tensor:
    """Column j of the result is the reduced resolvent of eigenvalue j, or its transpose, times that of `y`."""
    return Tensor(_resolvent(a._node, y._node, transposed=transposed))


def _resolvent_value(a: Tensor, y: Tensor, *, transposed: bool) -> Any:
    (values, v, w), tied = _triples_value(a), _tied(a)[..., None, :]
    if a.shape[-1] <= _LARGEST_ONE_BY_ONE:
        (v, w), inverses = (w, v) if transposed else (v, w), _deflated_inverses(a)
        x = einsum("...jik,...kj->...ij", inverses.mT if transposed else inverses, y - v * _paired(w, y))
        return where(tied, 0, x - v * _paired(w, x))
    back, forth = (inv(v).mT, v.mT) if transposed else (v, inv(v))
    gaps = values[..., None, :] - values[..., None]
    return where(tied, 0, back @ where(below_diagonal(a) == 0, 0, forth @ y / gaps))


def _changes(a: Tensor, da: Tensor) -> tuple[Any, Any, Any]:
    """Those of the values, and of the right and left vectors apart from their multiples."""
    _, v, w = factors(_eigentriples, a)
    return _paired(w, da @ v), _resolved(a, da @ v, False), _resolved(a, da.mT @ w, True)


def _triples_tangents(a: Tensor, da: Tensor) -> tuple[Any, Any, Any]:
    (_, v, w), (d_values, dv, dw) = factors(_eigentriples, a), _changes(a, da)
    # LAPACK's vectors have the length 1, and their largest entry is real.
    is_largest = arange(a.shape[-1])[:, None] == abs(held(v).real).argmax(-2)[..., None, :]
    turn, largest = (where(is_largest, x, 0).sum(-2, keepdims=True) for x in (dv.imag, v.real))
    growth = _paired(v.conj(), dv).real + 1j * (turn / largest)
    return d_values[..., 0, :], dv - v * growth, dw + w * growth


def _resolvent_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor], *, transposed: bool) -> Any:
    (a, y), (da,) = operands, tangents
    x, (_, v, w), (d_values, dv, dw) = _resolved(a, y, transposed), factors(_eigentriples, a), _changes(a, da)
    if transposed:
        da, v, w, dv, dw = da.mT, w, v, dw, dv
    return _resolved(a, da @ x - x * d_values - dv * _paired(w, y), transposed) - v * _paired(dw, x)


_eigentriples = named(
    "eigentriples",
    _triples_value,
    General(lambda a, da: _triples_tangents(a[0], da[0])),
    axes=linalg.per_matrix(0),
    multiple=True,
    takes_complex=True,
)
_resolvent = linear_map(
    "eig_resolvent",
    _resolvent_value,
    multilinear(_resolvent_jvp, lambda operands, g, _, transposed: _resolved(operands[0], g, not transposed)),
)


def _eig_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    if not operands[0].size:
        return [None, None]
    tied, (d_values, d_vectors, _) = _tied(operands[0]), _triples_tangents(*operands, *tangents)
    return nan_where(tied, d_values), nan_where(tied[..., None, :], d_vectors)


register_rule(linalg.eig, General(_eig_jvp))


def _in_any_basis_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    (a,), (da,) = operands, tangents
    v = factors(linalg.eig, a)[1]
    w = where(_tied(a)[..., None, :], inv(held(v)).mT, factors(_eigentriples, a)[2])
    return _paired(w, da @ v)[..., 0, :]


# JAX's first derivative at a tie, which depends on the basis unless the tied values are treated alike.
eigenvalues_in_any_basis = named(
    "eigenvalues_in_any_basis",
    lambda a: factors(linalg.eig, a)[0],
    General(_in_any_basis_jvp),
    axes=linalg.per_matrix(1),
    takes_complex=True,
)


@operator
def eig(a: ArrayLike) -> EigResult:
    """The eigenvalues, in no set order, and the eigenvectors as columns of length 1 whose largest entry is real.

    Both are always complex. Derivatives hold for a simple eigenpair, and are NaN for a tied one. Above 32 rows they are
    all NaN unless the matrix can be diagonalised. For a Hermitian matrix prefer `eigh`, which is smooth at more ties.
    """
    return EigResult(*factors(linalg.eig, as_matrices(a)))


@operator
def eigvals(a: ArrayLike) -> Array:
    """The eigenvalues of `eig`."""
    return eig(a).eigenvalues
