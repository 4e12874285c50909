"""Estimates of the work in a program, for choosing between programs that compute the same thing."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from prims.ir.graph import PICK, Node
from prims.ir.operators import Composite, decomposition
from prims.ir.program import bodies
from prims.primitives import shape
from prims.primitives.contraction import dot, dot_sizes
from prims.primitives.convolution import conv
from prims.primitives.parallel import parallel

# Reading and writing an entry takes about as long as this many operations inside a matrix product.
_PER_ENTRY = 8
# One more equation, however small, is worth about this much work. It takes time to plan, to compile and to launch.
WORK_PER_EQUATION = 2**14
# A byte of scratch memory that need not be mapped on every call pays for this much work.
WORK_PER_BYTE = 12
_VIEWS = (PICK, shape.broadcast, shape.reshape)


class Work(NamedTuple):
    """Floating-point operations in contractions, and their equivalent for everything else."""

    products: int
    other: int

    @property
    def total(self) -> int:
        return self.products + self.other


def work(nodes: Iterable[Node]) -> Work:
    parts = [_work_of(node) for node in nodes if node.level]
    return Work(sum(part.products for part in parts), sum(part.other for part in parts))


def _work_of(node: Node) -> Work:
    if node.op in _VIEWS:
        return Work(0, 0)
    if node.op.pointwise:
        return Work(0, _PER_ENTRY * node.size)
    if isinstance(node.op, Composite):
        return work(decomposition(node).nodes)
    if inner := bodies(node.params):
        once, times = work(part for body in inner for part in body.nodes), node.params.get("length", 1)
        return Work(once.products * times, once.other * times)
    entries = max((type_.size for type_ in (*node.types, *[x.type for x in node.inputs])), default=0)
    if node.op is dot:
        return Work(2 * math.prod(dot_sizes(node.params["spec"], *[x.shape for x in node.inputs]).values()), node.size)
    if node.op is conv:
        rank, grouped, kernel = len(node.params["strides"]), node.params["grouped"], node.inputs[1].shape
        per_entry = math.prod(kernel[:rank] + kernel[rank + grouped :][: node.params["summed"]])
        return Work(2 * node.size * per_entry, node.size)
    return Work(0, _PER_ENTRY * entries)


def stored_bytes(node: Node) -> int:
    """The memory that a node takes of its own. Views take none."""
    return 0 if node.op in _VIEWS else sum(type_.nbytes for type_ in node.types)


def last_uses(order: Sequence[Node]) -> dict[Node, int]:
    """The position until which each value is needed."""
    last_use = {node: at for at, node in enumerate(order)}
    for at, node in reversed(list(enumerate(order))):
        for operand in node.inputs:
            # A view keeps what it looks at alive.
            last_use[operand] = max(last_use.get(operand, 0), last_use[node] if node.op in _VIEWS else at)
    return last_use


def peak_bytes(order: Sequence[Node]) -> int:
    """The most bytes that the nodes hold at once, when they run in this order without fusion.

    What a body holds counts, unless it has been tiled already.
    """
    last_use, changes = last_uses(order), [0] * (len(order) + 1)
    for at, node in enumerate(order):
        inside = 0 if node.op is parallel else max((peak_bytes(body.nodes) for body in bodies(node.params)), default=0)
        changes[at] += stored_bytes(node) + inside
        changes[at + 1] -= inside
        changes[last_use[node] + 1] -= stored_bytes(node)
    return max(itertools.accumulate(changes))
