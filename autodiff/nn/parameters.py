"""What the layers share: checking sizes and inputs, and drawing first values."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autodiff.jax_import import from_jax
from autodiff.tracing.arrays import requested_dtype
from autodiff.tracing.promotion import as_tensor
from autodiff.tracing.tensor import Array, ArrayLike
from prims.ir.types import DType, Shape, is_float


def require_sizes(layer: object, **sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer):
            raise TypeError(f"{type(layer).__name__}: {name} must be an integer, not {type(size).__name__}")
        if operator.index(size) < 1:
            raise ValueError(f"{type(layer).__name__}: {name} is {size}; it must be 1 or more")


def require_features(layer: object, x: ArrayLike, features: int, rank: int = 1) -> Shape:
    """The shape of an input, one example of which has `rank` axes and ends in `features`."""
    shape = as_tensor(x).shape
    if len(shape) < rank or shape[-1] != features:
        raise ValueError(
            f"{type(layer).__name__}: the input has the shape {shape}, but it needs {rank} or more axes, the last of "
            f"size {features}. Features go last; x[..., None] makes one feature of a scalar"
        )
    return shape


def float_dtype(dtype: Any) -> DType:
    chosen = requested_dtype(float if dtype is None else dtype)
    if not is_float(chosen):
        raise TypeError(f"parameters must be floats, not {chosen}")
    return chosen


def _random(function: Any, key: ArrayLike, *args: Any) -> Array:
    """Inside our transforms the key is a tensor, as when `vmap` makes an ensemble."""
    if not hasattr(key, "dtype"):
        raise TypeError(f"key must be a JAX random key such as jax.random.key(0), not {type(key).__name__}")
    draw: Callable[[Any], Array] = lambda key: function(key, *args)
    return draw(key) if isinstance(key, jax.Array) else from_jax(draw)(key)


def split(key: ArrayLike, count: int) -> list[Array]:
    return list(_random(jax.random.split, key, count))


def uniform(key: ArrayLike, shape: Shape, limit: float, dtype: Any) -> Array:
    return _random(jax.random.uniform, key, shape, float_dtype(dtype), -limit, limit)


def normal(key: ArrayLike, shape: Shape, deviation: float, dtype: Any) -> Array:
    return float(deviation) * _random(jax.random.normal, key, shape, float_dtype(dtype))


def filled(size: int, value: float, dtype: Any) -> Array:
    return jax.numpy.full(size, value, float_dtype(dtype))
