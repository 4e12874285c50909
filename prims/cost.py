"""Estimates of the work in a program, for choosing between programs that compute the same thing."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from prims.ir.graph import PICK, Node
from prims.ir.operators import Composite
from prims.ir.program import bodies
from prims.primitives import shape
from prims.primitives.contraction import dot, dot_sizes

# Reading and writing an entry takes about as long as this many operations inside a matrix product.
_PER_ENTRY = 8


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
    if node.op in (PICK, shape.broadcast, shape.reshape):
        return Work(0, 0)
    if node.op.pointwise:
        return Work(0, _PER_ENTRY * node.size)
    if isinstance(node.op, Composite):
        return work(node.op.body([x.type for x in node.inputs], node.params).nodes)
    if inner := bodies(node.params):
        once, times = work(part for body in inner for part in body.nodes), node.params.get("length", 1)
        return Work(once.products * times, once.other * times)
    entries = max((type_.size for type_ in (*node.types, *[x.type for x in node.inputs])), default=0)
    if node.op is dot:
        return Work(2 * math.prod(dot_sizes(node.params["spec"], *[x.shape for x in node.inputs]).values()), node.size)
    if node.op.name == "conv":
        kernel = node.inputs[1]
        return Work(2 * node.size * kernel.size // max(kernel.shape[-1], 1), node.size)
    return Work(0, _PER_ENTRY * entries)
