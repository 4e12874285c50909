"""The log-gamma function and its derivatives."""

import math
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.creation import zeros_like
from autodiff.numpy.declare import Pointwise
from autodiff.numpy.exponential import log
from autodiff.numpy.families import family, horner
from autodiff.numpy.logic import where
from autodiff.numpy.reshaping import broadcast_to
from autodiff.numpy.trigonometric import sin_cos_pi
from autodiff.tracing.errors import UnknownValueError
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise, as_float, as_tensor, common_shape
from autodiff.tracing.reading import known_value
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.primitives import elementwise as ew

__all__ = ["digamma", "gammaln", "polygamma"]

# The Bernoulli numbers B₂, B₄, ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def _of_positive(x: Tensor, n: int) -> Any:
    """Step to the right by the recurrence, until the asymptotic series has full precision."""
    steps = 10 + n // 2
    inverse = 1 / (x + steps)
    series = [b * math.comb(2 * k + n, n) / (2 * k + n) for k, b in enumerate(_BERNOULLI, 1)]
    total = inverse ** (n + 1) * (0.5 + inverse * horner(series[::-1], inverse * inverse))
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
