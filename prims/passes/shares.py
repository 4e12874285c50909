"""Shares: the part of a reduction over the rows that one tile computes."""

from collections.abc import Sequence

from prims.ir.graph import Node
from prims.ir.program import Program
from prims.ir.types import BOOL, is_float
from prims.primitives import build, elementwise as ew, reduction, shape
from prims.primitives.contraction import dot
from prims.primitives.indexing import gather, scatter
from prims.primitives.uniform import uniform_value

COMBINE = {"sum": ew.add, "max": ew.maximum, "min": ew.minimum}
_MOVING = (shape.reshape, shape.transpose, shape.broadcast, shape.slice_, shape.pad, shape.reverse, shape.concatenate)


def is_linear_in(node: Node, shares: Sequence[bool]) -> bool:
    """Whether the sum of an equation over the tiles is the equation on the sums of the flagged operands."""
    if not any(shares):
        return False
    adds_up = [flag or bool(uniform_value(x) == 0) for x, flag in zip(node.inputs, shares)]
    if node.op in (*_MOVING, ew.add, ew.sub, ew.neg, reduction.reduce_sum):
        return all(adds_up)
    if node.op is ew.convert:
        return is_float(node.dtype) and is_float(node.inputs[0].dtype)
    if node.op is ew.select:
        return not shares[0] and all(adds_up[1:])
    if node.op is scatter:
        return node.params["reducer"] == "sum" and not shares[1] and adds_up[0] and adds_up[2]
    return not shares[1] if node.op in (ew.div, gather) else node.op in (ew.mul, dot) and not all(shares)


def scatters_into_nothing(node: Node) -> bool:
    """Whether a scatter is just a reduction of its updates, so that each tile can make its own."""
    if node.op is not scatter or node.dtype == BOOL:
        return False
    return bool(uniform_value(node.inputs[0]) == reduction.identity_of(node.params["reducer"], node.dtype))


def with_plain_scatters(program: Program) -> Program:
    """Scatter many updates into nothing, and then combine that with the small array that they were meant for."""

    def is_due(node: Node) -> bool:
        many = node.op is scatter and node.inputs[2].size > node.size and node.dtype != BOOL
        return many and not scatters_into_nothing(node)

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if not is_due(node):
            return node.rebuild(inputs)
        reducer = node.params["reducer"]
        # Only -0 leaves every number as it is.
        nothing = build.full(node.type, -0.0 if reducer == "sum" else reduction.identity_of(reducer, node.dtype))
        return [COMBINE[reducer](inputs[0], *node.rebuild([nothing, *inputs[1:]]))]

    return program.rewrite(visit) if any(map(is_due, program.nodes)) else program
