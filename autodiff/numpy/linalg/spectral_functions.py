"""A scalar function of a Hermitian matrix and its trace, with derivatives that hold where eigenvalues tie.

The matrix is taken in the basis of its own eigenvectors, which are held constant, so its value is diagonal and only
its derivatives are not. The k-th derivative of f(X) is a sum of products of k tangents, each weighted by a divided
difference: Σ f[λᵢ, λⱼ, …, λₘ] E₁[i, j] … Eₖ[l, m]. Its derivative has one tangent more, in each of k + 1 places.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from autodiff.derivatives.rule import NONE
from autodiff.numpy.creation import eye
from autodiff.numpy.declare import General, multilinear, named
from autodiff.numpy.einstein import einsum
from autodiff.numpy.linalg.divided_differences import Points, differs_at_a_tie, repeating, table
from autodiff.numpy.linalg.eigenpairs import resolution
from autodiff.numpy.linalg.linear_maps import linear_map, nan_where
from autodiff.numpy.linalg.matrices import adjoint, diagonal_matrix, diagonal_of, epsilon, factors, held, mirror_lower
from autodiff.numpy.linalg.scalar_functions import ScalarFunction
from autodiff.numpy.logic import where
from autodiff.numpy.reshaping import broadcast_to
from autodiff.tracing.tensor import Tensor
from prims.ir.axes import AxisMap
from prims.ir.types import ArrayType
from prims.primitives import build, linalg

# The most divided differences that are tabulated for one matrix.
_LARGEST_TABLE = 2**18


class Diagonal(NamedTuple):
    """`matrix` has the value diag(points.values).

    It may be the stretch P of a polar decomposition M = Q P. Then `polar` is (M, Q), and a trace is differentiated in
    M, since it can have a derivative where Q and P have none.
    """

    matrix: Tensor
    points: Points
    polar: Sequence[Tensor] = ()

    @property
    def operands(self) -> list[Any]:
        return [x._node for x in (self.matrix, self.points.values, self.points.blur, *self.points.parameters)]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Diagonal":
        values, blur, parameters = self.points
        points = Points(change(values), change(blur), list(map(change, parameters)))
        return Diagonal(change(self.matrix), points, list(map(change, self.polar)))

    def repeated(self, size: int) -> "Diagonal":
        """With one more leading axis, after the others."""
        at = self.matrix.ndim - 2
        return self.map(lambda x: Tensor(build.broadcast(x._node, (*x.shape[:at], size, *x.shape[at:]), (at,))))

    def given(self, parameters: Sequence[Tensor]) -> "Diagonal":
        return self._replace(points=self.points._replace(parameters=parameters))


def diagonalized(a: Tensor) -> tuple[Diagonal, Tensor]:
    """The matrix that the lower triangle stands for, in the basis of its eigenvectors, and those."""
    values, vectors = map(held, factors(linalg.eigh, a))
    points = Points(values, broadcast_to(resolution(values), values.shape), ())
    return Diagonal(adjoint(vectors) @ mirror_lower(a) @ vectors, points), vectors


def _unpacked(operands: Sequence[Tensor], function: ScalarFunction) -> tuple[Diagonal, Sequence[Tensor]]:
    end = 2 + len(function.program.inputs)
    return Diagonal(operands[0], Points(operands[1], operands[2], operands[3:end])), operands[end:]


def matrix_function(function: ScalarFunction, x: Diagonal, tangents: Sequence[Tensor] = ()) -> Tensor:
    """f(X), or the term of its derivative that has the `tangents` in this order."""
    shape = np.broadcast_shapes(*[tangent.shape for tangent in tangents])
    spread = [broadcast_to(tangent, shape)._node for tangent in tangents]
    return Tensor(_matrix_function(*x.operands, *spread, function=function, order=len(tangents)))


def _by_products(function: ScalarFunction, points: Points, tangents: Sequence[Tensor]) -> Any:
    """The same sum without a table, in cubic time: the recurrence is applied to whole matrices.

    Values that are close count as equal, which near a tie costs digits that a table keeps.
    """
    order, (values, blur, _) = len(tangents), points
    tables, small = repeating(function, points, order), epsilon(values) ** (1 / order)
    gaps = values[..., None, :] - values[..., :, None]
    close = abs(gaps) <= small * abs(values[..., None])
    for pairs in tables[1:]:
        close &= abs(pairs - diagonal_of(pairs)[..., None]) <= small * abs(pairs)
    close |= abs(gaps) <= blur[..., None]

    @cache
    def weighted(p: int, weights: Any, done: int) -> Any:
        """Σ f[λᵢ (p times), λⱼ, …] weights[i, j] and the tangents after the first `done`."""
        w, rest = Tensor(weights), tangents[done:]
        if not rest:
            return w * tables[p]
        if not p:
            return w @ weighted(1, rest[0]._node, done + 1)
        far, near = where(close, 0, w / gaps), where(close, w, 0)
        apart = weighted(p - 1, far._node, done) - weighted(p, (far @ rest[0])._node, done + 1)
        return apart + weighted(p + 1, (near @ rest[0])._node, done + 1)

    return weighted(1, tangents[0]._node, 1)


def _matrix_function_value(*operands: Tensor, function: ScalarFunction, order: int) -> Any:
    (_, points, _), tangents = _unpacked(operands, function)
    if not order:
        return diagonal_matrix(function(points.values, points.parameters)).astype(operands[0].dtype)
    if order == 1 or points.values.shape[-1] ** (order + 1) > _LARGEST_TABLE:
        return _by_products(function, points, tangents)
    chain = [item for at, tangent in enumerate(tangents) for item in (tangent, [..., at, at + 1])]
    return einsum(table(function, points, order), [..., *range(order + 1)], *chain, [..., 0, order])


def _in_parameters(
    function: ScalarFunction, x: Diagonal, tangents: Sequence[Tensor | None], apply: Callable[..., Any]
) -> list[Any]:
    """The terms of a tangent that come from the parameters.

    `apply(partial, x, tangent)` gives one. Both have one more leading axis, for the entries of the parameter.
    """
    terms = []
    for at, tangent in enumerate(tangents, 1):
        if tangent is not None:
            size, partial = tangent.shape[-1], function.partial(at)
            each = x.repeated(size)
            if size > 1:
                own = broadcast_to(eye(size, dtype=bool), each.points.values.shape)
                partial, each = partial.masked(), each.given([*each.points.parameters, own])
            terms.append(apply(partial, each, tangent))
    return terms


def _matrix_function_jvp(
    operands: Sequence[Tensor], tangents: Sequence[Tensor | None], *, function: ScalarFunction, order: int
) -> Any:
    (x, given), dx = _unpacked(operands, function), tangents[0]

    def in_parameter(partial: ScalarFunction, each: Diagonal, tangent: Tensor) -> Any:
        shared = [broadcast_to(y[..., None, :, :], (*y.shape[:-2], *each.matrix.shape[-3:])) for y in given]
        return (matrix_function(partial, each, shared) * tangent[..., None, None]).sum(-3)

    terms = _in_parameters(function, x, tangents[3:], in_parameter)
    if dx is not None and not (function.is_constant and x.points.is_one_function):
        terms += [matrix_function(function, x, [*given[:at], dx, *given[at:]]) for at in range(order + 1)]
    return build.add_all(term._node for term in terms)


def _matrix_function_transpose(
    operands: Sequence[Tensor], cotangent: Tensor, at: int, *, function: ScalarFunction, order: int
) -> Any:
    x, given = _unpacked(operands, function)
    return matrix_function(function, x, [*given[at + 1 :], cotangent.mT, *given[:at]]).mT


_matrix_function = linear_map(
    "matrix_function",
    _matrix_function_value,
    multilinear(_matrix_function_jvp, _matrix_function_transpose, count=lambda order, **_: order),
)


def spectral_sum(function: ScalarFunction, x: Diagonal) -> Tensor:
    """The trace of f(X). Its derivatives need one order less of divided differences than those of f(X)."""
    return Tensor(_spectral_sum(*x.operands, *[y._node for y in x.polar], function=function))


def _spectral_sum_value(*operands: Tensor, function: ScalarFunction) -> Any:
    values, _, parameters = _unpacked(operands, function)[0].points
    return function(values, parameters).sum(-1)


def _spectral_sum_jvp(operands: Sequence[Tensor], tangents: Sequence[Any], *, function: ScalarFunction) -> Any:
    x, polar = _unpacked(operands, function)
    x, slope, dx = x._replace(polar=polar), function.partial(), tangents[-2 if polar else 0]
    in_parameter = lambda partial, each, tangent: (spectral_sum(partial, each) * tangent).sum(-1)
    terms = _in_parameters(function, x, tangents[3 : len(operands) - len(polar)], in_parameter)
    if dx is not None:
        gradient = matrix_function(slope, x)
        if polar:
            within = adjoint(polar[1]) @ dx
            dx = 0.5 * (within + adjoint(within))
        term = Tensor(build.convert((gradient.mT * dx).sum((-2, -1))._node, function.program.outputs[0].dtype))
        terms.append(
            term if x.points.is_one_function else nan_where(Tensor(_differs(*x.operands, function=slope)), term)
        )
    return build.add_all(term._node for term in terms)


def _one_for_each_matrix(*types: ArrayType, **_: Any) -> AxisMap:
    leading = tuple(range(types[0].ndim - 2))
    return AxisMap(tuple((*leading, *[None] * (x.ndim - len(leading))) for x in types), leading)


_spectral_sum = named(
    "spectral_sum", _spectral_sum_value, General(_spectral_sum_jvp), axes=_one_for_each_matrix, takes_complex=True
)
_differs = named(
    "differs_at_a_tie",
    lambda *operands, function: differs_at_a_tie(function, _unpacked(operands, function)[0].points),
    NONE,
    axes=_one_for_each_matrix,
    takes_complex=True,
)
