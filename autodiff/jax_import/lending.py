"""A primitive of JAX's that has no counterpart here lends its own first-order rules.

A rule is traced for the one equation, when a derivative first asks for it, and imported like any other jaxpr. So it
holds at every order.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any

# By name, since `autodiff.jax.install` replaces the attributes of the module.
from jax import jvp, linear_transpose, vjp

from autodiff.derivatives.cotangents import Cotangents, selected, unmasked
from autodiff.derivatives.custom import CustomRule, custom_call, is_as_written, is_transposing, note_lent, transposed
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
from prims.ir.types import has_tangent
from prims.primitives.control import uncompress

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


@dataclass
class _Imported:
    """The program takes the operands and `count` derivatives, and gives one for each of the `places`."""

    program: Program
    count: int
    places: Flags

    @cached_property
    def nonzero(self) -> list[bool]:
        """For each place, whether what is given reaches it."""
        given = set(self.program.inputs[-self.count :])
        reached = [not given.isdisjoint(topological([y])) for y in self.program.outputs]
        return _merged(self.places, reached, self.places)

    @cached_property
    def linear(self) -> LinearMap:
        return LinearMap(self.program, self.count)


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
        return tuple(has_tangent(y.dtype) for y in self.call.results)

    def _rule(self, mode: Mode, active: Sequence[Any], results: Flags) -> _Imported:
        return _imported(self, mode, tuple(map(bool, active)), results, x64_enabled())

    def _rule_if_any(self, mode: Mode, active: Sequence[Any], results: Flags) -> _Imported | None:
        """For questions that have a safe answer without the rule, which may never be needed."""
        with suppress(Exception):
            return self._rule(mode, active, results)
        return None

    def _apply(self, rule: _Imported, node: Node, given: Tangents) -> Tangents:
        note_lent(str(self.call))
        found = rule.program.inline(*node.inputs, *filter(None, given))
        return uncompress(compress(found, compress(rule.nonzero, rule.places)), rule.nonzero)

    def _require_linear(self, rule: _Imported, which: str, mode: str) -> None:
        if rule.linear.fault:
            raise TypeError(
                f"the {which} rule of {self.call.description} is not linear, since it {rule.linear.fault}. It serves "
                f"{mode} mode alone"
            )

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        try:
            forward = self._rule(_forward, tangents, self._floats)
        except _OnlyInReverse:
            backward = self._rule(_backward, tangents, self._floats)
            self._require_linear(backward, "backward", "reverse")
            linear = lambda slots: self._apply(backward, node, slots)
            return selected(transposed(linear, node.results, unmasked(tangents), self._floats))
        if not (is_as_written() or is_transposing() or self.commutes(node)):
            self._require_linear(forward, "jvp", "forward")
        return self._apply(forward, node, tangents)

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        given = tuple(g is not None for g in cotangents)
        if not is_transposing() and self.transposes_its_tangents(wanted):
            return super().cotangents(node, cotangents, wanted)
        # The gradient of a linear map is its transpose too, and JAX finds that for more kinds of equation.
        rule = self._rule_if_any(_transpose, wanted, given) if is_transposing() else None
        return unmasked(self._apply(rule or self._rule(_backward, wanted, given), node, selected(cotangents)))

    def transposes_its_tangents(self, wanted: Sequence[bool]) -> bool:
        """That way masks pass. But the rule of an equation with bodies may compute values and tangents in one."""
        equation = self.call.equation
        forward = None if jaxprs.holds_jaxprs(equation) else self._rule_if_any(_forward, wanted, self._floats)
        return forward is not None and (jaxprs.has_own_jvp(equation) or forward.linear.affine)

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        forward = self._rule_if_any(_forward, active, self._floats) if sum(self._floats) > 1 else None
        return self._floats if forward is None else forward.nonzero

    def is_linear_in(self, node: Node, operands: Sequence[bool]) -> bool:
        return self._rule_if_any(_transpose, operands, self._floats) is not None

    def commutes(self, node: Node) -> bool:
        """JAX's own rules are true derivatives. Those of a user's primitive need not be."""
        return jaxprs.has_own_jvp(self.call.equation)


@lru_cache(maxsize=512)
def _imported(rule: _Lent, mode: Mode, active: Flags, results: Flags, _x64: bool) -> _Imported:
    """(operands, tangents of the `active` ones) -> tangents of the `results`, or cotangents the other way."""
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
        except Exception as error:
            error.add_note(f"A derivative has reached JAX's primitive {call.description}")
            raise
        if mode is _forward and jaxprs.applies(body.jaxpr, "call_hi_primitive_linearized", "custom_lin"):
            raise _OnlyInReverse
        with on_tangents(True):
            return rule.site.replay(body, arguments)

    linear = list(compress(call.operands, active) if mode is _forward else compress(call.results, results))
    program = import_rule(rule.site.line, call.operands, linear, replayed)
    return _Imported(program, len(linear), results if mode is _forward else active)


def _lend(site: Site, value: Callable[[Tensors], Tensors], operands: Tensors) -> Tensors:
    if not any(has_tangent(var.aval.dtype) for var in site.equation.outvars) or not any(map(may_be_active, operands)):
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
