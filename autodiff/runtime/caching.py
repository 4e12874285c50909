"""What compiled code is looked up by, and a cache that is bounded in bytes."""

import dataclasses
import itertools
import math
import threading
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

import jax
import numpy as np

from prims.ir.graph import Node, Params
from prims.ir.options import current_options
from prims.ir.program import Program

T = TypeVar("T")

_X64, _DTYPES, _RANKS = jax.enable_x64, jax.numpy_dtype_promotion, jax.numpy_rank_promotion
_PRECISION, _GENERATOR, _BITS = jax.default_matmul_precision, jax.default_prng_impl, jax.threefry_partitionable


def settings() -> Hashable:
    """Our options, and those of JAX's that tracing can depend on. JAX looks after the ones that only lowering reads."""
    return current_options(), _X64.value, _DTYPES.value, _RANKS.value, _PRECISION.value, _GENERATOR.value, _BITS.value


def fine_print(value: Any) -> object:
    """What `==` overlooks in a static argument: that 1, 1.0 and True differ, and 0.0 and -0.0, at any depth."""
    if isinstance(value, int | str):
        return type(value)
    if isinstance(value, float | np.floating):
        return type(value), math.copysign(1, value)
    if isinstance(value, tuple):
        return type(value), *map(fine_print, value)
    if isinstance(value, frozenset):
        return frozenset((item, fine_print(item)) for item in value)
    if dataclasses.is_dataclass(type(value)) and value.__dataclass_params__.eq:
        return type(value), *[fine_print(getattr(value, item.name, None)) for item in dataclasses.fields(value)]
    return type(value)


class Describer:
    """For `Program.described`: an equation's params, with its bodies and its user's rule spelled out."""

    def __init__(self, *, unread_rules_alike: bool) -> None:
        self._unread_rules_alike = unread_rules_alike
        # Rules refer to each other in cycles, so one that is met again is given by its number.
        self._met: dict[int, int] = {}

    def __call__(self, node: Node) -> Params:
        return {name: self.spelled(value) for name, value in node.params.items()} if node.op.multiple else node.params

    def spelled(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self.spelled, value))
        if not isinstance(value, Program) and not hasattr(value, "meaning"):
            return value
        if id(value) in self._met:
            return self._met[id(value)]
        self._met[id(value)] = len(self._met)
        if isinstance(value, Program):
            return value.described(self)
        return value.traits, self.spelled(value.meaning_so_far if self._unread_rules_alike else value.meaning)


class _Key:
    """A large tuple, hashed once."""

    def __init__(self, value: Hashable) -> None:
        self._value, self._hash = value, hash(value)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._value == other._value


@dataclasses.dataclass
class _Entry(Generic[T]):
    value: T
    nbytes: int
    used: int


class BoundedCache(Generic[T]):
    """Drops what was used least recently to stay within `budget` bytes, but keeps a loop's few large programs."""

    ALWAYS_KEPT = 8

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._entries: dict[_Key, _Entry[T]] = {}
        self._clock, self._lock = itertools.count(), threading.Lock()

    def get(self, key: Hashable) -> T | None:
        if (entry := self._entries.get(_Key(key))) is None:
            return None
        entry.used = next(self._clock)
        return entry.value

    def put(self, key: Hashable, value: T, nbytes: int) -> None:
        with self._lock:
            self._entries[_Key(key)] = _Entry(value, nbytes, next(self._clock))
            latest = sorted(self._entries.items(), key=lambda item: -item[1].used)
            totals = itertools.accumulate(entry.nbytes for _, entry in latest)
            if (count := max(self.ALWAYS_KEPT, sum(total <= self.budget for total in totals))) < len(latest):
                self._entries = dict(latest[:count])
