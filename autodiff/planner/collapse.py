"""Collapse: turn each linear combination of jets into operators, and find the fewest that must travel."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from autodiff.derivatives import masks
from autodiff.derivatives.kinds import Bilinear, Inverse
from autodiff.derivatives.rule import rule_of
from autodiff.planner import lanes, limits, sparse
from autodiff.planner.algebra import Algebra, Echelon, Labels, Operator, Polynomial, Term, add_into
from autodiff.planner.forms import Form, Summand, linear_forms
from autodiff.planner.jets import CUT, JET, Direction, Facts, repeated_core
from autodiff.planner.lanes import Label
from autodiff.planner.rows import RowMap, rows_between
from autodiff.planner.sharing import Sharing, is_extreme
from prims.ir.graph import Node, topological
from prims.ir.program import bodies
from prims.primitives import build, elementwise, shape


class Weight(NamedTuple):
    """A factor that is known at run time: a scalar, or one per row with the map that finds the rows of any node."""

    node: Node
    rows: RowMap | None


@dataclass(eq=False)
class Family:
    """Functions that share layers, and so share the values that travel through them."""

    algebra: Algebra
    # The labels that some operator sums over.
    summed: Labels
    # The labels that the functions themselves vary with.
    rows: Labels

    def width_of(self, operator: Operator) -> int:
        """How many values per row the operator stands for."""
        return math.prod(label.size for label in operator.labels - self.rows)


@dataclass(eq=False)
class Need:
    """The polynomials, each with its weight or `None`, that one form applies to one function."""

    target: Node
    summed: tuple[Label, ...]
    parts: dict[Node | None, Polynomial] = field(default_factory=lambda: defaultdict(dict))
    # Set by collapse: the same sum, as (weight, operator, coefficient).
    values: list[tuple[Node | None, Operator, Fraction]] = field(default_factory=list)
    family: Family | None = None


class Recipe(NamedTuple):
    """How a node is rebuilt: from needs, and from other atoms as (weight, atom, labels to sum, coefficient)."""

    needs: list[Need]
    others: list[tuple[Node | None, Node, tuple[Label, ...], Fraction]]


class Collapse:
    """With `contract`, a weighted sum of first derivatives becomes a direction of its own."""

    def __init__(self, outputs: Sequence[Node], facts: Facts, contract: bool) -> None:
        self.facts, self.contract = facts, contract
        self.could_contract = False
        self._moving_to: dict[Node, list[Node]] = {}
        forms = self._roots(outputs, linear_forms(outputs, facts))
        self.sharing = Sharing(
            list(dict.fromkeys(s.atom for form in forms.values() for s in form if s.atom.op is JET)), facts
        )
        self.recipes = {node: self._recipe(node, form) for node, form in forms.items()}
        needs = [need for recipe in self.recipes.values() for need in recipe.needs]
        self.families = [self._solve(members) for members in self._related(needs)]

    def _roots(self, outputs: Sequence[Node], forms: dict[Node, Form]) -> dict[Node, Form]:
        """The largest forms in which jets can merge, and the jets that are read on their own."""
        roots: dict[Node, Form] = {}
        seen, pending = set(outputs), list(outputs)
        while pending:
            node = pending.pop()
            jets = [summand for summand in forms.get(node, ()) if summand.atom.op is JET]
            merges = len(jets) > 1 or any(s.summed or is_extreme(forms[node][s], node.dtype) for s in jets)
            if node.op is JET or (merges and repeated_core(node) is node):
                roots[node] = forms[node]
                read = [x for s in forms[node] for x in (s.atom.inputs if s.atom.op is JET else [s.atom])]
                read += [weight for summand in forms[node] for weight, _ in summand.weights]
            else:
                read = list(node.inputs)
            fresh = [x for x in dict.fromkeys(read) if x not in seen and self.facts[x].pending]
            seen.update(fresh)
            pending += fresh
        return dict(sorted(roots.items(), key=lambda item: item[0].serial))

    def labels_of(self, direction: Direction) -> Labels:
        return frozenset().union(*[self.facts[tangent].labels for _, tangent in direction])

    def _product(self, weights: Sequence[tuple[Node, int]], like: Node) -> Node | None:
        """The weights multiplied together, in the shape of `like`, or as a scalar if they all are."""
        bare = sorted(
            ((self.sharing.bare(w), power) for w, power in weights), key=lambda pair: (-pair[1], pair[0].serial)
        )
        if not bare:
            return None
        scalar = all(repeated_core(w).size == 1 for w, _ in bare)
        factors = [
            (build.reshape(repeated_core(w), ()) if scalar else build.reshape(w, like.shape), power)
            for w, power in bare
        ]
        first = factors.pop(0)[0] if factors[0][1] > 0 else build.full(factors[0][0].type, 1)
        return reduce(lambda x, pair: (elementwise.mul if pair[1] > 0 else elementwise.div)(x, pair[0]), factors, first)

    def _recipe(self, node: Node, form: Form) -> Recipe:
        needs: dict[tuple[Node, tuple[Label, ...]], Need] = {}
        others = []
        for summand, coefficient in form.items():
            if summand.atom.op is not JET:
                others.append((self._product(summand.weights, node), summand.atom, summand.summed, coefficient))
                continue
            target, directions = self.sharing.canonical(summand.atom)
            if not all(directions):
                continue
            summand, directions = self._contracted(summand, target, directions)
            weight = self._product(summand.weights, target)
            fixed = self.facts[target].labels | (self.facts[weight].labels if weight else frozenset())
            inside = tuple(
                L for L in summand.summed if L not in fixed and any(L in self.labels_of(d) for d in directions)
            )
            numbers, coefficient = self.sharing.numbered(target, directions, coefficient)
            outside = tuple(label for label in summand.summed if label not in inside)
            need = needs.setdefault((target, outside), Need(target, outside))
            add_into(need.parts[weight], {Term(tuple(sorted(numbers)), inside): coefficient}, Fraction(1))
        return Recipe(list(needs.values()), others)

    def _contracted(
        self, summand: Summand, target: Node, directions: list[Direction]
    ) -> tuple[Summand, list[Direction]]:
        """A sum over a label that only one direction varies with goes into that direction, with its weights."""
        for label in summand.summed:
            varying = [at for at, direction in enumerate(directions) if label in self.labels_of(direction)]
            if not self.contract or len(varying) != 1 or label in self.facts[target].labels:
                continue
            self.could_contract = True
            inside = [pair for pair in summand.weights if label in self.facts[pair[0]].labels]
            direction, factor = directions[varying[0]], self._product(inside, target)
            weight = None if factor is None else self._crossing(factor, [seed for seed, _ in direction], target)
            if factor is None or weight is not None:
                summed = tuple(
                    (seed, self._summed_tangent(tangent, weight, seed, label)) for seed, tangent in direction
                )
                directions = [*directions[: varying[0]], summed, *directions[varying[0] + 1 :]]
                rest = tuple(pair for pair in summand.weights if pair not in inside)
                summand = Summand(summand.atom, rest, tuple(other for other in summand.summed if other != label))
        return summand, directions

    def _summed_tangent(self, tangent: Node, weight: Weight | None, seed: Node, label: Label) -> Node:
        if weight is not None:
            factor = spread(weight, weight.node, seed)
            assert factor is not None
            tangent = sparse.multiply(factor, tangent)
        if self.facts[tangent].pending:
            return lanes.total(tangent, [label])
        # Without its label and its wrappings, the direction is the very node that the user may also have passed.
        (core,) = lanes.resolve_lanes([lanes.total(tangent, [label])], [label])
        while len(rest := [x for x in core.inputs if core.op is not elementwise.mul or self.facts.number(x) != 1]) == 1:
            if core.op not in (elementwise.mul, shape.reshape, shape.broadcast) or rest[0].size != core.size:
                break
            (core,) = rest
        return build.reshape(core, tangent.shape)

    def _crossing(self, weight: Node, seeds: Sequence[Node], target: Node) -> Weight | None:
        """A weight can move from the target to the seeds if it is constant along every axis that is mixed between."""
        if weight.size == 1:
            return Weight(weight, None)
        rows = rows_between(seeds, target, self.facts)
        return None if rows is None else Weight(weight, rows)

    def _moving(self, target: Node) -> list[Node]:
        """The equations between the marks and the target."""
        if target not in self._moving_to:
            enter = lambda node: bool(self.facts[node].marks) and node.op is not CUT
            self._moving_to[target] = topological([target], enter=enter)
        return self._moving_to[target]

    def _layers(self, target: Node) -> list[Node]:
        """The costly ones among those."""
        return [
            x
            for x in self._moving(target)
            if bodies(x.params) or (isinstance(rule_of(x.op), Bilinear | Inverse) and not x.op.pointwise)
        ]

    def _related(self, needs: Sequence[Need]) -> list[list[Need]]:
        by_target: dict[Node, list[Need]] = defaultdict(list)
        for need in needs:
            by_target[need.target].append(need)
        families: list[tuple[set[Node], list[Node]]] = []
        for target in by_target:
            layers, members = set(self._layers(target)), [target]
            for other in [family for family in families if not layers.isdisjoint(family[0])]:
                families.remove(other)
                layers, members = layers | other[0], other[1] + members
            families.append((layers, members))
        related = []
        for _, targets in families:
            members_ = [need for target in targets for need in by_target[target]]
            # A label that one function varies with cannot be summed over in an operator that it shares.
            clash = any(not self.facts[target].labels.isdisjoint(_summed_labels(members_)) for target in targets)
            related += [by_target[target] for target in targets] if clash else [members_]
        return related

    def _solve(self, needs: Sequence[Need]) -> Family:
        labels_of = lambda number: self.labels_of(self.sharing.directions[number])
        for need in needs:
            limits.foresee_products([term for part in need.parts.values() for term in part], self._moving(need.target))
        algebra = Algebra([polynomial for need in needs for polynomial in need.parts.values()], labels_of)
        targets = list(dict.fromkeys(need.target for need in needs))
        family = Family(algebra, _summed_labels(needs), frozenset().union(*[self.facts[y].labels for y in targets]))
        layers = [layer for target in targets for layer in self._layers(target)]
        # A loop's body cannot see a weight, and without layers there is nothing to save.
        may_weigh = layers and not any(bodies(layer.params) for layer in layers)
        crossing = {need: weights for need in needs if may_weigh and (weights := self._crossing_weights(need, algebra))}

        def basis_for(chosen: Sequence[Need]) -> Echelon:
            basis = Echelon()
            for polynomial in (polynomial for need in chosen for polynomial in need.parts.values()):
                for piece in algebra.beyond_lower(polynomial):
                    basis.include(piece)
            return basis

        algebra.upper = basis_for([need for need in needs if need not in crossing])
        if len(algebra.upper) + len(crossing) >= len(separate := basis_for(needs)):
            algebra.upper, crossing = separate, {}
        for need in needs:
            need.family = family
            left: list[tuple[Weight | None, Polynomial]] = []
            for weight, polynomial in need.parts.items():
                found, rest = algebra.express(polynomial)
                need.values += [(weight, operator, coefficient) for operator, coefficient in found]
                left += [(None if weight is None else crossing[need][weight], rest)] if rest else []
            if left:
                scale, left = _normalised(left)
                need.values.append((scale, algebra.weighted(need, left), Fraction(1)))
        return family

    def _crossing_weights(self, need: Need, algebra: Algebra) -> dict[Node, Weight]:
        """The weights of a need whose highest terms can travel as one value; empty if they cannot."""
        tops = {
            weight: pieces for weight, polynomial in need.parts.items() if (pieces := algebra.beyond_lower(polynomial))
        }
        terms = [term for polynomial in need.parts.values() for term in polynomial]
        if len(tops) < 2 or any(map(algebra.free_labels, terms)):
            return {}
        # Reducing a polynomial may bring in any direction of the family.
        numbers = {
            n
            for polynomial in (*algebra.lower.values(), *need.parts.values())
            for term in polynomial
            for n in term.directions
        }
        seeds = [
            s
            for s in dict.fromkeys(s for n in sorted(numbers) for s, _ in self.sharing.directions[n])
            if s in self.facts[need.target].marks
        ]
        weights = {weight: self._crossing(weight, seeds, need.target) for weight in tops if weight is not None}
        return {weight: found for weight, found in weights.items() if found} if all(weights.values()) else {}


def _normalised(
    parts: list[tuple[Weight | None, Polynomial]],
) -> tuple[Node | None, list[tuple[Weight | None, Polynomial]]]:
    """The largest weight of each row, and the parts divided by it.

    The layers then see nothing above 1, so a weight that is huge, tiny or not finite spoils only the last product.
    """
    weights = [weight for weight, _ in parts if weight is not None]
    if not weights:
        return None, parts
    like, rows = max(weights, key=lambda weight: weight.node.size)
    zero, one, infinity = (build.full(like.type, value) for value in (0, 1, math.inf))
    values = [one if weight is None else build.broadcast_to(weight.node, like.shape) for weight, _ in parts]
    largest = elementwise.stop_gradient(reduce(elementwise.maximum, map(elementwise.abs_, values)))
    finite = masks.incidental(elementwise.lt(largest, infinity))
    scale = elementwise.select(elementwise.eq(largest, zero), one, largest)

    def share(x: Node) -> Node:
        if_infinite = build.keep_where(elementwise.eq(elementwise.abs_(x), infinity), elementwise.sign(x))
        return elementwise.select(finite, elementwise.div(x, scale), if_infinite)

    return scale, [(Weight(share(x), rows), polynomial) for x, (_, polynomial) in zip(values, parts)]


def _summed_labels(needs: Sequence[Need]) -> Labels:
    return frozenset(label for need in needs for part in need.parts.values() for term in part for label in term.summed)


def spread(weight: Weight, value: Node, like: Node) -> Node | None:
    """`value`, which stands for the weight, as a factor for a derivative of `like`."""
    value = build.convert(value, like.dtype)
    return weight.rows.spread(value, like) if weight.rows else build.broadcast_to(build.reshape(value, ()), like.shape)
