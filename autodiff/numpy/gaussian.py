"""The error function and the normal distribution. Derivatives keep their relative accuracy in the tails."""

import math
from functools import partial
from typing import Any

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.arithmetic import clip, sign
from autodiff.numpy.declare import General, Pointwise, pointwise
from autodiff.numpy.exponential import exp, log, log1p
from autodiff.numpy.families import at_least_single, family, is_double
from autodiff.numpy.logic import where
from autodiff.numpy.polar import hypot
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise, as_float
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.primitives import elementwise as ew

__all__ = ["erf", "erfc", "erfcx", "erfinv", "log_ndtr", "ndtr", "ndtri"]

_ROOT_2, _ROOT_2PI = math.sqrt(2), math.sqrt(2 * math.pi)
# The density is zero in every dtype from here on, and an infinite x must not multiply that zero.
_VANISHED = 40.0


def _ndtr_derivative(x: Tensor, n: int) -> Any:
    if n == 0:
        return 0.5 * erfc(x * (-1 / _ROOT_2))
    x = clip(x, -_VANISHED, _VANISHED)
    # Hermite's recurrence, on φ' = -xφ.
    derivatives = [exp(-0.5 * (x * x)) / _ROOT_2PI]
    for k in range(n - 1):
        derivatives.append(-x * derivatives[k] - k * derivatives[k - 1] if k else -x * derivatives[0])
    return derivatives[-1]


ndtr_derivative = family("ndtr", _ndtr_derivative)


def _erf_slope(x: Tensor) -> Any:
    return 2 * _ROOT_2 * ndtr_derivative(_ROOT_2 * x, 1)


register_rule(ew.erf, Pointwise(_erf_slope))
register_rule(ew.erfc, Pointwise(lambda x: -2 * _ROOT_2 * ndtr_derivative(_ROOT_2 * x, 1)))


def _log_ndtr_centre(x: Tensor, n: int) -> Any:
    if n == 0:
        return where(x > 0, log1p(-ndtr(-x)), log(ndtr(x)))
    x = clip(x, max=_VANISHED)
    # The derivatives of r = φ/Φ, by Leibniz's rule on r' = -xr - r².
    r = [ndtr_derivative(x, 1) / ndtr(x)]
    for k in range(n - 1):
        square = sum(float(math.comb(k, j)) * r[j] * r[k - j] for j in range(k + 1))
        r.append(-(x * r[k] + k * r[k - 1] + square))
    return r[-1]


def _tail_for(x: Tensor, n: int) -> tuple[float, int]:
    """Where the left tail ends for order n, and the depth of its continued fraction."""
    # The centre's recurrence cancels more with each order and with -x. The fraction converges slowly for small -x.
    double = is_double(x)
    return (-4.0, 32 if double else 12) if n <= 2 else (-1.5, (128 if double else 32) + 32 * math.ceil(n / 8))


def _moment_ratios(x: Tensor, depth: int) -> list[Any]:
    """Φ/φ is the integral of exp(xs - s²/2) over s > 0. Each moment over the one before, by a continued fraction."""
    ratios = [2 * depth / (hypot(x, 2 * math.sqrt(depth)) - x)]
    for k in range(depth - 1, 0, -1):
        ratios.insert(0, k / (ratios[0] - x))
    return ratios


def _log_ndtr_tail(x: Tensor, n: int, depth: int) -> Any:
    """The derivatives of log(Φ/φ) are cumulants."""
    ratios = _moment_ratios(x, depth)
    if n < 2:
        return ratios[0] - x if n else -0.5 * x * x - log(ratios[0] - x) - math.log(_ROOT_2PI)
    moments: list[Any] = [1.0]
    cumulants: list[Any] = []
    for k in range(n):
        moments.append(moments[k] * ratios[k])
        known = sum(float(math.comb(k, j)) * cumulants[j] * moments[k - j] for j in range(k))
        cumulants.append(moments[k + 1] - known)
    return cumulants[-1] - 1 if n == 2 else cumulants[-1]


def _log_ndtr_derivative(x: Tensor, n: int) -> Any:
    edge, depth = _tail_for(x, n)
    return where(x < edge, _log_ndtr_tail(x, n, depth), _log_ndtr_centre(x, n))


_log_ndtr = family("log_ndtr", _log_ndtr_derivative)


def _erfcx_derivative(x: Tensor, n: int) -> Any:
    # By Leibniz's rule on y' = 2xy - 2/√π.
    centre = [exp(x * x) * erfc(x)]
    for k in range(n):
        centre.append(2 * x * centre[k] + (2 * k * centre[k - 1] if k else -2 / math.sqrt(math.pi)))
    z, (edge, depth) = -_ROOT_2 * x, _tail_for(x, n)
    ratios = _moment_ratios(z, depth)
    tail = math.prod(
        [-_ROOT_2 * ratio for ratio in ratios[:n]], start=1 / math.sqrt(math.pi) / (x + ratios[0] / _ROOT_2)
    )
    return where(z < edge, tail, centre[n])


_erfcx = family("erfcx", _erfcx_derivative)


def _erfinv_value(x: Tensor) -> Any:
    y = -apply_pointwise(ew.ndtri, (1 - abs(x)) / 2) / _ROOT_2
    # The subtraction rounds the digits of a small x away, and a step of Newton's brings them back.
    return sign(x) * where(abs(x) < 0.5, y - (erf(y) - abs(x)) / _erf_slope(y), y)


ERFINV_RULE = General(lambda x, dx: dx[0] / _erf_slope(erfinv(x[0])))
_erfinv = pointwise("erfinv", at_least_single(_erfinv_value), ERFINV_RULE)
register_rule(ew.ndtri, General(lambda p, dp: dp[0] / ndtr_derivative(ndtri(p[0]), 1)))


@operator
def erf(x: ArrayLike) -> Array:
    """The error function."""
    return apply_pointwise(ew.erf, x, floating=True)


@operator
def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate for large `x`."""
    return apply_pointwise(ew.erfc, x, floating=True)


@operator
def ndtr(x: ArrayLike) -> Array:
    """The standard normal distribution function."""
    return ndtr_derivative(x, 0)


@operator
def log_ndtr(x: ArrayLike) -> Array:
    """`log(ndtr(x))`, accurate at every order in both tails, also where `ndtr` underflows."""
    return _log_ndtr(x, 0)


@operator
def erfcx(x: ArrayLike) -> Array:
    """`exp(x**2) * erfc(x)`, accurate at every order for large `x`, also where `erfc` underflows."""
    return _erfcx(x, 0)


@operator
def erfinv(x: ArrayLike) -> Array:
    """The inverse of `erf`. It is infinite at ±1, and NaN beyond."""
    return apply_pointwise(_erfinv, x, floating=True)


@operator
def ndtri(p: ArrayLike) -> Array:
    """The inverse of `ndtr`, accurate for tiny `p`. It is infinite at 0 and 1, and NaN beyond."""
    return at_least_single(partial(apply_pointwise, ew.ndtri))(as_float(p))
