"""A program goes in, and comes out with the like terms of all its bodies merged, innermost first.

A request captures what does not vary in it, so the data of a hundred terms are a hundred operands. The merged body
takes them as one array, and the equations that compute them are then merged in the body around it.
"""

import functools
import operator
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from autodiff.derivatives import joining, requests
from autodiff.derivatives.gathering import gather, gather_grad
from autodiff.derivatives.rule import passes_derivatives
from autodiff.derivatives.slicing import strided_slice_grad
from autodiff.planner.like_terms.likeness import LEAST_ALIKE, MADE_OF_DERIVATIVES, Activity, can_merge
from autodiff.planner.like_terms.merging import Merged, merge_body
from autodiff.planner.like_terms.writes import write_once
from prims.ir.graph import Node, behind, copy_equation, fold
from prims.ir.operators import Composite
from prims.ir.program import Program, bodies, with_bodies
from prims.primitives import build, shape
from prims.primitives.constants import constant
from prims.primitives.control import cond, scan, while_

# Arrays need gathers where scalars need nothing, so a body is merged only if that saves this many equations.
_LEAST_SAVED = 24
# Over this many rows, gathers run several times as long as scalar code. Only a body that is huge accepts them.
_MANY_ROWS, _HUGE_BODY = 1024, 2000
_SPREADING = (shape.broadcast, shape.reshape, strided_slice_grad)


class _Scope(NamedTuple):
    """The bit of `Activity` for the next request, and how many rows the maps around a body have."""

    bit: Activity
    rows: int


def merge_like_terms(program: Program) -> Program:
    if not any(node.op in requests.DERIVATIVES for node in program.walk()):
        return program
    return _in_place(program, 0, _Scope(2 * MADE_OF_DERIVATIVES, 1))


def _differentiates(node: Node) -> bool:
    mapped = node.params["body"].nodes if node.op is requests.vmap else ()
    return node.op in requests.DERIVATIVES or any(map(_differentiates, mapped))


def _repeats_itself(body: Program) -> bool:
    counts = Counter(node.op for node in body.nodes if can_merge(node))
    inner = (part for node in body.nodes for part in bodies(node.params))
    return max(counts.values(), default=0) >= LEAST_ALIKE or any(map(_repeats_itself, inner))


def _in_place(body: Program, activity: Activity, scope: _Scope) -> Program:
    merged = _merged(body, [activity] * len(body.inputs), scope, {}, ()) if _repeats_itself(body) else None
    return merged.body if merged else body


def _merged(
    body: Program, given: Sequence[Activity], scope: _Scope, constants: dict[int, Node], captured: Sequence[int]
) -> Merged | None:
    """`None` if nothing in the body is worth merging. The inputs at some positions are `constants` or `captured`."""
    activity: dict[Node, Activity] = {}
    changed = False

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        nonlocal changed
        operands = [activity.get(x, 0) for x in inputs]
        results = _entered(node, inputs, operands, scope) if bodies(node.params) else None
        changed |= results is not None
        results = results or node.rebuild(inputs)
        reaching = functools.reduce(operator.or_, operands, MADE_OF_DERIVATIVES * _differentiates(node))
        passed = reaching if passes_derivatives(node) else reaching & MADE_OF_DERIVATIVES
        activity.update(dict.fromkeys(results, passed))
        return results

    def with_constants(*inputs: Node) -> list[Node]:
        copies = dict(zip(constants, fold(list(constants.values()), {}, copy_equation)))
        return body.inline(*[copies.get(at, x) for at, x in enumerate(inputs)])

    def entered(*inputs: Node) -> list[Node]:
        activity.update(zip(inputs, given))
        return written.fold(inputs, visit)

    interned = Program.build(body.input_types, with_constants)
    written = write_once(interned)
    ready = Program.build(body.input_types, entered)
    merged = merge_body(ready, activity, {ready.inputs[at] for at in captured})
    if _pays(interned, merged.body, scope):
        return merged
    return Merged(ready) if changed else None


def _pays(written: Program, merged: Program, scope: _Scope) -> bool:
    before, after = (sum(node.op in (gather, gather_grad) for node in body.nodes) for body in (written, merged))
    slower = scope.rows >= _MANY_ROWS and after > before and _bulk(written) < _HUGE_BODY
    return _bulk(merged) + _LEAST_SAVED <= _bulk(written) and not slower


def _bulk(body: Program) -> int:
    """An equation that joins many operands compiles as slowly as that many equations."""
    return sum(max(1, len(node.inputs) - 1) for node in body.nodes if node.inputs)


def _entered(node: Node, inputs: list[Node], activity: list[Activity], scope: _Scope) -> Sequence[Node] | None:
    """The equation with merged bodies, if any has changed. A call with a user's rule stays as it is."""
    if node.op is requests.vmap or node.op in requests.DERIVATIVES:
        return _request(node, inputs, activity, scope) if _repeats_itself(node.params["body"]) else None
    if node.op in (scan, while_, cond) or (isinstance(node.op, Composite) and node.params.keys() == {"body"}):
        reaching = functools.reduce(operator.or_, activity, 0) & ~MADE_OF_DERIVATIVES
        merged = {body: _in_place(body, reaching, scope) for body in bodies(node.params)}
        if any(new is not old for old, new in merged.items()):
            return with_bodies(node, inputs, merged.__getitem__)
    return None


def _request(node: Node, inputs: list[Node], activity: list[Activity], scope: _Scope) -> Sequence[Node] | None:
    arguments, extra = requests.split_operands(node, inputs)
    wrt = set(node.params.get("wrt", ()))
    own = max([node.params.get("mapped", 0), *[at + 1 for at in wrt]])
    captured = range(own, len(arguments))
    constants = {at: arguments[at] for at in captured if behind(arguments[at], *_SPREADING).op is constant}
    given = [outer & ~MADE_OF_DERIVATIVES | scope.bit if at in wrt else outer for at, outer in enumerate(activity)]
    inner = _Scope(2 * scope.bit, scope.rows * node.params.get("size", 1))
    if (merged := _merged(node.params["body"], given, inner, constants, captured)) is None:
        return None
    flat = lambda at: build.reshape(arguments[at], (arguments[at].size,))
    arguments = [*arguments, *[joining.concatenate.op(*map(flat, bundle), axis=0) for bundle in merged.bundles]]
    read = set(merged.body.outputs).union(*[y.inputs for y in merged.body.nodes])
    kept = [at for at, x in enumerate(merged.body.inputs) if at < own or x in read]
    body = Program([merged.body.inputs[at] for at in kept], merged.body.outputs)
    return node.op.bind([*[arguments[at] for at in kept], *extra], {**node.params, "body": body})
