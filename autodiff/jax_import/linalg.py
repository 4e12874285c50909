"""JAX's factorisations and triangular solves."""

from typing import Any

from autodiff.jax_import.translation import Site, translates
from autodiff.numpy import linalg
from autodiff.tracing.tensor import Tensor


@translates("cholesky")
def _cholesky(_site: Site, a: Tensor) -> Any:
    return linalg.cholesky(a)


@translates("triangular_solve", ignoring="conjugate_a")
def _solve_triangular(
    _site: Site, a: Tensor, b: Tensor, *, left_side: bool, transpose_a: bool, lower: bool, unit_diagonal: bool
) -> Any:
    trans = "T" if transpose_a == left_side else "N"
    x = linalg.solve_triangular(a, b if left_side else b.mT, trans, lower, unit_diagonal)
    return x if left_side else x.mT


@translates("eigh", ignoring="algorithm sort_eigenvalues")
def _eigh(_site: Site, a: Tensor, *, lower: bool, subset_by_index: Any) -> Any:
    if subset_by_index not in (None, (0, a.shape[-1])):
        return NotImplemented
    values, vectors = linalg.eigh(a, "L" if lower else "U")
    return [vectors, values]


@translates("svd", ignoring="algorithm")
def _svd(_site: Site, a: Tensor, *, full_matrices: bool, compute_uv: bool, subset_by_index: Any) -> Any:
    if subset_by_index not in (None, (0, min(a.shape[-2:]))):
        return NotImplemented
    if not compute_uv:
        return linalg.svdvals(a)
    left, values, right = linalg.svd(a, full_matrices)
    return [values, left, right]


@translates("qr", ignoring="use_magma")
def _qr(_site: Site, a: Tensor, *, pivoting: bool, full_matrices: bool) -> Any:
    return NotImplemented if pivoting else list(linalg.qr(a, "complete" if full_matrices else "reduced"))
