"""Check that a program is closed and well typed."""

from prims.ir.graph import INPUT, PICK
from prims.ir.operators import Primitive
from prims.ir.program import Program, bodies


def validate(program: Program, *, primitives_only: bool = False) -> None:
    """Raise `ValueError` or `TypeError` at the first equation that is wrong, in the program or a nested body."""
    if len(set(program.inputs)) != len(program.inputs) or any(node.op is not INPUT for node in program.inputs):
        raise ValueError("a program's inputs must be distinct placeholders")
    for node in program.nodes:
        if node.op is INPUT:
            raise ValueError(f"the program reads a placeholder of type {node.type} that is not among its inputs")
        if node.op is PICK:
            expected = node.inputs[0].types[node.params["index"] :][:1]
        elif any(operand.op.multiple for operand in node.inputs):
            raise ValueError(f"{node.op.name} reads an equation with several results, not one of its results")
        elif primitives_only and not isinstance(node.op, Primitive):
            raise ValueError(f"{node.op.name} is not a primitive")
        else:
            expected = node.op.result_types(node.inputs, node.params)
        if expected != node.types:
            raise TypeError(f"{node!r} should have the types {', '.join(map(str, expected))}")
        for body in bodies(node.params):
            validate(body, primitives_only=primitives_only)
