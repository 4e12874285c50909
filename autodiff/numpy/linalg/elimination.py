"""LU factorisation, and solves with factors that are at hand. `overwrite_*` and `check_finite` have no effect."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.creation import astype, eye
from autodiff.numpy.declare import General, OnTensors
from autodiff.numpy.joining import concatenate
from autodiff.numpy.linalg.matrices import as_matrices, below_diagonal, factors, put_rows, take_rows
from autodiff.numpy.linalg.solving import as_system, is_transposed, solve_triangular
from autodiff.numpy.linalg.triangular_factors import cholesky
from autodiff.numpy.logic import where
from autodiff.numpy.reshaping import broadcast_to
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_tensor
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.types import INT32, is_integer
from prims.primitives import linalg


def _unpacked(packed: Tensor) -> tuple[Any, Any]:
    k = min(packed.shape[-2:])
    tall, wide = packed[..., :k], packed[..., :k, :]
    lower = where(below_diagonal(tall) > 0, tall, eye(tall.shape[-2], k, dtype=packed.dtype))
    return lower, where(below_diagonal(wide) <= 0, wide, 0)


def _lu_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
    """By blocks. The leading one has the pivots that elimination divides by, which the last row's is not."""
    packed, rows, _ = factors(linalg.lu, operands[0])
    moved, k = take_rows(tangents[0], rows), min(packed.shape[-2] - 1, packed.shape[-1])
    leading, beside, below = packed[..., :k, :k], packed[..., :k, k:], packed[..., k:, :k]
    lower, upper = _unpacked(leading)
    over_lower: OnTensors = lambda x: solve_triangular(lower, x, lower=True)
    over_upper: OnTensors = lambda x: solve_triangular(upper, x.mT, trans="T").mT
    relative, depth = over_upper(over_lower(moved[..., :k, :k])), below_diagonal(leading)
    d_lower, d_upper = lower @ where(depth > 0, relative, 0), where(depth > 0, 0, relative) @ upper
    d_beside = over_lower(moved[..., :k, k:] - d_lower @ beside)
    d_below = over_upper(moved[..., k:, :k] - below @ d_upper)
    d_rest = moved[..., k:, k:] - d_below @ beside - below @ d_beside
    blocks = concatenate([d_lower + d_upper, d_beside], -1), concatenate([d_below, d_rest], -1)
    return [concatenate(blocks, -2), None, None]


register_rule(linalg.lu, General(_lu_jvp))


@operator
def lu_factor(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    """`(lu, pivots)`, as in SciPy: both factors of `lu` in one matrix, and the row that row i was swapped with."""
    x = as_matrices(a, square=False)
    packed, _, swaps = factors(linalg.lu, x)
    return packed if x.size else x, swaps


@operator
def lu(a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """`(P, L, U)` with `P @ L @ U == a`, by partial pivoting, or `(P @ L, U)` with `permute_l`. `a` may be oblong.

    Derivatives hold the pivoting fixed. They are infinite or NaN where a pivot above the last row is zero.
    """
    x = as_matrices(a, square=False)
    packed, swaps = map(as_tensor, lu_factor(x))
    (lower, upper), m = _unpacked(packed), x.shape[-2]
    rows = Tensor(linalg.rows_after_swaps(swaps._node, size=m))
    if permute_l:
        return put_rows(lower, rows), upper
    return put_rows(broadcast_to(eye(m, dtype=x.dtype), (*x.shape[:-1], m)), rows), lower, upper


def _pair(given: Any, function: str) -> Any:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise TypeError(f"the first argument must be the pair that {function} returns")
    return given


@operator
def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int | str = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """`solve(a, b)` from `lu_factor(a)`, or with the transpose of `a` for `trans=1`, or its adjoint for 2."""
    packed, swaps = map(as_tensor, _pair(lu_and_piv, "lu_factor"))
    if swaps.shape != packed.shape[:-1] or not is_integer(swaps.dtype):
        raise ValueError(f"the pivots must be integers of shape {packed.shape[:-1]}, one for each row")
    packed, x, like_b = as_system(packed, b)
    valid = ((swaps >= 0) & (swaps < x.shape[-2])).all(-1, keepdims=True)
    packed, swaps = where(valid[..., None], packed, np.nan), where(valid, astype(swaps, INT32), 0)
    rows = Tensor(linalg.rows_after_swaps(swaps._node, size=x.shape[-2]))
    rows = broadcast_to(rows, x.shape[:-1])
    if is_transposed(trans):
        x = solve_triangular(packed, solve_triangular(packed, x, trans), trans, lower=True, unit_diagonal=True)
        return like_b(put_rows(x, rows))
    x = solve_triangular(packed, take_rows(x, rows), lower=True, unit_diagonal=True)
    return like_b(solve_triangular(packed, x))


@operator
def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """`(cholesky(a, upper=not lower), lower)`, for `cho_solve`. Only that triangle of `a` is read."""
    return cholesky(a, upper=not lower), lower


@operator
def cho_solve(
    c_and_lower: tuple[ArrayLike, bool], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """`solve(a, b)` from a Cholesky factor of `a`, and whether that is the lower one. Only its triangle is read."""
    factor, lower = _pair(c_and_lower, "cho_factor")
    factor, x, like_b = as_system(factor, b)
    for trans in ("N", "C") if lower else ("C", "N"):
        x = solve_triangular(factor, x, trans, lower)
    return like_b(x)
