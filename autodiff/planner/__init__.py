"""Turns a traced program, with its requests for derivatives, into one of composites and primitives.

The steps, each in its file: opening (with nesting and rows), demand, collapse (with forms, sharing and algebra),
expansion, and the resolving of lanes. `choice` runs them once for each choice of modes that could win.
"""

from autodiff.core import requests
from autodiff.planner.choice import Planner
from autodiff.planner.plain import expand_plainly
from prims.ir.program import Program
from prims.options import LimitError, current_options


def plan(program: Program) -> Program:
    planned = Planner()(program) if current_options().planner else expand_plainly(program)
    _refuse_huge_jacobians(program, planned)
    return planned


def _refuse_huge_jacobians(traced: Program, planned: Program) -> None:
    limit = current_options().max_jacobian_bytes
    blocks = [
        type_ for node in traced.walk() if node.op is requests.jacobian for type_ in node.types if type_.nbytes > limit
    ]
    # A trace or an entry of a huge matrix is fine, as long as the plan never holds the matrix.
    if blocks and (largest := max(type_.size for node in planned.walk() for type_ in node.types)):
        for block in blocks:
            if block.size <= largest:
                raise LimitError(
                    f"a dense Jacobian or Hessian {block} would take {block.nbytes / 2**30:,.1f} GiB. Use ad.hvp, "
                    "ad.laplacian or ad.hessian_diagonal, or raise the limit with ad.options(max_jacobian_bytes=...)"
                )
