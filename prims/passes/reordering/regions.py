"""A program goes in, and the products come out that need not be stored, since only linear equations read them.

in:  g = outer(a, b); y = g @ v
out: g, which y reads
"""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property

from prims.ir.graph import Node, behind, consumers
from prims.ir.program import Program
from prims.passes.reordering.factored import RULES, diagonal_of, reads_diagonal
from prims.primitives import elementwise as ew, shape
from prims.primitives.accumulation import is_narrow
from prims.primitives.contraction import dot
from prims.primitives.reduction import reduce_sum
from prims.primitives.uniform import uniform_value

# A product is bulky if it has this many times the entries of everything that it is made of.
_BULKY = 2


def _is_linear(node: Node) -> bool:
    if node.op not in RULES or not all(x.size for x in (node, *node.inputs)):
        return False
    # In half precision each product is rounded so coarsely that another order gives another result.
    wide = getattr(node.dtype, "kind", None) == "f" and not is_narrow(node.dtype)
    if node.op is ew.select:
        return wide and uniform_value(node.inputs[2]) == 0
    return wide and (node.op is not shape.slice_ or reads_diagonal(node))


def _stored_size(x: Node) -> int:
    found = diagonal_of(x)
    return behind(found[0] if found else x, shape.broadcast).size


def _only_moves_or_scales(node: Node) -> bool:
    if node.op is ew.mul or node.op is ew.div:
        return any(uniform_value(x) is not None for x in node.inputs[node.op is ew.div :])
    return node.op in (shape.reshape, shape.transpose, shape.slice_, ew.neg)


class Regions:
    def __init__(self, program: Program) -> None:
        self._program, self._readers, outputs = program, consumers(program.nodes), set(program.outputs)
        self.linear = dict.fromkeys(filter(_is_linear, program.nodes))

        def reads_linearly(reader: Node, x: Node) -> bool:
            return reader in self.linear and not (reader.op is ew.div and reader.inputs[1] is x)

        self._avoidable = {
            x: None for x in self.linear if x not in outputs and all(reads_linearly(y, x) for y in self._readers[x])
        }

    @cached_property
    def _summed_next(self) -> set[Node]:
        """The values that are read only to be summed."""
        found: set[Node] = set()
        for node in reversed(self._avoidable):
            reader, *others = set(self._readers[node])
            if not others and (reader.op is reduce_sum or (reader in found and _only_moves_or_scales(reader))):
                found.add(node)
        return found

    def bulky(self, allowed: Callable[[Node], bool]) -> dict[Node, int]:
        """Bulky products and what follows from them linearly, each with the size of the largest value behind it."""
        found: dict[Node, int] = {}
        for node in filter(allowed, self.linear):
            follows = not found.keys().isdisjoint(node.inputs)
            if follows or node.op is dot or node.op is ew.mul:
                source = max(found.get(x) or _stored_size(x) for x in node.inputs)
                if node.size >= _BULKY * source or (follows and self._goes_into_sum(node)):
                    found[node] = source
        return found

    def _goes_into_sum(self, node: Node) -> bool:
        return node in self._summed_next and node.op not in (ew.add, ew.sub)

    def _all_bulky(self) -> Collection[Node]:
        return self.bulky(self._avoidable.__contains__)

    def _bulkiest(self) -> Collection[Node]:
        """As above, but a value is stored if a still larger product is made of it."""
        return self.bulky(lambda x: x in self._avoidable and not self._grows(x))

    def _grows(self, node: Node) -> bool:
        return any(y.op in (dot, ew.mul) and y.size >= _BULKY * node.size for y in self._readers[node])

    def _chained(self) -> Collection[Node]:
        """Matrix products of any size that go only into further contractions."""

        def passes_on(node: Node) -> bool:
            biased = node.op in (ew.add, ew.sub) and _BULKY * min(map(_stored_size, node.inputs)) <= node.size
            return biased or _only_moves_or_scales(node) or self._goes_into_sum(node)

        contracted: set[Node] = set()
        for node in reversed(self._avoidable):
            if all(y.op in (dot, reduce_sum) or (y in contracted and passes_on(y)) for y in self._readers[node]):
                contracted.add(node)
        found: set[Node] = set()
        for node in filter(contracted.__contains__, self._avoidable):
            # A small result that has several readers is worth keeping.
            kept = len(self._readers[node]) > 1 and _BULKY * node.size <= max(x.size for x in node.inputs)
            if not kept and (node.op is dot or not found.isdisjoint(node.inputs)):
                found.add(node)
        return found

    def connected(self, unstored: Collection[Node]) -> Iterator[list[Node]]:
        """Those nodes and their readers, in groups that must be rewritten together. Operands come first."""
        seen: set[Node] = set()
        position = {node: at for at, node in enumerate(self.linear)}
        for start in filter(unstored.__contains__, self.linear):
            group, pending = [], [start]
            while pending:
                if (node := pending.pop()) not in seen:
                    seen.add(node)
                    group.append(node)
                    pending += filter(unstored.__contains__, node.inputs)
                    pending += self._readers[node] if node in unstored else ()
            if group:
                yield sorted(group, key=position.__getitem__)

    SEARCHES = (_all_bulky, _bulkiest, _chained)
