"""Factors go in, and come out scaled by powers of two, so that no order of multiplying them leaves the range.

    in:  a[n, j] b[j, k] v[k], where v is (1e30, 1e-30) and the columns of b are 1e-30 and 1e30
    out: v and b near 1, and a, which has taken on what is left of their sizes

Each factor hands its sizes along each axis to the next one that has the axis, as exponents. So sizes cancel where they
do in the terms of the sum, however widely they vary within a factor. They end at the rows of the batch, each of which
has a scale of its own, so that it neither waits for the others nor is affected by them.
"""

import functools
from collections import Counter
from collections.abc import Sequence

from prims.ir.graph import Node
from prims.ir.types import float_limits
from prims.passes.reordering.terms import Factor, Names, distinct, volume
from prims.primitives import build, elementwise as ew
from prims.primitives.constants import literal
from prims.primitives.exponents import OF_ZERO, exponent, times_power_of_two
from prims.primitives.reduction import reduce_max

# An exponent below this belongs to an entry that is zero, or meets only zeros.
_VANISHING = OF_ZERO // 16


def largest(factor: Factor, kept: Names) -> Factor:
    """The largest entry at each position along `kept`."""
    axes = tuple(at for at, name in enumerate(factor.names) if name not in kept)
    return Factor(reduce_max(factor.node, axes=axes) if axes else factor.node, tuple(filter(kept.count, factor.names)))


def scaled(factor: Factor, powers: Sequence[Factor]) -> Factor:
    """Times 2 to the sum of the powers."""
    if not powers:
        return factor
    return factor._replace(node=times_power_of_two(factor.node, _sum(powers, factor.names)))


def within_range(factors: list[Factor], kept: Names) -> tuple[list[Factor], list[Factor]]:
    """The scaled factors, and the powers of two that their product must then be multiplied by."""
    # A sum along an axis that only one factor has can be taken first, and overflow before the others scale it.
    readers = Counter(name for factor in factors for name in factor.names)
    summed_alone = any(readers[name] == 1 and name not in kept for name in readers)
    free = [factor for factor in factors if not factor.bounded]
    if len(free) <= 2 - summed_alone:
        return factors, []
    rows = _rows(free)
    free = _towards(rows, free)
    shifts, left = _handed_on(free, rows, kept)
    of_rows = [power for power in left if set(power.names) <= set(rows)]
    after = [power for power in left if power not in of_rows]
    if set(rows) <= set(kept):
        # The largest term is moved to the top of the range, which leaves all of it to the smaller ones.
        terms = volume(name for name in readers if name not in kept)
        dtype = free[0].node.dtype
        total = Factor(literal(float_limits(dtype).maxexp - 1 - terms.bit_length(), dtype), ())
        after += [*of_rows, _negated(total)]
    else:
        # Rows that are added up must have their true sizes.
        total = Factor(_sum(of_rows, rows), rows)
    carriers = [at for at, factor in enumerate(free) if set(rows) < set(factor.names)] or [len(free) - 1]
    for at, share in zip(carriers, _shares(total, len(carriers))):
        shifts[at].append(share)
    return [*map(scaled, free, shifts), *[factor for factor in factors if factor.bounded]], after


def _handed_on(factors: Sequence[Factor], rows: Names, kept: Names) -> tuple[list[list[Factor]], list[Factor]]:
    """For each factor, the powers that take its entries below 1. And those that no later factor has made up for."""
    shifts, handed = [], list[Factor]()
    for at, factor in enumerate(factors):
        own = tuple(name for name in rows if name in factor.names)
        shift = [power for power in handed if _goes_into(power, factor, rows)]
        handed = [power for power in handed if power not in shift]
        later = distinct(*[other.names for other in factors[at + 1 :]])
        others = [name for name in factor.names if name not in rows]
        groups = [(*own, name) for name in others if name in later] or [own]
        if own != rows:
            groups += [(*own, name) for name in others if {*own, name} <= set(kept) and name not in later]
        for names in groups:
            powers = _sum([Factor(exponent(factor.node), factor.names), *shift], factor.names)
            handed.append(size := largest(Factor(powers, factor.names), names))
            if names is not groups[-1]:
                size = size._replace(node=ew.maximum(size.node, build.full(size.node.type, _VANISHING)))
            shift.append(_negated(size))
        shifts.append(shift)
    return shifts, handed


def _goes_into(power: Factor, factor: Factor, rows: Names) -> bool:
    return set(power.names) <= set(factor.names) and not set(power.names) <= set(rows)


def _rows(factors: Sequence[Factor]) -> Names:
    """The rows are along the longest axis, and along one that all factors have."""
    names = sorted(distinct(*[factor.names for factor in factors]), key=lambda name: -name.size)
    common = [name for name in names if all(name in factor.names for factor in factors if factor.names)]
    return distinct(names[:1], common[:1])


def _towards(rows: Names, factors: Sequence[Factor]) -> list[Factor]:
    """Those that have the rows come last, and before them those that share an axis with them, and so on."""
    near = [at for at, factor in enumerate(factors) if set(rows) <= set(factor.names)]
    for at in near:
        links = set(factors[at].names).difference(rows)
        near += [k for k, other in enumerate(factors) if k not in near and not links.isdisjoint(other.names)]
    return [factor for at, factor in enumerate(factors) if at not in near] + [factors[at] for at in reversed(near)]


def _shares(total: Factor, count: int) -> list[Factor]:
    shares = []
    for left in range(count, 1, -1):
        shares.append(total._replace(node=ew.floor(build.scale(total.node, 1 / left))))
        total = total._replace(node=ew.sub(total.node, shares[-1].node))
    return [*shares, total]


def _sum(powers: Sequence[Factor], names: Names) -> Node:
    """The small ones are added before they are broadcast."""

    def add(x: Factor, y: Factor) -> Factor:
        both = tuple(name for name in names if name in x.names or name in y.names)
        return Factor(ew.add(x.spread(both), y.spread(both)), both)

    return functools.reduce(add, sorted(powers, key=lambda power: power.node.size)).spread(names)


def _negated(power: Factor) -> Factor:
    return power._replace(node=ew.neg(power.node))
