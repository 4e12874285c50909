"""Equations that carry their own derivative: `op[body, rule]` computes `body`, and is differentiated by `rule`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Any

from autodiff.derivatives import masks
from autodiff.derivatives.cotangents import (
    Cotangent,
    Cotangents,
    pack_cotangents,
    selected,
    unmasked,
    unpack_cotangents,
)
from autodiff.derivatives.forward import jvp_program, push_forward
from autodiff.derivatives.reverse import pull_back_body, transpose_of
from autodiff.derivatives.rule import Rule, Tangents, register_rule
from prims.ir.axes import MIXED
from prims.ir.graph import Node, Params, placeholder
from prims.ir.operators import Composite
from prims.ir.options import setting
from prims.ir.program import Program, alone, with_bodies
from prims.ir.types import ArrayType, has_tangent
from prims.primitives import build
from prims.primitives.batching import batch_all, batch_program
from prims.primitives.control import BatchAxes, call_types, split, uncompress

_transposing: ContextVar[bool] = ContextVar("transposing", default=False)
_as_written: ContextVar[bool] = ContextVar("as_written", default=False)
_lenders: ContextVar[set[str] | None] = ContextVar("lenders", default=None)
_applied: ContextVar[dict[int, CustomRule] | None] = ContextVar("applied", default=None)
is_transposing, is_as_written = _transposing.get, _as_written.get


@contextmanager
def lenders() -> Iterator[set[str]]:
    """The names of JAX's primitives that lend a rule within the block."""
    names: set[str] = set()
    with setting(_lenders, names):
        yield names


def note_lent(name: str) -> None:
    if (names := _lenders.get()) is not None:
        names.add(name)


def note_applied(rule: CustomRule) -> None:
    if (rules := _applied.get()) is not None:
        rules[id(rule)] = rule


def transposing(enabled: bool) -> AbstractContextManager[None]:
    """While a linear map is transposed, every equation that a cotangent meets is linear in the operands it reaches."""
    return setting(_transposing, enabled)


def as_written(enabled: bool) -> AbstractContextManager[None]:
    """While a request is carried out in its own mode, a rule meets the very tangents that the user gave."""
    return setting(_as_written, enabled)


def with_values_of_rules(derive: Callable[[], Program]) -> Program:
    """The derived program, where each rule that was applied, and `restates` its function's values, gives those."""
    applied: dict[int, CustomRule] = {}
    with setting(_applied, applied):
        derived = derive()

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if "rule" not in node.params:
            return with_bodies(node, inputs, lambda body: body.rewrite(visit))
        values = _rule_on(node).values(lambda rule: id(rule) in applied)
        return node.rebuild(inputs) if values is None else values.inline(*inputs)

    return derived.rewrite(visit) if any(rule.restates for rule in applied.values()) else derived


def transposed(
    linear: Callable[[Tangents], Tangents], like: Sequence[Node], cotangents: Cotangents, wanted: Sequence[bool]
) -> Cotangents:
    with transposing(True):
        return transpose_of(linear, like, cotangents, wanted)


class CustomRule:
    """The param `rule`. Its methods are those of `Rule`, and rules that compare equal mean the same."""

    # The file and line where the user wrote it. That is for reports, and no part of its meaning.
    source = ""

    @property
    def is_imported(self) -> bool:
        """A rule written for JAX need work only in the mode that the program asks for, and may raise in another."""
        return False

    @property
    def restates(self) -> bool:
        """Whether it may compute the function's values in a way of its own, which later derivatives go through."""
        return False

    def values(self, applied: Callable[[CustomRule], bool]) -> Program | None:
        """That way, as a program of the operands, if the rule has been `applied`."""
        return None

    @property
    def distinct(self) -> bool:
        """Whether two calls on the same operands must stay two."""
        return False

    def examine(self) -> None:
        """Find out whether the rule need be `distinct`. That may take planning, which interning must not set off."""

    @property
    def has_forward_mode(self) -> bool:
        return True

    def transposes_its_tangents(self, wanted: Sequence[bool]) -> bool:
        """Whether transposing `tangents` gives the cotangents of the `wanted` operands."""
        return self.has_forward_mode

    def is_linear_in(self, node: Node, operands: Sequence[bool]) -> bool | None:
        """`None` leaves it to be read off the body."""
        return None

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        return [True] * len(node.types)

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        raise NotImplementedError

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        if _transposing.get():
            # A rule has applied this function to a tangent. Asking the rule again might never end.
            return _Transposed.apply(node, selected(cotangents), wanted)
        return transposed(lambda tangents: self.tangents(node, tangents), node.inputs, cotangents, wanted)

    def commutes(self, node: Node) -> bool:
        return False

    def follow(self, node: Node, axes: BatchAxes) -> Sequence[int | None]:
        """`follow_axis` for the value and all its derivatives: a rule may mix rows that the body keeps apart."""
        return [MIXED] * len(node.types)


class Custom(Rule):
    kind = "stated by the user"

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        return _rule_on(node).tangents(node, tangents)

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return _rule_on(node).cotangents(node, cotangents, wanted)

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        return _rule_on(node).reaches(node, active)

    def commutes(self, node: Node) -> bool:
        return _rule_on(node).commutes(node)

    def acts_on_one_number(self, node: Node) -> bool:
        """Whether the rule is a slope for each entry, and so as good in one mode as in the other."""
        floats = [x for x in node.inputs if has_tangent(x.dtype)]
        return len(floats) == 1 and node.types == floats[0].types and self.commutes(node)

    def is_steep(self, node: Node, active: Sequence[bool]) -> bool:
        return True


class _CustomInReverse(Custom):
    pins = "reverse"


def _rule_on(node: Node) -> CustomRule:
    rule: CustomRule = node.params["rule"]
    return rule


class _Call(Composite):
    def body(self, types: Sequence[ArrayType], params: Params) -> Program:
        """The body is at hand, so no cache needs to compare rules or keep them alive."""
        body: Program = params["body"]
        return body


@cache
def custom_call(name: str, pins_reverse: bool = False) -> Composite:
    """The operator of that name. There is one for each name, so that tracing again gives an equal program."""

    def batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, **params: Any) -> Any:
        body, everywhere = params["body"], [True] * len(params["body"].outputs)
        rule = _Batched(Program.build(body.input_types, lambda *xs: op.bind(xs, params)), tuple(batched), size)
        return op.bind(inputs, {"body": batch_program(body, batched, size, everywhere)[0], "rule": rule}), everywhere

    op = _Call(
        name,
        call_types,
        batch=batch,
        multiple=True,
        follow=lambda node, axes: _rule_on(node).follow(node, axes),
        decompose=lambda *operands, body, **_: body.inline(*operands),
    )
    register_rule(op, _CustomInReverse() if pins_reverse else Custom())
    return op


@dataclass(frozen=True)
class _Batched(CustomRule):
    """The rule of `equation`, row by row."""

    equation: Program
    batched: tuple[bool, ...]
    size: int

    @property
    def _row(self) -> Node:
        return self.equation.nodes[0]

    @property
    def distinct(self) -> bool:
        return _rule_on(self._row).distinct

    def examine(self) -> None:
        _rule_on(self._row).examine()

    @property
    def has_forward_mode(self) -> bool:
        return _rule_on(self._row).has_forward_mode

    @property
    def is_imported(self) -> bool:
        return _rule_on(self._row).is_imported

    @property
    def restates(self) -> bool:
        return _rule_on(self._row).restates

    def values(self, applied: Callable[[CustomRule], bool]) -> Program | None:
        row = _rule_on(self._row).values(applied)
        return row and batch_program(row, self.batched, self.size, [True] * len(row.outputs))[0]

    def transposes_its_tangents(self, wanted: Sequence[bool]) -> bool:
        return _rule_on(self._row).transposes_its_tangents(wanted)

    def is_linear_in(self, node: Node, operands: Sequence[bool]) -> bool | None:
        return _rule_on(self._row).is_linear_in(self._row, operands)

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        return _rule_on(self._row).reaches(self._row, active)

    def _on_rows(self, program: Program, node: Node, extra: Sequence[tuple[Node, bool]]) -> list[Node]:
        return batch_all(program, [*zip(node.inputs, self.batched), *extra], self.size)

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        both, present = jvp_program(self.equation, [tangent is not None for tangent in tangents])
        given = [(tangent, flag) for tangent, flag in zip(tangents, self.batched) if tangent]
        return uncompress(self._on_rows(Program(both.inputs, both.outputs[len(present) :]), node, given), present)

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        if not _transposing.get() and self.transposes_its_tangents(wanted):
            # This way, no cotangent of a shared operand is made for each row.
            return super().cotangents(node, cotangents, wanted)
        rows = [g and _like_a_row(g) for g in cotangents]
        backward, pulled = pull_back_body(self.equation, rows, wanted)
        given = [(x, True) for x in pack_cotangents(cotangents)]
        found = unpack_cotangents(self._on_rows(backward, node, given), pulled)
        return [g if flag or not g else _summed_over_rows(g) for g, flag in zip(found, self.batched)]

    def commutes(self, node: Node) -> bool:
        return _rule_on(self._row).commutes(self._row)

    def follow(self, node: Node, axes: BatchAxes) -> Sequence[int | None]:
        if all(axis is None or (flag and axis == 0) for axis, flag in zip(axes, self.batched)):
            return [0] * len(node.types)
        within = [axis if axis is None or not flag else max(axis - 1, MIXED) for axis, flag in zip(axes, self.batched)]
        found = _rule_on(self._row).follow(self._row, within)
        return [axis if axis is None or axis == MIXED else axis + 1 for axis in found]

    def __str__(self) -> str:
        return f"vmap({_rule_on(self._row)})"


def _like_a_row(cotangent: Cotangent) -> Cotangent:
    value, mask = (x and placeholder(ArrayType(x.shape[1:], x.dtype)) for x in cotangent)
    assert value is not None
    return Cotangent(value, mask and masks.as_lasting_as(cotangent.mask, mask))


def _summed_over_rows(cotangent: Cotangent) -> Cotangent:
    total, mask = build.sum_over(cotangent.selected(), [0]), masks.lasting(cotangent.mask)
    return Cotangent(total, mask and masks.projected(mask, {axis + 1: axis for axis in range(total.ndim)}, total.shape))


@dataclass(frozen=True)
class _Transposed(CustomRule):
    """The transpose of `equation` in its `linear` operands. It takes the others, then the `given` cotangents."""

    equation: Program
    linear: tuple[bool, ...]
    given: tuple[bool, ...]

    @staticmethod
    def apply(node: Node, cotangents: Tangents, wanted: Sequence[bool]) -> Cotangents:
        rule = _Transposed(alone(node), tuple(wanted), tuple(g is not None for g in cotangents))
        operands = [*[x for x, flag in zip(node.inputs, wanted) if not flag], *[g for g in cotangents if g]]
        value = lambda arguments: node.params["body"].inline(*arguments)
        body = Program.build([x.type for x in operands], lambda *inputs: rule._pull(value, inputs))
        return unmasked(uncompress(custom_call("transposed").bind(operands, {"body": body, "rule": rule}), wanted))

    def _pull(self, function: Callable[[list[Node]], Tangents], operands: Sequence[Node]) -> list[Node]:
        fixed, cotangents = map(iter, split(operands, self.linear.count(False)))
        given = unmasked(uncompress(cotangents, self.given))
        linear = lambda slots: function([slot or next(fixed) for slot in slots])
        pulled = selected(transposed(linear, self.equation.inputs, given, self.linear))
        return [build.or_zeros(g, x.type) for g, x in compress(zip(pulled, self.equation.inputs), self.linear)]

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        count = self.linear.count(False)
        terms: list[Sequence[Node]] = []
        if any(tangents[count:]):
            moved = [build.or_zeros(t, x.type) for t, x in zip(tangents[count:], node.inputs[count:])]
            terms.append(node.rebuild([*node.inputs[:count], *moved]))
        if any(tangents[:count]):
            spread = uncompress(tangents, [not flag for flag in self.linear])
            terms.append(self._pull(lambda arguments: push_forward(self.equation, arguments, spread)[1], node.inputs))
        return [build.add_all(column) for column in zip(*terms)]

    def __str__(self) -> str:
        return f"transposed({_rule_on(self.equation.nodes[0])})"
