"""Forward mode, one order at a time, on programs without requests."""

from collections.abc import Sequence

from autodiff.derivatives.rule import INLINED, Tangents, passes_derivatives, required_rule
from autodiff.derivatives.support import as_variable, cleared
from prims.ir.graph import Node, copy_equation, fold
from prims.ir.operators import decomposition
from prims.ir.program import Program
from prims.ir.types import has_tangent
from prims.primitives import build
from prims.primitives.control import uncompress


def tangents_of(node: Node, tangents: Tangents, clear: bool = True) -> Tangents:
    """The tangent of each result of one equation. A caller that does not have them `clear` must do that itself."""
    if all(tangent is None for tangent in tangents) or not passes_derivatives(node):
        return [None] * len(node.types)
    rule = required_rule(node.op)
    if rule is INLINED:
        _, results = push_forward(decomposition(node), node.inputs, tangents)
    else:
        results = rule.tangents(node, tangents)
    if clear and rule.is_steep(node, [tangent is not None for tangent in tangents]):
        results = [tangent and cleared(tangent) for tangent in results]
    return [tangent if has_tangent(type_.dtype) else None for tangent, type_ in zip(results, node.types, strict=True)]


def push_forward(program: Program, arguments: Sequence[Node], tangents: Tangents) -> tuple[list[Node], Tangents]:
    """The program's outputs and their tangents, built in the graph of `arguments`."""

    def visit(node: Node, operands: list[tuple[Node, Node | None]]) -> Sequence[tuple[Node, Node | None]]:
        results = copy_equation(node, [value for value, _ in operands])
        equation = results[0].inputs[0] if node.op.multiple else results[0]
        if node.op.commutative and equation.inputs[0] is not operands[0][0]:
            # Interning gave back the same equation with its operands in the other order.
            operands = operands[::-1]
        return list(zip(results, tangents_of(equation, [tangent for _, tangent in operands])))

    given = [(as_variable(x) if tangent else x, tangent) for x, tangent in zip(arguments, tangents)]
    pairs = fold(program.outputs, dict(zip(program.inputs, given)), visit, program.nodes)
    return [value for value, _ in pairs], [tangent for _, tangent in pairs]


def jvp_program(
    program: Program, active: Sequence[bool], force: Sequence[bool] | None = None
) -> tuple[Program, list[bool]]:
    """(inputs, tangents of the `active` ones) -> (outputs, tangents of those that are active or are in `force`).

    Also returns which outputs have a tangent.
    """
    flags: list[bool] = []

    def derive(*inputs: Node) -> list[Node]:
        values, tangents = push_forward(program, inputs[: len(active)], uncompress(inputs[len(active) :], active))
        flags.extend(t is not None or forced for t, forced in zip(tangents, force or [False] * len(values)))
        return values + [build.or_zeros(t, y.type) for y, t, flag in zip(values, tangents, flags) if flag]

    types = program.input_types
    return Program.build([*types, *[type_ for type_, flag in zip(types, active) if flag]], derive), flags
