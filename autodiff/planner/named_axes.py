"""Axes that are named and not stored, as under `vmap`. Places along them go in, and equations that read those come out.

    in:  entry(xs, at the position along the named axis i)
    out: bind_axis(xs), which is one row

The rows of a map and the directions of a Jacobian are both named, so the other steps see one row and one direction.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.rule import register_rule
from prims.ir.axes import AxisMap, along_axis
from prims.ir.graph import Node, Op
from prims.ir.types import ArrayType, Shape, replaced, without
from prims.primitives import build, shape

ROWS, DIRECTIONS = "rows", "directions"


class AxisName(NamedTuple):
    kind: str
    size: int
    # Who made it, and a number. Demand's names differ from inlining's, so substituting one never captures another.
    key: tuple[str, int]

    def __str__(self) -> str:
        return f"{self.kind}{self.key[1]}" + "'" * (self.key[0] == "demand")


class AxisIndex(NamedTuple):
    """The position along a named axis, plus `start`."""

    axis_name: AxisName
    start: int = 0

    def __str__(self) -> str:
        return f"{self.axis_name}+{self.start}" if self.start else str(self.axis_name)


Place = int | AxisIndex


def _bind_axes(x: ArrayType, *, axis_name: AxisName, axis: int) -> AxisMap:
    names = tuple(range(x.ndim))
    return AxisMap((tuple(None if at == axis else at for at in names),), without(names, (axis,)))


def _unbind_axes(x: ArrayType, *, axis_name: AxisName, axis: int) -> AxisMap:
    names = tuple(range(x.ndim))
    return AxisMap((names,), (*names[:axis], None, *names[axis:]))


def _one_hot_type(x: ArrayType, *, axes: Shape, places: tuple[Place, ...], sizes: Shape) -> ArrayType:
    return ArrayType(tuple(dict(zip(axes, sizes)).get(axis, size) for axis, size in enumerate(x.shape)), x.dtype)


BIND_AXIS = Op("bind_axis", lambda x, *, axis_name, axis: ArrayType(without(x.shape, (axis,)), x.dtype), _bind_axes)
UNBIND_AXIS = Op(
    "unbind_axis",
    lambda x, *, axis_name, axis: ArrayType((*x.shape[:axis], axis_name.size, *x.shape[axis:]), x.dtype),
    _unbind_axes,
)
PSUM = Op("psum", lambda x, *, axis_name: x, pointwise=True)
NAMING = (BIND_AXIS, UNBIND_AXIS, PSUM)
# Zero except at one place along each of `axes`, where the operand has size 1. Unit directions start as these.
ONE_HOT = Op("one_hot", _one_hot_type)
# The same along one whole named axis, while the others are being resolved.
ON_AXIS = Op(
    "on_axis", lambda x, *, axis_name, axis: x._replace(shape=replaced(x.shape, axis, axis_name.size)), along_axis
)


def _never_transposed(*_: Any) -> Any:
    raise AssertionError("named axes are resolved before a program is reversed")


for _op in (*NAMING, ONE_HOT, ON_AXIS):
    register_rule(_op, Linear(_never_transposed, moves=True, fills=_op not in NAMING))


def one_hot(x: Node, places: Mapping[int, Place], target: Sequence[int]) -> Node:
    axes = tuple(sorted(places))
    at, sizes = tuple(places[axis] for axis in axes), tuple(target[axis] for axis in axes)
    return ONE_HOT(x, axes=axes, places=at, sizes=sizes) if axes else x


def unit(type_: ArrayType, places: Mapping[int, Place]) -> Node:
    """Ones at `places`, all along the other axes."""
    narrow = tuple(1 if axis in places else size for axis, size in enumerate(type_.shape))
    return one_hot(build.full(ArrayType(narrow, type_.dtype), 1), places, type_.shape)


def places_of(node: Node) -> dict[int, Place]:
    return dict(zip(node.params["axes"], node.params["places"])) if node.op is ONE_HOT else {}


def names_in(places: Iterable[Any]) -> list[AxisName]:
    return [place.axis_name for place in places if isinstance(place, AxisIndex)]


def renamed(tangent: Node, old: AxisName, new: AxisName) -> Node:
    """A unit direction along another named axis. Any other tangent stays as it is."""
    places: dict[int, Any] = places_of(tangent)
    moved = {
        axis: place._replace(axis_name=new) if old in names_in([place]) else place for axis, place in places.items()
    }
    return one_hot(tangent.inputs[0], moved, tangent.shape) if places else tangent


def entry(x: Node, places: Mapping[int, Place]) -> Node:
    """`x` at `places`; those axes stay, with size 1."""
    for axis, place in places.items():
        if x.op is shape.broadcast and axis in x.params["axes"]:
            x = shape.broadcast(x.inputs[0], shape=replaced(x.shape, axis, 1), axes=x.params["axes"])
        elif isinstance(place, AxisIndex):
            span = build.slice_axis(x, axis, place.start, place.start + place.axis_name.size)
            x = build.new_axis(BIND_AXIS(span, axis_name=place.axis_name, axis=axis), axis)
        else:
            x = build.slice_axis(x, axis, place, place + 1)
    return x


def unbind_into(x: Node, axis_name: AxisName, axis: int) -> Node:
    """Store the named axis as `axis`, which has size 1."""
    return UNBIND_AXIS(build.reshape(x, without(x.shape, (axis,))), axis_name=axis_name, axis=axis)


def psum(x: Node, axis_names: Iterable[AxisName]) -> Node:
    for axis_name in sorted(axis_names):
        places = places_of(x)
        axes = [axis for axis, place in places.items() if axis_name in names_in([place])]
        if len(axes) != 1:
            x = PSUM(x, axis_name=axis_name)
            continue
        # Each position has an entry of its own, so their sum lays them side by side.
        (axis,), place = axes, places.pop(axes[0])
        assert isinstance(place, AxisIndex)
        laid = unbind_into(x.inputs[0], axis_name, axis)
        after = x.shape[axis] - place.start - axis_name.size
        x = one_hot(build.pad_axis(laid, axis, place.start, after), places, x.shape)
    return x
