"""A traced program goes in, and its plan comes out in words.

in:  jvp(sin, (x,), (v,))
out: "jvp in f64[]: forward, since jvp is always forward", and the values that travel
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction

from autodiff.derivatives import requests
from autodiff.derivatives.custom import lenders
from autodiff.planner import named_axes
from autodiff.planner.algebra import DiffOperator, Term
from autodiff.planner.choice import Plan, Planner
from autodiff.planner.collapse import JetGroup
from autodiff.planner.inlining import Decision
from autodiff.planner.jets import Direction
from autodiff.planner.preparing import prepared
from autodiff.planner.resolving import Locality
from autodiff.planner.restating import settle_restating_rules
from autodiff.planner.sparse.jacobians import FOUND
from autodiff.planner.variants import best_plan
from prims.ir.graph import Node
from prims.ir.program import Program

_NAMES = {requests.derivative: "jvp", requests.gradient: "grad", requests.jacobian: "jacobian"}
_MOST_LISTED, _MOST_MIXERS = 14, 3


def describe(program: Program) -> str:
    with lenders() as lent:
        held = prepared(program)
        settled = settle_restating_rules(held, lambda body: best_plan(body).program)
        planner, planned, notes = best_plan(settled)
    matrices = dict.fromkeys(node.params["structure"] for node in planner.program.walk() if node.op is FOUND)
    if planned is planner.budget.plain:
        lines = ["All is expanded as written: no cheaper plan was found within the limits and the budget."]
    else:
        lines = list(_lines(planner, planner.program, ""))
    lines = [*notes, *lines, *matrices] or ["No derivatives are asked for."]
    if settled != held:
        lines.append("An inner derivative is expanded as written, since a custom rule in it gives values of its own.")
    return "\n".join([*lines, *[f"JAX lends its own first-order rule for {name}" for name in sorted(lent)]])


def _lines(planner: Planner, program: Program, indent: str, reversed_: bool = False) -> Iterator[str]:
    plan = planner.plans[program, reversed_]
    said: Counter[tuple[str, Program | None]] = Counter()
    for nest, run in itertools.groupby(plan.decisions, key=lambda pair: pair[0]):
        decisions = [decision for _, decision in run]
        forward = [decision for decision in decisions if decision.forward]
        if forward:
            order = 1 + max(decision.depth for decision in forward)
            said[f"{_asked(forward[0], order)}: forward, {_why(plan, nest, forward)}", forward[0].inner] += 1
        for decision in decisions:
            if not decision.forward:
                inside = "inside it, " * bool(decision.depth)
                said[f"{inside}{_asked(decision, 1)}: reverse, {_why(plan, nest, [decision])}", decision.inner] += 1
    for (line, inner), times in said.items():
        yield f"{indent}{line}{f' ({times} times)' * (times > 1)}"
        if inner is not None:
            yield from _lines(planner, inner, indent + "  ", reversed_=(inner, True) in planner.plans)
    for line in dict.fromkeys(_carried(group, plan.collapse.sharing.directions) for group in plan.collapse.groups):
        yield indent + line
    for line in dict.fromkeys(map(_locality, plan.localities)):
        yield indent + line
    for body in dict.fromkeys(plan.nested):
        if inner_lines := list(_lines(planner, body, indent + "  ")):
            yield f"{indent}within a loop, branch or call:"
            yield from inner_lines


def _asked(decision: Decision, order: int) -> str:
    request = decision.request
    types = [str(request.inputs[at].type) for at in request.params["wrt"]]
    name = "vjp" if request.params.get("mode") == requests.PINNED_REVERSE else _NAMES[request.op]
    arguments = ", ".join(types) if len(types) < 4 else f"{len(types)} arrays"
    return f"{name}{f' nested to order {order}' * (order > 1)} in {arguments}"


def _why(plan: Plan, nest: Node, decisions: Sequence[Decision]) -> str:
    reason = next((decision.reason for decision in decisions if decision.reason), None)
    if reason is None and nest in plan.rivals:
        ratio = plan.rivals[nest] / max(plan.work.total, 1)
        reason = f"the next best plan is {ratio:.1f} times the work" if ratio > 1 else "it was written so, and is cheap"
    rows = next((decision.rows for decision in decisions if decision.rows), None) or plan.rows.get(decisions[0].request)
    return f"since {reason or 'it has few inputs'}{f'; {rows}' if rows else ''}"


def _carried(group: JetGroup, directions: Sequence[Direction]) -> str:
    operators = sorted(group.algebra.operators.values(), key=lambda operator: operator.degree)
    counts = [math.prod(name.size for name in operator.axis_names - group.rows) for operator in operators]
    seeds = list(dict.fromkeys(seed for direction in directions for seed, _ in direction))
    names = [_direction_name(direction, number, seeds) for number, direction in enumerate(directions)]
    listed = ["u", *[_operator_name(own, names) + f" (×{n})" * (n > 1) for own, n in zip(operators, counts)]]
    shown = listed if len(listed) <= _MOST_LISTED else [*listed[: _MOST_LISTED - 2], "...", listed[-1]]
    return f"{1 + sum(counts)} values travel through each layer: {', '.join(shown)}"


def _locality(found: Locality) -> str:
    mixed = f"{', '.join(found.mixers[:_MOST_MIXERS])} mix{'es' * (len(found.mixers) == 1)} them"
    if found.widest is None:
        reason = mixed if found.mixers else "that is no more work"
        return f"all {found.directions} unit directions travel densely, since {reason}"
    local = f"local tangents: an entry carries at most {max(found.widest, 1)} of {found.directions} unit directions"
    return f"{local}, until {mixed}" if found.mixers else local


def _direction_name(direction: Direction, number: int, seeds: Sequence[Node]) -> str:
    (seed, tangent), *others = direction
    places = named_axes.places_of(tangent).values()
    if others or (not places and (tangent.level or tangent.op.name == "constant") and tangent.size > 1):
        return f"v{number}"
    argument = "xyzw"[seeds.index(seed)] if len(seeds) <= 4 else f"x{seeds.index(seed)}."
    return argument + ",".join(str(p) if isinstance(p, int) else "ijklmn"[p.axis_name.key[1] % 6] for p in places)


def _operator_name(operator: DiffOperator, names: Sequence[str]) -> str:
    def term_name(term: Term, coefficient: Fraction, weighted: bool) -> str:
        factors = "".join(f"∂{names[d]}{f'^{n}' * (n > 1)}" for d, n in Counter(term.directions).items())
        scale = "" if abs(coefficient) == 1 else f"{float(abs(coefficient)):.3g} "
        return f"{'- ' if coefficient < 0 else '+ '}{scale}{'c ' * weighted}{'Σ' * bool(term.summed)}{factors}"

    terms = [term_name(t, c, weight is not None) for weight, part in operator.parts for t, c in sorted(part.items())]
    return " ".join(terms[:4] + ["+ ..."] * (len(terms) > 4)).removeprefix("+ ")
