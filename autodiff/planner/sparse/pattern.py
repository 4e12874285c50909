"""A linear map goes in. Which inputs each of its outputs reads comes out, as a boolean matrix.

    in:  v[1:] - v[:-1], for 3 inputs
    out: [[1, 1, 0], [0, 1, 1]]

The pattern is proved from the equations, loops included, and from constants. No value of an input is looked at.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from autodiff.derivatives.products import PRODUCTS
from autodiff.planner.known import run_if_known
from autodiff.planner.local.equations import COPYING
from autodiff.planner.sparse.hubs import Hubs
from autodiff.planner.sparse.linear_maps import LinearMap
from prims.ir.axes import axis_map
from prims.ir.graph import Node, fold, placeholder
from prims.ir.operators import Composite, decomposition
from prims.ir.program import Program
from prims.ir.types import Shape, is_integer
from prims.primitives import elementwise, indexing, reduction
from prims.primitives.control import barrier, cond, scan, split, while_
from prims.primitives.convolution import conv, layout_of

AT_TRACED_INDICES = "at traced indices"
# A convolution with more weights than this for each result counts as mixing all that it reads.
_MOST_TAPS = 1024
# Long rows that are each copied more often than this become hubs.
_MANY_READERS = 8


class Reads(NamedTuple):
    """A row for each entry of a value, and a column for each input. `mixer` made the longest rows."""

    matrix: Any
    mixer: str = ""


class TooDense(Exception):
    """Holds the name of the operator that mixed the entries."""


# What is known of a value: the inputs that it reads, or if it reads none, its entries or nothing.
Found = Reads | np.ndarray | None
# Positions among the entries of a result, and beside each, one that it reads among those of an operand.
Links = tuple[np.ndarray, np.ndarray]


def pattern_of(linear: LinearMap, most_entries: int) -> Reads:
    hubs, tangents = Hubs(linear.shape[1]), [placeholder(type_) for type_ in linear.inputs]
    outputs, patterns = linear.apply(tangents), _Patterns(hubs, most_entries)
    starts = itertools.accumulate([x.size for x in tangents], initial=0)
    given = {
        x: Reads(sparse.eye_array(x.size, hubs.width, k=k, dtype=bool, format="csr"))
        for x, k in zip(tangents, starts)
        if x.size
    }
    found = iter(fold([y for y in outputs if y], dict(given), patterns.equation))
    parts = [patterns.joined([next(found)] if y else [], type_.size) for y, type_ in zip(outputs, linear.outputs)]
    matrix = sparse.vstack([part.matrix for part in parts], format="csr")
    mixer = hubs.mixer_of(matrix) or max(parts, key=_longest_row).mixer
    patterns.allow(hubs.entries_of(matrix), mixer)
    return Reads(hubs.written_out(matrix), mixer)


def _longest_row(reads: Reads) -> int:
    return int(np.diff(reads.matrix.indptr).max(initial=0))


class _Patterns:
    def __init__(self, hubs: Hubs, most_entries: int) -> None:
        self.hubs, self.width, self.most_entries = hubs, hubs.width, most_entries

    def joined(self, parts: Sequence[Found], size: int) -> Reads:
        present = [part for part in parts if isinstance(part, Reads)]
        if not present:
            return Reads(sparse.csr_array((size, self.width), dtype=bool))
        return Reads(
            sum([part.matrix for part in present[1:]], present[0].matrix), max(present, key=_longest_row).mixer
        )

    def equation(self, node: Node, operands: list[Found]) -> Sequence[Found]:
        varying = {at: x for at, x in enumerate(operands) if isinstance(x, Reads)}
        if not varying:
            return run_if_known(node, operands)
        if node.op is barrier:
            return operands
        if node.op in (scan, while_, cond):
            results: Sequence[Found] = self._through_bodies(node, operands)
        elif isinstance(node.op, Composite) and not node.op.pointwise and node.op not in PRODUCTS:
            results = decomposition(node).fold(operands, self.equation)
        else:
            results = [
                self.joined([self._read(node, operands, at, x, type_.shape) for at, x in varying.items()], type_.size)
                for type_ in node.types
            ]
        # The operator that the user wrote is named, and not a part of it.
        before = max(map(_longest_row, varying.values()))
        return [
            y._replace(mixer=_name(node, operands)) if isinstance(y, Reads) and _longest_row(y) > 2 * before else y
            for y in results
        ]

    def _through_bodies(self, node: Node, operands: list[Found]) -> list[Found]:
        def run(body: Program, *inputs: Found) -> list[Found]:
            return body.fold(inputs, self.equation)

        if node.op is cond:
            each = zip(*[run(branch, *operands[1:]) for branch in node.params["branches"]])
            return [self._either(parts, type_.size) for parts, type_ in zip(each, node.types)]
        body, count = node.params["body"], node.params.get("carries", len(node.types))
        fixed, carry, xs = split(operands, node.params["consts"], count)
        sizes, length = [type_.size for type_ in body.output_types], node.params.get("length", 0)
        # A carry changes from step to step, so its first value says nothing.
        carry, steps = [x if isinstance(x, Reads) else None for x in carry], list[list[Found]]()
        order = range(length)[:: -1 if node.params.get("reverse") else 1]
        listed, is_driven = 0, any(isinstance(x, Reads) for x in xs)
        for step in order if node.op is scan else itertools.count():
            slices = [_step_of(x, step, length) for x in xs]
            after, ys = split(run(body, *fixed, *carry, *slices), count)
            steps.append(ys)
            self.allow(listed := listed + sum(map(_count, ys)), "scan")
            grown = [self._either(pair, size) for pair, size in zip(zip(carry, after), sizes)]
            # Once a step reads nothing new, no later one does, so its pattern serves for them all.
            if not is_driven and list(map(_count, grown)) == list(map(_count, carry)):
                self.allow(listed + (length - len(steps)) * sum(map(_count, ys)), "scan")
                steps += [ys] * (length - len(steps))
                break
            carry = grown if node.op is while_ else [x if isinstance(x, Reads) else None for x in after]
        stacked = [self._stacked(parts[:: order.step], size) for parts, size in zip(zip(*steps), sizes[count:])]
        return [*carry, *(stacked if length else [None] * (len(sizes) - count))]

    def _either(self, parts: Sequence[Found], size: int) -> Found:
        return self.joined(parts, size) if any(isinstance(part, Reads) for part in parts) else None

    def _stacked(self, parts: Sequence[Found], size: int) -> Found:
        if not any(isinstance(part, Reads) for part in parts):
            return None
        rows = [self.joined([part], size) for part in parts]
        return Reads(sparse.vstack([row.matrix for row in rows], format="csr"), max(rows, key=_longest_row).mixer)

    def allow(self, entries: int, mixer: str) -> None:
        if entries > self.most_entries:
            raise TooDense(mixer)

    def _linked(self, links: Links, size: int, reads: Reads, name: str) -> Reads:
        targets, sources = links
        if len(sources) > _MANY_READERS * reads.matrix.shape[0]:
            reads = reads._replace(matrix=self.hubs.standing_for(reads.matrix, reads.mixer or name))
        self.allow(
            min(int(np.diff(reads.matrix.indptr)[sources].sum(dtype=np.int64)), size * self.width), reads.mixer or name
        )
        matrix = sparse.csr_array((np.ones(len(targets), bool), (targets, sources)), (size, reads.matrix.shape[0]))
        return reads._replace(matrix=matrix @ reads.matrix)

    def _read(self, node: Node, operands: list[Found], at: int, reads: Reads, result: Shape) -> Reads:
        """What a result reads by way of one operand."""
        size, name = math.prod(result), _name(node, operands)
        if not size or not node.inputs[at].size:
            return self.joined([], size)
        if (links := _exact_links(node, operands, at)) is not None:
            return self._linked(links, size, reads, name)
        if node.op.pointwise:
            return reads
        # Entries are told apart along the axes that run in step, and all others meet.
        rule = axis_map(node)
        own, theirs = (rule.operands[at], rule.result) if rule else ((), ())
        shared = [label for label in own if label is not None and label in theirs]
        sources, count = _positions(node.inputs[at].shape, own, shared)
        met = self._linked((sources, np.arange(len(sources))), count, reads, name)
        met = met._replace(mixer=name) if _longest_row(met) > 2 * _longest_row(reads) else met
        return self._linked((np.arange(size), _positions(result, theirs, shared)[0]), size, met, name)


def _name(node: Node, operands: Sequence[Found]) -> str:
    is_traced = "batch" in node.params and "axis" in node.params and operands[1] is None
    name = "a sum or a mean (reduce_sum)" if node.op is reduction.reduce_sum else node.op.name
    return f"{name} {AT_TRACED_INDICES}" if is_traced else name


def _count(found: Found) -> int:
    return found.matrix.nnz if isinstance(found, Reads) else 0


def _step_of(found: Found, step: int, length: int) -> Found:
    if not isinstance(found, Reads):
        return None
    size = found.matrix.shape[0] // length
    return found._replace(matrix=found.matrix[step * size : (step + 1) * size])


def _positions(sizes: Shape, labels: Sequence[Hashable], among: Sequence[Hashable]) -> tuple[np.ndarray, int]:
    """For each entry, its flat position along the axes that are `among` its labels; and how many there are."""
    axes, grids = [labels.index(label) for label in among], np.indices(sizes, sparse=True)
    flat = np.ravel_multi_index([grids[axis] for axis in axes], [sizes[axis] for axis in axes]) if axes else 0
    return np.broadcast_to(flat, sizes).ravel(), math.prod(sizes[axis] for axis in axes)


def _from_numbers(numbers: np.ndarray) -> Links:
    """Each entry holds the position that it reads, counted from 1."""
    targets = np.flatnonzero(numbers)
    return targets, numbers.ravel()[targets].astype(np.int64) - 1


def _exact_links(node: Node, operands: list[Found], at: int) -> Links | None:
    """For the equations that say more than their axis rule does."""
    op, x = node.op, node.inputs[at]
    value: Callable[[int], Any] = lambda position: None if isinstance(own := operands[position], Reads) else own
    numbers: Callable[[Node], Any] = lambda like: np.arange(1, like.size + 1).reshape(like.shape)
    if op is elementwise.select and at and (condition := value(0)) is not None:
        return _from_numbers(np.where(condition == (at == 1), numbers(x), 0))
    if op in COPYING and not is_integer(x.dtype):
        inputs = [value(k) if is_integer(y.dtype) else numbers(y) * (k == at) for k, y in enumerate(node.inputs)]
        return None if any(y is None for y in inputs) else _from_numbers(op.kernel(*inputs, **node.params))
    if op is indexing.scatter and at == 0:
        return _from_numbers(numbers(x))
    if op is indexing.scatter and at == 2 and (index := value(1)) is not None:
        places = indexing.gather.kernel(numbers(node), index, axis=node.params["axis"], batch=node.params["batch"])
        return _from_numbers(places)[::-1]
    if op in PRODUCTS and (factor := value(1 - at)) is not None and 2 * np.count_nonzero(factor) <= factor.size:
        return _by_nonzeros(node, at, factor)
    if op is conv and at == 0:
        each = list(itertools.islice(_by_taps(node, value(1)), _MOST_TAPS + 1))
        return tuple(map(np.concatenate, zip(*each))) if 0 < len(each) <= _MOST_TAPS else None  # type: ignore[return-value]
    return None


def _by_nonzeros(node: Node, at: int, factor: np.ndarray) -> Links:
    """A product with a constant that is mostly zeros."""
    rule = axis_map(node)
    assert rule is not None
    own, sizes = rule.operands[at], node.inputs[at].shape
    free = [label for label in own if label not in rule.operands[1 - at]]
    nonzeros = np.nonzero(np.atleast_1d(factor))
    grids = np.indices([len(nonzeros[0]), *[sizes[own.index(label)] for label in free]]).reshape(1 + len(free), -1)
    places = dict(zip(free, grids[1:])) | {
        label: along[grids[0]] for label, along in zip(rule.operands[1 - at], nonzeros)
    }
    sides = (rule.result, node.shape), (own, sizes)
    targets, sources = (
        np.ravel_multi_index([0 * grids[0], *[places[n] for n in labels]], (1, *s)) for labels, s in sides
    )
    return targets, sources


def _by_taps(node: Node, kernel: np.ndarray | None) -> Iterator[Links]:
    """A convolution with one weight at a time copies entries."""
    x, weights = node.inputs
    sizes, numbers = layout_of(x.shape, weights.shape, **node.params), np.arange(1.0, x.size + 1).reshape(x.shape)
    for window, channel in itertools.product(np.ndindex(sizes.window), np.ndindex(sizes.summed)):
        tap, place = np.zeros(weights.shape), (*window, *[slice(None)] * len(sizes.groups), *channel)
        tap[place] = 1 if kernel is None else kernel[place] != 0
        if tap.any():
            yield _from_numbers(conv.kernel(numbers, tap, **node.params))
