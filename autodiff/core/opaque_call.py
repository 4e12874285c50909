"""A JAX primitive that holds one of our programs.

JAX cannot look into it, so it has to ask us for the derivative, the transpose and the batching. Its own transposes
would drop masks, skip users' rules at the next order, and add sums that are not fenced.
"""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from autodiff.core.package import autodiff
from autodiff.rules.forward import jvp_program
from autodiff.rules.reverse import vjp_program
from autodiff.rules.stated import transposing
from prims.batching import batch_program
from prims.ir.program import Program
from prims.ir.types import is_float
from prims.lowering import emit, emit_equation
from prims.options import Options, using
from prims.primitives.control import varying_alike
from prims.sharding import left_to_the_compiler


def call_opaquely(program: Program, arguments: Sequence[Any], options: Options) -> list[Any]:
    # Under shard_map, JAX transposes this cast into the sum over the shards that a replicated argument needs.
    operands = varying_alike(list(map(jnp.asarray, arguments)))
    return list(opaque_call.bind(*operands, program=program, options=options)) if program.outputs else []


def values_and_tangents(
    program: Program, primals: Sequence[Any], tangents: Sequence[Any], options: Options
) -> tuple[list[Any], list[Any]]:
    """`None` is a zero tangent. The tangents are a call of their own, for JAX to transpose; XLA merges what repeats."""
    moving = [is_float(x.dtype) and t is not None for x, t in zip(program.inputs, tangents)]
    with using(options):
        derived, present = jvp_program(program, moving)
    linear = Program(derived.inputs, derived.outputs[len(present) :])
    found = iter(_emit(linear, [*primals, *compress(tangents, moving)], options))
    return _emit(program, primals, options), [next(found) if flag else None for flag in present]


def _emit(program: Program, arguments: Sequence[Any], options: Options) -> list[Any]:
    return autodiff.core.embedding.emit_whole(program, arguments, options)  # type: ignore[no-any-return]


def _value(*operands: Any, program: Program, options: Options) -> list[Any]:
    with using(options):
        run = lambda *values: emit(program, values, emit_equation)
        results = list(left_to_the_compiler(run, program, operands)(*operands))
    return varying_alike([*results, *operands])[: len(results)]


def _types(*operands: Any, **params: Any) -> Sequence[Any]:
    return list(jax.make_jaxpr(partial(_value, **params))(*operands).out_avals)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, program: Program, options: Options) -> tuple[Any, Any]:
    values, found = values_and_tangents(
        program, primals, [None if type(t) is ad.Zero else t for t in tangents], options
    )
    return values, [ad.Zero(jax.typeof(y).to_tangent_aval()) if t is None else t for y, t in zip(values, found)]


def _transpose(cotangents: Sequence[Any], *operands: Any, program: Program, options: Options) -> list[Any]:
    linear, given = [ad.is_undefined_primal(x) for x in operands], [type(g) is not ad.Zero for g in cotangents]
    with using(options), transposing(True):
        derived = vjp_program(program, given, linear)
    # The transpose is the same at any value of the linear operands.
    point = [jnp.zeros(*type_) if flag else x for x, flag, type_ in zip(operands, linear, program.input_types)]
    backward = Program(derived.inputs, derived.outputs[len(given) :])
    pulled = iter(_emit(backward, [*point, *compress(cotangents, given)], options))
    return [_sharded_like(next(pulled), x.aval) if flag else None for x, flag in zip(operands, linear)]


def _sharded_like(x: Any, like: Any) -> Any:
    return jax.sharding.reshard(x, like.sharding) if like.sharding.mesh.explicit_axes else x


def _batch(operands: Sequence[Any], axes: Sequence[Any], *, program: Program, options: Options) -> tuple[Any, Any]:
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes)]
    batched = [axis is not None for axis in axes]
    with using(options):
        mapped, flags = batch_program(program, batched, next(compress(moved, batched)).shape[0])
    return _emit(mapped, moved, options), [0 if flag else None for flag in flags]


opaque_call = Primitive("autodiff_call")
opaque_call.multiple_results = True
opaque_call.def_impl(_value)
opaque_call.def_abstract_eval(_types)
mlir.register_lowering(opaque_call, mlir.lower_fun(_value, multiple_results=True))
ad.primitive_jvps[opaque_call] = _jvp
ad.primitive_transposes[opaque_call] = _transpose
batching.primitive_batchers[opaque_call] = _batch
