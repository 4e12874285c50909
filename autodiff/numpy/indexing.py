"""`x[index]` and `x.at[index]`.

A known index out of range is an error unless `mode` says otherwise. A traced one is clamped when read and dropped when
written.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autodiff.core.errors import user_facing
from autodiff.core.operators import operator
from autodiff.core.promotion import promote
from autodiff.core.tensor import Array, ArrayLike, Tensor, as_node, as_tensor
from autodiff.numpy.creation import full
from autodiff.numpy.logic import where
from autodiff.numpy.selection import Selection, coordinates, select, slice_params
from autodiff.rules import gathering, slicing
from prims import build
from prims.ir.graph import Node
from prims.ir.types import BOOL, ArrayType, Shape, is_float, without
from prims.primitives import elementwise as ew
from prims.primitives.indexing import gather_type


def _view(x: Node, selection: Selection) -> Node:
    params = slice_params(x.shape, selection.ranges)
    return build.reshape(slicing.strided_slice(x, **params) if params else x, selection.view)


@dataclass
class Picking:
    """The array part of an index, in the layout of `gather`: `x` has its picked axes together, from `axis` on."""

    x: Node
    index: Node
    axis: int
    valid: Tensor | None
    # From the view's axes to those of `x`, and from the gathered axes to those that the user sees.
    view_order: list[int]
    result_order: list[int]

    @property
    def gathered(self) -> ArrayType:
        return gather_type(self.x.type, self.index.type, axis=self.axis, batch=0)

    def spread(self, flags: Tensor) -> Tensor:
        """One flag per position, over everything that is gathered there."""
        return Tensor(build.broadcast_along(flags._node, self.gathered.shape, range(self.axis, self.axis + flags.ndim)))


def _picking(view: Node, selection: Selection, mode: str | None) -> Picking:
    picked = selection.picked
    index, valid = coordinates(selection.arrays, tuple(view.shape[axis] for axis in picked), mode)
    axis = picked[0] if picked[-1] - picked[0] < len(picked) else 0
    others = without(tuple(range(view.ndim)), tuple(picked))
    view_order = [*others[:axis], *picked, *others[axis:]]
    positions, rank = range(axis, axis + index.ndim - 1), len(others) + index.ndim - 1
    result_order = sorted(range(rank), key=lambda at: selection.in_front and at not in positions)
    return Picking(build.transpose(view, view_order), index, axis, valid, view_order, result_order)


@operator
def getitem(x: ArrayLike, index: Any, mode: str | None = None, fill_value: ArrayLike | None = None) -> Array:
    tensor = as_tensor(x)
    selection = select(tensor.shape, index, mode)
    view = _view(tensor._node, selection)
    if not selection.arrays:
        return Tensor(view, tensor._weak)
    picking = _picking(view, selection, mode)
    result = Tensor(gathering.gather(picking.x, picking.index, axis=picking.axis, batch=0))
    if picking.valid is not None and mode in ("fill", "drop"):
        fill = _default_fill(result.dtype) if fill_value is None else fill_value
        result = where(picking.spread(picking.valid), result, full((), fill, result.dtype))
    return Tensor(build.transpose(result._node, picking.result_order))


def _default_fill(dtype: Any) -> Any:
    """As in JAX: a value that stands out."""
    if dtype == BOOL or is_float(dtype):
        return np.nan if is_float(dtype) else True
    return np.iinfo(dtype).min or np.iinfo(dtype).max


def fitted_updates(values: ArrayLike, x: Tensor, shape: Shape) -> Node:
    """`values` in the dtype of `x`, broadcast to `shape`."""
    (_, node), _ = promote(x, values)
    if is_float(node.dtype) and not is_float(x.dtype):
        raise TypeError(f"writing floats into {x.dtype} would cut them off; convert one side with astype")
    extra = max(node.ndim - len(shape), 0)
    sizes = node.shape[extra:]
    if set(node.shape[:extra]) - {1} or any(size not in (1, wanted) for size, wanted in zip(sizes[::-1], shape[::-1])):
        raise ValueError(f"values of shape {node.shape} do not broadcast to the indexed shape {shape}")
    return build.broadcast_to(build.reshape(build.convert(node, x.dtype), sizes), shape)


def _write_view(x: Node, selection: Selection, view: Node) -> Node:
    params = slice_params(x.shape, selection.ranges)
    view = build.reshape(view, [len(taken) for taken in selection.ranges])
    if params is None:
        return view
    written = slicing.strided_slice_grad(build.full(ArrayType(view.shape, BOOL), True), **params)
    return ew.select(written, slicing.strided_slice_grad(view, **params), x)


def update(
    x: ArrayLike,
    index: Any,
    values: ArrayLike,
    mode: str | None,
    combine: Callable[[Tensor, Tensor], Tensor],
    scatter: Callable[[Node, Node, Node, int], Node],
) -> Tensor:
    """`combine(old, new)` updates a view; `scatter(x, index, updates, axis)` does the same at picked places."""
    tensor = as_tensor(x)
    selection = select(tensor.shape, index, mode)
    view = _view(tensor._node, selection)
    if not selection.arrays:
        changed = combine(Tensor(view), Tensor(fitted_updates(values, tensor, view.shape)))._node
        return Tensor(_write_view(tensor._node, selection, changed))
    picking = _picking(view, selection, mode)
    seen = tuple(picking.gathered.shape[at] for at in picking.result_order)
    updates = build.transpose(fitted_updates(values, tensor, seen), np.argsort(picking.result_order).tolist())
    target, places, axis = picking.x, picking.index, picking.axis
    if picking.valid is not None and mode != "clip":
        # Updates out of range go to a spare place, which is cut off again.
        spare = np.eye(places.shape[-1], dtype=places.dtype)[0] * target.shape[axis]
        target, places = (
            build.pad_axis(target, axis, 0, 1),
            as_node(where(picking.valid[..., None], Tensor(places), spare)),
        )
    changed = build.slice_axis(scatter(target, places, updates, axis), axis, 0, picking.x.shape[axis])
    return Tensor(
        _write_view(tensor._node, selection, build.transpose(changed, np.argsort(picking.view_order).tolist()))
    )


def _scatter(overwrite: bool) -> Callable[[Node, Node, Node, int], Node]:
    return lambda x, index, updates, axis: gathering.scatter(x, index, updates, axis=axis, batch=0, overwrite=overwrite)


@operator
def at_set(x: ArrayLike, index: Any, values: ArrayLike, mode: str | None = None) -> Array:
    return update(x, index, values, mode, lambda _, new: new, _scatter(overwrite=True))


@operator
def at_add(x: ArrayLike, index: Any, values: ArrayLike, mode: str | None = None) -> Array:
    return update(x, index, values, mode, lambda old, new: old + new, _scatter(overwrite=False))


@dataclass(frozen=True)
class At:
    """`x.at[index]`: places to read, or to update in a new tensor."""

    _x: Tensor
    _index: Any = Ellipsis

    def __getitem__(self, index: Any) -> "At":
        return At(self._x, index)

    @user_facing
    def get(self, *, mode: str | None = None, fill_value: ArrayLike | None = None) -> Array:
        """`x[index]`. Out of range, `mode="clip"` reads the nearest entry and `mode="fill"` gives `fill_value`."""
        return getitem(self._x, self._index, "fill" if mode is None and fill_value is not None else mode, fill_value)

    @user_facing
    def set(self, values: ArrayLike, *, mode: str | None = None) -> Array:
        """Write `values`. Of duplicates the last wins, and the others get a zero gradient."""
        return at_set(self._x, self._index, values, mode)

    @user_facing
    def add(self, values: ArrayLike, *, mode: str | None = None) -> Array:
        """Add `values`; duplicates accumulate."""
        return at_add(self._x, self._index, values, mode)
