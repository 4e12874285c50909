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

# Fewer pieces that leave gaps fuse well enough, and shorter runs of entries are slow to copy.
_LEAST_PIECES, _LEAST_RUN = 3, 16


class _Pieces(NamedTuple):
    axis: int
    # By their start and stop along the axis. There are zeros between them.
    at: dict[tuple[int, int], Node]
    # A whole array that they are added to, one after another.
    onto: Node | None = None


def join_pieces(program: Program) -> Program:
    if sum(node.op is shape.pad for node in program.nodes) < 2:
        return program
    readers, known = consumers(program.nodes), dict[Node, _Pieces]()

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node.op is shape.pad and (piece := _padded(node, *inputs)):
            known[node] = piece
        if node.op is not ew.add:
            return node.rebuild(inputs)
        first, second = (known.get(x) if len(readers[x]) == 1 else None for x in node.inputs)
        if first and second and (total := _added(first, second)):
            known[node] = total
            # A longer sum does not read this one, which is then dead.
            if len(total.at) >= _LEAST_PIECES or _leave_no_gap(total, node):
                return [_joined(node, total)]
        elif second and second.onto is None:
            known[node] = second._replace(onto=inputs[0])
        return node.rebuild(inputs)

    return program.rewrite(visit)


def _leave_no_gap(pieces: _Pieces, node: Node) -> bool:
    """As the two pieces of a `roll` do."""
    return sum(stop - start for start, stop in pieces.at) == node.shape[pieces.axis] and len(pieces.at) > 1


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
    shared = a.at.keys() & b.at.keys()
    if b.onto is not None or (a.onto is not None and shared):
        return None
    return a._replace(at=a.at | b.at | {span: ew.add(a.at[span], b.at[span]) for span in shared})


def _joined(node: Node, pieces: _Pieces) -> Node:
    def gap(size: int) -> list[Node]:
        return [build.zeros(ArrayType(replaced(node.shape, pieces.axis, size), node.dtype))] if size else []

    parts, end = [], 0
    for start, stop in sorted(pieces.at):
        # The padding of the other pieces was added to each.
        parts += [*gap(start - end), build.plus_zero(pieces.at[start, stop])]
        end = stop
    whole = build.concatenate(parts + gap(node.shape[pieces.axis] - end), pieces.axis)
    return whole if pieces.onto is None else ew.add(pieces.onto, whole)
