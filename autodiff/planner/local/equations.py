"""An equation goes in, with operands that vary with a batch of directions. Its results come out, local if they can be.

    in:  r[:, None] - r[None], where r[i] has the 3 directions of particle i
    out: two terms, one with the directions of i and one with those of j

This is batching, so it serves every rule and both modes. It sees what they built: equations that are linear in each
operand that varies, and the masks around them. Any other equation, and one that mixes too much, takes a dense batch.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff.derivatives import gathering
from autodiff.derivatives.kinds import Bilinear, Inverse, Linear
from autodiff.derivatives.products import PRODUCTS
from autodiff.derivatives.rule import rule_of
from autodiff.planner.local import contractions, marks as marking, terms as summing
from autodiff.planner.local.batch import Batch, Mixed, Value, axes_of, slots_of
from autodiff.planner.local.marks import Marks
from autodiff.planner.local.terms import FEW_SLOTS, Term
from autodiff.planner.named_axes import NAMING
from autodiff.planner.shortcuts import WITH_PARTIALS
from prims.ir.effort import spend
from prims.ir.graph import Node, placeholder
from prims.ir.operators import Composite, decomposition
from prims.ir.program import Program
from prims.ir.types import BOOL, INT32, ArrayType, has_tangent, is_integer
from prims.primitives import build, elementwise as ew, indexing, reduction, shape
from prims.primitives.batching import batch_equation
from prims.primitives.constants import literal
from prims.primitives.uniform import uniform_value

_FILLING = (shape.pad, shape.concatenate)
COPYING = (*_FILLING, shape.reshape, shape.slice_, shape.reverse, indexing.gather)
# Marks up to this size follow the zeros that an operator fills in, even along an axis on which they repeated.
_SMALL_MARKS = 2**16
# A dense batch of masks is computed while planning only up to this size.
_SMALL_MASK = 2**18


def batch_locally(batch: Batch, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    results = _results(batch, node, operands)
    if any(isinstance(x, list) for x in operands) and not all(isinstance(y, list) for y in results):
        batch.mixers[node.op.name] = None
    return results


def _results(batch: Batch, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    if any(isinstance(x, list) for x in operands):
        try:
            if isinstance(node.op, Composite) and _moves_entries(node):
                return decomposition(node).fold(operands, partial(_results, batch))
            return [batch.unless_crowded(_terms(batch, node, operands), node.type)]
        except Mixed:
            if batch.for_matrix:
                raise
    inputs = [batch.dense(value, x.type) for value, x in zip(operands, node.inputs)]
    return batch_equation(_with_rule(node), inputs, batch.size)


def _varies(value: Value) -> bool:
    return isinstance(value, list) or value[1]


def _is_zero(value: Value) -> bool:
    return not isinstance(value, list) and not value[1] and uniform_value(value[0]) == 0


def _terms(batch: Batch, node: Node, operands: Sequence[Value]) -> list[Term]:
    op, varying = node.op, [at for at, x in enumerate(operands) if _varies(x)]
    local = {at: x for at, x in enumerate(operands) if isinstance(x, list)}
    if op.multiple or (op is ew.convert and not has_tangent(node.dtype)):
        raise Mixed
    if not node.size:
        return []
    if op is WITH_PARTIALS:
        return _shortcut(batch, node, operands)
    if op is ew.ne and varying == [0] and _is_zero(operands[1]):
        sums = [(batch.at(local[0], marks, node.shape), marks) for _, marks in local[0]]
        return [Term(ew.ne(x, build.zeros(x.type)), marks) for x, marks in sums if x is not None]
    if op is ew.convert and node.inputs[0].dtype == BOOL:
        return _ones_where(batch, node, local[0])
    if varying == [0, 1] and (op in (ew.mul, ew.and_) or (op is ew.select and _is_zero(operands[2]))):
        return _entrywise(batch, node, operands)
    if varying == [0, 1] and op in PRODUCTS:
        return contractions.of_two_tangents(batch, node, operands)
    linear = _linear_operands(node, varying)
    if not set(varying) <= set(linear) or not all(at in local or _is_zero(operands[at]) for at in linear):
        raise Mixed
    inputs = [build.zeros(x.type) if isinstance(value, list) else value[0] for x, value in zip(node.inputs, operands)]
    each = [[_linear(batch, node, inputs, at, term) for term in terms] for at, terms in local.items()]
    # An operator that keeps each entry's marks leaves an operand's terms as different as they were.
    return batch.sum(*[list(itertools.chain(*parts)) if op.pointwise else batch.sum(*parts) for parts in each])


def _on_core(node: Node, inputs: Sequence[Node], at: int, core: Node) -> Node:
    operands = [(core if position == at else x, position == at) for position, x in enumerate(inputs)]
    return batch_equation(_with_rule(node), operands, core.shape[0])[0][0]


def _linear(batch: Batch, node: Node, inputs: list[Node], at: int, term: Term) -> list[Term]:
    """An equation on one term, with zeros in `inputs` for the other operands that it is linear in."""
    spend()
    op, (core, marks) = node.op, term
    if op in (ew.add, ew.or_) or (op in (ew.sub, indexing.scatter) and at == 0):
        return [term]
    if op is ew.sub:
        return [Term(ew.neg(core), marks)]
    if op in NAMING and isinstance(marks, Node):
        # Traced marks may vary with that other axis.
        raise Mixed
    rule = axes_of(node)
    if op in PRODUCTS or op in reduction.REDUCTIONS.values():
        return contractions.contracted(batch, node, [*inputs[:at], core, *inputs[at + 1 :]], rule.operands, {at}, marks)
    in_step = set(rule.result) - {None}
    crossed = [axis for axis in marking.varying_axes(marks) if rule.operands[at][axis] not in in_step]
    if op is indexing.scatter and (crossed or batch.for_matrix):
        return _scattered(batch, node, inputs[1], term)
    small = isinstance(marks, np.ndarray) and marks.size * node.size <= _SMALL_MARKS * node.inputs[at].size
    if op in COPYING and (crossed or (op in _FILLING and (small or batch.for_matrix))):
        uniform = None if op in _FILLING else uniform_value(core)
        whole = ArrayType((term.slots, *node.shape), node.dtype)
        core = _on_core(node, inputs, at, core) if uniform is None else build.full(whole, uniform)
        return summing.without_empty_slots(Term(core, marking.moved(marks, node.rebuild(inputs)[0], at, batch.known)))
    return _in_step(batch, node, inputs, at, _alike_along(batch, term, crossed) if crossed else term)


def _alike_along(batch: Batch, term: Term, axes: Sequence[int]) -> Term:
    """With the same marks all along the axes that an operator mixes, as it does the entries of a small matrix."""
    if isinstance(term.marks, Node) or len((found := summing.regrouping(term.marks, axes)).union) > FEW_SLOTS:
        raise Mixed
    return batch.regrouped(term.core, found)


def _in_step(batch: Batch, node: Node, inputs: list[Node], at: int, term: Term) -> list[Term]:
    rule = axes_of(node)
    mixes_many = any(name is None and size > FEW_SLOTS for name, size in zip(rule.result, node.shape))
    if batch.for_matrix and mixes_many and node.op not in COPYING:
        raise Mixed
    marks = marking.renamed(term.marks, rule.operands[at], [*rule.result, *[None] * node.ndim][: node.ndim])
    chooses = batch.for_matrix and node.op is ew.select and isinstance(marks, np.ndarray)
    if chooses and (flags := batch.known(inputs[0])) is not None:
        marks = marking.compact(np.asarray(marks) * (flags == (at == 1)))
    return summing.without_empty_slots(Term(_on_core(node, inputs, at, term.core), marks))


def _scattered(batch: Batch, node: Node, index: Node, term: Term) -> list[Term]:
    """A sum into known places is a gather of the few updates of each place, and a sum over those."""
    places, axis = batch.known(index), node.params["axis"]
    if places is None or node.params["batch"]:
        raise Mixed
    sizes = node.shape[axis : axis + places.shape[-1]]
    before, after = node.shape[:axis], node.shape[axis + len(sizes) :]
    flat = np.asarray(np.ravel_multi_index(tuple(places.reshape(-1, len(sizes)).T), sizes))
    counts, order = np.bincount(flat, minlength=math.prod(sizes)), np.argsort(flat, kind="stable")
    if counts.max() * len(counts) > 4 * (len(flat) + len(counts)):
        raise Mixed
    table = np.zeros((len(counts), counts.max(), 1), INT32)
    table[flat[order], np.arange(len(flat)) - (np.cumsum(counts) - counts)[flat[order]], 0] = order + 1
    updates = placeholder(node.inputs[2].type)
    listed = build.pad_axis(build.reshape(updates, (*before, len(flat), *after)), axis, 1, 0)
    summed = summing.total(indexing.gather(listed, literal(table), axis=axis, batch=0), [axis + 1])

    def visit(part: Node, operands: list[Any]) -> Sequence[Any]:
        return [_terms(batch, part, operands) if part.level else (part, False)]

    return list(Program([updates], [build.reshape(summed, node.shape)]).fold([[term]], visit)[0])


def _entrywise(batch: Batch, node: Node, operands: Sequence[Value]) -> list[Term]:
    """A pointwise equation that is zero where either of its first two operands is, and adds up over their terms."""
    local = {at: x for at, x in enumerate(operands) if isinstance(x, list) and (at or node.op is not ew.select)}
    if not local:
        raise Mixed
    at, terms = min(local, key=lambda at: slots_of(local[at])), []
    for core, marks in local[at]:
        if (other := batch.at(operands[1 - at], marks, node.shape)) is None:
            continue
        is_cheap = marking.stay_known(marks, shape=core.shape) and (
            isinstance(operands[1 - at], list) or batch.size * node.size <= _SMALL_MASK
        )
        holds = batch.known(other) if node.op is ew.select and is_cheap else None
        chosen = ((other, core) if at else (core, other)) + (build.zeros(core.type),) * (node.op is ew.select)
        terms.append(Term(node.op(*chosen) if holds is None else summing.keep(holds, core), marks))
    return terms


def _ones_where(batch: Batch, node: Node, mask: list[Term]) -> list[Term]:
    """A mask as numbers. A direction that holds in several slots is shared out among them."""
    counts = [Term(build.convert(core, node.dtype), marks) for core, marks in mask]
    if len(counts) == 1 and isinstance(counts[0].marks, np.ndarray):
        return counts
    totals = [build.or_zeros(batch.at(counts, marks, node.shape), core.type) for core, marks in counts]
    shares = [
        ew.div(own.core, ew.select(held, total, build.full(total.type, 1)))
        for (held, _), own, total in zip(mask, counts, totals)
    ]
    return [Term(share, marks) for share, (_, marks) in zip(shares, mask)]


def _shortcut(batch: Batch, node: Node, operands: Sequence[Value]) -> list[Term]:
    """Each term of the value gets the partial derivatives that have its marks."""
    value, pairs = operands[0], list(zip(operands[1::2], operands[2::2]))
    # Of a pair in which both vary, the first is the one that the value is linear in.
    leads = [lead for z, c in pairs if isinstance(lead := z if _varies(z) else c, list)]
    if _is_zero(value) and leads:
        value = [Term(build.zeros(core.type), marks) for core, marks in leads[0]]
    if not isinstance(value, list) or len(leads) < len(pairs):
        raise Mixed
    partials: list[list[Node]] = [[] for _ in value]
    for (z, c), lead in zip(pairs, leads):
        for core, marks in lead:
            if (at := next((at for at, own in enumerate(value) if _within(marks, own.marks)), None)) is None:
                raise Mixed
            if (other := batch.at(c if lead is z else z, value[at].marks, node.shape)) is not None:
                partials[at] += (core, other) if lead is z else (other, core)
    return [Term(WITH_PARTIALS(core, *own), marks) for (core, marks), own in zip(value, partials)]


def _within(marks: Marks, others: Marks) -> bool:
    if marks.shape[0] != others.shape[0] or not marking.stay_known(marks, others):
        return marks is others
    return bool(np.all((marks == others) | (marks == 0)))


def _with_rule(node: Node) -> Node:
    """A composite's parts include the primitive scatter, which could not be reversed."""
    if node.op is not indexing.scatter or node.params["reducer"] != "sum":
        return node
    return gathering.scatter(*node.inputs, axis=node.params["axis"], batch=node.params["batch"], overwrite=False)


def _moves_entries(node: Node) -> bool:
    rule = rule_of(node.op)
    return isinstance(rule, Linear) and rule.moves


def _linear_operands(node: Node, varying: Sequence[int]) -> Sequence[int]:
    """The operands in which the equation is linear together, given those that vary."""
    op, rule = node.op, rule_of(node.op)
    if op is ew.select:
        return (1, 2)
    if isinstance(rule, Bilinear) or op is ew.and_:
        return varying[:1]
    is_identity = op is ew.stop_gradient or (
        isinstance(op, Composite) and op.pointwise and not decomposition(node).nodes
    )
    if isinstance(rule, Inverse) or is_identity:
        return (0,)
    on_masks = node.dtype == BOOL and op in (ew.or_, reduction.reduce_max)
    if isinstance(rule, Linear) or on_masks or (op is indexing.scatter and node.params["reducer"] == "sum"):
        return [at for at, x in enumerate(node.inputs) if not is_integer(x.dtype)]
    return ()
