"""Running sums, products and extremes, differences and integration."""

import operator as python
from collections.abc import Callable
from typing import Any

from autodiff.numpy.arithmetic import maximum, minimum
from autodiff.numpy.creation import astype
from autodiff.numpy.joining import concatenate, pad, stack
from autodiff.numpy.log_domain import logaddexp
from autodiff.numpy.reductions import accumulator, neighbour_products, sum
from autodiff.numpy.reshaping import broadcast_to, flip, moveaxis, ravel, with_rank
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_float, as_inexact, as_node, as_tensor, normal_axis
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Node
from prims.ir.types import BOOL, is_float, replaced
from prims.primitives import build, reduction

__all__ = [
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "diff",
    "logcumsumexp",
    "trapezoid",
]


def _along(a: ArrayLike, axis: int | None, dtype: Any) -> tuple[Tensor, int]:
    x = with_rank(accumulator(ravel(a) if axis is None else a, dtype), 1)
    return x, normal_axis(axis or 0, x.ndim)


@operator
def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Array:
    """The running sum along `axis`, or along the flattened array."""
    x, axis = _along(a, axis, dtype)
    if x.dtype == BOOL or (is_float(x.dtype) and x.dtype.itemsize < 4):
        return astype(cumsum(x, axis, "float32"), x.dtype)
    return Tensor(reduction.cumsum(x._node, axis=axis))


def _running_product(x: Node, axis: int) -> Node:
    """A parallel prefix: the products that end at odd positions come from a problem of half the size."""
    size = x.shape[axis]
    if size < 2:
        return x
    odd = _running_product(neighbour_products(x, axis), axis)
    later = Tensor(build.slice_axis(odd, axis, 0, (size - 1) // 2)) * Tensor(build.slice_axis(x, axis, 2, size, 2))
    even = build.concatenate([build.slice_axis(x, axis, 0, 1), as_node(later)], axis)
    pairs = build.stack([even, build.pad_axis(odd, axis, 0, size % 2)], axis + 1)
    return build.slice_axis(build.reshape(pairs, replaced(x.shape, axis, size + size % 2)), axis, 0, size)


@operator
def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Array:
    """The running product along `axis`, or along the flattened array. No derivative divides by a factor."""
    x, axis = _along(a, axis, dtype)
    return Tensor(_running_product(x._node, axis))


def _prefixes(combine: Callable[..., Any], x: Any) -> Any:
    """A parallel prefix along the first axis. It pairs entries as JAX does, which matters at ties."""
    if (size := len(x)) < 2:
        return x
    odd = _prefixes(combine, combine(x[:-1:2], x[1::2]))
    even = concatenate([x[:1], combine(odd[: (size - 1) // 2], x[2::2])])
    pairs = stack([even[: len(odd)], odd], 1).reshape((2 * len(odd), *x.shape[1:]))
    return concatenate([pairs, even[-1:]]) if size % 2 else pairs


def _running(combine: Callable[..., Any], a: ArrayLike, axis: int | None, reverse: bool) -> Any:
    x = moveaxis(ravel(a) if axis is None else with_rank(a, 1), axis or 0, 0)
    return moveaxis(flip(_prefixes(combine, flip(x, 0)), 0) if reverse else _prefixes(combine, x), 0, axis or 0)


@operator
def cummax(operand: ArrayLike, axis: int | None = 0, reverse: bool = False) -> Array:
    """The running maximum along `axis`, or along the flattened array. Ties share the derivative as in JAX."""
    return _running(maximum, operand, axis, reverse)


@operator
def cummin(operand: ArrayLike, axis: int | None = 0, reverse: bool = False) -> Array:
    """The running minimum, with the conventions of `cummax`."""
    return _running(minimum, operand, axis, reverse)


@operator
def logcumsumexp(operand: ArrayLike, axis: int | None = 0, reverse: bool = False) -> Array:
    """`log(cumsum(exp(operand)))` without overflow. Entries of `-inf` add nothing, and get a zero derivative."""
    return _running(logaddexp, as_float(operand), axis, reverse)


def _only_axis(x: ArrayLike, axis: int | None) -> int:
    if axis is None and as_tensor(x).ndim > 1:
        raise ValueError("there are several axes; name one with axis=")
    return axis or 0


def _starting_from(initial: int, x: Tensor, axis: int) -> Array:
    axis = normal_axis(axis, x.ndim)
    return pad(x, [(int(at == axis), 0) for at in range(x.ndim)], constant_values=initial)


@operator
def cumulative_sum(x: ArrayLike, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Array:
    """`cumsum` as the array API has it: it never flattens, and with `include_initial` it starts from 0."""
    sums = cumsum(x, _only_axis(x, axis), dtype)
    return _starting_from(0, sums, axis or 0) if include_initial else sums


@operator
def cumulative_prod(
    x: ArrayLike, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """`cumprod` as the array API has it: it never flattens, and with `include_initial` it starts from 1."""
    products = cumprod(x, _only_axis(x, axis), dtype)
    return _starting_from(1, products, axis or 0) if include_initial else products


def _neighbours(x: Tensor, axis: int) -> tuple[Array, Array]:
    leading = (slice(None),) * normal_axis(axis, x.ndim)
    return x[(*leading, slice(-1))], x[(*leading, slice(1, None))]


@operator
def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike | None = None, append: ArrayLike | None = None
) -> Array:
    """The `n`-th differences of neighbours, after `prepend` and `append` are joined on. Booleans use `!=`."""
    x = as_tensor(a)
    if python.index(n) < 0:
        raise ValueError(f"the order {n} is negative; use cumsum to undo a difference")
    if not n:
        return x
    axis = normal_axis(axis, x.ndim)
    parts = [as_tensor(part) for part in (prepend, x, append) if part is not None]
    if len(parts) > 1:
        x = concatenate([part if part.ndim else broadcast_to(part, replaced(x.shape, axis, 1)) for part in parts], axis)
    for _ in range(n):
        earlier, later = _neighbours(x, axis)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


@operator
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    """The integral by the trapezoidal rule, over the points `x` or at the spacing `dx`."""
    heights = as_inexact(y)
    if x is not None:
        points = as_tensor(x)
        if points.ndim == 1:
            points = moveaxis(with_rank(points, heights.ndim), -1, axis)
        dx = diff(points, axis=axis)
    earlier, later = _neighbours(heights, axis)
    return sum(dx * (earlier + later), axis) / 2
