"""A graph with jets goes in, with the operators that collapse chose. It comes out with the jets built, and no tags.

    in:  jet(sin(x); v, v)
    out: -sin(x) * v * v

Each operator is applied to each node once. It passes through a linear equation, and takes Leibniz's rule at a product
or a quotient. Any other equation is replaced by its first-order rule, which is then expanded like the rest.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any

from autodiff.derivatives import kinds
from autodiff.derivatives.forward import tangents_of
from autodiff.derivatives.implicit import Implicit
from autodiff.derivatives.jet_rules import JetRule, Jets, Series
from autodiff.derivatives.rule import INLINED, Tangents, passes_derivatives, required_rule
from autodiff.derivatives.support import as_variable
from autodiff.planner import named_axes, one_hot
from autodiff.planner.algebra import Algebra, DiffOperator, Split
from autodiff.planner.collapse import Combinations, LinearCombination, spread
from autodiff.planner.jets import JET, NOTHING, OPAQUE_TAG, TAG, Direction, Facts
from autodiff.planner.named_axes import BIND_AXIS, ONE_HOT, UNBIND_AXIS, AxisName
from autodiff.planner.recursion import Steps, each, recurse
from autodiff.planner.resolving import resolve_named_axes
from autodiff.planner.shortcuts import WITH_PARTIALS
from autodiff.planner.symmetry import SYMMETRIC, mirrored_axes
from prims.cost import work
from prims.ir.graph import PICK, Node, next_serial, topological
from prims.ir.operators import Composite
from prims.ir.program import Program
from prims.primitives import build

# A product within Leibniz's rule: its value for each result of the equation, and its coefficient.
Product = tuple[Tangents, Fraction]
ONE = Fraction(1)
# A product with this many operations for each result is worth computing for only half of a symmetric tensor.
_WIDE = 48


def weighted_sum(terms: Iterable[tuple[Node | None, Fraction]]) -> Node | None:
    """The sum of the terms, with one multiplication for each distinct coefficient."""
    coefficients: dict[Node, Fraction] = {}
    for node, coefficient in terms:
        if node is not None:
            coefficients[node] = coefficients[node] + coefficient if node in coefficients else coefficient
    if all(coefficient == 1 for coefficient in coefficients.values()):
        return one_hot.add(list(coefficients))
    alike: dict[Fraction, list[Node]] = defaultdict(list)
    for node, coefficient in coefficients.items():
        alike[coefficient].append(node)
    sums = [(one_hot.add(nodes), coefficient) for coefficient, nodes in alike.items() if coefficient]
    return one_hot.add([total and one_hot.scale(total, float(coefficient)) for total, coefficient in sums])


class Expansion:
    """The *value* of an operator at a node is that operator applied to the node, or `None` if it is plainly zero."""

    def __init__(self, facts: Facts, directions: list[Direction], combinations: Combinations, to_reverse: bool) -> None:
        self.facts, self.directions, self.combinations = facts, directions, combinations
        # Nodes from this serial number on were made by rules. A shortcut on those would call for one more, without end.
        self._start = next_serial()
        self._shortcuts_before = self._start if to_reverse else 0
        # Within a loop's body: the value of each operator at each input.
        self.given: dict[Node, dict[DiffOperator, Node | None]] = {}
        self._stages: dict[DiffOperator, int] = {}
        self._depths: dict[Node, int] = {}
        self._memo: dict[tuple[Any, ...], Any] = {}
        self._reaches: dict[tuple[frozenset[Node], DiffOperator], bool] = {}

    def finish(self, outputs: Sequence[Node]) -> list[Node]:
        return [recurse((self._final, output), self._memo) for output in outputs]

    def _final(self, node: Node) -> Steps[Any]:
        """The node with its jets built and its tags gone; for an equation of several results, all of them."""
        if not self.facts[node].pending:
            return node.results if node.op.multiple else node
        if node in self.combinations:
            return (yield from self._combined(node, self.combinations[node]))
        inputs = yield from each((self._final, x) for x in node.inputs)
        if node.op is TAG or node.op is OPAQUE_TAG or node.op is PICK:
            return inputs[0][node.params["index"]] if node.op is PICK else as_variable(inputs[0])
        return node.rebuild(inputs) if node.op.multiple else node.rebuild(inputs)[0]

    def _combined(self, node: Node, combination: LinearCombination) -> Steps[Node]:
        terms: dict[tuple[Node | None, tuple[AxisName, ...]], list[tuple[Node, Fraction]]] = defaultdict(list)
        for jet_term in combination.jet_terms:
            for weight, operator, coefficient in jet_term.values:
                if (value := (yield from self._value(jet_term.target, operator))) is not None:
                    terms[weight, jet_term.summed].append((build.reshape(value, node.shape), coefficient))
        for weight, atom, summed, coefficient in combination.others:
            terms[weight, summed].append((build.reshape((yield self._final, atom), node.shape), coefficient))
        parts = []
        for (weight, summed), alike in terms.items():
            part = weighted_sum(alike)
            if part is not None and weight is not None:
                factor = yield self._final, weight
                factor = build.reshape(factor, node.shape) if factor.ndim else build.broadcast_to(factor, node.shape)
                part = one_hot.multiply(factor, part)
            parts.append(part and named_axes.psum(part, summed))
        return build.or_zeros(one_hot.add(parts), node.type)

    def _reached(self, node: Node, operator: DiffOperator) -> bool:
        """Whether the value may be nonzero: in some term, every direction perturbs a tag that the node reads."""
        tags = self.facts[node].tags
        if self.given or not tags:
            return bool(tags)
        if (tags, operator) not in self._reaches:
            moves = lambda number: any(seed in tags for seed, _ in self.directions[number])
            self._reaches[tags, operator] = any(all(map(moves, t.directions)) for _, p in operator.parts for t in p)
        return self._reaches[tags, operator]

    def _value(self, node: Node | None, operator: DiffOperator) -> Steps[Node | None]:
        if node is None or not self._reached(node, operator) or not passes_derivatives(node):
            return None
        equation, index = (node.inputs[0], node.params["index"]) if node.op is PICK else (node, 0)
        if not passes_derivatives(equation):
            return None
        return (yield self._results, equation, operator)[index]  # type: ignore[no-any-return]

    def _values(self, nodes: Tangents, operator: DiffOperator) -> Steps[Tangents]:
        results = []
        for node in nodes:
            results.append((yield from self._value(node, operator)))
        return results

    def _results(self, node: Node, operator: DiffOperator) -> Steps[Tangents]:
        """The value at each result of an equation, by the kind of its rule."""
        if node.op is TAG or node.op is OPAQUE_TAG:
            return [(yield from self._at_tag(node, operator))]
        rule = required_rule(node.op)
        if rule is INLINED:
            assert isinstance(node.op, Composite)
            return (yield from self._values(node.op.expand(node.inputs, node.params), operator))
        if isinstance(rule, JetRule):
            # A rule may make a loop that reads the rule's own result, whose higher derivatives are not built yet.
            degree = operator.degree if node.serial > self._start else math.inf
            carried = yield self._through_body, node, rule, operator.algebra, self._stage(operator), degree
            return carried[operator]  # type: ignore[no-any-return]
        if isinstance(rule, kinds.Pointwise) and rule.varies_like and (like := (yield self._varies_like, node, rule)):
            return [(yield from self._value(like, operator))]
        at_inputs = yield from self._values(node.inputs, operator)
        if isinstance(rule, kinds.Linear):
            return (yield from self._linear(node, at_inputs))
        if isinstance(rule, kinds.Bilinear):
            return (yield from self._bilinear(node, at_inputs, operator))
        if isinstance(rule, kinds.Inverse):
            results = yield from self._inverse(node, rule, at_inputs, operator)
        elif isinstance(stated := node.params.get("rule"), Implicit) and stated.solves_exactly:
            results = yield from self._implicit(node, stated, at_inputs, operator)
        else:
            results = yield from self._general(node, at_inputs, operator)
        if rule.is_steep(node, [bool(self.facts[x].tags) for x in node.inputs]):
            unchecked, results = results, [result and one_hot.cleared(result) for result in results]
            if results != list(unchecked):
                return results
        unary = isinstance(rule, kinds.Pointwise) and len(node.inputs) == 1
        if unary and node.serial < self._shortcuts_before and results[0]:
            return [(yield from self._with_partials(node, results[0], operator))]
        return results

    def _varies_like(self, node: Node, rule: kinds.Pointwise) -> Steps[Node | None]:
        yield from ()
        return rule.varies_like(*node.inputs, **node.params) if rule.varies_like else None

    def _with_partials(self, node: Node, value: Node, operator: DiffOperator) -> Steps[Node]:
        """The value at f(z), with its partial derivative in each value at z: see `shortcuts`."""
        (z,), slope = node.inputs, (yield self._partial, node, 0)
        # The value of a weighted operator also varies with its weights, which these partials would miss.
        if value.op is ONE_HOT or any(weight is not None for weight, _ in operator.parts):
            return value
        partials = [((yield from self._value(z, operator)), (yield self._final, slope))]
        by_value: dict[Any, list[tuple[Node | None, Fraction]]] = defaultdict(list)
        for split in operator.splits[0]:
            at_z = yield from self._value(z, split.right)
            factor = yield from self._value(slope, split.left)
            by_value[at_z, split.shared].append((factor, split.coefficient))
        for (at_z, shared), factors in by_value.items():
            factor = weighted_sum(factors)
            if shared and at_z and factor:
                if at_z.op is ONE_HOT:
                    return value
                # Each position along the named axes has a differential of its own. This zero takes them into the sum.
                at_z = named_axes.psum(WITH_PARTIALS(build.zeros(node.type), at_z, factor), shared)
                factor = build.full(node.type, 1)
            partials.append((at_z, factor))
        # The value at the slope may be made of this very one, as for exp. It must find the value without the shortcut.
        self._memo[self._results, node, operator] = [value]
        partials.append(((yield self._final, z), (yield from self._value(slope, operator))))
        operands = [x for at_z, factor in partials if at_z and factor for x in (at_z, factor)]
        return value if any(x.op is ONE_HOT for x in operands) else WITH_PARTIALS(value, *operands)

    def _at_tag(self, tag: Node, operator: DiffOperator) -> Steps[Node | None]:
        """Derivatives start here: each first-order term gives the tangent that its direction has for this tag."""
        if tag in self.given:
            return self.given[tag][operator]
        parts = [(yield from self._value(tag.inputs[0], operator)) if tag.op is TAG else None]
        for weight, polynomial in operator.parts:
            terms = []
            for term, coefficient in polynomial.items():
                if len(term.directions) == 1 and (tangent := dict(self.directions[term.directions[0]]).get(tag)):
                    terms.append((named_axes.psum((yield self._final, tangent), term.summed), coefficient))
            parts.append((yield from self._weigh(weight, weighted_sum(terms), tag)))
        return one_hot.add(parts)

    def _weigh(self, weight: Any, value: Node | None, like: Node) -> Steps[Node | None]:
        if weight is None or value is None:
            return value
        factor = spread(weight, (yield self._final, weight.node), like)
        return factor and one_hot.multiply(factor, value)

    def _equation(self, node: Node) -> Steps[Node]:
        """The same equation on operands without tags."""
        final = yield self._final, node
        return final[0].inputs[0] if node.op.multiple else final  # type: ignore[no-any-return]

    def _linear(self, node: Node, at_inputs: Tangents) -> Steps[Tangents]:
        if not any(at_inputs):
            return [None] * len(node.types)
        equation = yield from self._equation(node)
        if any(value is not None and value.op is ONE_HOT for value in at_inputs):
            return one_hot.apply_to_tangents(equation, at_inputs)
        return tangents_of(equation, at_inputs)

    def _cross_terms(self, node: Node, operator: DiffOperator, product: Callable[..., Any]) -> Steps[Tangents]:
        """The terms of Leibniz's rule that differentiate both factors. `product(split)` gives one as a `Product`."""
        totals: list[list[Node | None]] = [[] for _ in node.types]
        for (weight, _), splits in zip(operator.parts, operator.splits):
            by_names: dict[tuple[AxisName, ...], list[Product]] = defaultdict(list)
            for split in splits:
                by_names[split.shared].append((yield from product(split)))
            for at, result in enumerate(node.results):
                sums = [weighted_sum((values[at], c) for values, c in found) for found in by_names.values()]
                inside = bool(weight and weight.summed)
                for number, total in enumerate(sums if inside else ()):
                    sums[number] = yield from self._weigh(weight, total, result)
                part = one_hot.add([total and named_axes.psum(total, shared) for shared, total in zip(by_names, sums)])
                totals[at].append(part if inside else (yield from self._weigh(weight, part, result)))
        return [one_hot.add(parts) for parts in totals]

    def _pair(self, x: Node, y: Node, split: Split) -> Steps[tuple[Node, Node] | None]:
        if not self._reached(x, split.left) or (right := (yield from self._value(y, split.right))) is None:
            return None
        left = yield from self._value(x, split.left)
        return None if left is None else (left, right)

    def _bilinear(self, node: Node, at_inputs: Tangents, operator: DiffOperator) -> Steps[Tangents]:
        def product(split: Split) -> Steps[Product]:
            pair = yield from self._pair(node.inputs[0], node.inputs[1], split)
            return [pair and one_hot.apply_bilinear(node, *pair)], split.coefficient

        (x, y), (dx, dy) = (yield from each((self._final, x) for x in node.inputs)), at_inputs
        ends = [(a and b and one_hot.apply_bilinear(node, a, b), ONE) for a, b in ((dx, y), (x, dy))]
        value = one_hot.add([weighted_sum(ends), *(yield from self._cross_terms(node, operator, product))])
        if (
            value
            and len(operator.axis_names) > 1
            and not node.op.pointwise
            and work([node]).products >= _WIDE * node.size
        ):
            pair = mirrored_axes(operator, self.directions, self.facts)
            if pair and value.op is not ONE_HOT and self.facts[node].axis_names.isdisjoint(pair):
                value = SYMMETRIC(value, pair=pair)
        return [value]

    def _inverse(self, node: Node, rule: kinds.Inverse, at_inputs: Tangents, operator: DiffOperator) -> Steps[Tangents]:
        """Apply Leibniz's rule to a y = b, and solve for the one term that holds the value at y."""

        def times(a: Node, y: Node) -> Node:
            return one_hot.multiply(a, y) if node.op.pointwise else rule.product(node, a, y)

        def product(split: Split) -> Steps[Product]:
            pair = yield from self._pair(node.inputs[1], node, split)
            return [pair and times(*pair)], split.coefficient

        equation, (db, da) = (yield from self._equation(node)), at_inputs
        excess = one_hot.add([da and times(da, equation), *(yield from self._cross_terms(node, operator, product))])
        if not any(x is not None and x.op is ONE_HOT for x in (db, excess)):
            return [rule.solve(equation, db, excess, equation.inputs[1])]
        numerator = weighted_sum([(db, ONE), (excess, -ONE)])
        return [numerator and one_hot.apply_linear(equation, (numerator, equation.inputs[1]), [0])[0]]

    def _implicit(self, node: Node, rule: Implicit, at_inputs: Tangents, operator: DiffOperator) -> Steps[Tangents]:
        """Expand the residual as `_general` would, and solve for the one term that holds the value at the results."""
        nothing: Tangents = [None] * len(node.types)

        def product(split: Split) -> Steps[Product]:
            given = yield from self._values([*node.results, *node.inputs], split.right)
            self.facts.update({tangent: NOTHING for tangent in given if tangent and tangent not in self.facts})
            change = rule.residual_change(node, given[: len(nothing)], given[len(nothing) :])
            return [*(yield from self._values(change, split.left)), *nothing], split.share

        equation = yield from self._equation(node)
        ends = rule.residual_change(equation, nothing, at_inputs)
        crossed = yield from self._cross_terms(node, operator, product)
        return rule.making_up_for(equation, [one_hot.add(pair) for pair in zip(ends, crossed)])

    def _first_order(self, node: Node, tangents: Tangents, operator: DiffOperator | None) -> Steps[Tangents]:
        """The equation's first-order rule on `tangents`. With an operator, its value there, with those held fixed."""
        rule = required_rule(node.op)
        if isinstance(rule, kinds.Pointwise):
            terms = []
            for at, tangent in enumerate(tangents):
                if tangent is not None and (partial := (yield self._partial, node, at)) is not None:
                    factor = (yield from self._value(partial, operator)) if operator else (yield self._final, partial)
                    terms.append(factor and one_hot.multiply(factor, tangent))
            return [one_hot.add(terms)]
        if operator is None:
            return tangents_of((yield from self._equation(node)), tangents, clear=False)
        self.facts.update({tangent: NOTHING for tangent in tangents if tangent and tangent not in self.facts})
        return (yield from self._values(tangents_of(node, tangents, clear=False), operator))

    def _partial(self, node: Node, operand: int) -> Steps[Node | None]:
        yield from ()
        return required_rule(node.op).partial(node, operand)  # type: ignore[attr-defined, no-any-return]

    def _general(self, node: Node, at_inputs: Tangents, operator: DiffOperator) -> Steps[Tangents]:
        # The chain rule, then Leibniz's rule on f'(x) dx: P f(x) = f'(x) Px + Σ share * left(f'(x)) * right(x).
        def product(split: Split) -> Steps[Product]:
            tangents = yield from self._values(node.inputs, split.right)
            return (yield from self._first_order(node, tangents, split.left)), split.share

        ends = yield from self._first_order(node, at_inputs, None)
        return [one_hot.add(pair) for pair in zip(ends, (yield from self._cross_terms(node, operator, product)))]

    def _stage(self, operator: DiffOperator) -> int:
        """How many derivatives must be built, one after another, before its directions and weights are known."""
        if operator not in self._stages:
            numbers = {number for _, polynomial in operator.parts for term in polynomial for number in term.directions}
            read = [tangent for number in numbers for _, tangent in self.directions[number]]
            read += [weight.node for weight, _ in operator.parts if weight is not None]
            for node in topological(read, self._depths):
                deepest = max((self._depths[operand] for operand in node.inputs), default=0)
                self._depths[node] = deepest + (node.op is JET or node in self.combinations)
            factors = [side for splits in operator.splits for split in splits for side in (split.left, split.right)]
            self._stages[operator] = max([0, *[self._depths[node] for node in read], *map(self._stage, factors)])
        return self._stages[operator]

    def _through_body(self, node: Node, rule: JetRule, algebra: Algebra, stage: int, degree: float) -> Steps[Any]:
        """The values, by operator, at a loop or a branch. One run carries all operators up to a stage and degree."""
        operators = [own for own in algebra.operators.values() if self._stage(own) <= stage and own.degree <= degree]
        # An axis that is summed inside the body cannot stay named outside it, so it is passed as a last axis.
        stored = [sorted(operator.axis_names & algebra.summed) for operator in operators]

        def pack(values: Tangents) -> Tangents:
            return [value and _store(value, names) for value, names in zip(values, stored)]

        def unpack(values: Tangents) -> dict[DiffOperator, Node | None]:
            return {own: value and _load(value, names) for own, value, names in zip(operators, values, stored)}

        def lift(body: Program, arguments: Sequence[Node], series: Sequence[Series]) -> Jets:
            tagged = [OPAQUE_TAG(x, slot=at) if any(series[at]) else x for at, x in enumerate(arguments)]
            outputs = body.inline(*tagged)
            inner = Expansion(Facts(), self.directions, {}, to_reverse=False)
            # A loop in the body carries what this one does.
            inner._stages = {operator: int(operator not in operators) for operator in algebra.operators.values()}
            inner.given = {tag: unpack(values) for tag, values in zip(tagged, series) if any(values)}
            found = [pack([recurse((inner._value, y, own), inner._memo) for own in operators]) for y in outputs]
            resolved = iter(resolve_named_axes([value for values in found for value in values if value]))
            return inner.finish(outputs), [[value and next(resolved) for value in values] for values in found]

        columns = []
        for operator in operators:
            columns.append((yield from self._values(node.inputs, operator)))
        equation = yield from self._equation(node)
        tails = [tuple(name.size for name in names) for names in stored]
        unpacked = list(map(unpack, rule.jet(equation, list(map(pack, zip(*columns))), tails, lift)))
        return {operator: [values[operator] for values in unpacked] for operator in operators}


def _store(value: Node, names: Sequence[AxisName]) -> Node:
    for name in names:
        value = UNBIND_AXIS(value, axis_name=name, axis=value.ndim)
    return value


def _load(value: Node, names: Sequence[AxisName]) -> Node:
    for name in reversed(names):
        value = BIND_AXIS(value, axis_name=name, axis=value.ndim - 1)
    return value
