"""Matrix factorisations and triangular solves. They work on the last two axes; the leading ones run in step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import lax

from prims.ir.axes import AxisMap
from prims.ir.operators import Primitive
from prims.ir.types import INT32, ArrayType, DType, Shape, complex_dtype, real_dtype, require

MATRIX_DTYPES = tuple(map(np.dtype, (np.float32, np.float64, np.complex64, np.complex128)))


def per_matrix(result_rank: int) -> Callable[..., AxisMap]:
    """The axis rule of an operator on matrices whose result has `result_rank` axes of its own; 0 for several."""

    def rule(*types: ArrayType, **_: Any) -> AxisMap:
        leading = tuple(range(types[0].ndim - 2))
        return AxisMap(((*leading, None, None),) * len(types), (*leading, *[None] * result_rank))

    return rule


def _matrix_size(a: ArrayType, *, square: bool) -> tuple[int, int]:
    require(a.ndim >= 2 and a.dtype in MATRIX_DTYPES, "the operand must hold matrices in single or double precision")
    require(not square or a.shape[-2] == a.shape[-1], "the matrices must be square")
    return a.shape[-2], a.shape[-1]


def _factorisation(
    name: str,
    shapes: Callable[..., Sequence[Shape]],
    of_one_matrix: Callable[..., Sequence[Any]],
    lower: Callable[..., Sequence[Any]],
    *,
    square: bool = True,
    dtypes: Callable[[DType], Sequence[DType]] = lambda dtype: [dtype, dtype],
) -> Primitive:
    """`shapes(m, n, **params)` are those of one matrix's factors, and `dtypes` gives theirs from the operand's."""

    def infer(a: ArrayType, **params: Any) -> list[ArrayType]:
        own = shapes(*_matrix_size(a, square=square), **params)
        return [ArrayType(a.shape[:-2] + shape, dtype) for shape, dtype in zip(own, dtypes(a.dtype))]

    def blank(a: Any, params: Any) -> list[np.ndarray]:
        return [np.zeros(*type_) for type_ in infer(ArrayType(a.shape, a.dtype), **params)]

    def kernel(a: np.ndarray, **params: Any) -> list[np.ndarray]:
        results = blank(a, params)
        for at in np.ndindex(a.shape[:-2]) if a.size else ():
            try:
                factors = of_one_matrix(a[at], **params)
            except np.linalg.LinAlgError:
                factors = [np.nan] * len(results)
            for result, factor in zip(results, factors, strict=True):
                result[at] = factor
        return results

    def lower_any_size(a: Any, **params: Any) -> Sequence[Any]:
        return lower(a, **params) if a.size else blank(a, params)

    return Primitive(name, infer, per_matrix(0), multiple=True, kernel=kernel, lower=lower_any_size)


def _swapped_kernel(swaps: np.ndarray, *, size: int) -> np.ndarray:
    rows = np.tile(np.arange(size, dtype=INT32), (*swaps.shape[:-1], 1))
    for (*at, row), other in np.ndenumerate(swaps):
        rows[*at][[row, other]] = rows[*at][[other, row]]
    return rows


def _swapped_axes(swaps: ArrayType, **_: int) -> AxisMap:
    names = (*range(swaps.ndim - 1), None)
    return AxisMap((names,), names)


# The order of `size` rows once each row i, in turn, has changed places with row swaps[i].
rows_after_swaps = Primitive(
    "rows_after_swaps",
    lambda swaps, *, size: ArrayType((*swaps.shape[:-1], size), INT32),
    _swapped_axes,
    kernel=_swapped_kernel,
    lower=lambda swaps, *, size: lax.linalg.lu_pivots_to_permutation(swaps, size),
)


def _lu_kernel(a: np.ndarray) -> Sequence[Any]:
    packed, swaps, _ = scipy.linalg.get_lapack_funcs("getrf", (a,))(a)
    return packed, _swapped_kernel(swaps, size=len(a)), swaps


def _lower_lu(a: Any) -> Sequence[Any]:
    packed, swaps, rows = lax.linalg.lu(a)
    return packed, rows, swaps


# a[rows] = L U, packed into one matrix without L's unit diagonal. Last come the swaps that lead to those rows.
lu = _factorisation(
    "lu",
    lambda m, n: [(m, n), (m,), (min(m, n),)],
    _lu_kernel,
    _lower_lu,
    square=False,
    dtypes=lambda dtype: [dtype, INT32, INT32],
)


def _eliminate(xp: Any, step: Any, state: Sequence[Any]) -> tuple[Any, Any, Any]:
    """One step of elimination with complete pivoting. `xp` is NumPy or `jax.numpy`."""
    a, rows, columns = state
    n = a.shape[-1]
    at = xp.arange(n, dtype=INT32)
    i, j = at[:, None], at[None, :]
    # Ties go to entries far from the diagonal: along it, a triangular matrix can hide that it is nearly singular.
    merit = xp.where(
        (i >= step) & (j >= step), abs(a) * (1 - (n - abs(i - j)).astype(real_dtype(a.dtype)) / (64 * n)), -1
    )
    row = xp.argmax(xp.max(merit, -1), -1).astype(INT32)[..., None]
    column = xp.argmax(xp.take_along_axis(merit, row[..., None], -2), -1).astype(INT32)
    new_rows, new_columns = (xp.where(at == step, to, xp.where(at == to, step, at)) for to in (row, column))
    a = xp.take_along_axis(xp.take_along_axis(a, new_rows[..., None], -2), new_columns[..., None, :], -1)
    across, down = a[..., step, :][..., None, :], a[..., step][..., None]
    pivot = across[..., step][..., None]
    divisor = xp.where(pivot == 0, 1, pivot)
    a = xp.where((i > step) & (j > step), a - down / divisor * across, a)
    a = xp.where((i > step) & (j == step), down / divisor, xp.where((i == step) & (j > step), across / divisor, a))
    return a, xp.take_along_axis(rows, new_rows, -1), xp.take_along_axis(columns, new_columns, -1)


def _ldu_kernel(a: np.ndarray) -> Sequence[Any]:
    state: Sequence[Any] = a, np.arange(len(a)), np.arange(len(a))
    for step in range(len(a)):
        state = _eliminate(np, step, state)
    return state


def _lower_ldu(a: Any) -> Sequence[Any]:
    # Made from `a`, so that under shard_map the loop's state varies over the same axes from the start.
    order = jnp.zeros_like(a[..., 0], INT32) + jnp.arange(a.shape[-1], dtype=INT32)
    steps = jnp.arange(a.shape[-1], dtype=INT32)
    return lax.scan(lambda state, step: (_eliminate(jnp, step, state), None), (a, order, order), steps)[0]


# a[rows][:, columns] = L D U, packed without the unit diagonals. The small pivots come last, which reveals the rank.
ldu = _factorisation(
    "ldu", lambda m, n: [(n, n), (n,), (n,)], _ldu_kernel, _lower_ldu, dtypes=lambda dtype: [dtype, INT32, INT32]
)

# These two read the lower triangle.
cholesky = _factorisation(
    "cholesky",
    lambda m, n: [(n, n)],
    lambda a: [np.linalg.cholesky(a)],
    lambda a: [lax.linalg.cholesky(a, symmetrize_input=False)],
)
eigh = _factorisation(
    "eigh",
    lambda m, n: [(n,), (n, n)],
    np.linalg.eigh,
    lambda a: lax.linalg.eigh(a, symmetrize_input=False)[::-1],
    dtypes=lambda dtype: [real_dtype(dtype), dtype],
)

# The vectors are always found: without them LAPACK may list the values in another order than their derivatives have.
eig = _factorisation(
    "eig",
    lambda m, n: [(n,), (n, n)],
    np.linalg.eig,
    lambda a: lax.linalg.eig(a, compute_left_eigenvectors=False),
    dtypes=lambda dtype: [complex_dtype(dtype)] * 2,
)

qr = _factorisation(
    "qr",
    lambda m, n, *, full: [(m, m), (m, n)] if full else [(m, min(m, n)), (min(m, n), n)],
    lambda a, *, full: np.linalg.qr(a, "complete" if full else "reduced"),
    lambda a, *, full: lax.linalg.qr(a, full_matrices=full),
    square=False,
)


def _svd(xp: Any, a: Any, *, vectors: bool) -> Sequence[Any]:
    # LAPACK may never return from a matrix that holds an infinity.
    finite = xp.isfinite(a).all((-2, -1))
    found = xp.linalg.svd(xp.where(finite[..., None, None], a, 0), full_matrices=False, compute_uv=vectors)
    factors = [found[1], found[0], found[2]] if vectors else [found]
    return [xp.where(finite.reshape(finite.shape + (1,) * (x.ndim - finite.ndim)), x, np.nan) for x in factors]


# The singular values, and with `vectors` the thin U and Vᴴ after them.
svd = _factorisation(
    "svd",
    lambda m, n, *, vectors: [(min(m, n),), *[(m, min(m, n)), (min(m, n), n)] * vectors],
    partial(_svd, np),
    partial(_svd, jnp),
    square=False,
    dtypes=lambda dtype: [real_dtype(dtype), dtype, dtype],
)


def _triangular_solve_type(b: ArrayType, a: ArrayType, **_: bool) -> ArrayType:
    _matrix_size(a, square=True)
    require((b.shape[:-1], b.dtype) == (a.shape[:-1], a.dtype), "the right-hand sides must fit the matrices")
    return b


def _triangular_solve_kernel(b: Any, a: Any, *, lower: bool, transposed: bool, unit: bool) -> Any:
    result = np.empty_like(b)
    solve = scipy.linalg.get_blas_funcs("trsm", (a,))
    for at in np.ndindex(a.shape[:-2]) if b.size else ():
        result[at] = solve(1, a[at], b[at], lower=lower, trans_a=transposed, diag=unit)
    return result


def _lower_triangular_solve(b: Any, a: Any, *, lower: bool, transposed: bool, unit: bool) -> Any:
    if not b.size:
        return b
    return lax.linalg.triangular_solve(a, b, left_side=True, lower=lower, transpose_a=transposed, unit_diagonal=unit)


def solve_axes(b: ArrayType, a: ArrayType, **_: Any) -> AxisMap:
    """Each column of `b` is solved by itself, and so is each entry along the leading axes that `a` lacks."""
    leading = tuple(range(b.ndim - 2))
    names = (*leading, None, b.ndim - 1)
    return AxisMap((names, (*leading[b.ndim - a.ndim :], None, None)), names)


triangular_solve = Primitive(
    "triangular_solve",
    _triangular_solve_type,
    solve_axes,
    kernel=_triangular_solve_kernel,
    lower=_lower_triangular_solve,
)


def _tridiagonal_solve_type(b: ArrayType, bands: ArrayType) -> ArrayType:
    _matrix_size(bands, square=False)
    require(bands == ArrayType((*b.shape[:-1], 3), b.dtype), "there must be three entries for each right-hand row")
    return b


def _tridiagonal_solve_kernel(b: Any, bands: Any) -> Any:
    result = np.empty_like(b)
    solve = scipy.linalg.get_lapack_funcs("gtsv", (bands,))
    for at in np.ndindex(b.shape[:-2]):
        *_, x, singular = solve(bands[at][1:, 0], bands[at][:, 1], bands[at][:-1, 2], b[at])
        result[at] = np.nan if singular else x
    return result


# Row i of the bands has the entries before, on and after the diagonal; zero outside the matrix. It has 2 rows or more.
tridiagonal_solve = Primitive(
    "tridiagonal_solve",
    _tridiagonal_solve_type,
    solve_axes,
    kernel=_tridiagonal_solve_kernel,
    lower=lambda b, bands: lax.linalg.tridiagonal_solve(bands[..., 0], bands[..., 1], bands[..., 2], b),
)
