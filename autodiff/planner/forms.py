"""A graph goes in. Each node that is linear in some jets comes out, as a sum with exact coefficients.

in:  2 * (u_xx - k * u_yy)
out: {u_xx: 2, u_yy with the weight k: -2}
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from autodiff.derivatives.requests import identity
from autodiff.planner.jets import JET, Facts
from autodiff.planner.named_axes import PSUM, AxisName
from prims.ir.effort import spend
from prims.ir.graph import Node, topological
from prims.primitives import elementwise as ew, reduction, shape

# Multiplying out can grow without bound. Past this, a sum is an atom to what reads it.
_MOST_TERMS = 4096
_MOST_WEIGHTS = 8


class Summand(NamedTuple):
    """An atom times weights, each to the power 1 or -1, summed over named axes. All have the size of the form."""

    atom: Node
    weights: tuple[tuple[Node, int], ...] = ()
    summed: tuple[AxisName, ...] = ()


Form = dict[Summand, Fraction]


def linear_forms(outputs: Sequence[Node], facts: Facts) -> dict[Node, Form]:
    """Every node that is linear in some jets, as a sum of them and of other atoms."""
    forms: dict[Node, Form] = {}
    for node in topological(outputs, enter=lambda node: facts[node].pending):
        if node.op is JET:
            forms[node] = {Summand(node): Fraction(1)}
        elif any(x in forms for x in node.inputs) and (form := _form_of(node, forms, facts)) is not None:
            spend(len(form))
            others = sum(summand.atom.op is not JET for summand in form)
            if len(form) <= _MOST_TERMS and max(others, *[len(summand.weights) for summand in form]) <= _MOST_WEIGHTS:
                forms[node] = form
    return forms


def _order(form: Form | None) -> int:
    return max((len(s.atom.params["seeds"]) for s in form or () if s.atom.op is JET), default=0)


def _scaled(form: Form, factor: Fraction) -> Form:
    return {summand: value * factor for summand, value in form.items()}


def _keeps_entries(node: Node) -> bool:
    """Whether the node has its operand's entries in the same order."""
    if node.op is shape.transpose:
        return shape.moves_only_unit_axes(node)
    regroups = node.op in (shape.reshape, identity, shape.broadcast, reduction.reduce_sum)
    return regroups and node.size == node.inputs[0].size


def _form_of(node: Node, forms: dict[Node, Form], facts: Facts) -> Form | None:
    op, parts = node.op, [forms.get(x) or {Summand(x): Fraction(1)} for x in node.inputs]
    if _keeps_entries(node):
        return parts[0]
    if op is ew.neg:
        return _scaled(parts[0], Fraction(-1))
    if op is ew.add or op is ew.sub:
        total = dict(parts[0])
        for summand, value in parts[1].items():
            total[summand] = total.get(summand, Fraction(0)) + (value if op is ew.add else -value)
        return total
    if op is PSUM:
        name = node.params["axis_name"]
        if any(name in summand.summed for summand in parts[0]):
            return None
        return {s._replace(summed=tuple(sorted((*s.summed, name)))): value for s, value in parts[0].items()}
    if op is ew.mul or (op is ew.div and node.inputs[0] in forms):
        # Of two factors that hold jets, the one of lower order is the weight: its value travels anyway.
        linear = 0 if op is ew.div or _order(forms.get(node.inputs[0])) > _order(forms.get(node.inputs[1])) else 1
        return _weighted(parts[linear], node.inputs[1 - linear], -1 if op is ew.div else 1, facts)
    return None


def _weighted(form: Form, weight: Node, power: int, facts: Facts) -> Form | None:
    # A factor that moved into the layers, or into another factor, might not fit their type.
    if any(facts[s.atom].narrows_from(weight.dtype) for s in form if s.atom.op is JET):
        return None
    number = facts.number(weight)
    if number is not None and (number or power > 0):
        return _scaled(form, Fraction(number) ** power)
    if any(not facts[weight].axis_names.isdisjoint(summand.summed) for summand in form):
        return None
    return {summand._replace(weights=(*summand.weights, (weight, power))): value for summand, value in form.items()}
