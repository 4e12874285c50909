"""Numerical derivatives that choose their own step and bound their own error, for each output entry apart.

The function is sampled on a geometric ladder of steps. Each run of four rungs is extrapolated to step zero, and is
compared with the run below it. Truncation error only grows with the step, so what is seen at one rung is charged to
all above it: a long step that happens to span whole periods, or to leap a narrow feature, cannot look accurate.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from autodiff.testing.subjects import EPSILON, Map, Vector, finite, jittered

_RUN = 4
# An oscillation that is too fast for the shortest step may look steady for a few rungs, but not for this many.
_BEYOND_CHANCE = 10
# A discrepancy counts as real at this multiple of what rounding could cause.
_SIGNIFICANT = 8
# Coordinates below this say nothing about the function's scale, which may as well be 1.
_TINY = 2.0**-10
# Steps are uneven, so that their rounding errors are independent.
_UNEVEN = 1 + 0.25 * (np.arange(97) * (np.sqrt(5) - 1) / 2 % 1)


class Estimate(NamedTuple):
    """Per output entry. `reach` is the slope of the chords that were used, and `span` the steepest of all chords.

    `rough` marks a kink or a jump at the point, and `constant` an entry that moves by no more than rounding.
    """

    value: Vector
    error: Vector
    reach: Vector
    span: Vector
    rough: Vector
    constant: Vector

    def where(self, condition: Vector, other: "Estimate") -> "Estimate":
        return Estimate(*[np.where(condition, mine, theirs) for mine, theirs in zip(self, other)])


class _Samples(NamedTuple):
    """Rows are rungs, from the shortest step up. `ahead` and `behind` are changes from the value at the point.

    `cancelled` is the rounding error of a formula that falls apart towards the point, like sin(x) / x - cos(x) over x.
    """

    steps: Vector
    ahead: Vector
    behind: Vector
    last_place: Vector
    cancelled: Vector | float = 0.0

    def blur(self, noise: Vector | float) -> Vector:
        return np.maximum(np.maximum(noise, self.last_place), self.cancelled)  # type: ignore[no-any-return]

    @property
    def change(self) -> Vector:
        return np.maximum(np.abs(self.ahead), np.abs(self.behind))  # type: ignore[no-any-return]


def coordinate_scales(point: Vector) -> Vector:
    """The power of two just below each magnitude; 1 for zero."""
    usable = np.isfinite(point) & (np.abs(point) > 1e-280)
    return np.where(usable, np.ldexp(0.5, np.frexp(point)[1]), 1.0)


class Ladder:
    """The derivative of `function` at `point` along `direction`, whose entries are near the coordinates' scales."""

    def __init__(
        self, function: Map, point: Vector, centre: Vector, direction: Vector, rng: np.random.Generator
    ) -> None:
        self._function, self._point, self._centre, self._direction = function, point, centre, direction
        self._rng = rng
        self._values: dict[float, Vector] = {}
        moved, length = direction != 0, np.abs(direction).max()
        # Steps are multiples of this, so that adding one to the point is exact.
        self._grain = 2.0 ** (-51 if moved.sum() == 1 else -46) if point[moved].any() else 2.0**-102
        self._unit = int(-np.log2(length)) if length < _TINY else 0

    def _at(self, step: float) -> Vector:
        if step not in self._values:
            self._values[step] = self._function(self._point + step * self._direction)
        return self._values[step]

    def _sample(self, exponents: range) -> _Samples:
        powers = np.array(exponents)
        steps = np.ldexp(_UNEVEN[powers % len(_UNEVEN)], powers)
        steps -= np.fmod(steps, self._grain)
        ahead, behind = (np.array([self._at(sign * step) for step in steps]) for sign in (1, -1))
        largest = np.maximum(np.maximum(np.abs(ahead), np.abs(behind)), np.abs(self._centre))
        return _Samples(steps[:, None], ahead - self._centre, behind - self._centre, EPSILON / 2 * largest)

    def _exponents(self, last: int) -> range:
        return range(int(np.log2(self._grain)) + 3, self._unit + last + 1)

    def _up_to(self, exponent: int) -> _Samples:
        samples = self._sample(self._exponents(exponent))
        if self._cancelled is None:
            return samples
        longer = len(samples.steps) - len(self._cancelled)
        return samples._replace(cancelled=np.pad(self._cancelled, ((0, longer), (0, 0))))

    def _own_noise(self, step: float) -> Vector:
        """The function's rounding error at this distance from the point."""
        misses = []
        for signed in (step, -step):
            point = self._point + signed * self._direction
            shaken = jittered(self._function, self._rng, (point,))
            misses += [shaken(point) - self._at(signed) for _ in range(2)]
        return finite(np.abs(misses)).max(axis=0)  # type: ignore[no-any-return]

    @cached_property
    def _cancelled(self) -> Vector | None:
        """The noise at each rung, for entries that are far noisier just beside the point than at it or away from it."""
        if not hasattr(self._function, "jittered"):
            return None
        steps = self._sample(self._exponents(-2)).steps[:, 0]
        beside = self._own_noise(steps[0]) / 1000
        special = beside > EPSILON * np.abs(self._centre)
        for step in (0.0, steps[-8]):
            if special.any():
                special &= beside > self._own_noise(step)
        if not special.any():
            return None
        noise = np.array([self._own_noise(step) for step in steps]) * special
        # A few trials may all fall short, so each rung answers for the next as well.
        return np.maximum(noise, np.vstack([noise[1:], noise[-1:]]))  # type: ignore[no-any-return]

    def points_beside(self) -> list[Vector]:
        """Points on either side, at every scale from a fraction of the point's own size down to the last place."""
        steps = [sign * 2.0**exponent for exponent in self._exponents(-4)[::-3][:16] for sign in (1, -1)]
        return [self._point + step * self._direction for step in steps]

    @cached_property
    def quick(self) -> Estimate:
        """From a dozen evaluations. It may confirm a claim to many digits, and is no ground for rejecting one."""
        samples = self._sample(range(self._unit - 14, self._unit - 5, 2))
        estimate = _extrapolate(samples, np.zeros_like(self._centre))
        # What is flat at these steps may yet hold a narrow feature.
        flat = (samples.change == 0).all(axis=0)
        if flat.any():
            flat &= self._sample(range(-34, -33)).change[0] == 0
        # Chords of these few lengths are no measure of the function's scale.
        return estimate._replace(reach=np.zeros(flat.shape), span=np.zeros(flat.shape), constant=flat)

    def creeps(self) -> bool:
        """Whether a very long step changes some entry by a sliver: the sign of a small term under a large one."""
        change = np.abs(self._at(2.0 ** (self._unit + 12)) - self._centre)
        return bool(np.any((change > 0) & (change < 1e-3 * np.abs(self._centre))))

    @cached_property
    def near(self) -> Estimate:
        """From every step between the last place and a fraction of the point's own size."""
        return _extrapolate(self._up_to(-2), self._noise[0])

    @cached_property
    def _noise(self) -> tuple[Vector, Vector]:
        return _noise(self._up_to(-2))

    def wary(self, known_noise: Vector | float = 0.0, far: bool = False, longest: float = np.inf) -> Estimate:
        """Like `near`, but takes steps in the graph for rounding, as after cancellation or a cast to float32.

        With `far`, the steps grow much longer than the point, which lifts a slow trend out of a large offset. No
        step is used that exceeds `longest`.
        """
        samples = self._up_to(-2)
        smooth, stepped = self._noise
        smooth = np.maximum(smooth, known_noise)
        alike = np.all(np.maximum(stepped, known_noise) <= np.maximum(self._noise[0], samples.last_place[0]))
        if alike and not far and longest == np.inf:
            return self.near
        estimate = _extrapolate(self._up_to(22) if far else samples, np.maximum(smooth, stepped), longest)
        return estimate._replace(constant=_is_constant(samples, smooth), rough=self.near.rough & estimate.rough)

    def higher(self, order: int) -> tuple[Vector, Vector]:
        """The derivative of this order, and its error. A few long steps serve, if they leave no doubt."""
        samples = self._sample(self._exponents(-2)[-(order // 2 + 7) :])
        value, error = _higher(samples, 0.0, order)
        size = np.maximum(np.abs(value), samples.change[-1] / samples.steps[-1] ** order)
        if np.all((error <= size / 10**4) | (samples.change == 0).all(axis=0)):
            return value, error
        return _higher(self._up_to(-2), np.maximum(*self._noise), order)

    @cached_property
    def _limits(self) -> Vector:
        """For each run of rungs, where the function is heading as the step vanishes, less its value at the point."""
        steps, ahead, behind, last_place, _ = self._up_to(-2)
        return _to_zero(steps, (ahead + behind) / 2, last_place, [0, 2, 4, 6])[0]

    def steady_reach(self, margin: float) -> tuple[float, float]:
        """The longest steps up to which a function with one entry varies smoothly, and keeps its value on one side."""
        samples = self._up_to(-2)

        def reach(changes: Vector, steps: Vector) -> float:
            count = np.logical_and.accumulate(np.abs(changes) <= margin).sum()
            return float(steps[count - 1, 0]) if count >= _BEYOND_CHANCE else 0.0

        one_sided = max(reach(samples.ahead, samples.steps), reach(samples.behind, samples.steps))
        return reach(self._limits, samples.steps[_RUN - 1 :]), one_sided

    def tends_to(self, value: float, margin: float) -> bool:
        """Whether, seen from some distance, a function with one entry is heading for this value at the point."""
        close = np.abs(self._centre + self._limits - value)[:, 0] <= margin
        return bool(sliding_window_view(close, 3).all(axis=1).any())


def _is_constant(samples: _Samples, noise: Vector) -> Vector:
    within = samples.change <= _SIGNIFICANT * samples.blur(noise)
    return (within | np.isnan(samples.change)).all(axis=0) & within[0]  # type: ignore[no-any-return]


def _noise(samples: _Samples) -> tuple[Vector, Vector]:
    """The size of the function's rounding errors, without and with those that show as sudden steps.

    Each rung is predicted from the one below. The miss grows eightfold per rung for a smooth function and twofold
    past a kink; where it stays level, it is noise.
    """
    ratio = samples.steps[1:] / samples.steps[:-1]
    odd, even = (samples.ahead - samples.behind) / 2, (samples.ahead + samples.behind) / 2
    miss = np.maximum(np.abs(odd[1:] - ratio * odd[:-1]), np.abs(even[1:] - ratio**2 * even[:-1]) / 2) / 2
    floor = finite(samples.last_place[1:])
    usable = np.isfinite(miss)
    # Noise that is known rung by rung must not be charged to all rungs.
    miss = np.where(miss <= _SIGNIFICANT * np.broadcast_to(samples.cancelled, odd.shape)[:-1], 0, finite(miss))
    bottom = miss[:4].max(axis=0)
    soon = sliding_window_view(miss, 6, axis=0).max(axis=-1)
    count = len(soon)
    level = (soon <= 10 * miss[:count]) & usable[5:]
    slight = soon <= 1000 * np.maximum(bottom, floor[:count])
    below = np.maximum(np.maximum.accumulate(miss, axis=0)[: count - 1], floor[1:count])
    sudden = np.vstack([np.zeros_like(level[:1]), miss[1:count] > 100 * below])
    smooth = np.maximum(bottom, np.where(level & slight & (floor[:count] <= 4 * floor[0]), soon, 0).max(axis=0))
    # A bounded function levels off as well, at long steps, but far above any step of rounding.
    height = np.maximum.accumulate(np.where(sudden, miss[:count], 0), axis=0)
    stepped = np.where(level & (soon <= 100 * height), soon, 0).max(axis=0)
    return smooth, stepped


def _to_zero(steps: Vector, values: Vector, noise: Vector, powers: list[int]) -> tuple[Vector, Vector]:
    """For each run of rungs, the constant term of the fit in these powers of the step, and a bound on its noise."""
    runs = np.arange(len(steps) - len(powers) + 1)[:, None] + np.arange(len(powers))
    relative = steps[runs, 0] / steps[runs[:, 2:3], 0]
    weights = np.linalg.inv(relative[:, :, None] ** np.array(powers))[:, powers.index(0), :, None]
    return (weights * values[runs]).sum(axis=1), (np.abs(weights) * noise[runs]).sum(axis=1)


def _higher(samples: _Samples, noise: Vector | float, order: int) -> tuple[Vector, Vector]:
    scale = math.factorial(order) / samples.steps**order
    part = (samples.ahead + (-1) ** order * samples.behind) / 2
    powers = [power - order for power in range(2 - order % 2, order + 7, 2)]
    value, blur = _to_zero(samples.steps, scale * part, 2 * scale * samples.blur(noise), powers)
    drift, drift_blur = np.abs(value[1:] - value[:-1]), blur[1:] + blur[:-1]
    bias = np.maximum.accumulate(np.where(drift > _SIGNIFICANT * drift_blur, drift, 0), axis=0)
    error = finite(np.maximum(bias, drift) + blur[1:], np.inf)
    best, entries = error.argmin(axis=0), np.arange(error.shape[1])
    return value[1:][best, entries], error[best, entries]


def _extrapolate(samples: _Samples, noise: Vector, longest: float = np.inf) -> Estimate:
    steps, ahead, behind = samples[:3]
    blur = samples.blur(noise) / steps
    slope, slope_blur = _to_zero(steps, (ahead - behind) / (2 * steps), blur, [0, 2, 4, 6])
    # Half the gap between the two one-sided slopes, which vanishes with the step unless there is a kink.
    gap, gap_blur = _to_zero(steps, (ahead + behind) / (2 * steps), 2 * blur, [0, 1, 3, 5, 7])
    drift, drift_blur = np.abs(slope[1:] - slope[:-1]), slope_blur[1:] + slope_blur[:-1]
    slope, slope_blur, gap = slope[1:], slope_blur[1:], np.abs(gap)
    real_gap = gap > _SIGNIFICANT * gap_blur
    seen = np.maximum(np.where(drift > _SIGNIFICANT * drift_blur, drift, 0), np.where(real_gap, gap, 0))
    bias = np.maximum.accumulate(np.where(np.isfinite(drift + gap), seen, np.inf), axis=0)
    error = finite(np.maximum(bias, np.maximum(drift, gap - gap_blur)) + slope_blur, np.inf)
    error[steps[_RUN:, 0] > longest] = np.inf

    entries = np.arange(ahead.shape[1])
    best, first = error.argmin(axis=0), real_gap.argmax(axis=0)
    onset = gap[np.minimum(first + np.arange(4)[:, None], len(gap) - 1), entries]
    kink = real_gap.any(axis=0) & (first + 3 < len(gap)) & (np.ptp(onset, axis=0) <= onset[0] / 3)
    chords = finite(np.maximum(samples.change - _SIGNIFICANT * samples.cancelled, 0) / steps)
    return Estimate(
        slope[best, entries],
        error[best, entries],
        chords[best + _RUN, entries],
        chords.max(axis=0),
        kink | _jumps(samples),
        _is_constant(samples, noise),
    )


def _jumps(samples: _Samples) -> Vector:
    """Whether the function stays a fixed distance from its value at the point, however short the step."""
    sides = np.array([samples.ahead[:12], samples.behind[:12]])
    wobble = np.ptp(sides, axis=1).max(axis=0) + samples.blur(0.0)[0]
    return samples.change[0] > 100 * wobble  # type: ignore[no-any-return]
