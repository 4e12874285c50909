"""Derivatives of the primitives that all other rules are made of: sums, products, quotients and selection."""

from collections.abc import Sequence

from autodiff.derivatives import masks
from autodiff.derivatives.cotangents import Cotangent, Cotangents
from autodiff.derivatives.kinds import Bilinear, Inverse, Linear
from autodiff.derivatives.rule import NONE, Tangents, register_rule
from prims.ir.graph import Node
from prims.ir.types import has_tangent
from prims.primitives import build, elementwise as ew


class _Add(Linear):
    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        return [build.add_all(tangents)]


class _Subtract(Linear):
    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        dx, dy = tangents
        return [dx if dy is None else ew.neg(dy) if dx is None else ew.sub(dx, dy)]


class _Select(Linear):
    """The source of masks: whatever a discarded branch computes on the way back is discarded too."""

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        (cotangent,), condition = cotangents, node.inputs[0]
        assert cotangent is not None
        value, mask = cotangent
        sides = (condition, masks.complement(condition))
        return [None, *[Cotangent(value, masks.intersection(mask, side)) for side in sides]]


def _select_transpose(node: Node, cotangent: Node) -> Tangents:
    condition = node.inputs[0]
    return [None, build.keep_where(condition, cotangent), build.keep_where(ew.not_(condition), cotangent)]


def _convert_transpose(node: Node, cotangent: Node) -> Tangents:
    dtype = node.inputs[0].dtype
    return [build.convert(cotangent, dtype) if has_tangent(dtype) else None]


register_rule(ew.add, _Add(lambda node, g: [g, g]))
register_rule(ew.sub, _Subtract(lambda node, g: [g, ew.neg(g)]))
register_rule(ew.neg, Linear(lambda node, g: [ew.neg(g)]))
register_rule(ew.once, Linear(lambda node, g: [g]))
register_rule(ew.select, _Select(_select_transpose))
register_rule(ew.convert, Linear(_convert_transpose))
register_rule(ew.mul, Bilinear((lambda node, g: ew.mul(g, node.inputs[1]), lambda node, g: ew.mul(node.inputs[0], g))))
register_rule(ew.div, Inverse(lambda node, a, y: ew.mul(a, y), lambda node, g: ew.div(g, node.inputs[1])))
for _op in (ew.stop_gradient, ew.sign, ew.floor, ew.round_):
    register_rule(_op, NONE)
