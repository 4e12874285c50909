"""JAX's convolution and pooling."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff import numpy as xp
from autodiff.core.tensor import Tensor
from autodiff.jax_import.arrays import pad
from autodiff.jax_import.translation import Site, translates, zeros
from prims.primitives.constants import literal
from prims.primitives.reduction import identity_of

Axes = Sequence[int]
_NO_PADDING = (0, 0, 0)


@translates("conv_general_dilated")
def _convolve(
    site: Site, x: Tensor, kernel: Tensor, *, padding: Sequence[Axes], lhs_dilation: Axes, **params: Any
) -> Any:
    # Each lists the batch (or output features), the features, then the axes of space.
    x_axes, kernel_axes, result_axes = params["dimension_numbers"]
    if not site.result.size:
        return zeros(site.result)
    if not 1 <= len(padding) <= 3:
        return NotImplemented
    x = xp.transpose(x, (x_axes[0], *x_axes[2:], x_axes[1])).astype(site.result.dtype)
    kernel = xp.transpose(kernel, (*kernel_axes[2:], kernel_axes[1], kernel_axes[0])).astype(site.result.dtype)
    groups = params["feature_group_count"]
    if params["batch_group_count"] > 1:
        groups = params["batch_group_count"]
        x = xp.concatenate(xp.split(x, groups), -1)
    if max(lhs_dilation) > 1 or np.min(padding) < 0:
        amounts = [(*sides, step - 1) for sides, step in zip(padding, lhs_dilation)]
        x, padding = pad(x, [_NO_PADDING, *amounts, _NO_PADDING]), [(0, 0)] * len(padding)
    y = xp.conv(x, kernel, params["window_strides"], padding, params["rhs_dilation"], groups)
    return xp.transpose(y, np.argsort([result_axes[0], *result_axes[2:], result_axes[1]]).tolist())


@translates("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _pool(site: Site, x: Tensor, *, padding: Sequence[Axes], base_dilation: Axes, **params: Any) -> Any:
    if not site.result.size:
        return zeros(site.result)
    reducer = site.name.removeprefix("reduce_window_")
    amounts = [(*sides, step - 1) for sides, step in zip(padding, base_dilation)]
    if any(amount != _NO_PADDING for amount in amounts):
        x = pad(x, amounts, Tensor(literal(identity_of(reducer, x.dtype))))
    layout = (site.result.shape, params["window_dimensions"], params["window_strides"], params["window_dilation"])
    # For each axis, a slice for each place in the window: what that place holds in every window.
    slices = [
        [slice(place * gap, place * gap + (count - 1) * stride + 1, stride) for place in range(size)]
        for count, size, stride, gap in zip(*layout)
    ]
    if reducer == "sum":
        for axis, along in enumerate(slices):
            first, *others = [x[(slice(None),) * axis + (part,)] for part in along]
            x = sum(others, first)
        return x
    # As in JAX, the first of tied entries takes the derivative.
    best, *others = [x[index] for index in itertools.product(*slices)]
    for other in others:
        best = xp.where((other > best if reducer == "max" else other < best) | (other != other), other, best)
    return best
