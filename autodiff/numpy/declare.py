"""Declaring an operator together with its derivative."""

from collections.abc import Callable
from typing import Any

from autodiff.core.operators import on_nodes
from autodiff.rules.kinds import Rule, state_derivative
from prims.ir.operators import Composite, composite


def pointwise(name: str, value: Callable[..., Any], rule: Rule) -> Composite:
    """A named equation on operands of one type, which is the result's too. `value` is written on tensors."""
    op = Composite(name, lambda first, *_, **__: first, pointwise=True, decompose=on_nodes(value))
    state_derivative(op, rule)
    return op


def named(name: str, value: Callable[..., Any], rule: Rule, **traits: Any) -> Composite:
    """Any other named equation. Unless it has no derivative, give it `axes` or `batch`, or `vmap` drops its rule."""
    op = composite(name, on_nodes(value), **traits)
    state_derivative(op, rule)
    return op
