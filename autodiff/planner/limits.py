"""The size of what is about to be built goes in. `LimitError` comes out, before time and memory are spent on it.

in:  one derivative along each of 16 different directions
out: "a derivative of order 16 along 16 different directions, ... would take about 171,662,600 equations"
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from autodiff.derivatives import requests
from autodiff.derivatives.kinds import Bilinear, Linear
from autodiff.derivatives.rule import passes_derivatives, rule_of
from autodiff.planner.algebra import Polynomial, Term
from prims.ir.graph import Node
from prims.ir.options import LimitError, current_options
from prims.ir.program import Program, bodies
from prims.ir.types import ArrayType, Shape

# A product, its addition, and as much again for the slope that it is multiplied by.
_EQUATIONS_PER_PRODUCT = 4
# The least that one entry of a tensor of derivatives takes.
_EQUATIONS_PER_ENTRY = 16
# About what a term of a deep nest of sums takes.
_EQUATIONS_PER_SUMMAND = 1024
# Growth is extrapolated once a program has reached this share of the limit. Before, it says little and costs little.
_TELLING_SHARE = 1 / 50
# With this many orders to go, growth is held to a fraction of the limit: XLA would compile the result for minutes.
_DEEP, _DEEP_SHORTFALL = 4, 8


def foresee_products(polynomials: Iterable[Polynomial], active: Sequence[Node]) -> None:
    """Count the terms of Leibniz's rule at the nonlinear equations. Each further direction triples them."""

    def products(term: Term) -> int:
        counts = Counter(term.directions).values()
        # Those in which both factors are differentiated.
        return math.prod(math.comb(n + 2, 2) for n in counts) - 2 * math.prod(n + 1 for n in counts) + 1

    worst = max((term for polynomial in polynomials for term in polynomial), key=products, default=None)
    if worst is None or not products(worst):
        return
    nonlinear = max(_count_nonlinear(active, set(active)), 1)
    if (foreseen := _EQUATIONS_PER_PRODUCT * products(worst) * nonlinear) > current_options().max_equations:
        raise LimitError(
            f"a derivative of order {len(worst.directions)} along {len(set(worst.directions))} different directions, "
            f"through {nonlinear:,} nonlinear operators, would take about {foreseen:,} equations. Repeat directions "
            "where you can, as ad.taylor does, roll Python loops into ad.scan, or raise ad.options(max_equations=...)"
        )


def _count_nonlinear(nodes: Sequence[Node], active: set[Node]) -> int:
    count = 0
    for node in filter(passes_derivatives, nodes):
        rule = rule_of(node.op)
        if inner := bodies(node.params):
            count += sum(_count_nonlinear(b.nodes, {x for x in (*b.inputs, *b.nodes) if x.level}) for b in inner)
        elif isinstance(rule, Bilinear):
            count += active.issuperset(node.inputs)
        else:
            count += rule is not None and not isinstance(rule, Linear) and not active.isdisjoint(node.inputs)
    return count


def foresee_entries(entries: int) -> None:
    if entries * _EQUATIONS_PER_ENTRY > current_options().max_equations:
        raise LimitError(
            f"all {entries:,} entries of a tensor of derivatives are asked for. Index it inside the transform, use "
            "ad.derivative or ad.taylor, or raise the limit with ad.options(max_equations=...)"
        )


def check_summands(count: int) -> None:
    if count * _EQUATIONS_PER_SUMMAND > current_options().max_equations:
        raise LimitError(
            f"nested sums of derivatives have come to {count:,} terms. Write each distinct term once with "
            "ad.derivative, or raise the limit with ad.options(max_equations=...)"
        )


def foresee_growth(before: int, size: int, orders_left: int) -> None:
    """Where first-order rules are applied again and again, each order multiplies the size by about the same factor."""
    limit = current_options().max_equations
    if orders_left >= _DEEP:
        limit //= _DEEP_SHORTFALL
    if not orders_left or size < _TELLING_SHARE * limit:
        return
    factor = size / max(before, 1)
    if math.log(size) + orders_left * math.log(factor) > math.log(limit):
        remedy = "Take fewer derivatives of derivatives" if current_options().planner else "Leave the planner on"
        raise LimitError(
            f"the program has {size:,} equations and grows {factor:.1f} times with each order, with {orders_left} "
            f"to go. {remedy}, or raise the limit with ad.options(max_equations=...)"
        )


def _jacobian_blocks(program: Program, rows: Shape) -> Iterator[ArrayType]:
    """The results of requests for Jacobians, with the `rows` of the maps around them."""
    for node in program.nodes:
        if node.op is requests.jacobian:
            yield from (ArrayType(rows + type_.shape, type_.dtype) for type_ in node.types)
        for body in bodies(node.params):
            yield from _jacobian_blocks(body, (*rows, node.params["size"]) if node.op is requests.vmap else rows)


def refuse_huge_jacobians(traced: Program, planned: Program) -> None:
    limit = current_options().max_jacobian_bytes
    blocks = [type_ for type_ in _jacobian_blocks(traced, ()) if type_.nbytes > limit]
    # A trace or an entry of a huge matrix is fine, as long as the plan never holds the matrix.
    if blocks and (largest := max(type_.size for node in planned.walk() for type_ in node.types)):
        for block in blocks:
            if block.size <= largest:
                raise LimitError(
                    f"a dense Jacobian or Hessian {block} would take {block.nbytes / 2**30:,.1f} GiB. Use ad.hvp, "
                    "ad.laplacian or ad.hessian_diagonal, or raise the limit with ad.options(max_jacobian_bytes=...)"
                )
