"""The kinds of rule that operators have. Their functions take and give nodes."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from autodiff.derivatives import masks
from autodiff.derivatives.cotangents import Cotangent, Cotangents, already_selected, selected, unmasked
from autodiff.derivatives.rule import Rule, Tangents
from prims.ir.graph import Node
from prims.ir.types import has_tangent
from prims.primitives import build, elementwise


@dataclass(frozen=True)
class Linear(Rule):
    """Linear over the reals in its operands that have tangents, together.

    `transpose(node, *cotangents)` gives a node or `None` per operand.

    With `moves`, each result entry is a plain sum of operand entries, so a mask can be transposed as well. With
    `fills`, some of those sums are empty. Any other operator keeps a mask along its batch axes.
    """

    kind = "linear"
    transpose: Callable[..., Tangents]
    moves: bool = False
    fills: bool = False

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        inputs = [build.or_zeros(t, x.type) if has_tangent(x.dtype) else x for x, t in zip(node.inputs, tangents)]
        return node.rebuild(inputs)

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        if node.op.pointwise and (only := cotangents[0]):
            return [None if g is None else Cotangent(g, only.mask) for g in self.transpose(node, only.value)]
        values = self.transpose(node, *selected(cotangents))
        if not any(cotangent and cotangent.mask for cotangent in cotangents):
            return unmasked(values)
        if not self.moves:
            if (mask := _through(node, cotangents).mask) is None:
                return unmasked(values)
            return [
                None if g is None else already_selected(g, masks.projected(mask, masks.axes_in_step(node, at), g.shape))
                for at, g in enumerate(values)
            ]

        def transposed(given: Sequence[masks.Mask]) -> list[masks.Mask]:
            counts = [g and masks.as_counts(mask, g.value) for g, mask in zip(cotangents, given)]
            return [count and masks.from_counts(count) for count in self.transpose(node, *counts)]

        found = masks.moved([g and g.mask for g in cotangents], transposed)
        return [None if value is None else already_selected(value, mask) for value, mask in zip(values, found)]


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
        return [Cotangent(pull(node, value), mask) if flag else None for pull, flag in zip(self.transposes, wanted)]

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
                kept = build.is_finite(inputs[other])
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

    def of_numerator(self, node: Node, cotangents: Cotangents) -> Cotangent:
        """The cotangent of b. Reverse mode finds that of a from it, by transposing the product."""
        value, mask = _through(node, cotangents)
        pulled = self.adjoint(node, value)
        if mask is not None and not node.op.pointwise:
            mask = masks.projected(mask, masks.axes_in_step(node, 0), pulled.shape)
        return Cotangent(pulled, mask)

    def is_steep(self, node: Node, active: Sequence[bool]) -> bool:
        return active[1]


class Pointwise(Rule):
    """Entry by entry. `partials[i](*operands, **params)` is the derivative in operand i, or `None` for zero.

    In a family, the partials are the same operator at the next order. `varies_like`, with
    the same arguments, may give an expression that differs from the result by a constant and is cheaper to expand.
    `steep(**params)` says whether a partial can be infinite. Of complex operands it must be a holomorphic function.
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

    def is_steep(self, node: Node, active: Sequence[bool]) -> bool:
        return self.steep(**node.params)

    def partial(self, node: Node, operand: int) -> Node | None:
        factor = self.partials[operand](*node.inputs, **node.params)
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
    """`jvp(operands, tangents, **params)` gives the result's tangent, or a list for several.

    A tangent is `None` where it is zero. Only linear, bilinear and inverse operators may be applied to tangents,
    since reverse mode transposes it.
    """

    kind = "general"
    jvp: Callable[..., Any]
    steep: bool = True

    def is_steep(self, node: Node, active: Sequence[bool]) -> bool:
        return self.steep

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        results = self.jvp(node.inputs, tangents, **node.params)
        return results if node.op.multiple else [results]


@dataclass(frozen=True)
class Symmetric(Rule):
    """`op(x, *directions, powers=)` is the gradient of a polynomial, differentiated along each direction that often.

    So the operator knows its order. Mixed partials commute, so a cotangent is one more direction, as a tangent is.
    Any further operands are constants that were made from x.
    """

    kind = "gradient of a polynomial"
    degree: Callable[[Node], int]

    def _along(self, node: Node, operand: int, direction: Node) -> Node | None:
        (x, *others), powers = node.inputs, node.params["powers"]
        counts = Counter([direction])
        for at, (other, power) in enumerate(zip(others, powers), 1):
            counts[other] += power - (at == operand)
        if operand > len(powers) or counts.total() >= self.degree(node):
            return None
        # In one order, however they were reached, so that equal terms are one equation.
        kept = sorted(+counts, key=lambda other: (-counts[other], other.serial))
        result = node.op(x, *kept, *others[len(powers) :], powers=tuple(counts[other] for other in kept))
        return elementwise.mul(build.full(x.type, powers[operand - 1]), result) if operand else result

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        return [build.add_all(t and self._along(node, at, t) for at, t in enumerate(tangents))]

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        value, mask = _through(node, cotangents)
        mask = mask and masks.projected(mask, masks.axes_in_step(node, 0), node.shape)
        pulled = [self._along(node, at, value) if flag else None for at, flag in enumerate(wanted)]
        return [None if g is None else Cotangent(g, mask) for g in pulled]


@dataclass(frozen=True, kw_only=True)
class Multilinear(General):
    """Linear in each of its last `count(**params)` operands, the factors, and any function of those before them.

    `jvp` gives only the part of the tangent that comes from the others, and may apply this operator to their tangents.
    `transpose(operands, cotangent, at, **params)` is the cotangent of factor `at`.
    """

    kind = "multilinear"
    transpose: Callable[..., Node]
    count: Callable[..., int] = lambda **_: 1

    def first_factor(self, node: Node) -> int:
        return len(node.inputs) - self.count(**node.params)

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        first, inputs = self.first_factor(node), node.inputs
        terms = [self.jvp(inputs, tangents[:first], **node.params) if any(tangents[:first]) else None]
        for at, tangent in enumerate(tangents[first:], first):
            terms.append(tangent and node.rebuild((*inputs[:at], tangent, *inputs[at + 1 :]))[0])
        return [build.add_all(terms)]

    def of_factor(self, node: Node, cotangents: Cotangents, operand: int) -> Cotangent:
        value, mask = _through(node, cotangents)
        pulled = self.transpose(node.inputs, value, operand - self.first_factor(node), **node.params)
        if mask is not None and not node.op.pointwise:
            mask = masks.projected(mask, masks.axes_in_step(node, operand), pulled.shape)
        return Cotangent(pulled, mask)
