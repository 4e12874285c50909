"""The form of a value, as a sum of terms, from the forms of its operands."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from autodiff import numpy as xp
from autodiff.derivatives.products import PRODUCTS
from autodiff.derivatives.requests import identity
from autodiff.smoothing.diagonals import diagonal_entries
from autodiff.smoothing.moves import joined, moved
from autodiff.smoothing.terms import INDEX, Part, Term, combined, product, promoted
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node, Op
from prims.ir.types import has_tangent, is_complex
from prims.primitives import build, complex_numbers, elementwise as ew
from prims.primitives.contraction import split_spec
from prims.primitives.uniform import uniform_value

# The operands in which an operator is linear.
_LINEAR: dict[Op, list[int]] = {ew.div: [0], ew.neg: [0], ew.add: [0, 1], ew.sub: [0, 1], ew.select: [1, 2]}
# Of two operands that make no term together, the lesser counts as any other value.
_OTHER, _SUMMED, _ONE_EIGENPAIR, _EACH_EIGENPAIR = range(4)


class Sum(NamedTuple):
    terms: tuple[Term, ...]
    rest: Node | None = None


def _sum_of(terms: Sequence[Term | None], rest: Node | None = None) -> Sum | None:
    return Sum(tuple(term for term in terms if term), rest) if all(terms) else None


class Forms(dict[Node, Sum]):
    def single(self, node: Node) -> Term | None:
        """The only term of a value whose entries each read one eigenpair."""
        form = self.get(node)
        return form.terms[0] if form and len(form.terms) == 1 and not form.rest and form.terms[0].is_open else None

    def _rank(self, node: Node) -> int:
        if node not in self:
            return _OTHER
        if any(INDEX in term.axes for term in self[node].terms):
            return _EACH_EIGENPAIR
        return _ONE_EIGENPAIR if self.single(node) else _SUMMED

    def derive(self, node: Node) -> Sum | None:
        op, x = node.op, node.inputs[0]
        if op.name == "valued" and x in self:
            return self[x]
        if op is ew.mul or op in PRODUCTS:
            return self._product(node, *node.inputs)
        if op is ew.select and x not in self and uniform_value(node.inputs[2]) == 0:
            term = self.single(node.inputs[1])
            if term and INDEX in term.axes and diagonal_entries(x, term.axes.index(INDEX)):
                return self._product(node, node.inputs[1], build.convert(x, node.dtype))
        if op.name == "power" and node.params["exponent"] == 2 and (square := self._square(node, x)):
            return square
        if op.pointwise and op is not identity:
            return self._entrywise(node) or self._linear(node)
        if op.name in ("stack", "concatenate"):
            terms = [term for term in map(self.single, node.inputs) if term]
            return _sum_of([joined(node, terms)]) if len(terms) == len(node.inputs) else None
        if x not in self:
            return None
        found, rest = _sum_of([moved(node, term) for term in self[x].terms]), self[x].rest
        return found and Sum(found.terms, rest and node.rebuild([rest, *node.inputs[1:]])[0])

    def _square(self, node: Node, x: Node) -> Sum | None:
        """Of an entry of a vector, or of its magnitude."""
        is_magnitude = x.op in (ew.abs_, complex_numbers.modulus)
        z = x.inputs[0] if is_magnitude else x
        if (term := self.single(z)) is None or not term.rows or term.is_real_part(z):
            return None
        names = [range(node.ndim)] * 3
        return _sum_of([product(term, term.conjugate() if is_magnitude else term, names, dict(enumerate(node.shape)))])

    def _product(self, node: Node, a: Node, b: Node) -> Sum | None:
        names: list[Any] = [range(node.ndim)] * 3
        if node.op in PRODUCTS:
            names = [list(map(ord, part)) for part in split_spec(node.params["spec"])]
        if self._rank(b) > self._rank(a):
            a, b, names = b, a, [names[1], names[0], names[2]]
        sizes, own, other = dict(zip([*names[0], *names[1]], a.shape + b.shape)), self.single(a), self.single(b)
        linear = own and other and not (own.is_real_part(a) and other.is_real_part(b))
        if own and other and linear and (found := product(own, other, names, sizes)):
            return Sum((found,))
        if self._rank(b) == _EACH_EIGENPAIR or not has_tangent(node.dtype):
            return None
        terms, rest = self[a]
        rest = rest and xp.einsum(Tensor(rest), list(names[0]), Tensor(b), list(names[1]), list(names[2]))._node
        return _sum_of([product(term, b, names, sizes) for term in terms], rest)

    def _entrywise(self, node: Node) -> Sum | None:
        """An operator on terms that differ only in their functions."""
        lead = self.single(max(node.inputs, key=self._rank))
        if lead is None or node.op is ew.stop_gradient:
            return None
        operands: list[Term | Part] = []
        for x in node.inputs:
            term = self.single(x)
            if term and term.is_entrywise and (term.eigenpair, term.axes) == (lead.eigenpair, lead.axes):
                operands.append(term)
            elif self._rank(x) == _EACH_EIGENPAIR or (x in self and INDEX not in lead.axes):
                return None
            else:
                operands.append(Part.of(x, lead.axes))
        if all(isinstance(x, Part) or (x.is_plain and not x.is_real_part(y)) for x, y in zip(operands, node.inputs)):
            return Sum((combined(lambda *xs: node.op(*xs, **node.params), operands),))
        return _sum_of([_on_functions(node, operands)])

    def _linear(self, node: Node) -> Sum | None:
        op, x = node.op, node.inputs[0]
        if op is ew.div and self._rank(x) > self._rank(node.inputs[1]):
            return self._product(node, x, (1 / Tensor(node.inputs[1]))._node)
        if op in (complex_numbers.real, complex_numbers.imag, complex_numbers.conj, ew.convert):
            terms, rest = self[x]
            return _sum_of([_converted(node, term) for term in terms], rest and node.rebuild([rest])[0])
        if op not in (ew.add, ew.sub, ew.neg):
            return None
        forms = [self.get(y, Sum((), y)) for y in node.inputs]
        if op is not ew.add:
            terms, rest = forms[-1]
            forms[-1] = Sum(tuple(combined(ew.neg, [term]) for term in terms), rest and ew.neg(rest))
        return Sum(sum((form.terms for form in forms), ()), build.add_all(form.rest for form in forms))


def _on_functions(node: Node, operands: Sequence[Term | Part]) -> Term | None:
    """An operator that is linear in terms with the same vectors and factors acts on their functions alone."""
    linear = _LINEAR.get(node.op, [])
    lead = next((x for at in linear if isinstance(x := operands[at], Term)), None)
    if lead is None:
        return None
    for at, x in enumerate(operands):
        if isinstance(x, Part):
            fits = uniform_value(x.node) == 0 if at in linear else set(x.labels) <= {INDEX, *lead.matrix.labels}
        elif at in linear:
            fits = (x.rows, x.factors) == (lead.rows, lead.factors)
        else:
            fits = x.is_plain and not x.is_real_part(node.inputs[at])
        if not fits:
            return None
    return replace(combined(lambda *xs: node.op(*promoted(xs)), operands), rows=lead.rows, factors=lead.factors)


def _converted(node: Node, term: Term) -> Term | None:
    (x,) = node.inputs
    if not (has_tangent(x.dtype) and has_tangent(node.dtype)) or term.is_real_part(x):
        return None
    if node.op is ew.convert:
        return combined(lambda y: build.convert(y, node.dtype), [term])
    if node.op is complex_numbers.imag:
        return combined(lambda y: ew.mul(y, build.full(y.type, -1j)), [term])
    return term.conjugate() if is_complex(node.dtype) else term
