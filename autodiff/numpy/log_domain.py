"""Log-sum-exp and softmax. They give sums and shares of quantities that are known by their logarithms.

Every derivative is written in the shares, which come from differences of the inputs. So a common offset, however
large, costs no accuracy. An entry of `-inf` has no share, and a group of nothing else has derivative zero.
"""

import math
from collections.abc import Sequence
from typing import Any

from autodiff.numpy import logic
from autodiff.numpy.arithmetic import maximum, sign
from autodiff.numpy.complex_numbers import iscomplexobj, real
from autodiff.numpy.creation import astype
from autodiff.numpy.declare import General, Pointwise, named, pointwise
from autodiff.numpy.exponential import exp, exp2, log, log1p
from autodiff.numpy.logic import where
from autodiff.numpy.predicates import isfinite
from autodiff.numpy.reductions import max, reduce_with, sum
from autodiff.numpy.reshaping import squeeze
from autodiff.numpy.sigmoids import sigmoid
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import Axis, apply_pointwise, as_float, broadcast_all, normal_axes, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.axes import AxisMap, along_axes
from prims.ir.graph import Op
from prims.ir.types import INT32, ArrayType, float_limits
from prims.primitives import elementwise as ew

__all__ = ["log_softmax", "logaddexp", "logaddexp2", "logsumexp", "softmax"]

Axes = tuple[int, ...]
# At most one entry of a group has a share above this.
_DOMINANT = 0.75


def _log_add(x: Tensor, y: Tensor, *, binary: bool) -> Any:
    gap = where(x == y, 0, -abs(x - y))
    return maximum(x, y) + (log1p(exp2(gap)) / math.log(2) if binary else log1p(exp(gap)))


def _share_of_first(x: Tensor, y: Tensor, *, binary: bool) -> Any:
    lead = where(x == -math.inf, -math.inf, x - y)
    return sigmoid(math.log(2) * lead if binary else lead)


_logaddexp = pointwise(
    "logaddexp", _log_add, Pointwise(_share_of_first, lambda x, y, binary: _share_of_first(y, x, binary=binary))
)


@operator
def logaddexp(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`log(exp(x1) + exp(x2))`, smooth at a tie. An operand of `-inf` gets a zero derivative, even if both are."""
    return apply_pointwise(_logaddexp, x1, x2, floating=True, binary=False)


@operator
def logaddexp2(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`log2(2**x1 + 2**x2)`, with the conventions of `logaddexp`."""
    return apply_pointwise(_logaddexp, x1, x2, floating=True, binary=True)


def _below_peak(x: Tensor, axes: Axes) -> tuple[Any, Any]:
    """The largest entry of each group, but never `-inf`, and `x` less that."""
    peak = maximum(max(x, axes, keepdims=True), float(float_limits(x.dtype).min))
    return peak, where(x == peak, 0, x - peak)


def _log_total(gaps: Tensor, axes: Axes) -> Any:
    # One entry at the peak is left to log1p, so that the others count however small they are.
    other_peaks = astype(sum(gaps == 0, axes, INT32, keepdims=True) - 1, gaps.dtype)
    return log1p(sum(where(gaps == 0, 0, exp(gaps)), axes, keepdims=True) + other_peaks)


def _softmax_value(x: Tensor, *, axes: Axes) -> Any:
    weights = exp(_below_peak(x, axes)[1])
    total = sum(weights, axes, keepdims=True)
    return weights / where(total == 0, 1, total)


def _log_softmax_value(x: Tensor, *, axes: Axes) -> Any:
    _, gaps = _below_peak(x, axes)
    return gaps - maximum(_log_total(gaps, axes), 0)


def _logsumexp_value(x: Tensor, *, axes: Axes) -> Any:
    peak, gaps = _below_peak(x, axes)
    return squeeze(peak + _log_total(gaps, axes), axes)


def _shares(x: Tensor, axes: Axes) -> Tensor:
    return Tensor(_softmax(x._node, axes=axes))


def _log_softmax_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor], *, axes: Axes) -> Any:
    shares, (dx,) = _shares(operands[0], axes), tangents
    # A dominant entry's tangent is nearly the weighted mean. Measured from it, only the small terms are ever added.
    dominant = shares > _DOMINANT
    relative = where(dominant, 0, dx - sum(where(dominant, dx, 0), axes, keepdims=True))
    return relative - sum(shares * relative, axes, keepdims=True)


def _without_axes(x: ArrayType, *, axes: Axes) -> AxisMap:
    names = tuple(None if axis in axes else axis for axis in range(x.ndim))
    return AxisMap((names,), tuple(name for name in names if name is not None))


_softmax = named(
    "softmax",
    _softmax_value,
    General(lambda x, dx, axes: _shares(x[0], axes) * _log_softmax_jvp(x, dx, axes=axes), steep=False),
    axes=along_axes,
)
_log_softmax = named("log_softmax", _log_softmax_value, General(_log_softmax_jvp, steep=False), axes=along_axes)
_logsumexp = named(
    "logsumexp",
    _logsumexp_value,
    General(lambda x, dx, axes: sum(_shares(x[0], axes) * dx[0], axes), steep=False),
    axes=_without_axes,
)


def _masked(x: ArrayLike, mask: ArrayLike | None) -> Any:
    return as_float(x) if mask is None else where(mask, as_float(x), -math.inf)


def _within_groups(op: Op, x: Tensor, axis: Axis) -> Tensor:
    axes = () if not x.ndim and axis in (0, -1) else tuple(sorted(normal_axes(axis, x.ndim)))
    return Tensor(op(x._node, axes=axes)) if x.size else x


@operator
def softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`. Derivatives keep their relative accuracy when one entry dominates.

    Entries that are `-inf` or outside `where` give 0, with derivative 0, even if their whole group is such.
    """
    return _within_groups(_softmax, _masked(x, where), axis)


@operator
def log_softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """The logarithm of `softmax`. Entries that are `-inf` or outside `where` give `-inf`, and affect no others."""
    return _within_groups(_log_softmax, _masked(x, where), axis)


def _weighted(a: Tensor, b: Tensor, axes: Axes) -> tuple[Any, Any]:
    """log|Σ b·exp(a)| and the sum's sign. The weights stay outside the exponent: they may be zero or negative."""
    sizes = apply_pointwise(ew.stop_gradient, where(b == 0, -math.inf, a + log(abs(b))))
    dominant = _shares(sizes, axes) > _DOMINANT
    peak = max(apply_pointwise(ew.stop_gradient, where(b == 0, -math.inf, a)), axes, keepdims=True)
    # Any pivot gives the same function. One that moves with a dominant entry keeps its derivatives from cancelling.
    moving = sum(where(dominant, a, 0), axes, keepdims=True)
    pivot = where(max(dominant, axes, keepdims=True), moving, where(isfinite(peak), peak, 0))
    ignored = (b == 0) & ~(isfinite(a) & isfinite(exp(a - pivot)))
    total = sum(b * exp(where(ignored, -math.inf, where(dominant, 0, a - pivot))), axes, keepdims=True)
    return where(peak == -math.inf, -math.inf, pivot + log(abs(total))), sign(total)


def _of_complex(a: Tensor, b: ArrayLike, axes: Axes, return_sign: bool) -> list[Any]:
    """Shifted by the largest real part among the entries that have a weight."""
    sizes = where(b == 0, -math.inf, real(apply_pointwise(ew.stop_gradient, a)))
    peak = max(sizes, axes, keepdims=True) if a.size else sum(sizes, axes, keepdims=True)
    peak = where(isfinite(peak), peak, 0)
    total = sum(where((b == 0) & ~isfinite(exp(a - peak)), 0, b * exp(a - peak)), axes, keepdims=True)
    return [peak + log(abs(total)), sign(total)] if return_sign else [peak + log(total)]


@operator
def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """`log(sum(b * exp(a)))` over `axis`, without overflow and accurate when one entry dominates.

    Entries that are `-inf` or outside `where` add nothing; a group of nothing else gives `-inf`, with derivative 0.
    A weight of zero has its derivative, unless its entry is not finite or that derivative overflows: then it is 0.
    A negative sum gives NaN, unless `return_sign` asks for the logarithm of its magnitude and its sign. A complex
    sum gives its principal logarithm.
    """
    if iscomplexobj(a) or (b is not None and iscomplexobj(b)):
        x, b = map(Tensor, broadcast_all(promote(a, 1 if b is None else b)[0]))
        if where is not None:
            x, b = logic.where(where, x, 0), logic.where(where, b, 0)
        axes = normal_axes(axis, x.ndim)
        parts = [part if keepdims else squeeze(part, axes) for part in _of_complex(x, b, axes, return_sign)]
        return tuple(parts) if return_sign else parts[0]
    x = _masked(a, where)
    if b is not None:
        weights = b if where is None else logic.where(where, b, 0)
        x, b = map(Tensor, broadcast_all(promote(x, weights)[0]))
    axes = tuple(sorted(normal_axes(axis, x.ndim)))
    if b is not None and x.size:
        result, signs = (part if keepdims else squeeze(part, axes) for part in _weighted(x, b, axes))
        return (result, signs) if return_sign else logic.where(signs < 0, math.nan, result)
    result = reduce_with(_logsumexp, x, axes, keepdims) if x.size else sum(x, axes, keepdims=keepdims) - math.inf
    return (result, logic.where(result == -math.inf, 0, sign(maximum(result, 1)))) if return_sign else result
