"""Functions of JAX's that have a more accurate or cheaper counterpart here.

A name only suggests a candidate. It is confirmed by tracing JAX's own function and comparing source, body and rules.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import zip_longest
from typing import Any

import jax
import jax.numpy as jnp

from autodiff import numpy as xp
from autodiff.jax_import import jaxprs
from autodiff.jax_import.jaxprs import Equation, type_of
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import placeholder
from prims.ir.types import ArrayType, is_float

Function = Callable[..., Any]

# The name in a jaxpr: JAX's function, and ours.
_COUNTERPARTS: dict[str, tuple[Function, Function]] = {
    "relu": (jax.nn.relu, xp.relu),
    "softplus": (jax.nn.softplus, xp.softplus),
    "log_sigmoid": (jax.nn.log_sigmoid, xp.log_sigmoid),
    "silu": (jax.nn.silu, xp.silu),
    "mish": (jax.nn.mish, xp.mish),
    "logaddexp": (jnp.logaddexp, xp.logaddexp),
    "sinc": (jnp.sinc, xp.sinc),
    "solve": (jnp.linalg.solve, xp.linalg.solve),
    "inv": (jnp.linalg.inv, xp.linalg.inv),
    "det": (jnp.linalg.det, xp.linalg.det),
    "slogdet": (jnp.linalg.slogdet, xp.linalg.slogdet),
    "_softmax": (jax.nn.softmax, xp.softmax),
    "_logsumexp_impl": (jax.nn.logsumexp, xp.logsumexp),
}


def _options(name: str, rank: int) -> list[dict[str, Any]]:
    if name == "_softmax":
        return [{"axis": axis} for axis in range(rank)]
    if name == "_logsumexp_impl":
        return [{"axis": axis, "keepdims": keep} for axis in (*range(rank), None) for keep in (False, True)]
    return [{}]


def _description(equation: Equation) -> Iterator[str]:
    """The source and text of a call's body, and then that of each rule in it. A rule is traced only if it is read."""
    if (body := jaxprs.callee(equation)) is not None:
        yield f"{equation.primitive.name} {body.jaxpr.debug_info.func_src_info} {body.jaxpr} {list(body.constants)}"
        if equation.primitive.name == "custom_jvp_call":
            rule, zeros = jaxprs.forward_rule(equation, [True] * (len(equation.invars) - equation.params["num_consts"]))
            yield f"{rule.jaxpr} {list(rule.constants)} {zeros}"
        for inner in body.jaxpr.eqns:
            yield from _description(inner)


@lru_cache(maxsize=256)
def _candidates(
    name: str, operands: tuple[tuple[ArrayType, bool], ...], _x64: bool
) -> list[tuple[list[str], Function]]:
    theirs, ours = _COUNTERPARTS[name]
    like = [Tensor(placeholder(type_), weak) for type_, weak in operands]
    found: list[tuple[list[str], Function]] = []
    for options in _options(name, like[0].ndim):
        try:
            jaxpr = jaxprs.trace(partial(theirs, **options), like).jaxpr
        except (TypeError, ValueError):
            # JAX's function does not take these operands, so the call is to a namesake.
            continue
        if len(jaxpr.eqns) == 1 and list(jaxpr.eqns[0].invars) == list(jaxpr.invars):
            found.append((list(_description(jaxpr.eqns[0])), partial(ours, **options)))
    return found


def counterpart(equation: Equation, operands: Sequence[Tensor]) -> Function | None:
    """Our function for the one that an equation calls, if that is known to be JAX's own."""
    body = jaxprs.callee(equation)
    name = body and equation.params.get("name", body.jaxpr.debug_info.func_name)
    if name not in _COUNTERPARTS or not operands or not all(is_float(x.dtype) and x.size for x in operands):
        return None
    types = tuple((type_of(var), var.aval.weak_type) for var in equation.invars)
    for description, ours in _candidates(name, types, jax.enable_x64.value):
        if all(a == b for a, b in zip_longest(description, _description(equation))):
            return ours
    return None
