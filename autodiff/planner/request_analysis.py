"""A request goes in. What holds of it in every plan comes out: its height, and the modes that its rules insist on.

    in:  grad(grad(f)), where f has a while_loop
    out: the height 2, pinned to forward

The functions below write what is known of an equation's operands into its body.
"""

from collections.abc import Sequence
from functools import cache

from autodiff.derivatives import requests
from autodiff.derivatives.custom import Custom
from autodiff.derivatives.jet_rules import JetRule
from autodiff.derivatives.reverse import active_nodes
from autodiff.derivatives.rule import rule_of
from autodiff.planner.jets import Facts
from autodiff.planner.shortcuts import reversed_program
from prims.ir.graph import Node, copy_equation, fold
from prims.ir.program import Program, bodies
from prims.ir.types import has_tangent
from prims.primitives import elementwise as ew
from prims.primitives.build import full
from prims.primitives.control import cond
from prims.primitives.uniform import uniform_value


class RequestAnalysis:
    def __init__(self) -> None:
        self.too_wide: set[Node] = set()
        # The orders of derivative around the body that is being planned.
        self.orders_around = 0
        self.requests_in, self.height, self.pins = cache(self._requests_in), cache(self._height), cache(self._pins)
        self.reversed = cache(reversed_program)

    def _requests_in(self, program: Program) -> dict[Node, tuple[Node, ...]]:
        """The outermost requests for derivatives, under a `vmap` too, with the nodes that each is taken in."""
        found: dict[Node, tuple[Node, ...]] = {}
        for node in program.nodes:
            if node.op is requests.vmap:
                outer = dict(zip(node.params["body"].inputs, node.inputs))
                for request, sources in self.requests_in(node.params["body"]).items():
                    found[request] = tuple(outer.get(x, x) for x in sources)
            elif node.op in requests.DERIVATIVES:
                found[node] = tuple(node.inputs[at] for at in node.params["wrt"])
        return found

    def _height(self, request: Node) -> int:
        """1 for an innermost request, and one more for each level around it."""
        return 1 + max(map(self.height, self.requests_in(request.params["body"])), default=0)

    def _pins(self, request: Node) -> set[str]:
        """The modes that rules on the differentiated path insist on."""
        body = request.params["body"]
        active = active_nodes(body.nodes, [body.inputs[at] for at in request.params["wrt"]])
        return {pin for node in active for pin in self._pins_within(node)}

    def _pins_within(self, node: Node) -> set[str]:
        rule = rule_of(node.op)
        own = rule and rule.pins
        if own and isinstance(rule, Custom) and rule.acts_on_one_number(node):
            return set()
        # A user's rule stands in for the body and a transposed solver, which are never differentiated.
        params = {**node.params, "body": None, "transposed": None} if isinstance(rule, Custom) else node.params
        inner = {pin for body in bodies(params) for part in body.nodes for pin in self._pins_within(part)}
        return {own} if own else inner


def specialized(body: Program, arguments: Sequence[Node], separate: int, facts: Facts) -> tuple[Program, list[Node]]:
    """The body with its constant arguments written in and its repeated ones merged, and the arguments that remain.

    The first `separate` arguments stay inputs of their own.
    """
    rest = arguments[separate:]
    passed = list(dict.fromkeys(x for x in rest if not facts.is_constant(x)))

    def build(*inputs: Node) -> list[Node]:
        return body.inline(*inputs[:separate], *fold(rest, dict(zip(passed, inputs[separate:])), copy_equation))

    remaining = [*arguments[:separate], *passed]
    return Program.build([x.type for x in remaining], build), remaining


def captured(node: Node, operands: Sequence[Node], body: Program) -> dict[int, Node]:
    """The operands that a body of `node` gets as they are, by the positions of its inputs."""
    if node.op in requests.DERIVATIVES:
        return {at: x for at, x in enumerate(operands[: len(body.inputs)]) if at >= len(node.params["wrt"])}
    if node.op is requests.vmap:
        return dict(list(enumerate(operands))[node.params["mapped"] :])
    return dict(enumerate(_fixed_operands(node, operands)))


def with_known_zeros(node: Node, operands: Sequence[Node], body: Program) -> Program:
    """A body of `node` with its constant zeros written in, if it has a clamp. The rules must see what that leaves."""
    fixed = captured(node, operands, body)
    zeros = {at: uniform_value(x) for at, x in fixed.items() if has_tangent(x.dtype) and uniform_value(x) == 0}
    if not zeros or not any(part.op in (ew.select, ew.maximum, ew.minimum) for part in body.walk()):
        return body

    def write_in(*inputs: Node) -> list[Node]:
        return body.inline(*[full(x.type, zeros[at]) if at in zeros else x for at, x in enumerate(inputs)])

    return Program.build(body.input_types, write_in)


def _fixed_operands(node: Node, operands: Sequence[Node]) -> Sequence[Node]:
    """Those that every run of a loop's or a branch's body takes first."""
    if not isinstance(rule_of(node.op), JetRule):
        return []
    return operands[1:] if node.op is cond else operands[: node.params.get("consts")]


def with_known_inputs(node: Node, operands: Sequence[Node], body: Program, facts: Facts) -> Program:
    """A body of `node` that takes the same inputs, but reads constants directly and a repeated operand only once.

    Requests inside need that to see their unit directions and coefficients.
    """
    fixed = _fixed_operands(node, operands)
    if not fixed or not any(x.op in requests.DERIVATIVES for x in body.walk()):
        return with_known_zeros(node, operands, body)

    def build(*inputs: Node) -> list[Node]:
        first = {x: given for x, given in reversed(list(zip(fixed, inputs))) if not facts.is_constant(x)}
        return body.inline(*fold(fixed, first, copy_equation), *inputs[len(fixed) :])

    return Program.build(body.input_types, build)
