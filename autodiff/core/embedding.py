"""Our programs inside JAX's transforms. When JAX differentiates one, it is given our rules, at every order."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from autodiff.rules.forward import jvp_program
from autodiff.rules.kinds import General, Pointwise, rule_of
from prims.ir.graph import Node
from prims.ir.operators import Composite
from prims.ir.program import Program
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
    types = [x.type for x in node.inputs]
    if isinstance(rule, Pointwise | General):
        equation = Program.build(types, lambda *inputs: node.rebuild(inputs))
        plain = lambda *arguments: emit(equation, arguments, emit_equation)
        return _with_jvp(equation, plain, current_options())(*operands)
    if isinstance(node.op, Composite):
        return emit(node.op.body(types, node.params), operands, emit_with_rule)
    return emit_equation(node, operands)


def _with_jvp(program: Program, function: Function, options: Options) -> Function:
    def jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        moving = [is_float(x.dtype) and not isinstance(t, SymbolicZero) for x, t in zip(program.inputs, tangents)]
        with using(options):
            derived, _ = jvp_program(program, moving, force=[is_float(y.dtype) for y in program.outputs])
        results = _emit_with_rules(derived, [*primals, *[t for t, flag in zip(tangents, moving) if flag]], options)
        values, rest = results[: len(program.outputs)], iter(results[len(program.outputs) :])
        return values, [next(rest) if is_float(y.dtype) else np.zeros(y.shape, jax.dtypes.float0) for y in values]

    wrapped = jax.custom_jvp(lambda *arguments: list(function(*arguments)))
    wrapped.defjvp(jvp, symbolic_zeros=True)
    return wrapped
