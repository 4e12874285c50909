"""A program and a change go in. It comes out with the change made in every body, or as the same object if none was.

in:  vmap(lambda x: x[i] - x[j]), for a change that needs to know i and j
out: that change, made on a body in which they are constants
"""

from collections.abc import Callable, Sequence
from functools import cache

from autodiff.planner.request_analysis import captured
from prims.ir.graph import Node, copy_equation, fold
from prims.ir.program import Program, bodies, with_bodies
from prims.ir.types import BOOL, is_integer


def in_every_body(program: Program, concerns: Callable[[Node], bool], change: Callable[[Program], Program]) -> Program:
    """Innermost first, where some equation `concerns` it. `change` gives the same object if it finds nothing to do."""
    holds = cache(lambda body: any(map(concerns, body.walk())))

    @cache
    def changed(body: Program) -> Program | None:
        inner: dict[tuple[Node, Program], Program] = {}
        # A user's rule stands in for the body of its equation.
        for node in (node for node in body.nodes if "rule" not in node.params):
            for part in filter(holds, bodies(node.params)):
                if new := changed(_with_known_indices(node, part)):
                    inner[node, part] = new
        visit = lambda node, inputs: with_bodies(node, inputs, lambda part: inner.get((node, part), part))
        result = body.rewrite(visit) if inner else body
        result = change(result) if any(map(concerns, result.nodes)) else result
        return None if result is body else result

    return (holds(program) and changed(program)) or program


def replacing(program: Program, instead: Callable[[Node], Sequence[Node] | None]) -> Program:
    """With other results for some equations, each of which is shown on its new operands."""
    found = []

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        results = node.rebuild(inputs)
        found.append(instead(results[0].inputs[0] if node.op.multiple else results[0]) if results else None)
        return found[-1] or results

    result = program.rewrite(visit)
    return result if any(found) else program


def _with_known_indices(node: Node, body: Program) -> Program:
    shared = captured(node, node.inputs, body)
    fixed = {at: x for at, x in shared.items() if not x.level and (is_integer(x.dtype) or x.dtype == BOOL)}

    def write_in(*inputs: Node) -> list[Node]:
        copies = dict(zip(fixed, fold(list(fixed.values()), {}, copy_equation)))
        return body.inline(*[copies.get(at, x) for at, x in enumerate(inputs)])

    return Program.build(body.input_types, write_in) if fixed else body
