"""Powers and roots. Derivatives are falling factorials, and a coefficient that is exactly zero drops its term."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.complex_numbers import iscomplexobj
from autodiff.numpy.creation import astype, ones_like
from autodiff.numpy.declare import General, Pointwise, pointwise
from autodiff.numpy.logic import where
from autodiff.runtime.scalars import GENERAL_FORMS, GeneralForm
from autodiff.tracing.arrays import canonical_dtype
from autodiff.tracing.operators import on_nodes, operator
from autodiff.tracing.promotion import apply_pointwise, as_inexact, as_tensor, broadcast_all, promote
from autodiff.tracing.reading import known_value
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Node
from prims.ir.types import BOOL, has_tangent, is_complex
from prims.primitives import elementwise as ew
from prims.primitives.shape import broadcast, reshape

__all__ = ["cbrt", "float_power", "power", "reciprocal", "rsqrt", "sqrt", "square"]

# Beyond this, repeated squaring loses more digits than `pow` does.
_MOST_FACTORS = 64
# The names of the equations that are square roots, or 2-norms at some order.
ROOTS = frozenset({"sqrt", "half_power", "norm", "hypot", "modulus"})


def _to_fixed_power(x: Tensor, *, exponent: float) -> Any:
    if exponent != int(exponent) or (abs(exponent) > _MOST_FACTORS and has_tangent(x.dtype)):
        return apply_pointwise(ew.pow_, x, exponent)
    if exponent < 0:
        return _to_fixed_power(1 / x, exponent=-exponent)
    if exponent < 2:
        return x if exponent else ones_like(x)
    half = _to_fixed_power(x, exponent=exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _fixed_power(x: Tensor, exponent: float) -> Any:
    if exponent in (0.5, 1):
        return x if exponent == 1 else sqrt(x)
    op = _negative_power if exponent < 0 else _power
    return Tensor(op(x._node, exponent=int(exponent) if exponent == int(exponent) else exponent), x._weak)


def _fixed_power_partial(x: Tensor, *, exponent: float) -> Any:
    return None if exponent == 0 else 1 if exponent == 1 else exponent * _fixed_power(x, exponent - 1)


_power = pointwise(
    "power",
    _to_fixed_power,
    Pointwise(_fixed_power_partial, family=True, steep=lambda exponent: exponent != int(exponent)),
    takes_complex=True,
)
# A negative power has no derivative at 0 to preserve, and dividing the tangent first keeps x^(p-n) from overflowing.
_negative_power = pointwise(
    "negative_power",
    _to_fixed_power,
    General(lambda x, dx, exponent: exponent * _fixed_power(x[0], exponent) * (dx[0] / x[0])),
    takes_complex=True,
)


def _divides_first(x: Tensor, y: Tensor, n: int, moves_from: int | None) -> Any:
    """Whether derivative n + 1 in x divides its tangent by x, as that of a fixed negative power does.

    y has had a tangent since derivative `moves_from`. Before that, a whole y has derivatives that are exactly zero,
    which must meet no overflowing tangent.
    """
    if is_complex(x.dtype):
        return as_tensor(False)
    divisible = (x != 0) & (abs(x) < math.inf)
    if moves_from is not None and n >= moves_from:
        return divisible & (y <= n)
    return divisible & (y < n) & ((y < 0) | (y != apply_pointwise(ew.floor, y)))


def _mixed_partial(x: Tensor, y: Tensor, *, n: int, m: int, moves_from: int | None) -> Any:
    """∂ⁿ/∂xⁿ ∂ᵐ/∂yᵐ of x^y, times what its tangents were divided by. Leibniz's rule on y(y-1)...(y-n+1) and x^(y-n)."""
    # The falling factorial and its derivatives, built factor by factor so that its zeros are exact.
    falling: list[Any] = [ones_like(y)]
    for root in range(n):
        padded = [0, *falling, 0]
        falling = [padded[j + 1] * (y - root) + j * padded[j] for j in range(min(len(falling), m) + 1)]
    lowered = sum(astype(~_divides_first(x, y, k, moves_from), x.dtype) for k in range(n))
    raised, total = apply_pointwise(ew.pow_, x, y - lowered), 0
    for j, coefficient in enumerate(falling):
        term = math.comb(m, j) * coefficient * raised
        if j < m:
            vanishes = raised == 0 if is_complex(x.dtype) else (raised == 0) & (x >= 0)
            term = where(vanishes, 0, term * apply_pointwise(ew.log, x) ** (m - j))
        total = total + where(coefficient == 0, 0, term)
    return total


def _power_jvp(
    operands: Sequence[Tensor], tangents: Sequence[Tensor | None], n: int = 0, m: int = 0, moves_from: int | None = None
) -> Any:
    (x, y), (dx, dy) = operands, tangents
    if moves_from is None and dy is not None:
        moves_from = n
    derivative = partial(apply_pointwise, _power_grad, x, y, moves_from=moves_from)
    terms = [] if dy is None else [derivative(n=n, m=m + 1) * dy]
    if dx is not None:
        # The divisor is a constant, here and in the partial that is multiplied by it.
        divisor = apply_pointwise(ew.stop_gradient, where(_divides_first(x, y, n, moves_from), x, 1))
        terms.append(derivative(n=n + 1, m=m) * (dx / divisor))
    return sum(terms[1:], terms[0])


_power_grad: Any = pointwise("power_grad", _mixed_partial, General(_power_jvp), takes_complex=True)
register_rule(ew.pow_, General(_power_jvp))


def power_times_logarithm(x: Tensor, y: Tensor, m: int) -> Tensor:
    """`x**y * log(x)**m`, with its limit at a zero base."""
    return apply_pointwise(_power_grad, x, y, n=0, m=m, moves_from=None) if m else apply_pointwise(ew.pow_, x, y)


def _integer_power(base: Tensor, exponent: Tensor) -> Any:
    if not exponent._node.level and (known := known_value(exponent)) is not None and np.any(known < 0):
        raise ValueError("integers cannot be raised to negative integer powers; make the base a float")
    # A traced negative exponent cannot raise: the result is the true power, rounded towards zero.
    result = where((exponent < 0) & (abs(base) != 1), 0, ones_like(base))
    for bit in range(8 * exponent.dtype.itemsize):
        result, base = where((exponent >> bit) & 1, result * base, result), base * base
    return result


def _to_any_power(x: Tensor, exponent: Tensor, *, kind: None) -> Any:
    return power(x, exponent)


def _to_any_negative_power(x: Tensor, exponent: Tensor, *, kind: None) -> Any:
    return apply_pointwise(_any_negative_power, x, exponent)


_any_negative_power: Any = pointwise(
    "any_negative_power",
    lambda x, exponent: apply_pointwise(ew.pow_, x, exponent),
    General(lambda x, dx: x[1] * apply_pointwise(_any_negative_power, *x) * (dx[0] / x[0])),
    takes_complex=True,
)


def _is_even_in_a_root(node: Node) -> bool:
    """Such a power is smooth where the root is zero, which shows only while the exponent is known."""
    if node.params["exponent"] % 2:
        return False
    read = list(node.inputs)
    for _ in range(3):
        read += [x for own in read if own.op.pointwise or own.op in (broadcast, reshape) for x in own.inputs]
    return any(x.op.name in ROOTS for x in read)


GENERAL_FORMS[_power] = GeneralForm("exponent", on_nodes(_to_any_power), needs_value=_is_even_in_a_root)
GENERAL_FORMS[_negative_power] = GeneralForm("exponent", on_nodes(_to_any_negative_power))


@operator
def power(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 ** x2`. At a zero base, every derivative that exists is exact: those of `x ** 3.0` past the third are 0."""
    (base, exponent), weak = promote(x1, x2)
    if base.dtype == BOOL:
        return power(astype(Tensor(base), np.int32), x2)
    if (
        isinstance(x2, int | float | np.integer | np.floating)
        and math.isfinite(x2)
        and (has_tangent(base.dtype) or x2 >= 0)
    ):
        return _fixed_power(Tensor(base, weak), x2.item() if isinstance(x2, np.number) else x2)
    base, exponent = broadcast_all([base, exponent])
    return (
        Tensor(ew.pow_(base, exponent), weak)
        if has_tangent(base.dtype)
        else _integer_power(Tensor(base), Tensor(exponent))
    )


@operator
def square(x: ArrayLike) -> Array:
    """`x ** 2`."""
    return power(x, 2)


@operator
def sqrt(x: ArrayLike) -> Array:
    """The square root. At 0 its derivative is infinite."""
    return apply_pointwise(ew.sqrt, x, floating=True)


register_rule(ew.sqrt, General(lambda x, dx: dx[0] / (2 * sqrt(x[0]))))


@operator
def rsqrt(x: ArrayLike) -> Array:
    """`1 / sqrt(x)`."""
    return 1 / sqrt(x)


@operator
def cbrt(x: ArrayLike) -> Array:
    """The real cube root. At 0 its derivative is infinite."""
    return apply_pointwise(ew.cbrt, x, floating=True)


register_rule(ew.cbrt, General(lambda x, dx: dx[0] / (3 * cbrt(x[0]) ** 2)))


@operator
def reciprocal(x: ArrayLike) -> Array:
    """`1 / x`. Integers give floats."""
    return 1 / as_inexact(x)


@operator
def float_power(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`power`, in the widest float that is enabled."""
    return power(astype(x1, canonical_dtype(complex if iscomplexobj(x1) else float)), x2)


# The product is accurate near ±1, but its derivative would cancel near 0.
_one_minus_square = pointwise(
    "one_minus_square", lambda x: (1 - x) * (1 + x), Pointwise(lambda x: -2 * x), takes_complex=True
)


def one_minus_square(x: Tensor) -> Tensor:
    return apply_pointwise(_one_minus_square, x)
