"""Reductions that share one pass over their operands. Only the fusion pass builds these, after differentiation."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from prims.ir.axes import AxisMap
from prims.ir.operators import Primitive
from prims.ir.types import ArrayType, is_float, require, without
from prims.primitives.elementwise import div
from prims.primitives.reduction import REDUCTIONS, identity_of, reduce_sum, reduced_type
from prims.primitives.shape import Axes

_COMBINE: dict[str, Callable[..., Any]] = {"sum": lax.add, "max": lax.max, "min": lax.min}


def _kept_axes(*types: ArrayType, axes: Axes, **_: Any) -> AxisMap:
    names = tuple(None if axis in axes else axis for axis in range(types[0].ndim))
    return AxisMap((names,) * len(types), without(tuple(range(types[0].ndim)), axes))


def _many_types(*types: ArrayType, axes: Axes, reducers: tuple[str, ...]) -> list[ArrayType]:
    require(len({type_.shape for type_ in types}) == 1, "operands must have one shape")
    require(len(reducers) == len(types), "each operand needs a reducer")
    return [reduced_type(type_, axes=axes) for type_ in types]


def _lower_many(*operands: Any, axes: Axes, reducers: tuple[str, ...]) -> Any:
    starts = [identity_of(reducer, x.dtype) for reducer, x in zip(reducers, operands)]
    combine = lambda a, b: [_COMBINE[reducer](x, y) for reducer, x, y in zip(reducers, a, b)]
    return lax.reduce(list(operands), starts, combine, axes)


reduce_many = Primitive(
    "reduce_many",
    _many_types,
    _kept_axes,
    multiple=True,
    kernel=lambda *operands, axes, reducers: [REDUCTIONS[r].kernel(x, axes=axes) for r, x in zip(reducers, operands)],
    lower=_lower_many,
)


def _pair_of_floats(x: ArrayType, *, axes: Axes) -> list[ArrayType]:
    require(is_float(x.dtype), "the operand must be float")
    return [reduced_type(x, axes=axes)] * 2


def _max_exp_kernel(x: np.ndarray, *, axes: Axes) -> list[Any]:
    peak = np.max(x, axes, keepdims=True, initial=-np.inf)
    return [np.squeeze(peak, axes), np.sum(np.where(x == peak, 1, np.exp(x - peak)), axes)]


def _lower_max_exp(x: Any, *, axes: Axes) -> Any:
    def combine(a: Sequence[Any], b: Sequence[Any]) -> list[Any]:
        # Only the side with the lower peak is rescaled, so nothing overflows, and equal infinities give no NaN.
        shrink = jnp.where(a[0] == b[0], 1, lax.exp(-lax.abs(a[0] - b[0])))
        return [lax.max(a[0], b[0]), jnp.where(a[0] > b[0], a[1] + b[1] * shrink, a[1] * shrink + b[1])]

    return lax.reduce([x, jnp.ones_like(x)], [identity_of(r, x.dtype) for r in ("max", "sum")], combine, axes)


# The maximum m, and the sum of exp(x - m), in which an entry equal to m counts as 1 even if it is infinite.
reduce_max_exp = Primitive(
    "reduce_max_exp", _pair_of_floats, _kept_axes, multiple=True, kernel=_max_exp_kernel, lower=_lower_max_exp
)


def _moments_kernel(x: np.ndarray, *, axes: Axes) -> list[Any]:
    total = np.expand_dims(reduce_sum.kernel(x, axes=axes), axes)
    mean = total / x.dtype.type(math.prod(x.shape[axis] for axis in axes))
    return [np.squeeze(total, axes), reduce_sum.kernel((x - mean) ** 2, axes=axes)]


def _lower_moments(x: Any, *, axes: Axes) -> Any:
    def combine(a: Sequence[Any], b: Sequence[Any]) -> list[Any]:
        # Chan's update of (count, mean, squared deviations). The plain sum goes along, to be exactly what it was.
        count, gap = a[0] + b[0], b[1] - a[1]
        share = b[0] / lax.max(count, jnp.ones_like(count))
        return [count, a[1] + gap * share, a[2] + b[2] + gap * (gap * (16 * share * a[0])), a[3] + b[3]]

    # A running mean is rounded at its own size, so it is taken from the first entry: a common offset then costs no
    # digits. In quarters, no difference of finite entries overflows.
    first = x[tuple(slice(1) if axis in axes else slice(None) for axis in range(x.ndim))]
    starts = [identity_of("sum", x.dtype)] * 4
    _, mean, squares, total = lax.reduce(
        [jnp.ones_like(x), x / 4 - first / 4, jnp.zeros_like(x), x], starts, combine, axes
    )
    count = math.prod(x.shape[axis] for axis in axes)
    rounding = mean + (lax.squeeze(first, axes) - div.lower(total, jnp.full_like(total, count))) / 4
    return [total, squares + 16 * count * rounding * rounding]


# The sum, and the sum of squared deviations from the mean as it is rounded: the sum over the count.
reduce_moments = Primitive(
    "reduce_moments", _pair_of_floats, _kept_axes, multiple=True, kernel=_moments_kernel, lower=_lower_moments
)
