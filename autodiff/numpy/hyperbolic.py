"""Hyperbolic functions and their inverses. `tanh` is beside `sigmoid`."""

from typing import Any

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.declare import General, Pointwise, pointwise, real_or_complex
from autodiff.numpy.exponential import exp, expm1, log, log1p
from autodiff.numpy.logic import where
from autodiff.numpy.polar import hypot
from autodiff.numpy.powers import one_minus_square, sqrt
from autodiff.numpy.rounding import copysign
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Op
from prims.primitives import complex_numbers

__all__ = ["acosh", "asinh", "atanh", "cosh", "logit", "sinh"]


def _halves(x: Tensor) -> tuple[Any, Any]:
    """exp(|x|) / 2 and exp(-|x|) / 2."""
    root = exp(0.5 * abs(x))
    rising = 0.5 * root * root
    return rising, 0.25 / rising


def _sinh_value(x: Tensor) -> Any:
    (rising, falling), excess = _halves(x), expm1(abs(x))
    return copysign(where(abs(x) < 1, 0.5 * (excess + excess / (excess + 1)), rising - falling), x)


def _cosh_value(x: Tensor) -> Any:
    rising, falling = _halves(x)
    return rising + falling


def _asinh_value(x: Tensor) -> Any:
    size = abs(x)
    near = log1p(size + size * size / (1 + sqrt(1 + size * size)))
    return copysign(where(size < 2, near, log(size) + log1p(sqrt(1 + size**-2))), x)


def _root_of_square_less_one(x: Tensor) -> Any:
    return sqrt(x - 1) * sqrt(x + 1)


def _acosh_value(x: Tensor) -> Any:
    return where(x < 2, log1p((x - 1) + _root_of_square_less_one(x)), log(x) + log1p(sqrt(1 - x**-2)))


def _logit_value(p: Tensor) -> Any:
    return where(abs(p - 0.5) < 0.25, 2 * atanh(2 * p - 1), log(p / (1 - p)))


_sinh: Op = pointwise("sinh", _sinh_value, Pointwise(lambda x: apply_pointwise(_cosh, x)))
_cosh: Op = pointwise("cosh", _cosh_value, Pointwise(lambda x: apply_pointwise(_sinh, x)))
_asinh = pointwise("asinh", _asinh_value, General(lambda x, dx: dx[0] / hypot(x[0], 1)))
_acosh = pointwise("acosh", _acosh_value, General(lambda x, dx: dx[0] / _root_of_square_less_one(x[0])))
_atanh = pointwise(
    "atanh", lambda x: 0.5 * (log1p(x) - log1p(-x)), General(lambda x, dx: dx[0] / one_minus_square(x[0]))
)
_logit = pointwise("logit", _logit_value, General(lambda p, dp: dp[0] / (p[0] * (1 - p[0]))))


@operator
def sinh(x: ArrayLike) -> Array:
    """The hyperbolic sine."""
    return real_or_complex(_sinh, complex_numbers.sinh, x)


@operator
def cosh(x: ArrayLike) -> Array:
    """The hyperbolic cosine."""
    return real_or_complex(_cosh, complex_numbers.cosh, x)


@operator
def asinh(x: ArrayLike) -> Array:
    """The inverse hyperbolic sine. No derivative squares `x`, so none overflows."""
    return real_or_complex(_asinh, complex_numbers.asinh, x)


@operator
def acosh(x: ArrayLike) -> Array:
    """The inverse hyperbolic cosine. At 1 its derivative is infinite; none overflows for large `x`."""
    return real_or_complex(_acosh, complex_numbers.acosh, x)


@operator
def atanh(x: ArrayLike) -> Array:
    """The inverse hyperbolic tangent."""
    return real_or_complex(_atanh, complex_numbers.atanh, x)


@operator
def logit(x: ArrayLike) -> Array:
    """`log(x / (1 - x))`, the inverse of `sigmoid`."""
    return apply_pointwise(_logit, x, floating=True)


register_rule(complex_numbers.sinh, Pointwise(cosh))
register_rule(complex_numbers.cosh, Pointwise(sinh))
# On a branch cut, these are the slopes on the side that the value is on. A square root could take the other.
register_rule(complex_numbers.asinh, General(lambda z, dz: dz[0] / cosh(asinh(z[0]))))
register_rule(complex_numbers.acosh, General(lambda z, dz: dz[0] / sinh(acosh(z[0]))))
register_rule(complex_numbers.atanh, General(lambda z, dz: dz[0] / one_minus_square(z[0])))
