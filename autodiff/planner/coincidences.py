"""A program goes in. It comes out with zero derivatives where it subtracts an entry from itself.

    in:  norm(x[:, None] - x[None])
    out: the same, with `stop_gradient` on the diagonal of the difference

The distance of a point to itself is a constant, but its tangent 1 - 1 would meet the infinite slope of the root.
"""

from collections.abc import Sequence

import numpy as np

from autodiff.derivatives import gathering, masks, requests, slicing
from autodiff.derivatives.rule import rule_of
from autodiff.derivatives.support import has_steep_part
from autodiff.planner.descending import in_every_body
from autodiff.planner.known import KnownValues
from prims.ir.graph import Node, behind, topological
from prims.ir.program import Program, bodies, with_bodies
from prims.ir.types import INT32, has_tangent
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.batching import batch_all
from prims.primitives.constants import iota

_COPYING = (*masks.VIEWS, shape.reverse, slicing.strided_slice, gathering.gather, requests.identity)
# A larger difference of broadcasts is taken to have such entries, without a look.
_MOST_ENTRIES = 2**24


def _is_difference_of_views(node: Node) -> bool:
    if node.op is not ew.sub or not (node.level and node.size and has_tangent(node.dtype)):
        return False
    return behind(node.inputs[0], *_COPYING) is behind(node.inputs[1], *_COPYING)


def _is_steep(node: Node) -> bool:
    rule = rule_of(node.op)
    return any(map(has_steep_part, bodies(node.params))) or bool(
        rule and rule.is_steep(node, [x.level > 0 for x in node.inputs])
    )


def _positions(view: Node) -> Node:
    """Where each entry of a view comes from."""
    chain = []
    while view.op in _COPYING:
        chain.append(view)
        view = view.inputs[0]
    positions = build.reshape(iota(size=view.size, dtype=INT32), view.shape)
    for step in reversed(chain):
        positions = step.op(positions, *step.inputs[1:], **step.params)
    return positions


def hold_coincidences(program: Program) -> Program:
    return in_every_body(program, lambda node: _is_difference_of_views(node) or _maps_pairs(node), _held_across_maps)


def _maps_pairs(node: Node) -> bool:
    """Whether a map reads an array twice, so that a row may meet itself in a difference inside."""
    if node.op is not requests.vmap:
        return False
    sources = [behind(x, *_COPYING) for x in node.inputs if has_tangent(x.dtype) and x.level]
    ops = {part.op for part in node.params["body"].walk()} if len(set(sources)) < len(sources) else set()
    return ew.sub in ops and ops.isdisjoint(requests.DERIVATIVES)


def _batched(node: Node, inputs: Sequence[Node]) -> Sequence[Node]:
    """The results of a map, with broadcasts in place of it and of the maps inside."""
    operands = [(x, at < node.params["mapped"]) for at, x in enumerate(inputs)]
    return batch_all(_without_maps(node.params["body"]), operands, node.params["size"])


def _without_maps(body: Program) -> Program:
    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        return _batched(node, inputs) if node.op is requests.vmap else with_bodies(node, inputs, _without_maps)

    return body.rewrite(visit)


def _held_across_maps(body: Program) -> Program:
    if any(map(_maps_pairs, body.nodes)):
        flat = body.rewrite(lambda node, xs: _batched(node, xs) if _maps_pairs(node) else node.rebuild(xs))
        if len(_coinciding(flat)) > len(_coinciding(body)):
            return _held(flat)
    return _held(body)


def _coinciding(body: Program) -> set[Node]:
    """The differences that reach a steep operator, and subtract some entry from itself."""
    steep, known = list(filter(_is_steep, body.nodes)), KnownValues()
    coinciding = set()
    for node in filter(_is_difference_of_views, topological(steep)):
        same = ew.eq(*map(_positions, node.inputs))
        if not same.level and (same.size > _MOST_ENTRIES or np.any(known(same))):
            coinciding.add(node)
    return coinciding


def _held(body: Program) -> Program:
    coinciding = _coinciding(body)

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        results = node.rebuild(inputs)
        if node not in coinciding:
            return results
        return [ew.select(masks.incidental(ew.eq(*map(_positions, inputs))), ew.stop_gradient(results[0]), results[0])]

    return body.rewrite(visit) if coinciding else body
