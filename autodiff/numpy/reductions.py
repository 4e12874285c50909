"""Sums, products and extremes over axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.creation import astype
from autodiff.numpy.declare import General
from autodiff.numpy.logic import where
from autodiff.numpy.reshaping import diagonal
from autodiff.tracing.arrays import canonical_dtype
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import Axis, as_inexact, as_node, as_tensor, normal_axes
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Node, Op
from prims.ir.types import ArrayType, has_tangent, is_float, replaced, without
from prims.primitives import build, reduction

__all__ = ["max", "mean", "min", "prod", "sum", "trace"]


def reduce_with(op: Callable[..., Node], x: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    """Apply an operator that takes ascending `axes` and removes them."""
    axes = tuple(sorted(normal_axes(axis, x.ndim)))
    node = op(x._node, axes=axes) if axes else x._node
    return Tensor(
        build.reshape(node, [1 if at in axes else size for at, size in enumerate(x.shape)]) if keepdims else node
    )


def accumulator(a: ArrayLike, dtype: Any) -> Tensor:
    """`a` in the dtype that it is summed in: as in NumPy, small integers and booleans are widened."""
    x = as_tensor(a)
    if dtype is None and not has_tangent(x.dtype):
        dtype = canonical_dtype(np.uint64 if x.dtype.kind == "u" else np.int64)
    return x if dtype is None else astype(x, dtype)


@operator
def sum(a: ArrayLike, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The sum over `axis`, or over everything."""
    x = accumulator(a, dtype)
    if is_float(x.dtype) and x.dtype.itemsize < 4:
        return astype(sum(x, axis, np.float32, keepdims=keepdims), x.dtype)
    return reduce_with(reduction.reduce_sum, x, axis, keepdims)


@operator
def mean(a: ArrayLike, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The average over `axis`. The mean of nothing is NaN."""
    x = as_inexact(a) if dtype is None else astype(a, dtype)
    count = math.prod(x.shape[at] for at in normal_axes(axis, x.ndim))
    return astype(sum(x, axis, np.float32 if x.dtype.itemsize < 4 else None, keepdims=keepdims) / count, x.dtype)


def reduce_nonempty(op: Callable[..., Node], a: ArrayLike, axis: Axis, keepdims: bool) -> Tensor:
    x = as_tensor(a)
    if any(x.shape[at] == 0 for at in normal_axes(axis, x.ndim)):
        raise ValueError("an empty axis has no extreme; check the size first")
    return reduce_with(op, x, axis, keepdims)


@operator
def max(a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The largest entry over `axis`. Tied entries share the derivative equally."""
    return reduce_nonempty(reduction.reduce_max, a, axis, keepdims)


@operator
def min(a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The smallest entry over `axis`. Tied entries share the derivative equally."""
    return reduce_nonempty(reduction.reduce_min, a, axis, keepdims)


def _shared_by_ties(op: Op) -> General:
    def jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor], *, axes: tuple[int, ...]) -> Any:
        (x,), (dx,) = operands, tangents
        tied = x == Tensor(build.broadcast(op(x._node, axes=axes), x.shape, axes))
        return sum(where(tied, dx, 0), axes) / sum(tied, axes, x.dtype)

    return General(jvp, steep=False)


for _op in (reduction.reduce_max, reduction.reduce_min):
    register_rule(_op, _shared_by_ties(_op))


@operator
def trace(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    """The sum of a diagonal."""
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@operator
def prod(a: ArrayLike, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The product over `axis`, as a tree of multiplications. No derivative divides, so zero factors are ordinary."""
    return reduce_with(_multiply_pairwise, accumulator(a, dtype), axis, keepdims)


def _multiply_pairwise(x: Node, *, axes: tuple[int, ...]) -> Node:
    for axis in reversed(axes):
        if not x.shape[axis]:
            x = build.full(ArrayType(replaced(x.shape, axis, 1), x.dtype), 1)
        while (size := x.shape[axis]) > 1:
            pairs = neighbour_products(x, axis)
            x = build.concatenate([pairs, build.slice_axis(x, axis, size - 1, size)], axis) if size % 2 else pairs
    return build.reshape(x, without(x.shape, axes))


def neighbour_products(x: Node, axis: int) -> Node:
    """Entry 0 times entry 1, entry 2 times entry 3, and so on. A last odd entry is left out."""
    stop = x.shape[axis] // 2 * 2
    return as_node(Tensor(build.slice_axis(x, axis, 0, stop, 2)) * Tensor(build.slice_axis(x, axis, 1, stop, 2)))
