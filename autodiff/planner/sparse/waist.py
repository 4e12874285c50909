"""A linear map goes in. Its entries come out, from local tangents that meet at the places where it adds things up.

    in:  segment_sum(c * v[j], i)
    out: c[e] at (i[e], j[e]) for each edge e, even if i and j are traced

Columns travel forward until an equation would mix them, as a scatter does. Rows travel back to that equation from the
outputs, and for them a scatter is only a gather. So an element with k inputs takes k directions on any mesh.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autodiff.derivatives import gathering
from autodiff.derivatives.cotangents import selected, unmasked
from autodiff.derivatives.kinds import Bilinear, Inverse, Linear
from autodiff.derivatives.products import matmul
from autodiff.derivatives.reverse import active_nodes, transpose_of
from autodiff.derivatives.rule import Tangents, rule_of
from autodiff.planner.local import marks as marking
from autodiff.planner.local.batch import Batch, Mixed, Value
from autodiff.planner.local.equations import batch_locally
from autodiff.planner.local.terms import Term
from autodiff.planner.sparse.by_rows import batch_by_rows
from autodiff.planner.sparse.linear_maps import Entries, LinearMap
from autodiff.planner.sparse.stand_ins import StandIns
from prims.ir.graph import INPUT, Node, fold, next_level, placeholder, rebuild_if_changed, topological
from prims.ir.types import INT32, ArrayType, is_float
from prims.primitives import build, elementwise
from prims.primitives.contraction import make_spec

# The operands of the equations at which the columns stop, each with its terms.
Cuts = dict[tuple[Node, int], list[Term]]
_GATHERS = (gathering.gather, gathering.gather_double_grad, gathering.scatter_grad)
_SCATTERS = (gathering.gather_grad, gathering.scatter, gathering.scatter_double_grad)


def entries_by_local_tangents(linear: LinearMap, most_entries: int) -> tuple[list[Entries], str]:
    """Also says what was found. Raises `Mixed` if the map is not local on both sides of its cuts."""
    tangents, cuts = _placeholders(linear.inputs), Cuts()
    outputs = list(map(build.or_zeros, linear.apply(tangents), linear.outputs))
    columns = Batch(linear.shape[1], for_matrix=True)
    pushed = _local(outputs, tangents, columns, cuts)
    found = [
        Entries(core, own, marks) for own, terms in zip(_numbered(linear.outputs), pushed) for core, marks in terms
    ]
    if cuts:
        cotangents, rows = _placeholders(linear.outputs), Batch(linear.shape[0], for_matrix=True)
        like = [node.inputs[at] for node, at in cuts]
        probed = lambda probes: _with_probes(outputs, tangents, dict(zip(cuts, probes)))
        pulled = selected(transpose_of(probed, like, unmasked(cotangents), [True] * len(cuts)))
        back = _local([build.or_zeros(g, x.type) for g, x in zip(pulled, like)], cotangents, rows, None)
        found += [_met(a, b) for sides in zip(back, cuts.values()) for a, b in itertools.product(*sides)]
    if sum(entries.values.size for entries in found) > most_entries:
        raise Mixed
    summed = " and ".join(dict.fromkeys(node.op.name for node, _ in cuts))
    return (
        found,
        f"each value carries at most {max(columns.widest, 1)} directions"
        + f", until {summed} adds them up" * bool(cuts),
    )


def _placeholders(types: Sequence[ArrayType]) -> list[Node]:
    level = next_level()
    return [placeholder(type_, level) for type_ in types]


def _numbered(types: Sequence[ArrayType]) -> list[np.ndarray]:
    """Marks that count the entries of several arrays in order."""
    starts = itertools.accumulate([type_.size for type_ in types], initial=1)
    return [np.arange(start, start + t.size, dtype=INT32).reshape(1, *t.shape) for start, t in zip(starts, types)]


def _local(outputs: Sequence[Node], inputs: Sequence[Node], batch: Batch, cuts: Cuts | None) -> list[list[Term]]:
    """The outputs along every unit direction of the inputs. An equation that is added to `cuts` counts as zero."""
    order, stand_ins = topological(outputs), StandIns(batch.size)
    indexing = [node for node in active_nodes(order, inputs) if node.op in (*_GATHERS, *_SCATTERS)]
    traced = [node for node in indexing if node.inputs[1].level]
    # Rows cannot travel back through these gathers, so the columns must get that far.
    before_gathers = set(topological([node.inputs[0] for node in traced if node.op in _GATHERS]))

    def through(node: Node, operands: list[Value], terms: list[Term]) -> Sequence[Value]:
        with suppress(Mixed):
            # A loop gives values beside their tangents.
            if isinstance(rule_of(node.op), Linear | Bilinear | Inverse) or not node.op.multiple:
                results = batch_locally(batch, node, operands)
                return [[stand_ins.known(own, terms) for own in y] if isinstance(y, list) else y for y in results]
        if not traced:
            # A pattern will be exact, where this would list all of a row's directions for each of its entries.
            raise Mixed
        return batch_by_rows(batch, node, operands)

    def visit(node: Node, operands: list[Value]) -> Sequence[Value]:
        local = {at: x for at, x in enumerate(operands) if isinstance(x, list)}
        if node.op is INPUT:
            return [(node, False)]
        if not local:
            return [(y, False) for y in rebuild_if_changed(node, [x[0] for x in operands if not isinstance(x, list)])]
        terms, is_linear = list(itertools.chain(*local.values())), isinstance(rule_of(node.op), Linear | Bilinear)
        try:
            if terms and (cuts is None or node.op not in _SCATTERS or node in before_gathers):
                return through(node, operands, terms)
        except Mixed:
            if cuts is None or not is_linear:
                raise
        if node.op.multiple and not is_linear and not isinstance(rule_of(node.op), Inverse):
            raise Mixed
        for at, own in local.items():
            if own and cuts is not None:
                cuts[node, at] = list(map(stand_ins.restored, own))
        return [[] for _ in node.types]

    units: dict[Node, Any] = {
        x: [Term(build.full(ArrayType(marks.shape, x.dtype), 1), marks)] if x.size else []
        for x, marks in zip(inputs, _numbered([x.type for x in inputs]))
    }
    return [list(map(stand_ins.restored, y)) if isinstance(y, list) else [] for y in fold(outputs, units, visit)]


def _with_probes(outputs: Sequence[Node], tangents: Sequence[Node], probes: Mapping[tuple[Node, int], Any]) -> Tangents:
    """The outputs as a function of something added to each operand that was cut."""

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        probed = [elementwise.add(x, probes[node, at]) if (node, at) in probes else x for at, x in enumerate(inputs)]
        return rebuild_if_changed(node, probed)

    return fold(outputs, {x: build.zeros(x.type) for x in tangents}, visit)


def _met(of_rows: Term, of_columns: Term) -> Entries:
    """Every row that an entry reaches, with every column that reaches it. Entries with the same marks are summed."""
    if not is_float(of_rows.core.dtype):
        # A complex number has two parts, of which one product would keep only one combination.
        raise Mixed
    sizes, axes = of_rows.core.shape[1:], range(of_rows.core.ndim - 1)
    kept = sorted({*marking.varying_axes(of_rows.marks), *marking.varying_axes(of_columns.marks)})
    if math.prod(sizes[axis] for axis in kept) < math.prod(sizes):
        spec = make_spec(["row", *axes], ["column", *axes], ["row", "column", *kept])
        values = matmul(of_rows.core, of_columns.core, spec=spec)
    else:
        target = (of_rows.slots, of_columns.slots, *sizes)
        both = build.broadcast(of_rows.core, target, [1]), build.broadcast(of_columns.core, target, [0])
        values = build.reshape(elementwise.mul(*both), (*target[:2], *[sizes[axis] for axis in kept]))
    rows, columns = (marking.renamed(term.marks, axes, kept) for term in (of_rows, of_columns))
    return Entries(
        values,
        marking.reshaped(rows, (rows.shape[0], 1, *rows.shape[1:])),
        marking.reshaped(columns, (1, *columns.shape)),
    )
