"""Our programs inside JAX's transforms. When JAX differentiates one, it is given our rules, at every order.

JAX meets a primitive that it cannot look into, so it has to ask us for the derivative, the transpose and the batching.
Its own transposes would drop masks, skip users' rules at the next order, and add sums that are not fenced.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from autodiff.derivatives.checkpointing import checkpoint
from autodiff.derivatives.custom import Custom, transposing
from autodiff.derivatives.forward import jvp_program
from autodiff.derivatives.kinds import General, Pointwise, Symmetric
from autodiff.derivatives.reverse import vjp_program
from autodiff.derivatives.rule import rule_of
from prims.ir.graph import Node
from prims.ir.lowering import emit, emit_equation
from prims.ir.operators import Composite, decomposition
from prims.ir.options import Options, current_options, using
from prims.ir.program import Program, alone
from prims.ir.types import has_tangent, is_float
from prims.primitives.batching import batch_program
from prims.primitives.control import varying_alike
from prims.primitives.hints import fenced
from prims.primitives.shape import broadcast
from prims.runtime.sharding import left_to_the_compiler

Function = Callable[..., Sequence[Any]]
Flags = Sequence[bool]


def differentiable(planned: Program, fast: Function, options: Options) -> Function:
    """`fast` computes `planned`. Give it the derivatives of `planned`."""
    if _lacks_forward_mode(planned):
        return lambda *arguments: _emit_with_rules(planned, arguments, options)
    return _with_jvp(planned, fast, options)


def _emit_whole(program: Program, arguments: Sequence[Any], options: Options) -> list[Any]:
    """Emit a program as one equation where that can be, so that JAX leaves all of its derivatives to us."""
    if _lacks_forward_mode(program):
        return _emit_with_rules(program, arguments, options)
    # Under shard_map, JAX transposes this cast into the sum over the shards that a replicated argument needs.
    operands = varying_alike(list(map(jnp.asarray, arguments)))
    return list(opaque_call.bind(*operands, program=program, options=options)) if program.outputs else []


def _lacks_forward_mode(program: Program) -> bool:
    """JAX linearises first, so it must meet such a rule on its own, as a `jax.custom_vjp`."""
    rules = (node.params["rule"] for node in program.walk() if isinstance(rule_of(node.op), Custom))
    return not all(rule.has_forward_mode for rule in rules)


def _emit_with_rules(program: Program, arguments: Sequence[Any], options: Options) -> list[Any]:
    with using(options):
        return emit(program, arguments, emit_with_rule)


def emit_with_rule(node: Node, operands: list[Any]) -> Sequence[Any]:
    """Emit an equation so that JAX differentiates it as we do."""
    rule = rule_of(node.op)
    if node.op is checkpoint:
        return list(jax.checkpoint(lambda *arguments: emit(node.params["body"], arguments))(*operands))
    if isinstance(rule, Custom) and rule.pins and not node.params["rule"].has_forward_mode:
        return _emit_with_vjp(node, operands)
    if isinstance(rule, Pointwise | General | Symmetric | Custom):
        return _emit_with_jvp(node, operands)
    if isinstance(node.op, Composite):
        return emit(decomposition(node), operands)
    if node.op is broadcast and is_float(node.dtype):
        # JAX transposes this into a sum, which needs the fence that our own sums have.
        return [fenced(emit_equation(node, [fenced(jnp.asarray(operands[0]))])[0])]
    return emit_equation(node, operands)


def _emit_with_jvp(node: Node, operands: list[Any]) -> Sequence[Any]:
    equation = alone(node)
    plain = lambda *arguments: emit(equation, arguments, emit_equation)
    return _with_jvp(equation, plain, current_options())(*operands)


def _emit_with_vjp(node: Node, operands: list[Any]) -> Sequence[Any]:
    equation, options = alone(node), current_options()
    wrapped = jax.custom_vjp(lambda *arguments: emit(equation, arguments, emit_equation))

    def forward(*primals: Any) -> tuple[Any, Any]:
        values = [x.value for x in primals]
        # Residuals must be arrays, so the positions of the differentiated operands travel as keys.
        return wrapped(*values), (values, {at: None for at, x in enumerate(primals) if x.perturbed})

    def backward(residuals: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        values, active = residuals
        wanted = [at in active and has_tangent(x.dtype) for at, x in enumerate(equation.inputs)]
        given = [has_tangent(y.dtype) and not isinstance(g, SymbolicZero) for y, g in zip(equation.outputs, cotangents)]
        return tuple(_pulled_back(equation, values, cotangents, given, wanted, options))

    wrapped.defvjp(forward, backward, symbolic_zeros=True)
    return wrapped(*operands)


def _pulled_back(
    program: Program, primals: Any, cotangents: Any, given: Flags, wanted: Flags, options: Options, linear: bool = False
) -> list[Any]:
    """A cotangent for each of the `wanted` inputs, and `None` for the others."""
    with using(options), transposing(linear):
        derived = vjp_program(program, given, wanted)
    backward = Program(derived.inputs, derived.outputs[len(given) :])
    pulled = iter(_emit_whole(backward, [*primals, *compress(cotangents, given)], options))
    return [next(pulled) if flag else None for flag in wanted]


def _zero_tangent(y: Any) -> Any:
    return jnp.zeros_like(y) if has_tangent(y.dtype) else np.zeros(y.shape, jax.dtypes.float0)


def _with_jvp(program: Program, function: Function, options: Options) -> Function:
    def jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        given = [None if isinstance(t, SymbolicZero) else t for t in tangents]
        values, found = _values_and_tangents(program, primals, given, options)
        return values, [_zero_tangent(y) if t is None else t for y, t in zip(values, found)]

    wrapped = jax.custom_jvp(lambda *arguments: list(function(*arguments)))
    wrapped.defjvp(jvp, symbolic_zeros=True)
    return wrapped


def _values_and_tangents(
    program: Program, primals: Sequence[Any], tangents: Sequence[Any], options: Options
) -> tuple[list[Any], list[Any]]:
    """`None` is a zero tangent. The tangents are a call of their own, for JAX to transpose; XLA merges what repeats."""
    active = [has_tangent(x.dtype) and t is not None for x, t in zip(program.inputs, tangents)]
    with using(options):
        derived, present = jvp_program(program, active)
    linear = Program(derived.inputs, derived.outputs[len(present) :])
    found = iter(_emit_whole(linear, [*primals, *compress(tangents, active)], options))
    return _emit_whole(program, primals, options), [next(found) if flag else None for flag in present]


def _value(*operands: Any, program: Program, options: Options) -> list[Any]:
    with using(options):
        run = lambda *values: emit(program, values, emit_equation)
        results = list(left_to_the_compiler(run, program, operands)(*operands))
    return varying_alike([*results, *operands])[: len(results)]


def _types(*operands: Any, **params: Any) -> Sequence[Any]:
    return list(jax.make_jaxpr(partial(_value, **params))(*operands).out_avals)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, program: Program, options: Options) -> tuple[Any, Any]:
    values, found = _values_and_tangents(
        program, primals, [None if type(t) is ad.Zero else t for t in tangents], options
    )
    return values, [ad.Zero(jax.typeof(y).to_tangent_aval()) if t is None else t for y, t in zip(values, found)]


def _transpose(cotangents: Sequence[Any], *operands: Any, program: Program, options: Options) -> list[Any]:
    linear, given = [ad.is_undefined_primal(x) for x in operands], [type(g) is not ad.Zero for g in cotangents]
    # The transpose is the same at any value of the linear operands.
    point = [jnp.zeros(*type_) if flag else x for x, flag, type_ in zip(operands, linear, program.input_types)]
    pulled = _pulled_back(program, point, cotangents, given, linear, options, linear=True)
    return [sharded_like(g, x.aval) if flag else None for g, x, flag in zip(pulled, operands, linear)]


def sharded_like(x: Any, like: Any) -> Any:
    return jax.sharding.reshard(x, like.sharding) if like.sharding.mesh.explicit_axes else x


def _batch(operands: Sequence[Any], axes: Sequence[Any], *, program: Program, options: Options) -> tuple[Any, Any]:
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes)]
    batched = [axis is not None for axis in axes]
    with using(options):
        mapped, flags = batch_program(program, batched, next(compress(moved, batched)).shape[0])
    return _emit_whole(mapped, moved, options), [0 if flag else None for flag in flags]


opaque_call = Primitive("autodiff_call")
opaque_call.multiple_results = True
opaque_call.def_impl(_value)
opaque_call.def_abstract_eval(_types)
mlir.register_lowering(opaque_call, mlir.lower_fun(_value, multiple_results=True))
ad.primitive_jvps[opaque_call] = _jvp
ad.primitive_transposes[opaque_call] = _transpose
batching.primitive_batchers[opaque_call] = _batch
