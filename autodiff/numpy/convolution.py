"""Convolution. Inputs are `[..., *space, channels]` and kernels `[*window, in, out]`, as in Flax."""

import operator as python
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.numpy.complex_numbers import conj
from autodiff.numpy.creation import astype
from autodiff.numpy.reshaping import atleast_1d, flip, moveaxis
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_tensor, int_tuple, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.types import BOOL, INT32
from prims.primitives import build, convolution
from prims.primitives.convolution import Ints, span

__all__ = ["conv", "conv_transpose", "convolve", "correlate"]

Steps = int | Sequence[int]
Padding = tuple[tuple[int, int], ...]


def per_axis(name: str, steps: Steps, rank: int) -> Ints:
    """A positive integer for each axis of space, from one for all or one for each."""
    given = int_tuple(steps)
    if len(given) not in (1, rank) or min(given) < 1:
        raise ValueError(f"the {name} is {steps}; give one positive integer, or one for each of the {rank} axes")
    return given * (rank // len(given))


def _explicit_padding(padding: Any, rank: int) -> Padding:
    if isinstance(padding, str):
        raise ValueError(f"there is no padding {padding!r}; use 'VALID', 'SAME', or (before, after) for each axis")
    pairs = [int_tuple(sides) for sides in ([padding] * rank if isinstance(padding, int | np.integer) else padding)]
    if len(pairs) != rank or any(len(sides) not in (1, 2) for sides in pairs):
        raise ValueError(f"the padding is {padding}; give a number or (before, after) for each of the {rank} axes")
    return tuple((sides[0], sides[-1]) for sides in pairs)


def padding_for(padding: Any, space: Ints, reach: Ints, strides: Ints) -> Padding:
    """`(before, after)` for each axis. "SAME" gives `ceil(size / stride)` results, with any odd entry after."""
    name = padding.upper() if isinstance(padding, str) else None
    if name != "SAME":
        return _explicit_padding(0 if name == "VALID" else padding, len(space))
    totals = [max(covered - 1 - (size - 1) % stride, 0) for size, covered, stride in zip(space, reach, strides)]
    return tuple((total // 2, total - total // 2) for total in totals)


def _window_of(x: Tensor, kernel: Tensor) -> Ints:
    if not 3 <= kernel.ndim <= 5 or 0 in kernel.shape[:-2]:
        raise ValueError("the kernel must be [*window, in, out], with a window of 1 to 3 axes that is not empty")
    if x.ndim < kernel.ndim - 1:
        raise ValueError(f"the input needs {kernel.ndim - 2} axes of space and then channels; x[..., None] adds one")
    return kernel.shape[:-2]


def _require_groups(groups: int, features: int) -> None:
    if python.index(groups) < 1 or features % groups:
        raise ValueError(f"{groups} groups do not divide the {features} channels on the kernel's last axis")


def general_conv(
    x: Tensor, kernel: Tensor, strides: Ints, padding: Padding, input_dilation: Ints, dilation: Ints, groups: int
) -> Tensor:
    """`lax.conv_general_dilated` with channels last. The padding may be negative."""
    (left, right), _ = promote(x, kernel)
    if left.dtype == BOOL:
        counts = general_conv(astype(x, INT32), kernel, strides, padding, input_dilation, dilation, groups)
        return Tensor(build.convert(counts._node, BOOL))
    *window, inputs, features = right.shape
    _require_groups(groups, features)
    if left.shape[-1] != groups * inputs:
        raise ValueError(
            f"the input has {left.shape[-1]} channels, but the kernel takes {inputs} in each of {groups} group(s); "
            "channels come last, and the kernel is [*window, in // groups, out]"
        )
    if groups > 1:
        left = build.reshape(left, (*left.shape[:-1], groups, inputs))
        right = build.reshape(right, (*window, inputs, groups, features // groups))
        right = build.move_axis(right, len(window) + 1, len(window))
    steps = {"strides": strides, "padding": padding, "input_dilation": input_dilation, "dilation": dilation}
    result = convolution.conv(left, right, **steps, grouped=int(groups > 1), summed=1)
    return Tensor(build.reshape(result, (*result.shape[: x.ndim - 1], features)))


@operator
def conv(
    x: ArrayLike, kernel: ArrayLike, stride: Steps = 1, padding: Any = "VALID", dilation: Steps = 1, groups: int = 1
) -> Array:
    """Convolve `[..., *space, in]` with a kernel `[*window, in // groups, out]` over 1 to 3 axes of space.

    As in neural networks, the kernel is not flipped. `padding` is "VALID", "SAME", one number, or for each axis a
    number or `(before, after)`; a negative one crops. On a GPU float32 runs at full precision.
    """
    x, kernel = as_tensor(x), as_tensor(kernel)
    rank = len(window := _window_of(x, kernel))
    strides, dilations = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    sides = padding_for(padding, x.shape[-rank - 1 : -1], tuple(map(span, window, dilations)), strides)
    return general_conv(x, kernel, strides, sides, (1,) * rank, dilations, groups)


def _transposed_padding(name: str, reach: int, stride: int) -> tuple[int, int]:
    if name == "VALID":
        return reach - 1, max(reach, stride) - 1
    before = min(reach - 1, (reach + stride - 1) // 2)
    return before, reach + stride - 2 - before


@operator
def conv_transpose(
    x: ArrayLike,
    kernel: ArrayLike,
    stride: Steps = 1,
    padding: Any = "VALID",
    dilation: Steps = 1,
    groups: int = 1,
    *,
    transpose_kernel: bool = False,
) -> Array:
    """`conv` of the input spread out by `stride`, as in `jax.lax.conv_transpose` and Flax.

    "SAME" multiplies each size by its stride, "VALID" undoes the shrinking of `conv`, and numbers pad the spread-out
    input. The kernel is `[*window, in // groups, out]`. With `transpose_kernel` it is instead that of a `conv` from
    `out` to `in`, and the result is the transpose of that `conv`.
    """
    x, kernel = as_tensor(x), as_tensor(kernel)
    rank = len(window := _window_of(x, kernel))
    strides, dilations = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    if isinstance(padding, str) and (name := padding.upper()) in ("VALID", "SAME"):
        padding = [_transposed_padding(name, *along) for along in zip(map(span, window, dilations), strides)]
    if transpose_kernel:
        outputs, inputs = kernel.shape[-2:]
        _require_groups(groups, inputs)
        split = flip(kernel, range(rank)).reshape(*window, outputs, groups, inputs // groups)
        kernel = moveaxis(split, (-1, -3), (-3, -1)).reshape(*window, inputs // groups, groups * outputs)
    return general_conv(x, kernel, (1,) * rank, _explicit_padding(padding, rank), strides, dilations, groups)


def _vectors(*arrays: ArrayLike) -> list[Tensor]:
    vectors = [atleast_1d(array) for array in arrays]
    if any(vector.ndim > 1 or not vector.size for vector in vectors):
        raise ValueError("the operands must be vectors that are not empty; use conv for more axes")
    return vectors


@operator
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Array:
    """The dot products of `v` with `a` as it slides along: where it fits, at the "same" length, or in "full".

    A complex `v` is conjugated.
    """
    signal, taps = _vectors(a, conj(v))
    return flip(_slide(taps, signal, mode)) if signal.size < taps.size else _slide(signal, taps, mode)


def _slide(signal: Tensor, taps: Tensor, mode: str) -> Array:
    sides = {"valid": (0, 0), "same": (taps.size // 2, (taps.size - 1) // 2), "full": (taps.size - 1, taps.size - 1)}
    if mode not in sides:
        raise ValueError(f"there is no mode {mode!r}; use 'valid', 'same' or 'full'")
    return conv(signal[:, None], taps[:, None, None], padding=[sides[mode]])[:, 0]


@operator
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Array:
    """The convolution of two vectors: `correlate` with the shorter one reversed, and not conjugated."""
    signal, taps = sorted(_vectors(a, v), key=lambda vector: -vector.size)
    return _slide(signal, flip(taps), mode)
