"""Lowering: emit a program's equations as `jax.lax` calls, for XLA to compile."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import jax.numpy as jnp
from jax import lax

from prims.ir.graph import PICK, Node
from prims.ir.operators import Composite, Primitive
from prims.ir.program import Program
from prims.ir.types import is_float
from prims.primitives.elementwise import eq
from prims.primitives.shape import broadcast, reshape


def emit_equation(node: Node, operands: list[Any]) -> Sequence[Any]:
    if isinstance(node.op, Composite):
        return node.op.body([x.type for x in node.inputs], node.params).fold(operands, emit_equation)
    if not isinstance(node.op, Primitive):
        raise TypeError(f"{node.op.name} cannot be lowered before it is planned")
    results = node.op.lower(*operands, **node.params)
    return results if node.op.multiple else [results]


Emitter = Callable[[Node, list[Any]], Sequence[Any]]
_emitter: ContextVar[Emitter] = ContextVar("emitter", default=emit_equation)


def _compared_with_own_extreme(program: Program) -> set[Node]:
    """Each x in `x == max(x)`. XLA must store it: computed again in each reader, its last bit could differ."""
    found = set()
    for node in program.nodes:
        if node.op is eq and is_float(node.inputs[0].dtype):
            for x, other in (node.inputs, node.inputs[::-1]):
                while other.op is broadcast or other.op is reshape or other.op is PICK:
                    other = other.inputs[0]
                if x in other.inputs and not other.op.pointwise:
                    found.add(x)
    return found


def _computed_once(x: Any) -> Any:
    """XLA repeats no division, and cannot tell that this one is by 1. jaxlib 0.10.2 would fuse through a barrier."""
    return lax.div(x, lax.select(x != x, lax.full_like(x, 2), lax.full_like(x, 1)))


def emit(program: Program, arguments: Sequence[Any], emitter: Emitter | None = None) -> list[Any]:
    """Run the program on JAX values, within whatever JAX is tracing. An `emitter` also holds in nested bodies."""
    emitter, tied = emitter or _emitter.get(), _compared_with_own_extreme(program)

    def visit(node: Node, operands: list[Any]) -> Sequence[Any]:
        results = emitter(node, operands)
        return [_computed_once(jnp.asarray(results[0]))] if node in tied else results

    token = _emitter.set(emitter)
    try:
        return [jnp.asarray(result) for result in program.fold(arguments, visit)]
    finally:
        _emitter.reset(token)
