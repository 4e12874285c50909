"""Reshaping, transposing and flipping."""

import math
import operator as python
from typing import Any

from autodiff.derivatives import slicing
from autodiff.numpy.creation import as_shape
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import Axis, as_node, as_tensor, common_shape, int_tuple, normal_axes, normal_axis
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.types import without
from prims.primitives import build
from prims.primitives.shape import reverse

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "diagonal",
    "expand_dims",
    "flip",
    "fliplr",
    "flipud",
    "matrix_transpose",
    "moveaxis",
    "ndim",
    "ravel",
    "reshape",
    "rot90",
    "shape",
    "size",
    "squeeze",
    "swapaxes",
    "transpose",
]


@operator
def reshape(a: ArrayLike, shape: Any, *, copy: bool | None = None) -> Array:
    """The same entries in another shape. One size may be -1. Arrays are immutable, so `copy` has no effect."""
    x, sizes = as_tensor(a), int_tuple(shape)
    rest = math.prod(size for size in sizes if size != -1)
    filled = [x.size // rest if size == -1 and rest else size for size in sizes]
    if sizes.count(-1) > 1 or min(filled, default=0) < 0 or math.prod(filled) != x.size:
        raise ValueError(
            f"{x.size} entries do not fill the shape {sizes}; the sizes must multiply to that, with at most one -1"
        )
    return Tensor(build.reshape(x._node, filled), x._weak)


@operator
def ravel(a: ArrayLike) -> Array:
    """The entries along one axis."""
    return reshape(a, as_tensor(a).size)


@operator
def transpose(a: ArrayLike, axes: Any = None) -> Array:
    """The axes in another order; reversed by default."""
    x = as_tensor(a)
    order = range(x.ndim)[::-1] if axes is None else normal_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"the axes {axes} must name each of the {x.ndim} axes once")
    return Tensor(build.transpose(x._node, order), x._weak)


@operator
def matrix_transpose(x: ArrayLike) -> Array:
    """The last two axes swapped."""
    node = as_node(x)
    return Tensor(build.move_axis(node, normal_axis(-2, node.ndim), node.ndim - 1))


@operator
def broadcast_to(array: ArrayLike, shape: Any) -> Array:
    """`array` repeated to fill `shape`."""
    x, sizes = as_tensor(array), as_shape(shape)
    if common_shape(x.shape, sizes) != sizes:
        raise ValueError(f"the shape {x.shape} does not broadcast to {sizes}; only axes of size 1 can grow")
    return Tensor(build.broadcast_to(x._node, sizes), x._weak)


@operator
def expand_dims(a: ArrayLike, axis: Any = 0) -> Array:
    """New axes of size 1."""
    x = as_tensor(a)
    rank, sizes = x.ndim + len(int_tuple(axis)), iter(x.shape)
    new = normal_axes(axis, rank)
    return reshape(x, [1 if at in new else next(sizes) for at in range(rank)])


@operator
def squeeze(a: ArrayLike, axis: Axis = None) -> Array:
    """Without the given axes of size 1, or without all of them."""
    x = as_tensor(a)
    axes = tuple(at for at, size in enumerate(x.shape) if size == 1) if axis is None else normal_axes(axis, x.ndim)
    if any(x.shape[at] != 1 for at in axes):
        raise ValueError(f"axis {axis} does not have size 1; index it instead")
    return reshape(x, without(x.shape, axes))


@operator
def flip(m: ArrayLike, axis: Axis = None) -> Array:
    """The entries in reverse order along `axis`, or along all axes."""
    node = as_node(m)
    return Tensor(reverse(node, axes=tuple(sorted(normal_axes(axis, node.ndim)))))


@operator
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The diagonal of two axes, as a new last axis."""
    node, offset = as_node(a), python.index(offset)
    pair = normal_axes((axis1, axis2), node.ndim)
    node = build.transpose(node, [*without(tuple(range(node.ndim)), pair), *pair])
    starts = min(max(-offset, 0), node.shape[-2]), min(max(offset, 0), node.shape[-1])
    length = min(size - start for size, start in zip(node.shape[-2:], starts))
    for axis, start in enumerate(starts, node.ndim - 2):
        node = build.slice_axis(node, axis, start, start + length)
    return Tensor(slicing.diagonal(node, axis=node.ndim - 2))


def shape(a: ArrayLike) -> tuple[int, ...]:
    """The size of each axis."""
    return as_tensor(a).shape


def ndim(a: ArrayLike) -> int:
    """The number of axes."""
    return as_tensor(a).ndim


def size(a: ArrayLike, axis: int | None = None) -> int:
    """The number of entries, in all or along `axis`."""
    return as_tensor(a).size if axis is None else shape(a)[normal_axis(axis, ndim(a))]


@operator
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Two axes exchanged."""
    x = as_tensor(a)
    first, second = normal_axis(axis1, x.ndim), normal_axis(axis2, x.ndim)
    return transpose(x, [{first: second, second: first}.get(at, at) for at in range(x.ndim)])


@operator
def moveaxis(a: ArrayLike, source: Any, destination: Any) -> Array:
    """The axes `source` moved to `destination`. The others keep their order."""
    x = as_tensor(a)
    sources, destinations = normal_axes(source, x.ndim), normal_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"{len(sources)} axes cannot move to {len(destinations)} places; give one place for each")
    moved, others = dict(zip(destinations, sources)), iter(without(tuple(range(x.ndim)), sources))
    return transpose(x, [moved[at] if at in moved else next(others) for at in range(x.ndim)])


def with_rank(a: ArrayLike, rank: int) -> Tensor:
    """`a` with leading axes of size 1, up to `rank` axes."""
    x = as_tensor(a)
    return Tensor(build.reshape(x._node, (1,) * (rank - x.ndim) + x.shape), x._weak)


def _one_or_all(arrays: list[Tensor]) -> Array:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@operator
def atleast_1d(*arys: ArrayLike) -> Array:
    """Each array with at least one axis. Several arrays give a tuple."""
    return _one_or_all([with_rank(a, 1) for a in arys])


@operator
def atleast_2d(*arys: ArrayLike) -> Array:
    """Each array with at least two axes; a vector becomes a row. Several arrays give a tuple."""
    return _one_or_all([with_rank(a, 2) for a in arys])


@operator
def atleast_3d(*arys: ArrayLike) -> Array:
    """`atleast_2d`, and then a last axis of size 1 for each matrix."""
    return _one_or_all([expand_dims(x, 2) if x.ndim == 2 else x for x in map(atleast_2d, arys)])


def broadcast_shapes(*shapes: Any) -> tuple[int, ...]:
    """The shape that arrays of these shapes broadcast to."""
    return common_shape(*map(as_shape, shapes))


@operator
def broadcast_arrays(*args: ArrayLike) -> tuple[Array, ...]:
    """The arrays in their common shape. Each keeps its dtype."""
    arrays = [as_tensor(a) for a in args]
    sizes = common_shape(*[x.shape for x in arrays])
    return tuple(broadcast_to(x, sizes) for x in arrays)


@operator
def flipud(m: ArrayLike) -> Array:
    """The rows in reverse order."""
    return flip(m, 0)


@operator
def fliplr(m: ArrayLike) -> Array:
    """The columns in reverse order."""
    return flip(m, 1)


@operator
def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """`k` quarter turns, from the first of `axes` towards the second."""
    x = as_tensor(m)
    first, second = normal_axes(axes, x.ndim)
    for _ in range(python.index(k) % 4):
        x = swapaxes(flip(x, second), first, second)
    return x
