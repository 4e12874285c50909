"""The planner: a traced program with requests for derivatives goes in, one of composites and primitives comes out.

    in:  grad(grad(sin))(x)
    out: -sin(x)

The steps are `inlining`, `demand`, `collapse`, `expansion` and resolving `named_axes`. `choice` runs them in order.
"""

from autodiff.derivatives import requests
from autodiff.derivatives.custom import Custom, as_written
from autodiff.derivatives.rule import rule_of
from autodiff.planner import limits
from autodiff.planner.coincidences import hold_coincidences
from autodiff.planner.infinities import hold_infinities
from autodiff.planner.like_terms.nests import merge_like_terms
from autodiff.planner.plain import expand_plainly
from autodiff.planner.restating import settle_restating_rules
from autodiff.planner.rewrites import rewritten
from autodiff.planner.variants import best_plan
from prims.ir.options import current_options
from prims.ir.program import Program


def plan(program: Program, linear: int = 0) -> Program:
    """A derivative rule is `linear` in that many of its last inputs, and so is its plan."""
    nodes = list(program.walk())
    if any(node.op in requests.DERIVATIVES for node in nodes):
        for node in nodes:
            if isinstance(rule_of(node.op), Custom):
                node.params["rule"].examine()
        program = hold_coincidences(program)
    smooth = rewritten(program, linear)
    merged = merge_like_terms(smooth) if current_options().planner and not linear else smooth
    held = settle_restating_rules(hold_infinities(merged, linear), plan)
    with as_written(False):
        planned = best_plan(held).program if current_options().planner else expand_plainly(held)
    limits.refuse_huge_jacobians(program, planned)
    return planned
