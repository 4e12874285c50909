"""A body goes in, and its equations come out in groups that compute the same formula from other entries and constants.

    in:  sin(p[0] * 2) + sin(p[1] * 3) + cos(p[2])
    out: the two products; the two sines; the cosine; the sum

Like equations are equally deep, so no group depends on itself. The same derivatives reach them, and they reach the same
outputs, so a zero that was symbolic in one is not a number in another.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from autodiff.derivatives.rule import passes_derivatives
from autodiff.derivatives.slicing import strided_slice
from prims.ir.graph import Node, consumers
from prims.ir.program import Program, bodies
from prims.ir.types import is_float
from prims.primitives import elementwise as ew, shape
from prims.primitives.constants import constant

# Fewer like equations stay apart. A small value is a scalar, or at most a point or a 3 × 3 matrix.
LEAST_ALIKE, _MOST_ENTRIES = 8, 9
# The enclosing requests whose derivatives reach a value, with a bit for each.
Activity = int
# The lowest bit marks what is made of derivatives. It stays as written, so that demand sees which entries are read.
MADE_OF_DERIVATIVES = 1


def is_small(node: Node) -> bool:
    return not node.op.multiple and 0 < node.size <= _MOST_ENTRIES and isinstance(node.dtype, np.dtype)


def is_view(node: Node) -> bool:
    """Whether a small node only names entries of its operand."""
    same_size = node.op in (shape.reshape, shape.broadcast) and node.size == node.inputs[0].size
    return (same_size or node.op is strided_slice) and is_small(node)


def can_merge(node: Node) -> bool:
    batches = node.op.pointwise or node.op.batch is not None or node.op.axes is not None
    return batches and bool(node.inputs) and is_small(node) and not is_view(node) and not bodies(node.params)


class Summand(NamedTuple):
    node: Node
    negated: bool = False


class Group(NamedTuple):
    nodes: list[Node]
    # They are sums of unlike terms, or of many.
    ragged: bool = False


class Likeness:
    def __init__(self, body: Program, activity: Mapping[Node, Activity]) -> None:
        self._body, self._activity = body, activity
        # A running total is one equation here: the last addition, with all the terms.
        self.summands: dict[Node, list[Summand]] = {}
        self._partial: set[Node] = set()
        readers, outputs = consumers(body.nodes), set(body.outputs)
        for node in body.nodes:
            if node.op in (ew.add, ew.sub) and is_small(node) and is_float(node.dtype) and not self.stays(node):
                private = [x in self.summands and len(readers[x]) == 1 and x not in outputs for x in node.inputs]
                self._extend(node, private)

    def stays(self, node: Node) -> bool:
        return bool(self._activity.get(node, 0) & MADE_OF_DERIVATIVES)

    def _extend(self, node: Node, private: list[bool]) -> None:
        """Only the longer side goes on. A difference that is added to a total must still cancel first."""
        lengths = [len(self.summands[x]) if flag else 1 for x, flag in zip(node.inputs, private)]
        at = int(node.op is ew.add and lengths[1] > lengths[0])
        total, term = node.inputs[at], node.inputs[1 - at]
        self.summands[node] = self.summands.pop(total) if private[at] else [Summand(total)]
        self.summands[node].append(Summand(term, node.op is ew.sub))
        self._partial.update([total] if private[at] else ())

    def operands(self, node: Node) -> list[Node]:
        return [x for x, _ in self.summands[node]] if node in self.summands else list(node.inputs)

    def _outputs_reached(self) -> dict[Node, int]:
        reached: dict[Node, int] = defaultdict(int)
        for at, y in enumerate(self._body.outputs):
            reached[y] |= 1 << at
        for node in filter(passes_derivatives, reversed(self._body.nodes)):
            for x in node.inputs:
                reached[x] |= reached[node]
        return reached

    def _levels(self) -> list[list[Node]]:
        depth, levels = dict.fromkeys(self._body.inputs, 0), defaultdict(list)
        for node in self._body.nodes:
            if node not in self._partial:
                depth[node] = 1 + max((depth[x] for x in self.operands(node)), default=0)
                levels[depth[node]].append(node)
        return [levels[at] for at in sorted(levels)]

    def groups(self) -> Iterator[Group]:
        """Each group comes after those of its operands."""
        reached, numbers = self._outputs_reached(), dict[Hashable, int]()
        kind: dict[Node, Hashable] = {x: (x.type, self._activity[x]) if is_small(x) else x for x in self._body.inputs}
        for depth, level in enumerate(self._levels()):
            alike: dict[Hashable, Group] = defaultdict(lambda: Group([]))
            for node in level:
                operands = tuple(kind[x] for x in self.operands(node))
                alike[self._formula(node), operands, reached[node] if can_merge(node) else 0].nodes.append(node)
            for key, (nodes, _) in list(alike.items()):
                if (first := nodes[0]) in self.summands and len(nodes) < max(LEAST_ALIKE, len(self.summands[first])):
                    pool = (depth, first.type, self._activity[first], reached[first])
                    alike.setdefault(pool, Group([], ragged=True)).nodes.extend(alike.pop(key).nodes)
            for key, group in alike.items():
                kind.update(dict.fromkeys(group.nodes, numbers.setdefault(key, len(numbers))))
                yield group

    def _formula(self, node: Node) -> Hashable:
        if node in self.summands:
            return tuple(negated for _, negated in self.summands[node])
        if not is_small(node) or self.stays(node):
            return node.types if node.op.multiple else node
        if node.op is constant:
            # The rules read a zero or an infinity off the program, where it fills a constant.
            value = node.params["value"].array
            return node.type if value.all() and np.isfinite(value).all() else node
        return (node.op, node.type) if is_view(node) else (node.op, *sorted(node.params.items()))
