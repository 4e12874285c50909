"""Binary exponents, by which sizes can be multiplied without overflow.

They are whole numbers in the dtype of the floats, since XLA compiles a reduction of integers six times as slowly.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from prims.ir.operators import Primitive
from prims.ir.recomputing import computed_once
from prims.ir.types import INT32, ArrayType, float_limits, is_float, require

# Far below any sum of true exponents, and far from where float32 skips whole numbers.
OF_ZERO = -(2**20)


def _exponent_type(x: ArrayType) -> ArrayType:
    require(is_float(x.dtype) and x.dtype.itemsize >= 4, "the operand must be float32 or float64")
    return x


def _exponent_kernel(x: np.ndarray) -> np.ndarray:
    found = np.where(np.isfinite(x), np.maximum(np.frexp(x)[1], float_limits(x.dtype).minexp), 0)
    return np.where(x == 0, OF_ZERO, found).astype(x.dtype)


def _lower_exponent(x: Any) -> Any:
    info = float_limits(x.dtype)
    field = (lax.bitcast_convert_type(lax.abs(x), f"int{info.bits}") >> info.nmant).astype(x.dtype)
    found = jnp.where(x == 0, OF_ZERO, jnp.where(field == 2**info.nexp - 1, 0, field + info.minexp))
    # Inside the reductions that read them, these bit operations would be compiled again for each.
    return computed_once(found)


# The least e with |x| < 2ᵉ, where subnormal numbers count alike. It is `OF_ZERO` for 0, and 0 for infinity and NaN.
exponent = Primitive("exponent", _exponent_type, pointwise=True, kernel=_exponent_kernel, lower=_lower_exponent)


def _times_power_type(x: ArrayType, power: ArrayType) -> ArrayType:
    require(power == _exponent_type(x), "the power must have the shape and dtype of the numbers")
    return x


def _lower_times_power(x: Any, power: Any) -> Any:
    info = float_limits(x.dtype)
    power = jnp.clip(power, 2 * info.minexp, 2 * (info.maxexp - 1)).astype(f"int{info.bits}")
    # Half of any power that leads from one normal number to another is in range itself.
    for part in (power >> 1, (power + 1) >> 1):
        x = x * lax.bitcast_convert_type((part + info.maxexp - 1) << info.nmant, x.dtype)
    return x


# x · 2ᵉ, which is exact within the normal numbers.
times_power_of_two = Primitive(
    "times_power_of_two",
    _times_power_type,
    pointwise=True,
    kernel=lambda x, power: np.ldexp(x, power.astype(INT32)),
    lower=_lower_times_power,
)
