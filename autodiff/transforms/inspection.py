"""Looking at the stages of compilation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax import jit

from autodiff import planner
from autodiff.planner.report import describe
from autodiff.runtime import export
from autodiff.runtime.stages import STAGES, advance
from autodiff.tracing.errors import user_facing
from autodiff.tracing.promotion import as_tensor
from autodiff.tracing.reading import peek
from autodiff.tracing.recording import Function, TreeDef, transformed
from autodiff.transforms.compilation import flatten_call, trace_call
from prims.ir import lowering
from prims.ir.interpreter import interpret
from prims.ir.options import Options, current_options, using
from prims.ir.program import Program
from prims.ir.validate import validate
from prims.target import Target


@dataclass(frozen=True, repr=False)
class StagedProgram:
    """A function at one stage of compilation; `str` prints it. `make_program` makes these."""

    _ir: Program
    _traced: Program
    _stage: str
    _constants: list[Any]
    _input_tree: TreeDef
    _output_tree: TreeDef
    _options: Options

    def __repr__(self) -> str:
        return str(self._ir)

    def _runnable(self) -> Program:
        return planner.plan(self._ir) if self._stage == "traced" else self._ir

    @user_facing
    def interpret(self, *args: Any, **kwargs: Any) -> Any:
        """Run on NumPy, equation by equation, with arguments like those it was made for."""
        arguments, structure = flatten_call("interpret", args, kwargs)
        types = [x._node.type for x in arguments]
        expected = list(self._ir.input_types[: self._input_tree.num_leaves])
        if structure != self._input_tree or types != expected:
            raise TypeError(
                f"interpret: the program takes {', '.join(map(str, expected))} as {self._input_tree}, and was given "
                f"{', '.join(map(str, types))} as {structure}; call make_program again for other arguments"
            )
        with using(self._options):
            values = [peek(x._node) for x in (*arguments, *map(as_tensor, self._constants))]
            return self._output_tree.unflatten(interpret(self._runnable(), values))

    def _as_jax(self, program: Program, emitter: lowering.Emitter | None = None) -> Any:
        inputs = [jax.ShapeDtypeStruct(*type_) for type_ in program.input_types[: self._input_tree.num_leaves]]
        function = lambda *arguments: lowering.emit(program, [*arguments, *self._constants], emitter)
        return jit(function, keep_unused=True).trace(*inputs)

    def to_jaxpr(self) -> Any:
        """A closed jaxpr over the flat arguments. Before the primitive stage, it keeps the derivative rules."""
        with using(self._options):
            keeps_rules = STAGES.index(self._stage) < STAGES.index("primitive")
            return self._as_jax(self._runnable(), export.emit_with_rule if keeps_rules else None).jaxpr

    def stablehlo(self, platform: str = "cpu") -> str:
        """StableHLO text for "cpu", "cuda" (or "gpu"), "rocm" or "tpu". The device need not be present."""
        platform = "cuda" if platform == "gpu" else platform
        with using(self._options):
            # The passes are tuned per platform.
            program = _stage(self._traced, "optimized", platform) if self._stage == "optimized" else self._runnable()
            return str(self._as_jax(program).lower(lowering_platforms=(platform,)).as_text())


def _stage(program: Program, stage: str, platform: str) -> Program:
    program = advance(program, "traced", stage, Target(platform, jax.device_count()).with_threads())
    validate(program, primitives_only=stage in STAGES[2:])
    return program


@user_facing
def make_program(f: Function, stage: str = "optimized") -> Callable[..., StagedProgram]:
    """`make_program(f, stage)(*args)` is `f` at a stage: "traced", "planned", "primitive" or "optimized"."""
    if stage not in STAGES:
        raise ValueError(f"make_program: there is no stage {stage!r}; choose from {', '.join(STAGES)}")

    def make(*args: Any, **kwargs: Any) -> StagedProgram:
        arguments, structure = flatten_call("make_program", args, kwargs)
        call = trace_call("make_program", f, arguments, structure)
        traced, constants = call.freeze()
        program = _stage(traced, stage, jax.default_backend())
        return StagedProgram(program, traced, stage, constants, structure, call.body.output_tree, current_options())

    return transformed(f, "make_program", make)


@user_facing
def explain(f: Function) -> Callable[..., str]:
    """`explain(f)(*args)` prints, and returns, how the derivatives in `f` are planned. Nothing is computed.

    It says what was asked for, the mode of each nest and why, and which values travel through each layer.
    """

    def tell(*args: Any, **kwargs: Any) -> str:
        traced, _ = trace_call("explain", f, *flatten_call("explain", args, kwargs)).freeze()
        text = describe(traced) if current_options().planner else "The planner is off: all is expanded as written."
        print(text)
        return text

    return transformed(f, "explain", tell)
