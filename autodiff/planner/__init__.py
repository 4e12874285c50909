"""Turns a traced program, with its requests for derivatives, into one of composites and primitives."""

from autodiff.planner.plain import expand_plainly
from prims.ir.program import Program


def plan(program: Program) -> Program:
    return expand_plainly(program)
