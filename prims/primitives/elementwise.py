"""Primitives that work entry by entry, on operands of one shape and dtype."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special as jax_special
from scipy import special

from prims.ir.operators import Primitive
from prims.ir.recomputing import computed_once
from prims.ir.types import (
    BOOL,
    ArrayType,
    DType,
    float_limits,
    has_tangent,
    is_complex,
    is_float,
    is_integer,
    require,
    require_real,
)

_KINDS: dict[str, Callable[[DType], bool]] = {
    "any": lambda _: True,
    "ordered": lambda dtype: not is_complex(dtype),
    "float": is_float,
    "float or complex": has_tangent,
    "integer": is_integer,
    "numeric": lambda dtype: has_tangent(dtype) or is_integer(dtype),
    "numeric and real": lambda dtype: is_float(dtype) or is_integer(dtype),
    "integer or boolean": lambda dtype: is_integer(dtype) or dtype == BOOL,
}


def _pointwise(
    name: str,
    kind: str,
    kernel: Callable[..., Any],
    lower: Callable[..., Any],
    *,
    result: DType = None,
    commutative: bool = False,
) -> Primitive:
    accepts = _KINDS[kind]

    def infer(first: ArrayType, *others: ArrayType, **_: Any) -> ArrayType:
        for other in others:
            require(other == first, "operands must have one shape and dtype")
        if not accepts(first.dtype):
            require_real(first.dtype)
            raise TypeError(f"operands must be {kind}")
        return first if result is None else ArrayType(first.shape, result)

    return Primitive(name, infer, pointwise=True, commutative=commutative, kernel=kernel, lower=lower)


def opaque_to_xla(x: Any) -> Any:
    """The same floats, through a rounding that changes nothing. XLA matches no pattern across it."""
    if is_complex(x.dtype):
        return lax.complex(opaque_to_xla(lax.real(x)), opaque_to_xla(lax.imag(x)))
    info = float_limits(x.dtype)
    return lax.reduce_precision(x, info.nexp, info.nmant)


def _lower_div(x: Any, y: Any) -> Any:
    """XLA would turn (a / b) / c into a / (b * c), which overflows."""
    return opaque_to_xla(lax.div(x, y))


def with_signed_zeros(extreme: np.ufunc, apply: Callable[..., Any], *operands: Any) -> Any:
    """`apply(extreme, *operands)`, where -0 is less than 0, as in XLA. NumPy gives whichever zero it meets first."""
    result = apply(extreme, *operands)
    if not is_float(result.dtype) or np.all(result):
        return result
    # The largest sign is that of the largest value, and the smallest that of the smallest.
    signs = apply(extreme, *[np.copysign(np.ones_like(x), x) for x in operands])
    return np.where(result == 0, np.copysign(result, signs), result)


def _extreme_kernel(extreme: np.ufunc) -> Callable[..., Any]:
    return partial(with_signed_zeros, extreme, np.ufunc.__call__)


neg = _pointwise("neg", "numeric", np.negative, lax.neg)
add = _pointwise("add", "numeric", np.add, lax.add, commutative=True)
sub = _pointwise("sub", "numeric", np.subtract, lax.sub)
mul = _pointwise("mul", "numeric", np.multiply, lax.mul, commutative=True)
div = _pointwise("div", "float or complex", np.divide, _lower_div)
pow_ = _pointwise("pow", "float or complex", np.power, lax.pow)
abs_ = _pointwise("abs", "numeric and real", np.abs, jnp.abs)
sign = _pointwise("sign", "numeric and real", lambda x: np.where(x == 0, x, np.sign(x)), lax.sign)
maximum = _pointwise("max", "ordered", _extreme_kernel(np.maximum), lax.max)
minimum = _pointwise("min", "ordered", _extreme_kernel(np.minimum), lax.min)
floor = _pointwise("floor", "float", np.floor, lax.floor)
round_ = _pointwise("round", "float", np.rint, jnp.rint)
signbit = _pointwise("signbit", "float", np.signbit, jnp.signbit, result=BOOL)

sqrt = _pointwise("sqrt", "float or complex", np.sqrt, lax.sqrt)
cbrt = _pointwise("cbrt", "float", np.cbrt, lax.cbrt)
exp = _pointwise("exp", "float or complex", np.exp, lax.exp)
expm1 = _pointwise("expm1", "float or complex", np.expm1, lax.expm1)
log = _pointwise("log", "float or complex", np.log, lax.log)
log1p = _pointwise("log1p", "float or complex", np.log1p, lax.log1p)
sin = _pointwise("sin", "float or complex", np.sin, lax.sin)
cos = _pointwise("cos", "float or complex", np.cos, lax.cos)
tan = _pointwise("tan", "float or complex", np.tan, lax.tan)
tanh = _pointwise("tanh", "float or complex", np.tanh, lax.tanh)
atan2 = _pointwise("atan2", "float", np.arctan2, lax.atan2)
erf = _pointwise("erf", "float", special.erf, lax.erf)
erfc = _pointwise("erfc", "float", special.erfc, lax.erfc)
lgamma = _pointwise("lgamma", "float", lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)), lax.lgamma)
ndtri = _pointwise("ndtri", "float", special.ndtri, jax_special.ndtri)
nextafter = _pointwise("nextafter", "float", np.nextafter, lax.nextafter)

eq = _pointwise("eq", "any", np.equal, lax.eq, result=BOOL, commutative=True)
ne = _pointwise("ne", "any", np.not_equal, lax.ne, result=BOOL, commutative=True)
lt = _pointwise("lt", "ordered", np.less, lax.lt, result=BOOL)
le = _pointwise("le", "ordered", np.less_equal, lax.le, result=BOOL)

not_ = _pointwise("not", "integer or boolean", np.invert, lax.bitwise_not)
and_ = _pointwise("and", "integer or boolean", np.bitwise_and, lax.bitwise_and, commutative=True)
or_ = _pointwise("or", "integer or boolean", np.bitwise_or, lax.bitwise_or, commutative=True)
xor = _pointwise("xor", "integer or boolean", np.bitwise_xor, lax.bitwise_xor, commutative=True)
shift_left = _pointwise("shift_left", "integer", np.left_shift, lax.shift_left)
shift_right = _pointwise("shift_right", "integer", np.right_shift, jnp.right_shift)


def _nonzero(divisor: Any) -> Any:
    """XLA's compiler dies when it folds an integer division by zero."""
    return jnp.where(divisor == 0, 1, divisor) if is_integer(divisor.dtype) else divisor


# Both round towards zero. As in NumPy, an integer divided by zero gives zero.
rem = _pointwise("rem", "numeric and real", np.fmod, lambda x, y: lax.rem(x, _nonzero(y)))
quotient = _pointwise(
    "quotient",
    "integer",
    lambda x, y: (x - np.fmod(x, y)) // y,
    lambda x, y: lax.select(y == 0, jnp.zeros_like(x), lax.div(x, _nonzero(y))),
)


def _lower_gcd(x: Any, y: Any) -> Any:
    def step(pair: tuple[Any, Any]) -> tuple[Any, Any]:
        a, b = pair
        return jnp.where(b == 0, a, b), jnp.where(b == 0, b, lax.rem(a, _nonzero(b)))

    # Unsigned, the smallest integer has a magnitude like any other, so the loop ends.
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    start = step((jnp.abs(x).astype(unsigned), jnp.abs(y).astype(unsigned)))
    return lax.while_loop(lambda pair: jnp.any(pair[1] != 0), step, start)[0].astype(x.dtype)


gcd = _pointwise("gcd", "integer", np.gcd, _lower_gcd, commutative=True)

stop_gradient = _pointwise("stop_gradient", "any", lambda x: x, lax.stop_gradient)
# The identity. XLA computes its operand once, and not again inside each equation that reads it.
once = _pointwise("once", "float", lambda x: x, computed_once)


def _select_type(condition: ArrayType, chosen: ArrayType, other: ArrayType) -> ArrayType:
    require(condition == ArrayType(chosen.shape, BOOL), "the condition must be boolean, in the shape of the branches")
    require(chosen == other, "the branches must have one shape and dtype")
    return chosen


select = Primitive("select", _select_type, pointwise=True, kernel=np.where, lower=lax.select)


def _convert_kernel(x: np.ndarray, *, dtype: DType) -> Any:
    """As in XLA, a float beyond the range of an integer type gives the nearest integer, and NaN gives 0."""
    if not (is_float(x.dtype) and is_integer(dtype)):
        return x.astype(dtype)
    wide, limits = x.astype(np.float64), np.iinfo(dtype)
    low, high = wide <= float(limits.min), wide >= float(limits.max)
    inside = np.where(low | high | np.isnan(wide), 0, wide).astype(dtype)
    return np.select([low, high], [dtype.type(limits.min), dtype.type(limits.max)], inside)


def _convert_type(x: ArrayType, *, dtype: DType) -> ArrayType:
    require(is_complex(dtype) or not is_complex(x.dtype), "a conversion must not drop an imaginary part")
    return ArrayType(x.shape, dtype)


convert = Primitive(
    "convert",
    _convert_type,
    pointwise=True,
    kernel=_convert_kernel,
    lower=lambda x, *, dtype: lax.convert_element_type(x, dtype),
)
