"""A traced program taken through every stage, and compiled by XLA."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax

from autodiff import planner
from autodiff.core import embedding
from prims.ir.operators import decompose
from prims.ir.program import Program
from prims.lowering import emit, emit_equation
from prims.options import current_options, using
from prims.passes.pipeline import optimize
from prims.passes.target import Target
from prims.sharding import left_to_the_compiler


class Executable:
    def __init__(self, traced: Program) -> None:
        self._options = current_options()
        self._planned = planner.plan(traced)
        self._primitive = decompose(self._planned)
        self._optimized = optimize(self._primitive, Target(jax.default_backend(), jax.device_count()))
        self.on_arrays = jax.jit(self._emit)

    def _emit(self, *arguments: Any) -> list[Any]:
        with using(self._options):
            run = lambda *values: emit(self._optimized, values, emit_equation)
            return list(left_to_the_compiler(run, self._primitive, arguments)(*arguments))

    @cached_property
    def _on_tracers(self) -> Any:
        return jax.jit(embedding.differentiable(self._planned, self._emit, self._options))

    def __call__(self, *arguments: Any) -> list[Any]:
        inside_jax = any(isinstance(argument, jax.core.Tracer) for argument in arguments)
        results: Sequence[Any] = (self._on_tracers if inside_jax else self.on_arrays)(*arguments)
        return list(results)
