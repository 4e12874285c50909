"""Reading a tensor's value from Python: for `if`, `float`, `print` and index checks."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from autodiff import planner
from autodiff.derivatives.rule import passes_derivatives
from autodiff.runtime.leaves import CAPTURED
from autodiff.tracing import callers, history
from autodiff.tracing.errors import UnknownValueError
from autodiff.tracing.promotion import as_node
from autodiff.tracing.tensor import ArrayLike, Tensor
from autodiff.tracing.traces import VARIABLE, state, variables
from prims.ir.graph import INPUT, PICK, Node, fold, topological
from prims.ir.interpreter import if_harmless, interpret, only_looking, run_equation
from prims.ir.program import alone, bodies
from prims.ir.types import is_integer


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
        return interpret(planner.plan(alone(node)), operands)

    def is_pending(node: Node) -> bool:
        if node.known is not None and node.inputs:
            values[node] = _on_host(node.known)
        return node not in values

    with only_looking():
        return fold([node], values, visit, topological([node], values, is_pending))[0]  # type: ignore[no-any-return]


def _on_host(value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        value = value.to_concrete_value()
    return np.asarray(value) if value is not None and isinstance(value.dtype, np.dtype) else value


def known_value(value: ArrayLike) -> np.ndarray | None:
    """The value of an index or a bound, or `None` if it is traced."""
    return if_harmless(lambda: peek(as_node(value)))


def _differentiated_by(node: Node, *, by_variables: bool) -> str | None:
    """Whose derivative would be lost if the node were replaced by its value."""
    floor = max((trace.level for trace in state.traces.values() if trace.constant), default=0)

    def matters(x: Node) -> bool:
        # Behind a value that has been computed there is nothing but variables.
        settled = x.known is not None and bool(x.inputs) and not by_variables
        return x.level >= floor and not settled and (x.op is PICK or passes_derivatives(x))

    pending = [node]
    while pending:
        for reached in topological([pending.pop()], enter=matters):
            if isinstance(reached.known, jax.core.Tracer):
                return "a JAX transform"
            if reached.op is INPUT and reached.level in state.traces:
                if state.traces[reached.level].differentiates:
                    return state.traces[reached.level].transform
                pending += [reached.known] if reached.known is not None else []
            elif by_variables and (reached in variables or (reached.op is INPUT and reached.level == VARIABLE)):
                return "ad.gradients"
    return None


def _known(node: Node, action: str) -> np.ndarray:
    if not state.traces and not state.in_operator:
        return np.asarray(history.evaluate([node])[0])
    if (value := peek(node)) is not None:
        return value
    unknown = [x.level for x in topological([node]) if x.op is INPUT and x.known is None]
    under = state.traces[max(unknown)].transform if unknown and max(unknown) in state.traces else "jit or vmap"
    indexing = "xp.take(table, index, axis=0) to index a plain array, " if is_integer(node.dtype) else ""
    raise UnknownValueError(
        f"{action} needs the value of a tensor {node.type}, which is not known under {under}. Use xp.where or "
        f"ad.cond to choose between values, {indexing}and static_argnums for an argument that sets shapes or control "
        "flow"
    )


def read(tensor: Tensor, action: str, *, detaches: bool) -> np.ndarray:
    """The value. One that depends on a variable may be read, but not handed to what computes on with it."""
    node = as_node(tensor)
    use = (action if state.in_operator else callers.computes_on()) if detaches else None
    transform = _differentiated_by(node, by_variables=bool(use)) if detaches and (use or state.traces) else None
    value = _known(node, use or action)
    if transform:
        raise UnknownValueError(
            f"{use or action} would lose the derivative that {transform} takes of a tensor {node.type}. Compute with "
            "autodiff.numpy or ad.from_jax; if a constant is meant, first apply ad.stop_gradient"
            + ("" if state.traces else " or ad.evaluate")
        )
    return value


def value_to_show(tensor: Tensor) -> np.ndarray | None:
    node = tensor._node
    if state.traces or state.in_operator:
        return peek(node)
    return None if node.level > VARIABLE else _on_host(history.evaluate([node])[0])
