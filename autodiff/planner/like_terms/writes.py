"""A body goes in. An array that it fills entry by entry comes out written once, and is not read in between.

in:  d = d.at[0].add(a); d = d.at[1].set(b); d = d.at[0].add(c)
out: d.at[[0, 1]].set([d[0] + a + c, b])
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autodiff.derivatives import joining
from autodiff.derivatives.gathering import gather_grad
from autodiff.derivatives.slicing import strided_slice, strided_slice_grad
from autodiff.planner.like_terms.entries import positions_read
from autodiff.planner.like_terms.likeness import LEAST_ALIKE, is_small
from prims.ir.graph import Node, consumers
from prims.ir.program import Program
from prims.ir.types import INT32
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.constants import literal
from prims.primitives.uniform import uniform_value

# The entries that are written become a mask in the program.
_MOST_ENTRIES = 2**16
Positions = tuple[int, ...]


class _Written(NamedTuple):
    """An array is `start`, but for these values. No two of them overlap."""

    start: Node
    values: dict[Positions, Node]
    covered: frozenset[int]


def _is_write(node: Node) -> bool:
    if node.op is not ew.select or node.inputs[0].op is not strided_slice_grad or node.size > _MOST_ENTRIES:
        return False
    (flags,) = node.inputs[0].inputs
    return is_small(flags) and bool(uniform_value(flags))


def write_once(body: Program) -> Program:
    writes = set(filter(_is_write, body.nodes))
    if len(writes) < LEAST_ALIKE:
        return body
    readers, written = consumers(body.nodes), dict[Node, _Written]()

    def goes_on(node: Node) -> bool:
        whole = [y for y in readers[node] if not (y.op is strided_slice and is_small(y))]
        return len(whole) == 1 and whole[0] in writes and whole[0].inputs[2] is node and node not in body.outputs

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node.op is strided_slice and is_small(node) and (state := written.get(node.inputs[0])):
            read = tuple(positions_read(node.inputs[0].shape, node.params).tolist())
            if read in state.values:
                return [build.reshape(state.values[read], node.shape)]
            return node.rebuild([state.start] if state.covered.isdisjoint(read) else inputs)
        if node.op is shape.reshape and inputs[0].op is shape.reshape:
            return [build.reshape(inputs[0].inputs[0], node.shape)]
        if node in writes:
            old = node.inputs[2]
            written[node] = _after_write(written[old] if old in written and goes_on(old) else None, *inputs)
            if not goes_on(node) and len(written[node].values) >= LEAST_ALIKE:
                return [_at_once(written[node])]
        return node.rebuild(inputs)

    return body.rewrite(visit)


def _after_write(state: _Written | None, mask: Node, spread: Node, old: Node) -> _Written:
    positions = tuple(positions_read(old.shape, mask.params).tolist())
    if state is None or not (positions in state.values or state.covered.isdisjoint(positions)):
        state = _Written(old, {}, frozenset())
    plain = spread.op is strided_slice_grad and spread.params == mask.params
    value = spread.inputs[0] if plain else strided_slice(spread, **mask.params)
    return _Written(state.start, {**state.values, positions: value}, state.covered.union(positions))


def _at_once(state: _Written) -> Node:
    start, positions = state.start, np.concatenate(list(state.values))
    values = joining.concatenate.op(*[build.reshape(x, (x.size,)) for x in state.values.values()], axis=0)
    spread = gather_grad(values, literal(positions[:, None], INT32), axis=0, batch=0, sizes=(start.size,))
    mask = literal(np.isin(np.arange(start.size), positions).reshape(start.shape))
    return ew.select(mask, build.reshape(spread, start.shape), start)
