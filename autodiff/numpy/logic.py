"""Comparisons, logic, bits and `where`."""

from typing import Any

from autodiff.derivatives import masks
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise, as_node, broadcast_all, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from autodiff.tracing.traces import state
from prims.ir.types import BOOL
from prims.primitives import build, elementwise as ew

__all__ = [
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "equal",
    "greater",
    "greater_equal",
    "invert",
    "left_shift",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
    "right_shift",
    "where",
]


def truth(x: ArrayLike) -> Tensor:
    return Tensor(build.convert(as_node(x), BOOL))


@operator
def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike) -> Array:
    """`x` where the condition holds, else `y`. A NaN or an infinity in the other branch reaches no derivative."""
    if state.in_rule:
        return by_cases(condition, x, y)
    branches, weak = promote(x, y)
    return Tensor(ew.select(*broadcast_all([truth(condition)._node, *branches])), weak)


def by_cases(condition: ArrayLike, x: ArrayLike, y: ArrayLike) -> Any:
    """`where` for a function that is defined piece by piece. It hides no missing data, so its mask is incidental."""
    branches, weak = promote(x, y)
    holds, *branches = broadcast_all([truth(condition)._node, *branches])
    return Tensor(ew.select(masks.incidental(holds), *branches), weak)


@operator
def equal(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 == x2`."""
    return apply_pointwise(ew.eq, x1, x2)


@operator
def not_equal(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 != x2`."""
    return apply_pointwise(ew.ne, x1, x2)


@operator
def less(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 < x2`."""
    return apply_pointwise(ew.lt, x1, x2)


@operator
def less_equal(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 <= x2`."""
    return apply_pointwise(ew.le, x1, x2)


@operator
def greater(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 > x2`."""
    return apply_pointwise(ew.lt, x2, x1)


@operator
def greater_equal(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 >= x2`."""
    return apply_pointwise(ew.le, x2, x1)


@operator
def logical_and(x1: ArrayLike, x2: ArrayLike) -> Array:
    """Whether both are true."""
    return apply_pointwise(ew.and_, truth(x1), truth(x2))


@operator
def logical_or(x1: ArrayLike, x2: ArrayLike) -> Array:
    """Whether either is true."""
    return apply_pointwise(ew.or_, truth(x1), truth(x2))


@operator
def logical_xor(x1: ArrayLike, x2: ArrayLike) -> Array:
    """Whether exactly one is true."""
    return apply_pointwise(ew.xor, truth(x1), truth(x2))


@operator
def logical_not(x: ArrayLike) -> Array:
    """Whether `x` is false."""
    return apply_pointwise(ew.not_, truth(x))


@operator
def bitwise_and(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 & x2`."""
    return apply_pointwise(ew.and_, x1, x2)


@operator
def bitwise_or(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 | x2`."""
    return apply_pointwise(ew.or_, x1, x2)


@operator
def bitwise_xor(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 ^ x2`."""
    return apply_pointwise(ew.xor, x1, x2)


@operator
def invert(x: ArrayLike) -> Array:
    """`~x`."""
    return apply_pointwise(ew.not_, x)


@operator
def left_shift(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 << x2`."""
    return apply_pointwise(ew.shift_left, x1, x2)


@operator
def right_shift(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 >> x2`."""
    return apply_pointwise(ew.shift_right, x1, x2)
