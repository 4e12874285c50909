"""Write out short sums on the CPU, as additions that fuse with what computes their terms.

XLA stores all the terms of a reduction before it adds them, and calls its library for each row of a batched product.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence

from prims.ir.graph import Node, consumers, fold
from prims.ir.program import Program
from prims.ir.recomputing import meeting_own_entries
from prims.ir.types import is_float
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.accumulation import is_narrow
from prims.primitives.contraction import dot, dot_sizes, split_spec
from prims.primitives.reduction import reduce_sum

_CHEAP = (ew.add, ew.sub, ew.mul, ew.neg, ew.select)
# A slab is one term of a sum over an outer axis, such as that of a batch of directions.
_MOST_SLABS, _LEAST_SLAB = 64, 512
# A loop that reads from more places at once outruns the prefetcher.
_BANDS = 4
# Each band repeats the equations that lead to the terms.
_MOST_REPEATED = 12
_MOST_FEATURES, _LEAST_ROWS, _LEAST_RUN = 16, 128, 16
# Those of a 3 × 3 tensor.
_MOST_COMPONENTS = 9


def write_out_short_sums(program: Program) -> Program:
    readers, tied = consumers(program.nodes), functools.cache(lambda: meeting_own_entries(program))
    new: dict[Node, Node] = {}

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        new.update(zip(node.inputs, inputs))
        if _sums_slabs(node) and node.inputs[0].shape[node.params["axes"][0]] >= 2 * _BANDS:
            leaves = _stored_behind(node.inputs[0], readers, tied())
            return [_in_bands(node, {x: new[x] for x in leaves})]
        return _unrolled(node, inputs) or _written_out(node, inputs) or node.rebuild(inputs)

    return program.rewrite(visit)


def _sums_slabs(node: Node) -> bool:
    if node.op is not reduce_sum or len(node.params["axes"]) != 1 or not is_float(node.dtype) or is_narrow(node.dtype):
        return False
    (x,), (axis,) = node.inputs, node.params["axes"]
    return x.op is ew.mul and 1 < x.shape[axis] <= _MOST_SLABS and math.prod(x.shape[axis + 1 :]) >= _LEAST_SLAB


def _stored_behind(terms: Node, readers: dict[Node, list[Node]], tied: set[Node]) -> set[Node]:
    """The values from which the terms follow by cheap steps, at no more traffic than reading what is stored anyway."""
    inside, leaves, pending = set[Node](), {terms}, [terms]
    while pending and len(inside) < _MOST_REPEATED:
        x = pending.pop(0)
        private = x is terms or inside.issuperset(readers[x])
        lone = sum(y.op is not shape.broadcast for y in set(x.inputs)) <= 1
        if x in leaves and x.op in _CHEAP and x not in tied and (private or lone):
            inside.add(x)
            leaves = (leaves | set(x.inputs)) - inside
            pending += x.inputs
    return leaves


def _in_bands(node: Node, leaves: dict[Node, Node]) -> Node:
    """Adds a few bands of slabs as they are computed. XLA would not fuse the terms into the slices of their array."""
    (x,), (axis,) = node.inputs, node.params["axes"]
    count = x.shape[axis]
    size = count // _BANDS

    def terms(start: int, length: int) -> Node:
        sliced = {old: build.slice_axis(leaf, axis, start, start + length) for old, leaf in leaves.items()}
        return fold([x], sliced, lambda step, operands: [step.op(*operands)])[0]

    folded = ew.once(functools.reduce(ew.add, [terms(band * size, size) for band in range(_BANDS)]))
    slabs = [build.take_one(folded, axis, at) for at in range(size)]
    slabs += [build.reshape(terms(at, 1), node.shape) for at in range(_BANDS * size, count)]
    return build.plus_zero(functools.reduce(ew.add, slabs))


def _unrolled(node: Node, inputs: list[Node]) -> list[Node] | None:
    """A sum over a few slabs, features or components."""
    if node.op is not reduce_sum or not node.params["axes"] or is_narrow(node.dtype):
        return None
    (x,), axes = inputs, node.params["axes"]
    count, run = math.prod(x.shape[axis] for axis in axes), math.prod(x.shape[axes[-1] + 1 :])
    features = axes == (x.ndim - 1,) and count <= _MOST_FEATURES
    components = axes[0] > 0 and count <= _MOST_COMPONENTS and run >= _LEAST_RUN
    if count < 2 or not (
        _sums_slabs(node) or (x.op.pointwise and node.size >= _LEAST_ROWS and (features or components))
    ):
        return None
    terms = [x]
    for axis in reversed(axes):
        terms = [build.take_one(term, axis, at) for term in terms for at in range(x.shape[axis])]
    return [build.plus_zero(functools.reduce(ew.add, terms))]


def _written_out(node: Node, inputs: list[Node]) -> list[Node] | None:
    """A product of a few components in each row, as pointwise work. The library would be called once for each row."""
    if node.op is not dot or not is_float(node.dtype) or is_narrow(node.dtype) or not node.size:
        return None
    left, right, result = split_spec(node.params["spec"])
    sizes = dot_sizes(node.params["spec"], *[x.shape for x in inputs])

    def size_of(names: Iterable[str]) -> int:
        return math.prod(sizes[name] for name in names)

    summed, batch = [name for name in left if name not in result], set(left) & set(right) & set(result)
    narrowest = min(size_of(set(side) & set(result) - batch) for side in (left, right))
    short = [name for name in summed if sizes[name] <= _MOST_COMPONENTS]
    long = [name for name in summed if name not in short]
    if size_of(batch) < _LEAST_ROWS or not 0 < size_of(short) <= _MOST_COMPONENTS or narrowest > _MOST_COMPONENTS:
        return None
    if long and not (short and narrowest == 1 and size_of(set(result) - batch) <= _MOST_COMPONENTS):
        return None
    kept = [*result, *long]

    def factor(x: Node, names: str, position: dict[str, int]) -> Node:
        for axis in reversed([axis for axis, name in enumerate(names) if name in short]):
            x = build.take_one(x, axis, position[names[axis]])
        return build.broadcast_along(x, [sizes[n] for n in kept], [kept.index(n) for n in names if n not in short])

    positions = [dict(zip(short, at)) for at in itertools.product(*[range(sizes[name]) for name in short])]
    terms = [ew.mul(factor(inputs[0], left, at), factor(inputs[1], right, at)) for at in positions]
    total = functools.reduce(ew.add, terms)
    return [build.sum_over(total, range(node.ndim, len(kept))) if long else build.plus_zero(total) if short else total]
