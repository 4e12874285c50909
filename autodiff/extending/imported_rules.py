"""Rules that were written for JAX, with the meaning that JAX gives them.

Such a rule need be linear only where it is transposed. It may ask which arguments are active. And the value that it
returns may take the place of its function's, and is then what the next derivative sees.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

from autodiff.derivatives.cotangents import Cotangents
from autodiff.derivatives.custom import CustomRule, is_as_written, is_transposing, note_applied
from autodiff.derivatives.linearity import LinearMap
from autodiff.derivatives.rule import Tangents
from autodiff.extending.user_rules import BackwardRule, ForwardRule, UserRule
from autodiff.runtime.caching import Describer
from prims.ir.effort import unmetered
from prims.ir.graph import Node
from prims.ir.program import Program
from prims.ir.types import has_tangent
from prims.primitives import build

Flags = tuple[bool, ...]


class _Imported(UserRule):
    """After the derivatives, `traced` gives the rule's own values, unless those are the function's."""

    _values: Program | None = None

    @property
    def is_imported(self) -> bool:
        return True

    @property
    def restates(self) -> bool:
        return callable(self.traced) or (isinstance(self.traced, Program) and len(self.traced.outputs) > self._count)

    @property
    def _count(self) -> int:
        raise NotImplementedError

    def _plan(self) -> LinearMap:
        with unmetered():
            return super()._plan()

    def _plan_if_possible(self) -> LinearMap | None:
        with suppress(Exception):
            return super()._plan_if_possible()
        return None

    def _derivatives_in(self, planned: Program) -> Program:
        values = planned.outputs[self._count :]
        self._values = Program(planned.inputs[: -self._linear_inputs()], values) if values else None
        return Program(planned.inputs, planned.outputs[: self._count])

    def values(self, applied: Callable[[CustomRule], bool]) -> Program | None:
        return self._values if applied(self) else None


class ImportedForwardRule(_Imported, ForwardRule):
    @property
    def _count(self) -> int:
        return self.results

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        rule = self._plan_if_possible()
        return super().reaches(node, active) if rule is None else rule.nonzero

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        rule = self._plan()
        note_applied(self)
        if not rule.fault or not is_as_written() or (is_transposing() and not rule.affine):
            return super().tangents(node, tangents)
        filled = [build.or_zeros(t, x.type) if has_tangent(x.dtype) else x for t, x in zip(tangents, node.inputs)]
        results = rule.program.inline(*node.inputs, *filled[: self.arguments])
        return [y if flag else None for y, flag in zip(results, rule.nonzero)]


class ImportedBackwardRule(_Imported, BackwardRule):
    @property
    def _count(self) -> int:
        return self.arguments

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        note_applied(self)
        return super().cotangents(node, cotangents, wanted)


class RuleByActivity(CustomRule):
    """A rule with symbolic zeros, which is traced anew for each pattern of them that a derivative brings.

    `trace(active, given)` is the program of a rule like `blank` for those arguments and those results' cotangents.
    Two rules of one `origin` are known to be the same.
    """

    def __init__(
        self, blank: UserRule, trace: Callable[[Flags, Flags], Program], origin: Hashable, restates: bool
    ) -> None:
        self._blank, self._trace, self._restates, self.meaning = blank, trace, restates, origin
        self._is_backward, self.source, self.name = isinstance(blank, BackwardRule), blank.source, blank.name
        self.asked: dict[tuple[Flags, Flags], UserRule] = {}

    def __str__(self) -> str:
        return self.name

    def rule_for(self, active: Flags, given: Flags = ()) -> UserRule:
        if (active, given) not in self.asked:
            rule = self._blank.untraced()
            try:
                with unmetered():
                    rule.traced = self._trace(active, given)
            except Exception as error:
                rule.traced = error
            self.asked[active, given] = rule
        return self.asked[active, given]

    @property
    def traits(self) -> tuple[Any, ...]:
        return self._blank.traits

    @property
    def meaning_so_far(self) -> Hashable:
        return _Answers(self)

    @property
    def is_imported(self) -> bool:
        return True

    @property
    def restates(self) -> bool:
        return self._restates

    @property
    def distinct(self) -> bool:
        return self._is_backward

    @property
    def has_forward_mode(self) -> bool:
        return not self._is_backward

    def values(self, applied: Callable[[CustomRule], bool]) -> Program | None:
        return next(filter(None, (rule.values(applied) for rule in self.asked.values())), None)

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        if self._is_backward:
            return super().reaches(node, active)
        return self.rule_for(tuple(active)).reaches(node, active)

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        given = tuple(has_tangent(y.dtype) for y in node.types) if self._is_backward else ()
        return self.rule_for(tuple(t is not None for t in tangents), given).tangents(node, tangents)

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        if not self._is_backward:
            return super().cotangents(node, cotangents, wanted)
        given = tuple(g is not None for g in cotangents)
        return self.rule_for(tuple(wanted), given).cotangents(node, cotangents, wanted)


class _Answers:
    """Code that was planned with one rule serves another that gives the same programs for the patterns it asked."""

    def __init__(self, rule: RuleByActivity) -> None:
        self._rule = rule

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Answers):
            return False
        own, theirs = self._rule, other._rule
        patterns = own.asked | theirs.asked
        return own.meaning == theirs.meaning or all(_spelled(own, at) == _spelled(theirs, at) for at in patterns)


def _spelled(rule: RuleByActivity, pattern: tuple[Flags, Flags]) -> Any:
    return Describer(unread_rules_alike=True).spelled(rule.rule_for(*pattern))
