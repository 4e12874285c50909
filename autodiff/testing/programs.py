"""A traced function as a map on flat vectors, laid out once so that the many evaluations of a check are cheap."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from autodiff import planner
from autodiff.runtime.leaves import freeze
from autodiff.testing.subjects import Layout, Map, Vector, joined, precision
from autodiff.tracing.arrays import capture
from autodiff.tracing.errors import UnknownValueError
from autodiff.tracing.promotion import as_node
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import tracing
from prims.ir.graph import Node
from prims.ir.interpreter import run_equation
from prims.ir.operators import Composite, Primitive, decomposition
from prims.ir.program import Program, bodies
from prims.ir.types import ArrayType, has_tangent, is_complex, real_dtype

# From a list of tensors to a list of tensors.
ListFunction = Callable[[list[Tensor]], Sequence[Any]]

# Rounding errors grow only where terms cancel.
_SUMS = frozenset({"add", "sub", "dot", "reduce_sum", "cumsum", "fft", "ifft", "rfft", "irfft"})


def trace(function: ListFunction, arrays: Sequence[np.ndarray], *, known: bool) -> tuple[Program, list[Any]]:
    """The program, and the captured arrays that are its last inputs. If `known`, Python may branch on `arrays`."""
    with tracing("check_grads") as open_:
        inputs = [open_.input(ArrayType(x.shape, x.dtype), capture(x) if known else None) for x in arrays]
        outputs = [as_node(y) for y in function([Tensor(x) for x in inputs])]
        body, captured = open_.close(inputs, outputs)
    return freeze(body, captured)


def _nudged(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Moved by about one rounding error."""
    move = rng.uniform(-2, 2, x.shape) + (1j * rng.uniform(-2, 2, x.shape) if is_complex(x.dtype) else 0)
    return np.asarray(x * (1 + precision(x.dtype) * move), x.dtype)


def _is_discrete(node: Node) -> bool:
    return not any(has_tangent(type_.dtype) for type_ in node.types)


def _narrows(node: Node) -> bool:
    return has_tangent(node.dtype) and any(
        has_tangent(x.dtype) and real_dtype(x.dtype).itemsize > real_dtype(node.dtype).itemsize for x in node.inputs
    )


class Tape:
    """A planned program as a flat list of NumPy kernels, with everything constant computed beforehand."""

    def __init__(self, program: Program) -> None:
        self._initial: list[Any] = [None] * len(program.inputs)
        self._steps: list[tuple[Node, list[int], range]] = []
        self._recorded: dict[Any, range] = {}
        self._outputs = program.fold(range(len(program.inputs)), self._record)

    def _record(self, node: Node, operands: list[int]) -> Sequence[int]:
        if isinstance(node.op, Composite):
            return decomposition(node).fold(operands, self._record)
        key = (node.op, *operands, *node.params.items())
        if key not in self._recorded:
            self._recorded[key] = range(len(self._initial), len(self._initial) + len(node.types))
            values = [self._initial[at] for at in operands]
            if any(value is None for value in values):
                self._steps.append((node, operands, self._recorded[key]))
                self._initial += [None] * len(node.types)
            else:
                self._initial += run_equation(node, values)
        return self._recorded[key]

    def run(
        self, arguments: Sequence[Any], rng: np.random.Generator | None = None, choices: dict[int, Any] | None = None
    ) -> list[Any]:
        """With `rng`, each term of a sum, each operand of a loop or a branch, and each narrowed value is nudged.

        `choices` stand in for the comparisons and indices that this run would compute.
        """
        values = self._values(arguments, rng, choices or {})
        return [values[at] for at in self._outputs]

    def choices(self, arguments: Sequence[Any]) -> dict[int, Any]:
        """The results that are no floats, by slot."""
        slots = [at for node, _, results in self._steps if _is_discrete(node) for at in results]
        values = self._values(arguments, None, {}) if slots else []
        return {at: values[at] for at in slots}

    def _values(self, arguments: Sequence[Any], rng: np.random.Generator | None, choices: dict[int, Any]) -> list[Any]:
        values = [*arguments, *self._initial[len(arguments) :]]
        for node, slots, results in self._steps:
            if results.start in choices:
                values[results.start : results.stop] = [choices[at] for at in results]
                continue
            operands = [values[at] for at in slots]
            if rng is not None and (node.op.name in _SUMS or bodies(node.params)):
                operands = [_nudged(x, rng) if has_tangent(x.dtype) else x for x in operands]
            if node.op.multiple or not isinstance(node.dtype, np.dtype):
                values[results.start : results.stop] = run_equation(node, operands)
            else:
                assert isinstance(node.op, Primitive)
                values[results.start] = np.asarray(node.op.kernel(*operands, **node.params), node.dtype)
                if rng is not None and _narrows(node):
                    values[results.start] = _nudged(values[results.start], rng)
        return values


class TracedMap:
    """`function` of the arrays in `layout`, called with vectors that hold those arrays end to end.

    A function whose Python code branches on its arguments is traced again at every point.
    """

    def __init__(self, function: ListFunction, layout: Layout, point: Vector) -> None:
        self.layout, self.point = layout, point
        self._function, self._branches = function, False
        try:
            self.traced, self.constants = trace(function, layout.split(point), known=False)
        except UnknownValueError:
            self._branches = True
            self.traced, self.constants = trace(function, layout.split(point), known=True)
        self.planned = planner.plan(self.traced)
        self._tape, self._host_constants = Tape(self.planned), on_host(self.constants)
        self._tape_for = lru_cache(maxsize=8)(lambda traced: Tape(planner.plan(traced)))

    def _tape_at(self, arrays: Sequence[np.ndarray]) -> tuple[Tape, list[Any]]:
        if not self._branches:
            return self._tape, self._host_constants
        traced, captured = trace(self._function, arrays, known=True)
        return self._tape_for(traced), on_host(captured)

    def _guarded(self, run: Callable[[list[np.ndarray]], list[Any]], *vectors: Vector) -> Vector:
        try:
            return joined(run(self.layout.split(np.concatenate(vectors))))
        except (ArithmeticError, ValueError):
            # A step has left the domain.
            if np.array_equal(vectors[0], self.point[: len(vectors[0])]):
                raise
            return np.full(sum(y.size for y in self.traced.outputs), np.nan)

    def jittered(self, rng: np.random.Generator | None, pinned: Sequence[Vector] | None = None) -> Map:
        """This map with imitated rounding errors. It makes the choices that it makes at `pinned`, if that is given."""

        def free(arrays: list[np.ndarray]) -> list[Any]:
            tape, constants = self._tape_at(arrays)
            return tape.run([*arrays, *constants], rng)

        if pinned is None:
            return partial(self._guarded, free)

        @cache
        def prepared() -> tuple[Tape, list[Any], dict[int, Any]]:
            arrays = self.layout.split(np.concatenate(pinned))
            tape, constants = self._tape_at(arrays)
            return tape, constants, tape.choices([*arrays, *constants])

        def held(arrays: list[np.ndarray]) -> list[Any]:
            tape, constants, choices = prepared()
            return tape.run([*arrays, *constants], rng, choices)

        return partial(self._guarded, held)

    def is_at_tie(self, step: Vector) -> bool:
        """Whether a comparison or an order comes out one way a step ahead, and another way a step behind."""
        sides = [[*self.layout.split(self.point + sign * step), *self._host_constants] for sign in (1, -1)]
        ahead, behind = (on_host(list(self._tape.choices(side).values())) for side in sides)
        return any(isinstance(x, np.ndarray) and np.any(x != y) for x, y in zip(ahead, behind))

    def __call__(self, *vectors: Vector) -> Vector:
        return self.jittered(None)(*vectors)


def on_host(arrays: Sequence[Any]) -> list[Any]:
    return [np.asarray(x) if isinstance(x.dtype, np.dtype) else x for x in arrays]
