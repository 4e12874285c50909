"""What the rules of equations with bodies share. Forward mode carries any number of derivatives through at once."""

from collections.abc import Callable, Iterable, Sequence

from autodiff.derivatives.forward import push_forward
from autodiff.derivatives.rule import Rule, Tangents, commutes
from prims.ir.graph import Node
from prims.ir.program import Program, bodies
from prims.ir.types import ArrayType, Shape
from prims.primitives import build

# The derivatives that travel with one value. Companion k of x has the shape x.shape + tails[k], and `None` is zero.
Companions = Sequence[Node | None]
Widened = tuple[list[Node], list[Companions]]
# (body, arguments, the companions of each) -> (outputs, the companions of each), built in the graph of the arguments.
Lift = Callable[[Program, Sequence[Node], Sequence[Companions]], tuple[Sequence[Node], Sequence[Companions]]]
# Which companions a value has.
Present = frozenset[int]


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


def presence(companions: Sequence[Companions]) -> list[Present]:
    return [frozenset(k for k, companion in enumerate(own) if companion is not None) for own in companions]


def width(present: Sequence[Present]) -> int:
    """How many nodes `pack` makes of these values."""
    return sum(1 + len(own) for own in present)


def _companion_type(type_: ArrayType, tail: Shape) -> ArrayType:
    return ArrayType((*type_.shape, *tail), type_.dtype)


def pack(
    values: Sequence[Node], companions: Sequence[Companions], present: Sequence[Present], tails: Sequence[Shape]
) -> list[Node]:
    """Each value followed by its `present` companions, with zeros for those that it lacks."""
    packed: list[Node] = []
    for x, own, wanted in zip(values, companions, present, strict=True):
        packed += [x, *[build.or_zeros(own[k], _companion_type(x.type, tails[k])) for k in sorted(wanted)]]
    return packed


def unpack(packed: Iterable[Node], present: Sequence[Present], tails: Sequence[Shape]) -> Widened:
    nodes, values = iter(packed), []
    companions: list[Companions] = []
    for own in present:
        values.append(next(nodes))
        companions.append([next(nodes) if k in own else None for k in range(len(tails))])
    return values, companions


def widen_body(
    body: Program, present: Sequence[Present], tails: Sequence[Shape], lift: Lift
) -> tuple[Program, list[Present]]:
    """The body from packed inputs to packed outputs, and which companions its outputs have."""
    found: list[Present] = []

    def lifted(*inputs: Node) -> list[Node]:
        outputs, companions = lift(body, *unpack(inputs, present, tails))
        found.extend(presence(companions))
        return pack(outputs, companions, found, tails)

    types: list[ArrayType] = []
    for type_, own in zip(body.input_types, present, strict=True):
        types += [type_, *[_companion_type(type_, tails[k]) for k in sorted(own)]]
    return Program.build(types, lifted), found


def padded(body: Program, found: Sequence[Present], wanted: Sequence[Present], tails: Sequence[Shape]) -> Program:
    """A widened body whose outputs have the companions `wanted`, which include those `found`."""
    if list(found) == list(wanted):
        return body
    return Program.build(body.input_types, lambda *xs: pack(*unpack(body.inline(*xs), found, tails), wanted, tails))
