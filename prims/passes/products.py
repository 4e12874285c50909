"""Merge matrix products, where joining small operands saves passes over a large matrix.

- `a @ w`, `b @ w` become `[a; b] @ w`, which reads `w` once.
- `aᵀ @ c + bᵀ @ d` becomes `[a; b]ᵀ @ [c; d]`, which writes the result once.

A product of many rows is bound by its arithmetic, and there the joining is only one more copy. If it is symmetric, as
`a @ aᵀ` is, only the blocks on and below the diagonal are computed.
"""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from prims.ir.graph import Node, consumers
from prims.ir.program import Program
from prims.passes.siblings import merge_siblings
from prims.primitives import build, elementwise as ew
from prims.primitives.contraction import dot, make_spec, split_spec

# The matrix must have this many entries, and this many times those of what is joined for its sake.
_LEAST_ENTRIES, _LEAST_RATIO = 2**12, 16
_MOST_MERGED = 32
# A symmetric product is cut into up to this many bands of this many rows or more, if it sums over as many entries.
_MOST_BANDS, _LEAST_BAND = 4, 128


def merge_products(program: Program) -> Program:
    return _merge_sums(merge_siblings(program, (dot,), _shared_operand, _side_by_side, _MOST_MERGED))


def halve_symmetric_products(program: Program) -> Program:
    if not any(map(_bands, program.nodes)):
        return program
    return program.rewrite(lambda node, inputs: [_by_blocks(node, inputs[0])] if _bands(node) else node.rebuild(inputs))


def _bands(node: Node) -> list[tuple[int, int]]:
    """Where to cut the first of the axes that each side keeps, if the product is large and of an array with itself."""
    if node.op is not dot or node.inputs[0] is not node.inputs[1]:
        return []
    left, right, result = split_spec(node.params["spec"])
    shape = node.inputs[0].shape
    kept = [size for size, name in zip(shape, left) if name not in right]
    summed = math.prod(size for size, name in zip(shape, left) if name not in result)
    if not kept or summed < _LEAST_BAND or any(ours != theirs for ours, theirs in zip(left, right) if ours in right):
        return []
    count = min(_MOST_BANDS, math.prod(kept) // _LEAST_BAND, kept[0])
    return list(itertools.pairwise(kept[0] * at // count for at in range(count + 1))) if count > 1 else []


def _by_blocks(node: Node, x: Node) -> Node:
    left, right, result = split_spec(node.params["spec"])
    axis = next(at for at, name in enumerate(left) if name not in right)
    opposite = dict(zip(left + right, right + left))
    mirror = [result.index(opposite[name]) for name in result]
    bands = [build.slice_axis(x, axis, *edges) for edges in _bands(node)]

    def block(row: int, column: int) -> Node:
        return (
            dot(bands[row], bands[column], **node.params)
            if row >= column
            else build.transpose(block(column, row), mirror)
        )

    every = range(len(bands))
    rows = [build.concatenate([block(row, column) for column in every], result.index(right[axis])) for row in every]
    return build.concatenate(rows, result.index(left[axis]))


def _outweighs(large: Node, *small: Node) -> bool:
    return large.size >= max(_LEAST_ENTRIES, _LEAST_RATIO * max(x.size for x in small))


def _gathered(x: Node, names: str, kept: Sequence[str]) -> Node:
    """`x` with its other axes made into one, in front of those that are `kept`."""
    others = [at for at, name in enumerate(names) if name not in kept]
    moved = build.transpose(x, [*others, *map(names.index, kept)])
    return build.reshape(moved, (math.prod(moved.shape[: len(others)]), *moved.shape[len(others) :]))


class _Sides(NamedTuple):
    """The names in a product, with the position of its larger operand."""

    at: int
    large: str
    small: str
    result: str

    @staticmethod
    def of(node: Node) -> "_Sides":
        *names, result = split_spec(node.params["spec"])
        at = int(node.inputs[1].size > node.inputs[0].size)
        return _Sides(at, names[at], names[1 - at], result)


def _shared_operand(node: Node) -> Hashable:
    """The large operand, and what the product does with each of its axes."""
    at, large, small, result = _Sides.of(node)
    if not _outweighs(node.inputs[at], node.inputs[1 - at], node):
        return None
    return node.inputs[at], *[(name in small, name in result) for name in large]


def _side_by_side(group: list[Node], operands: list[list[Node]]) -> list[Node]:
    sides = list(map(_Sides.of, group))
    parts = [
        _gathered(pair[1 - at], small, [name for name in large if name in small])
        for pair, (at, large, small, _) in zip(operands, sides)
    ]
    at, large, small, result = sides[0]
    spec = make_spec(["*", *filter(small.count, large)], large, ["*", *filter(result.count, large)])
    product = dot(build.concatenate(parts, 0), operands[0][at], spec=spec)
    edges = itertools.pairwise(itertools.accumulate([part.shape[0] for part in parts], initial=0))
    results = []
    for node, (_, large, small, result), edge in zip(group, sides, edges):
        names = [name for name in small if name not in large] + [name for name in large if name in result]
        own = build.reshape(build.slice_axis(product, 0, *edge), [node.shape[result.index(name)] for name in names])
        results.append(build.transpose(own, [names.index(name) for name in result]))
    return results


def _merge_sums(program: Program) -> Program:
    """Only a sum of nothing but such products is merged. Any other term may be there to cancel what comes before it."""
    readers, outputs = consumers(program.nodes), set(program.outputs)
    private = {node for node in program.nodes if [x.op for x in readers[node]] == [ew.add] and node not in outputs}
    kind: dict[Node, Hashable] = {}
    for node in program.nodes:
        if node.op is dot and _outweighs(node, *node.inputs):
            kind[node] = _result_axes(node)
        elif node.op is ew.add and all(x in private and x in kind for x in node.inputs):
            first, second = (kind[x] for x in node.inputs)
            kind.update({node: first} if first == second else {})
    sums = {node for node in kind if node.op is ew.add}
    inner = {x for node in sums for x in node.inputs}
    if not sums:
        return program
    new: dict[Node, Node] = {}

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        new.update(zip(node.inputs, inputs))
        if node not in sums or node in inner:
            return node.rebuild(inputs)
        return [_end_to_end([new[term] for term in _terms(node)])]

    return program.rewrite(visit)


def _terms(total: Node) -> list[Node]:
    terms, pending = [], list(total.inputs)
    while pending:
        node = pending.pop()
        if node.op is ew.add:
            pending += node.inputs
        else:
            terms.append(node)
    return terms[::-1]


def _kept_names(node: Node) -> list[tuple[Node, str, list[str]]]:
    """Each operand, its names, and those of them that reach the result. The two are in the order of the result."""
    *names, result = split_spec(node.params["spec"])
    sides = [(x, own, [name for name in result if name in own]) for x, own in zip(node.inputs, names)]
    return sorted(sides, key=lambda side: list(map(result.index, side[2])))


def _result_axes(node: Node) -> tuple[tuple[int, ...], ...]:
    result = split_spec(node.params["spec"])[2]
    return tuple(tuple(map(result.index, kept)) for _, _, kept in _kept_names(node))


def _end_to_end(products: list[Node]) -> Node:
    lefts, rights = [], []
    for node in products:
        (x, left, x_kept), (y, right, y_kept) = _kept_names(node)
        # Both operands must run through the summed axes in one order.
        order = [name for name in left if name not in x_kept] + y_kept
        lefts.append(_gathered(x, left, x_kept))
        rights.append(_gathered(build.transpose(y, list(map(right.index, order))), "".join(order), y_kept))
    left_axes, right_axes = _result_axes(products[0])
    spec = make_spec(["*", *left_axes], ["*", *right_axes], range(products[0].ndim))
    return dot(build.concatenate(lefts, 0), build.concatenate(rights, 0), spec=spec)
