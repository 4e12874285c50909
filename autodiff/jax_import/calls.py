"""JAX's primitives that hold jaxprs: calls and control flow."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax

from autodiff import numpy as xp
from autodiff.jax_import import effects
from autodiff.jax_import.familiar import counterpart
from autodiff.jax_import.jaxprs import body_of, callee, scan_counts
from autodiff.jax_import.translation import Site, translates
from autodiff.runtime.export import opaque_call
from autodiff.tracing.tensor import Tensor
from autodiff.transforms import control
from prims.ir.program import Program

_HOW_TO_COMPILE = (
    "name inline keep_unused donated_invars compiler_options_kvs ctx_mesh "
    "in_shardings out_shardings in_layouts out_layouts"
)


def _threaded(site: Site, jaxpr: Any, tokens: Sequence[Tensor], arguments: Sequence[Tensor]) -> list[Tensor]:
    """The end of the chain of effects that starts at `tokens`, if there is one, and then the jaxpr's outputs."""
    with effects.chain(tokens) as end:
        results = site.replay(body_of(jaxpr), arguments)
    return [*end, *results]


@translates("jit", "closed_call", "core_call", "eval_jaxpr", ignoring=f"jaxpr call_jaxpr {_HOW_TO_COMPILE}")
def _call(site: Site, *operands: Tensor) -> Any:
    if ours := counterpart(site.equation, operands):
        return ours(*operands)
    body = callee(site.equation)
    return NotImplemented if body is None else site.replay(body, operands)


@translates(opaque_call.name, ignoring="options")
def _own_program(site: Site, *operands: Tensor, program: Program) -> Any:
    """One of our programs, which JAX has differentiated."""
    return list(map(Tensor, program.inline(*[x._node for x in operands])))


@translates("remat2", "checkpoint", ignoring="policy prevent_cse differentiated")
def _checkpoint(site: Site, *operands: Tensor, jaxpr: Any) -> Any:
    tokens = effects.needed_by(site.equation)
    return effects.resume(control.checkpoint(partial(_threaded, site, jaxpr))(tokens, operands), len(tokens))


@translates("remat_opt", ignoring="fun_jaxpr_thunk num_consts num_res")
def _saving(site: Site, *operands: Tensor, fwd_jaxpr: Any) -> Any:
    """The first half of a `custom_vjp` rule with `optimize_remat`."""
    return site.replay(body_of(fwd_jaxpr), operands)


@translates("cond")
def _switch(
    site: Site, which: Tensor, *operands: Tensor, branches: Sequence[Any], branches_platforms: Any = None
) -> Any:
    if platforms := branches_platforms:
        # `lax.platform_dependent`: one function, written for several devices. `None` is the branch for any.
        here = {"gpu": "cuda"}.get(jax.default_backend(), jax.default_backend())
        fitting = [branch for branch, names in zip(branches, platforms) if names is None or here in names]
        return site.replay(body_of(fitting[0]), operands) if fitting else NotImplemented
    tokens = effects.needed_by(site.equation)
    results = control.switch(which, [partial(_threaded, site, branch) for branch in branches], tokens, list(operands))
    return effects.resume(results, len(tokens))


@translates("scan", ignoring="unroll num_consts num_carry ft_in ft_out")
def _scan(site: Site, *operands: Tensor, jaxpr: Any, length: int, reverse: bool) -> Any:
    (fixed, carried), tokens = scan_counts(site.equation), effects.needed_by(site.equation)
    count = len(tokens)

    def step(carry: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = _threaded(site, jaxpr, carry[:count], [*operands[:fixed], *carry[count:], *row])
        return results[: count + carried], results[count + carried :]

    rest = list(operands[fixed:])
    carry, stacked = control.scan(step, [*tokens, *rest[:carried]], rest[carried:], length=length, reverse=reverse)
    return effects.resume([*carry, *stacked], count)


@translates("while")
def _while(
    site: Site, *operands: Tensor, cond_nconsts: int, body_nconsts: int, cond_jaxpr: Any, body_jaxpr: Any
) -> Any:
    of_test, rest = operands[:cond_nconsts], operands[cond_nconsts:]
    of_step, start = rest[:body_nconsts], rest[body_nconsts:]
    tokens = effects.needed_by(site.equation)
    count = len(tokens)

    def test(carry: list[Tensor]) -> Tensor:
        return effects.tied(lambda: site.replay(body_of(cond_jaxpr), [*of_test, *carry[count:]]))[0]

    def step(carry: list[Tensor]) -> list[Tensor]:
        updated = _threaded(site, body_jaxpr, carry[:count], [*of_step, *carry[count:]])
        # Under jax.vmap each row has its own test, and a row that has finished keeps its value.
        if body_of(cond_jaxpr).jaxpr.outvars[0].aval.shape:
            going = test(carry)
            flags = [going.reshape(going.shape + (1,) * (x.ndim - going.ndim)) for x in start]
            return [*updated[:count], *map(xp.where, flags, updated[count:], carry[count:])]
        return updated

    return effects.resume(control.while_loop(lambda carry: test(carry).any(), step, [*tokens, *start]), count)
