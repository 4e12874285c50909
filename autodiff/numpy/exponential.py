"""Exponentials and logarithms."""

from autodiff.core.operators import operator
from autodiff.core.promotion import apply_pointwise
from autodiff.core.tensor import Array, ArrayLike
from autodiff.rules.kinds import General, Pointwise, state_derivative
from prims.primitives import elementwise as ew

__all__ = ["exp", "log"]


@operator
def exp(x: ArrayLike) -> Array:
    """e to the power `x`."""
    return apply_pointwise(ew.exp, x, floating=True)


@operator
def log(x: ArrayLike) -> Array:
    """The natural logarithm."""
    return apply_pointwise(ew.log, x, floating=True)


state_derivative(ew.exp, Pointwise(exp))
state_derivative(ew.log, General(lambda x, dx: dx[0] / x[0]))
