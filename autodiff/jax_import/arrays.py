"""JAX's primitives that move, reduce, order and contract arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff import numpy as xp
from autodiff.jax_import.diagonals import sum_along_diagonal
from autodiff.jax_import.exact import total_order
from autodiff.jax_import.translation import Site, translates, widened
from autodiff.tracing.tensor import Tensor
from prims.ir.types import BOOL
from prims.primitives import build
from prims.primitives.reduction import identity_of
from prims.primitives.uniform import is_zero

Axes = Sequence[int]


@translates("reshape", "squeeze", ignoring="new_sizes")
def _reshape(site: Site, x: Tensor, *, dimensions: Axes | None) -> Any:
    reordered = site.name == "reshape" and dimensions is not None
    return (xp.transpose(x, dimensions) if reordered else x).reshape(site.result.shape)


@translates("broadcast_in_dim")
def _broadcast(_site: Site, x: Tensor, *, shape: Axes, broadcast_dimensions: Axes) -> Any:
    kept = [axis for axis, size in zip(broadcast_dimensions, x.shape) if size == shape[axis]]
    return Tensor(build.broadcast_along(build.reshape(x._node, [shape[axis] for axis in kept]), shape, kept))


@translates("iota", ignoring="dtype")
def _iota(_site: Site, *, shape: Axes, dimension: int) -> Any:
    return Tensor(build.positions(tuple(shape), dimension))


_MOVES: dict[str, Callable[..., Any]] = {
    "transpose": lambda _, x, *, permutation: xp.transpose(x, permutation),
    "rev": lambda _, x, *, dimensions: xp.flip(x, tuple(dimensions)),
    "concatenate": lambda _, *parts, dimension: xp.concatenate(parts, dimension),
    "stack": lambda _, *parts, axis: xp.stack(parts, axis),
    "unstack": lambda _, x, *, axis: xp.unstack(x, axis=axis),
    "split": lambda _, x, *, sizes, axis: xp.split(x, np.cumsum(sizes)[:-1].tolist(), axis),
    "tile": lambda _, x, *, reps: xp.tile(x, reps),
    "slice": lambda _, x, *, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    ],
}
for _name, _move in _MOVES.items():
    translates(_name)(_move)


def pad(x: Tensor, amounts: Sequence[Axes], fill: Tensor | None = None) -> Any:
    """XLA's padding: (before, after, between) for each axis, where a negative amount cuts. `None` fills with zeros."""
    if fill is not None and not is_zero(fill._node, negative=False):
        return xp.where(pad(xp.ones(x.shape, BOOL), amounts), pad(x, amounts), fill)
    node = x._node
    for axis, (before, after, between) in enumerate(amounts):
        node = build.pad_axis(node, axis, max(int(before), 0), max(int(after), 0), int(between))
        node = build.slice_axis(node, axis, max(-int(before), 0), node.shape[axis] - max(-int(after), 0))
    return Tensor(node)


@translates("pad")
def _pad(_site: Site, x: Tensor, fill: Tensor, *, padding_config: Sequence[Axes]) -> Any:
    return pad(x, padding_config, fill)


_REDUCTIONS = {
    "reduce_sum": xp.sum,
    "reduce_prod": xp.prod,
    "reduce_max": xp.max,
    "reduce_min": xp.min,
    "reduce_and": xp.all,
    "reduce_or": xp.any,
}


@translates(*_REDUCTIONS)
def _reduce(site: Site, x: Tensor, *, axes: Axes) -> Any:
    if site.name in ("reduce_and", "reduce_or") and x.dtype != BOOL:
        return NotImplemented
    if site.name in ("reduce_max", "reduce_min") and not x.size:
        return Tensor(build.full(site.result, identity_of(site.name.removeprefix("reduce_"), x.dtype)))
    if site.name == "reduce_sum" and (shorter := sum_along_diagonal(x._node, tuple(axes))):
        return Tensor(shorter)
    return _REDUCTIONS[site.name](widened(x) if site.name == "reduce_prod" else x, tuple(axes))


@translates("argmax", "argmin", ignoring="index_dtype")
def _position_of_extreme(site: Site, x: Tensor, *, axes: Axes) -> Any:
    return (xp.argmax if site.name == "argmax" else xp.argmin)(x, axes[0])


_CUMULATIVE = {
    "cumsum": xp.cumsum,
    "cumprod": xp.cumprod,
    "cummax": xp.cummax,
    "cummin": xp.cummin,
    "cumlogsumexp": xp.logcumsumexp,
}


@translates(*_CUMULATIVE)
def _accumulate(site: Site, x: Tensor, *, axis: int, reverse: bool) -> Any:
    accumulate, x = _CUMULATIVE[site.name], widened(x)
    return xp.flip(accumulate(xp.flip(x, axis), axis), axis) if reverse else accumulate(x, axis)


@translates("fft")
def _fourier(_site: Site, x: Tensor, *, fft_type: Any, fft_lengths: Axes) -> Any:
    return getattr(xp.fft, f"{fft_type.name.lower()}n")(x, fft_lengths)


@translates("sort", ignoring="is_stable")
def _sort(_site: Site, *operands: Tensor, dimension: int, num_keys: int) -> Any:
    # Stable sorts, from the last key to the first, give the lexicographic order.
    for key in reversed(range(num_keys)):
        order = xp.argsort(operands[key], dimension)
        operands = tuple(xp.take_along_axis(x, order, dimension) for x in operands)
    return operands


@translates("top_k", ignoring="is_stable")
def _largest(_site: Site, x: Tensor, *, k: int, axis: int = -1) -> Any:
    # Sorted backwards and read backwards, ties keep their order.
    backwards = xp.flip(xp.argsort(xp.flip(total_order(x), axis), axis), axis)
    order = x.shape[axis] - 1 - backwards[(slice(None),) * (axis % x.ndim) + (slice(k),)]
    return [xp.take_along_axis(x, order, axis), order]
