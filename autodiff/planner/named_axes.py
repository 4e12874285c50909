"""Axes that are named and not stored, as under `vmap`. A graph with them goes in, and one with stored axes comes out.

    in:  unbind_axis(sin(bind_axis(xs))), in which `sin` sees one row
    out: sin(xs)

The rows of a map and the directions of a Jacobian are both named, so the other steps see one row and one direction.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from autodiff.derivatives import slicing
from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.rule import register_rule
from prims.ir.axes import AxisMap
from prims.ir.graph import INPUT, Node, Op, fold, rebuild_if_changed, topological
from prims.ir.types import INT32, ArrayType, Shape, replaced, without
from prims.primitives import build, elementwise, shape
from prims.primitives.batching import Batched, batch_equation
from prims.primitives.constants import iota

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
_NAMING = (BIND_AXIS, UNBIND_AXIS, PSUM)
# Zero except at one place along each of `axes`, where the operand has size 1. Unit directions start as these.
ONE_HOT = Op("one_hot", _one_hot_type)


def _never_transposed(*_: Any) -> Any:
    raise AssertionError("named axes are resolved before a program is reversed")


for _op in (*_NAMING, ONE_HOT):
    register_rule(_op, Linear(_never_transposed, moves=True, fills=_op is ONE_HOT))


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


def _dense(x: Node, node: Node) -> Node:
    for axis, place in places_of(node).items():
        if isinstance(place, AxisIndex):
            target = replaced(x.shape, axis, place.axis_name.size)
            own = BIND_AXIS(iota(size=place.axis_name.size, dtype=INT32), axis_name=place.axis_name, axis=0)
            here = elementwise.eq(build.positions(target, axis), build.broadcast_to(own, target))
            x = build.keep_where(here, build.broadcast_to(x, target))
        start = place.start if isinstance(place, AxisIndex) else place
        x = build.pad_axis(x, axis, start, node.shape[axis] - start - x.shape[axis])
    return x


def resolve_named_axes(outputs: Sequence[Node], axis_names: Iterable[AxisName] | None = None) -> list[Node]:
    """Turn named axes into stored ones, by batching what lies between binding each and unbinding or summing it."""

    def tidy(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node.op is ONE_HOT:
            return [_dense(inputs[0], node)]
        if node.op is shape.reshape and inputs[0].op is shape.reshape:
            # Demand leaves pairs of reshapes, which would keep equal layers from being interned.
            return [build.reshape(inputs[0].inputs[0], node.shape)]
        return rebuild_if_changed(node, inputs)

    results = fold(outputs, {}, tidy)
    if axis_names is None:
        axis_names = {node.params["axis_name"] for node in topological(results) if node.op in _NAMING}
    # The axis that is resolved last ends up first. Rows next to the features keep each direction's values contiguous.
    for axis_name in sorted(axis_names, key=lambda name: (name.kind != ROWS, name.key[0], -name.key[1], name.size)):
        results = _resolve(results, axis_name)
    return results


def _resolve(outputs: Sequence[Node], axis_name: AxisName) -> list[Node]:
    def visit(node: Node, operands: list[Batched]) -> Sequence[Batched]:
        if node.op is INPUT:
            return [(node, False)]
        if node.op not in _NAMING or node.params["axis_name"] != axis_name:
            return batch_equation(node, operands, axis_name.size)
        ((x, batched),), axis = operands, node.params.get("axis", 0)
        if node.op is BIND_AXIS:
            return [(_own_entries(x, axis + 1) if batched else build.move_axis(x, axis, 0), True)]
        x = build.with_batch(x, batched, axis_name.size)
        return [(build.sum_over(x, (0,)) if node.op is PSUM else build.move_axis(x, 0, axis), False)]

    results = fold(outputs, {}, visit)
    assert not any(batched for _, batched in results), f"{axis_name} is never unbound"
    return [x for x, _ in results]


def _own_entries(x: Node, axis: int) -> Node:
    """Each position of the batch reads its own entry: the diagonal of the first axis and `axis`."""
    paired = build.transpose(x, [*without(tuple(range(x.ndim)), (0, axis)), 0, axis])
    return build.move_axis(slicing.diagonal(paired, axis=x.ndim - 2), x.ndim - 2, 0)
