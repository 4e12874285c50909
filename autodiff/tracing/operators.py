"""The boundary between users and graphs: what makes a Python function an operator, and a rule."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

from autodiff.derivatives.requests import identity
from autodiff.runtime.execution import run
from autodiff.tracing.errors import hide_our_frames
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import count_operations, state
from prims.ir.graph import Node, next_serial
from prims.ir.types import ArrayType

F = TypeVar("F", bound=Callable[..., Any])


def deliver(tree: Any) -> Any:
    """Outside every transform, turn the tensors that depend on no variable into arrays."""
    if state.traces or state.in_operator:
        return tree
    leaves, structure = jax.tree.flatten(tree)
    ready = [at for at, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and not leaf._node.level]
    for at, array in zip(ready, run([leaves[at]._node for at in ready])):
        leaves[at] = array
    return jax.tree.unflatten(structure, leaves)


def operator(function: F) -> F:
    """Make a public operator of a function that builds tensors. Its errors gain its name and its operands' types."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if state.in_operator:
            return function(*args, **kwargs)
        count_operations(1)
        start = next_serial()
        try:
            with state.replaced(in_operator=True):
                result = function(*args, **kwargs)
            if isinstance(result, Tensor) and result._node.serial < start and function.__name__ != "asarray":
                # Even an operator that changes nothing gives a tensor that `gradients` tells from its operand.
                result = Tensor(identity(result._node), result._weak)
            return deliver(result)
        except Exception as error:
            message = f"{function.__name__}({_describe(args)}): {error}"
            error.args = (message,)
            if isinstance(error, np.exceptions.AxisError):
                error.__init__(message)  # type: ignore[misc]
            hide_our_frames(error)
            raise

    return cast(F, call)


def _describe(args: Any) -> str:
    arrays = [leaf for leaf in jax.tree.leaves(args) if isinstance(leaf, Tensor | np.ndarray | jax.Array)]
    return ", ".join([str(ArrayType(x.shape, x.dtype)) for x in arrays[:6]] + ["..."] * (len(arrays) > 6))


def on_nodes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a rule or a decomposition that is written on tensors take and return nodes, alone or in lists."""

    def wrapped(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [wrapped(item) for item in value]
        return Tensor(value) if isinstance(value, Node) else value

    def unwrapped(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [unwrapped(item) for item in value]
        return value._node if isinstance(value, Tensor) else value

    def call(*args: Any, **params: Any) -> Any:
        with state.replaced(in_operator=True, in_rule=True):
            return unwrapped(function(*map(wrapped, args), **params))

    return call
