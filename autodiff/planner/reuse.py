"""A program goes in. A derivative that it computes both inside a gradient and beside it comes out of the gradient.

    in:  r(x) and grad(r)(x), where r holds a Laplacian
    out: value_and_grad(r)(x)

Two forward nests share their layers anyway. With this, the gradient may also go in reverse without a second Laplacian.
"""

from typing import Any

from autodiff.derivatives import requests
from autodiff.planner.descending import in_every_body
from autodiff.planner.inlining import FEW_DIRECTIONS
from prims.ir.graph import Node, copy_equation, fold, substitute, topological
from prims.ir.program import Program

# Each takes a pass over the program.
_MOST_GRADIENTS = 8


def _holds_request(node: Node) -> bool:
    return any(part.op in requests.DERIVATIVES for part in node.params["body"].walk())


def _is_candidate(node: Node) -> bool:
    if node.op is not requests.gradient:
        return False
    return sum(node.inputs[at].size for at in node.params["wrt"]) > FEW_DIRECTIONS and _holds_request(node)


def reuse_values(program: Program) -> Program:
    return in_every_body(program, _is_candidate, _reused)


def _reused(body: Program) -> Program:
    changes = []

    def build(*inputs: Node) -> list[Node]:
        outputs = body.inline(*inputs)
        for number in range(min(_MOST_GRADIENTS, sum(map(_is_candidate, body.nodes)))):
            for request in list(filter(_is_candidate, topological(outputs)))[number : number + 1]:
                changes.append(_reusing(request, outputs))
                outputs = changes[-1] or outputs
        return outputs

    several = sum(node.op in requests.DERIVATIVES for node in body.nodes) > 1
    result = Program.build(body.input_types, build) if several else body
    return result if any(changes) else body


def _reusing(request: Node, outputs: list[Node]) -> list[Node] | None:
    body = request.params["body"]
    # Equations are interned here, so the copy of one that the program also has outside is that very node.
    copies: dict[Node, Any] = dict(zip(body.inputs, request.inputs))
    fold(body.outputs, copies, copy_equation, body.nodes)
    after_requests: set[Node] = set()
    for node in body.nodes:
        if node.op in requests.DERIVATIVES or not after_requests.isdisjoint(node.inputs):
            after_requests.add(node)
    inside = {copies[node]: node for node in body.nodes if node in after_requests and not node.op.multiple}
    earlier = set(topological(request.inputs))
    beside = topological(outputs, earlier, lambda node: node not in inside)
    read = [*outputs, *[x for node in beside for x in node.inputs]]
    shared = [x for x in dict.fromkeys(read) if x in inside and x not in earlier]
    # A whole Jacobian that left the request could no longer be read in part.
    if not shared or max(x.size for x in shared) > max(body.outputs[at].size for at in request.params["of"]):
        return None
    count, wider = len(body.outputs), Program(body.inputs, [*body.outputs, *[inside[x] for x in shared]])
    results = request.op.bind(request.inputs, {**request.params, "body": wider})
    old = [*request.results[:count], *shared, *request.results[count:]]
    return substitute(outputs, dict(zip(old, results)))
