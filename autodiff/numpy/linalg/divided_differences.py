"""Divided differences of a function at the values of a spectrum, accurate however close those are.

Each is found twice. The recurrence cancels where its points are close. A polynomial through samples of the function's
derivative is accurate there, and fails where the function has a feature between the points. The polynomial is trusted
if it agrees with the recurrence to within the rounding error of that, so no scale of the function need be known.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from autodiff.numpy.creation import asarray
from autodiff.numpy.linalg.matrices import epsilon, take_entries
from autodiff.numpy.linalg.scalar_functions import ScalarFunction
from autodiff.numpy.logic import where
from autodiff.tracing.tensor import Tensor

# Two estimates agree if they are within this many times their bounds.
_SLACK = 8


class Points(NamedTuple):
    """Values of a spectrum, how far off each may be, and the function's parameters there.

    All are along a last axis. A parameter that the values share has the size 1 along it.
    """

    values: Tensor
    blur: Tensor
    parameters: Sequence[Tensor]

    def at(self, index: Any) -> "Points":
        return Points(_at(self.values, index), _at(self.blur, index), [_at(x, index) for x in self.parameters])

    @property
    def is_one_function(self) -> bool:
        return all(x.shape[-1] == 1 for x in self.parameters)


class Estimate(NamedTuple):
    value: Tensor
    error: Tensor

    def at(self, index: Any) -> "Estimate":
        return Estimate(_at(self.value, index), _at(self.error, index))


def _at(x: Tensor, index: Any) -> Any:
    """`index` is an array of positions along the last axis, or a basic index of the last axes."""
    if isinstance(index, tuple):
        return x[(..., *index)]
    return x if x.shape[-1] == 1 else take_entries(x, index)


def evaluated(function: ScalarFunction, points: Points) -> Estimate:
    # A value within rounding of zero has no digits of its own.
    size = abs(points.values)
    error = where(size <= points.blur, points.blur, epsilon(size) * size)
    return Estimate(*function.with_error(points.values, error, points.parameters))


def _agree(difference: Tensor, error: Tensor) -> Any:
    return abs(difference) <= _SLACK * error


def _tied(first: Points, last: Points) -> Any:
    return abs(last.values - first.values) <= 0.5 * (first.blur + last.blur)


def differs_at_a_tie(function: ScalarFunction, points: Points) -> Any:
    """Whether the parameters give different functions to values that cannot be told apart."""
    here = np.arange(points.values.shape[-1] - 1)
    first, last = points.at(here), points.at(here + 1)
    own = evaluated(function, last)
    return (_tied(first, last) & ~_agree(function(last.values, first.parameters) - own.value, own.error)).any(-1)


def is_nonzero_at_zero(function: ScalarFunction, points: Points) -> Any:
    found = evaluated(function, points)
    return ((abs(points.values) <= points.blur) & ~_agree(found.value, found.error)).any(-1)


@cache
def _sampling(count: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Places in [-1, 1], and the matrix that takes samples there to the coefficients of their `order`-fold integral."""
    places = -np.cos(np.linspace(0, np.pi, count))
    integral = [1 / math.perm(power + order, order) for power in range(count)]
    return places, np.linalg.inv(np.vander(places, increasing=True)).T * integral


def _by_samples(derivative: ScalarFunction, order: int, points: Sequence[Points]) -> tuple[Estimate, Tensor]:
    """The divided difference of a function with this derivative of that order, and the derivative at the last point.

    The error is that of cutting the polynomial off.
    """
    first, *inner, last = points
    gap, dtype = last.values - first.values, first.values.dtype
    count = 10 if dtype.itemsize > 4 else 6
    places, integral = _sampling(count, order)
    between = first.values[..., None] + gap[..., None] * asarray((places + 1) / 2, dtype)
    samples = derivative(between, [x[..., None] for x in first.parameters])
    # The divided difference of t ** (order + r) is the sum of all products of r of the points.
    sums: list[Any] = [1.0 - power % 2 for power in range(count)]
    for point in inner:
        place = 2 * (point.values - first.values) / where(gap == 0, 1, gap) - 1
        for power in range(1, count):
            sums[power] = sums[power] + place * sums[power - 1]
    changes = samples - samples[..., :1]
    if inner:
        found = changes @ asarray(integral, dtype)
        total = sum(found[..., power] * sums[power] for power in range(count))
    else:
        found = changes @ asarray(np.stack([integral @ sums, integral[:, -1]], 1), dtype)
        total = found[..., 0]
    cut_off = abs(found[..., -1]) / 2**count
    return Estimate(samples[..., 0] / math.factorial(order) + total, cut_off), samples[..., -1]


def _next(
    derivative: ScalarFunction,
    order: int,
    points: Sequence[Points],
    lower: Sequence[Estimate],
    ends: Sequence[Estimate],
) -> Estimate:
    """`lower` are those without the last point and without the first. `ends` has the derivative at those two."""
    first, last = points[0], points[-1]
    (near, cut_off), at_last = _by_samples(derivative, order, points)
    gap, rise = last.values - first.values, lower[1].value - lower[0].value
    noise, of_samples = lower[0].error + lower[1].error, ends[0].error + ends[1].error
    near_error = of_samples / math.factorial(order)
    is_better = _tied(first, last) | ((near_error + _SLACK * cut_off) * abs(gap) <= noise)
    trusted = is_better & _agree(near * gap - rise, noise + near_error * abs(gap))
    # The parameters of the first point must give the function of the last one too.
    trusted &= _agree(at_last - ends[1].value, of_samples)
    far = where(_tied(first, last), np.nan, rise / gap)
    return Estimate(where(trusted, near, far), where(trusted, near_error, noise / abs(gap)))


def _derivatives(function: ScalarFunction, order: int) -> list[ScalarFunction]:
    found = [function]
    for _ in range(order):
        found.append(found[-1].partial())
    return found


def repeating(function: ScalarFunction, points: Points, order: int) -> list[Tensor]:
    """For each p up to `order`, the matrix whose entry (i, j) is f[λᵢ, …, λᵢ, λⱼ], with p times λᵢ."""
    rows, columns = (slice(None), None), (None, slice(None))
    derivatives = _derivatives(function, order)
    at_values = [evaluated(derivative, points) for derivative in derivatives]
    found = [at_values[0].at(columns)]
    for p in range(1, order + 1):
        alone = Estimate(*[x / math.factorial(p - 1) for x in at_values[p - 1].at(rows)])
        ends = at_values[p].at(rows), at_values[p].at(columns)
        found.append(_next(derivatives[p], p, [points.at(rows)] * p + [points.at(columns)], (alone, found[-1]), ends))
    return [estimate.value for estimate in found]


@cache
def _ascending(size: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The ascending tuples of positions, and for every tuple the number of the one that sorting gives."""
    every = np.sort(np.indices((size,) * length), 0)
    codes, numbers = np.unique(np.ravel_multi_index(tuple(every), every.shape[1:]), return_inverse=True)
    return np.array(np.unravel_index(codes, every.shape[1:])), numbers.reshape(every.shape[1:])


def table(function: ScalarFunction, points: Points, order: int) -> Tensor:
    """f[λᵢ, λⱼ, …] along `order + 1` last axes. The values are sorted, so the ends of a tuple are farthest apart."""
    size, found = points.values.shape[-1], evaluated(function, points)
    for level, derivative in enumerate(_derivatives(function, order)[1:], 1):
        tuples, numbers = _ascending(size, level + 1)[0], _ascending(size, level)[1]
        lower = found.at(numbers[tuple(tuples[:-1])]), found.at(numbers[tuple(tuples[1:])])
        ends = [evaluated(derivative, points).at(positions) for positions in (tuples[0], tuples[-1])]
        found = _next(derivative, level, list(map(points.at, tuples)), lower, ends)
    return take_entries(found.value, _ascending(size, order + 1)[1])
