"""What is checked: a function on flat float64 vectors, with its claimed derivatives and names for its entries."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import jax
import numpy as np

from autodiff.numpy.complex_numbers import from_parts
from autodiff.tracing.tensor import Tensor
from prims.ir.types import DType, Shape, has_tangent, is_complex

Vector: TypeAlias = np.ndarray
# Takes vectors and gives one. If it has a `jittered` method, as `TracedMap` does, that imitates its rounding errors.
Map: TypeAlias = Callable[..., Vector]

FORWARD, REVERSE = "forward", "reverse"
EPSILON = float(np.finfo(np.float64).eps)
_JITTER_TRIALS = 8
_MOVES = np.array([-4, -3, -2, -1, 1, 2, 3, 4])


@dataclass(frozen=True)
class Layout:
    """The arrays that lie end to end in a vector."""

    names: tuple[str, ...]
    shapes: tuple[Shape, ...]

    @cached_property
    def spans(self) -> list[range]:
        ends = [0, *itertools.accumulate(map(math.prod, self.shapes))]
        return [range(start, stop) for start, stop in itertools.pairwise(ends)]

    @property
    def size(self) -> int:
        return self.spans[-1].stop if self.spans else 0

    def __add__(self, other: "Layout") -> "Layout":
        return Layout(self.names + other.names, self.shapes + other.shapes)

    def renamed(self, pattern: str) -> "Layout":
        return Layout(tuple(map(pattern.format, self.names)), self.shapes)

    def split(self, vector: Vector) -> list[np.ndarray]:
        return [vector[span.start : span.stop].reshape(shape) for span, shape in zip(self.spans, self.shapes)]

    def describe(self, entries: Sequence[int] | Vector) -> str:
        """Name some entries, which are those of one array or all there are."""
        leaf = next(at for at, span in enumerate(self.spans) if int(entries[0]) in span)
        name, shape = self.names[leaf], self.shapes[leaf]
        if len(entries) > len(self.spans[leaf]):
            return "a random combination of all arguments"
        if len(entries) > 1:
            return f"{name} (a random combination of {len(entries)} entries)"
        index = np.unravel_index(entries[0] - self.spans[leaf].start, shape)
        return f"{name}[{', '.join(map(str, index))}]" if shape else name


def joined(arrays: Sequence[Any]) -> Vector:
    return np.concatenate([np.zeros(0), *[np.asarray(array, np.float64).ravel() for array in arrays]])


def precision(dtype: DType) -> float:
    return float(jax.numpy.finfo(dtype).eps)  # type: ignore[no-untyped-call]


def is_float_leaf(leaf: Any) -> bool:
    return isinstance(leaf, float | complex) or (isinstance(leaf, _ARRAYS) and has_tangent(leaf.dtype))


_ARRAYS = np.ndarray | np.generic | jax.Array | Tensor


def is_complex_leaf(leaf: Any) -> bool:
    return isinstance(leaf, complex) or (isinstance(leaf, _ARRAYS) and is_complex(leaf.dtype))


def _from_parts(x: Any, y: Any) -> Any:
    return from_parts(x, y) if isinstance(x, Tensor) else x + 1j * y


class FloatLeaves:
    """The float leaves of a pytree as `arrays`, in which a complex one is its two parts. The others are held fixed."""

    def __init__(self, name: str, tree: Any) -> None:
        pairs, structure = jax.tree_util.tree_flatten_with_path(tree)
        self._structure: Any = structure
        self._leaves = [leaf for _, leaf in pairs]
        self.positions = [at for at, leaf in enumerate(self._leaves) if is_float_leaf(leaf)]
        self.shapes = [getattr(self._leaves[at], "shape", ()) for at in self.positions]
        self.are_complex = [is_complex_leaf(self._leaves[at]) for at in self.positions]
        self.arrays = self.parts([self._leaves[at] for at in self.positions])
        names = [
            name + jax.tree_util.keystr(pairs[at][0]) + part
            for at, flag in zip(self.positions, self.are_complex)
            for part in ((".real", ".imag") if flag else ("",))
        ]
        self.layout = Layout(tuple(names), tuple(getattr(leaf, "shape", ()) for leaf in self.arrays))
        if not self.positions:
            raise TypeError(f"{name}: there is no float here, so there is no derivative to check. Write 1.0, not 1")

    def parts(self, leaves: Sequence[Any]) -> list[Any]:
        """The real arrays that stand for other values of the float leaves."""
        pairs = zip(leaves, self.are_complex, strict=True)
        return [
            part for x, flag in pairs for part in ((x.real, x.imag) if flag else (x.real if is_complex_leaf(x) else x,))
        ]

    def filled(self, arrays: Sequence[Any]) -> Any:
        parts = iter(arrays)
        leaves = [_from_parts(next(parts), next(parts)) if flag else next(parts) for flag in self.are_complex]
        given = dict(zip(self.positions, leaves))
        return self._structure.unflatten([given.get(at, leaf) for at, leaf in enumerate(self._leaves)])


def float_arguments(args: Any) -> FloatLeaves:
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple with one item per argument, such as (x,), not {type(args).__name__}")
    return FloatLeaves("args", tuple(args))


@dataclass(frozen=True)
class Settings:
    """`rtol` is the relative mismatch that is let through, and `probes` about how many directions are tried."""

    rtol: float
    probes: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        if not 0 <= self.rtol < 1 or self.probes < 1:
            raise ValueError(f"rtol must be in [0, 1) and probes at least 1, not {self.rtol} and {self.probes}")


@dataclass
class Subject:
    """`value(x)` and its claimed `derivatives`: FORWARD maps (x, tangent), and REVERSE maps (x, cotangent).

    `value` is itself a derivative of the user's function, taken in the modes `history`. Only the first `arguments`
    arrays of `inputs` are the user's; the rest are the tangent or cotangent of the last of those derivatives.
    """

    value: Map
    derivatives: dict[str, Map]
    point: Vector
    inputs: Layout
    outputs: Layout
    arguments: int
    history: tuple[str, ...]
    # How a derivative that came as a callable was given. Reports name that in place of the modes.
    form: str | None = None
    # The product of the tangents and cotangents so far that were single numbers. Reports divide it out.
    gain: float = 1.0
    # A reverse mode that is not under test. It only shows which entries are small.
    guide: Map | None = None

    @property
    def order(self) -> int:
        return len(self.history) + 1

    def mode_name(self, mode: str) -> str:
        return self.form or " over ".join([mode, *reversed(self.history)])


def jittered(function: Map, rng: np.random.Generator, pinned: Sequence[Vector] | None) -> Map:
    return function.jittered(rng, pinned) if hasattr(function, "jittered") else function


def rounding_noise(
    function: Map,
    vectors: Sequence[Vector],
    rng: np.random.Generator,
    *,
    exact_operands: bool = False,
    pinned: bool = False,
) -> Vector:
    """How far each result moves when the operands move by a few units in the last place.

    With `exact_operands`, each move is paired with its opposite, which leaves only the function's own rounding. If
    `pinned`, a special case for these very operands is not mistaken for noise.
    """
    shaken, centre = jittered(function, rng, vectors if pinned else None), function(*vectors)
    changes = []
    for _ in range(_JITTER_TRIALS):
        moves = [np.spacing(x) * rng.choice(_MOVES, x.shape) * (x != 0) for x in vectors]
        change = shaken(*map(np.add, vectors, moves)) - centre
        if exact_operands:
            change = (change + (shaken(*map(np.subtract, vectors, moves)) - centre)) / 2
        changes.append(finite(change))
    noise = np.abs(changes).max(axis=0)
    if pinned:
        # Neighbours that agree with each other, and not with the centre, show a special case.
        noise = np.where(np.ptp(changes, axis=0) < noise / 1000, np.ptp(changes, axis=0), noise)
    return np.maximum(noise, EPSILON * np.abs(finite(centre)))  # type: ignore[no-any-return]


def finite(values: Vector, otherwise: float = 0.0) -> Vector:
    return np.where(np.isfinite(values), values, otherwise)
