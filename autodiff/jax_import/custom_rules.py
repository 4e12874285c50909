"""JAX's `custom_jvp` and `custom_vjp` as ours. A rule is imported when a derivative first needs it."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import jax

from autodiff import numpy as xp
from autodiff.extending.decorators import custom_jvp, custom_vjp
from autodiff.jax_import import jaxprs
from autodiff.jax_import.exact import on_tangents
from autodiff.jax_import.familiar import counterpart
from autodiff.jax_import.jaxprs import Body, body_of, type_of
from autodiff.jax_import.translation import Site, may_be_active, translates, zeros
from autodiff.numpy.declare import General, pointwise
from autodiff.tracing.tensor import Tensor
from prims.ir.types import BOOL, ArrayType, is_float

Tensors = Sequence[Tensor]


def _refuse_closure(line: str) -> Any:
    raise NotImplementedError(
        f"from_jax: the function with a custom rule at {line} closes over a traced value, which its rule cannot "
        "account for. Make that value an argument of the function"
    )


def _guard_jvp(_: Tensors, tangents: Sequence[Tensor | None], *, line: str) -> Any:
    return tangents[0] if tangents[1] is None else _refuse_closure(line)


_guard = pointwise("closure_guard", lambda result, _, *, line: result, General(_guard_jvp))


def _guarded(site: Site, results: Tensors, closed_over: Tensors) -> Tensors:
    """A rule would drop the derivatives of what its function closed over, so the results refuse to have any."""
    totals = [x.sum() for x in closed_over if is_float(x.dtype)]

    def guard(y: Tensor) -> Tensor:
        witness = xp.full_like(y, sum(total.astype(y.dtype) for total in totals))
        return Tensor(_guard(y._node, witness._node, line=site.line))

    return [guard(y) if totals and is_float(y.dtype) else y for y in results]


def _replay_rule(site: Site, rule: Body, arguments: Tensors) -> list[Tensor]:
    if any(isinstance(value, jax.core.Tracer) for value in rule.constants):
        _refuse_closure(site.line)
    with on_tangents(True):
        return site.replay(rule, arguments)


def _with_zeros(present: Iterable[Tensor], missing: Sequence[bool], variables: Sequence[Any]) -> list[Any]:
    """One tangent or cotangent for each variable; `None` for those that are no floats."""
    given = iter(present)
    full = [zeros(type_of(var)) if flag else next(given) for var, flag in zip(variables, missing, strict=True)]
    # JAX lets a backward rule answer in another float dtype.
    return [x.astype(var.aval.dtype) if is_float(var.aval.dtype) else None for x, var in zip(full, variables)]


def _named_function(site: Site, body: Body) -> Any:
    def function(*inputs: Tensor) -> list[Tensor]:
        with on_tangents(False):
            return site.replay(body, inputs)

    function.__name__ = body.jaxpr.debug_info.func_name
    return function


@translates("custom_jvp_call", ignoring="jvp_jaxpr_fun")
def _custom_jvp(site: Site, *operands: Tensor, call_jaxpr: Any, num_consts: int, symbolic_zeros: bool) -> Any:
    if ours := counterpart(site.equation, operands):
        return ours(*operands)
    if jaxprs.has_rule_of_jax(site.equation, "_logsumexp_impl_jvp"):
        # That rule is the derivative of the body, except that it loses the one in a weight of zero.
        return site.replay(body_of(call_jaxpr), operands)
    inputs, outputs = site.equation.invars[num_consts:], site.equation.outvars
    active = [may_be_active(x) or not symbolic_zeros for x in operands[num_consts:]]

    def rule(primals: Tensors, tangents: Tensors) -> tuple[list[Tensor], list[Any]]:
        body, missing = jaxprs.forward_rule(site.equation, active)
        given = [
            t if is_float(var.aval.dtype) else zeros(ArrayType(var.aval.shape, BOOL))
            for t, var in compress(zip(tangents[num_consts:], inputs), active)
        ]
        results = _replay_rule(site, body, [*primals[num_consts:], *given])
        return results[: len(outputs)], _with_zeros(results[len(outputs) :], missing, outputs)

    function = custom_jvp(_named_function(site, body_of(call_jaxpr)))
    function.defjvp(rule)
    function.source = jaxprs.rule_source(site.equation) or site.line
    return _guarded(site, function(*operands), operands[:num_consts])


@translates("custom_vjp_call", ignoring="fwd_jaxpr_thunk bwd out_trees")
def _custom_vjp(site: Site, *operands: Tensor, call_jaxpr: Any, num_consts: int, symbolic_zeros: bool) -> Any:
    inputs, outputs = site.equation.invars, site.equation.outvars
    active = [may_be_active(x) if symbolic_zeros else is_float(x.dtype) for x in operands[num_consts:]]

    def forward(*primals: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        body, sources = jaxprs.saving_rule(site.equation, active)
        results = iter(_replay_rule(site, body, primals[num_consts:]))
        residuals = [next(results) if at is None else primals[at] for at in sources]
        return list(results), residuals

    def backward(residuals: Tensors, cotangents: Tensors) -> tuple[Any, ...]:
        given = [cotangent for cotangent, var in zip(cotangents, outputs) if is_float(var.aval.dtype)]
        body, missing = jaxprs.backward_rule(site.equation, residuals, given)
        pulled = _replay_rule(site, body, [*residuals, *given])
        return (*[None] * num_consts, *_with_zeros(pulled, missing, inputs[num_consts:]))

    function = custom_vjp(_named_function(site, body_of(call_jaxpr)))
    function.defvjp(forward, backward)
    function.source = jaxprs.rule_source(site.equation) or site.line
    return _guarded(site, function(*operands), operands[:num_consts])
