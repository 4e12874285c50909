"""JAX's convolution and pooling."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from autodiff import numpy as xp
from autodiff.derivatives import masks
from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.rule import register_rule
from autodiff.jax_import.arrays import pad
from autodiff.jax_import.products import factors
from autodiff.jax_import.translation import Site, translates, widened, zeros
from autodiff.numpy.pooling import windows_along
from autodiff.tracing.tensor import Tensor
from prims.ir.axes import AxisMap
from prims.ir.graph import Node
from prims.ir.operators import composite
from prims.ir.types import ArrayType, without
from prims.primitives import build, elementwise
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


def _first_best(reducer: str, windows: Tensor, axis: int) -> Any:
    """The extreme along an axis. As in JAX, the first of tied entries takes the derivative."""
    held = elementwise.stop_gradient(windows._node)
    best, *others = (Tensor(build.take_one(held, axis, at)) for at in range(windows.shape[axis]))
    winner = xp.zeros(best.shape, np.int32)
    for at, other in enumerate(others, 1):
        wins = (other > best if reducer == "max" else other < best) | (other != other)
        best, winner = xp.where(wins, other, best), xp.where(wins, at, winner)
    return Tensor(_chosen(windows._node, winner._node, axis=axis))


def _select_places(windows: Node, winner: Node, *, axis: int) -> Node:
    chosen = build.take_one(windows, axis, 0)
    for at in range(1, windows.shape[axis]):
        wins = elementwise.eq(winner, build.full(winner.type, at))
        chosen = elementwise.select(wins, build.take_one(windows, axis, at), chosen)
    return chosen


def _spread_over_places(node: Node, cotangent: Node) -> list[Node | None]:
    shape, axis = node.inputs[0].shape, node.params["axis"]
    winner, spread = (build.broadcast(x, shape, [axis]) for x in (node.inputs[1], cotangent))
    wins = masks.incidental(elementwise.eq(winner, build.positions(shape, axis)))
    return [build.keep_where(wins, spread), None]


def _axes_of_windows(windows: ArrayType, *winner: ArrayType, axis: int) -> AxisMap:
    kept = without(tuple(range(windows.ndim)), (axis,))
    return AxisMap(((*kept[:axis], None, *kept[axis:]), *[kept] * len(winner)), kept)


# Entry `winner` of each window. Unlike a gather, it and its transpose fuse with the operators around them.
_chosen = composite("choose_in_window", _select_places, axes=_axes_of_windows)
register_rule(_chosen, Linear(_spread_over_places, moves=True))


def _add_places(windows: Node, *, axis: int) -> Node:
    return reduce(elementwise.add, [build.take_one(windows, axis, at) for at in range(windows.shape[axis])])


def _repeat_over_places(node: Node, cotangent: Node) -> list[Node | None]:
    return [build.broadcast(cotangent, node.inputs[0].shape, [node.params["axis"]])]


# Likewise the sum of each window, unlike a reduction.
_total = composite("sum_in_window", _add_places, axes=_axes_of_windows)
register_rule(_total, Linear(_repeat_over_places, moves=True))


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
    x = widened(x) if reducer == "sum" else x
    # From the last axis on, so that the first of tied entries is the first in the whole window.
    for axis, layout in reversed(list(enumerate(zip(window_dimensions, window_strides, window_dilation)))):
        if layout[:2] != (1, 1):
            windows = windows_along(x, axis, *layout)
            x = (
                Tensor(_total(windows._node, axis=axis + 1))
                if reducer == "sum"
                else _first_best(reducer, windows, axis + 1)
            )
    return x
