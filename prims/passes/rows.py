"""Find the part of a program that maps over rows: the points of a batch, say, or the directions of a Jacobian."""

from collections import deque
from collections.abc import Hashable, Iterable, Sequence

from prims.ir.axes import axis_map
from prims.ir.graph import INPUT, PICK, Node, consumers, topological
from prims.ir.program import Program, bodies
from prims.passes.ports import CONTROL, Port, wiring
from prims.passes.regions import Read, TiledRegion, kept_axes
from prims.passes.shares import is_linear_in, scatters_into_nothing
from prims.primitives import elementwise as ew, reduction, shape
from prims.primitives.constants import constant
from prims.primitives.control import barrier
from prims.primitives.indexing import scatter
from prims.primitives.uniform import uniform_value

# These may act on each tile's share of a sum before the shares are added.
_LINEAR = (ew.add, ew.sub, shape.reshape, shape.transpose, reduction.reduce_sum)
# A value this many times smaller than the largest may be held whole.
LIGHTER = 16


def find_rows(
    program: Program, seed: Node, axis: int, *, light_too: bool = False, through_control: bool = False
) -> TiledRegion:
    """Follow an axis of `seed` forward through all that reads it, and back through all that is large."""
    search = _Search(program, seed.shape[axis], 0 if light_too else seed.type.nbytes // LIGHTER, through_control)
    search.follow([Read(seed, axis)])
    rows = search.rows
    # Between two loops, what has no rows stays in the tile too: otherwise the second would wait for the first.
    feeding = set(topological(rows.reads)) if rows.repeated else ()
    for node in (node for node in program.nodes if node not in rows.reads and node.op is not shape.broadcast):
        reads = [Read(x, None) for x in node.inputs]
        inside = [x for x, _ in map(Read.behind_broadcast, reads) if x in rows.reads]
        if (node in feeding or node.op is PICK) and inside and rows.repeated.issuperset(inside) and _may_repeat(node):
            search.repeat(node, reads)
        elif node.op in _LINEAR and all(rows.reducer.get(x) == "sum" and x.op is not scatter for x in node.inputs):
            search.derive(node)
    return rows


def _may_repeat(node: Node) -> bool:
    """An operator of which nothing is known may have an effect."""
    if node.op in CONTROL:
        return all(_may_repeat(inner) for body in bodies(node.params) for inner in body.nodes)
    return node.op in (constant, PICK, barrier) or node.op.pointwise or axis_map(node) is not None


class _Search:
    def __init__(self, program: Program, count: int, heavy: int, through_control: bool, *, is_body: bool = False):
        self.rows, self._readers = TiledRegion(count), consumers(program.nodes)
        self._heavy, self._through_control, self._is_body = heavy, through_control, is_body
        self._queue = deque[Node]()
        self._refused: set[tuple[Node, Port, int]] = set()

    def follow(self, seeds: Iterable[Read]) -> None:
        for node, axis in map(Read.behind_broadcast, seeds):
            if axis is not None:
                self._claim(node, None, axis)
        while self._queue:
            node = self._queue.popleft()
            for (operand, along), _ in self.rows.sources(node):
                if along is not None and operand.type.nbytes >= self._heavy:
                    self._claim(operand, None, along)
            if node in self.rows.axis:
                self._claim_readers(node, self.rows.axis[node])

    def repeat(self, node: Node, reads: list[Read]) -> None:
        self.rows.reads[node] = reads
        self.rows.repeated.add(node)

    def derive(self, node: Node) -> None:
        self.rows.reducer[node], self.rows.reads[node] = "sum", [Read(x, None) for x in node.inputs]
        self.rows.derived.add(node)

    def _claim_readers(self, node: Node, axis: int) -> None:
        for reader in self._readers.get(node, ()):
            if reader.op is shape.broadcast:
                self._claim_readers(reader, kept_axes(reader)[axis])
            elif reader.op.multiple:
                self._claim_several(reader, [at for at, x in enumerate(reader.inputs) if x is node], [], axis)
            else:
                self._claim(reader, reader.inputs.index(node), axis)

    def _claim(self, node: Node, operand: int | None, axis: int) -> None:
        """The rows are along `axis` of that operand, or of the result."""
        rows = self.rows
        if node.op is PICK:
            return self._claim_several(node.inputs[0], [], [node.params["index"]], axis)
        if node.op is INPUT and self._is_body and node not in rows.axis:
            rows.axis[node] = axis
            return self._queue.append(node)
        rule = None if node in rows.reads else axis_map(node)
        name = rule and (rule.result if operand is None else rule.operands[operand])[axis]
        if rule is None or name is None:
            return None
        if name in rule.result:
            rows.axis[node] = rule.result.index(name)
        elif reducer := node.params["reducer"] if scatters_into_nothing(node) else rule.reducer:
            rows.reducer[node] = reducer
        else:
            return None
        rows.reads[node] = [
            Read(x, ns.index(name) if name in ns else None) for x, ns in zip(node.inputs, rule.operands)
        ]
        return self._queue.append(node)

    def _claim_several(self, node: Node, operands: list[int], results: list[int], axis: int) -> None:
        """The rows are along `axis` of those operands and results."""
        rows = self.rows
        if self._through_control and node.op is barrier:
            along = [read.axis for read in rows.reads.get(node, ())] or [None] * len(node.inputs)
            if new := [at for at in operands + results if along[at] is None]:
                along = [axis if at in new else known for at, known in enumerate(along)]
                self._enter(node, along, along)
        elif self._through_control and node.op in CONTROL and node not in rows.reads:
            wired = wiring(node)
            ports = [wired.operands[at] for at in operands] + [wired.results[at] for at in results]
            if axis >= ports[0].stacked and (node, ports[0], axis) not in self._refused:
                self._refused.add((node, ports[0], axis))
                self._claim_control(node, {ports[0].name: axis - ports[0].stacked})

    def _claim_control(self, node: Node, axes: dict[Hashable, int]) -> None:
        """A tile may run a loop of its own if every step keeps the rows apart, and only adds up what mixes them."""
        wired, count = wiring(node), self.rows.count
        searches = [_Search(body, count, 0, True, is_body=True) for body, _, _ in wired.bodies]
        ends = [list(zip(body.inputs + body.outputs, ins + outs)) for body, ins, outs in wired.bodies]
        known = 0
        while known < len(axes):
            known = len(axes)
            for search, own in zip(searches, ends):
                seeds = [Read(x, axes[port.name]) for x, port in own if port.name in axes]
                if any(x.shape[axis:][:1] != (count,) for x, axis in seeds):
                    return
                search.follow(seeds)
                axes = {port.name: axis for x, port in own if (axis := search._axis_of(x)) is not None} | axes
        summed = {
            port.name
            for search, (body, _, outs) in zip(searches, wired.bodies)
            for port, has_share in zip(outs, search._reached_by_shares(body))
            if has_share
        }
        # A tile's sum starts from what the carry starts from.
        starts = [x for x, port in zip(node.inputs, wired.operands) if port.name in summed]
        if summed - {port.name for port in wired.results} or any(uniform_value(x) != 0 for x in starts):
            return
        inner = []
        for search, (body, ins, outs) in zip(searches, wired.bodies):
            outputs = [Read(y, axes.get(port.name)) for y, port in zip(body.outputs, outs)]
            search._derive_shares(body, [x for x, port in zip(body.inputs, ins) if port.name in summed])
            inputs = [Read(x, axes.get(port.name)) for x, port in zip(body.inputs, ins)]
            if not search._is_closed(body, inputs + outputs, [port.name in summed for port in ins + outs]):
                return
            inner.append((search.rows, outputs))
        self.rows.inner[node] = inner
        operands, results = ([port.axis_outside(axes) for port in ports] for ports in (wired.operands, wired.results))
        self._enter(node, operands, results, [port.name in summed for port in wired.results])

    def _enter(
        self, node: Node, operands: Sequence[int | None], results: Sequence[int | None], summed: Sequence[bool] = ()
    ) -> None:
        """Take in an equation with several results, given the axes of the rows in each operand and result."""
        rows = self.rows
        self.repeat(node, list(map(Read, node.inputs, operands)))
        self._queue.append(node)
        for pick in self._readers[node]:
            at = pick.params["index"]
            self.repeat(pick, [Read(node, None)])
            if (axis := results[at]) is not None:
                self._queue.extend([] if pick in rows.axis else [pick])
                rows.axis[pick] = axis
            elif summed and summed[at]:
                rows.reducer[pick] = "sum"
            else:
                continue
            rows.repeated.remove(pick)

    def _axis_of(self, node: Node) -> int | None:
        if node.op is not shape.broadcast:
            return self.rows.axis.get(node)
        return None if (axis := self._axis_of(node.inputs[0])) is None else kept_axes(node)[axis]

    def _reached_by_shares(self, body: Program) -> list[bool]:
        reached = set(self.rows.reducer)
        for node in body.nodes:
            reached.update([] if reached.isdisjoint(node.inputs) else [node])
        return [y in reached for y in body.outputs]

    def _derive_shares(self, body: Program, carried: list[Node]) -> None:
        reducer = self.rows.reducer
        reducer.update(dict.fromkeys(carried, "sum"))
        for node in body.nodes:
            if node not in self.rows.reads and is_linear_in(node, [reducer.get(x) == "sum" for x in node.inputs]):
                self.derive(node)

    def _is_closed(self, body: Program, ends: list[Read], summed: list[bool]) -> bool:
        """Whether nothing in a body needs the rows of another tile, or a finished sum."""
        rows = self.rows

        def fits(read: Read, may_be_share: bool) -> bool:
            x, axis = read.behind_broadcast()
            return rows.axis.get(x) == axis and (may_be_share or x not in rows.reducer)

        for node in (node for node in body.nodes if node.op is not shape.broadcast):
            reads = rows.reads.get(node) or [Read(x, None) for x in node.inputs]
            if not all(fits(read, node in rows.derived) for read in reads):
                return False
            if node not in rows.reads and not _may_repeat(node):
                return False
        shares = [end.node for end, flag in zip(ends, summed) if flag]
        are_sums = all(rows.reducer.get(y) == "sum" or uniform_value(y) == 0 for y in shares)
        return are_sums and all(flag <= (end.axis is None) and fits(end, flag) for end, flag in zip(ends, summed))
