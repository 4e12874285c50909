"""The jets of a graph go in. They come out with one graph for each function, and one number for each direction.

in:  jet(sin(tag₁(x)); e₀) and jet(sin(tag₂(x)); 3 e₀)
out: one sin(tag(x)) along the direction 0, with the coefficients 1 and 3
"""

import math
from collections.abc import Collection, Sequence
from fractions import Fraction

import numpy as np

from autodiff.planner import named_axes, one_hot
from autodiff.planner.jets import OPAQUE_TAG, TAG, Direction, Facts, directions_of
from prims.ir.graph import Node, behind, fold, rebuild_if_changed, topological
from prims.ir.interpreter import constant_value
from prims.ir.types import DType, float_limits, real_dtype, without
from prims.primitives import shape
from prims.primitives.uniform import repeated_core

# Larger constants are not searched for a unit direction.
_MOST_ENTRIES = 2**22


def _copy(outputs: Sequence[Node], done: dict[Node, Node], facts: Facts, keep: Collection[Node]) -> list[Node]:
    """The graph without its tags, up to the opaque ones."""

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        return inputs if node.op is TAG and node not in keep else node.rebuild(inputs)

    def enter(node: Node) -> bool:
        if facts[node].tags and node.op is not OPAQUE_TAG:
            return True
        done[node] = node.results if node.op.multiple else node  # type: ignore[assignment]
        return False

    return fold(outputs, done, visit, topological(outputs, done, enter))


def _exponent(value: Fraction) -> int:
    return value.numerator.bit_length() - value.denominator.bit_length()


def is_extreme(coefficient: Fraction, dtype: DType) -> bool:
    """Whether a jet's coefficient belongs inside its directions: without it, the derivative may not fit a float."""
    return abs(_exponent(coefficient)) > (256 if real_dtype(dtype).itemsize > 4 else 32)


class Sharing:
    """Each request tags its own arguments, so two requests on one network see two graphs.

    A tag can go if every use of its value passes through it. One common tag then stands on each such value.
    """

    def __init__(self, jets: Sequence[Node], facts: Facts) -> None:
        self.facts = facts
        self._bare: dict[Node, Node] = {}
        self._needed: dict[Node, frozenset[Node]] = {}
        self._plain = {node: self._without_tags(node) for node in jets}
        seeds = {seed for _, directions in self._plain.values() for direction in directions for seed, _ in direction}
        self._seeds = {seed for seed in seeds if seed.op not in (TAG, OPAQUE_TAG)}
        self._common: dict[Node, Node] = {}
        self.directions: list[Direction] = []
        self._numbers: dict[Direction, int] = {}

    def bare(self, node: Node) -> Node:
        """The node without tags, where it holds no jet that needs them."""
        return node if self.facts[node].reads_jets else _copy([node], self._bare, self.facts, ())[0]

    def _needed_tags(self, target: Node) -> frozenset[Node]:
        """The tags that some use of their value does not pass through."""
        if target not in self._needed:
            self.bare(target)
            order = topological([target], enter=lambda node: node.op is not OPAQUE_TAG)
            read = {target, *[x for node in order if node.op is not TAG for x in node.inputs]}
            passing: dict[Node, set[Node]] = {}
            for node in (node for node in read if not node.op.multiple):
                value, chain = self.bare(node), set()
                while node.op is TAG:
                    chain.add(node)
                    node = node.inputs[0]
                passing[value] = passing.get(value, chain) & chain
            tags = (node for node in order if node.op is TAG)
            self._needed[target] = frozenset(tag for tag in tags if tag not in passing[self.bare(tag)])
        return self._needed[target]

    def _without_tags(self, jet: Node) -> tuple[Node, list[Direction]]:
        target = behind(jet.inputs[0], shape.reshape)
        directions = [[pair for pair in d if pair[0] in self.facts[target].tags] for d in directions_of(jet)]
        keep = self._needed_tags(target).intersection(tag for direction in directions for tag, _ in direction)
        done = {} if keep else self._bare
        (copied,) = _copy([target], done, self.facts, keep)
        return copied, [tuple((done[tag], tangent) for tag, tangent in direction) for direction in directions]

    def _tagged(self, node: Node) -> Node:
        def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
            results = rebuild_if_changed(node, inputs)
            return [TAG(new) if old in self._seeds else new for old, new in zip(node.results, results)]

        def enter(node: Node) -> bool:
            if node.op is OPAQUE_TAG:
                self._common[node] = node
            return node.op is not OPAQUE_TAG

        return fold([node], self._common, visit, topological([node], self._common, enter))[0]

    def canonical(self, jet: Node) -> tuple[Node, list[Direction]]:
        target, directions = self._plain[jet]
        return self._tagged(target), [tuple((self._tagged(seed), self.bare(t)) for seed, t in d) for d in directions]

    def numbered(self, target: Node, directions: list[Direction], coefficient: Fraction) -> tuple[list[int], Fraction]:
        """The same multiple of a mixed derivative, as the numbers of its directions and a new coefficient."""
        pairs = list(map(self._normalized, directions))
        if self.facts[target].narrows_from(target.dtype):
            # The length of a direction may be what keeps its derivatives within the narrow type's range.
            pairs = [pair if abs(pair[1]) == 1 else (own, Fraction(1)) for own, pair in zip(directions, pairs)]
        keys, factors = map(list, zip(*pairs))
        total = math.prod(factors, start=coefficient)
        dtypes = {seed.dtype for key in keys for seed, _ in key}
        if total and any(is_extreme(factor, dtype) for factor in (total, *factors) for dtype in dtypes):
            reach = min(int(float_limits(dtype).maxexp) for dtype in dtypes)
            for at, factor in enumerate(factors):
                exponent = 4 * round((_exponent(factor) + _exponent(coefficient) / len(keys)) / 4)
                size = 2.0 ** max(4 - reach, min(exponent, reach - 4))
                keys[at] = tuple((seed, one_hot.scale(tangent, size)) for seed, tangent in keys[at])
                total /= Fraction(size)
        for key in keys:
            if key not in self._numbers:
                self._numbers[key] = len(self.directions)
                self.directions.append(key)
        return [self._numbers[key] for key in keys], total

    def _normalized(self, direction: Direction) -> tuple[Direction, Fraction]:
        """The direction as a multiple of one that others may share."""
        units = [(seed, *self._as_unit(tangent)) for seed, tangent in direction]
        units = [unit for unit in units if unit[2]] or units
        if len(units) == 1 and units[0][2]:
            return (units[0][:2],), units[0][2]
        active = {seed for seed, *_ in units}
        return tuple(sorted((p for p in direction if p[0] in active), key=lambda p: p[0].serial)), Fraction(1)

    def _searched(self, node: Node) -> np.ndarray | None:
        return constant_value(node) if self.facts.is_constant(node) and 0 < node.size <= _MOST_ENTRIES else None

    def _as_unit(self, tangent: Node) -> tuple[Node, Fraction]:
        """A constant that is a multiple of a coordinate direction, as that direction and the multiple."""
        row = repeated_core(tangent)
        if row.op is named_axes.BIND_AXIS and row.shape == tangent.shape == (row.params["axis_name"].size,):
            matrix = self._searched(row.inputs[0])
            if matrix is not None and np.array_equal(matrix, np.eye(tangent.size)):
                return named_axes.unit(tangent.type, {0: named_axes.AxisIndex(row.params["axis_name"])}), Fraction(1)
        value = self._searched(tangent)
        if value is None or not np.all(np.isfinite(value)):
            return tangent, Fraction(1)
        if not value.any():
            return tangent, Fraction(0)
        axes = tuple(range(value.ndim))
        hit = {axis: np.flatnonzero(value.any(without(axes, (axis,)))) for axis in axes if value.shape[axis] > 1}
        places = {axis: int(found[0]) for axis, found in hit.items() if len(found) == 1}
        entries = np.ravel(value[tuple(places.get(axis, slice(None)) for axis in range(value.ndim))])
        if np.any(entries != entries[0]) or entries[0].imag:
            return tangent, Fraction(1)
        return named_axes.unit(tangent.type, places), Fraction(float(entries[0].real))
