"""Our programs inside JAX's transforms. When JAX differentiates one, it is given our rules, at every order."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from autodiff.core.opaque_call import opaque_call
from autodiff.rules.forward import jvp_program
from autodiff.rules.kinds import General, Pointwise, rule_of
from autodiff.rules.reverse import active_nodes, vjp_program
from autodiff.rules.stated import Stated, alone
from prims.ir.graph import Node
from prims.ir.operators import Composite
from prims.ir.program import Program, bodies
from prims.ir.types import is_float
from prims.lowering import emit, emit_equation
from prims.options import Options, current_options, using

Function = Callable[..., Sequence[Any]]


def differentiable(planned: Program, fast: Function, options: Options) -> Function:
    """`fast` computes `planned`. Give it the derivatives of `planned`."""
    if any(getattr(rule_of(node.op), "embed", None) for node in planned.walk()):
        # Such a rule cannot be stated as a forward derivative of the whole program.
        return lambda *arguments: _emit_with_rules(planned, arguments, options)
    return _with_jvp(planned, fast, options)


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
    return emit_equation(node, operands)


def emit_opaquely(node: Node, operands: list[Any]) -> Sequence[Any]:
    """`emit_with_rule`, where equations with a user's rule must keep it even if JAX transposes them."""
    if isinstance(rule_of(node.op), Stated):
        return list(
            opaque_call.bind(*map(jax.numpy.asarray, operands), equation=alone(node), options=current_options())
        )
    return emit_with_rule(node, operands)


def _has_user_rule_on_tangents(derived: Program, primals: int) -> bool:
    def holds_rule(node: Node) -> bool:
        parts = [node, *[part for body in bodies(node.params) for part in body.walk()]]
        return any(isinstance(rule_of(part.op), Stated) for part in parts)

    return any(map(holds_rule, active_nodes(derived.nodes, derived.inputs[primals:])))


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
        pulled = iter(_emit_with_rules(derived, [*values, *itertools.compress(cotangents, given)], options))
        return tuple(next(pulled) if flag else None for flag in wanted)

    wrapped.defvjp(forward, backward, symbolic_zeros=True)
    return wrapped(*operands)


def _with_jvp(program: Program, function: Function, options: Options) -> Function:
    def jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        moving = [is_float(x.dtype) and not isinstance(t, SymbolicZero) for x, t in zip(program.inputs, tangents)]
        with using(options):
            derived, _ = jvp_program(program, moving, force=[is_float(y.dtype) for y in program.outputs])
            emitter = emit_opaquely if _has_user_rule_on_tangents(derived, len(moving)) else emit_with_rule
            results = emit(derived, [*primals, *itertools.compress(tangents, moving)], emitter)
        values, rest = results[: len(program.outputs)], iter(results[len(program.outputs) :])
        return values, [next(rest) if is_float(y.dtype) else np.zeros(y.shape, jax.dtypes.float0) for y in values]

    wrapped = jax.custom_jvp(lambda *arguments: list(function(*arguments)))
    wrapped.defjvp(jvp, symbolic_zeros=True)
    return wrapped
