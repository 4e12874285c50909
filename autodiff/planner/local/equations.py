"""An equation goes in, with operands that vary with a batch of directions. Its results come out, local if they can be.

    in:  r[:, None] - r[None], where r[i] has the 3 directions of particle i
    out: two terms, one with the directions of i and one with those of j

This is batching, so it serves every rule and both modes. It sees what they built: equations that are linear in each
operand that varies, and the masks around them. Any other equation, and one that mixes too much, takes a dense batch.
"""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from autodiff.derivatives import gathering
from autodiff.derivatives.kinds import Bilinear, Inverse, Linear
from autodiff.derivatives.products import PRODUCTS
from autodiff.derivatives.rule import rule_of
from autodiff.planner.known import KnownValues
from autodiff.planner.local import marks as marking, terms as summing
from autodiff.planner.local.marks import Marks
from autodiff.planner.local.terms import FEW_SLOTS, Term
from autodiff.planner.named_axes import NAMING
from autodiff.planner.shortcuts import WITH_PARTIALS
from prims.ir.axes import AxisMap, axis_map
from prims.ir.graph import Node, copy_equation, placeholder
from prims.ir.operators import Composite, decomposition
from prims.ir.program import Program
from prims.ir.types import BOOL, INT32, ArrayType, Shape, is_integer
from prims.primitives import build, elementwise as ew, indexing, reduction, shape
from prims.primitives.batching import Batched, batch_equation
from prims.primitives.constants import literal
from prims.primitives.contraction import make_spec
from prims.primitives.uniform import uniform_value

# A sum of terms, a dense batch, or a node that does not vary.
Value = list[Term] | Batched

_FILLING = (shape.pad, shape.concatenate)
_COPYING = (*_FILLING, shape.reshape, shape.slice_, shape.reverse, indexing.gather)
# Each term takes equations of its own.
_MOST_TERMS = 32
# For a sparse matrix, the most directions that one entry carries.
_MOST_SLOTS = 512
# Marks up to this size follow the zeros that an operator fills in, even along an axis on which they repeated.
_SMALL_MARKS = 2**16


class Mixed(Exception):
    """The equation cannot keep its operands local."""


def varies(value: Value) -> bool:
    return isinstance(value, list) or value[1]


def _is_zero(value: Value) -> bool:
    return not isinstance(value, list) and not value[1] and uniform_value(value[0]) == 0


def _slots(terms: Sequence[Term]) -> int:
    return sum(term.slots for term in terms)


def _rule(node: Node) -> AxisMap:
    if (rule := axis_map(node)) is None:
        raise Mixed
    return rule


class LocalBatch:
    """A batch of `size` directions.

    With `for_matrix` no batch is ever dense, and `Mixed` is raised instead. Marks then name no direction that does not
    reach their entry, and the program need not have the masks of unit directions.
    """

    def __init__(self, size: int, *, for_matrix: bool = False) -> None:
        self.size, self.for_matrix, self.known = size, for_matrix, KnownValues()
        self._most_slots = _MOST_SLOTS if for_matrix else size // 2
        # For the report: the most directions that a local entry carried, and the operators that made a batch dense.
        self.widest = 0
        self.mixers: dict[str, None] = {}

    def dense(self, value: Value, type_: ArrayType) -> Batched:
        return (summing.dense(value, type_, self.size), True) if isinstance(value, list) else value

    def at(self, value: Value, marks: Marks, shape_: Shape) -> Node | None:
        """The value along the directions that the marks name, or `None` for zero."""
        if isinstance(value, list):
            return summing.terms_at(value, marks, shape_)
        x, batched = value
        return summing.dense_at(x, marks, shape_) if batched else build.with_batch(x, False, marks.shape[0])

    def equation(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        results = self._equation(node, operands)
        if any(isinstance(x, list) for x in operands) and not all(isinstance(y, list) for y in results):
            self.mixers[node.op.name] = None
        return results

    def _equation(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if any(isinstance(x, list) for x in operands):
            try:
                if isinstance(node.op, Composite) and _moves_entries(node):
                    return decomposition(node).fold(operands, self._equation)
                return [self._unless_crowded(self._terms(node, operands), node.type)]
            except Mixed:
                if self.for_matrix:
                    raise
        inputs = [self.dense(value, x.type) for value, x in zip(operands, node.inputs)]
        return batch_equation(_with_rule(node), inputs, self.size)

    def _unless_crowded(self, terms: list[Term], type_: ArrayType) -> Value:
        if len(terms) <= _MOST_TERMS and _slots(terms) <= self._most_slots:
            self.widest = max(self.widest, _slots(terms))
            return terms
        if self.for_matrix:
            raise Mixed
        return self.dense(terms, type_)

    def _sum(self, *parts: Sequence[Term]) -> list[Term]:
        return reduce(lambda left, right: summing.added(left, right, unmasked=self.for_matrix), parts, list[Term]())

    def _terms(self, node: Node, operands: Sequence[Value]) -> list[Term]:
        varying = [at for at, x in enumerate(operands) if varies(x)]
        if node.op.multiple:
            raise Mixed
        if not node.size:
            return []
        if node.op is WITH_PARTIALS:
            return self._shortcut(node, operands)
        if node.op is ew.ne and varying == [0] and _is_zero(operands[1]):
            return self._where_nonzero(node, operands[0])
        if node.op is ew.select and varying == [0, 1] and _is_zero(operands[2]):
            return self._entrywise(node, operands)
        if varying == [0, 1] and (node.op is ew.mul or node.op is ew.and_):
            return self._entrywise(node, operands)
        if varying == [0, 1] and node.op in PRODUCTS:
            return self._product(node, operands)
        linear = _linear_operands(node, varying)
        if not set(varying) <= set(linear) or not all(
            isinstance(operands[at], list) or _is_zero(operands[at]) for at in linear
        ):
            raise Mixed
        inputs = [
            build.zeros(x.type) if isinstance(value, list) else value[0] for x, value in zip(node.inputs, operands)
        ]
        each: list[list[list[Term]]] = [
            [self._linear(node, inputs, at, term) for term in operands[at]] for at in varying
        ]  # type: ignore[arg-type]
        # An operator that keeps each entry's marks leaves an operand's terms as different as they were.
        apart = node.op.pointwise
        return self._sum(*[[term for part in parts for term in part] if apart else self._sum(*parts) for parts in each])

    def _on_core(self, node: Node, inputs: Sequence[Node], at: int, core: Node) -> Node:
        operands = [(core if position == at else x, position == at) for position, x in enumerate(inputs)]
        return batch_equation(_with_rule(node), operands, core.shape[0])[0][0]

    def _linear(self, node: Node, inputs: list[Node], at: int, term: Term) -> list[Term]:
        """An equation on one term, with zeros in `inputs` for the other operands that it is linear in."""
        op = node.op
        if op in (ew.add, ew.or_) or (op in (ew.sub, indexing.scatter) and at == 0):
            return [term]
        if op is ew.sub:
            return [term._replace(core=ew.neg(term.core))]
        if op in NAMING and isinstance(term.marks, Node):
            # Traced marks may vary with that other axis.
            raise Mixed
        rule = _rule(node)
        names = rule.operands[at]
        crossed = [
            axis for axis in marking.varying_axes(term.marks) if names[axis] is None or names[axis] not in rule.result
        ]
        if op in PRODUCTS or op in reduction.REDUCTIONS.values():
            cores = [term.core if position == at else x for position, x in enumerate(inputs)]
            return self._contracted(node, cores, rule.operands, {at}, term.marks)
        if op is indexing.scatter and (crossed or self.for_matrix):
            return self._scattered(node, inputs[1], term)
        small = (
            isinstance(term.marks, np.ndarray) and term.marks.size * node.size <= _SMALL_MARKS * node.inputs[at].size
        )
        if op in _COPYING and (crossed or (op in _FILLING and (small or self.for_matrix))):
            uniform = None if op in _FILLING else uniform_value(term.core)
            whole = ArrayType((term.slots, *node.shape), node.dtype)
            core = self._on_core(node, inputs, at, term.core) if uniform is None else build.full(whole, uniform)
            return summing.without_empty_slots(
                Term(core, marking.moved(term.marks, node.rebuild(inputs)[0], at, self.known))
            )
        if crossed:
            if (
                isinstance(term.marks, Node)
                or len((found := summing.regrouping(term.marks, crossed)).union) > FEW_SLOTS
            ):
                raise Mixed
            term = self._regrouped(term, found)
        if (
            self.for_matrix
            and op not in _COPYING
            and any(n is None and s > FEW_SLOTS for n, s in zip(rule.result, node.shape))
        ):
            raise Mixed
        marks = marking.renamed(term.marks, names, [*rule.result, *[None] * node.ndim][: node.ndim])
        if (
            self.for_matrix
            and op is ew.select
            and isinstance(marks, np.ndarray)
            and (flags := self.known(inputs[0])) is not None
        ):
            marks = marking.compact(np.where(flags == (at == 1), marks, 0))
        return summing.without_empty_slots(Term(self._on_core(node, inputs, at, term.core), marks))

    def _contracted(
        self, node: Node, cores: list[Node], names: Sequence[Sequence[Hashable]], slotted: set[int], marks: Marks
    ) -> list[Term]:
        """A sum or a product. The `slotted` operands have slots, and the first of them has the axes of the marks."""
        at, result = min(slotted), _rule(node).result
        crossed = [axis for axis in marking.varying_axes(marks) if names[at][axis] not in result]
        if crossed and isinstance(marks, np.ndarray) and not (found := summing.regrouping(marks, crossed)).is_plain:
            few = max(FEW_SLOTS, 2 * len(marks)) if len(cores) == 1 else self._most_slots
            if len(slotted) == 1 and len(found.union) <= few:
                cores[at], marks, crossed = *self._regrouped(Term(cores[at], marks), found), []
        # The numbers along a summed axis belong to different directions, so they are not added but become slots.
        axes = [*[names[at][axis] for axis in crossed], "slot", *result]
        slots = math.prod(marks.shape[axis + 1] for axis in crossed) * marks.shape[0]
        sides = [("slot",) * (side in slotted) + tuple(own) for side, own in enumerate(names)]
        if len(cores) == 1:
            core = summing.total(cores[0], [axis for axis, name in enumerate(sides[0]) if name not in axes])
            core = build.transpose(core, list(map([name for name in sides[0] if name in axes].index, axes)))
        elif slots > (_MOST_SLOTS if self.for_matrix else 2 * self.size) or self._has_pattern(cores[1 - at], crossed):
            raise Mixed
        else:
            core = node.op(*cores, spec=make_spec(sides[0], sides[1], axes))
        marks = marking.renamed(marking.reshaped(marks, (1, *marks.shape)), sides[at], axes)
        marks = marking.reshaped(marks, (slots, *marks.shape[len(crossed) + 2 :]))
        term = Term(build.reshape(core, (slots, *node.shape)), marks)
        if crossed and isinstance(marks, np.ndarray) and not found.is_plain:
            return [self._regrouped(term, summing.regrouping(marks, []))]
        return summing.without_empty_slots(term)

    def _regrouped(self, term: Term, found: summing.Regrouping) -> Term:
        core = summing.keep(found.slots != 0, term.core) if self.for_matrix and term.core.level else term.core
        return Term(summing.laid_out(core, found.slots, len(found.union)), found.union)

    def _has_pattern(self, factor: Node, crossed: Sequence[int]) -> bool:
        """Whether a matrix would list the zeros of a constant factor, which its pattern leaves out."""
        value = self.known(factor) if self.for_matrix and crossed else None
        return value is not None and value.size > FEW_SLOTS**2 and 2 * np.count_nonzero(value) <= value.size

    def _scattered(self, node: Node, index: Node, term: Term) -> list[Term]:
        """A sum into known places is a gather of the few updates of each place, and a sum over those."""
        places, axis = self.known(index), node.params["axis"]
        if places is None or node.params["batch"]:
            raise Mixed
        sizes = node.shape[axis : axis + places.shape[-1]]
        before, after = node.shape[:axis], node.shape[axis + len(sizes) :]
        flat = np.ravel_multi_index(tuple(places.reshape(-1, len(sizes)).T), sizes)
        counts, order = np.bincount(flat, minlength=math.prod(sizes)), np.argsort(flat, kind="stable")
        if counts.max() * len(counts) > 4 * (len(flat) + len(counts)):
            raise Mixed
        table = np.zeros((len(counts), counts.max(), 1), INT32)
        table[flat[order], np.arange(len(flat)) - (np.cumsum(counts) - counts)[flat[order]], 0] = order + 1
        updates = placeholder(node.inputs[2].type)
        listed = build.pad_axis(build.reshape(updates, (*before, len(flat), *after)), axis, 1, 0)
        summed = summing.total(indexing.gather(listed, literal(table), axis=axis, batch=0), [axis + 1])

        def visit(part: Node, operands: list[Any]) -> Sequence[Value]:
            return (
                [self._terms(part, operands)]
                if part.level
                else [(copy_equation(part, [x for x, _ in operands])[0], False)]
            )

        return Program([updates], [build.reshape(summed, node.shape)]).fold([[term]], visit)[0]  # type: ignore[return-value]

    def _entrywise(self, node: Node, operands: Sequence[Value]) -> list[Term]:
        """A pointwise equation that is zero where either of its first two operands is, and adds up over their terms."""
        local = {at: x for at, x in enumerate(operands) if isinstance(x, list) and (at or node.op is not ew.select)}
        if not local:
            raise Mixed
        at, terms = min(local, key=lambda at: _slots(local[at])), []
        for core, marks in local[at]:
            if (other := self.at(operands[1 - at], marks, node.shape)) is None:
                continue
            holds = self.known(other) if node.op is ew.select and marking.stay_known(marks, shape=core.shape) else None
            if holds is not None:
                terms.append(Term(summing.keep(holds, core), marks))
                continue
            pair = (other, core) if at else (core, other)
            terms.append(Term(node.op(*pair, *[build.zeros(core.type)] * (node.op is ew.select)), marks))
        return terms

    def _where_nonzero(self, node: Node, value: Value) -> list[Term]:
        assert isinstance(value, list)
        sums = [(self.at(value, marks, node.shape), marks) for _, marks in value]
        return [Term(ew.ne(x, build.zeros(x.type)), marks) for x, marks in sums if x is not None]

    def _product(self, node: Node, operands: Sequence[Value]) -> list[Term]:
        """Both factors vary. For each term of one, the other is read at its marks."""
        names = _rule(node).operands

        def extra(at: int, term: Term) -> dict[Hashable, int]:
            """The axes that the marks vary along and the other factor lacks."""
            found = {names[at][axis]: term.marks.shape[axis + 1] for axis in marking.varying_axes(term.marks)}
            return {name: size for name, size in found.items() if name not in names[1 - at]}

        local = {at: x for at, x in enumerate(operands) if isinstance(x, list)}
        sizes = {
            at: sum(t.slots * math.prod(extra(at, t).values()) for t in local[at]) * node.inputs[1 - at].size
            for at in local
        }
        at = min(sizes, key=sizes.__getitem__)
        if len(local) == 2 and any(extra(at, term) for term in local[at]):
            with suppress(Mixed):
                return self._sum(*[self._slot_by_slot(node, a, b) for a in local[0] for b in local[1]])
        if sizes[at] > self.size * (node.inputs[0].size + node.inputs[1].size):
            raise Mixed
        other, parts = operands[1 - at], []
        for term in local[at]:
            added = extra(at, term)
            joint, widen = (
                [*names[1 - at], *added],
                lambda x, added=added: marking.reshaped(x, x.shape + (1,) * len(added)),
            )
            marks = marking.renamed(term.marks, names[at], joint)
            wide: Any = (
                [Term(*map(widen, own)) for own in other] if isinstance(other, list) else (widen(other[0]), True)
            )
            if (read := self.at(wide, marks, (*node.inputs[1 - at].shape, *added.values()))) is not None:
                cores, sides = ([read, term.core], [joint, names[1]]) if at else ([term.core, read], [names[0], joint])
                parts.append(self._contracted(node, cores, sides, {0, 1}, marks if at else term.marks))
        return self._sum(*parts)

    def _slot_by_slot(self, node: Node, left: Term, right: Term) -> list[Term]:
        """A product of terms that share a direction only in the same slot, as the queries and keys of particles do."""
        rule, slots = _rule(node), left.slots
        sides = list(zip((left.marks, right.marks), rule.operands))
        if right.slots != slots or any(
            names[a] not in rule.result for own, names in sides for a in marking.varying_axes(own)
        ):
            raise Mixed
        ours, theirs = (marking.renamed(own, names, rule.result) for own, names in sides)
        if not marking.stay_known(ours, theirs) or any(
            np.any(summing.equal(ours, np.roll(theirs, by, 0))) for by in range(1, slots)
        ):  # type: ignore[arg-type]
            raise Mixed
        core = node.op(
            left.core, right.core, spec=make_spec(*[("slot", *names) for names in (*rule.operands, rule.result)])
        )
        return [Term(summing.keep(summing.equal(ours, theirs), core), ours)]

    def _shortcut(self, node: Node, operands: Sequence[Value]) -> list[Term]:
        """Each term of the value gets the partial derivatives that have its marks."""
        value, pairs = operands[0], list(zip(operands[1::2], operands[2::2]))
        # Of a pair in which both vary, the first is the one that the value is linear in.
        leads = [z if varies(z) else c for z, c in pairs]
        if _is_zero(value) and isinstance(leads[0], list):
            value = [Term(build.zeros(core.type), marks) for core, marks in leads[0]]
        if not isinstance(value, list) or not all(isinstance(lead, list) for lead in leads):
            raise Mixed
        partials: list[list[Node]] = [[] for _ in value]
        for (z, c), lead in zip(pairs, leads):
            for core, marks in lead:  # type: ignore[misc]
                at = next((at for at, own in enumerate(value) if _within(marks, own.marks)), None)
                if at is None:
                    raise Mixed
                if (other := self.at(c if lead is z else z, value[at].marks, node.shape)) is not None:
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
