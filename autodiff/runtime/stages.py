"""The order of the stages, from a traced program to the one that is lowered."""

from functools import partial

import jax

from autodiff import planner
from prims.ir.operators import decompose
from prims.ir.program import Program
from prims.passes.pipeline import optimize
from prims.target import Target

STAGES = ("traced", "planned", "primitive", "optimized")


def default_target() -> Target:
    return Target(jax.default_backend(), jax.device_count())


def advance(program: Program, start: str, stop: str, target: Target) -> Program:
    """Take a program from one stage to a later one."""
    steps = (planner.plan, decompose, partial(optimize, target=target))
    for step in steps[STAGES.index(start) : STAGES.index(stop)]:
        program = step(program)
    return program
