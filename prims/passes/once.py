"""Keep XLA from computing costly pointwise values again and again on the CPU.

Each fused loop there computes all that leads to its one result, back to the last operator that XLA takes for expensive.
It takes no sine for that, so that of an activation would be computed for each derivative, forward and backward. And a
mask or a factor with one entry for each row would be computed for each of the row's features.
"""

from collections.abc import Sequence

import numpy as np

from prims.ir.graph import Node, behind
from prims.ir.program import Program
from prims.ir.types import BOOL, is_float
from prims.primitives import build, elementwise as ew, shape

_VIEWS = (shape.broadcast, shape.reshape, shape.slice_, shape.transpose)
# XLA computes these once by itself.
_EXPENSIVE = (ew.exp, ew.expm1, ew.log, ew.log1p, ew.tanh, ew.sqrt, ew.pow_, ew.erf, ew.once)
_LEAST_ENTRIES = 128
# What is broadcast to this many times its size is stored first, if more than that many operators lead to it.
_LEAST_SPREAD, _LONGEST_CHAIN = 16, 8


def _once(x: Node) -> Node:
    if x.dtype != BOOL:
        return ew.once(x)
    number = ew.once(build.convert(x, np.dtype(np.float32)))
    return ew.ne(number, build.zeros(number.type))


def compute_once(program: Program) -> Program:
    spread = {
        behind(node.inputs[0], shape.reshape)
        for node in program.nodes
        if node.op is shape.broadcast and node.size >= _LEAST_SPREAD * node.inputs[0].size
    }
    # How many operators a loop that reads the node would repeat.
    chain: dict[Node, int] = {}
    chosen: set[Node] = set()
    for node in program.nodes:
        if node.op in _VIEWS or (node.op.pointwise and node.op not in _EXPENSIVE):
            length = sum(chain.get(x, 0) for x in set(node.inputs)) + node.op.pointwise
            costly = node.op in (ew.sin, ew.cos) or (node in spread and length > _LONGEST_CHAIN)
            if costly and node.level and node.size >= _LEAST_ENTRIES and (is_float(node.dtype) or node.dtype == BOOL):
                chosen.add(node)
            else:
                chain[node] = min(length, _LONGEST_CHAIN + 1)

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        return [_once(*node.rebuild(inputs))] if node in chosen else node.rebuild(inputs)

    return program.rewrite(visit) if chosen else program
