"""XLA's gather, scatter and dynamic slices, as NumPy indexing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.lax import GatherScatterMode

from autodiff import numpy as xp
from autodiff.jax_import.translation import Site, translates, widened
from autodiff.tracing.reading import known_value
from autodiff.tracing.tensor import Tensor
from prims.ir.types import Shape, without
from prims.primitives import build

Axes = tuple[int, ...]


class _Windows(NamedTuple):
    """With the operand's axes in `order`, indexing by `picks` gives `[*positions, *window]`."""

    order: list[int]
    picks: tuple[Any, ...]


def _windows(
    shape: Shape, indices: Tensor, sizes: Sequence[int], mapped: Axes, batch: dict[int, int], clamp: bool
) -> _Windows:
    """`indices[..., i]` is a window's start along the axis `mapped[i]`; `batch` pairs other axes with its own.

    Unless `clamp`, a window that does not fit gets an index out of range.
    """
    positions = indices.shape[:-1]
    starts = {axis: Tensor(build.positions(positions, own)) for axis, own in batch.items()}
    outside = None
    for column, axis in enumerate(mapped):
        start, last = indices[..., column], shape[axis] - sizes[axis]
        start = start if start.dtype.itemsize >= 4 else start.astype(np.int32)
        starts[axis] = xp.clip(start, 0, last)
        outside = starts[axis] != start if outside is None else outside | (starts[axis] != start)
    picked = [axis for axis, size in enumerate(sizes) if axis in starts or size < shape[axis]] or [0]
    index = []
    for number, axis in enumerate(picked):
        start = starts[axis] if axis in starts else xp.zeros(positions, np.int32)
        if not number and not clamp and outside is not None:
            start = xp.where(outside, shape[axis], start)
        start = start.reshape((*positions, *[1] * len(picked)))
        offsets = np.arange(sizes[axis], dtype=start.dtype).reshape((-1, *[1] * (len(picked) - number - 1)))
        index.append(start if sizes[axis] == 1 else start + offsets)
    return _Windows([*picked, *without(tuple(range(len(shape))), tuple(picked))], tuple(index))


def _layout(windows: _Windows, positions: int, window_axes: Axes, collapsed: Axes) -> list[int]:
    """For each axis of the picked windows that XLA keeps, its place among the axes of XLA's windows."""
    kept = without(tuple(range(len(windows.order))), collapsed)
    rank = positions + len(kept)
    places = [window_axes[kept.index(axis)] for axis in windows.order if axis in kept]
    return [*without(tuple(range(rank)), window_axes), *places]


_PROMISES = "indices_are_sorted unique_indices"


@translates("gather", ignoring=_PROMISES)
def _gather(
    site: Site, x: Tensor, indices: Tensor, *, dimension_numbers: Any, slice_sizes: Axes, mode: Any, fill_value: Any
) -> Any:
    offset_axes, collapsed, mapped, x_batch, index_batch = map(tuple, dimension_numbers)
    shape, fills = site.result.shape, mode == GatherScatterMode.FILL_OR_DROP
    if not x.ndim or not site.result.size:
        return xp.broadcast_to(x.sum(), shape)
    windows = _windows(x.shape, indices, slice_sizes, mapped, dict(zip(x_batch, index_batch)), clamp=not fills)
    places = xp.transpose(x, windows.order).at[windows.picks]
    picked = places.get(mode="fill", fill_value=fill_value) if fills else places.get(mode="clip")
    layout = _layout(windows, indices.ndim - 1, offset_axes, collapsed + x_batch)
    return xp.transpose(picked.reshape([shape[axis] for axis in layout]), np.argsort(layout).tolist())


_UPDATES = {
    "scatter": "set",
    "scatter-add": "add",
    "scatter-sub": "subtract",
    "scatter-mul": "multiply",
    "scatter-min": "min",
    "scatter-max": "max",
}


@translates(*_UPDATES, *[name.replace("-", "_") for name in _UPDATES], ignoring=f"{_PROMISES} update_consts")
def _scatter(
    site: Site, x: Tensor, indices: Tensor, updates: Tensor, *, dimension_numbers: Any, mode: Any, update_jaxpr: Any
) -> Any:
    name = site.name.replace("_", "-")
    if not updates.size or not x.size:
        return x
    if not x.ndim or (name == "scatter" and update_jaxpr is not None):
        return NotImplemented
    window_axes, inserted, mapped, x_batch, index_batch = map(tuple, dimension_numbers)
    given = iter(window_axes)
    sizes = [1 if axis in inserted + x_batch else updates.shape[next(given)] for axis in range(x.ndim)]
    clamp = mode == GatherScatterMode.CLIP
    windows = _windows(x.shape, indices, sizes, mapped, dict(zip(x_batch, index_batch)), clamp)
    values = xp.transpose(updates, _layout(windows, indices.ndim - 1, window_axes, inserted + x_batch))
    values = values.reshape((*indices.shape[:-1], *[sizes[axis] for axis in windows.order]))
    if name in ("scatter-add", "scatter-sub", "scatter-mul"):
        x, values = widened(x), widened(values)
    update = getattr(xp.transpose(x, windows.order).at[windows.picks], _UPDATES[name])
    changed = update(values, mode="clip" if clamp else "drop")
    return xp.transpose(changed, np.argsort(windows.order).tolist())


def _fixed_slices(x: Tensor, starts: Sequence[Tensor], sizes: Sequence[int]) -> tuple[slice, ...] | None:
    """The window as slices, if its place is a constant. The planner sees through those."""
    slices = []
    for start, size, extent in zip(starts, sizes, x.shape):
        known = np.zeros(()) if size == extent else None if start._node.level else known_value(start)
        if known is None:
            return None
        first = min(max(int(known), 0), extent - size)
        slices.append(slice(first, first + size))
    return tuple(slices)


def _moving_window(x: Tensor, starts: Sequence[Tensor], sizes: Sequence[int]) -> _Windows:
    cut = tuple(axis for axis, size in enumerate(sizes) if size < x.shape[axis])
    return _windows(x.shape, xp.stack([starts[axis] for axis in cut]), sizes, cut, {}, clamp=True)


@translates("dynamic_slice")
def _dynamic_slice(_site: Site, x: Tensor, *starts: Tensor, slice_sizes: Axes) -> Any:
    if (slices := _fixed_slices(x, starts, slice_sizes)) is not None:
        return x[slices]
    order, index = _moving_window(x, starts, slice_sizes)
    return xp.transpose(xp.transpose(x, order).at[index].get(mode="clip"), np.argsort(order).tolist())


@translates("dynamic_update_slice")
def _dynamic_update_slice(_site: Site, x: Tensor, update: Tensor, *starts: Tensor) -> Any:
    if (slices := _fixed_slices(x, starts, update.shape)) is not None:
        return x.at[slices].set(update)
    order, index = _moving_window(x, starts, update.shape)
    changed = xp.transpose(x, order).at[index].set(xp.transpose(update, order), mode="clip")
    return xp.transpose(changed, np.argsort(order).tolist())
