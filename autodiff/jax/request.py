"""The JAX primitive that holds a nest of our requests, not yet planned.

When JAX differentiates, transposes or batches it, it becomes a nest with one more request, and when one of our
transforms imports it, it becomes part of that one's nest. Only what is finally run or lowered is planned.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from autodiff.derivatives import requests
from autodiff.jax import fallback, programs
from autodiff.jax_import.translation import Site, translates
from autodiff.planner.report import describe
from autodiff.runtime import execution
from autodiff.runtime.executable import Executable
from autodiff.runtime.export import sharded_like
from autodiff.runtime.leaves import leaf_of
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import interning
from prims.ir.options import Options, using
from prims.ir.program import Program
from prims.ir.types import has_tangent
from prims.primitives.control import varying_alike

# A batch whose size is symbolic runs this many rows at a time.
_ROWS_AT_ONCE = 128


class Nest:
    """A traced program and its options. One that is `kept` runs many times, so it is not looked up each time."""

    def __init__(self, program: Program, options: Options, kept: bool = False) -> None:
        self.program, self.options, self.kept = program, options, kept

    @cached_property
    def executable(self) -> Executable:
        with using(self.options), fallback.nesting():
            return Executable(self.program)

    def tell_listeners(self) -> None:
        if fallback.listeners and any(node.op in requests.DERIVATIVES for node in self.program.walk()):
            with using(self.options), fallback.nesting():
                text = describe(self.program)
            for listen in fallback.listeners:
                listen(text)

    def bind(self, operands: Sequence[Any]) -> list[Any]:
        # Under shard_map, JAX transposes this cast into the sum over the shards that a replicated operand needs.
        return list(request.bind(*varying_alike(operands), nest=self)) if self.program.outputs else []

    def changed(self, program: Program) -> "Nest":
        return Nest(program, self.options)

    def __str__(self) -> str:
        return str(self.program)


def _run(*operands: Any, nest: Nest) -> list[Any]:
    nest.tell_listeners()
    arrays = [x if isinstance(x, jax.Array) else jnp.asarray(x) for x in operands]
    if nest.kept:
        return nest.executable.on_arrays(*arrays)
    with using(nest.options), fallback.nesting(), interning(False):
        return execution.run(nest.program.inline(*map(leaf_of, arrays)))


def _emit(*operands: Any, nest: Nest) -> list[Any]:
    results = nest.executable.in_one_piece(*operands)
    return varying_alike([*results, *operands])[: len(results)]


def _lower(*operands: Any, nest: Nest) -> list[Any]:
    nest.tell_listeners()
    return _emit(*operands, nest=nest)


def _types(*operands: Any, nest: Nest) -> Sequence[Any]:
    if any(x.sharding.mesh.explicit_axes or x.sharding.mesh.manual_axes for x in operands):
        return list(jax.make_jaxpr(lambda *values: _emit(*values, nest=nest))(*operands).out_avals)
    return [jax.core.ShapedArray(*type_) for type_ in nest.program.output_types]


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, nest: Nest) -> tuple[list[Any], list[Any]]:
    """The tangents are a call of their own, which JAX can put off and transpose."""
    program, values = nest.program, nest.bind(primals)
    wrt = [has_tangent(x.dtype) and type(t) is not ad.Zero for x, t in zip(program.inputs, tangents)]
    of = [flag and has_tangent(y.dtype) for y, flag in zip(program.outputs, programs.reached(program, wrt))]
    linear = programs.derivatives_only(programs.requested(requests.derivative, program, wrt, of), of)
    found = iter(nest.changed(linear).bind([*primals, *compress(tangents, wrt)]))
    return values, [next(found) if flag else ad.Zero(jax.typeof(y).to_tangent_aval()) for y, flag in zip(values, of)]


def _transpose(cotangents: Sequence[Any], *operands: Any, nest: Nest) -> list[Any]:
    linear, given = [ad.is_undefined_primal(x) for x in operands], [type(g) is not ad.Zero for g in cotangents]
    if not any(given):
        return [None] * len(operands)
    fixed = [x for x, flag in zip(operands, linear) if not flag]
    backward = nest.changed(programs.transposed(nest.program, linear, given))
    pulled = iter(backward.bind([*fixed, *compress(cotangents, given)]))
    return [sharded_like(next(pulled), x.aval) if flag else None for x, flag in zip(operands, linear)]


def _split_by_known(trace: Any, *tracers: Any, nest: Nest) -> list[Any]:
    """Where a rule returns a jvp's value and tangent together, JAX's reverse mode needs the value beforehand."""
    tracers = tuple(map(trace.to_jaxpr_tracer, tracers))
    program, unknown = nest.program, [not x.is_known() for x in tracers]
    late = programs.reached(program, unknown)
    if all(late) or not any(unknown):
        return list(trace.default_process_primitive(request, tracers, {"nest": nest}))
    early = Program(program.inputs, [y for y, flag in zip(program.outputs, late) if not flag])
    parts = [
        (programs.without_inputs(early, unknown), [x for x in tracers if x.is_known()]),
        (Program(program.inputs, list(compress(program.outputs, late))), tracers),
    ]
    results = [iter(trace.default_process_primitive(request, xs, {"nest": nest.changed(part)})) for part, xs in parts]
    return [next(results[flag]) for flag in late]


def _pruned(used: Sequence[bool], *rest: Any) -> tuple[list[bool], Any]:
    """XLA would not drop unread results from within a loop over tiles."""
    # Newer versions of JAX also say which operands are live.
    equation = rest[-1]
    nest, reads = equation.params["nest"], [any(used)] * len(equation.invars)
    if all(used) or not any(used):
        return reads, equation if any(used) else None
    fewer = nest.changed(Program(nest.program.inputs, list(compress(nest.program.outputs, used))))
    return reads, equation.replace(outvars=list(compress(equation.outvars, used)), params={"nest": fewer})


def _batch(operands: Sequence[Any], axes: Sequence[Any], *, nest: Nest) -> tuple[list[Any], list[int | None]]:
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes)]
    batched = [axis is not None for axis in axes]
    size = next(compress(moved, batched)).shape[0]
    if jax.export.is_symbolic_dim(size):
        return _batch_in_tiles(moved, batched, size, nest), [0] * len(nest.program.outputs)
    varying = [flag or not size for flag in programs.reached(nest.program, batched)]
    results = nest.changed(programs.mapped(nest.program, batched, size, varying)).bind(moved)
    return results, [0 if flag else None for flag in varying]


def _batch_in_tiles(operands: Sequence[Any], batched: Sequence[bool], size: Any, nest: Nest) -> list[Any]:
    """A plan needs known shapes. The last tile is filled up with copies of the last row."""
    tile = nest.changed(programs.mapped(nest.program, batched, _ROWS_AT_ONCE, [True] * len(nest.program.outputs)))
    count = (size + _ROWS_AT_ONCE - 1) // _ROWS_AT_ONCE
    rows = jnp.minimum(jnp.arange(count * _ROWS_AT_ONCE), size - 1).reshape(count, _ROWS_AT_ONCE)
    tiles = lax.map(lambda at: tile.bind([x[at] if flag else x for x, flag in zip(operands, batched)]), rows)
    return [y[jnp.divmod(jnp.arange(size), _ROWS_AT_ONCE)] for y in tiles]


request = Primitive("autodiff_request")
request.multiple_results = True
request.def_impl(_run)
request.def_abstract_eval(_types)
mlir.register_lowering(request, mlir.lower_fun(_lower, multiple_results=True))
ad.primitive_jvps[request] = _jvp
ad.primitive_transposes[request] = _transpose
batching.primitive_batchers[request] = _batch
partial_eval.dce_rules[request] = _pruned
partial_eval.custom_partial_eval_rules[request] = _split_by_known


@translates(request.name)
def _join_the_nest(_site: Site, *operands: Tensor, nest: Nest) -> list[Tensor]:
    return list(map(Tensor, nest.program.inline(*[x._node for x in operands])))
