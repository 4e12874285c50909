"""Sums and products over eigenpairs or singular triples become functions of the matrix.

    in:  λ, V = eigh(a); sum(log(λ)), V @ (sqrt(λ) * (V.T @ b))
    out: trace(log(a)), sqrt(a) @ b

From each factorisation on, a value is followed for as long as it is a sum of `terms`. It is replaced once no entry of
it stands for a single eigenpair any more. All else keeps the derivatives of single eigenpairs, which are NaN at a tie.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from autodiff import numpy as xp
from autodiff.derivatives import gathering, slicing
from autodiff.derivatives.products import PRODUCTS
from autodiff.derivatives.requests import identity
from autodiff.numpy.linalg.matrices import held
from autodiff.smoothing.diagonals import diagonal_entries
from autodiff.smoothing.following import Follower
from autodiff.smoothing.sums import gathered, size_of, total
from autodiff.smoothing.terms import INDEX, Part, Term, combined, conjugated, positions, product, real_part
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node, behind
from prims.ir.interpreter import constant_value
from prims.ir.program import Program
from prims.ir.types import INT32, ArrayType, has_tangent, is_complex, is_float, real_dtype, without
from prims.primitives import build, elementwise as ew, reduction, shape
from prims.primitives.complex_numbers import conj, real
from prims.primitives.constants import iota, literal
from prims.primitives.contraction import split_spec
from prims.primitives.uniform import uniform_value
from prims.primitives.views import operand_axes, own_axes

FACTORISATIONS = frozenset({"eigh", "svd"})
_SLICES = (shape.slice_, shape.reverse, slicing.strided_slice)
_MOST_TERMS, _LONGEST_FUNCTION = 64, 400
# A derivative in weights that differ among the eigenvalues costs one matrix function for each.
_MOST_ACTIVE_WEIGHTS = 16


class Sum(NamedTuple):
    terms: tuple[Term, ...]
    rest: Node | None = None


def _is_identity(node: Node) -> bool:
    """`valued` has the derivatives of its first operand, and the same value up to rounding."""
    return node.op is identity or node.op.name == "valued"


def _spelled_out(node: Node, x: Tensor) -> Any:
    """A reduction with a rule of its own, as a plain sum. Its own value, as a constant, keeps that in range."""
    axes, name = node.params["axes"], node.op.name
    if name == "norm":
        size, p = Tensor(node.rebuild([held(x)._node])[0]), node.params["p"]
        size = xp.where(size > 0, size, 1)
        scaled = x / xp.expand_dims(size, axes)
        return size * ((scaled if p % 2 == 0 else abs(scaled)) ** p).sum(axes) ** (1 / p)
    shift = xp.logsumexp(held(x), axes, keepdims=True)
    weight = xp.exp(x - shift).sum(axes, keepdims=True)
    if name == "logsumexp":
        return xp.squeeze(shift + xp.log(weight), axes)
    return xp.exp(x - shift) / weight if name == "softmax" else x - shift - xp.log(weight)


class _Spectra(Follower[Sum]):
    sources = FACTORISATIONS

    def __init__(self) -> None:
        super().__init__()
        self._products: dict[Node, tuple[Term, Node]] = {}

    def start(self, equation: Node) -> None:
        (a,), size = equation.inputs, size_of(equation)
        if size < 2:
            return
        matrix, leading = positions(a.shape[:-2], own_axes(a)[:-2]), own_axes(a)[:-2]
        value = ArrayType((), real_dtype(a.dtype))
        for side, y in enumerate(equation.results):
            function = Program.build([value], lambda x: [literal(1, a.dtype) if side else x])  # noqa: B023
            axes = (*leading, *[(INDEX,), (a.ndim - 2, INDEX), (INDEX, a.ndim - 1)][side])
            rows = ((side, positions([y.shape[side - 3]], [a.ndim + side - 3])),) if side else ()
            self.forms[y] = Sum((Term(equation, axes, matrix, positions([size], (INDEX,)), function, (), rows),))

    def follow(self, node: Node) -> Node:
        first = self._single(node.inputs[0])
        if (
            first
            and first.is_plain
            and is_float(node.dtype)
            and node.op.name in ("norm", "logsumexp", "softmax", "log_softmax")
        ):
            spelled = Program.build([node.inputs[0].type], lambda x: [_spelled_out(node, Tensor(x))._node])
            return self.through(spelled, node)[0] if INDEX in [first.axes[at] for at in node.params["axes"]] else node
        if first and first.is_plain and node.op is shape.slice_ and node.params["steps"] == (2,):
            self._expect_product(first, node.inputs[0], node.params["axes"][0])
        form = self._derive(node)
        if form is None or len(form.terms) > _MOST_TERMS:
            return node
        if any(len(term.function.nodes) > _LONGEST_FUNCTION or not term.is_sound for term in form.terms):
            return node
        if any(INDEX in term.axes or len(term.rows) == 1 for term in form.terms):
            self.forms[node] = form
            return node
        return self._settled(node, form)

    def _expect_product(self, term: Term, x: Node, axis: int) -> None:
        """`prod` is a tree of products that starts so. Equal equations are one node, so its root will be known."""
        if term.axes[axis] == INDEX:
            whole = xp.prod(Tensor(x), axis)._node
            self._products[behind(whole, shape.reshape)] = term.along(without(term.axes, (axis,)), {}), whole

    def replacement(self, node: Node) -> Node | None:
        if node not in self._products:
            return None
        term, whole = self._products[node]
        groups = (
            gathered([term]) if self._is_worthwhile(term) and constant_value(term.chosen.node) is not None else None
        )
        found = groups and np.max(groups[0][0].counts) == 1 and total(groups[0], whole, multiplied=True)
        return build.reshape(found, node.shape) if found else None

    def _is_worthwhile(self, term: Term) -> bool:
        for part in term.parameters:
            reaching, own = self.reaching(part.node), INDEX in part.labels
            if term.spectrum in reaching and (own or INDEX not in term.chosen.labels):
                return False
            if own and reaching and size_of(term.spectrum) > _MOST_ACTIVE_WEIGHTS:
                return False
        return True

    def _settled(self, node: Node, form: Sum) -> Node:
        """The value as a function of the matrix. Unless it treats all eigenpairs alike, it may get more terms."""
        self.forms[node] = form
        pairs = {term.eigenpair for term in form.terms}
        if (len(pairs) == 1 and form.terms[0].is_open) or not has_tangent(node.dtype):
            return node
        groups = gathered(form.terms) if all(map(self._is_worthwhile, form.terms)) else None
        totals = [total(group, node) for group in groups or ()]
        if not groups or not all(totals):
            return node
        result = build.or_zeros(build.add_all([*totals, form.rest]), node.type)
        if not all(own.is_even or isinstance(own.counts, Part) for group in groups for own in group):
            self.forms[result] = form
        return result

    def _single(self, node: Node) -> Term | None:
        form = self.forms.get(node)
        return form.terms[0] if form and len(form.terms) == 1 and not form.rest and form.terms[0].is_open else None

    def _derive(self, node: Node) -> Sum | None:
        op, x = node.op, node.inputs[0]
        if op is ew.mul or op in PRODUCTS:
            return self._product(node, *node.inputs)
        if op is ew.select and x not in self.forms and uniform_value(node.inputs[2]) == 0:
            term = self._single(node.inputs[1])
            if term and INDEX in term.axes and diagonal_entries(x, term.axes.index(INDEX)):
                return self._product(node, node.inputs[1], build.convert(x, node.dtype))
        if op.name == "power" and node.params["exponent"] == 2 and (term := self._single(x)) and term.rows:
            return self._product(node, x, x)
        if op.pointwise and not _is_identity(node):
            return self._entrywise(node) or self._linear(node)
        move = self._move(node) if x in self.forms else None
        if move is None:
            return None
        terms, rest = self.forms[x]
        moved = [own for own in map(move, terms) if own]
        return (
            Sum(tuple(moved), rest and node.rebuild([rest, *node.inputs[1:]])[0]) if len(moved) == len(terms) else None
        )

    def _move(self, node: Node) -> Callable[[Term], Term | None] | None:
        """What an operator that moves or sums entries makes of a term."""
        op, x, labels = node.op, node.inputs[0], own_axes(node)
        if _is_identity(node):
            return lambda term: term
        if (inner := operand_axes(node, labels)) is not None:
            return lambda term: term.along(
                tuple(a if a is None else dict(zip(inner, term.axes)).get(a, ("new", a)) for a in labels), {}
            )
        if op is reduction.reduce_sum and has_tangent(x.dtype):
            return lambda term: term.along(without(term.axes, node.params["axes"]), dict(zip(term.axes, x.shape)))
        if op is slicing.diagonal_grad:
            return lambda term: term.along((*term.axes, INDEX), {}) if term.axes[-1] == INDEX else None
        if op in _SLICES:
            places = {}
            for axis in node.params["axes"]:
                line = build.broadcast_along(iota(size=x.shape[axis], dtype=INT32), x.shape, [axis])
                read = constant_value(op(line, **node.params))[
                    tuple(slice(None) if at == axis else 0 for at in range(x.ndim))
                ]
                places[axis] = Part.of(literal(read), labels[axis : axis + 1])
            return lambda term: _taken(term, places, labels)
        if op is gathering.gather:
            index, axis, batch = node.inputs[1], node.params["axis"], node.params["batch"]
            if index.shape[-1] == 1 and index.ndim - batch <= 2:
                own = labels if node.ndim == x.ndim else (*range(axis), None, *range(axis + 1, x.ndim))
                found = Part.of(
                    build.convert(index, INT32), (*labels[:batch], *own[axis : axis + node.ndim + 1 - x.ndim], None)
                )
                return lambda term: _taken(term, {axis: found}, own, node.ndim < x.ndim and axis)
        return None

    def _product(self, node: Node, a: Node, b: Node) -> Sum | None:
        names: Any = split_spec(node.params["spec"]) if node.op in PRODUCTS else [tuple(range(node.ndim))] * 3
        sizes = dict(zip([*names[0], *names[1]], a.shape + b.shape))
        if self._rank(b) > self._rank(a):
            a, b, names = b, a, (names[1], names[0], names[2])
        terms, rest = self.forms[a]
        other = self._single(b)
        if other and not rest and all(term.is_open for term in terms):
            products = [found for term in terms if (found := product(term, other, names, sizes))]
            if len(products) == len(terms):
                return Sum(tuple(products))
        if self._rank(b) > 2 or not has_tangent(node.dtype):
            return None
        products = [found for term in terms if (found := product(term, b, names, sizes))]
        rest = (
            rest
            and xp.einsum(
                *[item for x, own in zip((rest, b), names) for item in (Tensor(x), _numbers(own))], _numbers(names[2])
            )._node
        )
        return Sum(tuple(products), rest) if len(products) == len(terms) else None

    def _rank(self, node: Node) -> int:
        """Of two operands that make no term together, the one of the lower rank counts as any other value."""
        if node not in self.forms:
            return 0
        terms = self.forms[node].terms
        return 3 if any(INDEX in term.axes for term in terms) else 2 if self._single(node) else 1

    def _entrywise(self, node: Node) -> Sum | None:
        """An operator on terms that differ only in their functions. On vectors, it must be linear."""
        lead = self._single(max(node.inputs, key=self._rank))
        if lead is None or node.op is ew.stop_gradient:
            return None
        operands: list[Term | Part] = []
        for x in node.inputs:
            term = self._single(x)
            if term and term.is_entrywise and (term.eigenpair, term.axes) == (lead.eigenpair, lead.axes):
                operands.append(term)
            elif self._rank(x) == 3 or (self._rank(x) and INDEX not in lead.axes):
                return None
            else:
                operands.append(Part.of(x, lead.axes))
        carrying = [at for at, x in enumerate(operands) if isinstance(x, Term) and not x.is_plain]
        if carrying:
            linear = {ew.div: [0], ew.neg: [0], ew.add: [0, 1], ew.sub: [0, 1], ew.select: [1, 2]}.get(node.op, [])
            lead = operands[carrying[0]]
            fits = lambda x: (
                (x.rows, x.factors) == (lead.rows, lead.factors) if isinstance(x, Term) else uniform_value(x.node) == 0
            )
            if not set(carrying) <= set(linear) or not all(fits(operands[at]) for at in linear):
                return None
            if any(isinstance(x, Part) and set(x.labels) - {INDEX, *lead.matrix.labels} for x in operands):
                return None
        term = combined(lambda *xs: node.op(*xs, **node.params), operands)
        return Sum((replace(term, rows=lead.rows, factors=lead.factors),))

    def _linear(self, node: Node) -> Sum | None:
        op, (x, *others) = node.op, node.inputs
        if op is ew.div and self._rank(x) > self._rank(others[0]):
            return self._product(node, x, (1 / Tensor(others[0]))._node)
        if op in (conj, real) or (op is ew.convert and is_complex(node.dtype) and has_tangent(x.dtype)):
            converted = lambda term: [combined(lambda y: build.convert(y, node.dtype), [term])]
            change = {conj: lambda term: [conjugated(term)], real: real_part}.get(op, converted)
            terms, rest = self.forms[x]
            return Sum(tuple(own for term in terms for own in change(term)), rest and node.rebuild([rest])[0])
        if op not in (ew.add, ew.sub, ew.neg):
            return None
        forms = [self.forms.get(y, Sum((), y)) for y in node.inputs]
        if op is not ew.add:
            terms, rest = forms[-1]
            forms[-1] = Sum(tuple(combined(ew.neg, [term]) for term in terms), rest and ew.neg(rest))
        return Sum(sum((form.terms for form in forms), ()), build.add_all(form.rest for form in forms))


def _numbers(names: Sequence[Any]) -> list[int]:
    return [ord(name) if isinstance(name, str) else name for name in names]


def _taken(term: Term, places: dict[int, Part], labels: Sequence[Any], dropped: Any = False) -> Term | None:
    """The entries at some places along axes. The labels of those and of the result are the axes' positions."""
    if term.axes.count(INDEX) > 1:
        return None
    for axis, found in places.items():
        if (label := term.axes[axis]) is not None:
            at = Part(found.node, tuple(term.axes[x] for x in found.labels))
            term = term.map(lambda part: part.taken(label, at))  # noqa: B023
    axes = [None if new is None else ("new", new) if old is None else old for old, new in zip(term.axes, labels)]
    return term.along(tuple(x for at, x in enumerate(axes) if dropped is False or at != dropped), {})


def smooth_spectra(program: Program, active: Sequence[bool]) -> Program:
    return _Spectra().run(program, active)
