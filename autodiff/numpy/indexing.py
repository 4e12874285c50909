"""`x[index]` and `x.at[index]`.

Out of range, a known index raises unless `mode` says otherwise. A traced read is clamped, and a traced write dropped.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from autodiff.derivatives import gathering, masks, slicing
from autodiff.numpy.arithmetic import add, maximum, minimum, multiply
from autodiff.numpy.logic import where
from autodiff.numpy.selection import Selection, coordinates, select, slice_params
from autodiff.tracing.errors import user_facing
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_node, as_tensor, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Node
from prims.ir.types import BOOL, ArrayType, Shape, has_tangent, is_complex, without
from prims.primitives import build, elementwise as ew
from prims.primitives.indexing import gather_type


def _view(x: Node, selection: Selection) -> Node:
    params = slice_params(x.shape, selection.ranges)
    return build.reshape(slicing.strided_slice(x, **params) if params else x, selection.view)


# (x, index, updates, *, axis, batch) -> x, updated
Scatter = Callable[..., Node]
overwriting: Scatter = partial(gathering.scatter, overwrite=True)
adding: Scatter = partial(gathering.scatter, overwrite=False)


@dataclass
class Places:
    """Entries of `x`, in the layout of `gather`. `index` is clamped into range, and `valid` says where it was so."""

    x: Node
    index: Node
    valid: Tensor | None
    axis: int
    batch: int = 0

    @property
    def shape(self) -> Shape:
        return gather_type(self.x.type, self.index.type, axis=self.axis, batch=self.batch).shape

    def _where_valid(self, entries: Node, otherwise: Node) -> Node:
        assert self.valid is not None
        axes = [*range(self.batch), *range(self.axis, self.axis + self.valid.ndim - self.batch)]
        # The entries that are not read are no missing data, so the mask need not pass the products before them.
        return ew.select(
            masks.incidental(build.broadcast_along(self.valid._node, self.shape, axes)), entries, otherwise
        )

    def read(self, mode: str | None, fill_value: ArrayLike | None) -> Node:
        entries = gathering.gather(self.x, self.index, axis=self.axis, batch=self.batch)
        if mode not in ("fill", "drop"):
            return entries
        fill = _default_fill(entries.dtype) if fill_value is None else fill_value
        filling = build.broadcast_to(fitted_updates(fill, Tensor(self.x), ()), self.shape)
        return entries if self.valid is None else self._where_valid(entries, filling)

    def write(self, scatter: Scatter, updates: Node, mode: str | None) -> Node:
        if self.valid is None or mode == "clip":
            return scatter(self.x, self.index, updates, axis=self.axis, batch=self.batch)
        # Updates out of range go to a spare place, which is cut off again.
        size = self.x.shape[self.axis]
        spare = np.eye(self.index.shape[-1], dtype=self.index.dtype)[0] * size
        index = as_node(where(self.valid[..., None], Tensor(self.index), spare))
        if scatter is gathering.scatter_product:
            # Factors that meet at the spare place would pass a NaN to each other's derivative.
            updates = self._where_valid(updates, build.zeros(updates.type))
        changed = scatter(build.pad_axis(self.x, self.axis, 0, 1), index, updates, axis=self.axis, batch=self.batch)
        return build.slice_axis(changed, self.axis, 0, size)


def reading_mode(mode: str | None, fill_value: ArrayLike | None) -> str | None:
    """A `fill_value` implies the mode that uses it."""
    return "fill" if mode is None and fill_value is not None else mode


def _picking(view: Node, selection: Selection, mode: str | None) -> tuple[Places, list[int], list[int]]:
    """The picked places, the order that brings the picked axes together, and the order in which the user sees them."""
    picked = selection.picked
    index, valid = coordinates(selection.arrays, tuple(view.shape[axis] for axis in picked), mode)
    axis = picked[0] if picked[-1] - picked[0] < len(picked) else 0
    others = without(tuple(range(view.ndim)), tuple(picked))
    view_order = [*others[:axis], *picked, *others[axis:]]
    positions, rank = range(axis, axis + index.ndim - 1), len(others) + index.ndim - 1
    result_order = sorted(range(rank), key=lambda at: selection.in_front and at not in positions)
    return Places(build.transpose(view, view_order), index, valid, axis), view_order, result_order


@operator
def getitem(x: ArrayLike, index: Any, mode: str | None = None, fill_value: ArrayLike | None = None) -> Array:
    tensor, mode = as_tensor(x), reading_mode(mode, fill_value)
    selection = select(tensor.shape, index, mode)
    view = _view(tensor._node, selection)
    if not selection.arrays:
        return Tensor(view, tensor._weak)
    places, _, result_order = _picking(view, selection, mode)
    return Tensor(build.transpose(places.read(mode, fill_value), result_order))


def _default_fill(dtype: Any) -> Any:
    """As in JAX: a value that stands out."""
    if dtype == BOOL or has_tangent(dtype):
        return np.nan if has_tangent(dtype) else True
    return np.asarray(np.iinfo(dtype).min or np.iinfo(dtype).max, dtype)


def fitted_updates(values: ArrayLike, x: Tensor, shape: Shape) -> Node:
    """`values` in the dtype of `x`, broadcast to `shape`."""
    (_, node), _ = promote(x, values)
    if is_complex(node.dtype) and not is_complex(x.dtype):
        raise TypeError(f"writing complex numbers into {x.dtype} would cut them off; convert one side with astype")
    if has_tangent(node.dtype) and not has_tangent(x.dtype):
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
    scatter: Scatter,
) -> Tensor:
    """`combine(old, new)` updates a view; `scatter` does the same at picked places."""
    tensor = as_tensor(x)
    selection = select(tensor.shape, index, mode)
    view = _view(tensor._node, selection)
    if not selection.arrays:
        changed = combine(Tensor(view), Tensor(fitted_updates(values, tensor, view.shape)))._node
        return Tensor(_write_view(tensor._node, selection, changed))
    places, view_order, result_order = _picking(view, selection, mode)
    updates = fitted_updates(values, tensor, tuple(places.shape[at] for at in result_order))
    changed = places.write(scatter, build.transpose(updates, np.argsort(result_order).tolist()), mode)
    return Tensor(_write_view(tensor._node, selection, build.transpose(changed, np.argsort(view_order).tolist())))


@operator
def at_set(x: ArrayLike, index: Any, values: ArrayLike, mode: str | None = None) -> Array:
    return update(x, index, values, mode, lambda _, new: new, overwriting)


@operator
def at_add(x: ArrayLike, index: Any, values: ArrayLike, mode: str | None = None) -> Array:
    return update(x, index, values, mode, add, adding)


@operator
def at_subtract(x: ArrayLike, index: Any, values: ArrayLike, mode: str | None = None) -> Array:
    (_, promoted), _ = promote(x, values)
    return at_add(x, index, -Tensor(promoted), mode)


@operator
def at_multiply(x: ArrayLike, index: Any, values: ArrayLike, mode: str | None = None) -> Array:
    return update(x, index, values, mode, multiply, gathering.scatter_product)


@operator
def at_min(x: ArrayLike, index: Any, values: ArrayLike, mode: str | None = None) -> Array:
    return update(x, index, values, mode, minimum, gathering.scatter_min)


@operator
def at_max(x: ArrayLike, index: Any, values: ArrayLike, mode: str | None = None) -> Array:
    return update(x, index, values, mode, maximum, gathering.scatter_max)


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
        return getitem(self._x, self._index, mode, fill_value)

    @user_facing
    def set(self, values: ArrayLike, *, mode: str | None = None) -> Array:
        """Write `values`. Of duplicates the last wins, and the others get a zero gradient."""
        return at_set(self._x, self._index, values, mode)

    @user_facing
    def add(self, values: ArrayLike, *, mode: str | None = None) -> Array:
        """Add `values`; duplicates accumulate."""
        return at_add(self._x, self._index, values, mode)

    @user_facing
    def subtract(self, values: ArrayLike, *, mode: str | None = None) -> Array:
        """Subtract `values`; duplicates accumulate."""
        return at_subtract(self._x, self._index, values, mode)

    @user_facing
    def multiply(self, values: ArrayLike, *, mode: str | None = None) -> Array:
        """Multiply by `values`; duplicates accumulate. No derivative divides, so zero factors are ordinary."""
        return at_multiply(self._x, self._index, values, mode)

    @user_facing
    def min(self, values: ArrayLike, *, mode: str | None = None) -> Array:
        """Keep the smallest of the entry and its `values`. Ties share the derivative equally."""
        return at_min(self._x, self._index, values, mode)

    @user_facing
    def max(self, values: ArrayLike, *, mode: str | None = None) -> Array:
        """Keep the largest of the entry and its `values`. Ties share the derivative equally."""
        return at_max(self._x, self._index, values, mode)
