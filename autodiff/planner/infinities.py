"""A program goes in. It comes out with zero derivatives where a parameter only shifts or scales an infinite constant.

    in:  y = w * c, for the constant c = [1, inf]
    out: where(isinf(c) & isinf(y), stop_gradient(y), y)

The mask is followed from its source, since an infinity at a pole is no constant: `exp(log(w))` has the slope 1 at 0.
"""

import itertools
from collections.abc import Sequence
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from autodiff.derivatives import masks
from autodiff.derivatives.custom import Custom
from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.requests import unbounded
from autodiff.derivatives.rule import passes_derivatives, rule_of
from prims.ir.graph import Node, Op, placeholder, topological
from prims.ir.interpreter import run_equation
from prims.ir.program import Program, bodies, with_bodies
from prims.ir.types import ArrayType, DType, is_float
from prims.primitives import build, elementwise as ew
from prims.primitives.constants import constant
from prims.primitives.control import cond

Signs = frozenset[float]
_EITHER: Signs = frozenset([-np.inf, np.inf])
# Bounds and scores are often infinite, and these cost far more than the test. So any input that is scaled on its way
# to one of them is tested when the program runs.
_TAKE_INFINITIES = {"erf", "erfc", "log_ndtr", "log_softmax", "logaddexp", "logsumexp", "ndtr", "softmax"}


class Infinite(NamedTuple):
    mask: Node
    signs: Signs


def hold_infinities(program: Program, linear: int = 0) -> Program:
    """What reads the last `linear` inputs is left as it is: a test for infinities would not be linear in them."""
    reads_linear = set(program.inputs[len(program.inputs) - linear :])
    for node in program.nodes if linear else ():
        if not reads_linear.isdisjoint(node.inputs):
            reads_linear.add(node)

    @cache
    def has_source(body: Program) -> bool:
        inner = (part for node in body.nodes for part in bodies(node.params))
        return bool(any(map(_signs_of_source, body.nodes)) or _scaled_inputs(body) or any(map(has_source, inner)))

    @cache
    def held(body: Program, given: tuple[Signs, ...]) -> tuple[Program, list[Signs]]:
        """The body for inputs that may hold those infinities, and the ones that its outputs may hold."""
        if not any(given) and not has_source(body):
            return body, []
        found: dict[Node, Infinite] = {}

        def source(x: Node, signs: Signs) -> Node:
            if signs:
                found[x] = Infinite(build.is_infinite(x), signs)
            return x

        def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
            if node in reads_linear:
                return node.rebuild(inputs)
            if not bodies(node.params) or isinstance(rule_of(node.op), Custom):
                results = node.rebuild(inputs)
                if signs := _signs_of_source(node):
                    return [source(results[0], signs)]
                return results if found.keys().isdisjoint(inputs) else _follow(node, inputs, results, found)
            # What a derivative is taken in is no constant, whatever its value.
            wrt, operands = node.params.get("wrt", ()), enumerate(inputs[node.op is cond :])
            signs_in = tuple(found[x].signs if x in found and at not in wrt else frozenset() for at, x in operands)
            inner = {part: held(part, signs_in[: len(part.inputs)]) for part in bodies(node.params)}
            results = with_bodies(node, inputs, lambda part: inner[part][0])
            columns = itertools.zip_longest(results, *[signs for _, signs in inner.values()], fillvalue=frozenset())
            return [source(y, frozenset().union(*signs)) for y, *signs in columns]  # type: ignore[arg-type]

        def rewrite(*inputs: Node) -> list[Node]:
            scaled = _scaled_inputs(body)
            signs = [_EITHER if x in scaled else own for x, own in zip(body.inputs, given)]
            return body.fold(list(map(source, inputs, signs)), visit)

        changed = Program.build(body.input_types, rewrite)
        return changed, [found[y].signs if y in found else frozenset() for y in changed.outputs]

    return held(program, (frozenset(),) * len(program.inputs))[0]


def _signs_of_source(node: Node) -> Signs:
    if node.op is not constant or not is_float(node.dtype):
        return _EITHER if node.op is unbounded else frozenset()
    values = node.params["value"].array
    return frozenset(map(float, np.unique(values[np.isinf(values)])))


def _scaled_inputs(body: Program) -> set[Node]:
    """The inputs that are scaled by something that varies, and then read by an operator that takes infinities."""

    def before(nodes: Sequence[Node]) -> list[Node]:
        passed = (ew.mul, ew.div, ew.abs_)
        keeps = lambda node: is_float(node.dtype) and (node.op in passed or isinstance(rule_of(node.op), Linear))
        return topological(nodes, enter=keeps)

    read = [x for node in body.nodes if node.op.name in _TAKE_INFINITIES for x in node.inputs]
    products = [node for node in before(read) if node.op in (ew.mul, ew.div) and all(x.level for x in node.inputs)]
    factors = [x for node in products for x in (node.inputs if node.op is ew.mul else node.inputs[:1])]
    reached = {*factors, *[x for node in before(factors) for x in node.inputs]}
    return {x for x in reached.intersection(body.inputs) if is_float(x.dtype)} if reached else set()


def _follow(node: Node, inputs: list[Node], results: Sequence[Node], found: dict[Node, Infinite]) -> Sequence[Node]:
    """The results of an equation that reads infinite constants. Those that hold some too are added to `found`."""
    rule = rule_of(node.op)
    if not passes_derivatives(node) or not is_float(node.dtype) or not (node.op.pointwise or isinstance(rule, Linear)):
        return results
    each = tuple(found[x].signs if x in found else frozenset() for x in inputs)
    signs = frozenset().union(*each)
    if node.op.pointwise:
        signs = _signs_after(node.op, tuple(node.params.items()), tuple(x.dtype for x in inputs), each)
    if not signs:
        return results
    if isinstance(rule, Linear):
        moved = masks.through(node, inputs, [found[x].mask if x in found else None for x in inputs], otherwise=0)
        found.update({y: Infinite(mask, signs) for y, mask in zip(results, moved)})
        return results
    (y,) = results
    mask = ew.and_(reduce(ew.or_, [found[x].mask for x in inputs if x in found]), build.is_infinite(y))
    y = ew.select(masks.incidental(mask), ew.stop_gradient(y), y) if y.level else y
    found[y] = Infinite(mask, signs)
    return [y]


@lru_cache(maxsize=1024)
def _signs_after(op: Op, params: tuple[Any, ...], dtypes: tuple[DType, ...], each: tuple[Signs, ...]) -> Signs:
    """The infinities that a pointwise operator makes of those, found by trying them beside 1 and -1."""
    scalar = op(*[placeholder(ArrayType((), dtype)) for dtype in dtypes], **dict(params))
    choices = [[*signs, 1.0, -1.0] if is_float(dtype) else [0, 1] for signs, dtype in zip(each, dtypes)]
    tried = (operands for operands in itertools.product(*choices) if np.isinf(operands).any())
    return _EITHER & {float(run_equation(scalar, list(map(np.asarray, operands, dtypes)))[0]) for operands in tried}
