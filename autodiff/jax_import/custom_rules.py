"""JAX's `custom_jvp` and `custom_vjp` as equations that carry a rule."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import jax

from autodiff import numpy as xp
from autodiff.derivatives.custom import custom_call
from autodiff.extending.calls import Signature, call_with_rule
from autodiff.extending.imported_rules import Flags, RuleByActivity
from autodiff.jax_import import effects, jaxprs, scopes
from autodiff.jax_import.exact import on_tangents
from autodiff.jax_import.familiar import counterpart
from autodiff.jax_import.jaxprs import Body, body_of, type_of
from autodiff.jax_import.on_demand import trace_closed, under_a_rule
from autodiff.jax_import.translation import Site, may_be_active, translates, zeros
from autodiff.numpy.declare import General, pointwise
from autodiff.tracing.bodies import trace_body
from autodiff.tracing.promotion import apply_pointwise, as_tensor
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import PICK
from prims.ir.options import setting
from prims.ir.program import Program
from prims.ir.types import BOOL, ArrayType, has_tangent
from prims.primitives.constants import literal
from prims.primitives.control import uncompress
from prims.primitives.elementwise import stop_gradient

Tensors = Sequence[Tensor]
_NOTHING = ArrayType((), BOOL)


def _refuse_closure(line: str) -> Any:
    raise NotImplementedError(
        f"from_jax: the function with a custom rule at {line} closes over a traced value, which its rule cannot "
        "account for. Make that value an argument of the function"
    )


def _guard_jvp(_: Tensors, tangents: Sequence[Tensor | None], *, line: str) -> Any:
    return tangents[0] if tangents[1] is None else _refuse_closure(line)


_guard = pointwise("closure_guard", lambda result, _, *, line: result, General(_guard_jvp), takes_complex=True)


def _guarded(site: Site, results: Tensors, closed_over: Tensors) -> Tensors:
    """A rule would drop the derivatives of what its function closed over, so the results refuse to have any."""
    totals = [x.sum().real for x in closed_over if has_tangent(x.dtype)]

    def guard(y: Tensor) -> Tensor:
        witness = xp.full_like(y, sum(total.astype(y.dtype) for total in totals))
        return Tensor(_guard(y._node, witness._node, line=site.line))

    return [guard(y) if totals and has_tangent(y.dtype) else y for y in results]


def _with_zeros(present: Iterable[Tensor], missing: Sequence[bool], variables: Sequence[Any]) -> list[Tensor]:
    """One tangent or cotangent for each variable."""

    def filled(x: Tensor | None, type_: ArrayType) -> Tensor:
        if not has_tangent(type_.dtype):
            return zeros(_NOTHING)
        # JAX lets a backward rule answer in another float dtype.
        return zeros(type_) if x is None else x.astype(type_.dtype)

    found = uncompress(present, [not flag for flag in missing])
    return [filled(x, type_of(var)) for x, var in zip(found, variables, strict=True)]


def _needing(tangent: Tensor, value: Tensor) -> Any:
    """The tangent times a one that no compiler knows before it has the value."""
    return tangent * (~((value > 1) & (value < 0))).astype(tangent.dtype)


@dataclass
class _Call:
    """The first operands are the values that the function `closed` over. With effects, its last result is a token."""

    site: Site
    closed: Tensors
    scope: scopes.Scope
    backward: bool

    @property
    def body(self) -> Body:
        return body_of(self.site.equation.params["call_jaxpr"])

    @property
    def name(self) -> str:
        return str(self.body.jaxpr.debug_info.func_name)

    @property
    def source(self) -> str:
        return jaxprs.rule_source(self.site.equation) or self.site.line

    @property
    def may_restate(self) -> bool:
        """Under `from_jax` a rule holds at every order. But a library's loop has no forward mode but its rule's."""
        if self.site.imitated is None:
            return self.backward and self.site.equation.params["symbolic_zeros"]
        # A forward rule of JAX's own, or of ours, is the true derivative of the value that it returns.
        return self.backward or not jaxprs.has_trusted_rule(self.site.equation)

    @property
    def _tokens(self) -> list[Tensor]:
        return [Tensor(literal(True))] if self.site.equation.effects else []

    def function(self, inputs: Tensors) -> list[Tensor]:
        with on_tangents(False), setting(under_a_rule, True), effects.chain(self._tokens) as tokens:
            return [*self.site.replay(self.body, inputs), *tokens]

    def rule(self, primals: Tensors, linear: Tensors, active: Flags, given: Flags) -> list[Tensor]:
        """The derivatives, and then the rule's values unless they are the function's."""
        with on_tangents(True), setting(under_a_rule, False), scopes.within(self.scope), effects.chain() as tokens:
            apply = self._backward if self.backward else self._forward
            derivatives, values = apply(primals, linear, active[len(self.closed) :], given)
        restated = [*values, *self._tokens] if self.may_restate and not self._is_called_again(primals, values) else []
        return [*effects.after(tokens, derivatives), *restated]

    def _forward(self, primals: Tensors, tangents: Tensors, active: Flags, _: Flags) -> tuple[Tensors, Tensors]:
        equation, count = self.site.equation, len(self.closed)
        body, missing = jaxprs.forward_rule(equation, active)
        given = compress(tangents[count:], active)
        moving = [t if has_tangent(t.dtype) else zeros(ArrayType(t.shape, BOOL)) for t in given]
        results = self._replay(body, primals, [*primals[count:], *moving])
        values, pushed = results[: len(missing)], results[len(missing) :]
        derivatives = _with_zeros(pushed, missing, equation.outvars)
        if {t._node for t in pushed} <= {t._node for t in moving} and jaxprs.applies(body.jaxpr, "pure_callback"):
            # A runtime check: the identity, unless it raises. No derivative is to be had without it.
            checked = self.function([apply_pointwise(stop_gradient, x) if has_tangent(x.dtype) else x for x in primals])
            derivatives = [_needing(t, y) if has_tangent(y.dtype) else t for t, y in zip(derivatives, checked)]
        return [*derivatives, *[zeros(_NOTHING) for _ in self._tokens]], values

    def _backward(self, primals: Tensors, cotangents: Tensors, active: Flags, given: Flags) -> tuple[Tensors, Tensors]:
        equation, count = self.site.equation, len(self.closed)
        rule = jaxprs.backward_rule(equation, active, given[: len(equation.outvars)])
        results = iter(self._replay(rule.saving, primals, primals[count:]))
        residuals = [next(results) if at is None else primals[at] for at in rule.sources]
        pulled = self._replay(rule.pulling, primals, [*residuals, *compress(cotangents, given)])
        return _with_zeros(pulled, [*[True] * count, *rule.zeros], equation.invars), list(results)

    def _replay(self, rule: Body, primals: Tensors, arguments: Tensors) -> list[Tensor]:
        own = {outer._node: inner for outer, inner in zip(self.closed, primals)}
        tracers = {}
        for tracer in (x for x in rule.constants if isinstance(x, jax.core.Tracer)):
            if (x := scopes.find(tracer)) is None:
                x = as_tensor(tracer) if jaxprs.is_live(tracer) else _refuse_closure(self.site.line)
            tracers[id(tracer)] = own.get(x._node, x)
        constants = [tracers.get(id(x), x) for x in rule.constants]
        return self.site.replay(Body(rule.jaxpr, constants), arguments, tracers)

    def _is_called_again(self, primals: Tensors, values: Tensors) -> bool:
        arguments = {x._node for x in primals[len(self.closed) :]}

        def is_result(index: int, y: Tensor) -> bool:
            if y._node.op is not PICK or y._node.params["index"] != index:
                return False
            rule, inputs = y._node.inputs[0].params.get("rule"), y._node.inputs[0].inputs
            return rule is not None and (str(rule), rule.source) == (self.name, self.source) and arguments <= {*inputs}

        return all(is_result(index, y) for index, y in enumerate(values) if has_tangent(y.dtype))


def _signature(call: _Call, floats: Flags, given: Flags) -> Signature:
    # A rule without symbolic zeros is given a tangent even for an integer.
    active = floats if call.backward or call.site.equation.params["symbolic_zeros"] else (True,) * len(floats)
    rule = lambda primals, linear, _: [y._node for y in call.rule(primals, linear, active, given)]
    op = custom_call("custom_vjp", True) if call.backward else custom_call("custom_jvp")
    return Signature(op, call.name, object(), call.function, rule, call.backward, source=call.source, imported=True)


def _by_activity(call: _Call, signature: Signature, operands: Tensors) -> list[Tensor]:
    body = trace_body(call.name, lambda *inputs: call.function(inputs), operands, jax.tree.structure(tuple(operands)))
    nodes, count = [*[x._node for x in operands], *body.captured], len(operands)
    types = body.program.input_types
    linear = body.program.output_types if call.backward else types[:count]

    def trace(active: Flags, given: Flags) -> Program:
        rule = lambda inputs: call.rule(inputs[:count], inputs[len(types) :], active[:count], given)
        return trace_closed(call.site.line, [*types, *linear], rule)

    blank = signature.blank_rule(count, len(body.captured), len(body.weak))
    rule = RuleByActivity(blank, trace, (jaxprs.rule_origin(call.site.equation), call.site.imitated), call.may_restate)
    return list(map(Tensor, signature.op.bind(nodes, {"body": body.program, "rule": rule})))


def _with_rule(site: Site, operands: Tensors, num_consts: int, symbolic_zeros: bool, backward: bool) -> Tensors:
    floats = tuple(has_tangent(x.dtype) for x in operands)
    given = tuple(has_tangent(var.aval.dtype) for var in site.equation.outvars)
    late = symbolic_zeros and (sum(floats[num_consts:]) > 1 or (backward and sum(given) > 1))
    # A rule that is traced late can read only what its function does.
    call = _Call(site, operands[:num_consts], scopes.NONE if late and not num_consts else scopes.current(), backward)
    if under_a_rule.get() or not any(given) or not any(map(may_be_active, operands)):
        return site.replay(call.body, operands)
    signature = _signature(call, floats, given)
    if late:
        results = _by_activity(call, signature, operands)
    else:
        results = call_with_rule(signature, operands, jax.tree.structure(tuple(operands)))
    if site.equation.effects:
        effects.join(results.pop())
    return _guarded(site, results, call.closed)


@translates("custom_jvp_call", ignoring="jvp_jaxpr_fun")
def _custom_jvp(site: Site, *operands: Tensor, call_jaxpr: Any, num_consts: int, symbolic_zeros: bool) -> Any:
    if ours := counterpart(site.equation, operands):
        return ours(*operands)
    if jaxprs.has_rule_of_jax(site.equation, "_logsumexp_impl_jvp"):
        # That rule is the derivative of the body, except that it loses the one in a weight of zero.
        return site.replay(body_of(call_jaxpr), operands)
    return _with_rule(site, operands, num_consts, symbolic_zeros, backward=False)


@translates("custom_vjp_call", ignoring="call_jaxpr fwd_jaxpr_thunk bwd out_trees")
def _custom_vjp(site: Site, *operands: Tensor, num_consts: int, symbolic_zeros: bool) -> Any:
    return _with_rule(site, operands, num_consts, symbolic_zeros, backward=True)
