"""A sum or a matrix product goes in, on local tangents. Its result comes out, with the directions of all that it adds.

in:  sum(r**2, axis=1), where r[i, c] has the one direction 3i + c
out: one term, with 3 slots for each i
"""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autodiff.planner.local import marks as marking, terms as summing
from autodiff.planner.local.batch import Batch, Mixed, Value, axes_of
from autodiff.planner.local.marks import Marks
from autodiff.planner.local.terms import FEW_SLOTS, Term
from prims.ir.graph import Node
from prims.primitives import build
from prims.primitives.contraction import make_spec

Names = Sequence[Hashable]


def contracted(
    batch: Batch, node: Node, cores: list[Node], names: Sequence[Names], slotted: set[int], marks: Marks
) -> list[Term]:
    """On `cores` in place of the operands. The `slotted` ones have slots, and the first has the axes of the marks."""
    at, result = min(slotted), axes_of(node).result
    crossed = [axis for axis in marking.varying_axes(marks) if names[at][axis] not in result]
    found = summing.regrouping(marks, crossed) if crossed and isinstance(marks, np.ndarray) else None
    few = max(FEW_SLOTS, 2 * marks.shape[0]) if len(cores) == 1 else batch.most_slots
    if found and not found.is_plain and len(slotted) == 1 and len(found.union) <= few:
        (cores[at], marks), crossed, found = batch.regrouped(cores[at], found), [], None
    # The numbers along a summed axis belong to different directions, so they are not added but become slots.
    axes = [*[names[at][axis] for axis in crossed], "slot", *result]
    slots = math.prod(marks.shape[axis + 1] for axis in crossed) * marks.shape[0]
    sides = [("slot",) * (side in slotted) + tuple(own) for side, own in enumerate(names)]
    if len(cores) == 1:
        core = summing.total(cores[0], [axis for axis, name in enumerate(sides[0]) if name not in axes])
        core = build.transpose(core, list(map([name for name in sides[0] if name in axes].index, axes)))
    elif slots > batch.most_slots * (1 if batch.for_matrix else 4) or (crossed and _has_pattern(batch, cores[1 - at])):
        raise Mixed
    else:
        core = node.op(*cores, spec=make_spec(sides[0], sides[1], axes))
    marks = marking.renamed(marking.reshaped(marks, (1, *marks.shape)), sides[at], axes)
    core, marks = (
        build.reshape(core, (slots, *node.shape)),
        marking.reshaped(marks, (slots, *marks.shape[len(crossed) + 2 :])),
    )
    if found and not found.is_plain and isinstance(marks, np.ndarray):
        return [batch.regrouped(core, summing.regrouping(marks, []))]
    return summing.without_empty_slots(Term(core, marks))


def _has_pattern(batch: Batch, factor: Node) -> bool:
    """Whether a matrix would list the zeros of a constant factor, which its pattern leaves out."""
    value = batch.known(factor) if batch.for_matrix else None
    return value is not None and bool(value.size > FEW_SLOTS**2 and 2 * np.count_nonzero(value) <= value.size)


def of_two_tangents(batch: Batch, node: Node, operands: Sequence[Value]) -> list[Term]:
    """A product in which both factors vary. For each term of one, the other is read at its marks."""
    names, local = axes_of(node).operands, {at: x for at, x in enumerate(operands) if isinstance(x, list)}

    def extra(at: int, term: Term) -> dict[Hashable, int]:
        """The axes that the marks vary along and the other factor lacks."""
        found = {names[at][axis]: term.marks.shape[axis + 1] for axis in marking.varying_axes(term.marks)}
        return {name: size for name, size in found.items() if name not in names[1 - at]}

    def entries_read(at: int) -> int:
        return sum(term.slots * math.prod(extra(at, term).values()) for term in local[at]) * node.inputs[1 - at].size

    at, parts = min(local, key=entries_read), []
    if len(local) == 2 and any(extra(at, term) for term in local[at]):
        with suppress(Mixed):
            return batch.sum(*[_slot_by_slot(node, a, b) for a in local[0] for b in local[1]])
    if entries_read(at) > batch.size * (node.inputs[0].size + node.inputs[1].size):
        raise Mixed
    for term in local[at]:
        added = extra(at, term)
        joint, other = [*names[1 - at], *added], _with_unit_axes(operands[1 - at], len(added))
        marks = marking.renamed(term.marks, names[at], joint)
        if (read := batch.at(other, marks, (*node.inputs[1 - at].shape, *added.values()))) is not None:
            cores, sides = ([read, term.core], [joint, names[1]]) if at else ([term.core, read], [names[0], joint])
            parts.append(contracted(batch, node, cores, sides, {0, 1}, marks if at else term.marks))
    return batch.sum(*parts)


def _with_unit_axes(value: Value, count: int) -> Value:
    def longer(x: Marks) -> Any:
        return marking.reshaped(x, x.shape + (1,) * count)

    return [Term(*map(longer, term)) for term in value] if isinstance(value, list) else (longer(value[0]), True)


def _slot_by_slot(node: Node, left: Term, right: Term) -> list[Term]:
    """A product of terms that share a direction only in the same slot, as the queries and keys of particles do."""
    rule = axes_of(node)
    sides = list(zip((left.marks, right.marks), rule.operands))
    along = {names[axis] for marks, names in sides for axis in marking.varying_axes(marks)}
    if left.slots != right.slots or not along <= set(rule.result):
        raise Mixed
    ours, theirs = (marking.renamed(marks, names, rule.result) for marks, names in sides)
    if not marking.stay_known(ours, theirs):
        raise Mixed
    if any(summing.equal(ours, np.roll(np.asarray(theirs), by, 0)).any() for by in range(1, left.slots)):
        raise Mixed
    spec = make_spec(*[("slot", *names) for names in (*rule.operands, rule.result)])
    return [Term(summing.keep(summing.equal(ours, theirs), node.op(left.core, right.core, spec=spec)), ours)]
