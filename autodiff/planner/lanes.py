"""Lanes: axes that are named instead of stored.

Between `lane` and `collect`, a node stands for one value per position of a label. The rows of a `vmap` and the
directions of a Jacobian are both lanes, so every other step of the planner works on one row and one direction.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from autodiff.derivatives import slicing
from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.rule import register_rule
from prims.ir.axes import AxisMap
from prims.ir.graph import INPUT, Node, Op, fold, topological
from prims.ir.types import INT32, ArrayType, replaced, without
from prims.primitives import build, elementwise, shape
from prims.primitives.batching import Batched, batch_equation
from prims.primitives.constants import iota

ROWS, DIRECTIONS = "rows", "directions"


class Label(NamedTuple):
    kind: str
    size: int
    # Labels that demand binds have a name of their own, so that substituting one never captures another.
    name: tuple[str, int]


class Run(NamedTuple):
    """The position `start + label`."""

    label: Label
    start: int = 0


Place = int | Run


def _lane_axes(x: ArrayType, *, label: Label, axis: int) -> AxisMap:
    names = tuple(range(x.ndim))
    return AxisMap((tuple(None if at == axis else at for at in names),), without(names, (axis,)))


def _collect_axes(x: ArrayType, *, label: Label, axis: int) -> AxisMap:
    names = tuple(range(x.ndim))
    return AxisMap((names,), (*names[:axis], None, *names[axis:]))


def _spike_type(x: ArrayType, *, axes: tuple[int, ...], places: tuple[Place, ...], sizes: tuple[int, ...]) -> ArrayType:
    return ArrayType(tuple(dict(zip(axes, sizes)).get(axis, size) for axis, size in enumerate(x.shape)), x.dtype)


LANE = Op("lane", lambda x, *, label, axis: ArrayType(without(x.shape, (axis,)), x.dtype), _lane_axes)
COLLECT = Op(
    "collect",
    lambda x, *, label, axis: ArrayType((*x.shape[:axis], label.size, *x.shape[axis:]), x.dtype),
    _collect_axes,
)
TOTAL = Op("total", lambda x, *, label: x, pointwise=True)
# Zero except at one place along each of `axes`, where the operand has size 1. Unit directions start as spikes.
SPIKE = Op("spike", _spike_type)


def _never_transposed(*_: Any) -> Any:
    raise AssertionError("lanes are resolved before a program is reversed")


for _op in (LANE, COLLECT, TOTAL, SPIKE):
    register_rule(_op, Linear(_never_transposed, moves=True, fills=_op is SPIKE))


def spike(x: Node, places: Mapping[int, Place], target: Sequence[int]) -> Node:
    axes = tuple(sorted(places))
    return (
        SPIKE(x, axes=axes, places=tuple(places[a] for a in axes), sizes=tuple(target[a] for a in axes)) if axes else x
    )


def unit(type_: ArrayType, places: Mapping[int, Place]) -> Node:
    """Ones at `places`, all along the other axes."""
    narrow = tuple(1 if axis in places else size for axis, size in enumerate(type_.shape))
    return spike(build.full(ArrayType(narrow, type_.dtype), 1), places, type_.shape)


def places_of(node: Node) -> dict[int, Place]:
    return dict(zip(node.params["axes"], node.params["places"])) if node.op is SPIKE else {}


def labels_in(places: Iterable[Any]) -> list[Label]:
    return [place.label for place in places if isinstance(place, Run)]


def entry(x: Node, places: Mapping[int, Place]) -> Node:
    """`x` at `places`; those axes stay, with size 1."""
    for axis, place in places.items():
        if x.op is shape.broadcast and axis in x.params["axes"]:
            x = shape.broadcast(x.inputs[0], shape=replaced(x.shape, axis, 1), axes=x.params["axes"])
        elif isinstance(place, Run):
            span = build.slice_axis(x, axis, place.start, place.start + place.label.size)
            x = build.new_axis(LANE(span, label=place.label, axis=axis), axis)
        else:
            x = build.slice_axis(x, axis, place, place + 1)
    return x


def collect_into(x: Node, label: Label, axis: int) -> Node:
    """Put the lanes along `axis`, which has size 1."""
    return COLLECT(build.reshape(x, without(x.shape, (axis,))), label=label, axis=axis)


def total(x: Node, labels: Iterable[Label]) -> Node:
    for label in sorted(labels):
        places = places_of(x)
        axes = [axis for axis, place in places.items() if label in labels_in([place])]
        if len(axes) != 1:
            x = TOTAL(x, label=label)
            continue
        # Each lane has an entry of its own, so their sum lays them side by side.
        (axis,), run = axes, places.pop(axes[0])
        assert isinstance(run, Run)
        laid = collect_into(x.inputs[0], label, axis)
        x = spike(build.pad_axis(laid, axis, run.start, x.shape[axis] - run.start - label.size), places, x.shape)
    return x


def _dense(x: Node, node: Node) -> Node:
    for axis, place in places_of(node).items():
        if isinstance(place, Run):
            target = replaced(x.shape, axis, place.label.size)
            own = LANE(iota(size=place.label.size, dtype=INT32), label=place.label, axis=0)
            here = elementwise.eq(build.positions(target, axis), build.broadcast_to(own, target))
            x = build.keep_where(here, build.broadcast_to(x, target))
        start = place.start if isinstance(place, Run) else place
        x = build.pad_axis(x, axis, start, node.shape[axis] - start - x.shape[axis])
    return x


def resolve_lanes(outputs: Sequence[Node], labels: Iterable[Label] | None = None) -> list[Node]:
    """Turn labels into ordinary axes, by batching what lies between each `lane` and its `collect`."""

    def tidy(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node.op is SPIKE:
            return [_dense(inputs[0], node)]
        if node.op is shape.reshape and inputs[0].op is shape.reshape:
            # Demand leaves pairs of reshapes, which would keep equal layers from being interned.
            return [build.reshape(inputs[0].inputs[0], node.shape)]
        return node.results if tuple(inputs) == node.inputs else node.rebuild(inputs)

    results = fold(outputs, {}, tidy)
    if labels is None:
        labels = {node.params["label"] for node in topological(results) if node.op in (LANE, COLLECT, TOTAL)}
    # The label that is resolved last ends up first. Rows next to the features keep each direction's block contiguous.
    for label in sorted(labels, key=lambda label: (label.kind != ROWS, label.name[0], -label.name[1], label.size)):
        results = _resolve(results, label)
    return results


def _resolve(outputs: Sequence[Node], label: Label) -> list[Node]:
    def visit(node: Node, operands: list[Batched]) -> Sequence[Batched]:
        if node.op is INPUT:
            return [(node, False)]
        if node.op not in (LANE, COLLECT, TOTAL) or node.params["label"] != label:
            return batch_equation(node, operands, label.size)
        ((x, batched),) = operands
        if node.op is LANE:
            return [
                (
                    _own_entries(x, node.params["axis"] + 1) if batched else build.move_axis(x, node.params["axis"], 0),
                    True,
                )
            ]
        x = build.with_batch(x, batched, label.size)
        return [(build.sum_over(x, (0,)) if node.op is TOTAL else build.move_axis(x, 0, node.params["axis"]), False)]

    results = fold(outputs, {}, visit)
    assert not any(batched for _, batched in results), f"{label} is never collected"
    return [x for x, _ in results]


def _own_entries(x: Node, axis: int) -> Node:
    """Each lane reads its own position: the diagonal of the first axis and `axis`."""
    paired = build.transpose(x, [*without(tuple(range(x.ndim)), (0, axis)), 0, axis])
    return build.move_axis(slicing.diagonal(paired, axis=x.ndim - 2), x.ndim - 2, 0)
