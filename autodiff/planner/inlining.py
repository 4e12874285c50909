"""A program goes in, and one graph without requests comes out. Forward ones become jets, and maps named axes.

    in:  jvp(sin, (x,), (v,))
    out: y = sin(tag(x)) and jet(y; v)

The body of a request that goes in reverse is planned on its own, and that plan is reversed.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from autodiff.derivatives import requests
from autodiff.derivatives.complex_numbers import from_both_axes
from autodiff.derivatives.forward import push_forward
from autodiff.derivatives.support import has_steep_part, support
from autodiff.planner import limits, one_hot, rows
from autodiff.planner.jets import OPAQUE_TAG, TAG, Direction, Facts
from autodiff.planner.named_axes import BIND_AXIS, DIRECTIONS, ROWS, UNBIND_AXIS, AxisIndex, AxisName, unbind_into, unit
from autodiff.planner.nesting import differentiate
from autodiff.planner.request_analysis import RequestAnalysis, specialized, with_known_inputs
from autodiff.planner.shortcuts import without_shortcuts
from prims.ir.axes import MIXED
from prims.ir.graph import Node, Params
from prims.ir.program import Program, with_bodies
from prims.ir.types import ArrayType, is_complex, without
from prims.primitives import build, elementwise

# (targets, a direction) -> the tangent of each target
Push = Callable[[Sequence[Node], Direction], list[Node]]
# Nodes, each with a constant factor.
Terms = list[tuple[Node, float]]
# Up to this many directions are separate values; more are one batch.
FEW_DIRECTIONS = 4
# With more arguments of several entries per row than this, as with a network's weights, forward mode is not tried.
_MOST_WIDE_ARGUMENTS = 2
_MOST_ARGUMENTS = 12
# A loop that has no reverse mode is differentiated forward in up to this many inputs.
_MOST_PINNED_DIRECTIONS = 1024


@dataclass
class Decision:
    """How one request was carried out. `width` is its number of inputs per row."""

    request: Node
    forward: bool
    reason: str | None = None
    width: int | None = None
    rows: str | None = None
    depth: int = 0
    inner: Program | None = None


@dataclass
class Inlining:
    """`reversed_up_to` has, for an outermost request, the height up to which the requests of its nest go in reverse."""

    analysis: RequestAnalysis
    plan: Callable[..., Program]
    reversed_up_to: Mapping[Node, int]
    facts: Facts = field(default_factory=Facts)
    decisions: list[tuple[Node, Decision]] = field(default_factory=list)
    # The bodies of other equations, such as loops.
    nested: list[Program] = field(default_factory=list)
    _open_tags: list[set[Node]] = field(default_factory=list)
    _open_vmaps: int = 0
    _nest: Any = None
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def inline(self, program: Program, arguments: Sequence[Node]) -> list[Node]:
        return program.fold(arguments, self._visit)

    def _visit(self, node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node.op is requests.vmap:
            return self._vmap(node.params, inputs)
        if node.op in requests.DERIVATIVES:
            if not self._open_tags:
                self._nest = node
            return self._request(node, inputs)
        return with_bodies(node, inputs, partial(self._plan_nested, node, inputs))

    def _plan_nested(self, node: Node, inputs: list[Node], body: Program) -> Program:
        self.nested.append(with_known_inputs(node, inputs, body, self.facts))
        return self.plan(self.nested[-1])

    def _vmap(self, params: Params, inputs: list[Node]) -> list[Node]:
        # Named by depth, so that two maps over the same rows share their work.
        name = AxisName(ROWS, params["size"], ("inlining", self._open_vmaps))
        one_row = [BIND_AXIS(x, axis_name=name, axis=0) for x in inputs[: params["mapped"]]]
        self._open_vmaps += 1
        outputs = self.inline(params["body"], one_row + inputs[params["mapped"] :])
        self._open_vmaps -= 1
        return [UNBIND_AXIS(y, axis_name=name, axis=0) for y in outputs]

    def _request(self, node: Node, inputs: list[Node]) -> Sequence[Node]:
        decision, recorded = Decision(node, *self._mode(node), depth=len(self._open_tags)), len(self.decisions)
        self.decisions.append((self._nest, decision))
        if not self._open_tags and self._is_lone_and_wide(node):
            return self._pushed(node, inputs, decision)
        if decision.forward and (results := self._forward(node, inputs, decision)) is not None:
            return results
        del self.decisions[recorded + 1 :]
        decision.forward = False
        return self._reverse(node, inputs, decision)

    def _is_lone_and_wide(self, node: Node) -> bool:
        """A jvp from many arrays to many, as in an hvp in a model's weights. Each of its jets would list them all."""
        inner = self.analysis.requests_in(node.params["body"])
        return _is_wide_jvp(node) and len(node.params["of"]) > _MOST_ARGUMENTS and not any(map(_is_wide_jvp, inner))

    def _pushed(self, node: Node, inputs: list[Node], decision: Decision) -> list[Node]:
        """First-order rules, applied to the planned body."""
        arguments, tangents = requests.split_operands(node, inputs)
        body, arguments = self._planned_apart(node, arguments, decision)
        values, pushed = push_forward(body, arguments, [*tangents, *[None] * (len(arguments) - len(tangents))])
        return values + [build.or_zeros(pushed[at], values[at].type) for at in node.params["of"]]

    def _planned_apart(self, node: Node, arguments: list[Node], decision: Decision) -> tuple[Program, list[Node]]:
        """The plan of a request's body, and its arguments."""
        decision.inner, arguments = specialized(node.params["body"], arguments, len(node.params["wrt"]), self.facts)
        outer, self.analysis.orders_around = self.analysis.orders_around, self._orders_around() + 1
        try:
            return self.plan(decision.inner, to_reverse=not decision.forward), arguments
        finally:
            self.analysis.orders_around = outer

    def _mode(self, node: Node) -> tuple[bool, str | None]:
        """Whether the request goes forward, and the reason if there is no choice."""
        pins, wrt = self.analysis.pins(node), node.params["wrt"]
        if node.op is requests.derivative:
            return True, "jvp is always forward"
        if node.params["mode"] == requests.PINNED_REVERSE:
            return False, "vjp is always reverse"
        if requests.REVERSE in pins:
            return False, "a custom_vjp pins it to reverse"
        few = sum(node.inputs[at].size for at in wrt) <= _MOST_PINNED_DIRECTIONS
        if requests.FORWARD in pins and (few or node.params["mode"] == requests.FORWARD):
            return True, "a while_loop pins it to forward"
        if node in self.analysis.too_wide or (node.op is requests.gradient and len(wrt) > _MOST_ARGUMENTS):
            return False, _many_inputs(node)
        return self.analysis.height(node) > self.reversed_up_to.get(self._nest, 0), None

    def _tagged(self, node: Node, inputs: list[Node]) -> list[Node]:
        """The operands, with a tag on each argument, and an opaque one on whatever reads jets or finished tags."""
        depth, live, wrt = len(self._open_tags), set().union(*self._open_tags), set(node.params["wrt"])
        # The tangents of a jvp are never looked behind, so they stay as they are.
        count = len(node.params["body"].inputs) if node.op is requests.derivative else len(inputs)
        facts = [self.facts[x] for x in inputs[:count]]
        tagged = list(inputs)
        for at, (x, fact) in enumerate(zip(inputs, facts)):
            if fact.reads_jets or fact.ordered or not fact.tags <= live:
                tagged[at] = OPAQUE_TAG(x, depth=depth, slot=at if at in wrt else -1)
            elif at in wrt and not (x in live and sum(x in other.tags for other in facts) == 1):
                tagged[at] = TAG(x, depth=depth, slot=at)
        return tagged

    def _forward(self, node: Node, inputs: list[Node], decision: Decision) -> list[Node] | None:
        """The results as jets, or `None` if the request proves too wide."""
        tagged = self._tagged(node, inputs)
        arguments, extra = requests.split_operands(node, tagged)
        self._open_tags.append({x for x in tagged if x.op in (TAG, OPAQUE_TAG)})
        start = len(self.facts)
        values = self.inline(node.params["body"], arguments)
        self._open_tags.pop()
        sources, outputs = [arguments[at] for at in node.params["wrt"]], [values[at] for at in node.params["of"]]
        # Operands may read the tags of enclosing requests, which this one must not differentiate behind.
        operands = set(tagged).union(*[self.facts[x].tags for x in tagged[: len(arguments)]], *self._open_tags)

        def push(targets: Sequence[Node], direction: Direction) -> list[Node]:
            before = self._facts_known(targets) - start
            found = differentiate(targets, direction, operands, self.facts)
            tangents = list(map(build.or_zeros, found, [y.type for y in targets]))
            limits.foresee_growth(before, self._facts_known(tangents) - start, self._orders_around())
            return tangents

        if node.op is requests.derivative:
            return values + push(outputs, tuple(zip(sources, extra)))
        if node.op is requests.jacobian:
            decision.width = sum(x.size for x in sources)
            columns = [self._columns(x, outputs, push, node.params["mode"]) for x in sources]
            blocks = [column[at] for at in range(len(outputs)) for column in columns]
            return requests.jacobian_results(node, values, blocks)
        per_row = [self._per_row(x, outputs, extra, decision) for x in sources]
        widths = [math.prod(without(x.shape, tuple(axes))) for x, (axes, _) in zip(sources, per_row)]
        decision.width = sum(widths)
        if decision.reason is None and sum(width > 1 for width in widths) > _MOST_WIDE_ARGUMENTS:
            self.analysis.too_wide.add(node)
            decision.reason, decision.rows = _many_inputs(node), None
            return None
        return values + [self._gradient(x, *found, push) for x, found in zip(sources, per_row)]

    def _orders_around(self) -> int:
        return self.analysis.orders_around + len(self._open_tags)

    def _facts_known(self, nodes: Sequence[Node]) -> int:
        """How large the graph is, with these nodes in it."""
        for node in nodes:
            self.facts[node]
        return len(self.facts)

    def _basis(self, type_: ArrayType, skip: Sequence[int] = ()) -> tuple[Node, dict[int, AxisName]]:
        """A one-hot array, with a named axis for each axis that is not in `skip`."""
        long = [axis for axis, size in enumerate(type_.shape) if size != 1 and axis not in skip]
        names = {axis: AxisName(DIRECTIONS, type_.shape[axis], ("inlining", next(self._numbers))) for axis in long}
        return unit(type_, {axis: AxisIndex(name) for axis, name in names.items()}), names

    def _columns(self, x: Node, outputs: Sequence[Node], push: Push, mode: str) -> list[Node]:
        if not x.size:
            return [build.zeros(ArrayType(y.shape + x.shape, y.dtype)) for y in outputs]
        tangent, names = self._basis(x.type)
        pushed = _along(tangent, lambda t: push(outputs, ((x, t),)), both_axes=mode != requests.FORWARD)
        return [_unbound(build.reshape(t, t.shape + (1,) * x.ndim), names, t.ndim) for t in pushed]

    def _per_row(self, x: Node, ys: list[Node], cotangents: list[Node], decision: Decision) -> tuple[list[int], Terms]:
        """The axes of `x` that are proved to be rows, and terms with one entry per row whose gradients add up."""
        terms: Terms = []
        for y, cotangent in zip(ys, cotangents):
            factor = self.facts.number(cotangent)
            terms += [(elementwise.mul(cotangent, y), 1.0)] if factor is None else rows.summands(y, factor, self.facts)
        nodes, found = [y for y, _ in terms], {}
        for axis in (axis for axis, size in enumerate(x.shape) if size > 1):
            row_map = rows.RowMap({x: axis})
            if MIXED not in (places := [row_map[y] for y in nodes]):
                found[axis] = places
            elif axis == 0 and x.ndim > 1:
                decision.rows = f"its rows mix in {row_map.first_to_mix(nodes)}"
        if found:
            decision.rows = f"its {math.prod(x.shape[axis] for axis in found)} rows are proved independent"
        summed = []
        for at, (y, factor) in enumerate(terms):
            kept: list[Any] = [places[at] for places in found.values()]
            if None not in kept:
                lined_up = build.transpose(y, kept + [axis for axis in range(y.ndim) if axis not in kept])
                sizes = lined_up.shape[: len(kept)]
                alone = math.prod(sizes) == y.size
                total = build.reshape(lined_up, sizes) if alone else build.sum_over(lined_up, range(len(kept), y.ndim))
                summed.append((total, factor))
        return list(found), summed

    def _gradient(self, x: Node, row_axes: list[int], terms: Terms, push: Push) -> Node:
        if not x.size or not terms:
            return build.zeros(x.type)
        tangent, names = self._basis(x.type, row_axes)
        pushed = _along(tangent, lambda t: push([y for y, _ in terms], ((x, t),)), both_axes=True)
        slope = build.add_all(build.convert(build.scale(t, factor), x.dtype) for t, (_, factor) in zip(pushed, terms))
        assert slope is not None
        sizes = [size if axis in row_axes else 1 for axis, size in enumerate(x.shape)]
        return _unbound(build.reshape(slope, sizes), names, 0)

    def _reverse(self, node: Node, inputs: list[Node], decision: Decision) -> list[Node]:
        arguments, cotangents = requests.split_operands(node, inputs)
        (body, arguments), of = self._planned_apart(node, arguments, decision), node.params["of"]
        wanted = [at < len(node.params["wrt"]) for at in range(len(arguments))]

        def pulled(given: Sequence[int], cotangents: Sequence[Node], masked: bool = False) -> list[Node]:
            flags = tuple(at in given for at in range(len(body.outputs)))
            back = self.analysis.reversed(body, flags, tuple(wanted), masked)
            limits.foresee_growth(len(body.nodes), len(back.nodes), self._orders_around())
            return back.inline(*arguments, *cotangents)

        def rows_of(at: int, mask: list[Node], cotangent: Node) -> list[Node]:
            return pulled([at], [cotangent, *mask], bool(mask))[len(body.outputs) :]

        if node.op is requests.gradient:
            return pulled(of, cotangents)
        blocks = []
        for at in of:
            y = body.outputs[at]
            cotangent, names = self._basis(y.type)
            # Beside its one, a unit cotangent is zero even where it meets an infinite slope.
            mask = [support(cotangent)] if y.size > 1 and has_steep_part(body) else []
            pull = partial(rows_of, at, list(filter(None, mask)))
            for row in _along(cotangent, pull, both_axes=node.params["mode"] == requests.FORWARD):
                empty = build.zeros(ArrayType(y.shape + row.shape, row.dtype))
                blocks.append(_unbound(build.reshape(row, (1,) * y.ndim + row.shape), names, 0) if y.size else empty)
        return requests.jacobian_results(node, without_shortcuts(body).inline(*arguments), blocks)


def _along(basis: Node, linear: Callable[[Node], list[Node]], *, both_axes: bool) -> list[Node]:
    """A linear map of unit arrays. In the mode that it was not written in, a complex entry takes 1 and i."""
    if not (both_axes and is_complex(basis.dtype)):
        return linear(basis)
    turned = one_hot.multiply(build.full(basis.type, 1j), basis)
    return list(map(from_both_axes, linear(basis), linear(turned)))


def _is_wide_jvp(node: Node) -> bool:
    return node.op is requests.derivative and len(node.params["wrt"]) > _MOST_ARGUMENTS


def _unbound(x: Node, names: dict[int, AxisName], offset: int) -> Node:
    for axis, name in names.items():
        x = unbind_into(x, name, offset + axis)
    return x


def _many_inputs(node: Node) -> str:
    return f"it has {sum(node.inputs[at].size for at in node.params['wrt']):,} inputs"
