"""The support of a value: a mask outside which the program's structure makes it zero.

Such a zero stays one in a whole neighbourhood, as behind a clamp or beside a unit direction, so an infinite slope times
it is zero. A zero that is only a value has no such claim: `cos(sqrt(x))` has the slope -1/2 at 0.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from autodiff.derivatives import masks
from autodiff.derivatives.kinds import Bilinear, General, Inverse, Linear, Multilinear, Pointwise
from autodiff.derivatives.masks import Mask
from autodiff.derivatives.rule import INLINED, register_rule, rule_of
from prims.ir.graph import Node, Op, fold, placeholder
from prims.ir.interpreter import run_equation
from prims.ir.operators import Composite, composite
from prims.ir.program import Program
from prims.ir.types import BOOL, ArrayType, DType, has_tangent
from prims.primitives import build, elementwise as ew
from prims.primitives.uniform import uniform_value

# The identity. Where a value is differentiated it moves everywhere, whatever made it zero.
_VARIABLE = composite("variable", lambda x: x, pointwise=True)
register_rule(_VARIABLE, Linear(lambda node, g: [g]))
# Operators that are zero wherever their first operand is.
KEEP_ZEROS: set[Op] = set()

_supports: Any = WeakKeyDictionary()


def support(node: Node) -> Mask:
    return fold([node], _supports, _derive)[0]


def as_variable(x: Node) -> Node:
    """The argument of a derivative."""
    return x if support(x) is None else _VARIABLE(x)


def cleared(derivative: Node) -> Node:
    """The derivative with zeros outside its support, where an infinite slope may have left NaN."""
    mask = support(derivative)
    if mask is None or (derivative.op is ew.select and derivative.inputs[0] is mask and _is_zero(derivative.inputs[2])):
        return derivative
    result = build.keep_where(mask, derivative)
    _supports[result] = mask
    return result


def has_steep_part(program: Program) -> bool:
    rules = ((node, rule_of(node.op)) for node in program.walk() if node.level)
    return any(rule and rule.is_steep(node, [x.level > 0 for x in node.inputs]) for node, rule in rules)


def support_from(product: Node, operand: int) -> Mask:
    """Where one operand of a product or a quotient lets it be other than zero."""
    return _through_product(product, operand, support(product.inputs[operand]))


def _through_product(node: Node, operand: int, mask: Mask) -> Mask:
    if mask is None or node.op.pointwise:
        return mask
    axes = {own: axis for axis, own in masks.axes_in_step(node, operand).items()}
    kept = masks.lasting(mask) if mask.level else mask
    return masks.projected(kept, axes, node.shape) if kept and masks.varying_axes(kept).intersection(axes) else None


def _nowhere(like: Node) -> Node:
    return masks.incidental(build.full(ArrayType(like.shape, BOOL), False))


def _is_zero(node: Node) -> bool:
    return bool(uniform_value(node) == 0)


def _derive(node: Node, operands: list[Mask]) -> Sequence[Mask]:
    rule, unknown = rule_of(node.op), [None] * len(node.types)
    if node.op is _VARIABLE or not all(has_tangent(type_.dtype) for type_ in node.types):
        return unknown
    if not node.op.multiple and _is_zero(node):
        return [_nowhere(node)]
    if node.op is ew.select:
        sides = zip((node.inputs[0], masks.complement(node.inputs[0])), node.inputs[1:], operands[1:])
        live = [masks.intersection(side, mask) for side, x, mask in sides if not _is_zero(x)]
        return [(masks.union(live) if live else _nowhere(node)) if any(operands) else None]
    if (node.op is ew.maximum or node.op is ew.minimum) and any(map(_is_zero, node.inputs)):
        x, zero = sorted(node.inputs, key=_is_zero)
        return [masks.incidental(ew.not_(ew.lt(x, zero) if node.op is ew.maximum else ew.lt(zero, x)))]
    if node.op in masks.VIEWS:
        return [operands[0] and masks.viewed(operands[0], lambda mask: node.op(mask, **node.params))]
    if isinstance(rule, Linear) and rule.moves and (rule.fills or any(operands)):
        return masks.moved(operands, lambda given: masks.through(node, node.inputs, given))
    if not any(operands):
        return unknown
    if isinstance(rule, Linear) and node.op.pointwise:
        return [masks.union(operands)]
    if isinstance(rule, Bilinear | Inverse):
        factors = operands if isinstance(rule, Bilinear) else operands[:1]
        return [masks.intersection(*[_through_product(node, at, mask) for at, mask in enumerate(factors)])]
    if isinstance(rule, Multilinear):
        places = range(rule.first_factor(node), len(operands))
        return [masks.intersection(*[_through_product(node, at, operands[at]) for at in places])]
    if rule is INLINED and isinstance(node.op, Composite):
        return list(map(support, node.op.expand(node.inputs, node.params)))
    unary = isinstance(rule, Pointwise | General) and node.op.pointwise and len(operands) == 1
    if node.op in KEEP_ZEROS or (unary and keeps_zero(node.op, node.inputs[0].dtype, *node.params.items())):
        return operands[:1]
    return unknown


@lru_cache(maxsize=1024)
def keeps_zero(op: Op, dtype: DType, *params: Any) -> bool:
    scalar = op(placeholder(ArrayType((), dtype)), **dict(params))
    return bool(run_equation(scalar, [np.zeros((), dtype)])[0] == 0)
