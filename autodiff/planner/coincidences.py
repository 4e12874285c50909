"""A program goes in. It comes out with zero derivatives where it subtracts an entry from itself.

    in:  norm(x[:, None] - x[None])
    out: the same, with `stop_gradient` on the diagonal of the difference

The distance of a point to itself is a constant, but its tangent 1 - 1 would meet the infinite slope of the root.
"""

from collections.abc import Sequence
from functools import cache

from autodiff.derivatives import gathering, masks, requests, slicing
from autodiff.derivatives.rule import rule_of
from autodiff.planner.known import KnownValues
from autodiff.planner.request_analysis import with_known_indices
from prims.ir.graph import Node, behind, topological
from prims.ir.program import Program, bodies, with_bodies
from prims.ir.types import INT32, has_tangent
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.constants import iota

_COPYING = (*masks.VIEWS, shape.reverse, slicing.strided_slice, gathering.gather, requests.identity)
# A larger difference of broadcasts is taken to have such entries, without a look.
_MOST_ENTRIES = 2**24


def _differences(program: Program) -> set[Node]:
    """Those of two views of one array that a steep operator may read."""
    found = [x for x in program.nodes if x.op is ew.sub and x.level and has_tangent(x.dtype) and x.size]
    found = [x for x in found if behind(x.inputs[0], *_COPYING) is behind(x.inputs[1], *_COPYING)]
    if not found:
        return set()
    steep = [
        node
        for node in program.nodes
        if _is_steep(node) or any(_is_steep(x) for b in bodies(node.params) for x in b.walk())
    ]
    return set(topological(steep)).intersection(found)


def _is_steep(node: Node) -> bool:
    rule = rule_of(node.op)
    return rule is not None and rule.is_steep(node, [x.level > 0 for x in node.inputs])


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
    @cache
    def applies(body: Program) -> bool:
        inner = (part for node in body.nodes if "rule" not in node.params for part in bodies(node.params))
        return bool(_differences(body)) or any(map(applies, inner))

    def held(body: Program) -> Program:
        """The same object if nothing coincides."""
        differences, known, changed = _differences(body), KnownValues(), False

        def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
            nonlocal changed

            def inner(part: Program) -> Program:
                nonlocal changed
                if not applies(part) or (found := held(given := with_known_indices(node, inputs, part))) is given:
                    return part
                changed = True
                return found

            results = node.rebuild(inputs) if "rule" in node.params else with_bodies(node, inputs, inner)
            if node not in differences or (same := ew.eq(*map(_positions, inputs))).level:
                return results
            if same.size <= _MOST_ENTRIES and ((flags := known(same)) is None or not flags.any()):
                return results
            changed = True
            return [ew.select(masks.incidental(same), ew.stop_gradient(results[0]), results[0])]

        result = body.rewrite(visit)
        return result if changed else body

    return held(program) if applies(program) else program
