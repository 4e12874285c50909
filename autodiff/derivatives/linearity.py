"""Proving that a user's rule is linear in its tangents. Transposing one that is not would give a wrong number."""

from collections.abc import Sequence
from contextvars import ContextVar
from enum import Enum
from functools import cached_property, reduce
from typing import Any

from autodiff.derivatives.custom import Custom
from autodiff.derivatives.kinds import Bilinear, Inverse, Linear
from autodiff.derivatives.rule import Tangents, rule_of
from prims.ir.graph import Node, Op, fold
from prims.ir.operators import Composite, decomposition
from prims.ir.options import setting
from prims.ir.program import Program
from prims.ir.types import has_tangent
from prims.primitives import build
from prims.primitives.constants import constant
from prims.primitives.control import barrier, cond, fixed_point, scan, split, while_


class Degree(Enum):
    ZERO = "zero"
    FIXED = "independent of the tangents"
    LINEAR = "linear in the tangents"


ZERO, FIXED, LINEAR = Degree
# A degree, or what the program does that leaves a value without one.
Verdict = Degree | str
_for_transposing: ContextVar[bool] = ContextVar("for_transposing", default=False)
_ignoring_offsets: ContextVar[bool] = ContextVar("ignoring_offsets", default=False)
# Operators that give their first operand once the second, a side effect's token, is ready.
WAITING: set[Op] = set()


def _join(a: Verdict, b: Verdict) -> Verdict:
    """The verdict on a sum."""
    if isinstance(a, str) or b is ZERO or a is b:
        return a
    if isinstance(b, str) or a is ZERO:
        return b
    return LINEAR if _ignoring_offsets.get() else "adds a term that does not depend on them"


def _steered_by(choice: Verdict, results: Sequence[Verdict]) -> Sequence[Verdict]:
    return results if choice in (ZERO, FIXED) else ["chooses by their values what to compute"] * len(results)


def _through_control(node: Node, operands: list[Verdict]) -> Sequence[Verdict]:
    params = node.params
    if node.op is cond:
        each = [branch.fold(operands[1:], _judge) for branch in params["branches"]]
        return _steered_by(operands[0], [reduce(_join, column) for column in zip(*each)])
    fixed, initial, xs = split(operands, params["consts"], params.get("carries", len(node.types)))
    carry = fixed_point(initial, lambda carry: params["body"].fold([*fixed, *carry, *xs], _judge), _join)
    if node.op is while_:
        if _for_transposing.get() and LINEAR in carry:
            return ["runs a while_loop on them"] * len(carry)
        return _steered_by(params["test"].fold([*fixed, *carry], _judge)[0], carry)
    return [*carry, *params["body"].fold([*fixed, *carry, *xs], _judge)[len(carry) :]]


def _through_algebra(node: Node, operands: list[Verdict]) -> Verdict:
    rule, active = rule_of(node.op), [x for x, degree in zip(node.inputs, operands) if degree is LINEAR]
    if active and not has_tangent(node.dtype):
        return f"applies {node.op.name} to them"
    if isinstance(rule, Linear):
        floats = [degree for x, degree in zip(node.inputs, operands) if has_tangent(x.dtype)]
        return reduce(_join, floats or operands)
    if isinstance(rule, Bilinear):
        return "multiplies them by each other" if len(active) > 1 else ZERO if ZERO in operands else LINEAR
    if isinstance(rule, Inverse):
        return "divides by them" if operands[1] is LINEAR else operands[0]
    return f"applies {node.op.name} to them" if active else FIXED


def _judge(node: Node, operands: list[Verdict]) -> Sequence[Verdict]:
    if node.op is constant:
        return [FIXED if node.params["value"].array.any() else ZERO]
    if node.op is barrier:
        return operands
    if node.op in WAITING and _ignoring_offsets.get():
        return operands[:1]
    if node.op in (scan, while_, cond):
        return _through_control(node, operands)
    if isinstance(rule_of(node.op), Custom):
        flags = [degree is LINEAR for degree in operands]
        if any(flags) and (linear := node.params["rule"].is_linear_in(node, flags)) is not None:
            fault = f"applies {node.params['rule']} to them"
            whole = next((x for x in operands if isinstance(x, str)), LINEAR if linear else fault)
            return [whole if has_tangent(y.dtype) else fault for y in node.types]
        # Even where such a function is zero, its rule may give it a derivative.
        at_zero = LINEAR if LINEAR in operands else FIXED
        return [at_zero if verdict is ZERO else verdict for verdict in node.params["body"].fold(operands, _judge)]
    if all(degree is FIXED for degree in operands) and "body" not in node.params:
        return [FIXED] * len(node.types)
    if isinstance(node.op, Composite) and not isinstance(rule_of(node.op), Linear | Bilinear | Inverse):
        return decomposition(node).fold(operands, _judge)
    faults = [verdict for verdict in operands if isinstance(verdict, str)]
    return [faults[0] if faults else _through_algebra(node, operands)] * len(node.types)


class LinearMap:
    """A planned program that should be linear in its last `count` inputs. If it is not, `fault` says why."""

    def __init__(self, program: Program, count: int) -> None:
        self.program, self._count = program, count
        fixed, linear = split(program.inputs, len(program.inputs) - count)
        self._verdicts: dict[Node, Any] = dict.fromkeys(fixed, FIXED)
        self._verdicts |= {x: LINEAR if has_tangent(x.dtype) else ZERO for x in linear}
        verdicts = fold(program.outputs, self._verdicts, _judge, program.nodes)
        faults = [
            "returns a value that does not depend on them" if verdict is FIXED else verdict
            for y, verdict in zip(program.outputs, verdicts)
            if has_tangent(y.dtype) and verdict not in (ZERO, LINEAR)
        ]
        self.fault = str(faults[0]) if faults else None

    @cached_property
    def transposable(self) -> bool:
        """A `while_loop` is no obstacle unless the linear inputs enter it."""
        with setting(_for_transposing, True):
            return LinearMap(self.program, self._count).fault is None

    @cached_property
    def affine(self) -> bool:
        """Whether it is linear but for side effects and terms without the linear inputs, which a transpose drops."""
        with setting(_ignoring_offsets, True):
            verdicts = LinearMap(self.program, self._count)._verdicts
        return not any(has_tangent(y.dtype) and isinstance(verdicts[y], str) for y in self.program.outputs)

    @property
    def nonzero(self) -> list[bool]:
        return [has_tangent(y.dtype) and self._verdicts[y] is not ZERO for y in self.program.outputs]

    def apply(self, arguments: Tangents) -> Tangents:
        """The outputs, where `None` is zero. A term whose tangent is zero is left out, even if its factor is NaN."""

        def visit(node: Node, operands: list[Node | None]) -> Tangents:
            results = node.rebuild([build.or_zeros(value, x.type) for value, x in zip(operands, node.inputs)])
            if any(value and self._verdicts[x] not in (FIXED, ZERO) for value, x in zip(operands, node.inputs)):
                return results
            verdicts = self._verdicts[node] if node.op.multiple else [self._verdicts[node]]
            return [None if verdict is LINEAR else result for result, verdict in zip(results, verdicts)]

        return [y if flag else None for y, flag in zip(self.program.fold(arguments, visit), self.nonzero)]
