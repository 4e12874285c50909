"""A program goes in. Its requests are restated for what is read of them, and the plan with the least work comes out.

in:  jacobian(f)(x)[rows, columns]
out: the plan of a program that has those entries and no matrix
"""

from contextlib import suppress
from typing import NamedTuple

from autodiff.derivatives import requests
from autodiff.planner.choice import Planner
from autodiff.planner.mapped_rows import jacobians_by_row
from autodiff.planner.opening import CLOSED, with_open_functions
from autodiff.planner.pooled_products import split_pooled_products
from autodiff.planner.resolving import Locality
from autodiff.planner.reuse import reuse_values
from autodiff.planner.sparse.reading import is_matrix, read_entries
from prims.cost import peak_bytes, work
from prims.ir.options import LimitError
from prims.ir.program import Program

# A plan that holds a whole matrix of this many entries is worth another try.
_LARGE = 2**18
# A loop or a checkpoint is there to save code and memory. It is opened if that leaves at most this share of the work,
# and takes at most this many times the memory, or few bytes.
_WORTH_OPENING, _MOST_GROWTH, _FEW_BYTES = 0.75, 2, 2**28
_LEAST_WORK_PER_EQUATION = 2**11


class Outcome(NamedTuple):
    planner: Planner
    program: Program
    # What was restated for it, in words.
    notes: tuple[str, ...] = ()


def _planned(program: Program, *notes: str) -> Outcome:
    planner = Planner(program)
    return Outcome(planner, planner.run(), notes)


def _plan_of(program: Program) -> Program:
    return best_plan(program).program


def _holds_a_matrix(program: Program, planned: Program) -> bool:
    sizes = [node.size for node in program.walk() if is_matrix(node) and node.size >= _LARGE]
    return bool(sizes) and any(type_.size >= min(sizes) // 2 for node in planned.walk() for type_ in node.types)


def _localities(outcome: Outcome) -> list[Locality]:
    """Of each batch of unit directions that is wide enough for local tangents."""
    return [found for plan in outcome.planner.plans.values() for found in plan.localities]


def _is_heavy(planned: Program) -> bool:
    """Where the equations cost more than their work, planning once more cannot pay."""
    return work(planned.nodes).total > _LEAST_WORK_PER_EQUATION * len(list(planned.walk()))


def best_plan(program: Program) -> Outcome:
    if not any(node.op in requests.DERIVATIVES for node in program.walk()):
        return _planned(program)
    best = _best_restated(program)
    worth_opening = any(node.op in CLOSED for node in program.walk()) and _is_heavy(best.program)
    if worth_opening and _localities(best) and (opened := with_open_functions(program)) != program:
        with suppress(LimitError):
            other = _best_restated(opened)
            ours, theirs = other.program.nodes, best.program.nodes
            fits = peak_bytes(ours) <= max(_MOST_GROWTH * peak_bytes(theirs), _FEW_BYTES)
            is_local = any(found.widest for found in _localities(other))
            if is_local and fits and work(ours).total <= _WORTH_OPENING * work(theirs).total:
                note = "Checkpoints, maps and short loops are written out, so that tangents stay local in them."
                return other._replace(notes=(note, *other.notes))
    return best


def _best_restated(program: Program) -> Outcome:
    read = reuse_values(read_entries(split_pooled_products(program), _plan_of, diagonals=False))
    outcomes = []
    if (by_row := jacobians_by_row(read)) is not read:
        outcomes.append(_planned(by_row, "The rows of a Jacobian are independent, so each is differentiated alone."))
    with suppress(*[LimitError] * len(outcomes)):
        outcomes.append(_planned(read))
    sparse = read_entries(read, _plan_of, diagonals=True) if _holds_a_matrix(read, outcomes[-1].program) else read
    outcomes += [] if sparse is read else [_planned(sparse)]
    return min(outcomes, key=lambda outcome: work(outcome.program.nodes).total) if outcomes[1:] else outcomes[0]
