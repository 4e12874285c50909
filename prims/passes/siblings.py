"""Replace groups of equations that cannot depend on each other by one equation each."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Sequence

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
