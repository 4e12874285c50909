"""Array types: all that a type rule may look at."""

import math
from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import dtypes

Shape = tuple[int, ...]
# A NumPy dtype, or the dtype of a JAX random key, which no primitive computes on.
DType = Any

BOOL = np.dtype(bool)
INT32 = np.dtype(np.int32)


class ArrayType(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * int(self.dtype.itemsize)

    def __str__(self) -> str:
        name = str(self.dtype).replace("float", "f").replace("complex", "c").replace("uint", "u").replace("int", "i")
        return f"{name}[{','.join(map(str, self.shape))}]"


@cache
def is_float(dtype: DType) -> bool:
    """A real one. To ask whether derivatives pass through a value, use `has_tangent`."""
    return bool(jnp.issubdtype(dtype, jnp.floating))


@cache
def is_complex(dtype: DType) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.complexfloating))


@cache
def has_tangent(dtype: DType) -> bool:
    return is_float(dtype) or is_complex(dtype)


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part, whose size tells the precision."""
    return float_limits(dtype).dtype if is_complex(dtype) else dtype


def complex_dtype(dtype: DType) -> DType:
    """The narrowest complex dtype that holds a float or complex one."""
    return np.dtype(np.complex128 if real_dtype(dtype).itemsize > 4 else np.complex64)


def require_real(*given: DType) -> None:
    if any(map(is_complex, given)):
        raise TypeError("it takes no complex numbers; apply it to the real part, the imaginary part or the magnitude")


@cache
def float_limits(dtype: DType) -> Any:
    """`finfo`, for bfloat16 too."""
    return jnp.finfo(dtype)  # type: ignore[no-untyped-call]


def is_integer(dtype: DType) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.integer))


@cache
def is_key(dtype: DType) -> bool:
    return bool(jnp.issubdtype(dtype, dtypes.prng_key))


def without(items: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    """Drop the positions `axes` from a shape."""
    return tuple(item for axis, item in enumerate(items) if axis not in axes)


def replaced(items: tuple[int, ...], axis: int, item: int) -> tuple[int, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def require(condition: bool, message: str) -> None:
    """Type rules state their demands with this; the operator's name and operands are added to the message."""
    if not condition:
        raise ValueError(message)
