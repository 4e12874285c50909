"""What the operators on matrices share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.numpy.complex_numbers import conj, real
from autodiff.numpy.creation import eye
from autodiff.numpy.logic import where
from autodiff.numpy.reshaping import broadcast_to, diagonal
from autodiff.tracing.promotion import as_inexact
from autodiff.tracing.tensor import ArrayLike, Tensor
from prims.ir.graph import Op
from prims.ir.types import INT32, is_complex
from prims.primitives import build, elementwise as ew
from prims.primitives.constants import literal
from prims.primitives.indexing import gather
from prims.primitives.linalg import MATRIX_DTYPES
from prims.primitives.reduction import argsort, reduce_max


def require_matrices(a: Tensor, *, square: bool) -> None:
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"a matrix needs two axes, and this array has {a.ndim}; reshape it")
    if square and a.shape[-2] != a.shape[-1]:
        raise np.linalg.LinAlgError(f"the last two axes must be square, not {a.shape[-2:]}")


def as_matrices(a: ArrayLike, *, square: bool = True) -> Tensor:
    x = Tensor(as_inexact(a)._node)
    require_matrices(x, square=square)
    if x.dtype not in MATRIX_DTYPES:
        raise TypeError(f"matrices cannot be factorised in {x.dtype}; convert them with astype(xp.float32)")
    return x


def factors(op: Op, a: Tensor, **params: Any) -> Sequence[Tensor]:
    return [Tensor(result) for result in op.bind([a._node], params)]


def held(x: Tensor) -> Tensor:
    """`x` as a constant to differentiation."""
    return Tensor(ew.stop_gradient(x._node))


def epsilon(x: Tensor) -> float:
    return float(np.finfo(x.dtype).eps)


def below_diagonal(a: Tensor) -> Any:
    """How far each entry of the matrices lies below the diagonal."""
    return Tensor(ew.sub(build.positions(a.shape[-2:], 0), build.positions(a.shape[-2:], 1)))


def diagonal_of(a: Tensor) -> Any:
    return diagonal(a, 0, -2, -1)


def diagonal_matrix(entries: Tensor) -> Any:
    return where(eye(entries.shape[-1], dtype=bool), entries[..., None], 0)


def identity_like(a: Tensor) -> Any:
    return broadcast_to(eye(a.shape[-1], dtype=a.dtype), a.shape)


def mirror_lower(a: Tensor) -> Any:
    """The Hermitian matrices that the lower triangles stand for."""
    mirrored = where(below_diagonal(a) >= 0, a, adjoint(a))
    return where(below_diagonal(a) == 0, real(a), mirrored) if is_complex(a.dtype) else mirrored


def adjoint(a: Tensor) -> Any:
    """The conjugate transpose."""
    return conj(a.mT)


def take_rows(a: Tensor, rows: Tensor) -> Tensor:
    return Tensor(gather(a._node, rows[..., None]._node, axis=a.ndim - 2, batch=a.ndim - 2))


def put_rows(a: Tensor, rows: Tensor) -> Tensor:
    """Undo `take_rows` for a permutation."""
    return take_rows(a, Tensor(argsort(rows._node, axis=rows.ndim - 1)))


def largest_magnitude(x: Tensor, axis: int = -1) -> Tensor:
    """The scale of the entries along an axis, which may be empty, as a constant."""
    return Tensor(reduce_max(abs(held(x))._node, axes=(axis % x.ndim,)))


def rounding_error(scale: Tensor, size: int) -> Any:
    """That of a factorisation of a matrix of this scale and size."""
    return (8 + size) * epsilon(scale) * scale


def nan_if_negligible(divisor: Tensor, scale: Tensor, size: int) -> Any:
    """A divisor that is only the rounding error of a factorisation would give plausible, wrong derivatives."""
    return where(abs(divisor) <= rounding_error(scale, size), np.nan, divisor)


def take_entries(x: Tensor, places: Any) -> Tensor:
    """The entries at known places along the last axis."""
    return Tensor(gather(x._node, literal(np.asarray(places)[..., None], INT32), axis=x.ndim - 1, batch=0))
