"""A program goes in. It comes out with the contractions of a concatenation done part by part, if a part is bulky.

in:  j = concatenate([g, h], 1); j @ j.T
out: g @ g.T + h @ h.T
"""

import functools
import itertools
from collections.abc import Container, Sequence
from typing import NamedTuple

from prims.ir.axes import axis_map, resized
from prims.ir.graph import Node, consumers
from prims.ir.program import Program
from prims.ir.types import replaced
from prims.primitives import build, elementwise as ew, shape


class _Parts(NamedTuple):
    axis: int
    nodes: list[Node]

    @property
    def lengths(self) -> list[int]:
        return [part.shape[self.axis] for part in self.nodes]


def split_concatenations(program: Program, bulky: Container[Node], linear: Container[Node]) -> Program:
    """A concatenation that some equation needs whole is still there afterwards, which the caller sees in the cost."""
    readers = consumers(program.nodes)
    split: dict[Node, _Parts] = {}

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        parts: _Parts | Node | None
        if node.op is shape.concatenate and all(y in linear for y in readers[node]) and node not in program.outputs:
            parts = _runs(node, inputs, bulky)
        else:
            parts = _part_by_part(node, inputs, split) if node in linear else None
        if parts is None:
            return node.rebuild(inputs)
        if isinstance(parts, Node):
            return [parts]
        whole = build.concatenate(parts.nodes, parts.axis)
        split[whole] = parts
        return [whole]

    return program.rewrite(visit)


def _runs(node: Node, inputs: list[Node], bulky: Container[Node]) -> _Parts | None:
    """The bulky parts, and the others as one between each two of those."""
    axis, runs = node.params["axis"], list[Node]()
    for alone, run in itertools.groupby(zip(node.inputs, inputs), lambda pair: pair[0] in bulky):
        parts = [part for _, part in run]
        runs += parts if alone else [build.concatenate(parts, axis)]
    return _Parts(axis, runs) if len(runs) > 1 else None


def _part_by_part(node: Node, inputs: list[Node], split: dict[Node, _Parts]) -> _Parts | Node | None:
    at = next((at for at, x in enumerate(inputs) if x in split), None)
    if at is None or (rule := axis_map(node)) is None:
        return None
    first = split[inputs[at]]
    if (name := rule.operands[at][first.axis]) is None:
        return None

    def cut(x: Node, axis: int) -> list[Node]:
        if x in split and (split[x].axis, split[x].lengths) == (axis, first.lengths):
            return split[x].nodes
        if x.op is shape.broadcast and axis in x.params["axes"]:
            return [build.broadcast(x.inputs[0], replaced(x.shape, axis, n), x.params["axes"]) for n in first.lengths]
        edges = itertools.pairwise(itertools.accumulate(first.lengths, initial=0))
        return [build.slice_axis(x, axis, *edge) for edge in edges]

    count = len(first.nodes)
    operands = zip(*[cut(x, own.index(name)) if name in own else [x] * count for x, own in zip(inputs, rule.operands)])
    if name not in rule.result:
        return functools.reduce(ew.add, [node.op(*own, **node.params) for own in operands])
    axis = rule.result.index(name)
    return _Parts(axis, [resized(node, own, {axis: n})[0] for own, n in zip(operands, first.lengths)])
