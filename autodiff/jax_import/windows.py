"""JAX's convolution and pooling."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from autodiff import numpy as xp
from autodiff.jax_import.arrays import pad
from autodiff.jax_import.products import factors
from autodiff.jax_import.translation import Site, translates, widened, zeros
from autodiff.tracing.tensor import Tensor
from prims.primitives.constants import literal
from prims.primitives.reduction import identity_of

Axes = Sequence[int]
_NO_PADDING = (0, 0, 0)


@translates("conv_general_dilated", ignoring="precision preferred_element_type")
def _convolve(
    site: Site,
    x: Tensor,
    kernel: Tensor,
    *,
    padding: Sequence[Axes],
    lhs_dilation: Axes,
    rhs_dilation: Axes,
    window_strides: Axes,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
) -> Any:
    # Each lists the batch (or output features), the features, then the axes of space.
    x_axes, kernel_axes, result_axes = dimension_numbers
    if not site.result.size:
        return zeros(site.result)
    if not 1 <= len(padding) <= 3:
        return NotImplemented
    x, kernel = factors(site, x, kernel)
    x = xp.transpose(x, (x_axes[0], *x_axes[2:], x_axes[1]))
    kernel = xp.transpose(kernel, (*kernel_axes[2:], kernel_axes[1], kernel_axes[0]))
    groups = feature_group_count
    if batch_group_count > 1:
        groups = batch_group_count
        x = xp.concatenate(xp.split(x, groups), -1)
    if max(lhs_dilation) > 1 or np.min(padding) < 0:
        amounts = [(*sides, step - 1) for sides, step in zip(padding, lhs_dilation)]
        x, padding = pad(x, [_NO_PADDING, *amounts, _NO_PADDING]), [(0, 0)] * len(padding)
    y = xp.conv(x, kernel, window_strides, padding, rhs_dilation, groups)
    return xp.transpose(y, np.argsort([result_axes[0], *result_axes[2:], result_axes[1]]).tolist())


def _better(reducer: str, best: Tensor, other: Tensor) -> Any:
    return xp.where((other > best if reducer == "max" else other < best) | (other != other), other, best)


@translates("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _pool(
    site: Site,
    x: Tensor,
    *,
    padding: Sequence[Axes],
    base_dilation: Axes,
    window_dimensions: Axes,
    window_strides: Axes,
    window_dilation: Axes,
) -> Any:
    if not site.result.size:
        return zeros(site.result)
    reducer = site.name.removeprefix("reduce_window_")
    amounts = [(*sides, step - 1) for sides, step in zip(padding, base_dilation)]
    if any(amount != _NO_PADDING for amount in amounts):
        x = pad(x, amounts, Tensor(literal(identity_of(reducer, x.dtype))))
    x, combine = (widened(x), xp.add) if reducer == "sum" else (x, partial(_better, reducer))
    layout = zip(site.result.shape, window_dimensions, window_strides, window_dilation)
    # From the last axis on, so that as in JAX the first of tied entries takes the derivative.
    for axis, (count, size, stride, gap) in reversed(list(enumerate(layout))):
        # For each place in the window: what that place holds in every window.
        places = [slice(place * gap, place * gap + (count - 1) * stride + 1, stride) for place in range(size)]
        x = reduce(combine, [x[(slice(None),) * axis + (place,)] for place in places])
    return x
