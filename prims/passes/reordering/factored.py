"""An equation and the factored forms of some of its operands go in, and the factored form of its result comes out.

in:  sum(g * v, 1), where g[n, ij] = a[n, i] b[n, j]
out: Σᵢⱼ a[n, i] b[n, j] v[ij]
"""

import functools
import itertools
from collections.abc import Callable, Container, Mapping, Sequence

from prims.ir.graph import Node, Op
from prims.ir.types import without
from prims.passes.reordering.gram import ready_to_meet
from prims.passes.reordering.terms import Factor, Factored, Name, Names, Term, Unfactorable, distinct, sizes, volume
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.contraction import dot, split_spec
from prims.primitives.reduction import reduce_sum
from prims.primitives.uniform import uniform_value

_MOST_TERMS, _MOST_FACTORS = 12, 7
# A constant within this factor of 1 may be applied at any point.
_MODERATE = 2.0**8


def diagonal_of(node: Node) -> tuple[Node, int] | None:
    """If the node is zero beside the diagonal of two neighbouring axes: that diagonal, and the first of the axes."""
    if node.op is not shape.reshape or (padded := node.inputs[0]).op is not shape.pad:
        return None
    (x,), axis = padded.inputs, padded.params["axes"][0]
    spaced = [padded.params[name] for name in ("before", "after", "between")] == [(0,), (0,), (x.shape[axis],)]
    return (x, axis) if spaced and node.shape == (*x.shape[: axis + 1], *x.shape[axis:]) else None


class Factoring:
    """`forms` holds the values that are not stored. Views of the others are looked through, short of `opaque` ones."""

    def __init__(self, opaque: Container[Node]) -> None:
        self.forms: dict[Node, Factored] = {}
        self._opaque = opaque

    def of(self, node: Node) -> Factored:
        form = RULES[node.op](self, node)
        if len(form.terms) > _MOST_TERMS or any(len(term.factors) > _MOST_FACTORS for term in form.terms):
            raise Unfactorable
        return form

    def _stored(self, x: Node, axes: Sequence[Names]) -> Term:
        if (value := uniform_value(x)) is not None and 1 / _MODERATE <= abs(value) <= _MODERATE:
            return Term((), float(value))
        if x not in self._opaque:
            if x.op is shape.broadcast:
                return self._stored(x.inputs[0], [axes[at] for at in range(x.ndim) if at not in x.params["axes"]])
            if x.op is shape.transpose:
                return self._stored(x.inputs[0], [axes[x.params["order"].index(at)] for at in range(x.ndim)])
            if (found := diagonal_of(x)) and len(axes[found[1]]) == len(axes[found[1] + 1]) == 1:
                entries, at = found
                term = self._stored(entries, [*axes[: at + 1], *axes[at + 2 :]])
                return term._replace(tied=(*term.tied, axes[at] + axes[at + 1]))
        names = distinct(*axes)
        return Term((Factor(build.reshape(x, sizes(names)), names),))

    def _operands(self, node: Node, letters: Sequence[Sequence[object]]) -> tuple[list[Factored], dict[object, Names]]:
        """Both operands, in names that only equal letters share, and those names. A factored operand comes first."""
        groups: dict[object, Names] = {}
        operands = []
        for x, own in sorted(zip(node.inputs, letters), key=lambda pair: pair[0] not in self.forms):
            if x in self.forms:
                form = _renamed(self.forms[x], [groups.get(letter) for letter in own])
            else:
                axes = tuple(groups.get(letter, _fresh(size)) for letter, size in zip(own, x.shape))
                form = Factored(axes, (self._stored(x, axes),))
            groups.update(zip(own, form.axes))
            operands.append(form)
        return operands, groups

    def product(self, node: Node) -> Factored:
        every: Sequence[object] = range(node.ndim)
        *letters, result = split_spec(node.params["spec"]) if node.op is dot else (every, every, every)
        (x, y), groups = self._operands(node, letters)
        if all(operand in self.forms for operand in node.inputs):
            x, y = ready_to_meet(x, y)
        terms = tuple(first.times(second) for first in x.terms for second in y.terms)
        summed = distinct(*[names for letter, names in groups.items() if letter not in result])
        return Factored(tuple(groups[letter] for letter in result), _summed(terms, summed))

    def quotient(self, node: Node) -> Factored:
        x, y = node.inputs
        if y in self.forms:
            raise Unfactorable
        core, new_axes = (y.inputs[0], y.params["axes"]) if y.op is shape.broadcast else (y, ())
        return self.product(ew.mul(x, build.broadcast(ew.div(build.full(core.type, 1), core), y.shape, new_axes)))

    def selection(self, node: Node) -> Factored:
        """Every factor is cleared, since any of them may be NaN where the product is discarded."""
        form = self.forms[node.inputs[1]]
        condition = self._stored(node.inputs[0], form.axes)
        if len(condition.factors) != 1 or condition.tied or any(term.tied or not term.factors for term in form.terms):
            raise Unfactorable
        (mask,) = condition.factors

        def cleared(factor: Factor) -> Factor:
            if not set(mask.names) <= set(factor.names):
                raise Unfactorable
            return factor._replace(node=build.keep_where(mask.spread(factor.names), factor.node))

        return Factored(
            form.axes, tuple(term._replace(factors=tuple(map(cleared, term.factors))) for term in form.terms)
        )

    def sum(self, node: Node) -> Factored:
        (x, y), _ = self._operands(node, [range(node.ndim)] * 2)
        if node.op is ew.sub:
            x, y = (x, _negated(y)) if node.inputs[0] in self.forms else (_negated(x), y)
        return Factored(x.axes, x.terms + y.terms)


def _fresh(size: int) -> Names:
    return (Name(size),) if size != 1 else ()


def _renamed(form: Factored, wanted: Sequence[Names | None]) -> Factored:
    given: dict[Name, Name] = {}
    for own, names in zip(form.axes, wanted):
        if names is not None and sizes(own) != sizes(names):
            raise Unfactorable
        given.update(zip(own, names or ()))
    new = functools.cache(lambda name: given.get(name) or Name(name.size))
    return Factored(tuple(tuple(map(new, own)) for own in form.axes), tuple(term.renamed(new) for term in form.terms))


def _summed(terms: Sequence[Term], names: Names) -> tuple[Term, ...]:
    return tuple(term._replace(summed=term.summed + names) for term in terms)


def _negated(form: Factored) -> Factored:
    return Factored(form.axes, tuple(term._replace(coefficient=-term.coefficient) for term in form.terms))


def _reduced(form: Factored, node: Node) -> Factored:
    axes = node.params["axes"]
    kept = tuple(form.axes[at] for at in without(tuple(range(len(form.axes))), axes))
    return Factored(kept, _summed(form.terms, distinct(*[form.axes[at] for at in axes])))


def _reshaped(form: Factored, node: Node) -> Factored:
    remaining, axes = list(form.names), []
    for size in node.shape:
        count = next((at for at in range(len(remaining) + 1) if volume(remaining[:at]) == size), None)
        if count is None:
            raise Unfactorable
        axes.append(tuple(remaining[:count]))
        del remaining[:count]
    return Factored(tuple(axes), form.terms)


def _repeated(form: Factored, node: Node) -> Factored:
    own, new = iter(form.axes), node.params["axes"]
    return Factored(tuple(_fresh(size) if at in new else next(own) for at, size in enumerate(node.shape)), form.terms)


def reads_diagonal(node: Node) -> bool:
    """Whether the node is the diagonal of two axes that a reshape has merged."""
    if node.op is not shape.slice_ or len(node.params["axes"]) != 1:
        return False
    size = node.shape[node.params["axes"][0]]
    bounds = [*itertools.chain(*[node.params[name] for name in ("starts", "stops", "steps")])]
    return bounds == [0, size * size, size + 1] and node.inputs[0].shape[node.params["axes"][0]] == size * size


def _diagonal(form: Factored, node: Node) -> Factored:
    (axis,) = node.params["axes"]
    if sizes(form.axes[axis]) != [node.shape[axis]] * 2:
        raise Unfactorable
    first, second = form.axes[axis]
    terms = tuple(term.replacing(second, first) for term in form.terms)
    return Factored((*form.axes[:axis], (first,), *form.axes[axis + 1 :]), terms)


def _unary(rule: Callable[[Factored, Node], Factored]) -> Callable[[Factoring, Node], Factored]:
    return lambda factoring, node: rule(factoring.forms[node.inputs[0]], node)


RULES: Mapping[Op, Callable[[Factoring, Node], Factored]] = {
    dot: Factoring.product,
    ew.mul: Factoring.product,
    ew.div: Factoring.quotient,
    ew.add: Factoring.sum,
    ew.sub: Factoring.sum,
    ew.select: Factoring.selection,
    ew.neg: _unary(lambda form, _: _negated(form)),
    reduce_sum: _unary(_reduced),
    shape.reshape: _unary(_reshaped),
    shape.broadcast: _unary(_repeated),
    shape.transpose: _unary(
        lambda form, node: Factored(tuple(form.axes[at] for at in node.params["order"]), form.terms)
    ),
    shape.slice_: _unary(_diagonal),
}
