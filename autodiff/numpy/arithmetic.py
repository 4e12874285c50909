"""Arithmetic, magnitudes, maxima and minima."""

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.complex_numbers import conj, from_parts, imag, real
from autodiff.numpy.declare import General, Pointwise
from autodiff.numpy.logic import by_cases, not_equal, where
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise, as_tensor, broadcast_all, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Op
from prims.ir.types import BOOL, is_complex
from prims.primitives import elementwise as ew
from prims.primitives.complex_numbers import modulus

__all__ = [
    "abs",
    "add",
    "clip",
    "divide",
    "fabs",
    "fmax",
    "fmin",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "positive",
    "sign",
    "subtract",
]


def _numeric_or_logical(numeric: Op, logical: Op, x1: ArrayLike, x2: ArrayLike) -> Tensor:
    nodes, weak = promote(x1, x2)
    return Tensor((logical if nodes[0].dtype == BOOL else numeric)(*broadcast_all(nodes)), weak)


@operator
def add(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 + x2`."""
    return _numeric_or_logical(ew.add, ew.or_, x1, x2)


@operator
def subtract(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 - x2`."""
    return apply_pointwise(ew.sub, x1, x2)


@operator
def multiply(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 * x2`."""
    return _numeric_or_logical(ew.mul, ew.and_, x1, x2)


@operator
def divide(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 / x2`. No derivative squares the denominator, so none overflows before it must."""
    return apply_pointwise(ew.div, x1, x2, floating=True)


@operator
def negative(x: ArrayLike) -> Array:
    """`-x`."""
    return apply_pointwise(ew.neg, x)


@operator
def positive(x: ArrayLike) -> Array:
    """`+x`."""
    return as_tensor(x)


@operator
def abs(x: ArrayLike) -> Array:
    """The magnitude. Its derivative at 0 is 1, as in JAX, so that `abs(x) ** 4` is right there at every order.

    At a complex 0 it is 0, as in JAX too.
    """
    x = as_tensor(x)
    return x if x.dtype == BOOL else apply_pointwise(modulus if is_complex(x.dtype) else ew.abs_, x)


@operator
def fabs(x: ArrayLike) -> Array:
    """`abs`, as a float."""
    return apply_pointwise(ew.abs_, x, floating=True)


@operator
def sign(x: ArrayLike) -> Array:
    """-1, 0 or 1. Its derivative is 0 everywhere. Of a complex number it is `x / abs(x)`, which has one."""
    x = as_tensor(x)
    if not is_complex(x.dtype):
        return apply_pointwise(ew.sign, x)
    size = by_cases(x == 0, 1, abs(x))
    return from_parts(real(x) / size, imag(x) / size)


@operator
def maximum(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The larger. At a tie each gets half of the derivative."""
    return apply_pointwise(ew.maximum, x1, x2)


@operator
def minimum(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The smaller. At a tie each gets half of the derivative."""
    return apply_pointwise(ew.minimum, x1, x2)


@operator
def fmax(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`maximum`, but a NaN loses to a number."""
    return where(not_equal(x1, x1), x2, where(not_equal(x2, x2), x1, maximum(x1, x2)))


@operator
def fmin(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`minimum`, but a NaN loses to a number."""
    return where(not_equal(x1, x1), x2, where(not_equal(x2, x2), x1, minimum(x1, x2)))


@operator
def clip(a: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """`minimum(maximum(a, min), max)`; a bound may be `None`. At a bound the derivative is shared equally."""
    a = as_tensor(a) if min is None else maximum(a, min)
    return a if max is None else minimum(a, max)


def _winner_takes_it(loses: Callable[[Tensor, Tensor], Any]) -> General:
    def jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor | None]) -> Any:
        shares = [
            where(loses(own, other), 0, tangent * where(own == other, 0.5, 1.0))
            for own, other, tangent in zip(operands, operands[::-1], tangents)
            if tangent is not None
        ]
        return sum(shares[1:], shares[0])

    return General(jvp, steep=False)


register_rule(ew.abs_, Pointwise(lambda x: where(x == 0, 1, sign(x))))
register_rule(modulus, General(lambda z, dz: real(conj(sign(z[0])) * dz[0]), steep=False))
register_rule(ew.maximum, _winner_takes_it(lambda own, other: own < other))
register_rule(ew.minimum, _winner_takes_it(lambda own, other: own > other))
