"""A graph goes in, in which some values are marked as symmetric in two named axes. It computes only half of each.

in:  symmetric(H[i, j] @ w), over the 100 pairs of 10 directions
out: the product for the 55 pairs with i ≤ j, from which the others are read
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.derivatives import gathering
from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.rule import register_rule
from autodiff.planner import named_axes
from autodiff.planner.algebra import DiffOperator
from autodiff.planner.jets import Direction, Facts
from autodiff.planner.named_axes import BIND_AXIS, DIRECTIONS, NAMING, ONE_HOT, UNBIND_AXIS, AxisName
from prims.ir.graph import Node, Op, fold, rebuild_if_changed, topological
from prims.ir.types import INT32
from prims.primitives.constants import literal

Pair = tuple[AxisName, AxisName]

# The identity, on a value that does not change when the two named axes are exchanged.
SYMMETRIC = Op("symmetric", lambda x, *, pair: x, pointwise=True)
register_rule(SYMMETRIC, Linear(lambda node, g: [g]))


def mirrored_axes(operator: DiffOperator, directions: Sequence[Direction], facts: Facts) -> Pair | None:
    """Two named axes that a mixed derivative is symmetric in, since its directions along them are the same."""
    (weight, polynomial), *others = operator.parts
    names = sorted(name for name in operator.axis_names if name.kind == DIRECTIONS)
    if weight is not None or others or len(polynomial) != 1:
        return None
    (term,) = polynomial
    for i, j in itertools.combinations(names, 2):
        along = [
            [directions[n] for n in term.directions if any(name in facts[t].axis_names for _, t in directions[n])]
            for name in (i, j)
        ]
        renamed = [tuple((seed, named_axes.renamed(tangent, j, i)) for seed, tangent in own) for own in along[1]]
        if (
            i.size == j.size
            and along[0] == renamed
            and not any(j in facts[t].axis_names for own in renamed for _, t in own)
        ):
            return i, j
    return None


def halve_symmetric(outputs: Sequence[Node]) -> list[Node]:
    facts, halves = Facts(), dict[Pair, _Half]()

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node.op is not SYMMETRIC:
            return rebuild_if_changed(node, inputs)
        if not facts[inputs[0]].axis_names.issuperset(pair := node.params["pair"]):
            return inputs
        return [halves.setdefault(pair, _Half(pair, len(halves), facts)).whole(inputs[0])]

    return fold(outputs, {}, visit)


class _Half:
    """One named axis in place of two, which runs over the pairs with i ≤ j."""

    def __init__(self, pair: Pair, number: int, facts: Facts) -> None:
        self.pair, self.facts, self.places = pair, facts, np.triu_indices(pair[0].size)
        self.name = AxisName(DIRECTIONS, len(self.places[0]), ("pairs", number))
        self._done: dict[Node, Any] = {}

    def whole(self, x: Node) -> Node:
        table = np.zeros((self.pair[0].size,) * 2, INT32)
        table[self.places] = table[self.places[::-1]] = np.arange(self.name.size)
        half = fold([x], self._done, rebuild_if_changed, topological([x], self._done, self._enter))[0]
        result = gathering.gather(
            UNBIND_AXIS(half, axis_name=self.name, axis=0), literal(table[..., None]), axis=0, batch=0
        )
        for name in self.pair:
            result = BIND_AXIS(result, axis_name=name, axis=0)
        # The next layer goes on from the half.
        self._done[result] = half
        return result

    def _enter(self, node: Node) -> bool:
        """What varies with both axes is computed again for the half, and the rest is read at its places."""
        names = [name for name in self.pair if name in self.facts[node].axis_names]
        own = node.op is ONE_HOT or (node.op in NAMING and node.params["axis_name"] in self.pair)
        if len(names) == 2 and not own and not any(x.op.multiple for x in node.inputs):
            return True
        read = node
        for name in reversed(names):
            read = UNBIND_AXIS(read, axis_name=name, axis=0)
        if names:
            index = np.stack([self.places[self.pair.index(name)] for name in names], 1)
            read = BIND_AXIS(
                gathering.gather(read, literal(index, INT32), axis=0, batch=0), axis_name=self.name, axis=0
            )
        self._done[node] = read
        return False
