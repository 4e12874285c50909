"""Print a program the way JAX prints a jaxpr."""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from prims.ir.graph import PICK, Node

if TYPE_CHECKING:
    from prims.ir.program import Program


def format_program(program: Program) -> str:
    letters = (itertools.product(string.ascii_lowercase, repeat=length) for length in itertools.count(1))
    return _format(program, map("".join, itertools.chain.from_iterable(letters)), "")


def _format(program: Program, fresh: Iterator[str], indent: str) -> str:
    names: dict[Node, list[str]] = {}

    def define(node: Node) -> str:
        names[node] = [next(fresh) for _ in node.types]
        return " ".join(f"{name}:{type_}" for name, type_ in zip(names[node], node.types))

    lines = [f"{{ lambda ; {' '.join(map(define, program.inputs))}. let"]
    for node in program.nodes:
        if node.op is PICK:
            names[node] = [names[node.inputs[0]][node.params["index"]]]
        elif node.op.name == "constant" and not node.shape:
            names[node] = [f"{node.params['value']}:{node.type}"]
        else:
            results = define(node)
            params = " ".join(f"{key}={_param(value, fresh, indent + '    ')}" for key, value in node.params.items())
            operands = "".join(f" {names[operand][0]}" for operand in node.inputs)
            lines.append(f"{indent}    {results} = {node.op.name}{f'[{params}]' if params else ''}{operands}")
    outputs = ", ".join(names[output][0] for output in program.outputs)
    lines.append(f"{indent}  in ({outputs}{',' * (len(program.outputs) == 1)}) }}")
    return "\n".join(lines)


def _param(value: Any, fresh: Iterator[str], indent: str) -> str:
    if type(value) is tuple:
        return f"({', '.join(_param(item, fresh, indent) for item in value)}{',' * (len(value) == 1)})"
    return _format(value, fresh, indent) if hasattr(value, "outputs") else str(value)
