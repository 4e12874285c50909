"""Sums of floats narrower than float32 are accumulated in float32 and rounded once: in bfloat16, 256 + 1 is 256."""

from collections.abc import Callable
from typing import Any

import numpy as np

from prims.ir.types import DType, is_float


def is_narrow(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize < 4


def accumulator(dtype: DType) -> DType:
    """The dtype in which values of `dtype` are added up."""
    return np.dtype(np.float32) if is_narrow(dtype) else dtype


def accumulating(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel or a lowering that works in the accumulator's dtype, and gives that of its first operand."""

    def widened(*operands: Any, **params: Any) -> Any:
        if not is_narrow(dtype := operands[0].dtype):
            return function(*operands, **params)
        return function(*[x.astype(accumulator(x.dtype)) for x in operands], **params).astype(dtype)

    return widened
