"""Making and converting arrays."""

import operator as python
import warnings
from typing import Any

import jax
import numpy as np

from autodiff.derivatives.requests import identity as new_tensor
from autodiff.numpy.devices import placed
from autodiff.tracing.arrays import canonical_dtype, capture, cast_on_host, requested_dtype
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import (
    as_node,
    as_tensor,
    broadcast_all,
    common_shape,
    int_tuple,
    normal_axis,
    promote,
    scalar,
)
from autodiff.tracing.reading import read
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.types import BOOL, Shape, is_complex
from prims.primitives import build, elementwise

__all__ = [
    "arange",
    "array",
    "asarray",
    "astype",
    "copy",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "identity",
    "linspace",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]


def as_shape(shape: Any) -> Shape:
    sizes = int_tuple(shape)
    if min(sizes, default=0) < 0:
        raise ValueError(f"the shape {sizes} has a negative size")
    return sizes


@placed
@operator
def asarray(a: ArrayLike, dtype: Any = None, *, copy: bool | None = None, device: Any = None) -> Array:
    """`a` as an array. A tensor stays the same tensor, with its derivative, unless `copy` asks for a new one.

    With `copy=False`, anything but a tensor or a JAX array of that dtype is an error.
    """
    if copy:
        return Tensor(new_tensor((x := asarray(a, dtype))._node), x._weak)
    if copy is False and not (
        isinstance(a, Tensor | jax.Array) and (dtype is None or requested_dtype(dtype) == a.dtype)
    ):
        raise ValueError("this conversion cannot avoid a copy; leave out copy=False")
    if dtype is None:
        return as_tensor(a)
    wanted = requested_dtype(dtype)
    if type(a) in (bool, int, float) or (type(a) is complex and is_complex(wanted)):
        return Tensor(scalar(a, wanted))
    if isinstance(a, np.ndarray) and a.dtype.kind in "biuf":
        return Tensor(capture(cast_on_host(a, wanted)))
    return astype(a, wanted)


@placed
@operator
def array(object: ArrayLike, dtype: Any = None, *, copy: bool | None = True, device: Any = None) -> Array:
    """An array from a number, an array, or nested lists that may hold tensors."""
    return asarray(object, dtype, copy=False if copy is False else None)


def from_dlpack(x: Any, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array from another library's, through the DLPack protocol."""
    if isinstance(x, Tensor | jax.Array | np.ndarray):
        return asarray(x, device=device, copy=copy)
    return asarray(jax.numpy.from_dlpack(x, copy=copy), device=device)


@operator
def copy(a: ArrayLike) -> Array:
    """The same values as a new tensor."""
    return as_tensor(a)


@placed
@operator
def astype(x: ArrayLike, dtype: Any, *, copy: bool = True, device: Any = None) -> Array:
    """`x` in another dtype. A result that is neither float nor complex has no derivative."""
    node, wanted = as_node(x), requested_dtype(dtype)
    if is_complex(node.dtype) and not is_complex(wanted) and wanted != BOOL:
        message = (
            f"converting {node.dtype} to {wanted} discards the imaginary part; if that is meant, take xp.real first"
        )
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=4)
    return Tensor(build.convert(node, wanted))


@placed
@operator
def full(shape: Any, fill_value: ArrayLike, dtype: Any = None, *, device: Any = None) -> Array:
    """An array of `shape` filled with `fill_value`."""
    fill, sizes = asarray(fill_value, dtype), as_shape(shape)
    if common_shape(fill.shape, sizes) != sizes:
        raise ValueError(f"a fill value of shape {fill.shape} does not fit the shape {sizes}")
    return Tensor(build.broadcast_to(fill._node, sizes))


@placed
@operator
def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """An array of zeros."""
    return full(shape, 0, float if dtype is None else dtype)


@placed
@operator
def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """An array of ones."""
    return full(shape, 1, float if dtype is None else dtype)


@placed
@operator
def full_like(
    a: ArrayLike, fill_value: ArrayLike, dtype: Any = None, shape: Any = None, *, device: Any = None
) -> Array:
    """`full` with the shape and dtype of `a`."""
    like = as_tensor(a)
    return full(like.shape if shape is None else shape, fill_value, like.dtype if dtype is None else dtype)


@placed
@operator
def zeros_like(a: ArrayLike, dtype: Any = None, shape: Any = None, *, device: Any = None) -> Array:
    """Zeros with the shape and dtype of `a`."""
    return full_like(a, 0, dtype, shape)


@placed
@operator
def ones_like(a: ArrayLike, dtype: Any = None, shape: Any = None, *, device: Any = None) -> Array:
    """Ones with the shape and dtype of `a`."""
    return full_like(a, 1, dtype, shape)


@placed
@operator
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, *, device: Any = None) -> Array:
    """A matrix with ones on its `k`-th diagonal."""
    shape = as_shape((N, N if M is None else M))
    columns = Tensor(build.positions(shape, 1))
    on_diagonal = elementwise.eq(build.positions(shape, 0), (columns - python.index(k) if k else columns)._node)
    return astype(Tensor(on_diagonal), float if dtype is None else dtype)


@placed
@operator
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None) -> Array:
    """Evenly spaced values in a half-open interval. The arguments must be known, since they set the shape."""
    given = [read(x, "a bound", detaches=True).item() if isinstance(x, Tensor) else x for x in (start, stop, step)]
    if given[2] == 0:
        raise ValueError("the step must not be zero")
    values = np.arange(*given)
    return asarray(values, canonical_dtype(values.dtype) if dtype is None else dtype)


@placed
@operator
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Array:
    """`num` evenly spaced values from `start` to `stop`, differentiable in both."""
    first, last = map(Tensor, broadcast_all(promote(start, stop, inexact=True)[0]))
    weights = np.linspace(0, 1, as_shape(num)[0], endpoint=endpoint).reshape((-1,) + (1,) * first.ndim)
    values = first * asarray(1 - weights, first.dtype) + last * asarray(weights, first.dtype)
    if dtype is not None and np.issubdtype(dtype, np.integer):
        values = Tensor(elementwise.floor(values._node))
    return asarray(Tensor(build.move_axis(values._node, 0, normal_axis(axis, values.ndim))), dtype)


@placed
@operator
def empty(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """An array of zeros: no array is ever left uninitialised."""
    return zeros(shape, dtype)


@placed
@operator
def empty_like(prototype: ArrayLike, dtype: Any = None, shape: Any = None, *, device: Any = None) -> Array:
    """Zeros with the shape and dtype of `prototype`."""
    return zeros_like(prototype, dtype, shape)


@operator
def identity(n: int, dtype: Any = None) -> Array:
    """The identity matrix."""
    return eye(n, dtype=dtype)
