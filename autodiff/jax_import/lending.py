"""JAX's primitives that have no counterpart here, and lend their own first-order rule.

The rule is traced for the one equation and imported as a custom rule, so it holds at every order.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

from autodiff.derivatives.custom import LENT
from autodiff.extending.decorators import custom_jvp, custom_vjp
from autodiff.jax_import import jaxprs
from autodiff.jax_import.exact import ldexp, on_tangents
from autodiff.jax_import.jaxprs import Body
from autodiff.jax_import.translation import LENDING, Site, may_be_active, translates
from autodiff.tracing.tensor import Tensor
from prims.ir.types import is_float

Tensors = Sequence[Tensor]


def _merged(flags: Sequence[bool], chosen: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """`others`, with one of `chosen` wherever a flag is set."""
    remaining = iter(chosen)
    return [next(remaining) if flag else other for flag, other in zip(flags, others, strict=True)]


def _can_only_be_transposed(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name in ("call_hi_primitive_linearized", "custom_lin")
        or any(map(_can_only_be_transposed, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _lent(site: Site, value: Callable[[Tensors], Tensors], operands: Tensors) -> Tensors:
    active, floats = list(map(may_be_active, operands)), [is_float(var.aval.dtype) for var in site.equation.outvars]
    if not any(active) or not any(floats):
        return value(operands)
    count = len(operands)

    def differentiable(primals: Sequence[Any]) -> tuple[Callable[..., Any], list[Any]]:
        bound = lambda *free: list(compress(jaxprs.bind(site.equation, *_merged(active, free, primals)), floats))
        return bound, list(compress(primals, active))

    def push_forward(*arrays: Any) -> Any:
        return jax.jvp(*differentiable(arrays[:count]), list(arrays[count:]))[1]

    def pull_back(*arrays: Any) -> Any:
        bound, free = differentiable(arrays[:count])
        return jax.vjp(bound, *free)[1](list(arrays[count:]))

    def replayed(rule: Body, arguments: Tensors, flags: Sequence[bool]) -> list[Any]:
        with on_tangents(True):
            return _merged(flags, site.replay(rule, arguments), [None] * len(flags))

    def function(*inputs: Tensor) -> list[Tensor]:
        with on_tangents(False):
            return list(value(inputs))

    def backward(primals: Tensors, cotangents: Tensors) -> tuple[Any, ...]:
        arguments = [*primals, *compress(cotangents, floats)]
        try:
            return tuple(replayed(jaxprs.trace(pull_back, arguments), arguments, active))
        except NotImplementedError as error:
            raise NotImplementedError(
                f"from_jax: a derivative reaches JAX's primitive {site.name}, at {site.line}, and JAX's own rule fails "
                f"({error}). Give that step a jax.custom_jvp, or apply lax.stop_gradient to its operands"
            ) from error

    function.__name__ = LENT + site.name
    try:
        forward = jaxprs.trace(push_forward, [*operands, *compress(operands, active)])
    except Exception:
        # A missing rule matters only once a derivative is taken, and then `backward` reports it.
        forward = None
    if forward is None or _can_only_be_transposed(forward.jaxpr):
        in_reverse = custom_vjp(function)
        in_reverse.defvjp(lambda *primals: (in_reverse(*primals), primals), backward)
        return list(in_reverse(*operands))
    in_both = custom_jvp(function)
    in_both.defjvp(lambda xs, dxs: (function(*xs), replayed(forward, [*xs, *compress(dxs, active)], floats)))
    return list(in_both(*operands))


@translates(LENDING, "erf_inv", "bessel_i0e", "bessel_i1e", "exp2m1", "log2p1")
@translates("sinpi", "cospi", "tanpi", "asinpi", "acospi", "atanpi", "atan2pi")
def _with_lent_rule(site: Site, *operands: Tensor) -> Tensors:
    return _lent(site, site.run_in_jax, operands)


@translates("call_hi_primitive")
def _high_level(site: Site, *operands: Tensor, _prim: Any) -> Tensors:
    """Its expansion gives the value only: that of a root is the solver's loop, which is not to be differentiated."""
    if type(_prim).__name__ == "Ldexp" and type(_prim).__module__.startswith("jax."):
        return [ldexp(*operands)]
    body = jaxprs.expansion(site.equation, operands)
    return _lent(site, lambda inputs: site.replay(body, inputs), operands)
