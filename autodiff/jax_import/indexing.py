"""XLA's gather, scatter and dynamic slices, as NumPy indexing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.lax import GatherScatterMode

from autodiff import numpy as xp
from autodiff.derivatives.requests import REVERSE
from autodiff.jax_import.conventions import imitated_mode
from autodiff.jax_import.exact import is_on_tangents
from autodiff.jax_import.translation import Site, translates, widened
from autodiff.numpy.logic import by_cases
from autodiff.runtime.leaves import find_leaves
from autodiff.tracing.reading import known_value
from autodiff.tracing.tensor import Tensor
from autodiff.transforms.differentiation import stop_gradient
from prims.ir.types import Shape, has_tangent, is_complex, without
from prims.primitives import build
from prims.primitives.constants import constant

Axes = tuple[int, ...]


class _Windows(NamedTuple):
    """With the operand's axes in `order`, indexing by `picks` gives `[*positions, *window]`, but for unit axes."""

    order: list[int]
    picks: tuple[Any, ...]
    # The positions whose windows do not fit.
    outside: Tensor | None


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
        inside = xp.clip(start, 0, last)
        outside = inside != start if outside is None else outside | (inside != start)
        if last:
            starts[axis] = inside
    picked = [axis for axis, size in enumerate(sizes) if axis in starts or size < shape[axis]] or [0]
    # Axes of size 1 are left out: the planner reads entries at a plain list of coordinates.
    long, wide = [size for size in positions if size != 1] or [1], [axis for axis in picked if sizes[axis] != 1]
    index = []
    for number, axis in enumerate(picked):
        start = starts[axis] if axis in starts else xp.zeros(positions, np.int32)
        if not number and not clamp and outside is not None:
            start = xp.where(outside, shape[axis], start)
        start = start.reshape((*long, *[1] * len(wide)))
        offsets = np.arange(sizes[axis], dtype=start.dtype).reshape((-1, *[1] * sum(at > axis for at in wide)))
        index.append(start + offsets if axis in wide else start)
    return _Windows([*picked, *without(tuple(range(len(shape))), tuple(picked))], tuple(index), outside)


def _fixed_window(shape: Shape, indices: Tensor, sizes: Sequence[int], mapped: Axes) -> tuple[slice, ...] | None:
    """A single window as slices, if it fits and its place is written in the program. An array may change by call."""
    if indices.size != len(mapped) or indices._node.level:
        return None
    if any(leaf.op is not constant for leaf in find_leaves([indices._node])) or (known := known_value(indices)) is None:
        return None
    starts = dict.fromkeys(range(len(shape)), 0) | dict(zip(mapped, known.ravel().tolist()))
    slices = tuple(slice(start, start + size) for start, size in zip(starts.values(), sizes))
    return slices if all(part.start >= 0 and part.stop <= size for part, size in zip(slices, shape)) else None


def _fixed_diagonal(x: Tensor, picks: Sequence[Tensor]) -> Any:
    """`x[picks]` if those are constants that count up together. Unlike a gather, a diagonal keeps rows apart."""
    if len(picks) < 2 or any(pick.ndim != 1 or pick._node.level for pick in picks):
        return None
    runs = []
    for known, size in zip(map(known_value, picks), x.shape):
        if known is None or known[-1] >= size or np.any(np.diff(known) != 1):
            return None
        runs.append(slice(int(known[0]), int(known[-1]) + 1))
    x = x[tuple(runs)]
    for _ in runs[1:]:
        x = xp.moveaxis(xp.diagonal(x), -1, 0)
    return x


def _held_outside(picked: Tensor, outside: Tensor) -> Any:
    """JAX's reverse mode gives no derivative to an entry that was read through a clamped index."""
    if not has_tangent(picked.dtype) or is_on_tangents():
        return picked
    if not outside._node.level and (known := known_value(outside)) is not None and not known.any():
        return picked
    return by_cases(outside, stop_gradient(picked), picked)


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
    if mapped and (slices := _fixed_window(x.shape, indices, slice_sizes, mapped)) is not None:
        return x[slices].reshape(shape)
    windows = _windows(x.shape, indices, slice_sizes, mapped, dict(zip(x_batch, index_batch)), clamp=not fills)
    x = xp.transpose(x, windows.order)
    if (picked := _fixed_diagonal(x, windows.picks)) is None:
        places = x.at[windows.picks]
        picked = places.get(mode="fill", fill_value=fill_value) if fills else places.get(mode="clip")
    layout = _layout(windows, indices.ndim - 1, offset_axes, collapsed + x_batch)
    picked = picked.reshape([shape[axis] for axis in layout])
    if mode == GatherScatterMode.PROMISE_IN_BOUNDS and imitated_mode() == REVERSE and windows.outside is not None:
        picked = _held_outside(picked, windows.outside[(..., *[None] * len(offset_axes))])
    return xp.transpose(picked, np.argsort(layout).tolist())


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
    if is_complex(x.dtype) and name in ("scatter-min", "scatter-max"):
        return NotImplemented
    window_axes, inserted, mapped, x_batch, index_batch = map(tuple, dimension_numbers)
    given = iter(window_axes)
    sizes = [1 if axis in inserted + x_batch else updates.shape[next(given)] for axis in range(x.ndim)]
    if name in ("scatter-add", "scatter-sub", "scatter-mul"):
        x, updates = widened(x), widened(updates)
    if mapped and (slices := _fixed_window(x.shape, indices, sizes, mapped)) is not None:
        return getattr(x.at[slices], _UPDATES[name])(updates.reshape(sizes))
    clamp = mode == GatherScatterMode.CLIP
    windows = _windows(x.shape, indices, sizes, mapped, dict(zip(x_batch, index_batch)), clamp)
    values = xp.transpose(updates, _layout(windows, indices.ndim - 1, window_axes, inserted + x_batch))
    return _updated(x, windows, values, _UPDATES[name], "clip" if clamp else "drop")


def _updated(x: Tensor, windows: _Windows, values: Tensor, method: str, mode: str) -> Any:
    x = xp.transpose(x, windows.order)
    shape = (*np.broadcast_shapes(*[pick.shape for pick in windows.picks]), *x.shape[len(windows.picks) :])
    changed = getattr(x.at[windows.picks], method)(values.reshape(shape), mode=mode)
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
    order, index, _ = _moving_window(x, starts, slice_sizes)
    window = xp.transpose(x, order).at[index].get(mode="clip").reshape([slice_sizes[axis] for axis in order])
    return xp.transpose(window, np.argsort(order).tolist())


@translates("dynamic_update_slice")
def _dynamic_update_slice(_site: Site, x: Tensor, update: Tensor, *starts: Tensor) -> Any:
    if (slices := _fixed_slices(x, starts, update.shape)) is not None:
        return x.at[slices].set(update)
    windows = _moving_window(x, starts, update.shape)
    return _updated(x, windows, xp.transpose(update, windows.order), "set", "clip")
