"""Nest: the derivative of a graph that holds jets, as a graph that holds jets of one order more."""

from collections.abc import Collection, Sequence

from autodiff.derivatives.forward import tangents_of
from autodiff.derivatives.rule import Tangents, passes_derivatives
from autodiff.planner.jets import CUT, JET, Direction, Facts, directions_of, jet
from autodiff.planner.recursion import Steps, recurse
from prims.ir.graph import PICK, Node
from prims.primitives import build


def differentiate(outputs: Sequence[Node], direction: Direction, operands: Collection[Node], facts: Facts) -> Tangents:
    """The tangents of the outputs of a request whose body was opened on `operands`.

    First-order rules are applied only downstream of jets. Everything else becomes a jet, to be expanded with the rest.
    """
    seeds = {mark for mark, _ in direction}

    def inner_cuts(node: Node) -> list[Node]:
        return sorted((x for x in facts[node].marks if x.op is CUT and x not in operands), key=lambda x: x.serial)

    def direction_for(target: Node) -> Steps[Direction]:
        # What moves behind a cut reaches the target as a tangent on that cut.
        moved = [pair for pair in direction if pair[0] in facts[target].marks]
        for cut in inner_cuts(target):
            if (found := (yield tangent, cut.inputs[0])) is not None:
                moved.append((cut, found))
        return tuple(moved)

    def of_jet(node: Node) -> Steps[Node | None]:
        target, directions = node.inputs[0], directions_of(node)
        added = yield from direction_for(target)
        terms = [jet(target, [*directions, added]) if added else None]
        for at, varying in enumerate(directions):
            moved = []
            for mark, value in varying:
                if (found := (yield tangent, value)) is not None:
                    moved.append((mark, found))
            terms.append(jet(target, [*directions[:at], tuple(moved), *directions[at + 1 :]]) if moved else None)
        return build.add_all(terms)

    def of_equation(node: Node) -> Steps[Tangents]:
        tangents = []
        for operand in node.inputs:
            tangents.append((yield tangent, operand))
        return tangents_of(node, tangents)

    def tangent(node: Node) -> Steps[Node | None]:
        fact = facts[node]
        if not passes_derivatives(node) or (seeds.isdisjoint(fact.marks) and not inner_cuts(node)):
            return None
        if node.op is JET:
            return (yield from of_jet(node))
        if node in operands or not (fact.exposed or fact.ordered):
            moved = yield from direction_for(node)
            return jet(node, [moved]) if moved else None
        if node.op is PICK:
            return (yield of_equation, node.inputs[0])[node.params["index"]]  # type: ignore[no-any-return]
        return (yield from of_equation(node))[0]

    memo: dict[tuple[object, ...], object] = {}
    return [recurse((tangent, output), memo) for output in outputs]
