"""Linear systems. Every derivative of a solve is another solve with the same matrix, so one factorisation serves."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from autodiff.derivatives.kinds import Inverse
from autodiff.derivatives.rule import register_rule
from autodiff.numpy.complex_numbers import conj
from autodiff.numpy.declare import General, named
from autodiff.numpy.joining import concatenate, pad, stack
from autodiff.numpy.linalg.matrices import as_matrices, below_diagonal, factors, identity_like, put_rows, take_rows
from autodiff.numpy.logic import where
from autodiff.numpy.reshaping import broadcast_arrays, broadcast_to
from autodiff.tracing.operators import on_nodes, operator
from autodiff.tracing.promotion import as_tensor, common_shape, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Node
from prims.ir.operators import Composite
from prims.primitives import build, linalg


def _declare_solver(name: str, value: Callable[..., Tensor], times: Callable[..., Tensor]) -> Composite:
    """`op(b, a, transposed=...)`. Leading axes of `b` that `a` lacks hold further systems with the same matrix."""

    def decompose(b: Tensor, a: Tensor, **params: bool) -> Any:
        extra = b.ndim - a.ndim
        moved = b.transpose(*range(extra, b.ndim), *range(extra))
        columns = moved.reshape(*a.shape[:-1], math.prod(moved.shape[a.ndim - 1 :]))
        return value(columns, a, **params).reshape(moved.shape).transpose(*range(a.ndim, b.ndim), *range(a.ndim))

    def batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, **params: bool) -> Any:
        b, a = build.with_batch(inputs[0], batched[0], size), inputs[1]
        place = b.ndim - a.ndim if batched[1] else 0
        return [build.move_axis(op(build.move_axis(b, 0, place), a, **params), place, 0)], [True]

    def adjoint(node: Node, cotangent: Node) -> Node:
        return op(cotangent, node.inputs[1], **{**node.params, "transposed": not node.params["transposed"]})

    op: Composite = Composite(name, lambda b, a, **_: b, linalg.solve_axes, batch, decompose=on_nodes(decompose))
    register_rule(op, Inverse(lambda node, a, y: on_nodes(times)(a, y, **node.params), adjoint))
    return op


def _substitute(b: Tensor, a: Tensor, *, lower: bool, transposed: bool, unit: bool = False) -> Tensor:
    return Tensor(linalg.triangular_solve(b._node, a._node, lower=lower, transposed=transposed, unit=unit))


def _solve_by_lu(b: Tensor, a: Tensor, *, transposed: bool) -> Tensor:
    packed, rows, _ = factors(linalg.lu, a)
    if transposed:
        y = _substitute(b, packed, lower=False, transposed=True)
        y = _substitute(y, packed, lower=True, transposed=True, unit=True)
        return put_rows(y, rows)
    y = _substitute(take_rows(b, rows), packed, lower=True, transposed=False, unit=True)
    return _substitute(y, packed, lower=False, transposed=False)


def _times_matrix(a: Tensor, y: Tensor, *, transposed: bool) -> Any:
    return (a.mT if transposed else a) @ y


def _times_triangle(a: Tensor, y: Tensor, *, lower: bool, transposed: bool) -> Any:
    triangle = where(below_diagonal(a) >= 0 if lower else below_diagonal(a) <= 0, a, 0)
    return _times_matrix(triangle, y, transposed=transposed)


def _moved_down(x: Tensor, rows: int) -> Any:
    """By one row down or up, with zeros for the row that is left."""
    kept, added = (x[..., :-1, :], (1, 0)) if rows > 0 else (x[..., 1:, :], (0, 1))
    return pad(kept, [*[(0, 0)] * (x.ndim - 2), added, (0, 0)])


def _three_bands(a: Tensor, transposed: bool) -> Sequence[Tensor]:
    before, on, after = a[..., :1], a[..., 1:2], a[..., 2:]
    return (_moved_down(after, 1), on, _moved_down(before, -1)) if transposed else (before, on, after)


def _solve_by_bands(b: Tensor, a: Tensor, *, transposed: bool) -> Any:
    if b.shape[-2] == 1 or not b.size:
        return b / a[..., 1:2]
    return Tensor(linalg.tridiagonal_solve(b._node, concatenate(_three_bands(a, transposed), -1)._node))


def _times_bands(a: Tensor, y: Tensor, *, transposed: bool) -> Any:
    before, on, after = _three_bands(a, transposed)
    return before * _moved_down(y, 1) + on * y + after * _moved_down(y, -1) if y.size else on * y


_solve = _declare_solver("solve", _solve_by_lu, _times_matrix)
_solve_triangular = _declare_solver("solve_triangular", _substitute, _times_triangle)
_solve_tridiagonal = _declare_solver("solve_tridiagonal", _solve_by_bands, _times_bands)


def as_system(a: ArrayLike, b: ArrayLike, *, square: bool = True) -> tuple[Tensor, Any, Callable[[Any], Tensor]]:
    """The matrices, `b` as columns for the whole batch, and what gives a solution the form of `b` again."""
    left, right = map(Tensor, promote(a, b, inexact=True)[0])
    left = as_matrices(left, square=square)
    columns = right[:, None] if right.ndim == 1 else right
    if columns.shape[-2:-1] != left.shape[-2:-1]:
        raise ValueError(
            f"b must be one vector of {left.shape[-2]} entries, or matrices with as many rows, not of shape "
            f"{right.shape}; for a batch of vectors pass b[..., None]"
        )
    batch = common_shape(left.shape[:-2], columns.shape[:-2])
    return left, broadcast_to(columns, batch + columns.shape[-2:]), lambda x: x[..., 0] if right.ndim == 1 else x


def _solve_with(op: Composite, a: ArrayLike, b: ArrayLike, **params: bool) -> Any:
    left, columns, like_b = as_system(a, b, square=op is not _solve_tridiagonal)
    # A matrix is not repeated along leading axes, so that it is factorised once.
    first = next((at for at, size in enumerate(left.shape[:-2]) if size != 1), left.ndim - 2)
    left = left.reshape(left.shape[first:])
    left = broadcast_to(left, columns.shape[columns.ndim - left.ndim : -2] + left.shape[-2:])
    return like_b(Tensor(op(columns._node, left._node, **params)))


def is_transposed(trans: int | str) -> bool:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(
            f"trans is {trans!r}; it must be 'N' (0) for a, 'T' (1) for its transpose, or 'C' (2) for its adjoint"
        )
    return trans not in (0, "N")


@operator
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The x with `a @ x == b`. `b` is one vector, or matrices whose leading axes broadcast with those of `a`.

    An exactly singular `a` gives infinities or NaN.
    """
    return _solve_with(_solve, a, b, transposed=False)


@operator
def solve_triangular(
    a: ArrayLike, b: ArrayLike, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Array:
    """`solve` for a triangular `a`, or as in SciPy for its transpose with `trans="T"`, conjugated with "C".

    The other triangle is not read and has a zero derivative; so has the diagonal with `unit_diagonal`.
    """
    if trans in (2, "C"):
        a = conj(a)
    if unit_diagonal:
        a = where(below_diagonal(as_matrices(a)) == 0, 1, a)
    return _solve_with(_solve_triangular, a, b, lower=bool(lower), transposed=is_transposed(trans))


@operator
def tridiagonal_solve(dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike) -> Array:
    """`solve` in linear time, where row i has `dl[i]`, `d[i]` and `du[i]` before, on and after the diagonal.

    As in JAX the three have one length, and `dl[0]` and `du[-1]` are not read. An exactly singular matrix gives
    infinities or NaN.
    """
    bands = list(map(as_tensor, (dl, d, du)))
    if len({band.shape[-1:] for band in bands}) > 1 or not bands[0].ndim:
        raise ValueError("dl, d and du must be vectors of one length; dl[0] and du[-1] are there but not read")
    a = stack(broadcast_arrays(*bands), -1)
    row, band = (Tensor(build.positions(a.shape[-2:], axis)) for axis in (0, 1))
    column = row + band - 1
    return _solve_with(_solve_tridiagonal, where((column >= 0) & (column < a.shape[-2]), a, 0), b, transposed=False)


def _inv_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    # Once the inverse is there, products with it are faster than further solves.
    inverse = inv(operands[0])
    return -(inverse @ tangents[0] @ inverse)


_inv = named(
    "inv", lambda a: solve(a, identity_like(a)), General(_inv_jvp), axes=linalg.per_matrix(2), takes_complex=True
)


@operator
def inv(a: ArrayLike) -> Array:
    """The inverse. An exactly singular matrix gives infinities or NaN."""
    return Tensor(_inv(as_matrices(a)._node))
