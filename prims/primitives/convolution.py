"""Convolution, without flipping the kernel, over as many axes of space as there are `strides`.

    x        [*examples, *space,  *groups, *summed]
    kernel   [           *window, *groups, *summed, *features]
    result   [*examples, *space,  *groups,          *features]

`grouped` and `summed` count axes. Any part but space may have several axes or none, so batching and transposing only
reorder axes, and each example stays in step. `input_dilation` spreads `x` out with zeros before `padding` is applied,
which may be negative; `dilation` spreads out the kernel.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from prims.ir.axes import AxisMap
from prims.ir.graph import Node
from prims.ir.operators import Primitive
from prims.ir.options import current_options
from prims.ir.types import ArrayType, Shape, has_tangent, is_integer, require
from prims.primitives.accumulation import accumulating
from prims.primitives.build import move_axis

Ints = tuple[int, ...]


class Layout(NamedTuple):
    """The operands' shapes, or any other values for their axes, cut into parts."""

    examples: Ints
    space: Ints
    groups: Ints
    summed: Ints
    window: Ints
    features: Ints


def layout_of(x: Ints, kernel: Ints, *, strides: Ints, grouped: int, summed: int, **_: Any) -> Layout:
    rank = len(strides)
    channels = len(x) - grouped - summed
    parts = x[: channels - rank], x[channels - rank : channels], x[channels:][:grouped], x[channels + grouped :]
    return Layout(*parts, kernel[:rank], kernel[rank + grouped + summed :])


def span(size: int, dilation: int) -> int:
    """The length that `size` entries cover when they are `dilation` apart."""
    return max((size - 1) * dilation + 1, 0)


def _result_shape(
    sizes: Layout, *, strides: Ints, padding: tuple[Ints, ...], input_dilation: Ints, dilation: Ints, **_: Any
) -> Shape:
    padded = [
        span(size, gap) + sum(sides) for size, gap, sides in zip(sizes.space, input_dilation, padding, strict=True)
    ]
    reach = [span(size, gap) for size, gap in zip(sizes.window, dilation, strict=True)]
    space = [max((length - covered) // stride + 1, 0) for length, covered, stride in zip(padded, reach, strides)]
    return (*sizes.examples, *space, *sizes.groups, *sizes.features)


def _conv_type(x: ArrayType, kernel: ArrayType, **params: Any) -> ArrayType:
    rank, channels = len(params["strides"]), params["grouped"] + params["summed"]
    require(rank > 0 and min(x.ndim, kernel.ndim) >= rank + channels, "the operands have too few axes")
    require(
        x.dtype == kernel.dtype and (has_tangent(x.dtype) or is_integer(x.dtype)), "operands need one numeric dtype"
    )
    sizes = layout_of(x.shape, kernel.shape, **params)
    require(sizes.groups + sizes.summed == kernel.shape[rank : rank + channels], "the channels must match")
    steps = sizes.window + params["strides"] + params["input_dilation"] + params["dilation"]
    require(min(steps) > 0, "the window, strides and dilations must be positive")
    return ArrayType(_result_shape(sizes, **params), x.dtype)


def _conv_axes(x: ArrayType, kernel: ArrayType, **params: Any) -> AxisMap:
    names = layout_of(tuple(range(x.ndim)), tuple(range(x.ndim, x.ndim + kernel.ndim)), **params)
    space, channels = (None,) * len(names.space), names.groups + names.summed
    operands = (*names.examples, *space, *channels), (*space, *channels, *names.features)
    return AxisMap(operands, (*names.examples, *space, *names.groups, *names.features), "sum")


def _batch_conv(
    inputs: Sequence[Node], batched: Sequence[bool], _: int, **params: Any
) -> tuple[list[Node], list[bool]]:
    x, kernel = inputs
    if not batched[1]:
        return [conv(x, kernel, **params)], [True]
    if not batched[0]:
        result = conv(x, move_axis(kernel, 0, kernel.ndim - 1), **params)
        return [move_axis(result, result.ndim - 1, 0)], [True]
    # Each example has its own kernel: the batch is one more axis of groups.
    at = x.ndim - params["grouped"] - params["summed"] - 1
    x, kernel = move_axis(x, 0, at), move_axis(kernel, 0, len(params["strides"]))
    return [move_axis(conv(x, kernel, **{**params, "grouped": params["grouped"] + 1}), at, 0)], [True]


def _by_windows(numpy: Any, x: Any, kernel: Any, shape: Shape, **params: Any) -> Any:
    """Gather every window, and contract. `x` is [example, *space, group, summed]; `numpy` is NumPy or JAX's."""
    rank = len(params["strides"])
    for at in reversed(range(rank)):
        stride, (before, _), gap, step = (
            params[name][at] for name in ("strides", "padding", "input_dilation", "dilation")
        )
        size = x.shape[1 + at]
        places = np.arange(shape[at])[:, None] * stride + np.arange(kernel.shape[at]) * step - before
        # Padding and the gaps between entries all read one zero, which is put at the end.
        sources = np.where((places >= 0) & (places % gap == 0), np.minimum(places // gap, size), size)
        x = numpy.take(numpy.pad(x, [(0, int(axis == 1 + at)) for axis in range(x.ndim)]), sources, 1 + at)
    example, group, summed, feature = range(2 * rank, 2 * rank + 4)
    space, window = range(0, 2 * rank, 2), range(1, 2 * rank, 2)
    of_x, of_kernel = [example, *range(2 * rank), group, summed], [*window, group, summed, feature]
    return numpy.einsum(x, of_x, kernel, of_kernel, [example, *space, group, feature], optimize=True)


def _by_xla(x: Any, kernel: Any, **params: Any) -> Any:
    rank, groups = len(params["strides"]), x.shape[-2]
    channels_last = (0, rank + 1, *range(1, rank + 1))
    return lax.conv_general_dilated(
        x.reshape(*x.shape[:-2], -1),
        kernel.swapaxes(-3, -2).reshape(*kernel.shape[:rank], x.shape[-1], -1),
        params["strides"],
        params["padding"],
        params["input_dilation"],
        params["dilation"],
        dimension_numbers=lax.ConvDimensionNumbers(channels_last, (rank + 1, rank, *range(rank)), channels_last),
        feature_group_count=groups,
        precision=current_options().matmul_precision,
    )


def _convolve(numpy: Any, x: Any, kernel: Any, **params: Any) -> Any:
    sizes = layout_of(x.shape, kernel.shape, **params)
    shape = _result_shape(sizes, **params)
    if 0 in (*shape, x.size):
        return numpy.zeros(shape, x.dtype)
    channels = math.prod(sizes.groups), math.prod(sizes.summed)
    x, kernel = x.reshape(-1, *sizes.space, *channels), kernel.reshape(*sizes.window, *channels, -1)
    # A GPU has no convolution of integers.
    if numpy is jnp and has_tangent(x.dtype):
        return _by_xla(x, kernel, **params).reshape(shape)
    return _by_windows(numpy, x, kernel, shape[len(sizes.examples) :], **params).reshape(shape)


conv: Primitive = Primitive(
    "conv",
    _conv_type,
    _conv_axes,
    _batch_conv,
    kernel=accumulating(lambda x, kernel, **params: _convolve(np, x, kernel, **params)),
    lower=lambda x, kernel, **params: _convolve(jnp, x, kernel, **params),
)
