"""Primitives without operands."""

from typing import Any

import numpy as np
from jax import lax

from prims.ir.axes import AxisMap
from prims.ir.graph import Node
from prims.ir.operators import Primitive
from prims.ir.types import ArrayType, DType


class Literal:
    """An array inside a program. Literals compare by dtype and bits, so 0.0 is not -0.0 and NaN equals itself."""

    __slots__ = ("_key", "array")

    def __init__(self, array: np.ndarray) -> None:
        self._key = (array.dtype, array.shape, array.tobytes())
        self.array = np.frombuffer(self._key[2], array.dtype).reshape(array.shape)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self._key == other._key

    def __str__(self) -> str:
        return " ".join(np.array2string(self.array, threshold=8).split()) if self.array.ndim else str(self.array)


constant = Primitive(
    "constant",
    lambda *, value: ArrayType(value.array.shape, value.array.dtype),
    kernel=lambda *, value: value.array,
    lower=lambda *, value: value.array,
)

iota = Primitive(
    "iota",
    lambda *, size, dtype: ArrayType((size,), dtype),
    axes=lambda **_: AxisMap((), (None,)),
    kernel=lambda *, size, dtype: np.arange(size).astype(dtype),
    lower=lambda *, size, dtype: lax.iota(dtype, size),
)


def literal(value: Any, dtype: DType = None) -> Node:
    return constant(value=Literal(np.asarray(value, dtype)))
