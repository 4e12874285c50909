"""Primitives that combine or order the entries along axes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from prims.ir.axes import AxisMap, along_axis
from prims.ir.operators import Primitive
from prims.ir.types import BOOL, INT32, ArrayType, DType, is_complex, is_float, require_real, without
from prims.primitives.accumulation import accumulating
from prims.primitives.elementwise import with_signed_zeros
from prims.primitives.hints import fenced
from prims.primitives.shape import Axes, require_axes


def identity_of(reducer: str, dtype: DType) -> np.ndarray:
    """The value that `reducer` gives for no entries."""
    if reducer == "sum":
        return np.zeros((), dtype)
    if dtype == BOOL:
        return np.asarray(reducer == "min")
    require_real(dtype)
    lowest, highest = (-np.inf, np.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(lowest if reducer == "max" else highest, dtype)


def reduced_type(x: ArrayType, *, axes: Axes) -> ArrayType:
    require_axes(axes, x.ndim)
    return ArrayType(without(x.shape, axes), x.dtype)


def _lower_alone(lower: Callable[..., Any], x: Any, *, axes: Axes) -> Any:
    """A small reduction is fenced too, because an outer `jax.vmap` may make it large."""
    return fenced(lower(fenced(x), axes)) if is_float(x.dtype) else lower(x, axes)


def _in_numpy_sums(dtype: DType) -> DType:
    """NumPy adds along most axes one entry at a time, which loses more than XLA's trees do."""
    return np.float64 if is_float(dtype) else np.complex128 if is_complex(dtype) else dtype


def _reduce_kernel(reducer: str, x: np.ndarray, *, axes: Axes) -> Any:
    if reducer == "sum":
        return np.add.reduce(x, axes, _in_numpy_sums(x.dtype)).astype(x.dtype)
    apply = lambda ufunc, x: ufunc.reduce(x, axes, initial=identity_of(reducer, x.dtype))
    return with_signed_zeros(np.maximum if reducer == "max" else np.minimum, apply, x)


def _reduction(reducer: str, lower: Callable[..., Any]) -> Primitive:
    def axis_rule(x: ArrayType, *, axes: Axes) -> AxisMap:
        names = tuple(range(x.ndim))
        return AxisMap((names,), without(names, axes), reducer)

    def infer(x: ArrayType, *, axes: Axes) -> ArrayType:
        if reducer != "sum":
            require_real(x.dtype)
        return reduced_type(x, axes=axes)

    return Primitive(f"reduce_{reducer}", infer, axis_rule, kernel=partial(_reduce_kernel, reducer), lower=lower)


def _lower_extreme(of_booleans: Callable[..., Any], of_numbers: Callable[..., Any], x: Any, *, axes: Axes) -> Any:
    return _lower_alone(of_booleans if x.dtype == BOOL else of_numbers, x, axes=axes)


reduce_sum = _reduction("sum", accumulating(partial(_lower_alone, lax.reduce_sum)))
reduce_max = _reduction("max", partial(_lower_extreme, lax.reduce_or, lax.reduce_max))
reduce_min = _reduction("min", partial(_lower_extreme, lax.reduce_and, lax.reduce_min))
REDUCTIONS = {"sum": reduce_sum, "max": reduce_max, "min": reduce_min}


def _same_type_along(x: ArrayType, *, axis: int, **_: Any) -> ArrayType:
    require_axes((axis,), x.ndim)
    return x


cumsum = Primitive(
    "cumsum",
    _same_type_along,
    along_axis,
    kernel=lambda x, *, axis: np.cumsum(x, axis, _in_numpy_sums(x.dtype)),
    lower=accumulating(lambda x, *, axis: lax.cumsum(x, axis)),
)

# Stable, with NaN last. Complex numbers go by their real parts first.
argsort = Primitive(
    "argsort",
    lambda x, *, axis: ArrayType(_same_type_along(x, axis=axis).shape, INT32),
    along_axis,
    kernel=lambda x, *, axis: np.argsort(x, axis, kind="stable"),
    lower=lambda x, *, axis: jnp.argsort(x, axis, stable=True).astype(INT32),
)
