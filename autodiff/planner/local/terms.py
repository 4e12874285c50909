"""A local tangent is a sum of terms. Terms go in, and come out added, regrouped, or read at other marks.

    in:  the numbers [[a, b]] with the marks [[2, 3]], in a batch of 3 directions
    out: laid out densely, [[0, 0], [a, 0], [0, b]]

The same holds for a mask that varies with the direction: it is false wherever it has no slot, and its sum is `or`.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from autodiff.derivatives import gathering, masks
from autodiff.planner.local import marks as marking
from autodiff.planner.local.marks import Marks, as_node
from prims.ir.graph import Node
from prims.ir.types import BOOL, INT32, ArrayType, Shape, is_float
from prims.primitives import build, elementwise as ew, reduction
from prims.primitives.constants import literal

# Up to this many slots are taken one by one, in selections that XLA fuses. More take a scatter or a gather.
FEW_SLOTS = 8
# A dense batch that takes more selections than this is stored, since XLA repeats them wherever it is read.
_MOST_RECOMPUTED = 3


class Term(NamedTuple):
    """`core[k]` is the derivative along the directions `marks[k]`. Known marks name no direction twice for an entry.

    An empty slot holds what a dense tangent holds for a direction that does not reach the entry: zero, or NaN behind
    an infinite slope, until the same mask clears it.
    """

    core: Node
    marks: Marks

    @property
    def slots(self) -> int:
        return self.core.shape[0]


def plus(parts: Iterable[Node]) -> Node | None:
    present = list(parts)
    return reduce(ew.or_ if present[0].dtype == BOOL else ew.add, present) if present else None


def total(x: Node, axes: Sequence[int]) -> Node:
    return reduction.reduce_max(x, axes=tuple(axes)) if x.dtype == BOOL and axes else build.sum_over(x, axes)


def keep(flags: Marks, x: Node) -> Node:
    if isinstance(flags, np.ndarray) and flags.all():
        return x
    return build.keep_where(masks.incidental(build.broadcast_to(as_node(flags), x.shape)), x)


def equal(first: Marks, second: Marks) -> Any:
    """Where they name one direction, in their common shape: an array or a node."""
    if marking.stay_known(first, second):
        return (first == second) & (first != 0)
    common = np.broadcast_shapes(first.shape, second.shape)
    a, b = (build.broadcast_to(as_node(marks), common) for marks in (first, second))
    return ew.and_(ew.eq(a, b), ew.ne(a, build.zeros(a.type)))


def _slot(x: Marks, number: int) -> Marks:
    return build.slice_axis(x, 0, number, number + 1) if isinstance(x, Node) else x[number : number + 1]


def _coordinates(first: Node, axes: Sequence[int]) -> Node:
    """Beside each number of `first`, its position along those axes."""
    return build.stack([first, *[build.positions(first.shape, axis) for axis in axes]], first.ndim)


def _marked_axes_first(marks: Marks) -> tuple[list[int], Node]:
    """An order of the axes in which those that the marks vary along come first, and the marks without the others."""
    long = [0, *[axis + 1 for axis in marking.varying_axes(marks)]]
    order = long + [axis for axis in range(marks.ndim) if axis not in long]
    squeezed = marking.reshaped(marks, [marks.shape[axis] for axis in long])
    return order, build.broadcast_to(as_node(squeezed), squeezed.shape)


def laid_out(core: Node, slots: Marks, count: int) -> Node:
    """`count` slots, each with the sum of the numbers whose entry of `slots` names it."""
    target, own = (count, *core.shape[1:]), core.shape[0]
    if isinstance(slots, np.ndarray):
        start = int(slots[0].max()) - 1
        in_turn = start + 1 + np.arange(own).reshape(-1, *[1] * (slots.ndim - 1))
        if 0 <= start <= count - own and np.all((slots == in_turn) | (slots == 0)):
            return build.pad_axis(core, 0, start, count - own - start)
    if own <= FEW_SLOTS:
        common = (count, *slots.shape[1:])
        numbers = ew.add(build.positions(common, 0), build.full(ArrayType(common, INT32), 1))
        hits = [ew.eq(build.broadcast_to(as_node(_slot(slots, k)), common), numbers) for k in range(own)]
        found = plus(keep(hit, build.broadcast_to(as_node(_slot(core, k)), target)) for k, hit in enumerate(hits))
        return build.or_zeros(found, ArrayType(target, core.dtype))
    order, first = _marked_axes_first(slots)
    index, sizes = _coordinates(first, range(1, first.ndim)), (count + 1, *first.shape[1:])
    summed = gathering.gather_grad(build.transpose(core, order), index, axis=0, batch=0, sizes=sizes)
    return build.transpose(build.slice_axis(summed, 0, 1, count + 1), np.argsort(order).tolist())


def dense(terms: Sequence[Term], type_: ArrayType, directions: int) -> Node:
    found = plus(laid_out(core, marks, directions) for core, marks in terms)
    selections = sum(term.slots for term in terms if term.slots <= FEW_SLOTS)
    if found and found.level and is_float(found.dtype) and selections > _MOST_RECOMPUTED:
        found = ew.once(found)
    return build.or_zeros(found, ArrayType((directions, *type_.shape), type_.dtype))


def dense_at(batch: Node, marks: Marks, shape: Shape) -> Node:
    """A dense batch at the directions that the marks name. Its axes of size 1 are broadcast to `shape`."""
    order, first = _marked_axes_first(marks)
    long = [at for at, axis in enumerate(order[: first.ndim]) if at and batch.shape[axis] != 1]
    lined_up = build.transpose(batch, order)
    source = build.reshape(lined_up, [*[lined_up.shape[at] for at in (0, *long)], *lined_up.shape[first.ndim :]])
    positions = ew.maximum(ew.sub(first, build.full(first.type, 1)), build.zeros(first.type))
    read = gathering.gather(source, _coordinates(positions, long), axis=0, batch=0)
    result = build.broadcast_to(build.transpose(read, np.argsort(order).tolist()), (marks.shape[0], *shape))
    return keep(equal(marks, marks), result)


def terms_at(terms: Sequence[Term], marks: Marks, shape: Shape) -> Node | None:
    """The same of a sum of terms, or `None` if it is plain that none has any of those directions."""
    target, parts = (marks.shape[0], *shape), []
    for core, own in terms:
        if own.shape[0] == marks.shape[0] and marking.stay_known(own, marks):
            hits = equal(own, marks)
            if own is marks or np.all(hits | (marks == 0)):
                same = own is marks or np.all(own == marks)
                parts.append(build.broadcast_to(core, target) if same else keep(hits, build.broadcast_to(core, target)))
                continue
        if own.shape[0] > FEW_SLOTS:
            # All pairs of slots at once.
            pairs = equal(
                marking.reshaped(own, (own.shape[0], 1, *own.shape[1:])), marking.reshaped(marks, (1, *marks.shape))
            )
            if isinstance(pairs, Node) or pairs.any():
                parts.append(
                    total(keep(pairs, build.broadcast_to(build.new_axis(core, 1), (own.shape[0], *target))), [0])
                )
            continue
        for k in range(own.shape[0]):
            if isinstance(hit := equal(_slot(own, k), marks), Node) or hit.any():
                parts.append(keep(hit, build.broadcast_to(as_node(_slot(core, k)), target)))
    return plus(parts)


def without_empty_slots(term: Term) -> list[Term]:
    core, marks = term
    if isinstance(marks, Node):
        return [term]
    used = np.flatnonzero(marks.any(tuple(range(1, marks.ndim))))
    if len(used) in (0, len(marks)):
        return [term][: len(used)]
    return [Term(gathering.gather(core, literal(used[:, None], INT32), axis=0, batch=0), marking.compact(marks[used]))]


def added(left: Sequence[Term], right: Sequence[Term], *, unmasked: bool) -> list[Term]:
    """The sum, in as few terms as is cheap. If the program is `unmasked`, an empty slot may hold NaN for good."""
    if max((term.slots for term in right), default=0) > max((term.slots for term in left), default=0):
        left, right = right, left
    terms = list(left)
    for new in right:
        matches = {
            at: found for at, old in enumerate(terms) if (found := marking.agreement(old.marks, new.marks)) is not None
        }
        if matches:
            at = max(matches, key=matches.__getitem__)
            terms[at] = _merged(terms[at], new, unmasked)
            continue
        for at in range(len(left)):
            terms[at], new = _kept_apart(terms[at], new)
        terms += without_empty_slots(new)
    return terms


def _merged(first: Term, second: Term, unmasked: bool) -> Term:
    cores, marks = [first.core, second.core], first.marks
    if isinstance(marks, np.ndarray) and isinstance(second.marks, np.ndarray) and np.any(marks != second.marks):
        marks = marking.compact(np.maximum(marks, second.marks))
        if unmasked:
            cores = [keep(np.asarray(own == marks), core) if core.level else core for core, own in (first, second)]
    return Term(build.or_zeros(plus(cores), first.core.type), marks)


def _kept_apart(old: Term, new: Term) -> tuple[Term, Term]:
    """What both have of one direction goes into the first, as for the pair (i, i). Later products then skip it."""
    if max(old.slots, new.slots) > FEW_SLOTS or not marking.stay_known(_slot(old.marks, 0), new.marks):
        return old, new
    shared = reduce(np.logical_or, [equal(new.marks, _slot(old.marks, k)) for k in range(old.slots)])
    if not np.any(shared) or (moved := terms_at([new], old.marks, old.core.shape[1:])) is None:
        return old, new
    rest = Term(keep(np.logical_not(shared), new.core), marking.compact(np.where(shared, 0, np.asarray(new.marks))))
    return old._replace(core=build.or_zeros(plus([old.core, moved]), moved.type)), rest


class Regrouping(NamedTuple):
    """The directions that reach any entry along some axes, and the slot that each of a term's numbers has there."""

    union: np.ndarray
    slots: np.ndarray
    # Whether the term's numbers along those axes all belong to different directions, and leave few slots empty.
    is_plain: bool


def regrouping(marks: np.ndarray, axes: Sequence[int]) -> Regrouping:
    sources, front = [axis + 1 for axis in axes], range(1, len(axes) + 1)
    lined_up = np.moveaxis(marks, sources, front)
    listed = lined_up.reshape(math.prod(lined_up.shape[: len(axes) + 1]), *lined_up.shape[len(axes) + 1 :])
    union, slots = marking.distinct(listed)
    is_plain = np.count_nonzero(union) == np.count_nonzero(listed) and 2 * len(union) > len(listed)
    back = np.moveaxis(slots.reshape(lined_up.shape), front, sources)
    return Regrouping(marking.compact(np.expand_dims(union, sources)), marking.compact(back), is_plain)
