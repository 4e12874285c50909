"""Searching, counting and sorting. Only `sort` has a derivative."""

import operator as python
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.derivatives import gathering
from autodiff.derivatives.rule import NONE
from autodiff.numpy.creation import arange, as_shape, asarray, astype
from autodiff.numpy.declare import named
from autodiff.numpy.logic import truth, where
from autodiff.numpy.reductions import max, min, reduce_nonempty, reduce_with, sum
from autodiff.numpy.reshaping import flip, moveaxis, ravel, with_rank
from autodiff.tracing.arrays import canonical_dtype
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import Axis, as_tensor, normal_axis
from autodiff.tracing.reading import read
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Node, Op
from prims.ir.types import is_integer
from prims.primitives import build, reduction

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "argwhere",
    "count_nonzero",
    "flatnonzero",
    "isin",
    "nonzero",
    "one_hot",
    "sort",
]

_any = named("any", lambda x, *, axes: reduction.reduce_max(x._node, axes=axes), NONE)
_all = named("all", lambda x, *, axes: reduction.reduce_min(x._node, axes=axes), NONE)


@operator
def any(a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """Whether some entry over `axis` is true. Of no entries, none is."""
    return reduce_with(_any, truth(a), axis, keepdims)


@operator
def all(a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """Whether every entry over `axis` is true. Of no entries, all are."""
    return reduce_with(_all, truth(a), axis, keepdims)


@operator
def count_nonzero(a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The number of entries over `axis` that are not zero."""
    return sum(truth(a), axis, keepdims=keepdims)


def _first_position(extreme: Callable[..., Any]) -> Callable[..., Any]:
    def position(x: Tensor, *, axes: tuple[int]) -> Array:
        (axis,) = axes
        found = (x == extreme(x, axis, keepdims=True)) | (x != x)
        return astype(min(where(found, Tensor(build.positions(x.shape, axis)), x.shape[axis] - 1), axis), int)

    return position


_argmax, _argmin = named("argmax", _first_position(max), NONE), named("argmin", _first_position(min), NONE)


def _locate(op: Op, a: ArrayLike, axis: int | None, keepdims: bool) -> Tensor:
    x = as_tensor(a)
    if axis is not None:
        return reduce_nonempty(op, x, python.index(axis), keepdims)
    return with_rank(reduce_nonempty(op, ravel(x), 0, False), x.ndim if keepdims else 0)


@operator
def argmax(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first largest entry, or of the first NaN. Without an axis it counts in flat order."""
    return _locate(_argmax, a, axis, keepdims)


@operator
def argmin(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first smallest entry, or of the first NaN. Without an axis it counts in flat order."""
    return _locate(_argmin, a, axis, keepdims)


def _order(x: Tensor, *, axis: int, descending: bool, dtype: Any) -> Array:
    if descending:
        # Sorting the reversed entries and reversing the result keeps ties in their order.
        return x.shape[axis] - 1 - flip(_order(flip(x, axis), axis=axis, descending=False, dtype=dtype), axis)
    return astype(Tensor(reduction.argsort(x._node, axis=axis)), dtype)


_argsort = named("argsort", _order, NONE, takes_complex=True)


def _sorted_along(a: ArrayLike, axis: int | None) -> tuple[Node, int]:
    x = ravel(a) if axis is None else as_tensor(a)
    return x._node, normal_axis(axis or 0, x.ndim)


@operator
def argsort(
    a: ArrayLike, axis: int | None = -1, kind: Any = None, *, stable: bool = True, descending: bool = False
) -> Array:
    """The positions that sort `a`, with NaN as the largest. It is always stable, whatever `kind` and `stable` say.

    Complex numbers go by their real parts, and then by their imaginary ones.
    """
    x, axis = _sorted_along(with_rank(a, 1), axis)
    return Tensor(_argsort(x, axis=axis, descending=bool(descending), dtype=canonical_dtype(int)))


@operator
def sort(
    a: ArrayLike, axis: int | None = -1, kind: Any = None, *, stable: bool = True, descending: bool = False
) -> Array:
    """The entries in the order of `argsort`. Each derivative moves with its entry, so ties keep their own."""
    x, axis = _sorted_along(a, axis)
    x, last = build.move_axis(x, axis, x.ndim - 1), x.ndim - 1
    order = _argsort(x, axis=last, descending=bool(descending), dtype=canonical_dtype(np.int32))
    return moveaxis(Tensor(gathering.gather(x, build.new_axis(order, x.ndim), axis=last, batch=last)), last, axis)


@operator
def one_hot(x: ArrayLike, num_classes: int, *, dtype: Any = None, axis: int = -1) -> Array:
    """A new axis with a 1 at each class in `x`. As in JAX, a class outside `range(num_classes)` gives only zeros."""
    classes = as_tensor(x)
    if not is_integer(classes.dtype):
        raise TypeError(f"the classes must be integers, not {classes.dtype}; convert them with astype")
    (count,) = as_shape(num_classes)
    return astype(moveaxis(classes[..., None] == arange(count), -1, axis), float if dtype is None else dtype)


def _known_truth(a: ArrayLike) -> np.ndarray:
    return read(truth(a), "the number of nonzero entries", detaches=False)


@operator
def nonzero(a: ArrayLike) -> tuple[Array, ...]:
    """The positions of the nonzero entries, one array per axis. They set a shape, so `a` must be known."""
    return tuple(map(asarray, np.nonzero(_known_truth(a))))


@operator
def flatnonzero(a: ArrayLike) -> Array:
    """`nonzero` of the flattened array."""
    return asarray(np.flatnonzero(_known_truth(a)))


@operator
def argwhere(a: ArrayLike) -> Array:
    """The coordinates of the nonzero entries, one row for each. `a` must be known."""
    return asarray(np.argwhere(_known_truth(a)))


@operator
def isin(element: ArrayLike, test_elements: ArrayLike, *, invert: bool = False) -> Array:
    """Whether each entry equals one of `test_elements`. It compares every pair."""
    found = any(as_tensor(element)[..., None] == ravel(test_elements), -1)
    return ~found if invert else found
