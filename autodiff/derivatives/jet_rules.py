"""What the rules of equations with bodies share. Forward mode carries any number of derivatives through at once."""

from collections.abc import Callable, Iterable, Sequence

from autodiff.derivatives.forward import push_forward
from autodiff.derivatives.rule import Rule, Tangents, commutes
from prims.ir.graph import Node
from prims.ir.program import Program, bodies
from prims.ir.types import ArrayType, Shape
from prims.primitives import build

# The Taylor coefficients of one value. Coefficient k of x has the shape x.shape + tails[k], and `None` is zero.
Series = Sequence[Node | None]
Jets = tuple[list[Node], list[Series]]
# (body, arguments, the series of each) -> (outputs, the series of each), built in the graph of the arguments.
Lift = Callable[[Program, Sequence[Node], Sequence[Series]], tuple[Sequence[Node], Sequence[Series]]]
# Which coefficients a value has.
Present = frozenset[int]


class JetRule(Rule):
    """The derivative is the same equation, with bodies that compute each value's coefficients beside it."""

    kind = "through its body"

    def jet(self, node: Node, series: Sequence[Series], tails: Sequence[Shape], lift: Lift) -> list[Series]:
        """The coefficients of each result, from those of each operand."""
        raise NotImplementedError

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        series = self.jet(node, [[tangent] for tangent in tangents], [()], _with_tangents)
        return [tangent for (tangent,) in series]

    def commutes(self, node: Node) -> bool:
        return all(commutes(part) for body in bodies(node.params) for part in body.nodes)


def _with_tangents(body: Program, arguments: Sequence[Node], series: Sequence[Series]) -> Jets:
    outputs, tangents = push_forward(body, arguments, [tangent for (tangent,) in series])
    return outputs, [[tangent] for tangent in tangents]


def presence(series: Sequence[Series]) -> list[Present]:
    return [frozenset(k for k, coefficient in enumerate(own) if coefficient is not None) for own in series]


def _coefficient_type(type_: ArrayType, tail: Shape) -> ArrayType:
    return ArrayType((*type_.shape, *tail), type_.dtype)


def pack(
    values: Sequence[Node], series: Sequence[Series], present: Sequence[Present], tails: Sequence[Shape]
) -> list[Node]:
    """Each value followed by its `present` coefficients, with zeros for those that it lacks."""
    packed: list[Node] = []
    for x, own, wanted in zip(values, series, present, strict=True):
        packed += [x, *[build.or_zeros(own[k], _coefficient_type(x.type, tails[k])) for k in sorted(wanted)]]
    return packed


def unpack(packed: Iterable[Node], present: Sequence[Present], tails: Sequence[Shape]) -> Jets:
    nodes, values = iter(packed), []
    series: list[Series] = []
    for own in present:
        values.append(next(nodes))
        series.append([next(nodes) if k in own else None for k in range(len(tails))])
    return values, series


def jet_of_body(
    body: Program, present: Sequence[Present], tails: Sequence[Shape], lift: Lift
) -> tuple[Program, list[Present]]:
    """The body from packed inputs to packed outputs, and which coefficients its outputs have."""
    found: list[Present] = []

    def lifted(*inputs: Node) -> list[Node]:
        outputs, series = lift(body, *unpack(inputs, present, tails))
        found.extend(presence(series))
        return pack(outputs, series, found, tails)

    types: list[ArrayType] = []
    for type_, own in zip(body.input_types, present, strict=True):
        types += [type_, *[_coefficient_type(type_, tails[k]) for k in sorted(own)]]
    return Program.build(types, lifted), found


def padded(body: Program, found: Sequence[Present], wanted: Sequence[Present], tails: Sequence[Shape]) -> Program:
    """The jet of a body whose outputs have the coefficients `wanted`, which include those `found`."""
    if list(found) == list(wanted):
        return body
    return Program.build(body.input_types, lambda *xs: pack(*unpack(body.inline(*xs), found, tails), wanted, tails))
