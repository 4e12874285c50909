"""Trigonometric functions and their inverses."""

import math
from typing import Any

import numpy as np

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.declare import General, Pointwise, pointwise, real_or_complex
from autodiff.numpy.families import family, horner
from autodiff.numpy.logic import where
from autodiff.numpy.polar import atan2
from autodiff.numpy.powers import one_minus_square, sqrt
from autodiff.numpy.rounding import rint
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise, as_float, as_tensor
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.types import is_complex
from prims.primitives import complex_numbers, elementwise as ew

__all__ = ["acos", "asin", "atan", "cos", "deg2rad", "rad2deg", "sin", "sinc", "tan"]


@operator
def sin(x: ArrayLike) -> Array:
    """The sine."""
    return apply_pointwise(ew.sin, x, floating=True)


@operator
def cos(x: ArrayLike) -> Array:
    """The cosine."""
    return apply_pointwise(ew.cos, x, floating=True)


@operator
def tan(x: ArrayLike) -> Array:
    """The tangent."""
    return apply_pointwise(ew.tan, x, floating=True)


register_rule(ew.sin, Pointwise(cos))
register_rule(ew.cos, Pointwise(lambda x: -sin(x)))
register_rule(ew.tan, Pointwise(lambda x: 1 + tan(x) ** 2))


def _other_leg(x: Tensor) -> Any:
    return sqrt(one_minus_square(x))


_asin = pointwise("asin", lambda x: atan2(x, _other_leg(x)), General(lambda x, dx: dx[0] / _other_leg(x[0])))
_acos = pointwise("acos", lambda x: atan2(_other_leg(x), x), General(lambda x, dx: -dx[0] / _other_leg(x[0])))


@operator
def asin(x: ArrayLike) -> Array:
    """The inverse sine. At ±1 its derivative is infinite."""
    return real_or_complex(_asin, complex_numbers.asin, x)


@operator
def acos(x: ArrayLike) -> Array:
    """The inverse cosine. At ±1 its derivative is infinite."""
    return real_or_complex(_acos, complex_numbers.acos, x)


@operator
def atan(x: ArrayLike) -> Array:
    """The inverse tangent. No derivative squares `x`, so none overflows."""
    x = as_tensor(x)
    return apply_pointwise(complex_numbers.atan, x) if is_complex(x.dtype) else atan2(x, 1)


# On a branch cut, these are the slopes on the side that the value is on. A square root could take the other.
register_rule(complex_numbers.asin, General(lambda z, dz: dz[0] / cos(asin(z[0]))))
register_rule(complex_numbers.acos, General(lambda z, dz: -dz[0] / sin(acos(z[0]))))
register_rule(complex_numbers.atan, General(lambda z, dz: dz[0] / one_minus_square(1j * z[0])))


@operator
def deg2rad(x: ArrayLike) -> Array:
    """Degrees in radians."""
    return as_float(x) * (math.pi / 180)


@operator
def rad2deg(x: ArrayLike) -> Array:
    """Radians in degrees."""
    return as_float(x) * (180 / math.pi)


def sin_cos_pi(x: Tensor) -> tuple[Any, Any]:
    """sin(πx) and cos(πx), with exact zeros and at full accuracy for large x."""
    if is_complex(x.dtype):
        return sin(math.pi * x), cos(math.pi * x)
    whole = rint(x)
    rest, sign = x - whole, where(2 * rint(whole / 2) == whole, 1.0, -1.0)
    return sign * sin(math.pi * rest), sign * sin(math.pi * (0.5 - abs(rest)))


def _sinc_derivative(x: Tensor, n: int) -> Any:
    # With f = sin(u) / u, Leibniz's rule on u·f gives each derivative from the one before.
    u, (sine, cosine) = math.pi * x, sin_cos_pi(x)
    far = sine / u
    for k in range(1, n + 1):
        far = ((sine, cosine, -sine, -cosine)[k % 4] - k * far) / u
    # That multiplies errors by n! / uⁿ, which passes 1 at about this radius. Within it, the series is summed.
    radius, negligible = 1 + n / math.e, float(np.finfo(x.dtype).eps) / 8
    coefficients, power = [], n % 2
    while (size := radius**power / math.factorial(power)) > negligible:
        coefficients.append((-1) ** ((power + n) // 2) * size / (power + n + 1))
        power += 2
    t = x * (math.pi / radius)
    near = horner(coefficients[::-1], t * t)
    return math.pi**n * where(abs(t) < 1, near * t if n % 2 else near, far)


_sinc = family("sinc", _sinc_derivative, takes_complex=True)


@operator
def sinc(x: ArrayLike) -> Array:
    """`sin(πx) / (πx)`, and 1 at 0. Every derivative is accurate at 0 and near it."""
    return _sinc(x, 0)
