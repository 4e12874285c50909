"""Integrals of the exponential."""

import math
from itertools import islice
from typing import Any

import numpy as np

from autodiff.numpy.arithmetic import maximum, minimum
from autodiff.numpy.declare import General, pointwise
from autodiff.numpy.exponential import exp, expm1, log
from autodiff.numpy.families import at_least_single, family, is_double, series, terms_from
from autodiff.numpy.logic import where
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise
from autodiff.tracing.tensor import Array, ArrayLike, Tensor

__all__ = ["expi", "exprel"]


def _times_exp(factor: Tensor, x: Tensor) -> Any:
    """For a factor of about 1/x: exp(x) overflows a little before the product does."""
    return where(x == math.inf, math.inf, exp(x / 2) * factor * exp(x / 2))


def _exprel_derivative(x: Tensor, n: int) -> Any:
    """The integral of tⁿ·exp(xt) from 0 to 1. Integration by parts gives a recurrence, which is stable for |x| > n."""
    far, end = -expm1(-abs(x)) / abs(x), exp(minimum(x, 0))
    if not n:
        return where(x == 0, 1, _times_exp(far, maximum(x, 0)))
    for k in range(1, n + 1):
        far = (end - k * far) / x
    radius = n + 1
    near = series(terms_from(1 / radius, lambda k: -radius / (radius + k)), x / radius)
    return where(abs(x) < radius, exp(x) * near, _times_exp(far, maximum(x, 0)))


_exprel = family("exprel", _exprel_derivative)


@operator
def exprel(x: ArrayLike) -> Array:
    """`(exp(x) - 1) / x`, and 1 at 0. Every derivative is accurate at 0 and near it."""
    return _exprel(x, 0)


def _expi_value(x: Tensor) -> Any:
    radius, depth = (40, 100) if is_double(x) else (20, 24)
    power_series = x * series(terms_from(1.0, lambda k: radius * k / (k + 1) ** 2), x / radius)
    asymptotic = series(islice(terms_from(1.0, lambda k: k / radius), radius), radius / x) / x
    # On the left the power series cancels, and a continued fraction takes over.
    fraction = 2 * depth + 1 - x
    for k in range(depth, 0, -1):
        fraction = 2 * k - 1 - x - k * k / fraction
    right = where(x < radius, np.euler_gamma + log(abs(x)) + power_series, _times_exp(asymptotic, x))
    return where(x < -1.25, -exp(x) / fraction, right)


_expi = pointwise("expi", at_least_single(_expi_value), General(lambda x, dx: exp(x[0]) * (dx[0] / x[0])))


@operator
def expi(x: ArrayLike) -> Array:
    """The exponential integral Ei, whose derivative is `exp(x) / x`. It is `-inf` at 0."""
    return apply_pointwise(_expi, x, floating=True)
