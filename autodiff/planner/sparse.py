"""Linear operators on spikes. A unit direction stays one entry wide until an operator mixes its axis."""

from collections.abc import Sequence
from typing import Any

from autodiff.derivatives import support
from autodiff.planner import lanes
from autodiff.planner.lanes import SPIKE
from prims.ir.axes import axis_map, resized
from prims.ir.graph import Node
from prims.ir.types import is_float
from prims.primitives import build, elementwise
from prims.primitives.uniform import uniform_value


def apply_linear(node: Node, inputs: Sequence[Node], linear_in: Sequence[int]) -> Sequence[Node]:
    """`node.rebuild(inputs)`, for an equation that is linear in the operands at `linear_in` together."""
    moving = [at for at in linear_in if uniform_value(inputs[at]) != 0]
    rule = axis_map(node) if moving and all(inputs[at].op is SPIKE for at in moving) else None
    if rule is None or node.op is lanes.COLLECT or node.op is lanes.TOTAL:
        return node.rebuild(inputs)
    places, *others = [{rule.operands[at][axis]: p for axis, p in lanes.places_of(inputs[at]).items()} for at in moving]
    lost = places.keys() - set(rule.result)
    if None in places or any(other != places for other in others) or (lost and rule.reducer != "sum"):
        return node.rebuild(inputs)
    narrow = [
        _entry(x, {axis: places[n] for axis, n in enumerate(names) if n in places})
        for x, names in zip(inputs, rule.operands)
    ]
    kept = {axis: places[name] for axis, name in enumerate(rule.result) if name in places}
    results = resized(node, narrow, dict.fromkeys(kept, 1))
    return [lanes.spike(result, kept, type_.shape) for result, type_ in zip(results, node.types)]


def _entry(x: Node, places: dict[int, Any]) -> Node:
    own = lanes.places_of(x)
    if not own or any(places.get(axis) != place for axis, place in own.items()):
        return lanes.entry(x, places)
    return lanes.entry(x.inputs[0], {axis: place for axis, place in places.items() if axis not in own})


def apply_bilinear(node: Node, x: Node, y: Node) -> Node:
    if x.op is not SPIKE and y.op is not SPIKE:
        return node.rebuild((x, y))[0]
    return apply_linear(node, (x, y), [0 if x.op is SPIKE else 1])[0]


def multiply(x: Node, y: Node) -> Node:
    product = elementwise.mul(x, y)
    return apply_bilinear(product, x, y) if SPIKE in (x.op, y.op) else product


def add(terms: Sequence[Node | None]) -> Node | None:
    """The sum of the terms that are present."""
    total = None
    for term in terms:
        if total is None or term is None:
            total = total or term
        elif total.op is SPIKE and term.op is SPIKE:
            total = apply_linear(elementwise.add(total, term), (total, term), (0, 1))[0]
        else:
            total = elementwise.add(total, term)
    return total


def scale(x: Node, factor: float) -> Node:
    return (
        lanes.spike(build.scale(x.inputs[0], factor), lanes.places_of(x), x.shape)
        if x.op is SPIKE
        else build.scale(x, factor)
    )


def cleared(x: Node) -> Node:
    if x.op is SPIKE:
        return lanes.spike(support.cleared(x.inputs[0]), lanes.places_of(x), x.shape)
    return support.cleared(x)


def apply_to_tangents(node: Node, operands: Sequence[Node], tangents: Sequence[Node | None]) -> Sequence[Node]:
    """A linear equation on tangents; its other operands, such as indices, are taken from `operands`."""
    floats = [at for at, x in enumerate(operands) if is_float(x.dtype)]
    inputs = [build.or_zeros(tangents[at], x.type) if at in floats else x for at, x in enumerate(operands)]
    return apply_linear(node, inputs, floats)
