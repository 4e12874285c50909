"""An extreme eigenvalue that only keeps exponentials in range becomes a constant, where the program shows it to cancel.

    in:  e = exp(λ - max(λ)); e / sum(e)
    out: e = exp(λ - stop_gradient(max(λ))); e / sum(e)

So Boltzmann weights are smooth at a degenerate level, although the extreme is not.
"""

import cmath
from collections.abc import Sequence
from typing import Any, NamedTuple

from autodiff.derivatives.kinds import Bilinear, Linear
from autodiff.derivatives.rule import passes_derivatives, rule_of
from autodiff.smoothing.factors import Factors, factors_of
from autodiff.smoothing.terms import FACTORISATIONS
from prims.ir.axes import axis_map
from prims.ir.graph import Node, fold, topological
from prims.ir.program import Program
from prims.primitives import elementwise as ew, reduction
from prims.primitives.views import operand_axes, own_axes

_ANYHOW = "in some other way"


class _Shift(NamedTuple):
    """As the extreme grows by 1, the value grows by `amount`, or if it `scales`, by the factor exp(amount)."""

    amount: Factors
    scales: bool = False


def _joined(a: _Shift | None, b: _Shift | None, sign: int, scales: bool) -> Any:
    if any(own and own.scales != scales for own in (a, b)):
        return _ANYHOW
    second = b and b.amount.times(Factors(sign))
    if a is None or second is None:
        return a or (second and _Shift(second, scales))
    if a.amount.others != second.others:
        return _ANYHOW
    if cmath.isclose(a.amount.number, -second.number, rel_tol=1e-15):
        return None
    return _Shift(Factors(a.amount.number + second.number, second.others), scales)


def _moved(node: Node, at: int, shift: _Shift | None) -> Any:
    rule = axis_map(node)
    if shift is None or rule is None:
        return shift and _ANYHOW
    names = rule.operands[at]
    amount = shift.amount.along(
        {axis: rule.result.index(x) for axis, x in enumerate(names) if x is not None and x in rule.result}
    )
    return _ANYHOW if amount is None else shift._replace(amount=amount)


def _derive(node: Node, operands: list[Any]) -> Any:
    op, rule, first = node.op, rule_of(node.op), operands[0]
    if op is ew.exp or op is ew.log:
        return first._replace(scales=op is ew.exp) if first.scales == (op is ew.log) else _ANYHOW
    if op is ew.add or op is ew.sub:
        alike = first == operands[1] and first.scales
        return first if alike else _joined(first, operands[1], 1 if op is ew.add else -1, scales=False)
    if op is ew.neg and not first.scales:
        return _Shift(first.amount.times(Factors(-1)))
    if (op is ew.mul or (op is ew.div and first)) and None in operands and not (own := first or operands[1]).scales:
        return _Shift(own.amount.times(factors_of(node.inputs[bool(first)]), 1 if op is ew.mul else -1))
    moved = [_moved(node, at, own) for at, own in enumerate(operands)]
    if _ANYHOW not in moved and (op is ew.div or isinstance(rule, Bilinear)):
        return _joined(moved[0], moved[1], -1 if op is ew.div else 1, scales=True)
    keeps = operand_axes(node, own_axes(node)) is not None or (isinstance(rule, Linear) and first and first.scales)
    return moved[0] if keeps and len(operands) == 1 and not op.multiple else _ANYHOW


def _cancels(extreme: Node, program: Program) -> bool:
    def visit(node: Node, operands: list[Any]) -> Sequence[Any]:
        if not any(operands) or not passes_derivatives(node):
            return [None] * len(node.types)
        return [_ANYHOW if _ANYHOW in operands or node.op.multiple else _derive(node, operands)] * len(node.types)

    # As a factor, the extreme stands for its own change, which differs from one matrix to the next.
    return not any(fold(program.outputs, {extreme: _Shift(factors_of(extreme))}, visit))


def hold_shifts(program: Program, _active: Sequence[bool]) -> Program:
    def is_of_spectrum(node: Node) -> bool:
        before = topological(node.inputs, enter=lambda x: x.op.pointwise or x.op.name in ("pick", *FACTORISATIONS))
        return any(x.op.name in FACTORISATIONS for x in before)

    extremes = [node for node in program.nodes if node.op in (reduction.reduce_max, reduction.reduce_min)]
    shifts = {node for node in extremes if is_of_spectrum(node) and _cancels(node, program)}

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        return [ew.stop_gradient(*node.rebuild(inputs))] if node in shifts else node.rebuild(inputs)

    return program.rewrite(visit) if shifts else program
