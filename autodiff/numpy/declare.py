"""Declaring an operator together with its derivative. Both are written on tensors."""

from collections.abc import Callable
from typing import Any

from autodiff.derivatives import kinds
from autodiff.derivatives.rule import NONE, Rule, register_rule
from autodiff.tracing.operators import on_nodes
from prims.ir.operators import Composite, composite

OnTensors = Callable[..., Any]


class Pointwise(kinds.Pointwise):
    def __init__(self, *partials: OnTensors, varies_like: OnTensors | None = None, **traits: Any) -> None:
        super().__init__(*map(on_nodes, partials), varies_like=varies_like and on_nodes(varies_like), **traits)


class General(kinds.General):
    def __init__(self, jvp: OnTensors, steep: bool = True) -> None:
        super().__init__(on_nodes(jvp), steep)


def pointwise(name: str, value: OnTensors, rule: Rule) -> Composite:
    """A named equation on operands of one type, which is the result's too."""
    op = Composite(name, lambda first, *_, **__: first, pointwise=True, decompose=on_nodes(value))
    register_rule(op, rule)
    return op


def named(name: str, value: OnTensors, rule: Rule, **traits: Any) -> Composite:
    """Any other named equation."""
    if rule is not NONE and not traits.keys() & {"axes", "batch", "pointwise"}:
        raise TypeError(f"{name} has a derivative, so it needs `axes` or `batch`, or vmap would drop its rule")
    op = composite(name, on_nodes(value), **traits)
    register_rule(op, rule)
    return op
