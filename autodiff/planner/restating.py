"""A program goes in. It comes out without the inner requests that change what the derivatives around them see.

    in:  grad(grad(f(x) ** 2)), where the rule of f gives the value round(x) and the slope 1
    out: grad(2 * round(x))

Once JAX has applied a custom rule, the value is the one that the rule computed, and the next derivative goes through
that. No other order of derivatives gives the same, so such a request is carried out as it was written.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from autodiff.derivatives import requests
from autodiff.derivatives.custom import CustomRule, with_values_of_rules
from autodiff.derivatives.reverse import active_nodes
from autodiff.planner.plain import carry_out
from prims.ir.graph import Node
from prims.ir.program import Program, bodies, with_bodies


def _restates(node: Node) -> bool:
    if isinstance(rule := node.params.get("rule"), CustomRule):
        return rule.restates
    return any(_restates(part) for body in bodies(node.params) for part in body.nodes)


def _applies_such_a_rule(request: Node, body: Program) -> bool:
    sources = [body.inputs[at] for at in request.params["wrt"]]
    return any(map(_restates, active_nodes(body.nodes, sources)))


def settle_restating_rules(program: Program, plan: Callable[[Program], Program]) -> Program:
    @cache
    def settled(body: Program, nested: bool) -> Program:
        def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
            if "rule" in node.params:
                return node.rebuild(inputs)
            is_request = node.op in requests.DERIVATIVES
            if nested and is_request and _applies_such_a_rule(node, inner := settled(node.params["body"], True)):
                params, types = {**node.params, "body": plan(inner)}, [x.type for x in inputs]
                # Reverse mode through a while_loop, which JAX lacks, is left to the planner.
                with suppress(ValueError):
                    derive = lambda: Program.build(types, lambda *xs: carry_out(node, xs, params))
                    return with_values_of_rules(derive).inline(*inputs)
            return with_bodies(node, inputs, lambda part: settled(part, nested or is_request))

        nests = any(node.op in requests.DERIVATIVES for node in body.walk())
        return body.rewrite(visit) if nests and any(map(_restates, body.nodes)) else body

    return settled(program, False) if any(map(_restates, program.nodes)) else program
