"""A program goes in. A derivative that it computes both inside a gradient and beside it comes out of the gradient.

    in:  r(x) and grad(r)(x), where r holds a Laplacian
    out: value_and_grad(r)(x)

Two forward nests share their layers anyway. With this, the gradient may also go in reverse without a second Laplacian.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from autodiff.derivatives import requests
from autodiff.planner.inlining import FEW_DIRECTIONS
from prims.ir.graph import Node, copy_equation, fold, substitute, topological
from prims.ir.program import Program, with_bodies

# Each takes a pass over the program.
_MOST_GRADIENTS = 8


def _holds_request(node: Node) -> bool:
    return any(part.op in requests.DERIVATIVES for part in node.params["body"].walk())


def _is_candidate(node: Node) -> bool:
    if node.op is not requests.gradient:
        return False
    return sum(node.inputs[at].size for at in node.params["wrt"]) > FEW_DIRECTIONS and _holds_request(node)


def _has_candidates(program: Program) -> bool:
    asked = [node for node in program.nodes if node.op in requests.DERIVATIVES]
    return len(asked) > 1 and any(map(_is_candidate, asked))


def reuse_values(program: Program) -> Program:
    @cache
    def applies(body: Program) -> bool:
        inner = (node.params["body"] for node in body.nodes if "body" in node.params and "rule" not in node.params)
        return _has_candidates(body) or any(map(applies, inner))

    @cache
    def rewritten(body: Program) -> Program:
        def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
            return node.rebuild(inputs) if "rule" in node.params else with_bodies(node, inputs, rewritten)

        def build(*inputs: Node) -> list[Node]:
            outputs = body.fold(inputs, visit)
            for number in range(_MOST_GRADIENTS * _has_candidates(body)):
                if request := next(iter(list(filter(_is_candidate, topological(outputs)))[number:]), None):
                    outputs = _reusing(request, outputs)
            return outputs

        return Program.build(body.input_types, build) if applies(body) else body

    return rewritten(program)


def _reusing(request: Node, outputs: list[Node]) -> list[Node]:
    body = request.params["body"]
    # Equations are interned here, so the copy of one that the program also has outside is that very node.
    copies: dict[Node, Any] = dict(zip(body.inputs, request.inputs))
    fold(body.outputs, copies, copy_equation, body.nodes)
    after_requests: set[Node] = set()
    for node in body.nodes:
        if node.op in requests.DERIVATIVES or not after_requests.isdisjoint(node.inputs):
            after_requests.add(node)
    inside = {copies[node]: node for node in body.nodes if node in after_requests and not node.op.multiple}
    beside = topological(outputs, set(topological(request.inputs)), lambda node: node not in inside)
    read = [*outputs, *[x for node in beside for x in node.inputs]]
    shared = [x for x in dict.fromkeys(read) if x in inside and x not in topological(request.inputs)]
    # A whole Jacobian that left the request could no longer be read in part.
    if not shared or max(x.size for x in shared) > max(body.outputs[at].size for at in request.params["of"]):
        return outputs
    count, wider = len(body.outputs), Program(body.inputs, [*body.outputs, *[inside[x] for x in shared]])
    results = request.op.bind(request.inputs, {**request.params, "body": wider})
    old = [*request.results[:count], *shared, *request.results[count:]]
    return substitute(outputs, dict(zip(old, results)))
