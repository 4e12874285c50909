"""`checkpoint`: an equation whose intermediates are computed again on the way back, and not kept."""

from collections.abc import Sequence

from autodiff.derivatives.cotangents import Cotangents, pack_cotangents, unpack_cotangents
from autodiff.derivatives.jet_rules import JetRule, Lift, Series, jet_of_body, pack, presence, unpack
from autodiff.derivatives.reverse import active_outputs, pull_back_body
from autodiff.derivatives.rule import register_rule
from prims.ir.graph import Node
from prims.ir.types import Shape
from prims.primitives.control import barrier, call

checkpoint = call("checkpoint")


def _behind_barrier(nodes: Sequence[Node]) -> list[Node]:
    """The same values as other nodes. Constants stay in sight."""
    hidden = list(dict.fromkeys(node for node in nodes if node.level))
    copies = dict(zip(hidden, barrier.bind(hidden, {})))
    return [copies.get(node, node) for node in nodes]


class _Checkpoint(JetRule):
    def jet(self, node: Node, series: Sequence[Series], tails: Sequence[Shape], lift: Lift) -> list[Series]:
        inputs = presence(series)
        body, outputs = jet_of_body(node.params["body"], inputs, tails, lift)
        return unpack(checkpoint.bind(pack(node.inputs, series, inputs, tails), {"body": body}), outputs, tails)[1]

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        return active_outputs(node.params["body"], active)

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        backward, pulled = pull_back_body(node.params["body"], cotangents, wanted)
        # With the cotangents behind the same barrier, the second run cannot start before it is needed.
        operands = _behind_barrier([*node.inputs, *pack_cotangents(cotangents)])
        return unpack_cotangents(backward.inline(*operands), pulled)


class _Barrier(JetRule):
    def jet(self, node: Node, series: Sequence[Series], tails: Sequence[Shape], lift: Lift) -> list[Series]:
        hidden = iter(_behind_barrier([x for own in series for x in own if x]))
        return [[x and next(hidden) for x in own] for own in series]

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        return active

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return cotangents


register_rule(checkpoint, _Checkpoint())
register_rule(barrier, _Barrier())
