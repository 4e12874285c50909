"""Even and odd functions of y as smooth functions of y², with every derivative in y²."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from autodiff import numpy as xp
from autodiff.derivatives.rule import NONE
from autodiff.numpy.declare import Pointwise, pointwise
from autodiff.numpy.families import horner
from autodiff.numpy.linalg.scalar_functions import ScalarFunction
from autodiff.tracing.tensor import Tensor

_MOST_TERMS = 32


class Series(NamedTuple):
    """`function(y)` is the sum of `coefficient(k) * y ** (2 * k + odd)`."""

    function: Callable[[Any], Any]
    odd: bool
    coefficient: Callable[[int], Any]


@cache
def _of_tan(k: int) -> Fraction:
    """From tan' = 1 + tan²."""
    return sum((_of_tan(j) * _of_tan(k - 1 - j) for j in range(k)), Fraction(not k)) / (2 * k + 1)


def _of_asin(k: int) -> Fraction:
    return Fraction(math.comb(2 * k, k), 4**k * (2 * k + 1))


def _over_factorial(numerator: float, n: int) -> Fraction:
    return Fraction(numerator) / math.factorial(n)


def _of_bessel(sign: int, order: int, k: int) -> Fraction:
    return _over_factorial(sign ** (k + order) / 2 ** (2 * k + order), k) / math.factorial(k + order)


# By the name of the equation, with a prime for each order of a family.
SERIES = {
    "cos": Series(xp.cos, False, lambda k: _over_factorial((-1) ** k, 2 * k)),
    "cosh": Series(xp.cosh, False, lambda k: _over_factorial(1, 2 * k)),
    "sinc": Series(xp.sinc, False, lambda k: _over_factorial((-(math.pi**2)) ** k, 2 * k + 1)),
    "i0": Series(xp.i0, False, partial(_of_bessel, 1, 0)),
    "j0": Series(xp.j0, False, partial(_of_bessel, -1, 0)),
    "i0'": Series(xp.i1, True, partial(_of_bessel, 1, 1)),
    "j0'": Series(lambda y: -xp.j1(y), True, partial(_of_bessel, -1, 1)),
    "sin": Series(xp.sin, True, lambda k: _over_factorial((-1) ** k, 2 * k + 1)),
    "sinh": Series(xp.sinh, True, lambda k: _over_factorial(1, 2 * k + 1)),
    "tan": Series(xp.tan, True, _of_tan),
    "tanh": Series(xp.tanh, True, lambda k: (-1) ** k * _of_tan(k)),
    "asin": Series(xp.asin, True, _of_asin),
    "asinh": Series(xp.asinh, True, lambda k: (-1) ** k * _of_asin(k)),
    "atan": Series(xp.atan, True, lambda k: Fraction((-1) ** k, 2 * k + 1)),
    "atanh": Series(xp.atanh, True, lambda k: Fraction(1, 2 * k + 1)),
    "erf": Series(xp.erf, True, lambda k: _over_factorial(2 * (-1) ** k / math.sqrt(math.pi) / (2 * k + 1), k)),
}


def _near_zero(series: Series, n: int, eps: float) -> tuple[float, list[float]]:
    """How far in y² the series of derivative n is summed, and its terms there. It converges fast and cancels little."""
    reach = (n + 1) ** 2 / 4
    while True:
        terms = [float(series.coefficient(n + k) * math.perm(n + k, n)) * reach**k for k in range(_MOST_TERMS)]
        least = abs(terms[0]) * eps / 4
        if abs(terms[-1]) < least and sum(map(abs, terms)) < 16 * abs(terms[0]):
            return reach, [term for term in terms if abs(term) >= least]
        reach *= 0.75


def _far_from_zero(series: Series, y: Tensor, n: int) -> Any:
    # A derivative in y² is one in y over 2y. Each term is weights[j] · f⁽ʲ⁾(y) · y^(j - power).
    weights, power = [1.0], int(series.odd)
    for _ in range(n):
        weights = [(lower + (j - power) * own) / 2 for j, (lower, own) in enumerate(zip([0, *weights], [*weights, 0]))]
        power += 2
    derivative, total = ScalarFunction.of(series.function, y.dtype), 0
    for weight in weights:
        total = total / y + weight * derivative(y, ()) if weight else total
        derivative = derivative.partial()
    return total * (1 / y) ** (power - n)


def _value(_square: Tensor, y: Tensor, *, name: str, n: int) -> Any:
    series, wide = SERIES[name], y if y.dtype.itemsize >= 4 else y.astype(np.float32)
    if not n:
        value = series.function(y)
        tiny = abs(y) < float(np.finfo(wide.dtype).eps)
        return xp.where(tiny, float(series.coefficient(0)), value / y) if series.odd else value
    reach, terms = _near_zero(series, n, float(np.finfo(wide.dtype).eps))
    t = wide * wide / reach
    return xp.where(t < 1, horner(terms[::-1], t), _far_from_zero(series, wide, n)).astype(y.dtype)


def _next(square: Tensor, y: Tensor, *, name: str, n: int) -> Tensor:
    return Tensor(_of_root(square._node, y._node, name=name, n=n + 1))


_of_root: Any = pointwise("of_root", _value, Pointwise(_next, lambda *_, **__: None, family=True))
# Unlike `stop_gradient` it marks no constant of the user's, so it may be evaluated at other points.
_value_only = pointwise("value_only", lambda x: x, NONE, takes_complex=True)
_valued = pointwise("valued", lambda _, value: value, Pointwise(lambda *_: 1, lambda *_: None), takes_complex=True)


def of_root(name: str, square: Tensor, y: Tensor) -> Tensor:
    """f(y) if the function is even and f(y) / y if it is odd, with derivatives through `square`, which is y²."""
    return Tensor(_of_root(square._node, _value_only(y._node), name=name, n=0))


def valued(x: Tensor, value: Tensor) -> Tensor:
    """The derivatives of `x`, with another way to compute it that may have a wider range or more digits."""
    return Tensor(_valued(x._node, _value_only(value._node)))
