"""The order of the passes."""

from prims.ir.program import Program


def optimize(program: Program, platform: str) -> Program:
    return program
