"""Find the part of a program that maps over rows: the points of a batch, say, or the directions of a Jacobian."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from prims.ir.axes import axis_map
from prims.ir.graph import Node, consumers
from prims.ir.program import Program
from prims.ir.types import without
from prims.primitives import elementwise as ew, reduction, shape

# These may act on each tile's share of a sum before the shares are added.
_LINEAR = (ew.add, ew.sub, shape.reshape, shape.transpose, reduction.reduce_sum)
# A value this many times smaller than the largest may be held whole.
_LIGHTER = 16


class Read(NamedTuple):
    """A node, read in tiles along an axis, or whole if that is `None`."""

    node: Node
    axis: int | None

    def behind_broadcast(self) -> "Read":
        """A broadcast is never stored: a tile reads its operand, and repeats that."""
        node, axis = self
        if node.op is not shape.broadcast:
            return self
        kept = without(tuple(range(node.ndim)), node.params["axes"])
        return Read(node.inputs[0], kept.index(axis) if axis in kept else None).behind_broadcast()


@dataclass
class TiledRegion:
    count: int
    # The nodes that are computed in tiles, with the axis of their rows.
    axis: dict[Node, int] = field(default_factory=dict)
    # The nodes of which each tile computes a share, with the reducer that joins the shares.
    reducer: dict[Node, str] = field(default_factory=dict)
    # How all of those read their operands.
    reads: dict[Node, list[Read]] = field(default_factory=dict)
    # Those of the shares that are made of other shares.
    derived: set[Node] = field(default_factory=set)
    # (reader, operand), where a later loop must read the very operand that an earlier one computed.
    stored: set[tuple[Node, Node]] = field(default_factory=set)

    def sources(self, node: Node) -> list[tuple[Read, bool]]:
        """What a node reads, and whether each is computed in the same tile."""
        if node not in self.reads:
            return [(Read(x, None), False) for x in node.inputs]
        reads = [read.behind_broadcast() for read in self.reads[node]]
        again = [self.axis.get(x, -1) == axis and (node, x) not in self.stored for x, axis in reads]
        return [(read, node in self.derived or same) for read, same in zip(reads, again)]

    def stages(self, program: Program) -> dict[Node, int]:
        """How many loops must finish before each node can be computed."""
        stage: dict[Node, int] = defaultdict(int)
        for node in program.nodes:
            waits = [stage[read.node] + (read.node in self.reads and not same) for read, same in self.sources(node)]
            stage[node] = max(waits, default=0)
        return stage


def find_rows(program: Program, seed: Node, axis: int, *, light_too: bool = False) -> TiledRegion:
    """Follow an axis of `seed` forward through all that reads it, and back through all that is large."""
    rows, readers = TiledRegion(seed.shape[axis]), consumers(program.nodes)
    heavy, queue = 0 if light_too else seed.type.nbytes // _LIGHTER, deque[Node]()

    def claim(node: Node, operand: int | None, axis: int) -> None:
        """The rows are along `axis` of that operand, or of the result."""
        rule = None if node in rows.reads or node.op.multiple else axis_map(node)
        name = rule and (rule.result if operand is None else rule.operands[operand])[axis]
        if rule is None or name is None or (name not in rule.result and rule.reducer is None):
            return
        rows.reads[node] = [
            Read(x, ns.index(name) if name in ns else None) for x, ns in zip(node.inputs, rule.operands)
        ]
        if name in rule.result:
            rows.axis[node] = rule.result.index(name)
        else:
            rows.reducer[node] = str(rule.reducer)
        queue.append(node)

    def claim_readers(node: Node, axis: int) -> None:
        for reader in readers[node]:
            if reader.op is shape.broadcast:
                claim_readers(reader, without(tuple(range(reader.ndim)), reader.params["axes"])[axis])
            else:
                claim(reader, reader.inputs.index(node), axis)

    claim(seed, None, axis)
    while queue:
        node = queue.popleft()
        for (operand, along), _ in rows.sources(node):
            if along is not None and operand.type.nbytes >= heavy:
                claim(operand, None, along)
        if node in rows.axis:
            claim_readers(node, rows.axis[node])
    for node in program.nodes:
        if node.op in _LINEAR and node not in rows.reads and all(rows.reducer.get(x) == "sum" for x in node.inputs):
            rows.reducer[node], rows.reads[node] = "sum", [Read(x, None) for x in node.inputs]
            rows.derived.add(node)
    return rows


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
