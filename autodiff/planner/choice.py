"""A program goes in, and is planned in each choice of modes that could win. The plan with the least work comes out.

in:  grad(f)(x), for a network f of 50 inputs
out: one reverse pass, and not 50 directions
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from autodiff.derivatives import requests
from autodiff.planner.budget import Budget
from autodiff.planner.collapse import Collapse
from autodiff.planner.demand import Demand
from autodiff.planner.expansion import Expansion
from autodiff.planner.inlining import FEW_DIRECTIONS, Decision, Inlining
from autodiff.planner.request_analysis import RequestAnalysis
from autodiff.planner.resolving import Locality, resolve_named_axes
from autodiff.planner.shortcuts import without_shortcuts
from prims.cost import Work, work
from prims.ir.graph import Node, interning, placeholder
from prims.ir.options import check_order
from prims.ir.program import Program

# Nests on the same arguments are decided together. With more kinds than this, arguments of one type count as the same.
_MOST_KINDS = 6
# A shallow nest stays as it was written unless another plan has local tangents, or saves a matrix product or this
# factor of other work.
_WORTH_CHANGING = 4
# Beyond this many equations, no time is spent on planning a nest as it was written just for that.
_SMALL_PLAN = 2000


@dataclass
class Plan:
    program: Program
    decisions: list[tuple[Node, Decision]]
    nested: list[Program]
    collapse: Collapse
    could_contract: bool
    localities: list[Locality]
    # The least work among the plans that were turned down for each nest.
    rivals: dict[Node, int] = field(default_factory=dict)
    # What the attempt in forward mode found out about the rows of each request.
    rows: dict[Node, str | None] = field(default_factory=dict)

    @cached_property
    def work(self) -> Work:
        return work(without_shortcuts(self.program).nodes)


class Planner:
    """Plans a program, and on their own the bodies that are reversed or looped over."""

    def __init__(self, program: Program) -> None:
        self.program, self.analysis, self.budget = program, RequestAnalysis(), Budget(program)
        self.plans: dict[tuple[Program, bool], Plan] = {}

    def run(self) -> Program:
        for nest in self.analysis.requests_in(self.program):
            check_order(self.analysis.height(nest))
        return self.budget.run(lambda: self(self.program))

    def __call__(self, program: Program, to_reverse: bool = False) -> Program:
        """A program that is planned `to_reverse` holds shortcuts, which reversing it takes out."""
        if (program, to_reverse) not in self.plans:
            self.plans[program, to_reverse] = self._choose(program, to_reverse)
        return self.plans[program, to_reverse].program

    def _attempt(self, program: Program, heights: Mapping[Node, int], to_reverse: bool, contract: bool) -> Plan:
        inputs = [placeholder(type_) for type_ in program.input_types]
        localities: list[Locality] = []
        with interning():
            inlining = Inlining(self.analysis, self, heights)
            facts, demand = inlining.facts, Demand(inlining.facts, contract)
            outputs = demand.of(inlining.inline(program, inputs))
            collapse = Collapse(outputs, facts, contract)
            expanded = Expansion(facts, collapse.sharing.directions, collapse.combinations, to_reverse).finish(outputs)
            symbolic = any(facts[output].symbolic for output in outputs)
            planned = Program(inputs, resolve_named_axes(expanded, report=localities) if symbolic else expanded)
        could_contract = demand.could_contract or collapse.could_contract
        return Plan(planned, inlining.decisions, inlining.nested, collapse, could_contract, localities)

    def _best_attempt(self, program: Program, heights: Mapping[Node, int], to_reverse: bool) -> Plan:
        plan = self._attempt(program, heights, to_reverse, contract=True)
        if plan.could_contract:
            with self.budget.for_a_rival():
                other = self._attempt(program, heights, to_reverse, contract=False)
                plan = min([other, plan], key=lambda plan: plan.work.total)
        return plan

    def _kinds(self, program: Program) -> list[list[Node]]:
        nests = self.analysis.requests_in(program)
        kinds: dict[Hashable, list[Node]] = defaultdict(list)
        for nest, sources in nests.items():
            check_order(self.analysis.height(nest))
            kinds[sources].append(nest)
        if len(kinds) > _MOST_KINDS:
            kinds = defaultdict(list)
            for nest in nests:
                kinds[tuple(nest.inputs[at].type for at in nest.params["wrt"])].append(nest)
        return list(kinds.values())

    def _choose(self, program: Program, to_reverse: bool) -> Plan:
        kinds = self._kinds(program)
        heights: dict[Node, int] = {}
        best = first = self._best_attempt(program, heights, to_reverse)
        rivals: dict[Node, int] = {}
        for nests in kinds:
            free = [decision for nest, decision in first.decisions if nest in nests and decision.reason is None]
            tried = [(heights, best)]
            for height in self._heights_to_try(nests, free, len(first.program.nodes) <= _SMALL_PLAN):
                changed = heights | dict.fromkeys(nests, height)
                with self.budget.for_a_rival(min(plan.work.total for _, plan in tried)):
                    tried.append((changed, self._best_attempt(program, changed, to_reverse)))
            if len(tried) == 1:
                continue
            heights, best = min(tried, key=lambda pair: pair[1].work.total)
            if max(map(self.analysis.height, nests)) <= 2:
                in_reverse = [d.request for d in free if d.request.params["mode"] == requests.REVERSE]
                written = max(map(self.analysis.height, in_reverse), default=0)
                as_written = next((pair for pair in tried if pair[0].get(nests[0], 0) == written), (heights, best))
                cost = as_written[1].work
                is_local = any(found.widest for found in best.localities)
                if (
                    not is_local
                    and cost.products <= best.work.products
                    and cost.other <= _WORTH_CHANGING * best.work.other
                ):
                    heights, best = as_written
            rivals |= dict.fromkeys(nests, min(plan.work.total for _, plan in tried if plan is not best))
        best.rivals, best.rows = rivals, {decision.request: decision.rows for _, decision in first.decisions}
        return best

    def _heights_to_try(self, nests: list[Node], free: list[Decision], small: bool) -> list[int]:
        """Reversing a request pays only if it has several inputs, and then mostly at the innermost level."""
        deepest = max(map(self.analysis.height, nests))
        heights = set()
        for decision in free:
            height, width = self.analysis.height(decision.request), decision.width or 0
            if (deepest <= 2 and small) or width > FEW_DIRECTIONS or (width > 1 and (height == 1 or deepest == 3)):
                heights.add(height)
        return sorted(heights)
