"""A region that maps over rows: what each of its nodes reads, and which loops compute it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from prims.ir.graph import Node
from prims.ir.program import Program
from prims.ir.types import without
from prims.primitives import shape
from prims.primitives.indexing import scatter


def kept_axes(broadcast: Node) -> tuple[int, ...]:
    return without(tuple(range(broadcast.ndim)), broadcast.params["axes"])


class Read(NamedTuple):
    """A node, read in tiles along an axis, or whole if that is `None`."""

    node: Node
    axis: int | None

    def behind_broadcast(self) -> "Read":
        """A broadcast is never stored: a tile reads its operand, and repeats that."""
        node, axis = self
        if node.op is not shape.broadcast:
            return self
        kept = kept_axes(node)
        return Read(node.inputs[0], kept.index(axis) if axis in kept else None).behind_broadcast()


@dataclass
class TiledRegion:
    count: int
    # The nodes that are computed in tiles, with the axis of their rows.
    axis: dict[Node, int] = field(default_factory=dict)
    # The nodes of which each tile computes a share, with the reducer that joins the shares.
    reducer: dict[Node, str] = field(default_factory=dict)
    # What every tile computes and reads whole: an equation with several results, and those of them that have no rows.
    repeated: set[Node] = field(default_factory=set)
    # How all of those read their operands.
    reads: dict[Node, list[Read]] = field(default_factory=dict)
    # Those of the shares that are made of other shares.
    derived: set[Node] = field(default_factory=set)
    # (reader, operand), where a later loop must read the very operand that an earlier one computed.
    stored: set[tuple[Node, Node]] = field(default_factory=set)
    # For a loop or a branch, the region of each body, and how its outputs are read.
    inner: dict[Node, list[tuple["TiledRegion", list[Read]]]] = field(default_factory=dict)

    def sources(self, node: Node) -> list[tuple[Read, bool]]:
        """What a node reads, and whether each is computed in the same tile."""
        if node not in self.reads:
            return [(Read(x, None), False) for x in node.inputs]
        reads = [read.behind_broadcast() for read in self.reads[node]]
        again = [
            x in self.repeated if axis is None else self.axis.get(x) == axis and (node, x) not in self.stored
            for x, axis in reads
        ]
        return [(read, node in self.derived or same) for read, same in zip(reads, again)]

    def stages(self, program: Program) -> dict[Node, int]:
        """How many loops must finish before each node can be computed."""
        stage: dict[Node, int] = defaultdict(int)
        for node in program.nodes:
            waits = [stage[read.node] + (read.node in self.reads and not same) for read, same in self.sources(node)]
            stage[node] = max(waits, default=0)
        return stage

    def is_scattered(self, node: Node) -> bool:
        return node.op is scatter and node in self.reducer

    def release(self, node: Node) -> None:
        """Leave a node to be computed whole."""
        for table in (self.axis, self.reducer, self.reads):
            table.pop(node, None)
        self.derived.discard(node)


def leave_out_light_work(program: Program, rows: TiledRegion, heavy: int) -> None:
    """Run whole what is light and waits for a finished loop, as the softmax of one number for each row does.

    Its light operands are then stored, where each further loop would compute them again from the heavy ones.
    """
    stage = rows.stages(program)
    if not any(stage[node] for node in rows.reads):
        return
    # The last stage of the heavy work behind each node.
    behind: dict[Node, int] = {}
    light = set[Node]()
    for node in filter(rows.reads.__contains__, program.nodes):
        fed = [(x, same) for (x, axis), same in rows.sources(node) if same or axis is not None]
        values = [x for x in (node, *[x for x, _ in fed]) if x not in rows.reducer]
        if node in rows.repeated or any(x in rows.repeated or x.type.nbytes >= heavy for x in values):
            behind[node] = stage[node]
        else:
            behind[node] = max((behind[x] for x, same in fed if same), default=-1)
            light.add(node)
    for node in [node for node in light if behind[node] < stage[node]]:
        rows.release(node)
    # What reads only stored rows joins them, so that an extreme is taken of the very values that it will meet.
    stored = {x for node in light if node not in rows.reads for x in node.inputs if x in rows.axis}
    for node in (node for node in program.nodes if node in light and node in rows.reads):
        if all(x in stored or x not in rows.reads for (x, _), _ in rows.sources(node)):
            rows.release(node)
    for node in filter(rows.derived.__contains__, program.nodes):
        if not all(x in rows.reducer for x in node.inputs):
            rows.release(node)


def loop_results(program: Program, rows: TiledRegion) -> Sequence[list[Node]]:
    """What each loop must give. A tile that needs a finished result waits for the next loop, which recomputes."""
    stage = rows.stages(program)
    live, whole = set(program.outputs), set(program.outputs)
    for node in reversed(program.nodes):
        for read, same in rows.sources(node) if node in live else ():
            live.add(read.node)
            whole.update([] if same else [read.node])
    loops: dict[int, list[Node]] = defaultdict(list)
    for node in program.nodes:
        if node in whole and node in rows.reads:
            loops[stage[node]].append(node)
    return [loops[number] for number in sorted(loops)]


def tile_nodes(program: Program, rows: TiledRegion, results: Sequence[Node]) -> tuple[list[Node], list[Read]]:
    """The nodes of one loop's body, and what they read from outside it."""
    needed, outside = set(results), dict[Read, None]()
    for node in reversed(program.nodes):
        for read, same in rows.sources(node) if node in needed else ():
            if same:
                needed.add(read.node)
            else:
                outside[read] = None
    return [node for node in program.nodes if node in needed], list(outside)
