"""Pooling. Inputs are `[..., *space, channels]`, and windows follow Flax's conventions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.numpy.convolution import Padding, Steps, padding_for, per_axis
from autodiff.numpy.creation import astype, ones, zeros
from autodiff.numpy.joining import pad, stack
from autodiff.numpy.reductions import max as largest
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_inexact, as_tensor
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.primitives.convolution import Ints, span
from prims.primitives.reduction import identity_of

__all__ = ["avg_pool", "max_pool"]


def _geometry(x: Tensor, window: Sequence[int], stride: Steps, padding: Any) -> tuple[Ints, Ints, Padding]:
    if not isinstance(window, Sequence) or not 0 < len(window) < x.ndim:
        raise ValueError("the window needs a size for each axis of space, as in (2, 2), and the input channels last")
    rank = len(window)
    sizes, strides = per_axis("window", window, rank), per_axis("stride", stride, rank)
    return sizes, strides, padding_for(padding, x.shape[-rank - 1 : -1], sizes, strides)


def _padded(x: Tensor, padding: Padding, fill: Any) -> Array:
    return pad(x, [*[(0, 0)] * (x.ndim - len(padding) - 1), *padding, (0, 0)], constant_values=fill)


def windows_along(x: Tensor, axis: int, size: int, stride: int, gap: int = 1) -> Array:
    """`axis` becomes two: the windows, and the places in each."""
    count, leading = max((x.shape[axis] - span(size, gap)) // stride + 1, 0), (slice(None),) * axis
    shape = (*x.shape[:axis], count, size, *x.shape[axis + 1 :])
    if not count:
        return zeros(shape, x.dtype)
    if gap == 1 and (size == stride or count == 1):
        return x[(*leading, slice(count * size))].reshape(shape)
    places = [slice(at, at + span(count, stride), stride) for at in range(0, size * gap, gap)]
    return stack([x[(*leading, place)] for place in places], axis + 1)


def _window_sums(x: Tensor, sizes: Ints, strides: Ints, padding: Padding) -> Array:
    x = _padded(x, padding, 0)
    for axis, (size, stride) in enumerate(zip(sizes, strides), x.ndim - len(sizes) - 1):
        x = windows_along(x, axis, size, stride).sum(axis + 1)
    return x


@operator
def avg_pool(
    x: ArrayLike, window: Sequence[int], stride: Steps = 1, padding: Any = "VALID", *, count_include_pad: bool = True
) -> Array:
    """The mean of each window of `[..., *space, channels]`. `stride` and `padding` are those of `conv`.

    The padding counts as zeros, or with `count_include_pad=False` not at all.
    """
    x = as_inexact(x)
    sizes, strides, sides = _geometry(x, window, stride, padding)
    sums = _window_sums(astype(x, np.float32) if x.dtype.itemsize < 4 else x, sizes, strides, sides)
    if count_include_pad:
        return astype(sums / math.prod(sizes), x.dtype)
    counts = _window_sums(ones((*x.shape[-len(sizes) - 1 : -1], 1), sums.dtype), sizes, strides, sides)
    return astype(sums / counts, x.dtype)


@operator
def max_pool(x: ArrayLike, window: Sequence[int], stride: Steps = 1, padding: Any = "VALID") -> Array:
    """The largest entry in each window of `[..., *space, channels]`. `stride` and `padding` are those of `conv`.

    The padding never wins. Tied entries of a window share the derivative equally.
    """
    x = as_tensor(x)
    sizes, strides, sides = _geometry(x, window, stride, padding)
    first = x.ndim - len(sizes) - 1
    x = _padded(x, sides, identity_of("max", x.dtype))
    for at, (size, step) in enumerate(zip(sizes, strides)):
        x = windows_along(x, first + 2 * at, size, step)
    return largest(x, range(first + 1, x.ndim - 1, 2))
