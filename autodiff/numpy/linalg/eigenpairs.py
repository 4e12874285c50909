"""The derivatives of single eigenpairs and singular triples.

An eigenvector moves by (λ - A)⁺ dA v, and the derivative of that reduced resolvent is made of A, λ and v again. So at
no order does a pair involve the gaps among the others. The operators here keep every column finite. Only the rules of
the primitives put NaN into those that are tied, where no other column reads it.

Complex vectors have an arbitrary phase. As in JAX, an eigenvector and a right singular vector move without turning.
"""

from collections.abc import Sequence
from typing import Any

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.complex_numbers import conj
from autodiff.numpy.declare import General, multilinear, named
from autodiff.numpy.joining import concatenate
from autodiff.numpy.linalg.linear_maps import linear_map, nan_where
from autodiff.numpy.linalg.matrices import (
    adjoint,
    below_diagonal,
    factors,
    held,
    largest_magnitude,
    mirror_lower,
    rounding_error,
)
from autodiff.numpy.logic import where
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node
from prims.ir.types import is_complex
from prims.primitives import linalg


class _UpToPhase(General):
    """Around a loop, a vector that never turns still comes back with another phase."""

    def commutes(self, node: Node) -> bool:
        return not is_complex(node.inputs[0].dtype)


def resolution(values: Tensor) -> Any:
    """How far apart the values of a spectrum must be to be told apart."""
    return rounding_error(largest_magnitude(values), values.shape[-1])[..., None]


def _gaps(values: Tensor) -> Any:
    return values[..., None, :] - values[..., :, None]


def _tied(values: Tensor) -> Any:
    gaps = _gaps(held(values))
    return ((abs(gaps) <= resolution(values)[..., None]) & (below_diagonal(gaps) != 0)).any(-1)


def _unless_negligible(x: Tensor, divisors: Tensor, values: Tensor) -> Any:
    negligible = abs(divisors) <= resolution(values)[..., None]
    return x / where(negligible, float("inf"), divisors)


def _along(vectors: Tensor, x: Tensor) -> Any:
    """The component of each column along the same column of `vectors`."""
    return (conj(vectors) * x).sum(-2, keepdims=True)


def _transposed(resolvent: Any, operands: Sequence[Tensor], cotangent: Tensor) -> Any:
    """The resolvents are Hermitian."""
    return conj(Tensor(resolvent(operands[0]._node, conj(cotangent)._node)))


def _eigh_resolvent_value(a: Tensor, y: Tensor) -> Any:
    values, vectors = factors(linalg.eigh, a)
    return vectors @ _unless_negligible(adjoint(vectors) @ y, _gaps(values), values)


def _eigh_tangents(a: Tensor, da: Tensor) -> tuple[Any, Any]:
    vectors = factors(_eigenpairs, a)[1]
    moved = mirror_lower(da) @ vectors
    return _along(vectors, moved)[..., 0, :].real, Tensor(_eigh_resolvent(a._node, moved._node))


def _eigh_resolvent_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    (a, y), (da,) = operands, tangents
    x, vectors = Tensor(_eigh_resolvent(a._node, y._node)), factors(_eigenpairs, a)[1]
    d_values, d_vectors = _eigh_tangents(a, da)
    change = mirror_lower(da) @ x - x * d_values[..., None, :] - d_vectors * _along(vectors, y)
    return Tensor(_eigh_resolvent(a._node, change._node)) - vectors * _along(d_vectors, x)


_eigenpairs = named(
    "eigenpairs",
    lambda a: factors(linalg.eigh, a),
    _UpToPhase(lambda a, da: _eigh_tangents(a[0], da[0])),
    axes=linalg.per_matrix(0),
    multiple=True,
    takes_complex=True,
)
# Column j of the result is (λⱼ - A)⁺ times column j of the factor.
_eigh_resolvent: Any = linear_map(
    "eigh_resolvent",
    _eigh_resolvent_value,
    multilinear(_eigh_resolvent_jvp, lambda operands, g, _: _transposed(_eigh_resolvent, operands, g)),
)


def _eigh_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    tied, (d_values, d_vectors) = _tied(factors(linalg.eigh, operands[0])[0]), _eigh_tangents(*operands, *tangents)
    return nan_where(tied, d_values), nan_where(tied[..., None, :], d_vectors)


register_rule(linalg.eigh, _UpToPhase(_eigh_jvp))


def _halves(a: Tensor, y: Tensor) -> tuple[Any, Any]:
    """Singular vectors are the eigenvectors of [[0, A], [Aᴴ, 0]], with the left ones on top."""
    return y[..., : a.shape[-2], :], y[..., a.shape[-2] :, :]


def _svd_resolvent_value(a: Tensor, y: Tensor) -> Any:
    (s, u, vh), (upper, lower) = factors(linalg.svd, a, vectors=True), _halves(a, y)
    p, q = adjoint(u) @ upper, vh @ lower
    sums = where(below_diagonal(p) == 0, 0, s[..., None, :] + s[..., :, None])
    together, apart = _unless_negligible(0.5 * (p + q), _gaps(s), s), _unless_negligible(0.5 * (p - q), sums, s)
    left, right = u @ (together + apart), adjoint(vh) @ (together - apart)
    # On the longer side, the vectors can also turn out of the space that they span.
    if a.shape[-2] > a.shape[-1]:
        left = left + _unless_negligible(upper - u @ p, s[..., None, :], s)
    if a.shape[-2] < a.shape[-1]:
        right = right + _unless_negligible(lower - adjoint(vh) @ q, s[..., None, :], s)
    return concatenate([left, right], -2)


def _resolved(a: Tensor, upper: Tensor, lower: Tensor) -> tuple[Any, Any]:
    return _halves(a, Tensor(_svd_resolvent(a._node, concatenate([upper, lower], -2)._node)))


def _svd_tangents(a: Tensor, da: Tensor) -> tuple[Any, Any, Any]:
    s, u, vh = factors(_singular_triples, a)
    du, dv = _resolved(a, da @ adjoint(vh), adjoint(da) @ u)
    stretch = _along(u, da @ adjoint(vh))
    if is_complex(a.dtype):
        du = du + 1j * u * _unless_negligible(stretch.imag, s[..., None, :], s)
    return stretch[..., 0, :].real, du, adjoint(dv)


def _svd_resolvent_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    (a, y), (da,) = operands, tangents
    (_, u, vh), (ds, du, dvh) = factors(_singular_triples, a), _svd_tangents(a, da)
    (upper, lower), (left, right) = _halves(a, y), _halves(a, Tensor(_svd_resolvent(a._node, y._node)))
    d_left, d_right = _resolved(
        a,
        da @ right - left * ds[..., None, :] - du * _along(u, upper),
        adjoint(da) @ left - right * ds[..., None, :] - adjoint(dvh) * _along(adjoint(vh), lower),
    )
    return concatenate([d_left - u * _along(du, left), d_right - adjoint(vh) * _along(adjoint(dvh), right)], -2)


_singular_triples = named(
    "singular_triples",
    lambda a: factors(linalg.svd, a, vectors=True),
    _UpToPhase(lambda a, da: _svd_tangents(a[0], da[0])),
    axes=linalg.per_matrix(0),
    multiple=True,
    takes_complex=True,
)
# Each half of column j of the result is orthogonal to the singular vector j of its side.
_svd_resolvent: Any = linear_map(
    "svd_resolvent",
    _svd_resolvent_value,
    multilinear(_svd_resolvent_jvp, lambda operands, g, _: _transposed(_svd_resolvent, operands, g)),
)


def _svd_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor], *, vectors: bool) -> Any:
    (a,), (ds, du, dvh) = operands, _svd_tangents(*operands, *tangents)
    s = factors(linalg.svd, a, vectors=True)[0]
    may_cross_zero = a.shape[-2] == a.shape[-1] and not is_complex(a.dtype)
    tied = _tied(s) if may_cross_zero else _tied(s) | (s <= resolution(s))
    found = nan_where(tied, ds), nan_where(tied[..., None, :], du), nan_where(tied[..., None], dvh)
    return found if vectors else found[:1]


register_rule(linalg.svd, _UpToPhase(_svd_jvp))


def _slopes(operands: Sequence[Tensor], tangents: Sequence[Tensor], *, singular: bool) -> Any:
    (a,), (da,) = operands, tangents
    if singular:
        _, u, vh = factors(linalg.svd, a, vectors=True)
        return (adjoint(u).mT * (da @ adjoint(vh))).sum(-2).real
    vectors = factors(linalg.eigh, a)[1]
    return (adjoint(vectors).mT * (mirror_lower(da) @ vectors)).sum(-2).real


_with_slopes = named(
    "values_with_slopes",
    lambda a, singular: (factors(linalg.svd, a, vectors=False) if singular else factors(linalg.eigh, a))[0],
    General(_slopes),
    takes_complex=True,
    axes=linalg.per_matrix(1),
)


def values_with_slopes(factorisation: Node) -> Node:
    """Its values, with first derivatives even at a tie. Those are right only for a function that treats all alike."""
    return _with_slopes(*factorisation.inputs, singular=factorisation.op is linalg.svd)
