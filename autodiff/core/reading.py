"""Reading a tensor's value from Python: for `if`, `float`, `print` and index checks."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from autodiff import planner
from autodiff.core import execution
from autodiff.core.errors import UnknownValueError
from autodiff.core.leaves import CAPTURED
from autodiff.core.tensor import ArrayLike, Tensor, as_node
from autodiff.core.tracing import VARIABLE, state
from autodiff.rules.kinds import passes_derivatives
from prims.interpreter import interpret, run_equation
from prims.ir.graph import INPUT, PICK, Node, fold, topological
from prims.ir.program import Program, bodies


def peek(node: Node) -> np.ndarray | None:
    """The node's value if it is known yet. The graph stays as it is."""
    values: dict[Node, Any] = state.peeked if state.traces and not state.in_rule else {}

    def visit(node: Node, operands: list[Any]) -> Sequence[Any]:
        if node.op is INPUT or node.op is CAPTURED:
            return [peek(node.known) if isinstance(node.known, Node) else _on_host(node.known)]
        if any(operand is None for operand in operands):
            return [None] * len(node.types)
        if not bodies(node.params):
            return run_equation(node, operands)
        equation = Program.build([x.type for x in node.inputs], lambda *inputs: node.rebuild(inputs))
        return interpret(planner.plan(equation), operands)

    return fold([node], values, visit)[0]  # type: ignore[no-any-return]


def _on_host(value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        value = value.to_concrete_value()
    return np.asarray(value) if value is not None and isinstance(value.dtype, np.dtype) else value


def known_value(value: ArrayLike) -> np.ndarray | None:
    """The value of an index or a bound, or `None` if it is traced."""
    return peek(as_node(value))


def _differentiated_by(node: Node) -> str | None:
    """The transform whose derivative would be lost if the node were replaced by its value."""
    pending = [node]
    while pending:
        for reached in topological([pending.pop()], enter=lambda x: x.op is PICK or passes_derivatives(x)):
            if isinstance(reached.known, jax.core.Tracer):
                return "a JAX transform"
            if reached.op is INPUT and reached.level in state.traces:
                if state.traces[reached.level].differentiates:
                    return state.traces[reached.level].transform
                pending += [reached.known] if reached.known is not None else []
    return None


def read(tensor: Tensor, action: str, *, detaches: bool) -> np.ndarray:
    node = as_node(tensor)
    if not state.traces and not state.in_operator:
        return np.asarray(execution.evaluate([node])[0])
    value = peek(node)
    if value is None:
        unknown = [x.level for x in topological([node]) if x.op is INPUT and x.known is None]
        under = state.traces[max(unknown)].transform if unknown and max(unknown) in state.traces else "jit or vmap"
        raise UnknownValueError(
            f"{action} needs the value of a tensor {node.type}, which is not known under {under}. Use xp.where or "
            "ad.cond to choose between values, and static_argnums for an argument that sets shapes or control flow"
        )
    if detaches and (transform := _differentiated_by(node)):
        raise UnknownValueError(
            f"{action} would lose the derivative that {transform} is taking of a tensor {node.type}. Compute with "
            "autodiff.numpy, or apply ad.stop_gradient first if a constant is meant"
        )
    return value


def value_to_show(tensor: Tensor) -> np.ndarray | None:
    node = tensor._node
    if state.traces or state.in_operator:
        return peek(node)
    return None if node.level > VARIABLE else _on_host(execution.evaluate([node])[0])
