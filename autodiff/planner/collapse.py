"""A graph with jets goes in. Each linear combination of them comes out, in terms of the fewest operators that travel.

in:  jet(u; e₀, e₀) + jet(u; e₁, e₁)
out: the one operator ∂₀² + ∂₁² at u, for which ∂₀ and ∂₁ travel too
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, reduce
from typing import NamedTuple

from autodiff.derivatives import masks
from autodiff.derivatives.kinds import Bilinear, Inverse
from autodiff.derivatives.rule import rule_of
from autodiff.planner import limits, named_axes, one_hot
from autodiff.planner.algebra import Algebra, AxisNames, DiffOperator, Echelon, Polynomial, Term, add_into, summed_names
from autodiff.planner.forms import Form, Summand, linear_forms
from autodiff.planner.jets import JET, OPAQUE_TAG, Direction, Facts
from autodiff.planner.named_axes import AxisName
from autodiff.planner.resolving import resolve_named_axes
from autodiff.planner.rows import RowMap, rows_between
from autodiff.planner.sharing import Sharing, is_extreme
from autodiff.planner.weight_factors import factors_of
from prims.ir.graph import Node, topological
from prims.ir.program import bodies
from prims.ir.types import is_complex
from prims.primitives import build, elementwise, reduction, shape
from prims.primitives.uniform import repeated_core


class Weight(NamedTuple):
    """A factor that is known at run time: a scalar, or one per row with the map that finds the rows of any node."""

    node: Node
    rows: RowMap | None
    # The named axes that it varies with and that its terms sum over.
    summed: tuple[AxisName, ...] = ()


Parts = list[tuple[Weight | None, Polynomial]]


class JetGroup(NamedTuple):
    """Functions that share layers, and so the values that travel. `rows` are the named axes that they vary with."""

    algebra: Algebra
    rows: AxisNames


@dataclass(eq=False)
class JetTerm:
    """The polynomials, each with its weight or `None`, that one form applies to one function."""

    target: Node
    summed: tuple[AxisName, ...]
    parts: dict[Node | None, Polynomial] = field(default_factory=lambda: defaultdict(dict))
    # The same for weights that vary with a named axis that their polynomial sums over, as in Σ wᵢ ∂ᵢ².
    diagonal_parts: dict[Weight, Polynomial] = field(default_factory=lambda: defaultdict(dict))
    # Set by collapse: the same sum, as (weight, operator, coefficient).
    values: list[tuple[Node | None, DiffOperator, Fraction]] = field(default_factory=list)


class LinearCombination(NamedTuple):
    """How a node is rebuilt: from jets, and from other atoms as (weight, atom, named axes to sum, coefficient)."""

    jet_terms: list[JetTerm]
    others: list[tuple[Node | None, Node, tuple[AxisName, ...], Fraction]]


Combinations = dict[Node, LinearCombination]


class Collapse:
    """With `contract`, a weighted sum of first derivatives becomes a direction of its own."""

    def __init__(self, outputs: Sequence[Node], facts: Facts, contract: bool) -> None:
        self.facts, self.contract = facts, contract
        self.could_contract = False
        # The equations between the tags and a target.
        self._active = cache(lambda y: topological([y], enter=lambda x: bool(facts[x].tags) and x.op is not OPAQUE_TAG))
        forms = self._roots(outputs, linear_forms(outputs, facts))
        jets = dict.fromkeys(s.atom for form in forms.values() for s in form if s.atom.op is JET)
        self.sharing = Sharing(list(jets), facts)
        self.combinations = {node: self._combination(node, form) for node, form in forms.items()}
        jet_terms = [jet_term for combination in self.combinations.values() for jet_term in combination.jet_terms]
        self.groups = [self._solve(members) for members in self._related(jet_terms)]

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

    def names_of(self, direction: Direction) -> AxisNames:
        return frozenset().union(*[self.facts[tangent].axis_names for _, tangent in direction])

    def _product(self, weights: Sequence[tuple[Node, int]], like: Node) -> Node | None:
        """The weights multiplied together, in the shape of `like`, or as a scalar if they all are."""
        if not weights:
            return None
        bare = sorted([(self.sharing.bare(w), power) for w, power in weights], key=lambda p: (-p[1], p[0].serial))
        scalar = all(repeated_core(w).size == 1 for w, _ in bare)
        bare = [(repeated_core(w) if scalar else w, power) for w, power in bare]
        factors = [(build.reshape(w, () if scalar else like.shape), power) for w, power in bare]
        first = factors.pop(0)[0] if factors[0][1] > 0 else build.full(factors[0][0].type, 1)
        return reduce(lambda x, pair: (elementwise.mul if pair[1] > 0 else elementwise.div)(x, pair[0]), factors, first)

    def _combination(self, node: Node, form: Form) -> LinearCombination:
        jet_terms: dict[tuple[Node, tuple[AxisName, ...]], JetTerm] = {}
        others = []
        for summand, coefficient in form.items():
            if summand.atom.op is not JET:
                others.append((self._product(summand.weights, node), summand.atom, summand.summed, coefficient))
                continue
            target, directions = self.sharing.canonical(summand.atom)
            if not all(directions):
                continue
            summand, directions = self._factored(summand, target, directions)
            summand, directions = self._contracted(summand, target, directions)
            weight = self._product(summand.weights, target)
            diagonal = weight and self._diagonal_weight(weight, summand.summed, target, directions)
            fixed = self.facts[target].axis_names | (
                self.facts[weight].axis_names if weight and not diagonal else set()
            )
            free = frozenset().union(*map(self.names_of, directions)) - fixed
            inside = tuple(name for name in summand.summed if name in free)
            numbers, coefficient = self.sharing.numbered(target, directions, coefficient)
            outside = tuple(name for name in summand.summed if name not in inside)
            jet_term = jet_terms.setdefault((target, outside), JetTerm(target, outside))
            polynomial = jet_term.diagonal_parts[diagonal] if diagonal else jet_term.parts[weight]
            add_into(polynomial, {Term(tuple(sorted(numbers)), inside): coefficient}, Fraction(1))
        return LinearCombination(list(jet_terms.values()), others)

    def _factored(self, summand: Summand, target: Node, directions: list[Direction]) -> tuple[Summand, list[Direction]]:
        """A weight with an entry for each pair of directions, taken apart where that saves directions."""
        if not self.contract or not summand.summed[1:] or any(name.key[0] == "factors" for name in summand.summed):
            return summand, directions
        varying = {
            name: [at for at, own in enumerate(directions) if name in self.names_of(own)] for name in summand.summed
        }
        single = {name for name, found in varying.items() if len(found) == 1} - self.facts[target].axis_names
        for number, (weight, power) in enumerate(summand.weights):
            pair, rest = (
                sorted(single & self.facts[weight].axis_names),
                summand.weights[:number] + summand.weights[number + 1 :],
            )
            if len(pair) != 2 or varying[pair[0]] == varying[pair[1]] or weight.size != 1 or power != 1:
                continue
            (i, j), (at,) = pair, varying[pair[1]]
            if (found := factors_of(self.sharing.bare(weight), i, j, self.facts)) is None:
                continue
            summed = sorted({*summand.summed, found.inner or i} - ({j} if found.is_diagonal else set()))
            if found.is_diagonal:
                moved = tuple((seed, named_axes.renamed(tangent, j, i)) for seed, tangent in directions[at])
                if j in self.names_of(moved) or any(j in self.facts[other].axis_names for other, _ in rest):
                    continue
                directions = [*directions[:at], moved, *directions[at + 1 :]]
            self.could_contract = True
            return Summand(summand.atom, (*rest, *found.weights), tuple(summed)), directions
        return summand, directions

    def _diagonal_weight(
        self, weight: Node, summed: Sequence[AxisName], target: Node, directions: list[Direction]
    ) -> Weight | None:
        """The weight of Σ wᵢ ∂ᵢ∂ᵢ, if it can enter that sum wherever the layers form it."""
        names = (self.facts[weight].axis_names - self.facts[target].axis_names).intersection(summed)
        each, layers = list(map(self.names_of, directions)), self._layers(target) if names else []
        if len(directions) != 2 or each[0] != each[1] or not names <= each[0]:
            return None
        if not layers or any(bodies(layer.params) for layer in layers):
            return None
        found = self._crossing(weight, list(dict.fromkeys(seed for own in directions for seed, _ in own)), target)
        return found and found._replace(summed=tuple(sorted(names)))

    def _contracted(self, summand: Summand, target: Node, given: list[Direction]) -> tuple[Summand, list[Direction]]:
        """A sum over a named axis that only one direction varies with goes into that direction, with its weights."""
        directions = list(given)
        for name in summand.summed:
            varying = [at for at, direction in enumerate(directions) if name in self.names_of(direction)]
            if not self.contract or len(varying) != 1 or name in self.facts[target].axis_names:
                continue
            self.could_contract = True
            inside = [pair for pair in summand.weights if name in self.facts[pair[0]].axis_names]
            direction, factor = directions[varying[0]], self._product(inside, target)
            weight = None if factor is None else self._crossing(factor, [seed for seed, _ in direction], target)
            if factor is None or weight is not None:
                summed = tuple((seed, self._summed_tangent(tangent, weight, seed, name)) for seed, tangent in direction)
                directions[varying[0]] = summed
                rest = tuple(pair for pair in summand.weights if pair not in inside)
                summand = Summand(summand.atom, rest, tuple(other for other in summand.summed if other != name))
        return summand, directions

    def _summed_tangent(self, tangent: Node, weight: Weight | None, seed: Node, name: AxisName) -> Node:
        if weight is not None:
            factor = spread(weight, weight.node, seed)
            assert factor is not None
            tangent = one_hot.multiply(factor, tangent)
        if self.facts[tangent].pending:
            return named_axes.psum(tangent, [name])
        # Summed and unwrapped, the direction is the very node that the user may also have passed.
        (core,) = resolve_named_axes([named_axes.psum(tangent, [name])], [name])
        while len(rest := [x for x in core.inputs if core.op is not elementwise.mul or self.facts.number(x) != 1]) == 1:
            if core.op not in (elementwise.mul, shape.reshape, shape.broadcast) or rest[0].size != core.size:
                break
            (core,) = rest
        return build.reshape(core, tangent.shape)

    def _crossing(self, weight: Node, seeds: Sequence[Node], target: Node) -> Weight | None:
        """A weight can move from the target to the seeds if it is constant along every axis that is mixed between."""
        if is_complex(weight.dtype):
            # Derivatives are linear over the reals only.
            return None
        if weight.size == 1:
            return Weight(weight, None)
        rows = rows_between(seeds, target, self.facts)
        return None if rows is None else Weight(weight, rows)

    def _layers(self, target: Node) -> list[Node]:
        """The costly equations between the tags and the target."""
        return [x for x in self._active(target) if bodies(x.params) or _is_contraction(x)]

    def _related(self, jet_terms: Sequence[JetTerm]) -> list[list[JetTerm]]:
        by_target: dict[Node, list[JetTerm]] = defaultdict(list)
        for jet_term in jet_terms:
            by_target[jet_term.target].append(jet_term)
        groups: list[tuple[set[Node], list[Node]]] = []
        for target in by_target:
            layers, members = set(self._layers(target)), [target]
            for other in [group for group in groups if not layers.isdisjoint(group[0])]:
                groups.remove(other)
                layers, members = layers | other[0], other[1] + members
            groups.append((layers, members))
        related = []
        for _, targets in groups:
            together = [jet_term for target in targets for jet_term in by_target[target]]
            # A named axis that one function varies with cannot be summed over in an operator that it shares.
            summed = summed_names(_polynomials(together))
            clash = any(self.facts[target].axis_names & summed for target in targets)
            related += [by_target[target] for target in targets] if clash else [together]
        return related

    def _solve(self, jet_terms: Sequence[JetTerm]) -> JetGroup:
        for jet_term in jet_terms:
            limits.foresee_products(jet_term.parts.values(), self._active(jet_term.target))
        algebra = Algebra(_polynomials(jet_terms), lambda number: self.names_of(self.sharing.directions[number]))
        targets = list(dict.fromkeys(jet_term.target for jet_term in jet_terms))
        layers = [layer for target in targets for layer in self._layers(target)]
        # A loop's body cannot see a weight, and without layers there is nothing to save.
        may_weigh = layers and not any(bodies(layer.params) for layer in layers)
        crossing = {own: ws for own in jet_terms if may_weigh and (ws := self._crossing_weights(own, algebra))}

        def basis_for(chosen: Sequence[JetTerm]) -> Echelon:
            basis = Echelon()
            for polynomial in (polynomial for jet_term in chosen for polynomial in jet_term.parts.values()):
                for piece in algebra.beyond_lower(polynomial):
                    basis.include(piece)
            return basis

        algebra.upper = basis_for([jet_term for jet_term in jet_terms if jet_term not in crossing])
        if len(algebra.upper) + len(crossing) >= len(separate := basis_for(jet_terms)):
            algebra.upper, crossing = separate, {}
        for jet_term in jet_terms:
            left: Parts = []
            for weight, polynomial in jet_term.parts.items():
                found, rest = algebra.express(polynomial)
                jet_term.values += [(weight, operator, coefficient) for operator, coefficient in found]
                left += [(None if weight is None else crossing[jet_term][weight], rest)] if rest else []
            diagonals: list[Parts] = [[part] for part in jet_term.diagonal_parts.items() if part[1]]
            for number, parts in enumerate([left, *diagonals]):
                if parts:
                    scale, shares = _normalised(parts)
                    jet_term.values.append((scale, algebra.weighted((jet_term, number), shares), Fraction(1)))
        return JetGroup(algebra, frozenset().union(*[self.facts[y].axis_names for y in targets]))

    def _crossing_weights(self, jet_term: JetTerm, algebra: Algebra) -> dict[Node, Weight]:
        """The weights, if the highest derivatives with them can travel as one value; otherwise empty."""
        tops = [weight for weight, polynomial in jet_term.parts.items() if algebra.beyond_lower(polynomial)]
        terms = [term for polynomial in jet_term.parts.values() for term in polynomial]
        if len(tops) < 2 or any(map(algebra.free_names, terms)):
            return {}
        # Reducing a polynomial may bring in any direction of the group.
        terms += [term for polynomial in algebra.lower.values() for term in polynomial]
        numbers, tags = sorted({n for term in terms for n in term.directions}), self.facts[jet_term.target].tags
        seeds = list(dict.fromkeys(seed for n in numbers for seed, _ in self.sharing.directions[n] if seed in tags))
        weights = {weight: self._crossing(weight, seeds, jet_term.target) for weight in tops if weight is not None}
        return {weight: found for weight, found in weights.items() if found} if all(weights.values()) else {}


def _is_contraction(node: Node) -> bool:
    return isinstance(rule_of(node.op), Bilinear | Inverse) and not node.op.pointwise


def _normalised(parts: Parts) -> tuple[Node | None, Parts]:
    """The largest weight of each row, and the parts divided by it.

    The layers then see nothing above 1, so a weight that is huge, tiny or not finite spoils only the last product.
    """
    weights = [weight for weight, _ in parts if weight is not None]
    if not weights:
        return None, parts
    like, rows, summed = max(weights, key=lambda weight: weight.node.size)
    zero, one, infinity = (build.full(like.type, value) for value in (0, 1, math.inf))
    values = [one if weight is None else build.broadcast_to(weight.node, like.shape) for weight, _ in parts]
    largest = elementwise.stop_gradient(reduce(elementwise.maximum, map(elementwise.abs_, values)))
    for name in summed:
        largest = reduction.reduce_max(named_axes.UNBIND_AXIS(largest, axis_name=name, axis=0), axes=(0,))
    finite = masks.incidental(elementwise.lt(largest, infinity))
    scale = elementwise.select(elementwise.eq(largest, zero), one, largest)

    def share(x: Node) -> Node:
        if_infinite = build.keep_where(build.is_infinite(x), elementwise.sign(x))
        return elementwise.select(finite, elementwise.div(x, scale), if_infinite)

    return scale, [(Weight(share(x), rows, summed), polynomial) for x, (_, polynomial) in zip(values, parts)]


def _polynomials(jet_terms: Sequence[JetTerm]) -> list[Polynomial]:
    return [
        polynomial
        for jet_term in jet_terms
        for polynomial in (*jet_term.parts.values(), *jet_term.diagonal_parts.values())
    ]


def spread(weight: Weight, value: Node, like: Node) -> Node | None:
    """`value`, which stands for the weight, as a factor for a derivative of `like`."""
    value = build.convert(value, like.dtype)
    return weight.rows.spread(value, like) if weight.rows else build.broadcast_to(build.reshape(value, ()), like.shape)
