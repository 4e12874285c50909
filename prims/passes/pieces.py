"""Join the pieces of an array, where each is padded to the whole and all are added.

That is how the gradient of `w[:, 0]`, `w[:, 1]` and so on arrives. Each of n pieces costs a pass over all n.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from prims.ir.graph import Node, consumers
from prims.ir.program import Program
from prims.ir.types import ArrayType, replaced
from prims.primitives import build, elementwise as ew, shape

# Fewer pieces fuse well enough, and shorter runs of entries are slow to copy.
_LEAST_PIECES, _LEAST_RUN = 3, 16


class _Pieces(NamedTuple):
    axis: int
    # By their start and stop along the axis. There are zeros between them.
    at: dict[tuple[int, int], Node]


def join_pieces(program: Program) -> Program:
    if sum(node.op is shape.pad for node in program.nodes) < _LEAST_PIECES:
        return program
    readers, known = consumers(program.nodes), dict[Node, _Pieces]()

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node.op is shape.pad and (piece := _padded(node, *inputs)):
            known[node] = piece
        private = node.op is ew.add and all(x in known and len(readers[x]) == 1 for x in node.inputs)
        if private and (total := _added(*[known[x] for x in node.inputs])):
            known[node] = total
            # A longer sum does not read this one, which is then dead.
            return [_joined(node, total)] if len(total.at) >= _LEAST_PIECES else node.rebuild(inputs)
        return node.rebuild(inputs)

    return program.rewrite(visit)


def _padded(node: Node, x: Node) -> _Pieces | None:
    if node.params["between"] != (0,):
        return None
    (axis,), (start,) = node.params["axes"], node.params["before"]
    long = math.prod(x.shape[axis:]) >= _LEAST_RUN
    return _Pieces(axis, {(start, start + x.shape[axis]): x}) if long else None


def _added(a: _Pieces, b: _Pieces) -> _Pieces | None:
    """Each entry's terms stay in their order."""
    spans = sorted(a.at.keys() | b.at.keys())
    if a.axis != b.axis or any(first[1] > second[0] for first, second in itertools.pairwise(spans)):
        return None
    both = {span: ew.add(a.at[span], b.at[span]) for span in a.at.keys() & b.at.keys()}
    return _Pieces(a.axis, a.at | b.at | both)


def _joined(node: Node, pieces: _Pieces) -> Node:
    def gap(size: int) -> list[Node]:
        return [build.zeros(ArrayType(replaced(node.shape, pieces.axis, size), node.dtype))] if size else []

    parts, end = [], 0
    for start, stop in sorted(pieces.at):
        # The padding of the other pieces was added to each.
        parts += [*gap(start - end), build.plus_zero(pieces.at[start, stop])]
        end = stop
    return build.concatenate(parts + gap(node.shape[pieces.axis] - end), pieces.axis)
