"""Circular functions and their inverses."""

from autodiff.core.operators import operator
from autodiff.core.promotion import apply_pointwise
from autodiff.core.tensor import Array, ArrayLike
from autodiff.rules.kinds import Pointwise, state_derivative
from prims.primitives import elementwise as ew

__all__ = ["cos", "sin"]


@operator
def sin(x: ArrayLike) -> Array:
    """The sine."""
    return apply_pointwise(ew.sin, x, floating=True)


@operator
def cos(x: ArrayLike) -> Array:
    """The cosine."""
    return apply_pointwise(ew.cos, x, floating=True)


state_derivative(ew.sin, Pointwise(cos))
state_derivative(ew.cos, Pointwise(lambda x: -sin(x)))
