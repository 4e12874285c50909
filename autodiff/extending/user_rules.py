"""A user's rule as a program. Rules call their own functions, so these programs refer to each other in cycles."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np

from autodiff import planner
from autodiff.derivatives import masks
from autodiff.derivatives.cotangents import Cotangents, selected, unmasked
from autodiff.derivatives.custom import CustomRule, transposed, transposing
from autodiff.derivatives.linearity import LinearMap
from autodiff.derivatives.rule import Tangents
from prims.ir.axes import follow_axis, join_axes
from prims.ir.graph import Node
from prims.ir.options import setting
from prims.ir.program import Program
from prims.ir.types import has_tangent, is_complex
from prims.primitives import build
from prims.primitives.control import BatchAxes

# The questions that are being answered further up the stack. Meeting one again closes a cycle.
_open: ContextVar[frozenset[Hashable]] = ContextVar("open", default=frozenset())


def _answering(question: Hashable) -> AbstractContextManager[None]:
    return setting(_open, _open.get() | {question})


class UserRule(CustomRule):
    """The equation's operands are the function's `arguments`, the `closed` values that it reads, then the rule's own.

    `traced` takes those operands, then tangents or cotangents. It is `None` while it is being traced, an exception if
    that failed, which matters only once a derivative is taken, and a function if tracing was put off.
    An `exact` rule is declared to be the true derivative.
    """

    def __init__(self, name: str, arguments: int, closed: int, exact: bool, results: int) -> None:
        self.name, self.arguments, self.closed, self.exact, self.results = name, arguments, closed, exact, results
        # The derivative of a rule that reads what the function does not is no mixed partial of anything.
        self.reads_own_tensors = False
        # A function that read its arguments' values left a constant for a body, which shows nothing of its rows.
        self.body_is_general = True
        self.traced: Program | Exception | Callable[[], Program] | None = None
        self._planned: LinearMap | None = None

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash((type(self), self.name, self.arguments, self.closed))

    def untraced(self) -> UserRule:
        """A rule like this one, to be given another program."""
        twin = copy.copy(self)
        twin.traced, twin._planned = None, None
        return twin

    @property
    def traits(self) -> tuple[Any, ...]:
        return (
            type(self),
            self.name,
            self.arguments,
            self.closed,
            self.exact,
            self.reads_own_tensors,
            self.body_is_general,
        )

    @property
    def meaning_so_far(self) -> Any:
        """`None` if its tracing was put off, and no derivative has asked for it since."""
        return None if callable(self.traced) and self._planned is None else self.meaning

    @property
    def meaning(self) -> Any:
        return (type(self.traced), str(self.traced)) if isinstance(self.traced, Exception) else self.traced

    def __eq__(self, other: object) -> bool:
        if self is other or (id(self), id(other)) in _open.get():
            return True
        if not isinstance(other, UserRule) or self.traced is None:
            return False
        with _answering((id(self), id(other))):
            return (self.traits, self.meaning) == (other.traits, other.meaning)

    def _plan(self) -> LinearMap:
        if self._planned is None:
            if isinstance(self.traced, Exception):
                raise self.traced
            if self.traced is None or id(self) in _open.get():
                raise RecursionError(
                    f"the derivative rule of {self.name} differentiates {self.name} itself, so it has no end. A rule "
                    "may call its function, but must state the derivative in other terms"
                )
            with _answering(id(self)), transposing(False):
                traced = self.traced if isinstance(self.traced, Program) else self.traced()
                program = planner.plan(traced, self._linear_inputs())
            self._planned = LinearMap(self._derivatives_in(program), self._linear_inputs())
        return self._planned

    def _derivatives_in(self, planned: Program) -> Program:
        return planned

    def _linear_inputs(self) -> int:
        raise NotImplementedError

    def _plan_if_possible(self) -> LinearMap | None:
        """For questions that have a safe answer without the rule, which may never be needed."""
        if not isinstance(self.traced, Program):
            return None
        try:
            return self._plan()
        except (TypeError, ValueError, RecursionError):
            return None

    def _require_fixed_closure(self, node: Node, active: Sequence[Any]) -> None:
        for x, flag in list(zip(node.inputs, active))[self.arguments :][: self.closed]:
            if flag:
                raise TypeError(
                    f"{self.name} has a derivative rule for its arguments only, but a tensor {x.type} that it closes "
                    "over or takes as a static argument is differentiated. Pass that tensor as an ordinary argument "
                    "and cover it in the rule, or apply ad.stop_gradient to it"
                )

    def commutes(self, node: Node) -> bool:
        """Any linear rule for a function of one real number is the derivative of something."""
        floats = [at for at, x in enumerate(node.inputs[: self.arguments]) if has_tangent(x.dtype)]
        one_number = len(floats) == 1 and not is_complex(node.inputs[floats[0]].dtype)
        if self.exact or self.reads_own_tensors or not one_number or not self.has_forward_mode:
            return self.exact and not self.reads_own_tensors
        shape = node.inputs[floats[0]].shape
        each_axis = [[axis if at in floats else None for at in range(len(node.inputs))] for axis in range(len(shape))]
        return all(y.shape == shape for y in node.types) and all(
            set(self.follow(node, rows)) <= {axis, None} for axis, rows in enumerate(each_axis)
        )

    def follow(self, node: Node, axes: BatchAxes) -> Sequence[int | None]:
        found: BatchAxes = node.params["body"].fold(axes, follow_axis)
        trusted = self.exact and self.body_is_general and not self.reads_own_tensors
        if trusted or (question := (id(self), tuple(axes))) in _open.get():
            return found
        if (rule := self._plan_if_possible()) and rule.fault is None:
            with _answering(question):
                if self._keeps_rows(rule.program, axes, found):
                    return found
        return super().follow(node, axes)

    def _keeps_rows(self, rule: Program, operands: BatchAxes, results: BatchAxes) -> bool:
        """Whether the rule has the rows where the body has them."""
        raise NotImplementedError


class ForwardRule(UserRule):
    """(operands, a tangent for each argument) -> a tangent for each result."""

    def _linear_inputs(self) -> int:
        return self.arguments

    def _keeps_rows(self, rule: Program, operands: BatchAxes, results: BatchAxes) -> bool:
        through_rule = rule.fold([*operands, *operands[: self.arguments]], follow_axis)
        return list(map(join_axes, results, through_rule)) == results

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        self._require_fixed_closure(node, tangents)
        rule = self._plan()
        if rule.fault:
            raise TypeError(
                f"the jvp rule of {self.name} must be linear in its tangents, but it {rule.fault}. Only add tangents, "
                "move them, and multiply them by what the primals give; to change a gradient otherwise, use "
                "ad.custom_vjp"
            )
        return rule.apply([*node.inputs, *tangents[: self.arguments]])


class BackwardRule(UserRule):
    """(operands, a cotangent for each of the `results`) -> a cotangent for each argument."""

    def _linear_inputs(self) -> int:
        return self.results

    def _keeps_rows(self, rule: Program, operands: BatchAxes, results: BatchAxes) -> bool:
        # A result without rows could be given some by the rule, and that would not show on the way back.
        through_rule, arguments = rule.fold([*operands, *results], follow_axis), list(operands[: self.arguments])
        return None not in (*results, *arguments) and list(map(join_axes, arguments, through_rule)) == arguments

    @property
    def distinct(self) -> bool:
        """A rule that is not linear gives another answer for the sum of two cotangents."""
        return not self.exact and (self._planned is None or self._planned.fault is not None)

    def examine(self) -> None:
        if self.distinct:
            self._plan_if_possible()

    @property
    def has_forward_mode(self) -> bool:
        rule = self._plan_if_possible()
        return rule is not None and rule.transposable

    def _pull(self, node: Node, cotangents: Tangents) -> Tangents:
        rule = self._plan()
        if rule.fault and self.exact:
            raise TypeError(
                f"the gradient rule of {self.name} must be linear in its cotangents, but it {rule.fault}. For a rule "
                "that is no true derivative, use ad.custom_vjp"
            )
        if rule.fault is None:
            return rule.apply([*node.inputs, *cotangents])
        # A random key has no zero, and no rule can use its cotangent, so the key itself holds the place.
        keys = [not isinstance(y.dtype, np.dtype) for y in node.types]
        filled = [y if key else build.or_zeros(g, y.type) for g, y, key in zip(cotangents, node.results, keys)]
        return rule.program.inline(*node.inputs, *filled)

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        self._require_fixed_closure(node, wanted)
        if any(g and masks.lasting(g.mask) for g in cotangents) and self.has_forward_mode:
            # Transposed twice, the rule is itself again, and hands masks on as any linear program does.
            return super().cotangents(node, cotangents, wanted)
        return unmasked([*self._pull(node, selected(cotangents)), *[None] * (len(wanted) - self.arguments)])

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        self._require_fixed_closure(node, tangents)
        if (fault := self._plan().fault) and not self.exact:
            raise TypeError(
                f"forward mode cannot pass {self.name}: its backward rule is not linear in the cotangents, since it "
                f"{fault}. Use reverse mode alone (ad.grad, ad.vjp), or give a linear rule with ad.custom_jvp"
            )
        floats = [has_tangent(y.dtype) for y in node.types]
        given = unmasked(tangents[: self.arguments])
        return selected(transposed(lambda slots: self._pull(node, slots), node.results, given, floats))
