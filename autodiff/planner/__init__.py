"""The planner: a traced program with requests for derivatives goes in, one of composites and primitives comes out.

    in:  grad(grad(sin))(x)
    out: -sin(x)

After `preparing`, the steps are `inlining`, `demand`, `collapse`, `expansion` and `resolving`. `choice` runs them in
order, for each of the `variants` of the program.
"""

from autodiff.derivatives.custom import as_written
from autodiff.planner import limits
from autodiff.planner.plain import expand_plainly
from autodiff.planner.preparing import prepared
from autodiff.planner.restating import settle_restating_rules
from autodiff.planner.variants import best_plan
from prims.ir.options import current_options
from prims.ir.program import Program


def plan(program: Program, linear: int = 0) -> Program:
    """A derivative rule is `linear` in that many of its last inputs, and so is its plan."""
    return plan_prepared(prepared(program, linear))


def plan_prepared(program: Program) -> Program:
    held = settle_restating_rules(program, plan)
    with as_written(False):
        planned = best_plan(held).program if current_options().planner else expand_plainly(held)
    limits.refuse_huge_jacobians(program, planned)
    return planned
