"""JAX's factorisations and triangular solves."""

from typing import Any

from autodiff.jax_import.conventions import imitated_mode
from autodiff.jax_import.translation import Site, translates
from autodiff.numpy import linalg
from autodiff.numpy.linalg.general_spectra import eigenvalues_in_any_basis
from autodiff.numpy.linalg.matrices import factors
from autodiff.tracing.tensor import Tensor
from prims.ir.types import is_complex
from prims.primitives import elementwise as ew, linalg as primitives
from prims.primitives.complex_numbers import conj
from prims.primitives.uniform import uniform_value
from prims.primitives.views import source


def _is_symmetrised(a: Tensor) -> bool:
    """Whether `a` is a multiple of the sum of some matrix and its conjugate transpose."""
    scaled, axes = source(a._node)
    if (
        scaled.op not in (ew.div, ew.mul)
        or uniform_value(scaled.inputs[1]) is None
        or scaled.inputs[0].op is not ew.add
    ):
        return False
    swap: dict[int | None, int] = {a.ndim - 1: a.ndim - 2, a.ndim - 2: a.ndim - 1}
    first, second = scaled.inputs[0].inputs
    mirrored, places = source(second, tuple(swap.get(axis, axis) for axis in axes))
    if is_complex(a.dtype):
        if mirrored.op is not conj:
            return False
        mirrored, places = source(mirrored.inputs[0], places)
    return source(first, axes) == (mirrored, places)


def _needs_rule_of_jax(a: Tensor) -> bool:
    """The value is that of one triangle, but JAX's rule may read both triangles of a tangent."""
    return imitated_mode() is not None and not _is_symmetrised(a)


@translates("cholesky")
def _cholesky(_site: Site, a: Tensor) -> Any:
    return NotImplemented if _needs_rule_of_jax(a) else linalg.cholesky(a)


@translates("triangular_solve")
def _solve_triangular(
    _site: Site,
    a: Tensor,
    b: Tensor,
    *,
    left_side: bool,
    transpose_a: bool,
    conjugate_a: bool,
    lower: bool,
    unit_diagonal: bool,
) -> Any:
    trans = "T" if transpose_a == left_side else "N"
    x = linalg.solve_triangular(a.conj() if conjugate_a else a, b if left_side else b.mT, trans, lower, unit_diagonal)
    return x if left_side else x.mT


@translates("lu")
def _lu(_site: Site, a: Tensor) -> Any:
    if not a.size:
        return NotImplemented
    packed, rows, swaps = factors(primitives.lu, a)
    return [packed, swaps, rows]


@translates("tridiagonal_solve")
def _tridiagonal_solve(_site: Site, *operands: Tensor, perturb_singular: bool = False) -> Any:
    return NotImplemented if perturb_singular else linalg.tridiagonal_solve(*operands)


@translates("eigh", ignoring="algorithm sort_eigenvalues")
def _eigh(_site: Site, a: Tensor, *, lower: bool, subset_by_index: Any) -> Any:
    if subset_by_index not in (None, (0, a.shape[-1])) or _needs_rule_of_jax(a):
        return NotImplemented
    # Read from the upper triangle, JAX's vectors have other phases than ours, and a rule that it lends would mix them.
    if is_complex(a.dtype) and not lower:
        return NotImplemented
    values, vectors = linalg.eigh(a, "L" if lower else "U")
    return [vectors, values]


@translates("eig", ignoring="implementation enable_eigvec_derivs")
def _eig(_site: Site, a: Tensor, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool) -> Any:
    if compute_left_eigenvectors or not a.size:
        return NotImplemented
    return [Tensor(eigenvalues_in_any_basis(a._node)), *[linalg.eig(a).eigenvectors] * compute_right_eigenvectors]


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
