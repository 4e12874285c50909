"""A primitive of JAX's that has no counterpart here lends its own first-order rules.

A rule is traced for the one equation, when a derivative first asks for it, and imported like any other jaxpr. So it
holds at every order.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress
from typing import Any

# By name, since `autodiff.jax.install` replaces the attributes of the module.
from jax import jvp, linear_transpose, vjp

from autodiff.derivatives.cotangents import Cotangents, selected, unmasked
from autodiff.derivatives.custom import CustomRule, custom_call, is_transposing, note_lent, transposed
from autodiff.derivatives.linearity import LinearMap
from autodiff.derivatives.rule import Tangents
from autodiff.jax_import import jaxprs
from autodiff.jax_import.exact import ldexp, on_tangents
from autodiff.jax_import.on_demand import import_rule, trace_closed
from autodiff.jax_import.opaque import Foreign, foreign_call
from autodiff.jax_import.translation import LENDING, Site, may_be_active, translates
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node, topological
from prims.ir.operators import x64_enabled
from prims.ir.program import Program
from prims.ir.types import is_float

Tensors = Sequence[Tensor]
Flags = tuple[bool, ...]
# (function, its arguments, tangents or cotangents) -> cotangents or tangents
Mode = Callable[[Callable[..., Any], list[Any], list[Any]], Any]


def _merged(flags: Iterable[bool], chosen: Iterable[Any], others: Iterable[Any]) -> list[Any]:
    """`others`, with one of `chosen` wherever a flag is set."""
    remaining = iter(chosen)
    return [next(remaining) if flag else other for flag, other in zip(flags, others, strict=True)]


def _forward(function: Callable[..., Any], free: list[Any], tangents: list[Any]) -> Any:
    return jvp(function, free, tangents)[1]


def _backward(function: Callable[..., Any], free: list[Any], cotangents: list[Any]) -> Any:
    return vjp(function, *free)[1](cotangents)


def _transpose(function: Callable[..., Any], free: list[Any], cotangents: list[Any]) -> Any:
    return linear_transpose(function, *free)(cotangents)


class _OnlyInReverse(NotImplementedError):
    """JAX's forward rule holds an equation that cannot run, and is there to be transposed."""


@dataclass(frozen=True)
class _Lent(CustomRule):
    call: Foreign
    imitated: str | None
    site: Site = field(compare=False)

    @property
    def is_imported(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"lent_{self.call}"

    @property
    def _floats(self) -> Flags:
        return tuple(is_float(y.dtype) for y in self.call.results)

    def _apply(self, mode: Mode, node: Node, active: Flags, results: Flags, given: Tangents) -> Tangents:
        note_lent(str(self.call))
        program, nonzero = _imported(self, mode, active, results, x64_enabled())
        found = [y if flag else None for y, flag in zip(program.inline(*node.inputs, *filter(None, given)), nonzero)]
        places = results if mode is _forward else active
        return _merged(places, found, [None] * len(places))

    def _succeeds(self, mode: Mode, active: Sequence[bool], results: Flags) -> bool:
        """For questions that have a safe answer without the rule, which may never be needed."""
        with suppress(Exception):
            return bool(_imported(self, mode, tuple(active), results, x64_enabled()))
        return False

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        active = tuple(t is not None for t in tangents)
        with suppress(_OnlyInReverse):
            return self._apply(_forward, node, active, self._floats, tangents)
        backward = LinearMap(_imported(self, _backward, active, self._floats, x64_enabled())[0], sum(self._floats))
        if backward.fault:
            raise TypeError(
                f"forward mode cannot pass {self.call.description}: its backward rule is not linear in the "
                f"cotangents, since it {backward.fault}. Use reverse mode alone"
            )
        linear = lambda slots: self._apply(_backward, node, active, self._floats, slots)
        return selected(transposed(linear, node.results, unmasked(tangents), self._floats))

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        given = tuple(g is not None for g in cotangents)
        if is_transposing():
            # The gradient of a linear map is its transpose too, and JAX finds that for more kinds of equation.
            mode = _transpose if self._succeeds(_transpose, wanted, given) else _backward
        elif self.transposes_its_tangents(wanted):
            return super().cotangents(node, cotangents, wanted)
        else:
            mode = _backward
        return unmasked(self._apply(mode, node, tuple(wanted), given, selected(cotangents)))

    def transposes_its_tangents(self, wanted: Sequence[bool]) -> bool:
        """That way masks pass. But the rule of an equation with bodies may compute values and tangents in one."""
        return not jaxprs.holds_jaxprs(self.call.equation) and self._succeeds(_forward, wanted, self._floats)

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        if sum(self._floats) == 1 or not self._succeeds(_forward, active, self._floats):
            return self._floats
        _, nonzero = _imported(self, _forward, tuple(active), self._floats, x64_enabled())
        return _merged(self._floats, nonzero, self._floats)

    def is_linear_in(self, operands: Sequence[bool]) -> bool:
        return self._succeeds(_transpose, operands, self._floats)

    def commutes(self, node: Node) -> bool:
        """JAX's own rules are true derivatives. Those of a user's primitive need not be."""
        return jaxprs.has_own_jvp(self.call.equation)


@lru_cache(maxsize=512)
def _imported(rule: _Lent, mode: Mode, active: Flags, results: Flags, _x64: bool) -> tuple[Program, list[bool]]:
    """(operands, tangents of the `active` ones) -> tangents of the `results`, or the reverse; and which are not 0."""
    call, count = rule.call, len(active)

    def in_jax(*arrays: Any) -> Any:
        primals = arrays[:count]
        function = lambda *free: list(compress(jaxprs.bind(call.equation, *_merged(active, free, primals)), results))
        return mode(function, list(compress(primals, active)), list(arrays[count:]))

    def replayed(arguments: Tensors) -> Tensors:
        try:
            body = jaxprs.trace(in_jax, arguments, in_rule=True)
        except NotImplementedError as error:
            kind = _OnlyInReverse if mode is _forward else NotImplementedError
            raise kind(
                f"from_jax: a derivative reaches JAX's primitive {call.description}, and JAX has no rule for it "
                f"either ({error}). Give that step a jax.custom_jvp, or apply lax.stop_gradient to its operands"
            ) from error
        if mode is _forward and jaxprs.can_only_be_transposed(body.jaxpr):
            raise _OnlyInReverse
        with on_tangents(True):
            return rule.site.replay(body, arguments)

    linear = compress(call.operands, active) if mode is _forward else compress(call.results, results)
    program = import_rule(rule.site.line, [*call.operands, *linear], replayed)
    given = set(program.inputs[count:])
    return program, [not given.isdisjoint(topological([y])) for y in program.outputs]


def _lend(site: Site, value: Callable[[Tensors], Tensors], operands: Tensors) -> Tensors:
    if not any(is_float(var.aval.dtype) for var in site.equation.outvars) or not any(map(may_be_active, operands)):
        return value(operands)
    with on_tangents(False):
        body = trace_closed(site.line, [x._node.type for x in operands], value)
    rule = _Lent(foreign_call(site.equation, site.description), site.imitated, site)
    return list(map(Tensor, custom_call("lent").bind([x._node for x in operands], {"body": body, "rule": rule})))


@translates(LENDING)
def _with_lent_rule(site: Site, *operands: Tensor) -> Tensors:
    return _lend(site, site.run_in_jax, operands)


@translates("call_hi_primitive")
def _high_level(site: Site, *operands: Tensor, _prim: Any) -> Tensors:
    """Its expansion gives the value only: that of a root is the solver's loop, which is not to be differentiated."""
    if type(_prim).__name__ == "Ldexp" and type(_prim).__module__.startswith("jax."):
        return [ldexp(*operands)]
    body = jaxprs.expansion(site.equation, operands)
    return _lend(site, lambda inputs: site.replay(body, inputs), operands)
