"""The gamma and beta functions."""

import math
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.arithmetic import maximum, minimum
from autodiff.numpy.creation import zeros_like
from autodiff.numpy.declare import Pointwise, pointwise
from autodiff.numpy.exponential import exp, log, log1p
from autodiff.numpy.families import at_least_single, family, horner, is_double
from autodiff.numpy.logic import where
from autodiff.numpy.reshaping import broadcast_to
from autodiff.numpy.rounding import rint
from autodiff.numpy.trigonometric import sin_cos_pi
from autodiff.tracing.errors import UnknownValueError
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise, as_float, as_tensor, common_shape
from autodiff.tracing.reading import known_value
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Op
from prims.primitives import elementwise as ew

__all__ = ["betaln", "digamma", "gamma", "gammaln", "polygamma"]

# The Bernoulli numbers B₂, B₄, ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
# From here on, Stirling's series has full precision.
STIRLING_FROM = 10
# What lgamma(x) has beyond (x - ½) log(x) - x + log(2π) / 2, in powers of 1/x with the highest first.
_STIRLING = [c for k, b in enumerate(_BERNOULLI, 1) for c in (0.0, b / (2 * k * (2 * k - 1)))][::-1]


def stirling_correction(x: Tensor) -> Any:
    return horner(_STIRLING[::2], (1 / x) ** 2) / x


def _asymptotic_series(n: int) -> list[float]:
    """The coefficients of 1/x^(n+2), 1/x^(n+4), ... in the magnitude of polygamma(n, x) / n!, the highest first."""
    return [b * math.comb(2 * k + n, n) / (2 * k + n) for k, b in enumerate(_BERNOULLI, 1)][::-1]


def _of_positive(x: Tensor, n: int) -> Any:
    """Step to the right by the recurrence, until the asymptotic series has full precision."""
    steps = STIRLING_FROM + n // 2
    inverse = 1 / (x + steps)
    total = inverse ** (n + 1) * (0.5 + inverse * horner(_asymptotic_series(n), inverse * inverse))
    for step in reversed(range(steps)):
        total = total + (x + step) ** -(n + 1)
    return (-1.0) ** (n + 1) * math.factorial(n) * (total + inverse**n / n) if n else log(x + steps) - total


def _cotangent_derivative(cotangent: Tensor, n: int) -> Any:
    """The n-th derivative of c = cot, from c' = -1 - c². Every other coefficient is zero."""
    coefficients: Any = [0.0, 1.0]
    for _ in range(n):
        coefficients = polynomial.polymul(polynomial.polyder(coefficients), [-1.0, 0.0, -1.0])
    even = horner([float(c) for c in coefficients[::-2]], cotangent * cotangent)
    return even if n % 2 else even * cotangent


def _polygamma_value(x: Tensor, n: int) -> Any:
    direct, (sine, cosine) = _of_positive(where(x < 0, 1 - x, x), n), sin_cos_pi(x)
    reflected = (-1) ** n * direct - math.pi ** (n + 1) * _cotangent_derivative(cosine / sine, n)
    return where(x < 0, reflected if n % 2 else where(sine == 0, math.nan, reflected), direct)


_polygamma = family("polygamma", _polygamma_value)


@operator
def gammaln(x: ArrayLike) -> Array:
    """The logarithm of the magnitude of the gamma function."""
    return apply_pointwise(ew.lgamma, x, floating=True)


@operator
def digamma(x: ArrayLike) -> Array:
    """The derivative of `gammaln`. It is `-inf` at 0 and NaN at the negative integers."""
    return _polygamma(x, 0)


register_rule(ew.lgamma, Pointwise(digamma))


@operator
def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The n-th derivative of `digamma`, for known `n`. At a negative integer it is `inf` for odd `n`, else NaN."""
    orders = np.asarray(n) if isinstance(n, int | np.ndarray | np.generic) else known_value(as_tensor(n))
    if orders is None:
        raise UnknownValueError("the order n cannot be traced; pass a Python integer or a NumPy array")
    if np.any((orders < 0) | (orders != np.floor(orders))):
        raise ValueError(f"the order n is {orders}; it must be a whole number, 0 or more")
    x = as_float(x)
    if not orders.ndim:
        return _polygamma(x, int(orders))
    result = broadcast_to(zeros_like(x), common_shape(orders.shape, x.shape))
    for order in np.unique(orders):
        result = where(orders == order, _polygamma(x, int(order)), result)
    return result


def _gamma_value(x: Tensor) -> Any:
    reflected = x < -0.5
    y = where(reflected, -x, x)
    small = y < STIRLING_FROM
    # Past this cap the result has overflowed, and no factor has yet.
    z = minimum(where(small, y + STIRLING_FROM, y), 180 if is_double(x) else 40)
    root = apply_pointwise(ew.pow_, z, z / 2 - 0.25)
    stirling = root * exp(-z) * (math.sqrt(2 * math.pi) * exp(stirling_correction(z))) * root
    direct = where(small, stirling / math.prod([y + k for k in range(1, STIRLING_FROM)], start=y), stirling)
    direct, sine = where(y == rint(y), rint(direct), direct), sin_cos_pi(x)[0]
    return where(reflected, where(sine == 0, math.nan, math.pi / (sine * y) / direct), direct)


_gamma = pointwise("gamma", at_least_single(_gamma_value), Pointwise(lambda x: gamma(x) * digamma(x)))


@operator
def gamma(x: ArrayLike) -> Array:
    """The gamma function. It is `±inf` at ±0 and NaN at the negative integers."""
    return apply_pointwise(_gamma, x, floating=True)


def _fall(coefficients: list[float], x: Tensor, step: Tensor) -> Any:
    """P(1/x) - P(1/(x + step)) for a polynomial P, through its divided difference, which does not cancel."""
    u, v = 1 / x, 1 / (x + step)
    value: Any = coefficients[0]
    slope = value
    for coefficient in coefficients[1:-1]:
        value = value * u + coefficient if coefficient else value * u
        slope = slope * v + value
    return slope * (step * v) * u


def gammaln_rise(x: Tensor, step: Tensor) -> Any:
    """The value of `gammaln(x + step) - gammaln(x)` for positive arguments, however small the step is beside x."""
    z = x + STIRLING_FROM
    stirling = (z - 0.5) * log1p(step / z) + step * (log(z + step) - 1) - _fall(_STIRLING, z, step)
    return stirling - sum(log1p(step / (x + k)) for k in range(STIRLING_FROM))


def _polygamma_rise_value(x: Tensor, step: Tensor, *, n: int) -> Any:
    """The formula of `_of_positive`, with the difference taken in each term."""
    steps, power = STIRLING_FROM + n // 2, [1.0] + [0.0] * (n + 1)
    even = [c for term in _asymptotic_series(n) for c in (term, 0.0)]
    total = _fall([*even[:-1], 0.5, 1 / max(n, 1), *[0.0] * n], x + steps, step)
    total = sum((_fall(power, x + k, step) for k in reversed(range(steps))), total)
    rise = (-1.0) ** n * math.factorial(n) * total if n else total + log1p(step / (x + steps))
    return where((abs(step) < x) & (x < math.inf), rise, _polygamma(x + step, n) - _polygamma(x, n))


def _polygamma_rise(x: Tensor, step: Tensor, n: int) -> Tensor:
    """`polygamma(n, x + step) - polygamma(n, x)`."""
    return apply_pointwise(_rise, x, step, n=n)


_rise: Op = pointwise(
    "polygamma_rise",
    at_least_single(_polygamma_rise_value),
    Pointwise(
        lambda x, step, n: _polygamma_rise(x, step, n + 1), lambda x, step, n: _polygamma(x + step, n + 1), family=True
    ),
)


def _betaln_value(a: Tensor, b: Tensor) -> Any:
    small, large = minimum(a, b), maximum(a, b)
    rise = where(abs(small) <= large, gammaln_rise(large, small), gammaln(a + b) - gammaln(large))
    return where((large == math.inf) & (small > 0), -math.inf, gammaln(small) - rise)


_betaln = pointwise(
    "betaln",
    at_least_single(_betaln_value),
    Pointwise(lambda a, b: -_polygamma_rise(a, b, 0), lambda a, b: -_polygamma_rise(b, a, 0)),
)


@operator
def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """The logarithm of the magnitude of the beta function, accurate at every order when one argument is huge."""
    return apply_pointwise(_betaln, a, b, floating=True)
