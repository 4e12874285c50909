"""A graph that reads parts of Jacobians goes in. It comes out with only the jets that those parts need.

    in:  H[0, 1], where H[i, j] is jet(u; eᵢ, eⱼ) over two named axes
    out: jet(u; e₀, e₁)

Indexing, diagonals and sums move back through the graph, until they fix the named axes of a jet or sum over them.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.derivatives import gathering, joining, slicing
from autodiff.derivatives.products import PRODUCTS
from autodiff.planner import limits, named_axes
from autodiff.planner.inlining import FEW_DIRECTIONS
from autodiff.planner.jets import JET, Facts
from autodiff.planner.named_axes import BIND_AXIS, DIRECTIONS, ONE_HOT, ROWS, UNBIND_AXIS, AxisIndex, AxisName, Place
from autodiff.planner.recursion import Steps, each, recurse
from prims.ir.axes import AxisMap, axis_map, resized
from prims.ir.graph import PICK, Node, fold
from prims.ir.interpreter import constant_value
from prims.primitives import build, elementwise, reduction, shape

# An axis whose entries come from separate nodes, as after `stack`.
_LISTED = "listed"
# Under this many placed directions, the sums around a sum multiply its terms.
_DEEP_NEST = 8
# A product of jets never collapses. Up to this many terms, taking it apart pays by the entries that nothing reads.
_MOST_PRODUCTS = 64
_SLICES = (slicing.strided_slice, shape.slice_)
_JOINS = (joining.stack.op, *joining.CONCATENATIONS)


class Factor(NamedTuple):
    """An axis, or a part of a merged one. Its `kind` is `ROWS`, `DIRECTIONS` or `_LISTED`."""

    kind: str
    size: int


class Digits(NamedTuple):
    """A place along an axis that a reshape has merged from several."""

    sizes: tuple[int, ...]
    places: tuple[Place, ...]


Index = Mapping[int, Place | Digits]
# Named axes, each with the place that stands in for it.
Fixed = Mapping[AxisName, Place]
Source = tuple[Node, Index, Fixed]
# The axes of a node along which an entry can be built alone, each with the axes that it was merged from.
LazyAxes = dict[int, tuple[Factor, ...]]


def _entry(x: Node, index: Index) -> Node:
    for axis, place in index.items():
        if isinstance(place, Digits):
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            split = build.reshape(x, before + place.sizes + after)
            x = build.reshape(named_axes.entry(split, dict(enumerate(place.places, axis))), (*before, 1, *after))
        else:
            x = named_axes.entry(x, {axis: place})
    return x


def _merged_from(node: Node) -> dict[int, list[int]]:
    """For the axes of a reshape that are whole axes of its operand put together, which those are."""
    source = node.inputs[0].shape
    starts = {math.prod(source[:axis]): axis for axis in range(len(source) + 1)}
    spans = {axis: (math.prod(node.shape[:axis]), math.prod(node.shape[: axis + 1])) for axis in range(node.ndim)}
    return {
        axis: [at for at in range(starts[low], starts[high]) if source[at] != 1]
        for axis, (low, high) in spans.items()
        if node.size and low in starts and high in starts
    }


def _ranges(node: Node) -> dict[int, range]:
    ends, steps = ("stops", "steps") if node.op is shape.slice_ else ("ends", "strides")
    return dict(zip(node.params["axes"], map(range, node.params["starts"], node.params[ends], node.params[steps])))


class Demand:
    """With `contract`, a weighted sum over few directions stays a sum over a named axis, to become one direction."""

    def __init__(self, facts: Facts, contract: bool) -> None:
        self.facts, self.contract = facts, contract
        self.could_contract = False
        self._memo: dict[tuple[Any, ...], Any] = {}
        self._lazy: dict[Node, Any] = {}
        self._times_summed: Counter[Node] = Counter()

    def of(self, outputs: Sequence[Node]) -> list[Node]:
        return [recurse(self._pull(output, {}, {}), self._memo) for output in outputs]

    def lazy_axes(self, node: Node) -> LazyAxes:
        return fold([node], self._lazy, self._derive_lazy_axes)[0]

    def _derive_lazy_axes(self, node: Node, inner: list[LazyAxes]) -> Sequence[LazyAxes]:
        if not self.facts[node].reads_jets or node.op.multiple or node.op is JET:
            return [{}] * len(node.types)
        if node.op is shape.reshape:
            x, merged = node.inputs[0], _merged_from(node)
            factors = {axis: inner[0].get(axis, (Factor(DIRECTIONS, size),)) for axis, size in enumerate(x.shape)}
            lazy_parts = {axis: parts for axis, parts in merged.items() if inner[0].keys() & parts}
            return [{axis: sum((factors[at] for at in parts), ()) for axis, parts in lazy_parts.items()}]
        rule, found = axis_map(node), dict[Any, tuple[Factor, ...]]()
        for names, lazy in zip(rule.operands, inner) if rule else ():
            found |= {names[axis]: factors for axis, factors in lazy.items() if names[axis] is not None}
        lazy = {axis: found[name] for axis, name in enumerate(rule.result if rule else ()) if name in found}
        own: dict[int, str] = {}
        if node.op is UNBIND_AXIS:
            own = {node.params["axis"]: node.params["axis_name"].kind}
        elif node.op in _JOINS and node.shape[node.params["axis"]] <= len(node.inputs) * FEW_DIRECTIONS:
            own = {node.params["axis"]: _LISTED}
        elif node.op in _SLICES:
            own = {axis: DIRECTIONS for axis in node.params["axes"] if _not_rows(inner[0].get(axis, ()))}
        elif (listed := self._coordinates(node)) is not None and inner[0]:
            # Consecutive coordinates, as in H[arange(d), arange(d)], are a diagonal.
            consecutive = np.all(np.diff(listed, axis=0) == 1)
            own = {node.params["axis"]: DIRECTIONS} if consecutive or len(listed) <= FEW_DIRECTIONS else {}
        elif node.op is slicing.diagonal:
            pair = [inner[0][axis] for axis in (node.ndim - 1, node.ndim) if axis in inner[0]]
            lazy |= {node.ndim - 1: max(pair, key=_not_rows)} if pair else {}
        elif node.op in PRODUCTS and rule and any(_not_rows(found[name]) for name in found.keys() - set(rule.result)):
            # Each column of the other operand is a direction in the making.
            own = {axis: DIRECTIONS for axis in range(node.ndim) if axis not in lazy}
        lazy |= {axis: (Factor(kind, node.shape[axis]),) for axis, kind in own.items()}
        return [{axis: factors for axis, factors in lazy.items() if node.shape[axis] > 1}]

    def _coordinates(self, node: Node) -> np.ndarray | None:
        """The rows of coordinates that a gather reads, if they are a known list."""
        if node.op is not gathering.gather or node.params["batch"] or node.inputs[1].ndim != 2:
            return None
        return constant_value(node.inputs[1]) if self.facts.is_constant(node.inputs[1]) else None

    def _pull(self, node: Node, index: Index, fixed: Fixed) -> tuple[Any, ...]:
        """The call that gives the node at the places in `index`, whose axes stay with size 1, and those in `fixed`."""
        free = self.facts[node].axis_names
        needed = tuple(sorted((axis, place) for axis, place in index.items() if node.shape[axis] != 1))
        return self._steps, node, needed, tuple(sorted(pair for pair in fixed.items() if pair[0] in free))

    def _steps(self, node: Node, places: Any, pairs: Any) -> Steps[Any]:
        index, fixed, fact = dict(places), dict(pairs), self.facts[node]
        splittable = fact.reads_jets and not node.op.multiple and node.size
        if splittable and (pulled := (yield from self._through(node, index, fixed))):
            return pulled
        if index:
            return _entry((yield self._pull(node, {}, fixed)), index)
        if not fact.pending and not fixed:
            return node.results if node.op.multiple else node
        inputs = yield from each(self._pull(x, {}, fixed) for x in node.inputs)
        if node.op is PICK:
            return inputs[0][node.params["index"]]
        if node.op is BIND_AXIS and node.params["axis_name"] in fixed:
            place = fixed[node.params["axis_name"]]
            return build.reshape(named_axes.entry(inputs[0], {node.params["axis"]: place}), node.shape)
        if node.op is ONE_HOT:
            own = named_axes.places_of(node)
            moved = {axis: fixed.get(p.axis_name, p) if isinstance(p, AxisIndex) else p for axis, p in own.items()}
            return named_axes.one_hot(inputs[0], moved, node.shape)
        return node.rebuild(inputs) if node.op.multiple else node.rebuild(inputs)[0]

    def _through(self, node: Node, index: Index, fixed: Fixed) -> Steps[Node | None]:
        """Pull through a node that reads jets, or give `None` to have it built whole."""
        op, lazy = node.op, self.lazy_axes(node)
        if op is JET:
            whole = (yield self._pull(node, {}, fixed)) if index else None
            return whole and JET(_entry(whole.inputs[0], index), *whole.inputs[1:], **whole.params)
        for axis in _axes_to_lay_out(node, lazy):
            if axis not in index and node.shape[axis] != 1:
                return (yield from self._lay_out(node, axis, lazy[axis][0], index, fixed))
        result_shape = [1 if axis in index else size for axis, size in enumerate(node.shape)]
        if (source := self._source(node, index, fixed)) is not None:
            return build.reshape((yield self._pull(*source)), result_shape)
        rule = axis_map(node)
        if rule is None or op is UNBIND_AXIS or any(rule.result[axis] is None for axis in index):
            return None
        return (yield from self._in_step(node, rule, index, fixed))

    def _source(self, node: Node, index: Index, fixed: Fixed) -> Source | None:
        """If the entries wanted are just entries of one operand: that operand, and where they are in it."""
        op, x, axis = node.op, node.inputs[0], node.params.get("axis", 0)
        place = index.get(axis, 0 if node.shape[axis : axis + 1] == (1,) else None)
        removed = {at - (at > axis): where for at, where in index.items() if at != axis}
        if op is UNBIND_AXIS:
            axis_name = node.params["axis_name"]
            # One row of a large map is read from the whole, or a loop over rows would repeat the map's body.
            alone = axis_name.kind != ROWS or axis_name.size <= FEW_DIRECTIONS
            if isinstance(place, AxisIndex) or (isinstance(place, int) and alone):
                return x, removed, {**fixed, axis_name: place}
        elif op is BIND_AXIS and node.params["axis_name"] in fixed:
            shifted = {at + (at >= axis): where for at, where in index.items()}
            return x, {**shifted, axis: fixed[node.params["axis_name"]]}, fixed
        elif op is slicing.diagonal and axis in index:
            return x, {**index, axis + 1: index[axis]}, fixed
        elif isinstance(place, int | AxisIndex) and (listed := self._coordinates(node)) is not None:
            return _before_gather(node, listed, place, index, fixed)
        elif op is joining.stack.op and isinstance(place, int):
            return node.inputs[place], removed, fixed
        elif op in _JOINS and isinstance(place, int):
            for part in node.inputs:
                if place < part.shape[axis]:
                    return part, {**index, axis: place}, fixed
                place -= part.shape[axis]
        elif op in _SLICES or op is shape.reshape:
            moved = (_before_reshape if op is shape.reshape else _before_slice)(node, index)
            return None if moved is None else (x, moved, fixed)
        return None

    def _fresh(self, factor: Factor, taken: Iterable[Any]) -> AxisIndex:
        """An axis named by how many are in scope, so that equal sums become the same node."""
        flat = [part for place in taken for part in (place.places if isinstance(place, Digits) else [place])]
        used = {axis_name.key for axis_name in named_axes.names_in(flat)}
        key = next(key for key in zip(itertools.repeat("demand"), itertools.count()) if key not in used)
        return AxisIndex(AxisName(factor.kind, factor.size, key))

    def _lay_out(self, node: Node, axis: int, factor: Factor, index: Index, fixed: Fixed) -> Steps[Node]:
        """The whole of an axis, from its entries."""
        if _is_unrolled(factor):
            left = [f for at, factors in self.lazy_axes(node).items() if at not in index for f in factors]
            limits.foresee_entries(math.prod(f.size for f in left if f.kind == DIRECTIONS and _is_unrolled(f)))
            parts = yield from each(self._pull(node, {**index, axis: at}, fixed) for at in range(factor.size))
            return joining.concatenate.op(*parts, axis=axis)
        fresh = self._fresh(factor, [*index.values(), *fixed.values()])
        return named_axes.unbind_into((yield self._pull(node, {**index, axis: fresh}, fixed)), fresh.axis_name, axis)

    def _summed_lazy_axes(self, node: Node, rule: AxisMap, index: Index) -> dict[int, tuple[Factor, ...]]:
        """The names that the node sums over and that are worth taking apart."""
        if node.op is not reduction.reduce_sum and node.op not in PRODUCTS:
            return {}
        free = [name for axis, name in enumerate(rule.result) if axis not in index and node.shape[axis] != 1]
        found: dict[int, tuple[Factor, ...]] = {}
        for operand, names in zip(node.inputs, rule.operands):
            # With columns on the other side, it is a matrix product, and best left as one.
            if all(name in names for name in free):
                lazy = self.lazy_axes(operand)
                found |= {names[axis] or 0: lazy[axis] for axis in lazy if names[axis] not in rule.result}
        return found

    def _is_weighted(self, node: Node) -> bool:
        """Whether the node sums a product of which one factor alone has axes of directions."""
        product = node if node.op in PRODUCTS else node.inputs[0]
        directed = [any(f.kind != ROWS for fs in self.lazy_axes(x).values() for f in fs) for x in product.inputs]
        return (product.op is elementwise.mul or product.op in PRODUCTS) and sum(directed) == 1

    def _is_tensor_algebra(self, node: Node) -> bool:
        """Whether the node contracts two tensors of derivatives, in too many terms to take it apart."""
        product = node.inputs[0] if node.op is reduction.reduce_sum else node
        if node.op.pointwise or (product.op not in PRODUCTS and product.op is not elementwise.mul):
            return False
        rule = axis_map(product)
        assert rule is not None
        left, right = (
            {names[axis]: _unrolled_size(factors) for axis, factors in self.lazy_axes(x).items()}
            for x, names in zip(product.inputs, rule.operands)
        )
        return bool(left and right) and math.prod((left | right).values()) > _MOST_PRODUCTS

    def _in_step(self, node: Node, rule: AxisMap, index: Index, fixed: Fixed) -> Steps[Node | None]:
        summed = self._summed_lazy_axes(node, rule, index)
        if (not summed and not index) or self._is_tensor_algebra(node):
            return None
        factors = [factor for parts in summed.values() for factor in parts]
        optional = any(f.kind == DIRECTIONS and _is_unrolled(f) for f in factors) and self._is_weighted(node)
        self.could_contract |= optional
        choices: list[Sequence[Place]] = []
        named: list[AxisIndex] = []
        for factor in factors:
            if _is_unrolled(factor) and not (optional and self.contract and factor.kind == DIRECTIONS):
                choices.append(range(factor.size))
            else:
                named.append(self._fresh(factor, [*index.values(), *fixed.values(), *named]))
                choices.append(named[-1:])
        terms = []
        if summed and len(fixed) >= _DEEP_NEST:
            self._times_summed[node] += 1
            limits.check_summands(self._times_summed[node])
        for chosen in map(iter, itertools.product(*choices)):
            places: dict[Any, Any] = {rule.result[axis]: place for axis, place in index.items()}
            for name, parts in summed.items():
                digits = Digits(tuple(part.size for part in parts), tuple(next(chosen) for _ in parts))
                places[name] = digits if len(parts) > 1 else digits.places[0]
            indices = [{at: places[n] for at, n in enumerate(names) if n in places} for names in rule.operands]
            inputs = yield from each(self._pull(x, own, fixed) for x, own in zip(node.inputs, indices))
            terms.append(_narrowed(node, rule, inputs, index))
        total = build.add_all(terms)
        return total and named_axes.psum(total, named_axes.names_in(named))


def _not_rows(factors: Sequence[Factor]) -> bool:
    return bool(factors) and factors[0].kind != ROWS


def _axes_to_lay_out(node: Node, lazy: LazyAxes) -> list[int]:
    """The axes that are built entry by entry even when all of them is wanted."""
    if node.op is UNBIND_AXIS or (node.op is slicing.diagonal and len(lazy.get(node.params["axis"], ())) == 1):
        return [node.params["axis"]]
    if node.op in _SLICES:
        # Entries that cannot be found in the operand are read from the whole, which must then not be made of them.
        long = {axis: taken for axis, taken in _ranges(node).items() if len(taken) != 1}
        findable = all(axis in lazy and (long[axis].step == 1 or _is_unrolled(lazy[axis][0])) for axis in long)
        return list(long) if findable else []
    if node.op.pointwise or node.op is reduction.reduce_sum or node.op in PRODUCTS:
        # On one row of a named axis, terms that came from separate maps meet in one sum.
        return [axis for axis, factors in lazy.items() if [factor.kind for factor in factors] == [ROWS]]
    return []


def _is_unrolled(factor: Factor) -> bool:
    return factor.kind == _LISTED or (factor.kind == DIRECTIONS and factor.size <= FEW_DIRECTIONS)


def _unrolled_size(factors: Sequence[Factor]) -> int:
    return math.prod(factor.size for factor in factors if _is_unrolled(factor))


def _narrowed(node: Node, rule: AxisMap, inputs: list[Node], index: Index) -> Node:
    """The equation on narrowed operands. A sum of one term is spelled without the sum, for collapse to see through."""
    (result,) = resized(node, inputs, dict.fromkeys(index, 1))
    if rule.reducer != "sum" or (node.op is not reduction.reduce_sum and node.op not in PRODUCTS):
        return result
    factors = []
    for x, names in zip(inputs, rule.operands):
        long = [axis for axis, size in enumerate(x.shape) if size != 1]
        if any(names[axis] not in rule.result for axis in long):
            return result
        kept = [rule.result.index(names[axis]) for axis in long]
        squeezed = build.reshape(x, [x.shape[axis] for axis in long])
        in_order = squeezed.size == result.size and kept == sorted(kept)
        factor = build.reshape(x, result.shape) if in_order else build.broadcast_along(squeezed, result.shape, kept)
        factors.append(factor)
    return elementwise.mul(*factors) if len(factors) == 2 else factors[0]


def _before_gather(node: Node, listed: np.ndarray, place: Place, index: Index, fixed: Fixed) -> Source | None:
    if isinstance(place, AxisIndex) and np.any(np.diff(listed, axis=0) != 1):
        return None
    axis, first = node.params["axis"], listed[place.start if isinstance(place, AxisIndex) else place].tolist()
    moved = {at + (len(first) - 1) * (at > axis): where for at, where in index.items() if at != axis}
    for at, start in enumerate(first, axis):
        moved[at] = place._replace(start=start) if isinstance(place, AxisIndex) else start
    return node.inputs[0], moved, fixed


def _before_slice(node: Node, index: Index) -> Index | None:
    moved = dict(index)
    for axis, taken in _ranges(node).items():
        place = index.get(axis, 0 if len(taken) == 1 else None)
        if isinstance(place, int):
            moved[axis] = taken[place]
        elif isinstance(place, AxisIndex) and taken.step == 1:
            moved[axis] = AxisIndex(place.axis_name, place.start + taken.start)
        else:
            return None
    return moved


def _before_reshape(node: Node, index: Index) -> Index | None:
    source, merged, moved = node.inputs[0].shape, _merged_from(node), {}
    for axis, place in index.items():
        parts: list[Any] = merged.get(axis, [])
        sizes = tuple(source[at] for at in parts)
        if len(parts) == 1:
            moved[parts[0]] = place
        elif parts and isinstance(place, int):
            moved |= {at: place // math.prod(sizes[n + 1 :]) % sizes[n] for n, at in enumerate(parts)}
        elif isinstance(place, Digits) and place.sizes == sizes:
            moved |= dict(zip(parts, place.places))
        else:
            return None
    return moved
