"""Polar coordinates. Derivatives are written in the radius, cosine and sine, so no square overflows or cancels."""

import math
from collections.abc import Sequence
from typing import Any

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.arithmetic import maximum, sign
from autodiff.numpy.declare import General, Pointwise, pointwise
from autodiff.numpy.logic import where
from autodiff.numpy.powers import sqrt
from autodiff.numpy.predicates import isfinite, isinf
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Op
from prims.ir.types import float_limits
from prims.primitives import elementwise as ew

__all__ = ["atan2", "hypot"]


def _radius(x: Tensor, y: Tensor) -> Any:
    # A power of two brings the squares into range without rounding anything.
    eighth, larger = int(float_limits(x.dtype).maxexp) // 8, maximum(abs(x), abs(y))
    limit, step = 2.0 ** (3 * eighth), 2.0 ** (5 * eighth)
    scale = where(larger > limit, 1 / step, where(larger < 1 / limit, step, 1.0))
    return where(isinf(x) | isinf(y), math.inf, sqrt((x * scale) ** 2 + (y * scale) ** 2) / scale)


def _cosine(x: Tensor, y: Tensor) -> Tensor:
    """The cosine of the angle of (x, y). With the operands swapped it is the sine."""
    return apply_pointwise(_direction, x, y)


def _turn(x: Tensor, y: Tensor, dx: Tensor | None, dy: Tensor | None) -> Any:
    """The tangent of the angle of (x, y)."""
    terms = [] if dy is None else [_cosine(x, y) * dy]
    terms += [] if dx is None else [-_cosine(y, x) * dx]
    return sum(terms[1:], terms[0]) / hypot(x, y)


def _direction_jvp(point: Sequence[Tensor], tangents: Sequence[Tensor | None]) -> Any:
    x, y = point
    return -_cosine(y, x) * _turn(x, y, *tangents)


_direction: Op = pointwise(
    "direction_cosine", lambda x, y: where(isinf(x) & isfinite(y), sign(x), x / _radius(x, y)), General(_direction_jvp)
)
_hypot: Op = pointwise("hypot", _radius, Pointwise(_cosine, lambda x, y: _cosine(y, x), steep=lambda: True))
register_rule(ew.atan2, General(lambda yx, tangents: _turn(*yx[::-1], *tangents[::-1])))


@operator
def hypot(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`sqrt(x1**2 + x2**2)` without overflow. It is smooth except at the origin, where its derivatives are NaN."""
    return apply_pointwise(_hypot, x1, x2, floating=True)


@operator
def atan2(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The angle of the point (x2, x1), from -π to π. Its derivatives ignore the cut, and are NaN at the origin."""
    return apply_pointwise(ew.atan2, x1, x2, floating=True)
