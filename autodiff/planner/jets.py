"""Jets are derivatives that are asked for and not yet built. `Facts` takes a node, and says what it reads.

    in:  jet(sin(tag(x)); v)
    out: it reads a jet and that one tag, and varies with no named axis

A direction adds a tangent to some tags. `jet(y; v, w)` is the mixed derivative of y along the directions v and w.
Such perturbations commute, so the derivative of a jet is the same jet with one more direction.
"""

from collections.abc import Sequence
from typing import NamedTuple

from autodiff.derivatives.rule import commutes
from autodiff.derivatives.support import KEEP_ZEROS
from autodiff.planner.named_axes import BIND_AXIS, DIRECTIONS, ONE_HOT, PSUM, UNBIND_AXIS, AxisName, names_in
from prims.ir.graph import Node, Op, topological
from prims.ir.interpreter import constant_value
from prims.ir.program import bodies
from prims.ir.types import DType, has_tangent, real_dtype
from prims.primitives.uniform import repeated_core

# Pairs of a tag and its tangent.
Direction = tuple[tuple[Node, Node], ...]

# A perturbation tag: the identity. It keeps a request's argument apart from other uses of the same value.
TAG = Op("tag", lambda x, **_: x, pointwise=True)
# A tag that jets do not look behind. It stands on operands that hold jets themselves.
OPAQUE_TAG = Op("opaque_tag", lambda x, **_: x, pointwise=True)
JET = Op("jet", lambda y, *_, **__: y)
KEEP_ZEROS.add(JET)


def jet(target: Node, directions: Sequence[Direction]) -> Node:
    operands = [node for direction in directions for pair in direction for node in pair]
    return JET(target, *operands, seeds=tuple(map(len, directions)))


def directions_of(node: Node) -> list[Direction]:
    pairs = zip(node.inputs[1::2], node.inputs[2::2])
    return [tuple(next(pairs) for _ in range(count)) for count in node.params["seeds"]]


def unbinds_directions(node: Node) -> bool:
    """Whether the node lays out the rows or columns of a Jacobian, of which only some may be needed."""
    return node.op is UNBIND_AXIS and node.params["axis_name"].kind == DIRECTIONS


class Fact(NamedTuple):
    # The named axes that the node varies with.
    axis_names: frozenset[AxisName] = frozenset()
    # The tags that it reads. This and the next two stop at opaque tags.
    tags: frozenset[Node] = frozenset()
    # It reads a jet, or unbinds an axis of directions.
    reads_jets: bool = False
    # It reads a rule whose mixed partials must be taken in the written order.
    ordered: bool = False
    # It reads one of those or a tag, even behind an opaque tag.
    pending: bool = False
    # It reads any of the planner's own operators.
    symbolic: bool = False
    # The bytes of the narrowest float between the tags and it.
    narrowest: int = 8

    def narrows_from(self, dtype: DType) -> bool:
        """Whether its derivatives pass through half precision, or a float that is narrower than `dtype`."""
        return bool(self.narrowest < max(real_dtype(dtype).itemsize, 4))


NOTHING = Fact()


class Facts(dict[Node, Fact]):
    """The facts of each node, found when first asked for."""

    def __missing__(self, node: Node) -> Fact:
        for reached in topological([node], self):
            self[reached] = self._derive(reached)
        return self[node]

    def _derive(self, node: Node) -> Fact:
        inherited = {self[operand] for operand in node.inputs} - {NOTHING}
        if len(inherited) > 1:
            axis_names, tags, *flags, widths = zip(*inherited)
            reads_jets, ordered, pending, symbolic = map(any, flags)
            joined = frozenset().union(*axis_names), frozenset().union(*tags)
            fact = Fact(*joined, reads_jets, ordered, pending, symbolic, min(widths))
        else:
            fact = inherited.pop() if inherited else NOTHING
        op = node.op
        if fact.tags and (width := _narrowest_float(node)) < fact.narrowest:
            fact = fact._replace(narrowest=width)
        if op is TAG:
            return fact._replace(tags=fact.tags | {node}, pending=True, symbolic=True)
        if op is OPAQUE_TAG:
            return Fact(fact.axis_names, frozenset([node]), pending=True, symbolic=True)
        if op is JET or unbinds_directions(node):
            fact = fact._replace(reads_jets=True, pending=True, symbolic=True)
        if op is BIND_AXIS or op is ONE_HOT:
            own = [node.params["axis_name"]] if op is BIND_AXIS else names_in(node.params["places"])
            return fact._replace(axis_names=fact.axis_names.union(own), symbolic=True)
        if op is UNBIND_AXIS or op is PSUM:
            return fact._replace(axis_names=fact.axis_names - {node.params["axis_name"]}, symbolic=True)
        return fact if commutes(node) else fact._replace(ordered=True)

    def is_constant(self, node: Node) -> bool:
        return not node.level and not self[node].symbolic

    def number(self, node: Node) -> float | None:
        """The finite real constant that fills the node, if there is one."""
        core = repeated_core(node)
        value = constant_value(core) if core.size == 1 and self.is_constant(core) else None
        number = None if value is None or value.item().imag else float(value.item().real)
        return number if number is not None and abs(number) < float("inf") else None


def _narrowest_float(node: Node) -> int:
    """In bytes, among the equation's operands, its results and its bodies."""
    parts = [node, *node.inputs, *[part for body in bodies(node.params) for part in body.walk()]]
    return min([real_dtype(part.dtype).itemsize for part in parts if part.types and has_tangent(part.dtype)], default=8)
