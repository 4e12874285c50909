"""Common higher derivatives by name. They are nests like any other: the planner gives them no special treatment."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from autodiff import numpy as xp
from autodiff.tracing.errors import user_facing
from autodiff.tracing.operators import deliver
from autodiff.tracing.promotion import as_tensor
from autodiff.tracing.recording import Argnums, Function, chosen_positions, flatten, transformed
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import tracing
from autodiff.transforms.differentiation import grad, hessian, record_jvp


def _at_once(name: str, build: Callable[[], Any]) -> Any:
    """Build several operations as one program, so that the planner sees them together."""
    with tracing(name):
        result = build()
    return deliver(result)


@user_facing
def hvp(f: Function, x: Any, v: Any) -> Any:
    """The Hessian of the scalar `f` at `x`, times `v`, without the Hessian. `x` and `v` are matching pytrees."""
    return deliver(record_jvp("hvp", grad(f), (x,), (v,))[1])


def _second_derivatives(name: str, f: Function, argnums: Argnums, args: Any, kwargs: Any) -> tuple[list[Any], Any]:
    """For each leaf of the chosen arguments, the outputs' second derivatives in each of its entries."""
    positions = chosen_positions(name, argnums, len(args))
    leaves, structure = flatten(name, "the arguments", tuple(args[at] for at in positions))

    def of_leaf(number: int, value: Tensor) -> Any:
        chosen = dict(zip(positions, structure.unflatten([*leaves[:number], value, *leaves[number + 1 :]])))
        return f(*[chosen.get(at, arg) for at, arg in enumerate(args)], **kwargs)

    def diagonal(rank: int, block: Tensor) -> Any:
        first = block.ndim - 2 * rank
        for remaining in range(rank, 0, -1):
            block = xp.diagonal(block, 0, first, first + remaining)
        return block

    return [jax.tree.map(partial(diagonal, x.ndim), hessian(partial(of_leaf, at))(x)) for at, x in enumerate(leaves)], (
        leaves,
        structure,
    )


@user_facing
def hessian_diagonal(f: Function, argnums: Argnums = 0) -> Function:
    """The second derivative of `f` in each entry of the argument. The result is laid out as a Jacobian is."""

    def build(args: Any, kwargs: Any) -> Any:
        diagonals, (_, structure) = _second_derivatives("hessian_diagonal", f, argnums, args, kwargs)
        return jax.tree.map(
            lambda *blocks: structure.unflatten(blocks)[slice(None) if isinstance(argnums, Sequence) else 0], *diagonals
        )

    return transformed(
        f, "hessian_diagonal", lambda *args, **kwargs: _at_once("hessian_diagonal", partial(build, args, kwargs))
    )


@user_facing
def laplacian(f: Function, argnums: Argnums = 0) -> Function:
    """The sum of the second derivatives of `f` in every entry of the arguments `argnums`, for each output."""

    def build(args: Any, kwargs: Any) -> Any:
        diagonals, (leaves, _) = _second_derivatives("laplacian", f, argnums, args, kwargs)

        def total(*blocks: Tensor) -> Any:
            sums = [xp.sum(block, tuple(range(block.ndim - x.ndim, block.ndim))) for block, x in zip(blocks, leaves)]
            return sum(sums[1:], sums[0])

        return jax.tree.map(total, *diagonals)

    return transformed(f, "laplacian", lambda *args, **kwargs: _at_once("laplacian", partial(build, args, kwargs)))


@user_facing
def derivative(f: Function, *axes: Any, argnums: Argnums = 0) -> Function:
    """A partial derivative: `derivative(f, 0, 0, 1)` is ∂³f/∂x₀²∂x₁.

    Each of `axes` is a coordinate: a position among the entries of the arguments `argnums`, flattened in order. For
    `f(t, x)` of two scalars, `derivative(f, 1, 1, argnums=(0, 1))` is ∂²f/∂x². A tuple indexes a single argument.
    """

    def along(inner: Function, axis: Any, *args: Any, **kwargs: Any) -> Any:
        positions = chosen_positions("derivative", argnums, len(args))
        leaves, structure = flatten("derivative", "the arguments", tuple(args[at] for at in positions))
        number, direction = _coordinate(leaves, axis)

        def of_leaf(value: Tensor) -> Any:
            chosen = dict(zip(positions, structure.unflatten([*leaves[:number], value, *leaves[number + 1 :]])))
            return inner(*[chosen.get(at, arg) for at, arg in enumerate(args)], **kwargs)

        return record_jvp("derivative", of_leaf, (leaves[number],), (direction,))[1]

    nested = f
    for axis in axes:
        nested = partial(along, nested, axis)
    return transformed(f, "derivative", lambda *args, **kwargs: _at_once("derivative", lambda: nested(*args, **kwargs)))


def _coordinate(leaves: Sequence[Tensor], axis: Any) -> tuple[int, Any]:
    """Which leaf holds a coordinate, and the unit direction within it."""
    if isinstance(axis, tuple) and len(leaves) == 1:
        axis = np.arange(leaves[0].size).reshape(leaves[0].shape)[axis]
    position, total = operator.index(axis), sum(leaf.size for leaf in leaves)
    if not -total <= position < total:
        raise IndexError(f"derivative: there is no coordinate {position}; the arguments have {total}, counted from 0")
    starts = np.cumsum([0, *[leaf.size for leaf in leaves]])
    number = int(np.searchsorted(starts, position % total, side="right")) - 1
    unit = np.arange(starts[number], starts[number + 1]) == position % total
    direction = unit.astype(leaves[number].dtype).reshape(leaves[number].shape)
    return number, as_tensor(direction) if direction.ndim else 1.0


@user_facing
def taylor(f: Function, x: Any, v: Any, order: int) -> list[Any]:
    """The derivatives of orders 0 to `order` of t ↦ f(x + t v) at t = 0, as a list. They are not divided by k!."""
    if operator.index(order) < 0:
        raise ValueError(f"taylor: the order is {order}; it must be 0 or more")

    def up_to(highest: int, point: Any) -> list[Any]:
        if not highest:
            return [f(point)]

        def last_and_all(y: Any) -> Any:
            lower = up_to(highest - 1, y)
            return lower[-1], lower

        _, tangent, lower = record_jvp("taylor", last_and_all, (point,), (v,), has_aux=True)
        return [*lower, tangent]

    return list(_at_once("taylor", lambda: up_to(order, jax.tree.map(as_tensor, x))))
