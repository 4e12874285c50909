"""A plan with shortcuts goes in, and its reverse pass comes out. A shortcut is a value with its partial derivatives.

    in:  with_partials(y, z, c), with the cotangent g
    out: y, and c * g for z, however y was computed

The Taylor coefficients of y = f(z) change with those of z by a product with those of f'(z). Transposing that one
product is about a third of the work of reversing the recurrence that computed them.
"""

from collections.abc import Sequence

from autodiff.derivatives.custom import with_values_of_rules
from autodiff.derivatives.kinds import Pointwise
from autodiff.derivatives.reverse import vjp_program
from autodiff.derivatives.rule import register_rule
from autodiff.derivatives.support import KEEP_ZEROS
from prims.ir.graph import Node, Op
from prims.ir.program import Program

# (value, z₁, c₁, z₂, c₂, ...): the value, whose differential is Σ cᵢ dzᵢ.
WITH_PARTIALS = Op("with_partials", lambda value, *_: value, pointwise=True)


class _Given(Pointwise):
    def partial(self, node: Node, operand: int) -> Node | None:
        return node.inputs[operand + 1] if operand % 2 else None


register_rule(WITH_PARTIALS, _Given())
KEEP_ZEROS.add(WITH_PARTIALS)


def without_shortcuts(program: Program) -> Program:
    if not any(node.op is WITH_PARTIALS for node in program.nodes):
        return program
    return program.rewrite(lambda node, inputs: inputs[:1] if node.op is WITH_PARTIALS else node.rebuild(inputs))


def reversed_program(program: Program, given: Sequence[bool], wanted: Sequence[bool], masked: bool) -> Program:
    return without_shortcuts(with_values_of_rules(lambda: vjp_program(program, given, wanted, masked)))
