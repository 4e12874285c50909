"""The parts of complex numbers. Each function takes real numbers too."""

import math
from typing import Any

from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise, as_inexact, as_tensor
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.types import is_complex
from prims.primitives import build, complex_numbers, elementwise as ew

__all__ = ["angle", "conj", "imag", "iscomplex", "iscomplexobj", "isreal", "isrealobj", "real"]


@operator
def real(val: ArrayLike) -> Array:
    """The real part."""
    z = as_tensor(val)
    return Tensor(build.real_part(z._node), z._weak)


@operator
def imag(val: ArrayLike) -> Array:
    """The imaginary part."""
    z = as_tensor(val)
    return Tensor(complex_numbers.imag(z._node) if is_complex(z.dtype) else build.zeros(z._node.type), z._weak)


@operator
def conj(x: ArrayLike) -> Array:
    """The complex conjugate."""
    z = as_tensor(x)
    return Tensor(build.conjugate(z._node), z._weak)


@operator
def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The angle from the positive real axis, from -π to π. Its derivatives ignore the cut, and are NaN at 0."""
    z = as_inexact(z)
    radians = apply_pointwise(ew.atan2, imag(z), real(z))
    return radians * (180 / math.pi) if deg else radians


@operator
def iscomplex(x: ArrayLike) -> Array:
    """Whether the imaginary part is not zero."""
    return imag(x) != 0


@operator
def isreal(x: ArrayLike) -> Array:
    """Whether the imaginary part is zero."""
    return imag(x) == 0


def iscomplexobj(x: ArrayLike) -> bool:
    """Whether the dtype is complex."""
    return is_complex(as_tensor(x).dtype)


def isrealobj(x: ArrayLike) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def from_parts(x: Tensor, y: Tensor) -> Tensor:
    """`x + 1j * y`, which keeps infinities and the signs of zeros."""
    return apply_pointwise(complex_numbers.from_parts, x, y)


def squared_magnitude(x: Tensor) -> Any:
    """Unlike `abs`, it is smooth at 0."""
    return real(x) * real(x) + imag(x) * imag(x) if is_complex(x.dtype) else x * x
