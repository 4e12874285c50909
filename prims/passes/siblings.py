"""Replace groups of equations that cannot depend on each other by one equation each."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Sequence
from functools import reduce
from operator import or_

from prims.ir.graph import Node, Op, copy_equation, fold
from prims.ir.program import Program

# (the equations, the new operands of each) -> the new result of each
Merge = Callable[[list[Node], list[list[Node]]], Sequence[Node]]


def merge_siblings(
    program: Program, ops: Container[Op], kind: Callable[[Node], Hashable], merge: Merge, limit: int
) -> Program:
    """Merge up to `limit` equations among `ops` whose `kind` is the same, and not `None`."""
    # Equations with equally many of `ops` before them cannot depend on each other.
    depth: dict[Node, int] = defaultdict(int)
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in program.nodes:
        depth[node] = max((depth[x] + (x.op in ops) for x in node.inputs), default=0)
        if node.op in ops and (key := kind(node)) is not None:
            alike[depth[node], key].append(node)
    groups = [nodes[at : at + limit] for nodes in alike.values() for at in range(0, len(nodes), limit)]
    groups = sorted((group for group in groups if len(group) > 1), key=lambda group: depth[group[0]])
    if not groups:
        return program

    def build_outputs(*inputs: Node) -> list[Node]:
        new: dict[Node, Node] = dict(zip(program.inputs, inputs))
        for group in groups:
            new.update(zip(group, merge(group, [fold(node.inputs, new, copy_equation) for node in group])))
        return fold(program.outputs, new, copy_equation)

    return Program.build(program.input_types, build_outputs)


def independent_groups(program: Program, kind: Callable[[Node], Hashable]) -> list[list[Node]]:
    """Groups of one `kind`, other than `None`, in an order in which each needs only those before it.

    A group waits for every equation that could join it, unless all groups wait for each other.
    """
    pending: dict[Hashable, list[Node]] = defaultdict(list)
    for node in program.nodes:
        pending[kind(node)].append(node)
    waiting = [nodes for key, nodes in pending.items() if key is not None and len(nodes) > 1]
    # Sets of equations are bits of integers.
    bit = {node: 1 << at for at, node in enumerate(itertools.chain(*waiting))}
    needs: dict[Node, int] = defaultdict(int)
    for node in program.nodes if waiting else ():
        needs[node] = reduce(or_, [needs[x] | bit.get(x, 0) for x in node.inputs], 0)
    groups, left = [], sum(bit.values())
    while left:
        chosen: list[Node] = []
        for nodes in waiting:
            ready = [node for node in nodes if not needs[node] & left]
            theirs = sum(bit[node] for node in ready)
            if ready and all((bit[node] | needs[node]) & theirs for node in nodes):
                chosen = ready
                break
            chosen = chosen or ready
        groups.append(chosen)
        left -= sum(bit[node] for node in chosen)
        waiting = [rest for nodes in waiting if (rest := [node for node in nodes if bit[node] & left])]
    return [group for group in groups if len(group) > 1]
