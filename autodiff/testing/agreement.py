"""The law that a result does not depend on how it is run: interpreted, compiled, batched, or without the planner."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff import planner
from autodiff.derivatives import requests
from autodiff.runtime.executable import Executable
from autodiff.testing.laws import broken, first_mismatch
from autodiff.testing.programs import Tape, TracedMap, on_host
from autodiff.testing.subjects import Layout, Settings, Vector, joined, precision, rounding_noise
from prims.ir.graph import Node
from prims.ir.options import options
from prims.ir.program import Program
from prims.ir.types import has_tangent
from prims.primitives.batching import batched_type

# Beyond this, compiling and expanding plainly take many times longer than all other checks together.
_HIGHEST_ORDER = 4


class Result(NamedTuple):
    """A derivative that has been checked on the interpreter. Order 0 is the function itself."""

    order: int
    mode: str
    function: TracedMap
    outputs: Layout

    @property
    def arguments(self) -> list[Any]:
        return [*self.function.layout.split(self.function.point), *on_host(self.function.constants)]


def check_agreement(results: Sequence[Result], settings: Settings) -> None:
    results = [result for result in results if result.order <= _HIGHEST_ORDER]
    for result, compiled in zip(results, _compiled(results)):
        _compare(result, "compiled by XLA", compiled, settings)
        _check_batched(result, settings)
        with options(planner=False):
            plain = Tape(planner.plan(result.function.traced))
        _compare(result, "without the planner", joined(plain.run(result.arguments)), settings)


def _compiled(results: Sequence[Result]) -> list[Vector]:
    """One compilation serves them all."""
    programs = [result.function.traced for result in results]

    def side_by_side(*inputs: Node) -> list[Node]:
        given = iter(inputs)
        return [y for program in programs for y in program.inline(*[next(given) for _ in program.inputs])]

    whole = Program.build([type_ for program in programs for type_ in program.input_types], side_by_side)
    outputs = iter(Executable(whole)(*[x for result in results for x in result.arguments]))
    return [joined([next(outputs) for _ in program.outputs]) for program in programs]


def _check_batched(result: Result, settings: Settings) -> None:
    function = result.function
    body, mapped = function.traced, len(function.layout.names)
    rows = [function.point * (1 + settings.rng.uniform(-1, 1, function.point.shape) / 2**10), function.point]
    types = [batched_type(type_, 2) if at < mapped else type_ for at, type_ in enumerate(body.input_types)]
    batched = Program.build(types, lambda *x: requests.vmap.bind(x, {"body": body, "mapped": mapped, "size": 2}))
    stacked = [np.stack(pair) for pair in zip(*map(function.layout.split, rows))]
    outputs = Tape(planner.plan(batched)).run([*stacked, *on_host(function.constants)])
    _compare(result, "as a row of a vmap", joined([y[1] for y in outputs]), settings)


def _compare(result: Result, how: str, got: Vector, settings: Settings) -> None:
    function = result.function
    expected = function(function.point)

    def noise() -> Vector:
        # XLA flushes subnormals, and its special functions are accurate relative to their range only.
        unit = max(precision(x.dtype) for x in function.planned.walk() if x.types and has_tangent(x.dtype))
        largest = joined([np.full(y.size, np.abs(y).max(initial=0)) for y in result.outputs.split(expected)])
        return rounding_noise(function, (function.point,), settings.rng) + 16 * unit * largest + 1e-290  # type: ignore[no-any-return]

    if (row := first_mismatch(got, expected, settings.rtol, noise)) is not None:
        details = (
            f"  at {result.outputs.describe([row])}\n  interpreted: {expected[row]:.12g}\n  {how}: {got[row]:.12g}"
        )
        raise broken(f"changes when it is run {how}", result.order, result.mode, details)
