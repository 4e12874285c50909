"""Our programs inside JAX's transforms. When JAX differentiates one, it is given our rules, at every order."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from autodiff.core.opaque_call import call_opaquely, values_and_tangents
from autodiff.rules.kinds import General, Pointwise, rule_of
from autodiff.rules.reverse import vjp_program
from autodiff.rules.stated import Stated, alone
from prims.ir.graph import Node
from prims.ir.operators import Composite
from prims.ir.program import Program
from prims.ir.types import is_float
from prims.lowering import emit, emit_equation
from prims.options import Options, current_options, using
from prims.primitives.elementwise import opaque_to_xla
from prims.primitives.shape import broadcast

Function = Callable[..., Sequence[Any]]


def differentiable(planned: Program, fast: Function, options: Options) -> Function:
    """`fast` computes `planned`. Give it the derivatives of `planned`."""
    if _lacks_forward_mode(planned):
        return lambda *arguments: _emit_with_rules(planned, arguments, options)
    return _with_jvp(planned, fast, options)


def emit_whole(program: Program, arguments: Sequence[Any], options: Options) -> list[Any]:
    """Emit a program as one equation where that can be, so that JAX leaves all of its derivatives to us."""
    if _lacks_forward_mode(program):
        return _emit_with_rules(program, arguments, options)
    return call_opaquely(program, arguments, options)


def _lacks_forward_mode(program: Program) -> bool:
    """JAX linearises first, so it must meet such a rule on its own, as a `jax.custom_vjp`."""
    rules = (node.params["rule"] for node in program.walk() if isinstance(rule_of(node.op), Stated))
    return not all(rule.has_forward_mode for rule in rules)


def _emit_with_rules(program: Program, arguments: Sequence[Any], options: Options) -> list[Any]:
    with using(options):
        return emit(program, arguments, emit_with_rule)


def emit_with_rule(node: Node, operands: list[Any]) -> Sequence[Any]:
    """Emit an equation so that JAX differentiates it as we do. A rule's `embed(node, operands)` may take over."""
    rule = rule_of(node.op)
    if embed := getattr(rule, "embed", None):
        return embed(node, operands)  # type: ignore[no-any-return]
    if isinstance(rule, Pointwise | General | Stated):
        return _emit_with_jvp(node, operands)
    if isinstance(node.op, Composite):
        return emit(node.op.body([x.type for x in node.inputs], node.params), operands)
    if node.op is broadcast and is_float(node.dtype):
        # JAX transposes this into a sum, which needs the fence that our own sums have.
        return [opaque_to_xla(emit_equation(node, [opaque_to_xla(jnp.asarray(operands[0]))])[0])]
    return emit_equation(node, operands)


def _emit_with_jvp(node: Node, operands: list[Any]) -> Sequence[Any]:
    equation = alone(node)
    plain = lambda *arguments: emit(equation, arguments, emit_equation)
    return _with_jvp(equation, plain, current_options())(*operands)


def emit_with_vjp(node: Node, operands: list[Any]) -> Sequence[Any]:
    """Emit an equation whose rule is a backward one. Where that implies a forward rule, JAX gets both modes."""
    if node.params["rule"].has_forward_mode:
        return _emit_with_jvp(node, operands)
    equation, options = alone(node), current_options()
    wrapped = jax.custom_vjp(lambda *arguments: emit(equation, arguments, emit_equation))

    def forward(*primals: Any) -> tuple[Any, Any]:
        values = [x.value for x in primals]
        # Residuals must be arrays, so the positions of the differentiated operands travel as keys.
        return wrapped(*values), (values, {at: None for at, x in enumerate(primals) if x.perturbed})

    def backward(residuals: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        values, moving = residuals
        wanted = [at in moving and is_float(x.dtype) for at, x in enumerate(equation.inputs)]
        given = [is_float(y.dtype) and not isinstance(g, SymbolicZero) for y, g in zip(equation.outputs, cotangents)]
        with using(options):
            derived = vjp_program(equation, given, wanted)
        derived = Program(derived.inputs, derived.outputs[len(given) :])
        pulled = iter(emit_whole(derived, [*values, *itertools.compress(cotangents, given)], options))
        return tuple(next(pulled) if flag else None for flag in wanted)

    wrapped.defvjp(forward, backward, symbolic_zeros=True)
    return wrapped(*operands)


def _zero_tangent(y: Any) -> Any:
    return jnp.zeros_like(y) if is_float(y.dtype) else np.zeros(y.shape, jax.dtypes.float0)


def _with_jvp(program: Program, function: Function, options: Options) -> Function:
    def jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        given = [None if isinstance(t, SymbolicZero) else t for t in tangents]
        values, found = values_and_tangents(program, primals, given, options)
        return values, [_zero_tangent(y) if t is None else t for y, t in zip(values, found)]

    wrapped = jax.custom_jvp(lambda *arguments: list(function(*arguments)))
    wrapped.defjvp(jvp, symbolic_zeros=True)
    return wrapped
