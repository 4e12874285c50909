"""The error function and the normal distribution. Derivatives keep their relative accuracy in the tails."""

import math
from typing import Any

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.arithmetic import clip
from autodiff.numpy.declare import Pointwise
from autodiff.numpy.exponential import exp, log, log1p
from autodiff.numpy.families import family
from autodiff.numpy.logic import where
from autodiff.numpy.polar import hypot
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.primitives import elementwise as ew

__all__ = ["erf", "erfc", "log_ndtr", "ndtr"]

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
register_rule(ew.erf, Pointwise(lambda x: 2 * _ROOT_2 * ndtr_derivative(_ROOT_2 * x, 1)))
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


def _log_ndtr_tail(x: Tensor, n: int, depth: int) -> Any:
    """Φ/φ is the integral of exp(xs - s²/2) over s > 0, so the derivatives of its logarithm are cumulants."""
    # Each moment over the one before, from the far end of their continued fraction.
    ratios = [2 * depth / (hypot(x, 2 * math.sqrt(depth)) - x)]
    for k in range(depth - 1, 0, -1):
        ratios.insert(0, k / (ratios[0] - x))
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
    # The centre's recurrence cancels more with each order and with -x. The fraction converges slowly for small -x.
    double = x.dtype.itemsize > 4
    edge, depth = (-4.0, 32 if double else 12) if n <= 2 else (-1.5, (128 if double else 32) + 32 * math.ceil(n / 8))
    return where(x < edge, _log_ndtr_tail(x, n, depth), _log_ndtr_centre(x, n))


_log_ndtr = family("log_ndtr", _log_ndtr_derivative)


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
