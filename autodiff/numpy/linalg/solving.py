"""Linear systems. Every derivative of a solve is another solve with the same matrix, so one factorisation serves."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from autodiff.derivatives.kinds import Inverse
from autodiff.derivatives.rule import register_rule
from autodiff.numpy.declare import General, named
from autodiff.numpy.linalg.matrices import as_matrices, below_diagonal, factors, identity_like, put_rows, take_rows
from autodiff.numpy.logic import where
from autodiff.numpy.reshaping import broadcast_to
from autodiff.tracing.operators import on_nodes, operator
from autodiff.tracing.promotion import common_shape, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Node
from prims.ir.operators import Composite
from prims.primitives import build, linalg


def _declare_solver(name: str, value: Callable[..., Tensor], entries_read: Callable[..., Tensor]) -> Composite:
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

    def times(a: Tensor, y: Tensor, *, transposed: bool, **params: bool) -> Any:
        matrix = entries_read(a, **params)
        return (matrix.mT if transposed else matrix) @ y

    def adjoint(node: Node, cotangent: Node) -> Node:
        return op(cotangent, node.inputs[1], **{**node.params, "transposed": not node.params["transposed"]})

    op: Composite = Composite(name, lambda b, a, **_: b, linalg.solve_axes, batch, decompose=on_nodes(decompose))
    register_rule(op, Inverse(lambda node, a, y: on_nodes(times)(a, y, **node.params), adjoint))
    return op


def _substitute(b: Tensor, a: Tensor, *, lower: bool, transposed: bool, unit: bool = False) -> Tensor:
    return Tensor(linalg.triangular_solve(b._node, a._node, lower=lower, transposed=transposed, unit=unit))


def _solve_by_lu(b: Tensor, a: Tensor, *, transposed: bool) -> Tensor:
    packed, rows = factors(linalg.lu, a)
    if transposed:
        y = _substitute(b, packed, lower=False, transposed=True)
        y = _substitute(y, packed, lower=True, transposed=True, unit=True)
        return put_rows(y, rows)
    y = _substitute(take_rows(b, rows), packed, lower=True, transposed=False, unit=True)
    return _substitute(y, packed, lower=False, transposed=False)


def _triangle(a: Tensor, *, lower: bool) -> Any:
    return where(below_diagonal(a) >= 0 if lower else below_diagonal(a) <= 0, a, 0)


_solve = _declare_solver("solve", _solve_by_lu, lambda a: a)
_solve_triangular = _declare_solver("solve_triangular", _substitute, _triangle)


def _solve_with(op: Composite, a: ArrayLike, b: ArrayLike, **params: bool) -> Any:
    left, right = map(Tensor, promote(a, b, floating=True)[0])
    left = as_matrices(left)
    columns = right[:, None] if right.ndim == 1 else right
    if columns.shape[-2:-1] != left.shape[-1:]:
        raise ValueError(
            f"b must be one vector of {left.shape[-1]} entries, or matrices with as many rows, not of shape "
            f"{right.shape}; for a batch of vectors pass b[..., None]"
        )
    batch = common_shape(left.shape[:-2], columns.shape[:-2])
    # A matrix is not repeated along leading axes, so that it is factorised once.
    first = next((at for at, size in enumerate(left.shape[:-2]) if size != 1), left.ndim - 2)
    left = left.reshape(left.shape[first:])
    left = broadcast_to(left, batch[len(batch) + 2 - left.ndim :] + left.shape[-2:])
    solution = Tensor(op(broadcast_to(columns, batch + columns.shape[-2:])._node, left._node, **params))
    return solution[..., 0] if right.ndim == 1 else solution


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
    """`solve` for a triangular `a`, or for its transpose with `trans="T"`, as in SciPy.

    The other triangle is not read and has a zero derivative; so has the diagonal with `unit_diagonal`.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans is {trans!r}; it must be 0 or 'N' for a itself, or 1 or 'T' for its transpose")
    if unit_diagonal:
        a = where(below_diagonal(as_matrices(a)) == 0, 1, a)
    return _solve_with(_solve_triangular, a, b, lower=bool(lower), transposed=trans not in (0, "N"))


def _inv_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    # Once the inverse is there, products with it are faster than further solves.
    inverse = inv(operands[0])
    return -(inverse @ tangents[0] @ inverse)


_inv = named("inv", lambda a: solve(a, identity_like(a)), General(_inv_jvp), axes=linalg.per_matrix(2))


@operator
def inv(a: ArrayLike) -> Array:
    """The inverse. An exactly singular matrix gives infinities or NaN."""
    return Tensor(_inv(as_matrices(a)._node))
