"""Forward mode through an equation with bodies, for any number of derivatives at once."""

from collections.abc import Callable, Sequence

from autodiff.rules.forward import push_forward
from autodiff.rules.kinds import Rule, Tangents, commutes
from prims.ir.graph import Node
from prims.ir.program import Program, bodies
from prims.ir.types import Shape

# The derivatives that travel with one value. Companion k of x has the shape x.shape + tails[k], and `None` is zero.
Companions = Sequence[Node | None]
Widened = tuple[list[Node], list[Companions]]
# (body, arguments, the companions of each) -> (outputs, the companions of each), built in the graph of the arguments.
Lift = Callable[[Program, Sequence[Node], Sequence[Companions]], tuple[Sequence[Node], Sequence[Companions]]]


class Widening(Rule):
    """The derivative is the same equation, with bodies that compute each value's companions beside it."""

    kind = "through its body"

    def widen(
        self, node: Node, operands: Sequence[Node], companions: Sequence[Companions], tails: Sequence[Shape], lift: Lift
    ) -> Widened:
        """The results of the equation on `operands`, and the companions of each."""
        raise NotImplementedError

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        _, companions = self.widen(node, node.inputs, [[tangent] for tangent in tangents], [()], _with_tangents)
        return [tangent for (tangent,) in companions]

    def commutes(self, node: Node) -> bool:
        return all(commutes(part) for body in bodies(node.params) for part in body.nodes)


def _with_tangents(body: Program, arguments: Sequence[Node], companions: Sequence[Companions]) -> Widened:
    outputs, tangents = push_forward(body, arguments, [tangent for (tangent,) in companions])
    return outputs, [[tangent] for tangent in tangents]
