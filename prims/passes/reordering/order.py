"""A sum of products goes in, and the equations that compute it with the least work come out.

in:  Σⱼₖ a[i, j] b[j, k] v[k]
out: a @ (b @ v)
"""

import functools
import itertools
import math
from collections.abc import Sequence

from prims.ir.graph import Node
from prims.ir.types import ArrayType, DType
from prims.passes.reordering.scaling import scaled, within_range
from prims.passes.reordering.terms import Factor, Factored, Names, Term, Unfactorable, distinct, sizes, volume
from prims.primitives import build, elementwise as ew
from prims.primitives.constants import literal
from prims.primitives.contraction import dot, make_spec

# What an entry costs outside a matrix product, in the multiply-adds of one.
_PER_ENTRY = 4
# A batch of matrices with a shorter side is multiplied no faster than entry by entry.
_LEAST_SIDE = 8


def multiplied_out(form: Factored, type_: ArrayType) -> Node:
    parts = [product(term, form.names, type_.dtype) for term in form.terms]
    return build.reshape(functools.reduce(ew.add, parts), type_.shape)


def product(term: Term, names: Names, dtype: DType) -> Node:
    """One term, with the axes `names`."""
    term = _without_bases(_untied(term))
    factors = [_without_repeats(factor) for factor in term.factors] or [Factor(literal(1, dtype), ())]
    present = distinct(*[factor.names for factor in factors])
    kept = tuple(name for name in names if name in present)
    factors, powers = within_range(factors, kept)
    result = scaled(_contracted(factors, kept), powers)
    repeats = volume(name for name in term.summed if name not in present)
    return result._replace(node=build.scale(result.node, term.coefficient * repeats)).spread(names)


def _untied(term: Term) -> Term:
    while term.tied:
        (kept, dropped), term = sorted(term.tied[0], key=term.summed.count), term._replace(tied=term.tied[1:])
        if kept is not dropped:
            if dropped not in term.summed:
                raise Unfactorable
            term = term.replacing(dropped, kept)
    return term


def _without_bases(term: Term) -> Term:
    """The inner products of orthonormal vectors are known. Without them, a squared norm is a sum of squares."""
    for x, y in itertools.combinations([factor for factor in term.factors if factor.orthonormal], 2):
        *rows, count, along = x.names
        if x.node is y.node and y.names == (*rows, y.names[-2], along):
            others = tuple(factor for factor in term.factors if factor is not x and factor is not y)
            if along not in term.summed or any(along in factor.names for factor in others):
                # Rounding could make such a sum of squares negative.
                raise Unfactorable
            rest = term._replace(factors=others, summed=tuple(name for name in term.summed if name is not along))
            return _without_bases(rest.replacing(y.names[-2], count))
    return term


def _without_repeats(factor: Factor) -> Factor:
    """A name that a factor has twice reads its diagonal."""
    while (name := next((name for name in factor.names if factor.names.count(name) > 1), None)) is not None:
        pair = [at for at, own in enumerate(factor.names) if own is name][:2]
        others = [at for at in range(len(factor.names)) if at not in pair]
        rest = [factor.names[at] for at in others]
        flat = build.reshape(build.transpose(factor.node, others + pair), [*sizes(rest), name.size**2])
        factor = Factor(build.slice_axis(flat, len(rest), 0, name.size**2, name.size + 1), (*rest, name))
    return factor


def _is_matrix_product(left: Names, right: Names, result: Names) -> bool:
    rows, columns = (volume(name for name in result if name not in other) for other in (right, left))
    summed = volume(name for name in left if name not in result)
    return summed > 1 and (rows * columns == volume(result) or min(rows, columns) >= _LEAST_SIDE)


def _pair_cost(left: Names, right: Names, result: Names) -> int:
    steps = volume(distinct(left, right))
    if _is_matrix_product(left, right, result):
        return steps + _PER_ENTRY * sum(map(volume, (left, right, result))) // 2
    return _PER_ENTRY * (steps if steps == volume(result) else 2 * steps)


def _summed_to(factor: Factor, names: Sequence[object]) -> Factor:
    axes = [at for at, name in enumerate(factor.names) if name not in names]
    return Factor(build.sum_over(factor.node, axes), tuple(name for name in factor.names if name in names))


def _pair(x: Factor, y: Factor, result: Names) -> Factor:
    if _is_matrix_product(x.names, y.names, result):
        return Factor(dot(x.node, y.node, spec=make_spec(x.names, y.names, result)), result)
    x, y = sorted((x, y), key=lambda factor: -factor.node.size)
    every = distinct(x.names, y.names) if volume(result) < volume(distinct(x.names, y.names)) else result
    return _summed_to(Factor(ew.mul(x.spread(every), y.spread(every)), every), result)


def _contracted(factors: Sequence[Factor], kept: Names) -> Factor:
    """Every way to split the factors in two is tried. A set of them is a number, with a bit for each."""
    # A long axis comes first, where the rows of a batch are.
    every = sorted(distinct(*[factor.names for factor in factors]), key=lambda name: -name.size)
    holders = {name: sum(1 << at for at, factor in enumerate(factors) if name in factor.names) for name in every}
    whole = 2 ** len(factors) - 1
    names = [
        tuple(name for name in every if holders[name] & part and (name in kept or holders[name] & ~part))
        for part in range(whole)
    ] + [kept]
    costs: list[float] = [0] * (whole + 1)
    splits: dict[int, int] = {}
    for part in range(1, whole + 1):
        if part.bit_count() > 1:
            costs[part], half = math.inf, part
            while (half := (half - 1) & part) > part - half:
                if (cost := costs[half] + costs[part - half]) < costs[part]:
                    cost += _pair_cost(names[half], names[part - half], names[part])
                    if cost < costs[part]:
                        costs[part], splits[part] = cost, half

    def built(part: int) -> Factor:
        if part in splits:
            return _pair(built(part - splits[part]), built(splits[part]), names[part])
        return _summed_to(factors[part.bit_length() - 1], names[part])

    return built(whole)
