"""Declaring a function of one variable together with all of its derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.numpy.creation import astype
from autodiff.numpy.declare import Pointwise, pointwise
from autodiff.tracing.promotion import apply_pointwise
from autodiff.tracing.tensor import ArrayLike, Tensor


def family(
    name: str, formula: Callable[[Tensor, int], Any], *, takes_complex: bool = False
) -> Callable[[ArrayLike, int], Tensor]:
    """The operator `name[n]`, whose value is `formula(x, n)` and whose derivative is `name[n + 1]`."""

    def value(x: Tensor, *, n: int) -> Any:
        # The coefficients of high orders do not fit half precision.
        return formula(x, n) if x.dtype.itemsize >= 4 else astype(formula(astype(x, np.float32), n), x.dtype)

    def member(x: ArrayLike, n: int) -> Tensor:
        return apply_pointwise(op, x, floating=True, n=n)

    op = pointwise(name, value, Pointwise(lambda x, n: member(x, n + 1), family=True), takes_complex=takes_complex)
    return member


def horner(coefficients: Sequence[Any], x: Tensor) -> Any:
    """The polynomial with these coefficients, the highest power's first."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total
