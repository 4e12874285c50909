"""Symmetric polynomials in functions of single eigenvalues become sums of determinants.

    in:  λ₀ λ₁ + λ₁ λ₂ + λ₀ λ₂
    out: the sum of the principal 2 × 2 minors of the matrix

In a product Π fᵢ(λᵢ), column i of the determinant comes from fᵢ(A). Summed over all orders of the fᵢ that is a mixed
discriminant, which no change of basis alters.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from autodiff import numpy as xp
from autodiff.numpy.linalg.matrices import held
from autodiff.smoothing.of_roots import valued
from autodiff.smoothing.sums import ENDS, FunctionOfMatrix, Weighted
from autodiff.smoothing.terms import INDEX, Part, Term, combined, positions, size_of
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node
from prims.ir.interpreter import constant_value
from prims.primitives import build, elementwise as ew
from prims.primitives.constants import literal
from prims.primitives.uniform import uniform_value

# The number of an eigenvalue with a function of it, or `None` with any other value.
Atom = tuple[int | None, Any]
# Atoms with their exponents.
Monomial = frozenset[tuple[Atom, int]]

_MOST_MONOMIALS, _MOST_EIGENVALUES, _MOST_MINORS = 128, 8, 10


class Polynomial(NamedTuple):
    """If `factored`, a power of a product became a product of powers, which is NaN where a factor is negative."""

    coefficients: dict[Monomial, float]
    factored: bool = False

    @staticmethod
    def of(atom: Atom) -> "Polynomial":
        return Polynomial({frozenset([(atom, 1)]): 1})

    @staticmethod
    def summed(terms: Iterable[tuple[Monomial, float]], *sources: "Polynomial") -> "Polynomial":
        coefficients: dict[Monomial, float] = defaultdict(float)
        for monomial, coefficient in terms:
            coefficients[monomial] += coefficient
        return Polynomial(dict(coefficients), any(source.factored for source in sources))

    def plus(self, other: "Polynomial") -> "Polynomial":
        return self.summed([*self.coefficients.items(), *other.coefficients.items()], self, other)

    def times(self, other: "Polynomial") -> "Polynomial":
        def merged(a: Monomial, b: Monomial) -> Monomial:
            exponents = Counter(dict(a))
            exponents.update(dict(b))
            return frozenset(item for item in exponents.items() if item[1])

        pairs = itertools.product(self.coefficients.items(), other.coefficients.items())
        return self.summed([(merged(a, b), c * d) for (a, c), (b, d) in pairs], self, other)

    def power(self, exponent: int) -> "Polynomial | None":
        if len(self.coefficients) == 1 and exponent and all(self.coefficients.values()):
            ((monomial, c),) = self.coefficients.items()
            raised = frozenset((atom, own * exponent) for atom, own in monomial)
            return self._replace(coefficients={raised: float(np.float64(c) ** exponent)})
        small = exponent > 0 and math.comb(len(self.coefficients) + exponent - 1, exponent) <= _MOST_MONOMIALS
        return reduce(Polynomial.times, [self] * exponent) if small else None

    def permuted(self, order: dict[int, int]) -> dict[Monomial, float]:
        def moved(monomial: Monomial) -> Monomial:
            return frozenset(((None if at is None else order[at], what), n) for (at, what), n in monomial)

        return {moved(monomial): c for monomial, c in self.coefficients.items()}

    @property
    def functions(self) -> list[Term]:
        return [what for monomial in self.coefficients for (at, what), _ in monomial if at is not None]

    @property
    def eigenvalues(self) -> list[int]:
        return _eigenvalues(item for monomial in self.coefficients for item in monomial)

    @property
    def is_mixed(self) -> bool:
        return any(len(_eigenvalues(monomial)) > 1 for monomial in self.coefficients)

    @property
    def is_symmetric(self) -> bool:
        """A swap and a cycle generate all orders."""
        used = self.eigenvalues
        orders = [*used[1::-1], *used[2:]], [*used[1:], *used[:1]]
        return all(self.permuted(dict(zip(used, order))) == self.coefficients for order in orders)


def _eigenvalues(items: Iterable[tuple[Atom, int]]) -> list[int]:
    return sorted({at for (at, _), _ in items if at is not None})


def _number(value: float) -> Polynomial:
    return Polynomial({frozenset(): value})


class Polynomials(dict[Node, Polynomial]):
    """`single(node)` is the term of a function of one eigenvalue. `is_smooth(node)` holds if it reads no single one."""

    def __init__(self, single: Callable[[Node], Term | None], is_smooth: Callable[[Node], bool]) -> None:
        super().__init__()
        self._single, self._is_smooth = single, is_smooth
        # Sets have no order of their own, and equal products must be built alike.
        self._numbers: dict[Any, int] = {}

    def _atom(self, at: int | None, what: Any) -> Polynomial:
        self._numbers.setdefault(what, len(self._numbers))
        return Polynomial.of((at, what))

    def _operand(self, node: Node) -> Polynomial | None:
        if node in self:
            return self[node]
        term = self._single(node)
        if term and term.is_plain and not term.chosen.labels and (at := constant_value(term.chosen.node)) is not None:
            whole = replace(term, chosen=positions([size_of(term.spectrum)], (INDEX,)))
            return self._atom(int(at), whole) if all(self._is_smooth(x.node) for x in term.parameters) else None
        if (number := uniform_value(node)) is not None:
            return _number(float(number))
        return self._atom(None, node) if self._is_smooth(node) else None

    def derive(self, node: Node) -> Polynomial | None:
        op, exponent = node.op, node.params.get("exponent")
        known = op in (ew.add, ew.sub, ew.neg, ew.mul, ew.div, ew.sqrt, ew.pow_) or exponent is not None
        operands = [own for x in node.inputs if known and node.dtype.kind == "f" and (own := self._operand(x))]
        if len(operands) < len(node.inputs) or not any(x.functions for x in operands):
            return None
        found: Polynomial | None
        if op in (ew.add, ew.sub, ew.neg):
            last = operands[-1] if op is ew.add else operands[-1].times(_number(-1))
            found = reduce(Polynomial.plus, operands[:-1], last)
        elif op in (ew.mul, ew.div):
            last = operands[1] if op is ew.mul else operands[1].power(-1)  # type: ignore[assignment]
            found = last and operands[0].times(last)
        else:
            found = operands[0].power(exponent) if isinstance(exponent, int) else self._factored(node, operands)
        if found is None or len(found.coefficients) > _MOST_MONOMIALS or len(found.eigenvalues) > _MOST_EIGENVALUES:
            return None
        return found if len({term.eigenpair for term in found.functions}) == 1 else None

    def _factored(self, node: Node, operands: Sequence[Polynomial]) -> Polynomial | None:
        base, *exponents = operands
        if len(base.coefficients) > 1 or len(base.eigenvalues) < 2 or any(own.functions for own in exponents):
            return None
        ((monomial, c),) = base.coefficients.items()
        result = _number(1)._replace(factored=True)
        for at in base.eigenvalues:
            term = self._function_of(monomial, at)
            others = [Part.of(x, term.axes) for x in node.inputs[1:]]
            result = result.times(self._atom(at, combined(lambda *xs: node.op(*xs, **node.params), [term, *others])))
        rest = self._coefficient(monomial, c, node)
        return (
            result
            if uniform_value(rest) == 1
            else result.times(self._atom(None, node.rebuild([rest, *node.inputs[1:]])[0]))
        )

    def _atoms(self, monomial: Monomial, at: int | None) -> list[tuple[Any, int]]:
        return sorted(((what, n) for (own, what), n in monomial if own == at), key=lambda item: self._numbers[item[0]])

    def _function_of(self, monomial: Monomial, at: int) -> Term:
        terms, exponents = zip(*self._atoms(monomial, at))
        return combined(lambda *ys: reduce(ew.mul, [(Tensor(y) ** n)._node for y, n in zip(ys, exponents)]), terms)

    def _coefficient(self, monomial: Monomial, c: float, like: Node) -> Node:
        return reduce(
            ew.mul, [(Tensor(x) ** n)._node for x, n in self._atoms(monomial, None)], build.full(like.type, c)
        )

    def as_determinants(self, polynomial: Polynomial, node: Node) -> Node | None:
        """A polynomial in only some of the eigenvalues takes functions that are zero at the others."""
        some, used = polynomial.functions[0], polynomial.eigenvalues
        size, one = size_of(some.spectrum), combined(lambda y: literal(1, y.dtype), [some])
        if math.comb(size, len(used)) > _MOST_MINORS:
            return None

        @cache
        def matrix(term: Term) -> Tensor:
            found = FunctionOfMatrix([Weighted(term, np.bincount(used, minlength=size))]).matrix()
            sizes = dict(enumerate(node.shape)) | dict.fromkeys(ENDS, size)
            return Tensor(build.convert(found.spread((*range(node.ndim), *ENDS), sizes), node.dtype))

        terms = []
        for monomial, c in polynomial.coefficients.items():
            own, coefficient = _eigenvalues(monomial), Tensor(self._coefficient(monomial, c, node))
            read = own if len(used) == size or not own else used
            matrices = [matrix(self._function_of(monomial, at) if at in own else one) for at in read]
            for places in [read] if len(used) == size or not own else itertools.combinations(range(size), len(used)):
                columns = [x[..., np.array(places), at] for x, at in zip(matrices, places)]
                terms.append((coefficient * xp.linalg.det(xp.stack(columns, -1)) if own else coefficient)._node)
        smooth = Tensor(reduce(ew.add, terms))
        result = valued(smooth, Tensor(node))._node
        return ew.select(xp.isfinite(held(smooth))._node, result, node) if polynomial.factored else result
