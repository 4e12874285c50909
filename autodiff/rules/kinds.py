"""The kinds of derivative statement. One statement serves forward mode, reverse mode and every order."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from autodiff.core.package import autodiff
from autodiff.core.tracing import next_level
from autodiff.rules import masks
from prims import build
from prims.ir.graph import Node, Op, placeholder, substitute
from prims.ir.operators import Composite
from prims.ir.types import is_float
from prims.primitives import elementwise

# `None` is a zero that costs nothing.
Tangents = Sequence[Node | None]


class Cotangent(NamedTuple):
    """`value` where `mask` holds and zero elsewhere, whatever `value` is there. No mask means everywhere."""

    value: Node
    mask: Node | None = None

    def selected(self) -> Node:
        return self.value if self.mask is None else build.keep_where(self.mask, self.value)


Cotangents = Sequence[Cotangent | None]


def selected(cotangents: Cotangents) -> list[Node | None]:
    return [None if cotangent is None else cotangent.selected() for cotangent in cotangents]


def unmasked(values: Tangents) -> list[Cotangent | None]:
    return [None if value is None else Cotangent(value) for value in values]


def pack_cotangents(cotangents: Cotangents) -> list[Node]:
    """The nodes that hand cotangents into a body, or out of it."""
    return [node for cotangent in cotangents if cotangent for node in cotangent if node]


def unpack_cotangents(packed: Iterable[Node], like: Cotangents) -> Cotangents:
    nodes = iter(packed)
    return [own and Cotangent(next(nodes), own.mask and masks.as_lasting_as(own.mask, next(nodes))) for own in like]


class Rule:
    """A statement of an operator's derivative. Subclasses give `tangents`; reverse mode can be derived from that."""

    kind: ClassVar[str]

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        """One tangent per result, from one per operand. At least one of those is present."""
        raise NotImplementedError

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        """One cotangent per operand, from one per result. Only the `wanted` ones are read."""
        return transpose_of(lambda tangents: self.tangents(node, tangents), node.inputs, cotangents, wanted)

    def reaches(self, node: Node, moving: Sequence[bool]) -> Sequence[bool]:
        """Which of several results a derivative may reach from the `moving` operands."""
        return [True] * len(node.types)

    def commutes(self, node: Node) -> bool:
        """Whether mixed partials may be taken in any order. A user's rule need not be a true derivative."""
        return True

    def is_steep(self, node: Node, moving: Sequence[bool]) -> bool:
        """Whether the slope in the `moving` operands can be infinite or undefined where all operands are finite."""
        return False


def transpose_of(
    linear: Callable[[Tangents], Tangents], like: Sequence[Node], cotangents: Cotangents, wanted: Sequence[bool]
) -> Cotangents:
    """Linearise, then transpose: trace `linear` on placeholders, and pull the cotangents back to them."""
    level = next_level()
    slots = [placeholder(x.type, level) if flag else None for x, flag in zip(like, wanted)]
    given = [slot for slot in slots if slot is not None]
    pulled = autodiff.rules.reverse.pull_back_masked(linear(slots), cotangents, given)
    # A loop inside the linear map reads its own state on the way back. That state cannot matter, so zero will do.
    zeros = {slot: build.zeros(slot.type) for slot in given}
    cleared = iter(
        Cotangent(*substitute([x for x in found if x], zeros))
        if found and any(x and x.level >= level for x in found)
        else found
        for found in pulled
    )
    return [None if slot is None else next(cleared) for slot in slots]


@dataclass(frozen=True)
class NoDerivative(Rule):
    """The result is a constant to differentiation."""

    kind = "none"


@dataclass(frozen=True)
class Linear(Rule):
    """Linear in its float operands together. `transpose(node, *cotangents)` gives a node or `None` per operand.

    With `moves`, each result entry is a plain sum of operand entries, so a mask can be transposed as well. With
    `fills`, some of those sums are empty.
    """

    kind = "linear"
    transpose: Callable[..., Tangents]
    moves: bool = False
    fills: bool = False

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        return node.rebuild(
            [build.or_zeros(t, x.type) if is_float(x.dtype) else x for x, t in zip(node.inputs, tangents)]
        )

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        if node.op.pointwise and (only := cotangents[0]):
            return [
                None if value is None else Cotangent(value, only.mask) for value in self.transpose(node, only.value)
            ]
        values = self.transpose(node, *selected(cotangents))
        if not self.moves or not any(cotangent and cotangent.mask for cotangent in cotangents):
            return unmasked(values)

        def transposed(given: Sequence[masks.Mask]) -> list[masks.Mask]:
            counts = [g and masks.as_counts(mask, g.value) for g, mask in zip(cotangents, given)]
            return [count and masks.from_counts(count) for count in self.transpose(node, *counts)]

        found = masks.moved([g and g.mask for g in cotangents], transposed)
        return [None if value is None else Cotangent(value, mask) for value, mask in zip(values, found)]


@dataclass(frozen=True)
class Bilinear(Rule):
    """Linear in each of two operands. `transposes[i](node, cotangent)` is the cotangent of operand i."""

    kind = "bilinear"
    transposes: tuple[Callable[[Node, Node], Node], Callable[[Node, Node], Node]]

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        (x, y), (dx, dy) = node.inputs, tangents
        return [build.add_all([dx and node.rebuild((dx, y))[0], dy and node.rebuild((x, dy))[0]])]

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        value, mask = _through(node, cotangents)
        if mask is not None and not node.op.pointwise:
            return [self._pull_masked(node, at, value, mask) if flag else None for at, flag in enumerate(wanted)]
        return [
            Cotangent(transpose(node, value), mask) if flag else None
            for transpose, flag in zip(self.transposes, wanted)
        ]

    def _pull_masked(self, node: Node, operand: int, value: Node, mask: Node) -> Cotangent:
        """Entries of the other operand that only discarded results read are summed over here, so they become zero."""
        inputs, other, varying = list(node.inputs), 1 - operand, masks.varying_axes(mask)
        told_apart, spoiled = varying.intersection(self.axes_reached(node, other)), None
        if told_apart - masks.axes_in_step(node, operand).keys():
            by_windows = not told_apart <= masks.axes_in_step(node, other).keys()
            if by_windows or _extent(node, varying - told_apart) <= _extent(node, told_apart):
                kept = self.entries_read(node, other, mask)
            else:
                # A reduction over the rows of a batch would stop tiling, and only entries that are not finite matter.
                kept = elementwise.lt(elementwise.abs_(inputs[other]), build.full(inputs[other].type, math.inf))
                spoiled = self._spoiled(node, other, elementwise.not_(kept), mask)
            inputs[other] = build.keep_where(kept, inputs[other])
        pulled = self.transposes[operand](node.rebuild(inputs)[0], value)
        if spoiled is not None:
            nans = build.keep_where(self.entries_read(node, operand, spoiled), build.full(pulled.type, math.nan))
            pulled = elementwise.add(pulled, nans)
        return Cotangent(pulled, self.entries_read(node, operand, mask))

    def _spoiled(self, node: Node, operand: int, entries: Node, mask: Node) -> Node:
        """The results within the mask that may read those entries of an operand."""
        axes = {own: axis for axis, own in masks.axes_in_step(node, operand).items()}
        return elementwise.and_(mask, masks.projected(entries, axes, node.shape))

    def axes_reached(self, node: Node, operand: int) -> Collection[int]:
        """The axes of the result along which `entries_read` tells the entries of a mask apart."""
        return masks.axes_in_step(node, operand).keys()

    def entries_read(self, node: Node, operand: int, mask: Node) -> Node:
        """The entries of an operand that the results within the mask read."""
        return masks.projected(mask, masks.axes_in_step(node, operand), node.inputs[operand].shape)


def _extent(node: Node, axes: Iterable[int]) -> int:
    return math.prod(node.shape[axis] for axis in axes)


def _through(node: Node, cotangents: Cotangents) -> Cotangent:
    """The only cotangent. Its mask passes a pointwise operator. Any other applies it, and sees what lasts of it."""
    (cotangent,) = cotangents
    assert cotangent is not None
    return cotangent if node.op.pointwise else Cotangent(cotangent.selected(), masks.lasting(cotangent.mask))


@dataclass(frozen=True)
class Inverse(Rule):
    """`op(b, a)` is the y with `product(node, a, y) == b`, for a bilinear product: a quotient or a linear solve.

    `adjoint(node, cotangent)` is the transpose in b. No order needs more than the same inverse, applied again.
    """

    kind = "inverse of a bilinear"
    product: Callable[[Node, Node, Node], Node]
    adjoint: Callable[[Node, Node], Node]

    def solve(self, node: Node, numerator: Node | None, excess: Node | None, denominator: Node) -> Node | None:
        """The inverse applied to `numerator - excess`."""
        if excess is not None:
            numerator = elementwise.neg(excess) if numerator is None else elementwise.sub(numerator, excess)
        return numerator and node.rebuild((numerator, denominator))[0]

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        db, da = tangents
        return [self.solve(node, db, da and self.product(node, da, node), node.inputs[1])]

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        value, mask = _through(node, cotangents)
        pulled = self.adjoint(node, value)
        if mask is not None and not node.op.pointwise:
            mask = masks.projected(mask, masks.axes_in_step(node, 0), pulled.shape)
        product = lambda slots: [self.product(node, slots[0], node)]
        negated = [Cotangent(elementwise.neg(pulled), mask)]
        return [
            Cotangent(pulled, mask),
            transpose_of(product, node.inputs[1:], negated, [True])[0] if wanted[1] else None,
        ]

    def is_steep(self, node: Node, moving: Sequence[bool]) -> bool:
        return moving[1]


class Pointwise(Rule):
    """Entry by entry. `partials[i](*operands, **params)` is the derivative in operand i, or `None` for zero.

    Partials are written on tensors. In a family, they are the same operator at the next order. `varies_like`, with
    the same arguments, may give an expression that differs from the result by a constant and is cheaper to expand.
    `steep(**params)` says whether a partial can be infinite.
    """

    kind = "pointwise"

    def __init__(
        self,
        *partials: Callable[..., Any],
        family: bool = False,
        varies_like: Callable[..., Any] | None = None,
        steep: Callable[..., bool] = lambda **_: False,
    ) -> None:
        self.partials, self.family, self.varies_like, self.steep = partials, family, varies_like, steep

    def is_steep(self, node: Node, moving: Sequence[bool]) -> bool:
        return self.steep(**node.params)

    def partial(self, node: Node, operand: int) -> Node | None:
        factor = autodiff.core.operators.on_nodes(self.partials[operand])(*node.inputs, **node.params)
        if isinstance(factor, Node):
            return build.broadcast_to(build.convert(factor, node.dtype), node.shape)
        return None if factor is None else build.full(node.type, factor)

    def _times_partial(self, node: Node, operand: int, value: Node) -> Node | None:
        factor = self.partial(node, operand)
        return factor and elementwise.mul(factor, value)

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        return [build.add_all(t and self._times_partial(node, at, t) for at, t in enumerate(tangents))]

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        value, mask = _through(node, cotangents)
        products = [self._times_partial(node, at, value) if flag else None for at, flag in enumerate(wanted)]
        return [None if product is None else Cotangent(product, mask) for product in products]


@dataclass(frozen=True)
class General(Rule):
    """`jvp(operands, tangents, **params)`, written on tensors, gives the result's tangent, or a list for several.

    A tangent is `None` where it is zero. Only linear, bilinear and inverse operators may be applied to tangents.
    """

    kind = "general"
    jvp: Callable[..., Any]
    steep: bool = True

    def is_steep(self, node: Node, moving: Sequence[bool]) -> bool:
        return self.steep

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        results = autodiff.core.operators.on_nodes(self.jvp)(node.inputs, tangents, **node.params)
        return results if node.op.multiple else [results]


class Inlined(Rule):
    """A composite that states nothing has the derivative of its parts."""

    kind = "from its parts"

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        return list(autodiff.rules.forward.push_forward(_body_of(node), node.inputs, tangents)[1])

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        backward, pulled = autodiff.rules.reverse.pull_back_body(_body_of(node), cotangents, wanted)
        return unpack_cotangents(backward.inline(*node.inputs, *pack_cotangents(cotangents)), pulled)

    def commutes(self, node: Node) -> bool:
        return all(commutes(part) for part in _body_of(node).nodes)


def _body_of(node: Node) -> Any:
    assert isinstance(node.op, Composite)
    return node.op.body([x.type for x in node.inputs], node.params)


NONE, INLINED = NoDerivative(), Inlined()
RULES: dict[Op, Rule] = {}


def state_derivative(op: Op, rule: Rule) -> None:
    if op in RULES:
        raise ValueError(f"the derivative of {op.name} is already stated")
    RULES[op] = rule


def rule_of(op: Op) -> Rule | None:
    return RULES.get(op, INLINED if isinstance(op, Composite) else None)


def required_rule(op: Op) -> Rule:
    if (rule := rule_of(op)) is None:
        raise NotImplementedError(f"{op.name} has no derivative rule")
    return rule


def commutes(node: Node) -> bool:
    rule = rule_of(node.op)
    return rule is None or rule.commutes(node)


def passes_derivatives(node: Node) -> bool:
    """Whether a derivative can reach the node from its operands."""
    return RULES.get(node.op) is not NONE and any(is_float(type_.dtype) for type_ in node.types)
