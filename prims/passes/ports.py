"""How values enter and leave the bodies of a loop or a branch. What shares a port must have its rows on one axis."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from prims.ir.graph import Node
from prims.ir.program import Program
from prims.primitives.control import cond, scan, while_

CONTROL = (scan, while_, cond)


class Port(NamedTuple):
    name: Hashable
    # Outside the body the value has one more axis in front, for the steps.
    stacked: bool = False

    def axis_outside(self, inside: Mapping[Hashable, int]) -> int | None:
        return inside[self.name] + self.stacked if self.name in inside else None


class Wiring(NamedTuple):
    operands: list[Port]
    results: list[Port]
    # Each body, with the ports of its inputs and of its outputs.
    bodies: list[tuple[Program, list[Port], list[Port]]]


def wiring(node: Node) -> Wiring:
    params = node.params
    operands = [Port(("operand", at)) for at in range(len(node.inputs))]
    results = [Port(("result", at)) for at in range(len(node.types))]
    if node.op is cond:
        return Wiring(operands, results, [(branch, operands[1:], results) for branch in params["branches"]])
    consts = operands[: params["consts"]]
    if node.op is while_:
        # A test with axes runs a loop for each row, and every carry has those rows.
        going = Port("test")
        carry = [going] * len(results) if params["test"].outputs[0].ndim else results
        operands = consts + carry
        return Wiring(operands, carry, [(params["test"], operands, [going]), (params["body"], operands, carry)])
    carry = results[: params["carries"]]
    xs, ys = operands[len(consts) + len(carry) :], results[len(carry) :]
    operands = consts + carry + [port._replace(stacked=True) for port in xs]
    results = carry + [port._replace(stacked=True) for port in ys]
    return Wiring(operands, results, [(params["body"], operands, results)])
