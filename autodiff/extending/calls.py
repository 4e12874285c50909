"""Tracing a call of a function that has a rule.

The rule is traced with the call, so that programs can be compared, and the values that it closes over become operands.
Where a rule calls a function whose rule is being traced, it gets that very equation, so all orders cost one trace. A
chain of ever new functions is followed to some depth, and the rest is traced if a derivative asks for it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from autodiff.extending.imported_rules import ImportedBackwardRule, ImportedForwardRule
from autodiff.extending.user_rules import BackwardRule, ForwardRule, UserRule
from autodiff.runtime.leaves import CAPTURED, can_be_literal, find_leaves, inside_jax
from autodiff.tracing.bodies import Body, BodyTrace, tracing_body
from autodiff.tracing.errors import UnknownValueError
from autodiff.tracing.operators import deliver
from autodiff.tracing.recording import TreeDef
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import state, tracing
from prims.ir.graph import Node, Op, interning, next_serial, placeholder
from prims.ir.program import Program
from prims.primitives import build, elementwise
from prims.primitives.constants import constant, literal

# Deep enough to close the cycle op -> op_grad -> op_double_grad -> op_grad.
_LEAST_DEPTH = 3


@dataclass(frozen=True)
class Signature:
    """A function of a tuple of pytrees, and its rule. Calls with one `key` and one type of arguments are alike.

    `rule(arguments, linear, outputs)` is given the tangents of the arguments, or if `backward` the cotangents of the
    outputs, and tensors that show the outputs' types; it returns the other side's derivatives as flat nodes.
    """

    op: Op
    name: str
    key: Hashable
    function: Callable[[tuple[Any, ...]], Any]
    rule: Callable[[tuple[Any, ...], Any, Any], Sequence[Node]]
    backward: bool = False
    exact: bool = False
    source: str = ""
    imported: bool = False

    def blank_rule(self, arguments: int, closed: int, results: int) -> UserRule:
        kinds = (ImportedForwardRule, ImportedBackwardRule) if self.imported else (ForwardRule, BackwardRule)
        rule = kinds[self.backward](self.name, arguments, closed, self.exact, results)
        rule.source = self.source
        return rule


@dataclass
class _Call:
    signature: Signature
    body: Body
    rule: UserRule
    # The operands after the arguments.
    environment: list[Node]
    reused: bool = False
    # The calls that the rule has made so far, and this one if the rule may repeat it.
    known: dict[Hashable, _Call] = field(default_factory=dict)


_enclosing: ContextVar[tuple[_Call, ...]] = ContextVar("enclosing", default=())


def static_key(values: Any) -> Hashable:
    """Tells static arguments apart: numbers and strings by value, anything else by identity."""
    leaves, structure = jax.tree.flatten(values)
    return structure, *[repr(x) if isinstance(x, int | float | str | np.generic) else id(x) for x in leaves]


def call_with_rule(signature: Signature, leaves: Sequence[Tensor], structure: TreeDef) -> Any:
    """The function's result on the arguments with these `leaves`, as one equation that carries the rule."""
    key = (signature.key, structure, *[(x._node.type, x._weak) for x in leaves])
    arguments, outermost = [x._node for x in leaves], not state.traces and not state.in_operator
    with tracing(signature.name):
        call = next((outer.known[key] for outer in _enclosing.get() if key in outer.known), None)
        if call is not None:
            call.reused = True
        else:
            body, general = _trace_function(signature, leaves, structure)
            if not outermost or not _are_constants([*arguments, *body.captured]):
                call = _Definition(signature, leaves, structure, body, general).define(key if general else None)
        if call is None:
            result = body.unflatten(body.program.inline(*arguments, *body.captured))
        else:
            params = {"body": call.body.taking(call.environment), "rule": call.rule}
            result = call.body.unflatten(signature.op.bind([*arguments, *call.environment], params))
    return deliver(result)


def _are_constants(nodes: Sequence[Node]) -> bool:
    return not any(node.level for node in nodes) and not inside_jax(find_leaves(nodes))


def _trace_function(signature: Signature, leaves: Sequence[Tensor], structure: TreeDef) -> tuple[Body, bool]:
    """The body, and whether it holds for any values. Nothing differentiates it, so it may read those that are known."""

    def trace(sources: Sequence[Node | None]) -> Body:
        with tracing_body(signature.name) as body:
            inputs = [body.input(x._node.type, x._weak, source) for x, source in zip(leaves, sources)]
            return body.close(signature.function(structure.unflatten(body.standing_for(inputs, leaves))))

    try:
        return trace([None] * len(leaves)), True
    except UnknownValueError:
        pass
    return trace([elementwise.stop_gradient(x._node) for x in leaves]), False


@dataclass
class _Definition:
    signature: Signature
    leaves: Sequence[Tensor]
    structure: TreeDef
    body: Body
    general: bool

    def define(self, key: Hashable | None) -> _Call:
        """Without a `key`, the call holds for the values of these arguments only, and is not repeated."""
        enclosing = _enclosing.get()
        differentiations = sum(trace.differentiates for trace in state.traces.values()) - len(enclosing)
        if len(enclosing) >= max(_LEAST_DEPTH, differentiations):
            call = self._put_off()
        else:
            call = self._traced(key)
            if key is not None and isinstance(call.rule.traced, UnknownValueError):
                return self.define(None)
        if enclosing and key is not None and isinstance(call.rule.traced, Program):
            enclosing[-1].known[key] = call
        return call

    def _new_call(self, environment: Sequence[Node]) -> _Call:
        rule = self.signature.blank_rule(len(self.leaves), len(self.body.captured), len(self.body.weak))
        rule.body_is_general = self.general
        return _Call(self.signature, self.body, rule, list(environment))

    def _traced(self, key: Hashable | None) -> _Call:
        call, start, twins = self._new_call(self.body.captured), next_serial(), {}
        try:
            rule = self._trace_rule(call, key)
            own = [node for node in rule.captured if _stand_in(node, call.environment) is None]
            if own and call.reused:
                # The rule's calls of the function lack the operands that it turned out to need.
                call = self._new_call([*call.environment, *own])
                rule = self._trace_rule(call, key)
                again = [x for x in rule.captured if x not in own and _stand_in(x, self.body.captured) is None]
                twins = _twins(again, [x for x in own if x.serial > start])
            else:
                call.environment += own
            call.rule.reads_own_tensors = any(node.op not in (CAPTURED, constant) for node in own)
            rule = rule._replace(captured=[twins.get(x, x) for x in rule.captured])
            call.rule.traced = self._on_operands(rule, call.environment)
        except Exception as error:
            call.rule.traced = error
        return call

    def _put_off(self) -> _Call:
        call, traces = self._new_call(self.body.captured), state.traces

        def trace() -> Program:
            token = _enclosing.set(())
            try:
                with state.replaced(traces=traces, peeked={}, copies={}):
                    return self._on_operands(self._trace_rule(call, None), call.environment)
            finally:
                _enclosing.reset(token)

        call.rule.traced = trace
        return call

    def _trace_rule(self, call: _Call, key: Hashable | None) -> Body:
        call.known = {} if key is None else {key: call}
        token = _enclosing.set((*_enclosing.get(), call))
        try:
            # Under an outer jax.jit, the constants that a rule makes would be tracers, and new ones each time.
            # An imported rule makes none, and its prints must not run now.
            at_once = nullcontext() if self.signature.imported else jax.ensure_compile_time_eval()
            with at_once, tracing_body(f"the rule of {call.rule}", differentiates=True) as trace:
                return trace.close([Tensor(node) for node in self._apply_rule(trace, with_values=key is None)])
        finally:
            _enclosing.reset(token)
            call.known = {}

    def _apply_rule(self, trace: BodyTrace, with_values: bool) -> Sequence[Node]:
        primals = [trace.input(x._node.type, x._weak, x._node if with_values else None) for x in self.leaves]
        outputs = self.body.unflatten(self.body.program.outputs)
        like, structure = jax.tree.flatten(outputs) if self.signature.backward else (self.leaves, self.structure)
        return self.signature.rule(self.structure.unflatten(primals), structure.unflatten(trace.like(like)), outputs)

    def _on_operands(self, rule: Body, environment: Sequence[Node]) -> Program:
        """The rule as a program of the equation's operands, then the tangents or cotangents."""
        inner = {node: placeholder(node.type) for node in environment}
        inputs = [placeholder(type_) for type_ in rule.program.input_types[: -len(rule.captured) or None]]

        def resolved(node: Node) -> Node:
            if (found := _stand_in(node, environment)) is not None:
                return inner.get(found, found)
            if node.op is constant or _is_concrete(node):
                return node if node.op is constant else literal(node.known)
            raise TypeError(
                f"the rule of {self.signature.name} reads a traced value {node.type} that the function does not, and "
                "calls functions with rules in a way that hides it. Pass that value as an argument"
            )

        with interning(False):
            outputs = rule.program.inline(*inputs, *map(resolved, rule.captured))
        return Program([*inputs[: len(self.leaves)], *inner.values(), *inputs[len(self.leaves) :]], outputs)


def _is_concrete(node: Node) -> bool:
    return node.op is CAPTURED and not isinstance(node.known, jax.core.Tracer) and isinstance(node.dtype, np.dtype)


def _twins(second: Sequence[Node], first: Sequence[Node]) -> dict[Node, Node]:
    """Match the JAX tracers that two runs of one rule computed: they are new objects, made in the same order."""
    later, earlier = (
        sorted((x for x in nodes if isinstance(x.known, jax.core.Tracer)), key=lambda x: x.serial)
        for nodes in (second, first)
    )
    return dict(zip(later, earlier)) if [x.type for x in later] == [x.type for x in earlier] else {}


def _stand_in(node: Node, environment: Sequence[Node]) -> Node | None:
    """The operand with the node's value; or plain zeros, which a linear rule may add where an operand would not do."""
    if node.op is CAPTURED and can_be_literal(node) and not np.any(np.asarray(node.known)):
        return build.zeros(node.type)
    same = lambda other: other is node or (other.op is node.op is CAPTURED and other.known is node.known)
    return next(filter(same, environment), None)
