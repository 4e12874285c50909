"""Rounding, remainders and other functions with jumps. A jump adds nothing to a derivative."""

import math
from operator import index
from typing import Any

import numpy as np

from autodiff.derivatives.rule import NONE, register_rule
from autodiff.numpy.complex_numbers import from_parts, imag, iscomplexobj, real
from autodiff.numpy.creation import astype, zeros_like
from autodiff.numpy.declare import Pointwise, pointwise
from autodiff.numpy.logic import where
from autodiff.numpy.predicates import isfinite, isnan, signbit
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise, as_float, as_tensor, broadcast_all, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Op
from prims.ir.types import BOOL, INT32, float_limits, has_tangent, is_complex, is_float
from prims.primitives import build, elementwise as ew

__all__ = [
    "ceil",
    "copysign",
    "divmod",
    "floor",
    "floor_divide",
    "fmod",
    "heaviside",
    "nan_to_num",
    "nextafter",
    "remainder",
    "rint",
    "round",
    "trunc",
]


@operator
def floor(x: ArrayLike) -> Array:
    """The largest whole number not above `x`, in its dtype. Its derivative is 0 everywhere."""
    return apply_pointwise(ew.floor, x) if has_tangent((x := as_tensor(x)).dtype) else x


@operator
def ceil(x: ArrayLike) -> Array:
    """The smallest whole number not below `x`, in its dtype. Its derivative is 0 everywhere."""
    return -floor(-x) if has_tangent((x := as_tensor(x)).dtype) else x


@operator
def trunc(x: ArrayLike) -> Array:
    """`x` rounded towards zero, in its dtype. Its derivative is 0 everywhere."""
    return where((x := as_tensor(x)) < 0, ceil(x), floor(x))


@operator
def rint(x: ArrayLike) -> Array:
    """The nearest whole number, as a float; halves go to the even one. Its derivative is 0 everywhere."""
    return from_parts(rint(real(x)), rint(imag(x))) if iscomplexobj(x) else apply_pointwise(ew.round_, x, floating=True)


def _to_decimals(x: Tensor, *, decimals: int) -> Any:
    if not is_float(x.dtype):
        if (step := 10**-decimals) > np.iinfo(x.dtype).max:
            return zeros_like(x)
        steps, rest = divmod(x, step)
        return (steps + ((rest > step // 2) | ((rest == step // 2) & (steps & 1 == 1)))) * step
    if abs(decimals) > math.log10(float_limits(x.dtype).max):
        return x if decimals > 0 else where(isfinite(x), 0, x)
    # XLA divides by a constant by multiplying with its reciprocal, and 3 * 0.1 is not 0.3. So the scale is not one.
    scale = where(isnan(x), x, 10.0 ** abs(decimals))
    return rint(x / scale) * scale if decimals < 0 else where(isfinite(x * scale), rint(x * scale) / scale, x)


_round = pointwise("round_decimals", _to_decimals, NONE)


@operator
def round(a: ArrayLike, decimals: int = 0) -> Array:
    """`a` rounded to `decimals` places, in its dtype; halves go to even. Its derivative is 0 everywhere."""
    a, decimals = as_tensor(a), index(decimals)
    if is_complex(a.dtype):
        return from_parts(round(real(a), decimals), round(imag(a), decimals))
    if a.dtype == BOOL or (decimals >= 0 and not is_float(a.dtype)):
        return a
    return apply_pointwise(_round, a, decimals=decimals) if decimals else rint(a)


def _on_numbers(op: Op, x1: ArrayLike, x2: ArrayLike) -> Tensor:
    nodes, weak = promote(x1, x2)
    return Tensor(op(*broadcast_all([build.convert(x, INT32) if x.dtype == BOOL else x for x in nodes])), weak)


def _truncated_quotient(x: Tensor, y: Tensor) -> Any:
    # From the exact remainder: x / y may round up to a whole number that it does not reach.
    return rint((x - fmod(x, y)) / y) if is_float(x.dtype) else apply_pointwise(ew.quotient, x, y)


def _signs_differ(rest: Tensor, y: Tensor) -> Any:
    return (rest != 0) & ((rest < 0) != (y < 0))


def _floored_quotient(x: Tensor, y: Tensor) -> Any:
    quotient = _truncated_quotient(x, y) - astype(_signs_differ(fmod(x, y), y), x.dtype)
    return where(y == 0, x / y, quotient) if is_float(x.dtype) else quotient


def _floored_remainder(x: Tensor, y: Tensor) -> Any:
    rest = fmod(x, y)
    rest = where(_signs_differ(rest, y), rest + y, rest)
    return copysign(rest, y) if is_float(x.dtype) else rest


_floor_divide: Op = pointwise("floor_divide", _floored_quotient, NONE)
_remainder: Op = pointwise(
    "remainder", _floored_remainder, Pointwise(lambda x, y: 1, lambda x, y: -_on_numbers(_floor_divide, x, y))
)
register_rule(ew.rem, Pointwise(lambda x, y: 1, lambda x, y: -_truncated_quotient(x, y)))


@operator
def floor_divide(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 // x2`. An integer divided by zero gives 0. Its derivative is 0 everywhere."""
    return _on_numbers(_floor_divide, x1, x2)


@operator
def remainder(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 % x2`, with the sign of `x2`. Its partials are 1 and `-(x1 // x2)`, at the jumps too."""
    return _on_numbers(_remainder, x1, x2)


@operator
def fmod(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The remainder with the sign of `x1`. Its partials are 1 and `-trunc(x1 / x2)`, at the jumps too."""
    return _on_numbers(ew.rem, x1, x2)


@operator
def divmod(x1: ArrayLike, x2: ArrayLike) -> tuple[Array, Array]:
    """`(x1 // x2, x1 % x2)`."""
    return floor_divide(x1, x2), remainder(x1, x2)


@operator
def copysign(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The magnitude of `x1` with the sign of `x2`. At `x1 = 0` the derivative is that on the side of its sign bit."""
    (first, second), weak = promote(x1, x2, floating=True)
    x = Tensor(first, weak)
    return where(signbit(x) == signbit(Tensor(second)), x, -x)


@operator
def heaviside(x1: ArrayLike, x2: ArrayLike) -> Array:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero. Its derivative in `x1` is 0."""
    x1 = as_tensor(x1)
    return where(isnan(x1), math.nan, as_float(where(x1 == 0, x2, astype(x1 > 0, x1.dtype))))


@operator
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """`x` with NaN and the infinities replaced, the latter by the extreme floats unless values are given.

    Whatever produced a replaced entry reaches no derivative. `copy` has no effect: arrays are immutable.
    """
    x = result = as_tensor(x)
    if is_complex(x.dtype):
        return from_parts(*[nan_to_num(part(x), copy, nan, posinf, neginf) for part in (real, imag)])
    if is_float(x.dtype):
        largest = float(float_limits(x.dtype).max)
        for found, replacement in (
            (isnan(x), nan),
            (x == math.inf, largest if posinf is None else posinf),
            (x == -math.inf, -largest if neginf is None else neginf),
        ):
            result = where(found, astype(replacement, x.dtype), result)
    return result


register_rule(ew.nextafter, Pointwise(lambda x, towards: 1, lambda x, towards: None))


@operator
def nextafter(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The float next to `x1` in the direction of `x2`. Its derivative is that of `x1`."""
    return apply_pointwise(ew.nextafter, x1, x2, floating=True)
