"""Reading a NumPy index: the slices that make a view, then the arrays that pick from it."""

import operator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from autodiff.numpy.arithmetic import clip
from autodiff.numpy.logic import where
from autodiff.tracing.errors import UnknownValueError
from autodiff.tracing.promotion import as_tensor, broadcast_all
from autodiff.tracing.reading import known_value
from autodiff.tracing.tensor import ArrayLike, Tensor
from autodiff.tracing.traces import VARIABLE
from prims.ir.graph import Node
from prims.ir.types import BOOL, INT32, Shape, is_integer
from prims.primitives import build

MODES = (None, "clip", "fill", "drop", "promise_in_bounds")


@dataclass
class Selection:
    """`x[index]` is: take `ranges` along the axes, reshape to `view`, and pick `arrays` along the axes `picked`."""

    ranges: list[range]
    view: Shape
    picked: list[int]
    arrays: list[ArrayLike]
    # NumPy puts the picked axes first when a slice stands between the arrays.
    in_front: bool


def slice_params(shape: Shape, ranges: list[range]) -> dict[str, Any] | None:
    """The params of `strided_slice`, or `None` if nothing is cut."""
    cut = [(axis, r.start, r.stop, r.step, shape[axis]) for axis, r in enumerate(ranges) if r != range(shape[axis])]
    return dict(zip(("axes", "starts", "ends", "strides", "sizes"), zip(*cut))) if cut else None


def known_bound(bound: Any) -> int | None:
    if isinstance(bound, Tensor | jax.core.Tracer) and known_value(bound) is None:
        raise UnknownValueError("the bounds of a slice set its shape, so they cannot be traced; use xp.dynamic_slice")
    return None if bound is None else operator.index(bound)


def slice_range(item: slice, size: int) -> range:
    start, stop, step = map(known_bound, (item.start, item.stop, item.step))
    if step == 0:
        raise ValueError("the stride is zero; use a positive one to go forward or a negative one to go back")
    return range(size)[start:stop:step] or range(0)


def _classify(item: Any) -> Any:
    """An int, a slice, `None`, `...`, a known boolean mask, or an integer tensor."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    tensor = as_tensor(np.zeros(0, INT32) if isinstance(item, list | tuple) and not item else item)
    if tensor.dtype == BOOL:
        if (mask := known_value(tensor)) is None:
            raise UnknownValueError("a boolean mask sets the result's shape, so it cannot be traced; use xp.where")
        return mask
    if not is_integer(tensor.dtype):
        raise IndexError(f"an index must hold integers or booleans, not {tensor.dtype}; convert it with astype")
    return tensor


def require_mode(mode: str | None) -> None:
    if mode not in MODES:
        raise ValueError(f"there is no mode {mode!r}; choose from {', '.join(map(repr, MODES))}")


def select(shape: Shape, index: Any, mode: str | None = None) -> Selection:
    require_mode(mode)
    items = [_classify(item) for item in (index if isinstance(index, tuple) else (index,))]
    used = sum(
        item.ndim if isinstance(item, np.ndarray) else item is not None and item is not Ellipsis for item in items
    )
    ellipses = sum(item is Ellipsis for item in items)
    if used > len(shape) or ellipses > 1:
        raise IndexError(f"the index names {used} axes and {ellipses} `...`; at most {len(shape)} and one are allowed")
    picking = [at for at, item in enumerate(items) if isinstance(item, int | np.ndarray | Tensor)]
    ranges: list[range] = []
    view: list[int] = []
    arrays: dict[int, Any] = {}

    def keep(taken: range, array: Any = None) -> None:
        if array is not None:
            arrays[len(view)] = array
        ranges.append(taken)
        view.append(len(taken))

    for item in items + [Ellipsis] * (1 - ellipses):
        rest = shape[len(ranges) :]
        if item is None:
            view.append(1)
        elif item is Ellipsis:
            for size in rest[: len(shape) - used]:
                keep(range(size))
        elif isinstance(item, slice):
            keep(slice_range(item, rest[0]))
        elif isinstance(item, int) and -rest[0] <= item < rest[0]:
            ranges.append(range(item % rest[0], item % rest[0] + 1))
        elif not isinstance(item, np.ndarray):
            keep(range(rest[0]), item)
        elif item.shape != rest[: item.ndim]:
            raise IndexError(f"a mask of shape {item.shape} does not fit axes of sizes {rest[: item.ndim]}")
        elif item.ndim:
            for size, places in zip(rest, np.nonzero(item)):
                keep(range(size), places)
        else:
            arrays[len(view)] = np.zeros(int(item), INT32)
            view.append(1)
    apart = bool(picking) and picking[-1] - picking[0] >= len(picking)
    return Selection(ranges, tuple(view), list(arrays), list(arrays.values()), apart)


def as_index(array: ArrayLike) -> Tensor:
    """Integers, wide enough that an axis's size can be added to them."""
    index = as_tensor(np.zeros(0, INT32) if isinstance(array, list | tuple) and not array else array)
    if not is_integer(index.dtype):
        raise IndexError(f"an index must hold integers, not {index.dtype}; convert it with astype")
    return index if index.dtype.itemsize >= 4 else Tensor(build.convert(index._node, INT32))


def known_index(index: Tensor) -> np.ndarray | None:
    """An index that depends on a transform's argument counts as traced, even where its value could be found."""
    return known_value(index) if index._node.level <= VARIABLE else None


def coordinates(
    arrays: list[ArrayLike], sizes: Shape, mode: str | None, *, from_end: bool = True
) -> tuple[Node, Tensor | None]:
    """Indices along a new last axis, clamped into range, and where they were in range; `None` if that is everywhere.

    A negative index counts `from_end`, or else is out of range.
    """
    require_mode(mode)
    columns, valid = [], None
    indices = [as_index(array) for array in arrays]
    anything_picked = all(index.size for index in indices)
    for index, size in zip(indices, sizes, strict=True):
        if anything_picked and not size and mode not in ("fill", "drop"):
            raise IndexError("every index is out of bounds for an axis of size 0; pass mode='fill' or mode='drop'")
        known = known_index(index)
        outside = None if known is None else known[(known < (-size if from_end else 0)) | (known >= size)]
        if anything_picked and mode is None and outside is not None and outside.size:
            raise IndexError(
                f"index {outside[0]} is out of bounds for an axis of size {size}; pass mode= if that is meant"
            )
        if known is None or np.any((known < 0) | (known >= size)):
            index = where(index < 0, index + size, index) if from_end else index
            inside = (index >= 0) & (index < size)
            if outside is None or outside.size:
                index, valid = clip(index, 0, max(size - 1, 0)), inside if valid is None else valid & inside
        columns.append(build.convert(index._node, INT32))
    try:
        columns = broadcast_all(columns)
    except ValueError as error:
        raise IndexError(f"the index arrays do not go together: {error}") from None
    shape = columns[0].shape
    return build.stack(columns, len(shape)), None if valid is None else Tensor(build.broadcast_to(valid._node, shape))
