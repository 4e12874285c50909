"""A body goes in, and comes out with one equation on arrays for each group of like equations.

in:  stack([k[0] * y[2] - k[1] * y[0], k[1] * y[0] - k[2] * y[1], ...])
out: r = k * y[[2, 0, 1, ...]], and the entries of r, with their signs, added into one array
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Mapping, Sequence
from typing import NamedTuple

from autodiff.derivatives import joining
from autodiff.derivatives.gathering import gather_grad
from autodiff.planner.like_terms.entries import Entries
from autodiff.planner.like_terms.likeness import LEAST_ALIKE, Activity, Likeness, Summand, can_merge, is_small, is_view
from prims.ir.graph import PICK, Node, interning, placeholder
from prims.ir.program import Program
from prims.ir.types import INT32
from prims.primitives import build, elementwise as ew
from prims.primitives.batching import batch_equation
from prims.primitives.constants import literal


class Merged(NamedTuple):
    """The body's last inputs are new. Each holds the entries of the old inputs at some positions, end to end."""

    body: Program
    bundles: Sequence[Sequence[int]] = ()


def merge_body(body: Program, activity: Mapping[Node, Activity], captured: Container[Node]) -> Merged:
    likeness, entries = Likeness(body, activity), Entries(captured)
    entries.new.update(zip(body.inputs, body.inputs))
    with interning():
        for nodes, ragged in likeness.groups():
            if ragged and _add_up(nodes, [likeness.summands[node] for node in nodes], entries):
                continue
            if not ragged and len(nodes) >= LEAST_ALIKE and can_merge(nodes[0]):
                entries.stack_up(nodes, _as_one(nodes, likeness, entries))
            else:
                for node in nodes:
                    _alone(node, likeness, entries)
        merged = Program([*body.inputs, *entries.bundles.values()], [entries[y] for y in body.outputs])
    position = {x: at for at, x in enumerate(body.inputs)}
    return Merged(merged, [[position[x] for x in bundle] for bundle in entries.bundles])


def _in_written_order(terms: Sequence[Node], summands: Sequence[Summand]) -> Node:
    add = lambda total, at: (ew.sub if summands[at].negated else ew.add)(total, terms[at])
    return functools.reduce(add, range(1, len(terms)), terms[0])


def _alone(node: Node, likeness: Likeness, entries: Entries) -> None:
    joins = node.op in (joining.stack.op, joining.concatenate.op) and node.params["axis"] == 0
    if is_view(node):
        entries.view(node)
    elif joins and len(node.inputs) >= LEAST_ALIKE and all(map(is_small, node.inputs)) and not likeness.stays(node):
        entries.new[node] = build.reshape(entries.joined(node.inputs), node.shape)
    elif node in likeness.summands:
        entries.new[node] = _in_written_order([entries[x] for x in likeness.operands(node)], likeness.summands[node])
    elif node.op is PICK:
        entries.new[node] = entries.results[node.inputs[0]][node.params["index"]]
    elif node.op.multiple:
        entries.results[node] = node.rebuild([entries[x] for x in node.inputs])
    else:
        (entries.new[node],) = node.rebuild([entries[x] for x in node.inputs])


def _as_one(nodes: list[Node], likeness: Likeness, entries: Entries) -> Node:
    columns = zip(*map(likeness.operands, nodes))
    operands = [(entries.stacked(own), True) if len(set(own)) > 1 else (entries[own[0]], False) for own in columns]
    if nodes[0] in likeness.summands:
        terms = [build.with_batch(*operand, len(nodes)) for operand in operands]
        return _in_written_order(terms, likeness.summands[nodes[0]])
    return build.with_batch(*batch_equation(nodes[0], operands, len(nodes))[0], len(nodes))


def _with_first_term(summands: list[Summand], counts: Counter[Hashable], entries: Entries) -> list[Summand]:
    """A total that starts from `a - b` has both as summands. They are unlike the rest, and may have to cancel first."""
    odd = list(itertools.takewhile(lambda summand: 2 * counts[entries.source(summand.node)] < LEAST_ALIKE, summands))
    if len(odd) < 2:
        return summands
    first = placeholder(odd[0].node.type)
    entries.new[first] = _in_written_order([entries[x] for x, _ in odd], odd)
    return [Summand(first), *summands[len(odd) :]]


def _add_up(totals: list[Node], summands: list[list[Summand]], entries: Entries) -> bool:
    """Add all terms of all the sums at once, if many of them lie in one array."""
    counts = Counter(entries.source(x) for own in summands for x, _ in own)
    by_source: dict[Hashable, list[tuple[int, Summand]]] = defaultdict(list)
    for at, own in enumerate(summands):
        for summand in _with_first_term(own, counts, entries):
            by_source[entries.source(summand.node)].append((at, summand))
    listed = [pair for pairs in by_source.values() for pair in pairs]
    if len(listed) < max(LEAST_ALIKE, 2 * len(by_source)):
        return False
    terms = entries.stacked([summand.node for _, summand in listed])
    if (signs := [-1 if summand.negated else 1 for _, summand in listed]).count(-1):
        terms = ew.mul(build.broadcast_along(literal(signs, terms.dtype), terms.shape, (0,)), terms)
    if len(totals) == 1:
        entries.new[totals[0]] = build.sum_over(terms, (0,))
    else:
        index = literal([[at] for at, _ in listed], INT32)
        entries.stack_up(totals, gather_grad(terms, index, axis=0, batch=0, sizes=(len(totals),)))
    return True
