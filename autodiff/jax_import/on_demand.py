"""Importing a rule of JAX's late: when a derivative asks for it, in the middle of planning."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial

import jax

from autodiff import planner
from autodiff.derivatives.custom import transposing
from autodiff.jax_import import effects
from autodiff.jax_import.jaxprs import trace
from autodiff.jax_import.translation import replay
from autodiff.runtime.leaves import value_of
from autodiff.tracing.bodies import trace_apart
from autodiff.tracing.tensor import Tensor
from prims.ir.effort import unmetered
from prims.ir.graph import Node
from prims.ir.options import setting
from prims.ir.program import Program
from prims.ir.types import ArrayType, is_key
from prims.primitives.constants import literal

OnTensors = Callable[[list[Tensor]], Sequence[Tensor]]
# Set in the body of a function with a rule. No derivative enters that, so the rules in it are not imported.
under_a_rule: ContextVar[bool] = ContextVar("under_a_rule", default=False)


def trace_closed(line: str, types: Sequence[ArrayType], function: OnTensors) -> Program:
    """The program of a function that can be given no more operands, so the arrays that it reads become literals."""

    def as_literal(node: Node) -> Node:
        value = value_of(node)
        if value is None or isinstance(value, jax.core.Tracer):
            raise NotImplementedError(
                f"from_jax: the rule at {line} closes over a traced value {node.type} that its function does not "
                "read. Make that value an argument of the function"
            )
        if not is_key(node.dtype):
            return literal(value)
        with jax.core.eval_context():
            bits = [Tensor(literal(jax.random.key_data(value)))]
        return replay(trace(partial(jax.random.wrap_key_data, impl=jax.random.key_impl(value)), bits), bits)[0]._node

    return trace_apart(f"the rule at {line}", types, lambda inputs: effects.tied(lambda: function(inputs)), as_literal)


def import_rule(line: str, fixed: Sequence[ArrayType], linear: Sequence[ArrayType], rule: OnTensors) -> Program:
    """The planned program of a rule. Any plan needs this work, so it counts against the budget of none."""
    with transposing(False), setting(under_a_rule, False), unmetered():
        return planner.plan(trace_closed(line, [*fixed, *linear], rule), len(linear))
