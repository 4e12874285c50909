"""Where the entries of a body's small values lie once like equations are one, and how to collect them in one array.

in:  p[4], p[2], and the constants 1 and 5
out: concatenate([p[[4, 2]], [1, 5]])
"""

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from autodiff.derivatives import joining
from autodiff.derivatives.gathering import gather
from autodiff.derivatives.slicing import strided_slice
from prims.ir.graph import Node, Params, placeholder
from prims.ir.types import INT32, ArrayType, Shape
from prims.primitives import build
from prims.primitives.constants import constant, literal

_CONSTANTS, _CAPTURED = "constants", "captured"


class _Place(NamedTuple):
    array: Node
    # Of a value's entries in that array, when both are flattened.
    positions: np.ndarray


class Entries:
    """Maps the old nodes to new ones. Several `captured` inputs can arrive as one array, which is in `bundles`."""

    def __init__(self, captured: Container[Node]) -> None:
        self.new: dict[Node, Node] = {}
        self.results: dict[Node, Sequence[Node]] = {}
        self.bundles: dict[tuple[Node, ...], Node] = {}
        self._same_entries: dict[Node, Node] = {}
        self._captured, self._places = captured, dict[Node, _Place]()

    def __getitem__(self, node: Node) -> Node:
        if node not in self.new:
            array, positions = self._places[node]
            self.new[node] = build.reshape(_taken(array, positions), node.shape)
        return self.new[node]

    def stack_up(self, nodes: Sequence[Node], array: Node) -> None:
        """The nodes are the rows of a new array."""
        for node, positions in zip(nodes, np.arange(array.size).reshape(len(nodes), -1)):
            self._places[node] = _Place(array, positions)

    def view(self, node: Node) -> None:
        (x,) = node.inputs
        if x not in self._places or x in self.new:
            (self.new[node],) = node.rebuild([self[x]])
        whole = self._same_entries.get(x, x)
        if node.op is not strided_slice and (whole.op is constant or whole in self._captured):
            self._same_entries[node] = whole
            return
        read = positions_read(x.shape, node.params) if node.op is strided_slice else np.arange(node.size)
        place = self._places.get(x)
        self._places[node] = _Place(place.array, place.positions[read]) if place else _Place(self.new[x], read)

    def source(self, node: Node) -> Hashable:
        """Values with one source are collected by one equation."""
        if node in self._places:
            return self._places[node].array
        node = self._same_entries.get(node, node)
        return _CONSTANTS if node.op is constant else _CAPTURED if node in self._captured else node

    def joined(self, nodes: Sequence[Node]) -> Node:
        """The entries of all the nodes, end to end."""
        by_source: dict[Hashable, list[int]] = defaultdict(list)
        for at, node in enumerate(nodes):
            by_source[self.source(node)].append(at)
        parts = [self._from_one_source([nodes[at] for at in own]) for own in by_source.values()]
        if len(parts) == 1:
            return parts[0]
        spans = np.split(np.arange(sum(node.size for node in nodes)), np.cumsum([node.size for node in nodes])[:-1])
        order = np.concatenate([spans[at] for own in by_source.values() for at in own])
        return _taken(joining.concatenate.op(*parts, axis=0), np.argsort(order))

    def stacked(self, nodes: Sequence[Node]) -> Node:
        return build.reshape(self.joined(nodes), (len(nodes), *nodes[0].shape))

    def _from_one_source(self, nodes: list[Node]) -> Node:
        nodes = [self._same_entries.get(node, node) for node in nodes]
        first, size = nodes[0], sum(node.size for node in nodes)
        if first in self._places:
            return _taken(self._places[first].array, np.concatenate([self._places[x].positions for x in nodes]))
        if first.op is constant:
            return literal(np.concatenate([x.params["value"].array.ravel() for x in nodes]))
        if len(set(nodes)) == 1:
            return _taken(self[first], np.arange(size) % first.size)
        return self.bundles.setdefault(tuple(nodes), placeholder(ArrayType((size,), first.dtype)))


def positions_read(shape: Shape, params: Params) -> np.ndarray:
    """The positions in a flattened array that a `strided_slice` reads."""
    read = dict(zip(params["axes"], map(range, params["starts"], params["ends"], params["strides"])))
    return np.ravel(np.ravel_multi_index(np.ix_(*[read.get(at, range(size)) for at, size in enumerate(shape)]), shape))


def _taken(array: Node, positions: np.ndarray) -> Node:
    flat, steps = build.reshape(array, (array.size,)), set(np.diff(positions).tolist())
    if len(steps) <= 1 and (step := min(steps, default=1)) > 0:
        return build.slice_axis(flat, 0, int(positions[0]), int(positions[-1]) + 1, step)
    return gather(flat, literal(positions[:, None], INT32), axis=0, batch=0)
