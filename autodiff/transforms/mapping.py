"""`vmap`."""

from typing import Any

import jax
import numpy as np

from autodiff.derivatives import requests
from autodiff.tracing.errors import user_facing
from autodiff.tracing.operators import deliver
from autodiff.tracing.promotion import as_tensor, normal_axis
from autodiff.tracing.recording import Function, flatten, leaf_path, transformed
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import tracing
from prims.ir.graph import Node
from prims.ir.types import ArrayType
from prims.primitives import build


def _axis_per_leaf(what: str, axes: Any, tree: Any) -> list[int | None]:
    """Spread a pytree prefix of axes over the leaves of `tree`."""
    spread: list[int | None] = []
    try:
        jax.tree.map(
            lambda axis, part: spread.extend([axis] * len(jax.tree.leaves(part))),
            axes,
            tree,
            is_leaf=lambda x: x is None,
        )
    except ValueError:
        raise ValueError(
            f"vmap: {what} must be an integer, None, or a pytree prefix of the structure {jax.tree.structure(tree)}"
        ) from None
    return spread


def _checked_axis(what: str, axis: int, ndim: int) -> int:
    try:
        return normal_axis(axis, ndim)
    except ValueError as error:
        raise type(error)(f"vmap: {what}: {error}, or None to leave it unmapped") from None


def _common_size(mapped: dict[int, Node], axis_size: int | None, arguments: Any) -> int:
    sizes = {node.shape[0] for node in mapped.values()} | ({axis_size} if axis_size is not None else set())
    if len(sizes) == 1:
        return sizes.pop()
    if not sizes:
        raise ValueError("vmap: nothing is mapped; give one argument an axis in in_axes, or pass axis_size")
    listed = ", ".join(f"{_argument_name(arguments, at)} has {node.shape[0]}" for at, node in mapped.items())
    raise ValueError(f"vmap: the mapped axes differ in size: {listed}. Use None in in_axes for what all rows share")


def _argument_name(arguments: Any, position: int) -> str:
    path = leaf_path(arguments, position)
    return ("args" if path.startswith("[0]") else "kwargs") + path[3:]


@user_facing
def vmap(fun: Function, in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None) -> Function:
    """Map `fun` over an axis of its arguments. `in_axes` and `out_axes` are as in JAX; keywords map over axis 0."""
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    def mapped_function(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        axes = _axis_per_leaf(f"in_axes={in_axes}", in_axes, args) + [0] * len(jax.tree.leaves(kwargs))
        mapped, given = {}, {}
        for at, axis in enumerate(axes):
            if axis is not None:
                tensor = as_tensor(leaves[at])
                if not -tensor.ndim <= axis < tensor.ndim:
                    _checked_axis(f"{_argument_name((args, kwargs), at)} is {tensor._node.type}", axis, tensor.ndim)
                mapped[at], given[at] = build.move_axis(tensor._node, axis % tensor.ndim, 0), tensor
        size = _common_size(mapped, axis_size, (args, kwargs))
        with tracing("vmap") as trace:
            inputs = {at: trace.input(ArrayType(node.shape[1:], node.dtype)) for at, node in mapped.items()}
            trace.connect(inputs.values(), [x._node for x in given.values()], aliases=False)
            rows = [Tensor(inputs[at], given[at]._weak) if at in inputs else _shared(x) for at, x in enumerate(leaves)]
            row_args, row_kwargs = jax.tree.unflatten(structure, rows)
            result = fun(*row_args, **row_kwargs)
            outputs, output_tree = flatten("vmap", "the output", result)
            placements = _axis_per_leaf(f"out_axes={out_axes}", out_axes, result)
            for at, (y, axis) in enumerate(zip(outputs, placements)):
                if axis is None and y._node.level == trace.level:
                    raise ValueError(
                        f"vmap: the output{leaf_path(result, at)} varies by row, so its out_axes cannot be None"
                    )
            body, captured = trace.close(
                list(inputs.values()), [y._node for y, axis in zip(outputs, placements) if axis is not None]
            )
        stacked = iter(
            requests.vmap.bind([*mapped.values(), *captured], {"body": body, "mapped": len(mapped), "size": size})
        )
        placed = [
            y
            if axis is None
            else Tensor(build.move_axis(next(stacked), 0, _checked_axis("out_axes", axis, y.ndim + 1)), y._weak)
            for y, axis in zip(outputs, placements)
        ]
        return deliver(output_tree.unflatten(placed))

    return transformed(fun, "vmap", mapped_function)


def _shared(leaf: Any) -> Any:
    """An unmapped array becomes a tensor too, so that a mapped index can read it."""
    return as_tensor(leaf) if isinstance(leaf, np.ndarray | jax.Array) else leaf
