"""The weight Aᵢⱼ of a sum over two named axes goes in. Its factors come out, if the sum then takes fewer directions.

    in:  (s @ s.T)[i, j], and diag(v)[i, j]
    out: s[i, k] and s[j, k], summed over k too; and v[i], with j = i

Σ Aᵢⱼ ∂ᵢ∂ⱼ is then a sum of squares, Σₖ (Σᵢ sᵢₖ ∂ᵢ)², which collapses as a Laplacian does.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from autodiff.derivatives import requests, slicing
from autodiff.derivatives.products import PRODUCTS
from autodiff.planner.jets import Facts
from autodiff.planner.named_axes import BIND_AXIS, DIRECTIONS, AxisName
from prims.ir.axes import axis_map
from prims.ir.graph import Node
from prims.ir.interpreter import constant_value
from prims.ir.types import is_float
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.constants import literal

_VIEWS = (shape.reshape, shape.transpose, shape.broadcast, requests.identity)
# A longer product is not taken apart.
_MOST_FACTORS = 32
# A larger constant is not looked at.
_MOST_ENTRIES = 2**20


class Factor(NamedTuple):
    """An entry of a node, to the power 1 or -1. `names` has the named axis along each axis; the others have size 1."""

    node: Node
    names: tuple[AxisName | None, ...]
    power: int = 1

    def renamed(self, old: AxisName, new: AxisName) -> "Factor":
        return self._replace(names=tuple(new if name == old else name for name in self.names))

    def bound(self, last: Sequence[AxisName]) -> Node:
        """Bound in one order, so that equal directions become one node."""
        x, names = self.node, list(self.names)
        for name in sorted(filter(None, names), key=lambda name: name in last):
            x = BIND_AXIS(x, axis_name=name, axis=names.index(name))
            names.remove(name)
        return x


class Factors(NamedTuple):
    weights: list[tuple[Node, int]]
    # One more axis to sum over, and whether the second name is to be read as the first.
    inner: AxisName | None
    is_diagonal: bool


def factors_of(weight: Node, i: AxisName, j: AxisName, facts: Facts) -> Factors | None:
    pending, found = [Factor(weight, (None,) * weight.ndim)], []
    inner, is_diagonal = None, False
    for _ in range(_MOST_FACTORS):
        if not pending:
            break
        factor = pending.pop()
        names = {*factor.names, *facts[factor.node].axis_names} & {i, j, inner} - {None}
        if len(names) < 2 and set(factor.names) >= names and factor.node.op not in _VIEWS:
            found.append(factor)
        elif (parts := _parts(factor, (i, j), facts)) is not None:
            pending += parts
        elif names != {i, j} or not set(factor.names) >= names:
            found.append(factor)
        elif (vector := _diagonal(factor, facts)) is not None:
            found, is_diagonal = [*found, Factor(vector, (i,))], True
        elif inner is None and (sides := _sides(factor, facts)) is not None:
            inner, pending = sides[0], pending + sides[1]
        else:
            found.append(factor)
    if pending or any({i, j} & facts[factor.node].axis_names for factor in found):
        return None
    if is_diagonal:
        found = [factor.renamed(j, i) for factor in found]
    elif not _saves_directions(found, i, j, inner):
        return None
    return Factors([(build.reshape(own.bound((i, j)), weight.shape), own.power) for own in found], inner, is_diagonal)


def _saves_directions(found: Sequence[Factor], i: AxisName, j: AxisName, inner: AxisName | None) -> bool:
    """As it stands, the sum takes the unit directions and as many rows of the weight."""
    if any(i in factor.names and j in factor.names for factor in found):
        return False
    left, right = ({factor.renamed(name, i) for factor in found if name in factor.names} for name in (i, j))
    return inner is None or inner.size * (1 if left == right else 2) < 2 * min(i.size, j.size)


def _operands(factor: Factor, summed: AxisName | None = None) -> list[Factor] | None:
    """The same entry in each operand. An axis that the equation sums over gets the name `summed`."""
    node, rule = factor.node, axis_map(factor.node)
    assert rule is not None
    given = {label: name for label, name in zip(rule.result, factor.names) if name}
    if None in given:
        return None
    each = [
        [given.get(label, summed if size != 1 else None) for label, size in zip(labels, x.shape)]
        for x, labels in zip(node.inputs, rule.operands)
    ]
    return [Factor(x, tuple(names), factor.power) for x, names in zip(node.inputs, each)]


def _parts(factor: Factor, pair: Sequence[AxisName], facts: Facts) -> list[Factor] | None:
    """Factors whose product is this one, without a further sum."""
    node, op = factor.node, factor.node.op
    if op is BIND_AXIS and node.params["axis_name"] in pair:
        axis = node.params["axis"]
        names = (*factor.names[:axis], node.params["axis_name"], *factor.names[axis:])
        return [Factor(node.inputs[0], names, factor.power)]
    is_outer = op in PRODUCTS and node.size == node.inputs[0].size * node.inputs[1].size and not _inner_axis(node)
    if op in _VIEWS or is_outer or (op in (ew.mul, ew.div) and not facts.is_constant(node)):
        parts = _operands(factor)
        return [parts[0], parts[1]._replace(power=-factor.power)] if parts and op is ew.div else parts
    # A product with a diagonal matrix only scales the other one.
    if op in PRODUCTS and (inner := _inner_axis(node)) and (parts := _operands(factor, inner)):
        for own, other in (parts, parts[::-1]):
            if len(outer := set(own.names) - {inner, None}) == 1 and (vector := _diagonal(own, facts)) is not None:
                return [Factor(vector, tuple(outer), factor.power), other.renamed(inner, outer.pop())]  # type: ignore[arg-type]
    return None


def _inner_axis(product: Node) -> AxisName | None:
    rule = axis_map(product)
    assert rule is not None
    sizes = [n for label, n in zip(rule.operands[0], product.inputs[0].shape) if label not in rule.result and n != 1]
    return AxisName(DIRECTIONS, sizes[0], ("factors", 0)) if len(sizes) == 1 and sizes[0] else None


def _constant_matrix(factor: Factor, facts: Facts) -> np.ndarray | None:
    node = factor.node
    is_square = node.ndim == 2 and node.shape[0] == node.shape[1] and node.size <= _MOST_ENTRIES
    value = constant_value(node) if is_square and facts.is_constant(node) and is_float(node.dtype) else None
    return value if value is not None and np.isfinite(value).all() else None


def _diagonal(factor: Factor, facts: Facts) -> Node | None:
    """The diagonal of a matrix that is proved to have nothing else."""
    node = factor.node
    while node.op in (shape.transpose, requests.identity):
        (node,) = node.inputs
    if factor.power != 1 or node.ndim != 2:
        return None
    if node.op is slicing.diagonal_grad:
        return node.inputs[0]
    value = _constant_matrix(factor, facts)
    return (
        None if value is None or np.count_nonzero(value) > np.count_nonzero(np.diag(value)) else literal(np.diag(value))
    )


def _sides(factor: Factor, facts: Facts) -> tuple[AxisName, list[Factor]] | None:
    """A new axis, and two factors whose product is this one when it is summed over that."""
    node = factor.node
    if factor.power != 1:
        return None
    if node.op in PRODUCTS and (inner := _inner_axis(node)) and (parts := _operands(factor, inner)):
        return inner, parts
    if (value := _constant_matrix(factor, facts)) is not None and np.array_equal(value, value.T):
        # A covariance that is a constant has a root, even if the program never forms it.
        with suppress(np.linalg.LinAlgError):
            root, inner = (
                literal(np.linalg.cholesky(value.astype(np.float64)), node.dtype),
                AxisName(DIRECTIONS, len(value), ("factors", 0)),
            )
            return inner, [Factor(root, (name, inner)) for name in factor.names]
    return None
