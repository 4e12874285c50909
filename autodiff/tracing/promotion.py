"""Python's values as tensors, and NumPy's forgiving conventions as the strict operands that primitives want."""

import operator
from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import numpy as np

from autodiff.tracing.arrays import (
    PYTHON_SCALARS,
    canonical_dtype,
    capture,
    capture_array,
    cast_on_host,
    require_plain,
    weak_example,
)
from autodiff.tracing.errors import EscapedTensorError
from autodiff.tracing.tensor import ArrayLike, Tensor
from autodiff.tracing.traces import VARIABLE, state
from prims.ir.graph import Node, Op
from prims.ir.operators import x64_enabled
from prims.ir.types import BOOL, DType, Shape, has_tangent, is_key, require_real
from prims.primitives import build
from prims.primitives.constants import literal

Axis = int | Sequence[int] | None


def as_tensor(value: ArrayLike) -> Tensor:
    if isinstance(value, Tensor):
        level = value._node.level
        if level > VARIABLE and level not in state.traces and not state.in_rule:
            raise EscapedTensorError(
                f"a tensor {value._node.type} is used outside the transform that made it, perhaps through a global "
                "or an attribute. Return it from the function instead, for instance with has_aux=True"
            )
        return value
    if type(value) in PYTHON_SCALARS:
        return Tensor(scalar(value, canonical_dtype(type(value))), weak=type(value) is not bool)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return Tensor(capture_array(value), getattr(value, "weak_type", False))
    if isinstance(value, list | tuple | range):
        return _from_nested(value)
    raise TypeError(f"expected an array or a number, got {type(value).__name__}")


def scalar(value: Any, dtype: DType) -> Node:
    return literal(cast_on_host(value, dtype))


def _from_nested(items: Any) -> Tensor:
    leaves = jax.tree.leaves(items)
    if any(isinstance(leaf, Tensor | jax.Array) for leaf in leaves):
        nodes, weak = promote(*items)
        if len({node.shape for node in nodes}) > 1:
            raise ValueError("the items of a list must have one shape to make an array")
        return Tensor(build.stack(nodes, 0), weak)
    for leaf in leaves:
        require_plain(leaf)
    array = np.asarray(items)
    if array.dtype.kind in "OUS":
        raise TypeError("expected a list of numbers that fit a machine type")
    return Tensor(capture(cast_on_host(array, canonical_dtype(array.dtype))))


def as_node(value: ArrayLike) -> Node:
    return as_tensor(value)._node


@cache
def _join(kinds: tuple[tuple[DType, bool], ...], floating: bool, _x64: bool, _strictness: str) -> tuple[DType, bool]:
    if len(set(kinds)) == 1 and is_key(kinds[0][0]) and not floating:
        return kinds[0]
    examples = [weak_example(dtype) if weak else dtype for dtype, weak in kinds]
    dtype, weak = jax.dtypes.result_type(*examples, return_weak_type_flag=True)
    if floating and not has_tangent(dtype):
        dtype = canonical_dtype(np.float64 if dtype.itemsize == 8 else np.float32)
    return dtype, weak


def promote(*values: ArrayLike, floating: bool = False, inexact: bool = False) -> tuple[list[Node], bool]:
    """The values in their common dtype by JAX's rules, and whether that is weak.

    With `floating` or `inexact`, integers become floats. `floating` also refuses complex numbers.
    """
    # A Python scalar is rounded once, to the dtype that it ends in.
    items = [value if type(value) in PYTHON_SCALARS else as_tensor(value) for value in values]
    kinds = [
        (item._node.dtype, item._weak) if isinstance(item, Tensor) else (np.dtype(type(item)), type(item) is not bool)
        for item in items
    ]
    dtype, weak = _join(tuple(kinds), floating or inexact, x64_enabled(), jax.numpy_dtype_promotion.value)
    if floating:
        require_real(dtype)
    return [build.convert(x._node, dtype) if isinstance(x, Tensor) else scalar(x, dtype) for x in items], weak


def as_float(value: ArrayLike) -> Tensor:
    (node,), weak = promote(value, floating=True)
    return Tensor(node, weak)


def as_inexact(value: ArrayLike) -> Tensor:
    """`as_float`, for an operator that is right for complex numbers too."""
    (node,), weak = promote(value, inexact=True)
    return Tensor(node, weak)


def common_shape(*shapes: Shape) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"the shapes {' and '.join(map(str, shapes))} do not broadcast. From the last axis on, sizes must be "
            "equal or 1; add an axis with x[:, None] or reshape"
        ) from None


def broadcast_all(nodes: Sequence[Node]) -> list[Node]:
    shape = common_shape(*[node.shape for node in nodes])
    return [build.broadcast_to(node, shape) for node in nodes]


def apply_pointwise(op: Op, *values: ArrayLike, floating: bool = False, **params: Any) -> Tensor:
    """Promote and broadcast the values, and apply a pointwise operator. Its type rule may refuse complex numbers."""
    nodes, weak = promote(*values, inexact=floating)
    result = op(*broadcast_all(nodes), **params)
    return Tensor(result, weak and result.dtype != BOOL)


def normal_axis(axis: int, ndim: int) -> int:
    position = operator.index(axis)
    if not -ndim <= position < ndim:
        choices = f"use an axis from {-ndim} to {ndim - 1}" if ndim else "a 0-D array has no axes"
        raise np.exceptions.AxisError(f"axis {position} is out of bounds for {ndim} dimensions; {choices}")
    return position % ndim


def int_tuple(values: Any) -> tuple[int, ...]:
    """One integer or several, each of them known."""
    several = isinstance(values, Sequence) or getattr(values, "ndim", 0) > 0
    return tuple(map(operator.index, values if several else [values]))


def normal_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    """Non-negative axes in the order given; `None` is all of them."""
    axes = tuple(range(ndim)) if axis is None else tuple(normal_axis(item, ndim) for item in int_tuple(axis))
    if len(set(axes)) != len(axes):
        raise ValueError(f"an axis is repeated in {axis}; name each once")
    return axes
