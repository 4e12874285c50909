"""Distinct values. Their number sets a shape, so the array must be known. Each has the derivative of its first copy."""

from typing import Any, NamedTuple

import numpy as np

from autodiff.numpy.creation import asarray
from autodiff.numpy.taking import take
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_tensor, normal_axis
from autodiff.tracing.reading import read
from autodiff.tracing.tensor import Array, ArrayLike

__all__ = ["unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"]


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


@operator
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """The distinct entries in ascending order, or the distinct slices along `axis`, and what else is asked for."""
    x = as_tensor(ar)
    axis = None if axis is None else normal_axis(axis, x.ndim)
    known = read(x, "the number of distinct values", detaches=False)
    _, *found = np.unique(known, True, True, True, axis, equal_nan=equal_nan)
    extras = [asarray(part) for part, wanted in zip(found, (return_index, return_inverse, return_counts)) if wanted]
    values = take(x, found[0], axis)
    return (values, *extras) if extras else values


@operator
def unique_all(x: ArrayLike) -> UniqueAllResult:
    """The distinct `values`, their first `indices`, the `inverse_indices` and the `counts`. No two NaNs are equal."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


@operator
def unique_counts(x: ArrayLike) -> UniqueCountsResult:
    """The `values` and `counts` of `unique_all`."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


@operator
def unique_inverse(x: ArrayLike) -> UniqueInverseResult:
    """The `values` and `inverse_indices` of `unique_all`."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


@operator
def unique_values(x: ArrayLike) -> Array:
    """The `values` of `unique_all`."""
    return unique(x, equal_nan=False)
