"""Entries go in, some of them at one place. They come out as one list, or summed at the places that are asked for.

in:  a at (0, 1), b at (2, 2) and c at (0, 1)
out: [a + c, b] at [(0, 1), (2, 2)]
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.derivatives import gathering
from autodiff.planner.local import marks as marking
from autodiff.planner.local.marks import Marks
from autodiff.planner.local.terms import keep
from autodiff.planner.sparse.linear_maps import Entries, flattened
from prims.ir.graph import Node
from prims.ir.types import INT32, ArrayType, DType
from prims.primitives import build, elementwise as ew, reduction
from prims.primitives.constants import literal

# Rows and columns, flat and counted from 0.
Places = tuple[Marks, Marks]


def _take(x: Node, positions: Marks) -> Node:
    index = positions if isinstance(positions, Node) else literal(positions, INT32)
    return gathering.gather(x, build.new_axis(index, 1), axis=0, batch=0)


def _add_at(x: Node, positions: Marks, updates: Node) -> Node:
    index = positions if isinstance(positions, Node) else literal(positions, INT32)
    return gathering.scatter(x, build.new_axis(index, 1), updates, axis=0, batch=0, overwrite=False)


def _whole(marks: Marks, like: Node) -> Node:
    return build.broadcast_to(marking.as_node(marks), like.shape)


def _keys(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """One number for each place, in the order of the rows."""
    return np.asarray((rows.astype(np.int64) << 32) + columns)


class Assembly:
    def __init__(self, parts: Sequence[Entries], dtype: DType) -> None:
        self.parts = [part._replace(values=build.convert(part.values, dtype)) for part in parts if part.values.size]
        self.values = flattened([part.values for part in self.parts] or [build.zeros(ArrayType((0,), dtype))])
        self.is_known = all(isinstance(marks, np.ndarray) for part in self.parts for marks in part[1:])

    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the values that have a place, in order of their keys, and those keys."""
        each: list[Any] = [np.zeros(0, np.int64)]
        for values, rows, columns in self.parts:
            assert isinstance(rows, np.ndarray)
            assert isinstance(columns, np.ndarray)
            each.append(
                np.broadcast_to(
                    np.where((rows > 0) & (columns > 0), _keys(rows - 1, columns - 1), -1), values.shape
                ).ravel()
            )
        keys = np.concatenate(each)
        order = np.argsort(keys, kind="stable")[np.count_nonzero(keys < 0) :]
        return order, keys[order]

    def listed(self) -> tuple[Node, Places]:
        """Known places come once each, row by row. Among traced ones, an empty slot is a zero at (0, 0)."""
        if self.is_known:
            sources, keys = self._sorted()
            first = np.diff(keys, prepend=-1) != 0
            data = self._summed(sources, np.cumsum(first) - 1, int(first.sum()))
            return data, ((keys[first] >> 32).astype(INT32), (keys[first] & 0xFFFFFFFF).astype(INT32))
        rows, columns = (flattened([_whole(part[side], part.values) for part in self.parts]) for side in (1, 2))
        zero, one = build.zeros(rows.type), build.full(rows.type, 1)
        placed = ew.and_(ew.ne(rows, zero), ew.ne(columns, zero))
        return keep(placed, self.values), (keep(placed, ew.sub(rows, one)), keep(placed, ew.sub(columns, one)))

    def at(self, places: Places) -> Node:
        rows, columns = places
        if self.is_known and isinstance(rows, np.ndarray) and isinstance(columns, np.ndarray):
            return self._at_known(_keys(rows, columns))
        data, own = self.listed()
        wanted, own = ([x if isinstance(x, Node) else literal(x, INT32) for x in pair] for pair in (places, own))  # type: ignore[assignment]
        if not data.size:
            return build.zeros(ArrayType(wanted[0].shape, data.dtype))
        if self.is_known:
            position, found = _search(own, wanted)  # type: ignore[arg-type]
            return keep(found, _take(data, position))
        by_column = reduction.argsort(wanted[1], axis=0)
        order = _take(by_column, reduction.argsort(_take(wanted[0], by_column), axis=0))
        ascending = [_take(x, order) for x in wanted]
        position, found = _search(ascending, own)  # type: ignore[arg-type]
        sums = _add_at(build.zeros(ArrayType(order.shape, data.dtype)), position, keep(found, data))
        return _take(sums, _search(ascending, wanted)[0])

    def _at_known(self, wanted: np.ndarray) -> Node:
        (sources, keys), (distinct, each) = self._sorted(), np.unique(wanted, return_inverse=True)
        position = np.searchsorted(distinct, keys).clip(max=len(distinct) - 1)
        sources, position = sources[distinct[position] == keys], position[distinct[position] == keys]
        if len(distinct) < len(wanted):
            return _take(self._summed(sources, position, len(distinct)), each)
        return self._summed(sources, np.argsort(each)[position], len(wanted))

    def _summed(self, sources: np.ndarray, targets: np.ndarray, count: int) -> Node:
        """For each of `count` places, the sum of the values at the `sources` that have it as their target."""
        if np.bincount(targets).max(initial=0) <= 1:
            positions = np.full(count, self.values.size)
            positions[targets] = sources
            return _take(build.pad_axis(self.values, 0, 0, int(len(targets) < count)), positions)
        # Each part is added on its own, so that XLA computes it in one loop. What is not wanted goes to a spare place.
        places, total = np.full(self.values.size, count), build.zeros(ArrayType((count + 1,), self.values.dtype))
        places[sources] = targets
        for (values, *_), own in zip(
            self.parts, np.split(places, np.cumsum([part.values.size for part in self.parts]))
        ):
            if np.any(own < count):
                total = _add_at(total, own, build.reshape(values, (values.size,)))
        return build.slice_axis(total, 0, 0, count)


def _search(ascending: Sequence[Node], wanted: Sequence[Node]) -> tuple[Node, Node]:
    """Bisection among pairs: the first position that holds each wanted one, and whether there is any."""
    size, type_ = ascending[0].size, wanted[0].type
    low, last = build.zeros(type_), build.full(type_, size - 1)
    for step in (2**bit for bit in reversed(range(size.bit_length()))):
        probe = ew.minimum(ew.add(low, build.full(type_, step - 1)), last)
        row, column = (_take(x, probe) for x in ascending)
        before = ew.or_(ew.lt(row, wanted[0]), ew.and_(ew.eq(row, wanted[0]), ew.lt(column, wanted[1])))
        low = ew.select(before, ew.minimum(ew.add(low, build.full(type_, step)), last), low)
    return low, ew.and_(*[ew.eq(_take(x, low), own) for x, own in zip(ascending, wanted)])
