"""Results that an equation defines: some residual of them and the operands is zero, and so is each derivative of it."""

from autodiff.derivatives.custom import CustomRule
from autodiff.derivatives.rule import Tangents
from prims.ir.graph import Node
from prims.primitives import elementwise


class Implicit(CustomRule):
    """The first results are the unknowns. Any others are constants."""

    @property
    def solves_exactly(self) -> bool:
        """Whether `solve` is a true inverse. Only then may one call of it give a derivative of any order."""
        return True

    def commutes(self, node: Node) -> bool:
        return True

    def residual_change(self, node: Node, of_results: Tangents, of_operands: Tangents) -> Tangents:
        """The tangent of the residual."""
        raise NotImplementedError

    def solve(self, node: Node, sides: Tangents) -> Tangents:
        """The tangents of the unknowns that change the residual by `sides`."""
        raise NotImplementedError

    def making_up_for(self, node: Node, excess: Tangents) -> Tangents:
        solved = self.solve(node, [x and elementwise.neg(x) for x in excess]) if any(excess) else []
        return [*solved, *[None] * (len(node.types) - len(solved))]

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        return self.making_up_for(node, self.residual_change(node, [None] * len(node.types), tangents))
