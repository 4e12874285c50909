"""A linear equation on one-hot tangents goes in. Its result comes out one-hot too, unless the equation mixes that axis.

in:  x * one_hot(1, at 2)
out: one_hot(x[2] * 1, at 2)
"""

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.derivatives import support
from autodiff.planner import named_axes
from autodiff.planner.named_axes import ONE_HOT, PSUM, UNBIND_AXIS, places_of
from prims.ir.axes import axis_map, resized
from prims.ir.graph import Node
from prims.ir.types import has_tangent
from prims.primitives import build, elementwise
from prims.primitives.uniform import uniform_value


def apply_linear(node: Node, inputs: Sequence[Node], linear_in: Sequence[int]) -> Sequence[Node]:
    """`node.rebuild(inputs)`, for an equation that is linear in the operands at `linear_in` together."""
    active = [at for at in linear_in if uniform_value(inputs[at]) != 0]
    rule = axis_map(node) if active and all(inputs[at].op is ONE_HOT for at in active) else None
    if rule is None or node.op is UNBIND_AXIS or node.op is PSUM:
        return node.rebuild(inputs)
    places, *others = [{rule.operands[at][axis]: p for axis, p in places_of(inputs[at]).items()} for at in active]
    lost = places.keys() - set(rule.result)
    if None in places or any(other != places for other in others) or (lost and rule.reducer != "sum"):
        return node.rebuild(inputs)
    narrow = [
        _entry(x, {axis: places[n] for axis, n in enumerate(names) if n in places})
        for x, names in zip(inputs, rule.operands)
    ]
    kept = {axis: places[name] for axis, name in enumerate(rule.result) if name in places}
    results = resized(node, narrow, dict.fromkeys(kept, 1))
    return [named_axes.one_hot(result, kept, type_.shape) for result, type_ in zip(results, node.types)]


def _entry(x: Node, places: dict[int, Any]) -> Node:
    own = places_of(x)
    if not own or any(places.get(axis) != place for axis, place in own.items()):
        return named_axes.entry(x, places)
    return named_axes.entry(x.inputs[0], {axis: place for axis, place in places.items() if axis not in own})


def apply_bilinear(node: Node, x: Node, y: Node) -> Node:
    if ONE_HOT not in (x.op, y.op):
        return node.rebuild((x, y))[0]
    return apply_linear(node, (x, y), [0 if x.op is ONE_HOT else 1])[0]


def multiply(x: Node, y: Node) -> Node:
    product = elementwise.mul(x, y)
    return apply_bilinear(product, x, y) if ONE_HOT in (x.op, y.op) else product


def add(terms: Sequence[Node | None]) -> Node | None:
    """The sum of the terms that are present."""
    total = None
    for term in terms:
        if total is None or term is None:
            total = total or term
        elif total.op is ONE_HOT and term.op is ONE_HOT:
            total = apply_linear(elementwise.add(total, term), (total, term), (0, 1))[0]
        else:
            total = elementwise.add(total, term)
    return total


def _on_entries(x: Node, change: Callable[[Node], Node]) -> Node:
    """`change` keeps zeros, so it need not see those around a one-hot tangent."""
    return named_axes.one_hot(change(x.inputs[0]), places_of(x), x.shape) if x.op is ONE_HOT else change(x)


def scale(x: Node, factor: float) -> Node:
    return _on_entries(x, lambda entries: build.scale(entries, factor))


def cleared(x: Node) -> Node:
    return _on_entries(x, support.cleared)


def apply_to_tangents(node: Node, tangents: Sequence[Node | None]) -> Sequence[Node]:
    """A linear equation on tangents; its other operands, such as indices, stay."""
    floats = [at for at, x in enumerate(node.inputs) if has_tangent(x.dtype)]
    inputs = [build.or_zeros(tangents[at], x.type) if at in floats else x for at, x in enumerate(node.inputs)]
    return apply_linear(node, inputs, floats)
