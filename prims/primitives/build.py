"""Shorthands for building graphs of primitives. None of them looks at how its operands were made."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from prims.ir.graph import Node
from prims.ir.types import BOOL, INT32, ArrayType, Shape, is_complex, is_float
from prims.primitives import complex_numbers, elementwise, reduction, shape
from prims.primitives.constants import iota, literal


def full(type_: ArrayType, value: Any) -> Node:
    return broadcast(literal(value, type_.dtype), type_.shape, range(type_.ndim))


def zeros(type_: ArrayType) -> Node:
    return full(type_, 0)


def or_zeros(node: Node | None, type_: ArrayType) -> Node:
    """Fill in a symbolic zero."""
    return zeros(type_) if node is None else node


def broadcast(x: Node, target: Sequence[int], new_axes: Iterable[int]) -> Node:
    axes = tuple(sorted(new_axes))
    return shape.broadcast(x, shape=tuple(target), axes=axes) if axes else x


def broadcast_along(x: Node, target: Sequence[int], kept_axes: Sequence[int]) -> Node:
    """Axis i of `x` becomes axis `kept_axes[i]` of the result."""
    x = transpose(x, np.argsort(kept_axes).tolist())
    return broadcast(x, target, [axis for axis in range(len(target)) if axis not in kept_axes])


def broadcast_to(x: Node, target: Shape) -> Node:
    """Broadcast as NumPy does."""
    if x.shape == target:
        return x
    offset = len(target) - x.ndim
    kept = [axis for axis in range(offset, len(target)) if x.shape[axis - offset] == target[axis]]
    return broadcast_along(reshape(x, [target[axis] for axis in kept]), target, kept)


def with_batch(x: Node, batched: bool, size: int) -> Node:
    return x if batched else broadcast(x, (size, *x.shape), (0,))


def reshape(x: Node, target: Sequence[int]) -> Node:
    return x if x.shape == tuple(target) else shape.reshape(x, shape=tuple(target))


def transpose(x: Node, order: Sequence[int]) -> Node:
    return x if list(order) == list(range(x.ndim)) else shape.transpose(x, order=tuple(order))


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def slice_axis(x: Node, axis: int, start: int, stop: int, step: int = 1) -> Node:
    if (start, stop, step) == (0, x.shape[axis], 1):
        return x
    return shape.slice_(x, axes=(axis,), starts=(start,), stops=(stop,), steps=(step,))


def pad_axis(x: Node, axis: int, before: int, after: int, between: int = 0) -> Node:
    if not (before or after or between):
        return x
    return shape.pad(x, axes=(axis,), before=(before,), after=(after,), between=(between,))


def take_one(x: Node, axis: int, position: int) -> Node:
    return reshape(slice_axis(x, axis, position, position + 1), x.shape[:axis] + x.shape[axis + 1 :])


def new_axis(x: Node, axis: int) -> Node:
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    return parts[0] if len(parts) == 1 else shape.concatenate(*parts, axis=axis)


def stack(parts: Sequence[Node], axis: int) -> Node:
    return concatenate([new_axis(part, axis) for part in parts], axis)


def positions(target: Shape, axis: int) -> Node:
    """Each entry's position along `axis`."""
    return broadcast_along(iota(size=target[axis], dtype=INT32), target, (axis,))


def convert(x: Node, dtype: Any) -> Node:
    """A complex number becomes a real one by its real part, and is true unless both parts are zero."""
    if is_complex(x.dtype) and not is_complex(dtype):
        x = elementwise.ne(x, zeros(x.type)) if dtype == BOOL else complex_numbers.real(x)
    return x if x.dtype == dtype else elementwise.convert(x, dtype=dtype)


def real_part(x: Node) -> Node:
    return complex_numbers.real(x) if is_complex(x.dtype) else x


def conjugate(x: Node) -> Node:
    return complex_numbers.conj(x) if is_complex(x.dtype) else x


def on_parts(change: Callable[[Node], Node], z: Node) -> Node:
    """The complex number with each of its parts changed."""
    return complex_numbers.from_parts(change(complex_numbers.real(z)), change(complex_numbers.imag(z)))


def scale(x: Node, factor: float) -> Node:
    if factor in (1, -1):
        return x if factor == 1 else elementwise.neg(x)
    return elementwise.mul(full(x.type, factor), x)


def keep_where(condition: Node, x: Node) -> Node:
    return elementwise.select(condition, x, zeros(x.type))


def is_finite(x: Node) -> Node:
    if is_complex(x.dtype):
        return elementwise.and_(is_finite(complex_numbers.real(x)), is_finite(complex_numbers.imag(x)))
    return elementwise.lt(elementwise.abs_(x), full(x.type, np.inf))


def is_infinite(x: Node) -> Node:
    if is_complex(x.dtype):
        return elementwise.or_(is_infinite(complex_numbers.real(x)), is_infinite(complex_numbers.imag(x)))
    return elementwise.eq(elementwise.abs_(x), full(x.type, np.inf))


def plus_zero(x: Node) -> Node:
    """`x + 0`, which turns -0 into 0. XLA would drop the addition."""
    if is_complex(x.dtype):
        return on_parts(plus_zero, x)
    return elementwise.select(elementwise.eq(x, zeros(x.type)), zeros(x.type), x) if is_float(x.dtype) else x


def sum_over(x: Node, axes: Iterable[int]) -> Node:
    axes = tuple(sorted(axes))
    return reduction.reduce_sum(x, axes=axes) if axes else x


def add_all(terms: Iterable[Node | None]) -> Node | None:
    """The sum of the terms, where `None` is zero."""
    present = [term for term in terms if term is not None]
    return reduce(elementwise.add, present) if present else None
