"""A graph with jets and a direction go in. Its derivative comes out, as a graph with jets of one order more.

in:  exp(jet(u; v)), along w
out: exp(jet(u; v)) * jet(u; v, w)
"""

from collections.abc import Collection, Sequence

from autodiff.derivatives.forward import tangents_of
from autodiff.derivatives.rule import Tangents, passes_derivatives
from autodiff.planner.jets import JET, OPAQUE_TAG, Direction, Facts, directions_of, jet
from autodiff.planner.recursion import Steps, each, recurse
from prims.ir.graph import PICK, Node
from prims.primitives import build


def differentiate(outputs: Sequence[Node], direction: Direction, operands: Collection[Node], facts: Facts) -> Tangents:
    """The tangents of the outputs of a request whose body was inlined on `operands`.

    First-order rules are applied only downstream of jets. Everything else becomes a jet, to be expanded with the rest.
    """
    seeds = {tag for tag, _ in direction}

    def inner_opaque_tags(node: Node) -> list[Node]:
        return sorted((x for x in facts[node].tags if x.op is OPAQUE_TAG and x not in operands), key=lambda x: x.serial)

    def perturbed(pairs: Sequence[tuple[Node, Node]]) -> Steps[Direction]:
        """Each tag with the tangent of the node beside it, unless that is zero."""
        found = yield from each((tangent, value) for _, value in pairs)
        return tuple((tag, own) for (tag, _), own in zip(pairs, found) if own)

    def direction_for(target: Node) -> Steps[Direction]:
        # What is active behind an opaque tag reaches the target as a tangent on that tag.
        behind = yield from perturbed([(tag, tag.inputs[0]) for tag in inner_opaque_tags(target)])
        return (*[pair for pair in direction if pair[0] in facts[target].tags], *behind)

    def of_jet(node: Node) -> Steps[Node | None]:
        target, directions = node.inputs[0], directions_of(node)
        added = yield from direction_for(target)
        terms = [jet(target, [*directions, added]) if added else None]
        for at, varying in enumerate(directions):
            if changed := (yield from perturbed(varying)):
                terms.append(jet(target, [*directions[:at], changed, *directions[at + 1 :]]))
        return build.add_all(terms)

    def of_equation(node: Node) -> Steps[Tangents]:
        return tangents_of(node, (yield from each((tangent, x) for x in node.inputs)))

    def tangent(node: Node) -> Steps[Node | None]:
        fact = facts[node]
        if not passes_derivatives(node) or (seeds.isdisjoint(fact.tags) and not inner_opaque_tags(node)):
            return None
        if node.op is JET:
            return (yield from of_jet(node))
        if node in operands or not (fact.reads_jets or fact.ordered):
            seeded = yield from direction_for(node)
            return jet(node, [seeded]) if seeded else None
        if node.op is PICK:
            return (yield of_equation, node.inputs[0])[node.params["index"]]  # type: ignore[no-any-return]
        return (yield from of_equation(node))[0]

    memo: dict[tuple[object, ...], object] = {}
    return [recurse((tangent, output), memo) for output in outputs]
