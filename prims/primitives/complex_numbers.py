"""Primitives that make complex numbers, take them apart, or work on them alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from prims.ir.operators import Primitive
from prims.ir.types import ArrayType, DType, complex_dtype, is_complex, real_dtype, require


def _of_complex(
    name: str, kernel: Callable[..., Any], lower: Callable[..., Any], result: Callable[[DType], DType] = np.dtype
) -> Primitive:
    def infer(z: ArrayType) -> ArrayType:
        require(is_complex(z.dtype), "the operand must be complex")
        return ArrayType(z.shape, result(z.dtype))

    return Primitive(name, infer, pointwise=True, kernel=kernel, lower=lower)


real = _of_complex("real", np.real, lax.real, real_dtype)
imag = _of_complex("imag", np.imag, lax.imag, real_dtype)
modulus = _of_complex("modulus", np.abs, lax.abs, real_dtype)
conj = _of_complex("conj", np.conj, lax.conj)

# Of real numbers, these are made of other primitives.
sinh = _of_complex("complex_sinh", np.sinh, lax.sinh)
cosh = _of_complex("complex_cosh", np.cosh, lax.cosh)
asin = _of_complex("complex_asin", np.arcsin, lax.asin)
acos = _of_complex("complex_acos", np.arccos, lax.acos)
asinh = _of_complex("complex_asinh", np.arcsinh, lax.asinh)
acosh = _of_complex("complex_acosh", np.arccosh, lax.acosh)
atan = _of_complex("complex_atan", np.arctan, lax.atan)
atanh = _of_complex("complex_atanh", np.arctanh, lax.atanh)


def _from_parts_type(x: ArrayType, y: ArrayType) -> ArrayType:
    require(x == y and x.dtype in (np.float32, np.float64), "the parts must be float32 or float64, of one type")
    return ArrayType(x.shape, complex_dtype(x.dtype))


def _from_parts_kernel(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`x + 1j * y` would turn an infinite `y` into NaN, and lose the sign of a zero."""
    return np.stack([x, y], -1).copy("C").view(complex_dtype(x.dtype))[..., 0]


from_parts = Primitive("complex", _from_parts_type, pointwise=True, kernel=_from_parts_kernel, lower=lax.complex)
