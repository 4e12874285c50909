"""Activation functions, as in `jax.nn`."""

from autodiff.core.operators import operator
from autodiff.core.tensor import Array, ArrayLike, as_tensor
from autodiff.numpy.logic import where

__all__ = ["relu"]


@operator
def relu(x: ArrayLike) -> Array:
    """`x` where it is positive, else 0. Its derivative at 0 is 0."""
    x = as_tensor(x)
    return where(x <= 0, 0, x)
