"""JAX's primitives that move, reduce, order and contract arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff import numpy as xp
from autodiff.core.tensor import Tensor
from autodiff.jax_import.translation import Site, translates
from autodiff.numpy.products import contract
from prims import build
from prims.interpreter import uniform_value
from prims.ir.types import BOOL
from prims.primitives.reduction import identity_of

Axes = Sequence[int]


@translates("reshape", "squeeze")
def _reshape(site: Site, x: Tensor, *, dimensions: Axes | None, **_: Any) -> Any:
    reordered = site.name == "reshape" and dimensions is not None
    return (xp.transpose(x, dimensions) if reordered else x).reshape(site.result.shape)


@translates("broadcast_in_dim")
def _broadcast(_site: Site, x: Tensor, *, shape: Axes, broadcast_dimensions: Axes, **_: Any) -> Any:
    kept = [axis for axis, size in zip(broadcast_dimensions, x.shape) if size == shape[axis]]
    return Tensor(build.broadcast_along(build.reshape(x._node, [shape[axis] for axis in kept]), shape, kept))


@translates("iota")
def _iota(_site: Site, *, shape: Axes, dimension: int, **_: Any) -> Any:
    return Tensor(build.positions(tuple(shape), dimension))


_MOVES: dict[str, Callable[..., Any]] = {
    "transpose": lambda x, *, permutation: xp.transpose(x, permutation),
    "rev": lambda x, *, dimensions: xp.flip(x, tuple(dimensions)),
    "concatenate": lambda *parts, dimension: xp.concatenate(parts, dimension),
    "stack": lambda *parts, axis: xp.stack(parts, axis),
    "unstack": lambda x, *, axis: xp.unstack(x, axis=axis),
    "split": lambda x, *, sizes, axis: xp.split(x, np.cumsum(sizes)[:-1].tolist(), axis),
    "tile": lambda x, *, reps: xp.tile(x, reps),
    "slice": lambda x, *, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    ],
}


@translates(*_MOVES)
def _move(site: Site, *operands: Tensor, **params: Any) -> Any:
    return _MOVES[site.name](*operands, **params)


def pad(x: Tensor, amounts: Sequence[Axes], fill: Tensor | None = None) -> Any:
    """XLA's padding: (before, after, between) for each axis, where a negative amount cuts. `None` fills with zeros."""
    if fill is not None and uniform_value(fill._node) != 0:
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
def _reduce(site: Site, x: Tensor, *, axes: Axes, **_: Any) -> Any:
    if site.name in ("reduce_and", "reduce_or") and x.dtype != BOOL:
        return NotImplemented
    if site.name in ("reduce_max", "reduce_min") and not x.size:
        return Tensor(build.full(site.result, identity_of(site.name.removeprefix("reduce_"), x.dtype)))
    return _REDUCTIONS[site.name](x, tuple(axes))


@translates("argmax", "argmin")
def _position_of_extreme(site: Site, x: Tensor, *, axes: Axes, **_: Any) -> Any:
    return (xp.argmax if site.name == "argmax" else xp.argmin)(x, axes[0])


def _running(combine: Callable[..., Any]) -> Callable[..., Any]:
    """A cumulative form of an associative function, in a logarithmic number of steps."""

    def accumulate(x: Tensor, axis: int) -> Any:
        x, reach = xp.moveaxis(x, axis, 0), 1
        while reach < len(x):
            x, reach = xp.concatenate([x[:reach], combine(x[:-reach], x[reach:])]), 2 * reach
        return xp.moveaxis(x, 0, axis)

    return accumulate


_CUMULATIVE = {
    "cumsum": xp.cumsum,
    "cumprod": xp.cumprod,
    "cummax": _running(xp.maximum),
    "cummin": _running(xp.minimum),
    "cumlogsumexp": _running(xp.logaddexp),
}


@translates(*_CUMULATIVE)
def _accumulate(site: Site, x: Tensor, *, axis: int, reverse: bool) -> Any:
    accumulate = _CUMULATIVE[site.name]
    return xp.flip(accumulate(xp.flip(x, axis), axis), axis) if reverse else accumulate(x, axis)


@translates("sort")
def _sort(_site: Site, *operands: Tensor, dimension: int, num_keys: int, **_: Any) -> Any:
    # Stable sorts, from the last key to the first, give the lexicographic order.
    for key in reversed(range(num_keys)):
        order = xp.argsort(operands[key], dimension)
        operands = tuple(xp.take_along_axis(x, order, dimension) for x in operands)
    return operands


@translates("top_k")
def _largest(_site: Site, x: Tensor, *, k: int, axis: int = -1, **_: Any) -> Any:
    # Sorted backwards and read backwards, ties keep their order.
    backwards = xp.flip(xp.argsort(xp.flip(x, axis), axis), axis)
    order = x.shape[axis] - 1 - backwards[(slice(None),) * (axis % x.ndim) + (slice(k),)]
    return [xp.take_along_axis(x, order, axis), order]


@translates("dot_general")
def _contract(site: Site, x: Tensor, y: Tensor, *, dimension_numbers: Any, **_: Any) -> Any:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    shared = dict(zip([*y_summed, *y_batch], [*x_summed, *x_batch]))
    left, right = list(range(x.ndim)), [shared.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    free = [name for name in left + right if name not in shared.values()]
    x_node, y_node = (build.convert(operand._node, site.result.dtype) for operand in (x, y))
    return contract(x_node, left, y_node, right, [*x_batch, *free])
