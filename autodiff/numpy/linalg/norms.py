"""Norms of vectors and matrices."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.numpy.arithmetic import sign
from autodiff.numpy.creation import astype, ones_like
from autodiff.numpy.declare import General, named
from autodiff.numpy.joining import stack
from autodiff.numpy.linalg.matrices import require_matrices
from autodiff.numpy.linalg.spectral import svdvals
from autodiff.numpy.logic import where
from autodiff.numpy.powers import sqrt
from autodiff.numpy.reshaping import expand_dims
from autodiff.runtime.scalars import GENERAL_FORMS, GeneralForm
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import Axis, as_inexact, normal_axes
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.axes import AxisMap
from prims.ir.graph import Node
from prims.ir.types import ArrayType, is_complex, without
from prims.primitives import build

Axes = tuple[int, ...]
Order = float | str | None

# Over so few entries, as in a distance, XLA runs a written-out sum several times faster than a reduction.
_WRITTEN_OUT = 4


def _spread(reduced: Tensor, like: Tensor, axes: Axes) -> Tensor:
    return Tensor(build.broadcast(reduced._node, like.shape, axes))


def _largest(x: Tensor, axes: Axes) -> Any:
    """Of entries that are never negative, so zero if there are none."""
    return x.max(axes) if all(x.shape[axis] for axis in axes) else x.sum(axes)


def _sum_of_squares(x: Tensor, axes: Axes, scale: Tensor | None = None) -> Any:
    if len(axes) == 1 and 0 < x.shape[axes[0]] <= _WRITTEN_OUT:
        parts = [Tensor(build.take_one(x._node, axes[0], at)) for at in range(x.shape[axes[0]])]
        first, *rest = parts if scale is None else [part * scale for part in parts]
        return sum((part * part for part in rest), first * first)
    scaled = x if scale is None else x * _spread(scale, x, axes)
    return (scaled * scaled).sum(axes)


def _euclidean(x: Tensor, axes: Axes) -> Any:
    # The plain sum of squares picks one of three exact scales: no division, and the usual result in the usual range.
    limits, squares = np.finfo(x.dtype), _sum_of_squares(x, axes)
    shift, one = 2.0 ** int(0.6 * limits.maxexp), ones_like(squares)
    large, small = squares > float(limits.max), squares < float(limits.tiny / limits.eps**2)
    scaled = _sum_of_squares(x, axes, where(large, 1 / shift, where(small, shift, one)))
    return sqrt(scaled) * where(large, shift, where(small, 1 / shift, one))


class _Kind(NamedTuple):
    """All that the formulas need to know about an order before it has a value."""

    euclidean: bool
    positive: bool
    even: bool


def _kind_of(p: float) -> _Kind:
    return _Kind(p == 2, p > 0, p % 2 == 0)


def _norm_of_kind(x: Tensor, p: Any, *, axes: Axes, kind: _Kind) -> Any:
    """`p` is a number, or a tensor in the result's shape."""
    if kind.euclidean:
        return _euclidean(x, axes)
    leading = _largest(abs(x), axes) if kind.positive or not x.size else abs(x).min(axes)
    scale = where((leading > 0) & (leading < np.inf), leading, 1)
    return scale * ((abs(x) / _spread(scale, x, axes)) ** _for_entries(p, x, axes)).sum(axes) ** (1 / p)


def _for_entries(p: Any, x: Tensor, axes: Axes) -> Any:
    return _spread(p, x, axes) if isinstance(p, Tensor) else p


def _tangent_of_kind(x: Tensor, dx: Tensor, norm: Node, p: Any, axes: Axes, kind: _Kind) -> Any:
    unit, exponent = x / _spread(Tensor(norm), x, axes), _for_entries(p, x, axes) - 1
    # An even power is smooth at zero, which it would not look if it were built from abs.
    slope = unit**exponent if kind.even else sign(unit) * abs(unit) ** exponent
    return (slope * dx).sum(axes)


def _p_norm_value(x: Tensor, *, axes: Axes, p: float) -> Any:
    return _norm_of_kind(x, p, axes=axes, kind=_kind_of(p))


def _p_norm_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor], *, axes: Axes, p: float) -> Any:
    (x,), (dx,) = operands, tangents
    return _tangent_of_kind(x, dx, _p_norm(x._node, axes=axes, p=p), p, axes, _kind_of(p))


def _p_norm_axes(x: ArrayType, *, axes: Axes, **_: Any) -> AxisMap:
    names = tuple(range(x.ndim))
    return AxisMap((tuple(None if name in axes else name for name in names),), without(names, axes))


_p_norm = named("norm", _p_norm_value, General(_p_norm_jvp), axes=_p_norm_axes)


def _any_norm_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor], *, axes: Axes, kind: _Kind) -> Any:
    x, p = operands
    return _tangent_of_kind(x, tangents[0], _any_norm(x._node, p._node, axes=axes, kind=kind), p, axes, kind)


def _any_norm_axes(x: ArrayType, _p: ArrayType, *, axes: Axes, kind: _Kind) -> AxisMap:
    of_one = _p_norm_axes(x, axes=axes)
    return AxisMap((*of_one.operands, of_one.result), of_one.result)


def _of_any_order(x: Node, p: Node, *, axes: Axes, kind: _Kind) -> Node:
    return _any_norm(x, build.broadcast_to(p, without(x.shape, axes)), axes=axes, kind=kind)


_any_norm = named("any_norm", _norm_of_kind, General(_any_norm_jvp), axes=_any_norm_axes)
GENERAL_FORMS[_p_norm] = GeneralForm("p", _of_any_order, _kind_of)


def _of_vectors(x: Tensor, axes: Axes, ord: Order) -> Any:
    if isinstance(ord, str):
        raise ValueError(f"the order {ord!r} is not one for vectors; give a number, or two axes for a matrix norm")
    p = 2.0 if ord is None else float(ord)
    if math.isnan(p):
        raise ValueError("the order is NaN")
    if is_complex(x.dtype):
        return _of_vectors(stack([x.real, x.imag], -1), (*axes, x.ndim), p) if p == 2 else _of_vectors(abs(x), axes, p)
    if math.isinf(p):
        return _largest(abs(x), axes) if p > 0 else abs(x).min(axes)
    if p in (0, 1):
        return abs(x).sum(axes) if p else (x != 0).sum(axes, x.dtype)
    wide = astype(x, np.float32) if x.dtype.itemsize < 4 else x
    return astype(Tensor(_p_norm(wide._node, axes=tuple(sorted(axes)), p=p)), x.dtype)


def _of_matrices(x: Tensor, axes: Axes, ord: Order) -> Any:
    if ord in (None, "fro", "f"):
        return _of_vectors(x, axes, 2)
    x = x.transpose(*without(tuple(range(x.ndim)), axes), *axes)
    if ord in ("nuc", 2, -2):
        sizes = svdvals(x)
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = abs(x).sum(-2 if ord in (1, -1) else -1)
    else:
        raise ValueError(f"the order {ord!r} is not one for matrices; use 'fro', 'nuc', ±1, ±2 or ±inf")
    return sizes.sum(-1) if ord == "nuc" else _largest(sizes, (-1,)) if ord in (1, 2, np.inf) else sizes.min(-1)


@operator
def vector_norm(x: ArrayLike, *, axis: Axis = None, keepdims: bool = False, ord: float = 2) -> Array:
    """The `ord`-norm over `axis`, or over everything. It overflows or underflows only if its result does.

    At a zero entry, every derivative that exists is exact. The others follow `abs` if `ord` is odd, and are NaN if
    it is fractional. At the zero vector derivatives are NaN, except that orders 1 and ±inf follow `abs` and `max`.
    """
    x = as_inexact(x)
    axes = normal_axes(axis, x.ndim)
    result = _of_vectors(x, axes, ord)
    return expand_dims(result, axes) if keepdims else result


@operator
def matrix_norm(x: ArrayLike, *, keepdims: bool = False, ord: Order = "fro") -> Array:
    """The norm of the last two axes.

    Derivatives follow `vector_norm` for "fro", `svdvals` for "nuc" and ±2, and `abs` and `max` for ±1 and ±inf.
    """
    x = as_inexact(x)
    require_matrices(x, square=False)
    return norm(x, ord, (-2, -1), keepdims)


@operator
def norm(x: ArrayLike, ord: Order = None, axis: Axis = None, keepdims: bool = False) -> Array:
    """`vector_norm` over one axis or `matrix_norm` over two; by default the 2-norm of all entries.

    The 2-norm has no derivative at zero, and gives NaN there, unless the program is even in it or discards it.
    """
    x = as_inexact(x)
    axes = normal_axes(axis, x.ndim)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError(f"a norm is taken over one axis or two, not {len(axes)}; name them, or use vector_norm")
    result = (_of_matrices if len(axes) == 2 else _of_vectors)(x, axes, ord)
    return expand_dims(result, axes) if keepdims else result
