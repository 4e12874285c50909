"""Importing a rule of JAX's late: when a derivative asks for it, in the middle of planning."""

from collections.abc import Callable, Sequence

import jax

from autodiff import planner
from autodiff.derivatives.custom import transposing
from autodiff.jax_import import effects
from autodiff.runtime.leaves import value_of
from autodiff.tracing.bodies import tracing_body
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import state
from prims.ir.effort import unmetered
from prims.ir.graph import Node
from prims.ir.program import Program
from prims.ir.types import ArrayType, is_key
from prims.primitives.constants import literal

OnTensors = Callable[[list[Tensor]], Sequence[Tensor]]


def trace_closed(line: str, types: Sequence[ArrayType], function: OnTensors) -> Program:
    """The program of a function that can be given no more operands, so the arrays that it reads become literals."""

    def as_literal(node: Node) -> Node:
        value = value_of(node)
        if value is None or isinstance(value, jax.core.Tracer) or is_key(node.dtype):
            raise NotImplementedError(
                f"from_jax: the rule at {line} closes over a traced value or a random key {node.type} that its "
                "function does not read. Make that value an argument of the function"
            )
        return literal(value)

    with state.replaced(traces={}), tracing_body(f"the rule at {line}") as trace, state.replaced(in_operator=True):
        body = trace.close(effects.tied(lambda: function([trace.input(type_) for type_ in types])))
    return Program.build(types, lambda *inputs: body.program.inline(*inputs, *map(as_literal, body.captured)))


def import_rule(line: str, types: Sequence[ArrayType], rule: OnTensors) -> Program:
    """The planned program of a rule. Any plan needs this work, so it counts against the budget of none."""
    with transposing(False), unmetered():
        return planner.plan(trace_closed(line, types, rule))
