"""Recognising an array that the program makes zero off a diagonal, however it was put together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.derivatives import slicing
from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.rule import rule_of
from prims.ir.graph import Node, fold, topological
from prims.ir.interpreter import constant_value, run_equation
from prims.ir.types import has_tangent, without
from prims.primitives import build, elementwise as ew
from prims.primitives.constants import literal
from prims.primitives.views import Axes, own_axes

_MOST_ENTRIES = 2**24


def _keeps_zeros(node: Node) -> bool:
    rule = rule_of(node.op)
    moves = isinstance(rule, Linear) and rule.moves and all(has_tangent(x.dtype) or not x.level for x in node.inputs)
    fits = node.level > 0 and node.size <= _MOST_ENTRIES and not node.op.multiple and has_tangent(node.dtype)
    return fits and (moves or node.op in (ew.mul, ew.div, ew.neg, ew.add, ew.sub, ew.select, ew.convert))


def _pattern(node: Node, operands: list[np.ndarray]) -> Sequence[np.ndarray]:
    """Where the result may be other than zero."""
    if node.op is ew.select:
        return [operands[1] | operands[2] if node.inputs[0].level else np.where(*operands)]
    if node.op.pointwise:
        return [operands[0] if node.op is ew.div else (np.all if node.op is ew.mul else np.any)(operands, 0)]
    given = [
        own.astype(x.dtype) if has_tangent(x.dtype) else constant_value(x) for x, own in zip(node.inputs, operands)
    ]
    return [run_equation(node, given)[0] != 0]


def _may_be_nonzero(node: Node) -> Any:
    order = topological([node], enter=_keeps_zeros)
    known = {}
    for x in {node, *[operand for own in order for operand in own.inputs]}.difference(order):
        value = constant_value(x)
        known[x] = np.broadcast_to(True, x.shape) if value is None else value != 0
    return fold([node], known, _pattern, order)[0]


def diagonal_entries(node: Node, axis: int) -> tuple[Node, Axes] | None:
    """If the node is diagonal in `axis` and another: its entries there, and its axes with one label for those two."""
    others = [at for at, size in enumerate(node.shape) if size == node.shape[axis] and at != axis]
    if not others or node.size > _MOST_ENTRIES:
        return None
    pattern = _may_be_nonzero(node)
    for other in others:
        first, second = sorted((axis, other))
        if np.count_nonzero(pattern) == np.count_nonzero(np.diagonal(pattern, 0, first, second)):
            rest = without(tuple(range(node.ndim)), (first, second))
            entries = slicing.diagonal(build.transpose(node, [*rest, first, second]), axis=len(rest))
            entries, known = build.move_axis(entries, len(rest), first), constant_value(entries)
            if known is not None and np.all(known == known.flat[0]):
                entries = build.broadcast_to(literal(known.flat[0]), entries.shape)
            return entries, tuple(first if label == second else label for label in own_axes(node))
    return None
