"""Sums of products whose axes are named, as in einsum."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from prims.ir.graph import Node
from prims.primitives import build


class Unfactorable(Exception):
    """A value has no short form as a sum of products, so its region stays as it was written."""


@dataclass(frozen=True, eq=False)
class Name:
    size: int


Names = tuple[Name, ...]


def volume(names: Iterable[Name]) -> int:
    return math.prod(name.size for name in names)


def sizes(names: Iterable[Name]) -> list[int]:
    return [name.size for name in names]


def distinct(*groups: Iterable[Name]) -> Names:
    return tuple(dict.fromkeys(name for group in groups for name in group))


class Factor(NamedTuple):
    node: Node
    names: Names
    # No entry is larger than 1.
    bounded: bool = False
    # The last axis holds vectors that are orthonormal or zero, and the one before it counts them.
    orthonormal: bool = False

    def spread(self, names: Sequence[Name]) -> Node:
        """The value with those axes, which include its own."""
        return build.broadcast_along(self.node, sizes(names), [names.index(name) for name in self.names])


class Term(NamedTuple):
    """A product, added up along `summed`. The factors are in the order in which the program multiplies them."""

    factors: tuple[Factor, ...]
    coefficient: float = 1
    summed: Names = ()
    # The term is zero unless each of these pairs of positions is equal, as in a diagonal matrix.
    tied: tuple[Names, ...] = ()

    def renamed(self, new: Callable[[Name], Name]) -> Term:
        factors = tuple(factor._replace(names=tuple(map(new, factor.names))) for factor in self.factors)
        tied = tuple(tuple(map(new, pair)) for pair in self.tied)
        return Term(factors, self.coefficient, tuple(map(new, self.summed)), tied)

    def replacing(self, old: Name, new: Name) -> Term:
        """The entries at which both names have one position."""
        term = self._replace(summed=tuple(name for name in self.summed if name is not old))
        return term.renamed(lambda name: new if name is old else name)

    def times(self, other: Term) -> Term:
        coefficient = self.coefficient * other.coefficient
        return Term(self.factors + other.factors, coefficient, self.summed + other.summed, self.tied + other.tied)


class Factored(NamedTuple):
    """An array as a sum of terms. An axis has several names after a reshape has merged them, and none at size 1."""

    axes: tuple[Names, ...]
    terms: tuple[Term, ...]

    @property
    def names(self) -> Names:
        return distinct(*self.axes)
