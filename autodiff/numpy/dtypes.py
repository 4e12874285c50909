"""Questions about dtypes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autodiff.tracing.arrays import canonical_dtype, weak_example
from autodiff.tracing.tensor import Tensor
from prims.ir.types import DType

__all__ = ["can_cast", "finfo", "iinfo", "isdtype", "issubdtype", "promote_types", "result_type"]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype of an operation on these, by JAX's promotion. Python scalars adopt the precision of the others."""

    def example(item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        return weak_example(item.dtype) if item._weak else item.dtype

    return canonical_dtype(jax.dtypes.result_type(*map(example, arrays_and_dtypes)))


def promote_types(type1: Any, type2: Any) -> DType:
    """`result_type` of two dtypes."""
    return result_type(type1, type2)


def can_cast(from_: Any, to: Any) -> bool:
    """Whether promotion takes `from_` to `to`."""
    return bool(result_type(from_, to) == result_type(to))


def _named(dtype: Any) -> DType:
    """An array stands for its dtype, and `int`, `float` and `complex` for the default ones."""
    if isinstance(dtype, Tensor | jax.Array | np.ndarray):
        return dtype.dtype
    return canonical_dtype(dtype) if dtype is int or dtype is float or dtype is complex else dtype


def finfo(dtype: Any) -> Any:
    """The limits of a float dtype: `eps`, `tiny`, `min`, `max`, `bits`."""
    return jnp.finfo(_named(dtype))  # type: ignore[no-untyped-call]


def iinfo(dtype: Any) -> Any:
    """The limits of an integer dtype: `min`, `max`, `bits`."""
    return jnp.iinfo(_named(dtype))  # type: ignore[no-untyped-call]


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of a kind such as "real floating" or "integral", or of one in a tuple of kinds."""
    return jnp.isdtype(dtype, kind)


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """Whether `arg1` is below `arg2` in NumPy's hierarchy of types, in which bfloat16 counts as floating."""
    return jnp.issubdtype(arg1, arg2)
