"""A JAX primitive for an equation with a user's rule that is applied to a tangent.

JAX inlines a `jax.custom_jvp` function to transpose it, and its next derivative would then miss the rule. It cannot
look into this primitive, so it has to ask us for the derivative, the transpose and the batching.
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


def _value(*operands: Any, equation: Program, options: Options) -> list[Any]:
    with using(options):
        return emit(equation, operands, emit_equation)


def _types(*operands: Any, **params: Any) -> Sequence[Any]:
    return list(jax.make_jaxpr(partial(_value, **params))(*operands).out_avals)


def _emit(program: Program, arguments: Sequence[Any]) -> list[Any]:
    return emit(program, arguments, autodiff.core.embedding.emit_opaquely)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, equation: Program, options: Options) -> tuple[Any, Any]:
    moving = [is_float(x.dtype) and type(t) is not ad.Zero for x, t in zip(equation.inputs, tangents)]
    with using(options):
        derived, present = jvp_program(equation, moving)
        results = _emit(derived, [*primals, *compress(tangents, moving)])
    values, rest = results[: len(present)], iter(results[len(present) :])
    return values, [
        next(rest) if flag else ad.Zero(jax.typeof(y).to_tangent_aval()) for y, flag in zip(values, present)
    ]


def _transpose(cotangents: Sequence[Any], *operands: Any, equation: Program, options: Options) -> list[Any]:
    linear, given = [ad.is_undefined_primal(x) for x in operands], [type(g) is not ad.Zero for g in cotangents]
    # The transpose is the same at any value of the linear operands.
    point = [jnp.zeros(*type_) if flag else x for x, flag, type_ in zip(operands, linear, equation.input_types)]
    with using(options):
        with transposing(True):
            derived = vjp_program(equation, given, linear)
        pulled = iter(
            _emit(Program(derived.inputs, derived.outputs[len(given) :]), [*point, *compress(cotangents, given)])
        )
    return [next(pulled) if flag else None for flag in linear]


def _batch(operands: Sequence[Any], axes: Sequence[Any], *, equation: Program, options: Options) -> tuple[Any, Any]:
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes)]
    batched = [axis is not None for axis in axes]
    with using(options):
        program, flags = batch_program(equation, batched, next(compress(moved, batched)).shape[0])
        return _emit(program, moved), [0 if flag else None for flag in flags]


opaque_call = Primitive("autodiff_call")
opaque_call.multiple_results = True
opaque_call.def_impl(_value)
opaque_call.def_abstract_eval(_types)
mlir.register_lowering(opaque_call, mlir.lower_fun(_value, multiple_results=True))
ad.primitive_jvps[opaque_call] = _jvp
ad.primitive_transposes[opaque_call] = _transpose
batching.primitive_batchers[opaque_call] = _batch
