"""A traced program taken through every stage, and compiled by XLA."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
from jax import jit

from autodiff.planner.rewrites import for_export
from autodiff.runtime import export
from autodiff.runtime.stages import advance, default_target
from prims.ir.lowering import emit, emit_equation
from prims.ir.options import current_options, using
from prims.ir.program import Program
from prims.primitives.constants import constant
from prims.runtime.sharding import left_to_the_compiler
from prims.runtime.threads import compile_with_threads, has_threads
from prims.runtime.workspace import Function, compile_with_workspace, values_to_keep
from prims.target import Target


def footprint(program: Program, *, compiled: bool) -> int:
    """About how many bytes it takes to keep a program. XLA does not tell, so these are figures measured on the CPU."""
    nodes = list(program.walk())
    literals = sum(node.type.nbytes for node in nodes if node.op is constant)
    return 800_000 + 32_000 * len(nodes) + 4 * literals if compiled else 2_000 + 600 * len(nodes) + literals


class Executable:
    def __init__(self, traced: Program) -> None:
        self._options, self._target = current_options(), default_target()
        self._traced = traced
        self._planned = advance(traced, "traced", "planned", self._target)
        self._primitive = advance(self._planned, "planned", "primitive", self._target)

    @property
    def nbytes(self) -> int:
        return footprint(self._primitive, compiled=True)

    def _optimized(self, target: Target) -> Program:
        with using(self._options), jax.ensure_compile_time_eval():
            return advance(self._primitive, "primitive", "optimized", target)

    def _as_jax(self, program: Program, untiled: Program | None = None) -> Function:
        # With no reference back to this object, the code is freed as soon as it leaves a cache.
        options = self._options

        def compiled(*arguments: Any) -> list[Any]:
            with using(options):
                run = lambda *values: emit(program, values, emit_equation)
                return list(left_to_the_compiler(run, untiled or program, arguments)(*arguments))

        return compiled

    @cached_property
    def _for_arrays(self) -> Program:
        with using(self._options):
            return self._optimized(self._target.with_threads())

    @cached_property
    def has_threads(self) -> bool:
        return has_threads(self._for_arrays)

    @cached_property
    def workspace_bytes(self) -> int:
        on_one_cpu = self._target.is_cpu and self._target.devices == 1
        return sum(node.type.nbytes for node in values_to_keep(self._for_arrays)) if on_one_cpu else 0

    @cached_property
    def on_arrays(self) -> Function:
        if self.has_threads:
            return compile_with_threads(self._for_arrays, self._as_jax)
        if self.workspace_bytes:
            return compile_with_workspace(self._for_arrays, self._as_jax)
        return jit(self._as_jax(self._for_arrays, self._primitive))

    @cached_property
    def in_one_piece(self) -> Function:
        """Inside JAX the program becomes part of one executable, which has no threads or workspace of ours."""
        at_hand = "_for_arrays" in vars(self) and not self.has_threads
        return self._as_jax(self._for_arrays if at_hand else self._optimized(self._target), self._primitive)

    @cached_property
    def _on_tracers(self) -> Function:
        with using(self._options):
            smooth = for_export(self._traced)
            planned = self._planned if smooth is self._traced else advance(smooth, "traced", "planned", self._target)
        return jit(export.differentiable(planned, self.in_one_piece, self._options))

    def __call__(self, *arguments: Any) -> list[Any]:
        inside_jax = any(isinstance(argument, jax.core.Tracer) for argument in arguments)
        results: Sequence[Any] = (self._on_tracers if inside_jax else self.on_arrays)(*arguments)
        return list(results)
