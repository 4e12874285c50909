"""An equation that moves entries goes in, with places in its result. The same places in its operand come out.

    in:  x[2:].T, at (r, c)
    out: x, at (c + 2, r)

A place has one coordinate for each axis. All are integer nodes of one rank, with size 1 along the axes of a read on
which they repeat: in `H[rows[:, None], columns]` the first has one entry for each row.
"""

import math
from collections.abc import Sequence

import numpy as np

from autodiff.derivatives import gathering, masks, slicing
from autodiff.planner.known import KnownValues
from autodiff.planner.local.marks import compact
from prims.ir.graph import Node, Op
from prims.ir.types import INT32, ArrayType, Shape, replaced, without
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.constants import literal

Coordinates = tuple[Node, ...]


def common_shape(coordinates: Sequence[Node]) -> Shape:
    return np.broadcast_shapes(*[x.shape for x in coordinates])


def _apply(op: Op, x: Node, y: Node | int) -> Node:
    other = y if isinstance(y, Node) else literal(y, INT32)
    return op(*[build.broadcast_to(z, common_shape([x, other])) for z in (x, other)])


def _origin(rank: int) -> Node:
    return build.zeros(ArrayType((1,) * rank, INT32))


def raveled(coordinates: Sequence[Node], sizes: Shape, rank: int) -> Node:
    long = [(x, size) for x, size in zip(coordinates, sizes) if size != 1]
    flat = long[0][0] if long else _origin(rank)
    for x, size in long[1:]:
        flat = _apply(ew.add, _apply(ew.mul, flat, size), x)
    return flat


def _unraveled(flat: Node, sizes: Shape) -> list[Node]:
    if math.prod(sizes) == max(sizes, default=1):
        return [_origin(flat.ndim) if size == 1 else flat for size in sizes]
    return [
        _apply(ew.rem, _apply(ew.quotient, flat, math.prod(sizes[at + 1 :])), size) for at, size in enumerate(sizes)
    ]


def gathered(x: Node, coordinates: Coordinates, target: Shape) -> Node:
    """`x` at the coordinates, broadcast to the shape `target`."""
    if x.ndim:
        own = common_shape(coordinates)
        x = gathering.gather(
            x, build.stack([build.broadcast_to(c, own) for c in coordinates], len(own)), axis=0, batch=0
        )
    return build.broadcast_to(x, target)


def everywhere(sizes: Shape) -> Coordinates:
    ones = (1,) * len(sizes)
    return tuple(build.positions(replaced(ones, axis, size), axis) for axis, size in enumerate(sizes))


def _column(index: Node, number: int, known: KnownValues, depth: int = 16) -> Node:
    """`index[..., number]`, without the stacking, so that two equal columns are one node."""
    axis = index.ndim - 1
    if (value := known(index)) is not None:
        return literal(compact(value[None, ..., number])[0])
    if (
        depth
        and index.op is shape.concatenate
        and index.params["axis"] == axis
        and len(index.inputs) == index.shape[axis]
    ):
        return _column(index.inputs[number], 0, known, depth - 1)
    if depth and index.op.pointwise and index.shape[axis] > 1:
        parts = [build.broadcast_to(_column(x, number, known, depth // 2), index.shape[:-1]) for x in index.inputs]
        return index.op(*parts, **index.params)
    column = build.take_one(index, axis, number)
    for repeated in without(tuple(range(axis)), tuple(masks.varying_axes(index))):
        column = build.slice_axis(column, repeated, 0, 1)
    return column


def of_gather(node: Node, known: KnownValues) -> Coordinates:
    """The places that a gather reads."""
    (_, index), axis, own = node.inputs, node.params["axis"], everywhere(node.shape)
    batch, stop = node.params["batch"], axis + index.ndim - 1 - node.params["batch"]
    columns = [build.convert(_column(index, number, known), INT32) for number in range(index.shape[-1])]
    between, after = (1,) * (axis - batch), (1,) * (node.ndim - stop)
    placed = [build.reshape(x, x.shape[:batch] + between + x.shape[batch:] + after) for x in columns]
    return (*own[:axis], *placed, *own[stop:])


def in_operand(node: Node, coordinates: Coordinates, rank: int) -> Coordinates | None:
    """`None` unless the equation is a view of its only operand."""
    op, params, moved = node.op, node.params, list(coordinates)
    if op is shape.transpose:
        return tuple(coordinates[params["order"].index(axis)] for axis in range(node.ndim))
    if op is shape.broadcast:
        return tuple(x for axis, x in enumerate(coordinates) if axis not in params["axes"])
    if op is slicing.diagonal:
        return (*coordinates, coordinates[-1])
    if op is shape.slice_ or op is slicing.strided_slice:
        for axis, start, step in zip(
            params["axes"], params["starts"], params["steps" if op is shape.slice_ else "strides"]
        ):
            scaled = moved[axis] if step == 1 else _apply(ew.mul, moved[axis], step)
            moved[axis] = _apply(ew.add, scaled, start) if start else scaled
        return tuple(moved)
    return _before_reshape(node.inputs[0].shape, node.shape, coordinates, rank) if op is shape.reshape else None


def _before_reshape(source: Shape, result: Shape, coordinates: Coordinates, rank: int) -> Coordinates | None:
    """Runs of axes that hold the same entries are converted on their own, so rows never meet columns in one number."""
    ends = [{math.prod(sizes[:axis]): axis for axis in range(len(sizes) + 1)} for sizes in (source, result)]
    moved: list[Node] = []
    done = 0
    for count in sorted(ends[0].keys() & ends[1].keys()):
        sizes, own = source[len(moved) : ends[0][count]], slice(done, ends[1][count])
        if math.prod(sizes) > np.iinfo(INT32).max:
            return None
        moved, done = moved + _unraveled(raveled(coordinates[own], result[own], rank), sizes), own.stop
    return tuple(moved)
