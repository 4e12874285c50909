"""Lowering: emit a program's equations as `jax.lax` calls, for XLA to compile."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import jax.numpy as jnp

from prims.ir.graph import Node
from prims.ir.operators import Composite, Primitive, decomposition
from prims.ir.options import setting
from prims.ir.program import Program
from prims.ir.recomputing import computed_once, meeting_own_entries


def emit_equation(node: Node, operands: list[Any]) -> Sequence[Any]:
    if isinstance(node.op, Composite):
        return decomposition(node).fold(operands, emit_equation)
    if not isinstance(node.op, Primitive):
        raise TypeError(f"{node.op.name} cannot be lowered before it is planned")
    results = node.op.lower(*operands, **node.params)
    return results if node.op.multiple else [results]


Emitter = Callable[[Node, list[Any]], Sequence[Any]]
_emitter: ContextVar[Emitter] = ContextVar("emitter", default=emit_equation)


def emit(program: Program, arguments: Sequence[Any], emitter: Emitter | None = None) -> list[Any]:
    """Run the program on JAX values, within whatever JAX is tracing. An `emitter` also holds in nested bodies."""
    emitter, tied = emitter or _emitter.get(), meeting_own_entries(program)

    def visit(node: Node, operands: list[Any]) -> Sequence[Any]:
        results = emitter(node, operands)
        return [computed_once(jnp.asarray(results[0]))] if node in tied else results

    with setting(_emitter, emitter):
        return [jnp.asarray(result) for result in program.fold(arguments, visit)]
