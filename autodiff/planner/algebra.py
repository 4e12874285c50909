"""Differential operators go in, as polynomials in directions. The fewest that must travel for them come out.

    in:  x² + y², the Laplacian
    out: x, y and x² + y²

By Leibniz's rule, an operator P applied to a product needs, of each factor, only P and the polynomials that are
derivatives of P. A basis of those travels. Coefficients are exact fractions, so finding the rank needs no tolerance.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

from autodiff.planner.named_axes import AxisName
from prims.ir.effort import spend

AxisNames = frozenset[AxisName]


class Term(NamedTuple):
    """A mixed derivative along numbered directions, in ascending order, summed over some of their named axes."""

    directions: tuple[int, ...]
    summed: tuple[AxisName, ...] = ()


Polynomial = dict[Term, Fraction]


def summed_names(polynomials: Iterable[Polynomial]) -> AxisNames:
    return frozenset(name for polynomial in polynomials for term in polynomial for name in term.summed)


def add_into(total: Polynomial, polynomial: Polynomial, factor: Fraction) -> None:
    spend(len(polynomial))
    for term, coefficient in polynomial.items():
        if value := total.get(term, 0) + factor * coefficient:
            total[term] = value
        else:
            total.pop(term, None)


class Echelon(dict[Term, Polynomial]):
    """A basis in reduced echelon form: each polynomial has a 1 at its pivot, where the others have 0."""

    def split(self, polynomial: Polynomial) -> tuple[Polynomial, Polynomial]:
        """The coordinates by pivot, and what the basis cannot express."""
        coordinates, rest = {term: value for term, value in polynomial.items() if term in self}, dict(polynomial)
        for pivot, value in coordinates.items():
            add_into(rest, self[pivot], -value)
        return coordinates, rest

    def include(self, polynomial: Polynomial) -> bool:
        """Widen the span to hold `polynomial`; false if it did already."""
        if not (rest := self.split(polynomial)[1]):
            return False
        # The largest coefficient as pivot keeps the others small, and so the rounding errors.
        pivot = max(rest, key=lambda term: (abs(rest[term]), term))
        row = {term: value / rest[pivot] for term, value in rest.items()}
        for other in self.values():
            if pivot in other:
                add_into(other, row, -other[pivot])
        self[pivot] = row
        return True


class Split(NamedTuple):
    """One term of Leibniz's rule: `coefficient * left(a) * right(b)`, summed over the `shared` named axes."""

    left: "DiffOperator"
    right: "DiffOperator"
    shared: tuple[AxisName, ...]
    coefficient: Fraction
    # The coefficient times the right side's part of the degree.
    share: Fraction


@dataclass(eq=False)
class DiffOperator:
    """A value that travels: the sum of its polynomials, each times a weight that is known at run time, or `None`."""

    algebra: "Algebra"
    parts: list[tuple[Any, Polynomial]]
    axis_names: AxisNames
    # For each part, the terms of Leibniz's rule in which both factors are differentiated.
    splits: list[list[Split]] = field(default_factory=list)

    @property
    def degree(self) -> int:
        return max(len(term.directions) for _, polynomial in self.parts for term in polynomial)


class Algebra:
    """The operators that must travel for some polynomials to be known at the end.

    `names_of(direction)` are the named axes that a direction varies with. `lower` is a basis of the polynomials'
    derivatives. `upper`, which the caller fills, is one of what those leave of the polynomials themselves.
    """

    def __init__(self, polynomials: Sequence[Polynomial], names_of: Callable[[int], AxisNames]) -> None:
        self._names_of, self.summed = names_of, summed_names(polynomials)
        self.lower, self.upper = Echelon(), Echelon()
        self.operators: dict[Any, DiffOperator] = {}
        pending = [part for polynomial in polynomials for part in self._pieces(polynomial, by_degree=True)]
        while pending:
            rows: dict[Any, Polynomial] = defaultdict(dict)
            for left, right, shared, coefficient in self._leibniz(pending.pop()):
                add_into(rows[right, shared], {left: coefficient}, Fraction(1))
            for row in rows.values():
                pending += filter(self.lower.include, self._pieces(row, by_degree=True))

    def free_names(self, term: Term) -> AxisNames:
        return frozenset().union(*map(self._names_of, term.directions)) - set(term.summed)

    def _pieces(self, polynomial: Polynomial, *, by_degree: bool) -> list[Polynomial]:
        """Terms that vary with different named axes never share a value."""
        pieces: dict[Any, Polynomial] = defaultdict(dict)
        for term, value in polynomial.items():
            pieces[self.free_names(term), by_degree and len(term.directions)][term] = value
        return list(pieces.values())

    def _leibniz(self, polynomial: Polynomial) -> Iterator[tuple[Term, Term, tuple[AxisName, ...], Fraction]]:
        for term, coefficient in polynomial.items():
            counts = Counter(term.directions)
            for taken in itertools.product(*[range(count + 1) for count in counts.values()]):
                left = tuple(direction for direction, times in zip(counts, taken) for _ in range(times))
                right = tuple(d for (d, count), times in zip(counts.items(), taken) for _ in range(count - times))
                if left and right:
                    ours, theirs = (self.free_names(Term(side)) if term.summed else () for side in (left, right))
                    yield (
                        Term(left, tuple(name for name in term.summed if name not in theirs)),
                        Term(right, tuple(name for name in term.summed if name not in ours)),
                        tuple(name for name in term.summed if name in ours and name in theirs),
                        coefficient * math.prod(map(math.comb, counts.values(), taken)),
                    )

    def beyond_lower(self, polynomial: Polynomial) -> list[Polynomial]:
        """What is left of a polynomial after the values that travel anyway."""
        return self._pieces(self.lower.split(polynomial)[1], by_degree=False)

    def express(self, polynomial: Polynomial) -> tuple[list[tuple[DiffOperator, Fraction]], Polynomial]:
        """A polynomial as a sum of operators, and what is left. `upper` must be complete."""
        found = []
        for basis in (self.lower, self.upper):
            coordinates, polynomial = basis.split(polynomial)
            found += [(self._operator(basis, pivot), value) for pivot, value in coordinates.items()]
        return found, polynomial

    def _operator(self, basis: Echelon, pivot: Term) -> DiffOperator:
        return self.operators.get(pivot) or self.weighted(pivot, [(None, basis[pivot])])

    def weighted(self, key: Any, parts: Sequence[tuple[Any, Polynomial]]) -> DiffOperator:
        if key not in self.operators:
            self.operators[key] = operator = DiffOperator(self, list(parts), self.free_names(next(iter(parts[0][1]))))
            operator.splits = [self._splits(polynomial) for _, polynomial in parts]
        return self.operators[key]

    def _splits(self, polynomial: Polynomial) -> list[Split]:
        # In an echelon basis, the coordinates of a polynomial are its coefficients at the pivots.
        table: dict[tuple[Term, Term, tuple[AxisName, ...]], Fraction] = defaultdict(Fraction)
        for left, right, shared, coefficient in self._leibniz(polynomial):
            if left in self.lower and right in self.lower:
                table[left, right, shared] += coefficient
        splits = []
        for (left, right, shared), coefficient in table.items():
            if coefficient:
                share = coefficient * len(right.directions) / len(left.directions + right.directions)
                of_left, of_right = self._operator(self.lower, left), self._operator(self.lower, right)
                splits.append(Split(of_left, of_right, shared, coefficient, share))
        return splits
