"""Holding one claimed derivative to the numerical derivative of the function below it."""

import warnings
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from autodiff.testing.differences import Estimate, Ladder, coordinate_scales
from autodiff.testing.probes import Probe, choose_probes, input_probes, random_weights
from autodiff.testing.subjects import (
    EPSILON,
    FORWARD,
    REVERSE,
    Settings,
    Subject,
    Vector,
    finite,
    jittered,
    rounding_noise,
)
from autodiff.testing.verdicts import CannotJudgeError, GradientError, ResolutionWarning

# The tolerance is this many error estimates.
SAFETY = 2
# Tolerances relative to the derivative. Within the first, a dozen evaluations settle the matter. Within the second, a
# factor of 1.0001 is caught. Within the third, the check passes with a warning.
_SHARP, _RESOLVED, _BLURRED = 1e-7, 4e-5, 1e-3
# How many entries that disagree along one probe are looked into, before the rest are left in doubt.
_HEARINGS = 4

_KINK = "the function has a kink or a jump here. Check at a point beside it"
_TIE = "the function has a tie or a kink here, and no derivative in all directions at once. Check at a point beside it"
_TOO_FINE = (
    "the derivative changes within steps that rounding hides. Remove a large offset from the argument or the result, "
    "or check at another point"
)


class _Doubt(NamedTuple):
    """An entry that is neither refuted nor confirmed. Its numbers are per unit step."""

    mode: str
    probe: Probe
    row: int
    claimed: float
    numerical: float
    tolerance: float
    # Why nothing can be said of it, if that is known already.
    cause: str | None
    contradicted: bool


class Comparison:
    """Forward mode is compared entry by entry of the output, and reverse mode cotangent by cotangent.

    A `suspicious` comparison takes a narrow feature of the derivative, too slight to show in the function, for a patch.
    """

    def __init__(
        self, subject: Subject, settings: Settings, probes: list[Probe] | None = None, *, suspicious: bool = False
    ) -> None:
        self.subject, self.settings, self._suspicious = subject, settings, suspicious
        self._centre = subject.value(subject.point)
        self.probes = probes or input_probes(subject, settings)
        self.ladders = [self.ladder(self._dense(probe)) for probe in self.probes]
        # How strongly each output entry answers each probe.
        self.response = np.zeros((len(self.probes), subject.outputs.size))

    def _dense(self, probe: Probe) -> Vector:
        return probe.dense(self.subject.inputs.size)

    def ladder(self, direction: Vector) -> Ladder:
        return Ladder(self.subject.value, self.subject.point, self._centre, direction, self.settings.rng)

    def random_direction(self) -> Vector:
        return coordinate_scales(self.subject.point) * random_weights(self.subject.inputs.size, self.settings.rng)  # type: ignore[no-any-return]

    @cached_property
    def cotangents(self) -> list[Probe]:
        outputs = self.subject.outputs
        slopes = [finite(np.abs(ladder.quick.value)) for ladder in self.ladders]
        singles = slopes if 1 < self.subject.inputs.size <= self.settings.probes else []
        magnitudes = [np.max(slopes, axis=0), *singles]
        return choose_probes(outputs, len(outputs.names), np.ones(outputs.size), magnitudes, self.settings)

    @cached_property
    def _pulled(self) -> Vector:
        pull, size = self.subject.derivatives[REVERSE], self.subject.outputs.size
        return np.array([pull(self.subject.point, cotangent.dense(size)) for cotangent in self.cotangents])

    @cached_property
    def _pulled_noise(self) -> Vector:
        pull, point, size = self.subject.derivatives[REVERSE], self.subject.point, self.subject.outputs.size
        rng = self.settings.rng
        return np.array([rounding_noise(pull, (point, w.dense(size)), rng, pinned=True) for w in self.cotangents])

    @cached_property
    def _value_noise(self) -> Vector:
        subject = self.subject
        return rounding_noise(subject.value, (subject.point,), self.settings.rng, exact_operands=True, pinned=True)

    def claim(self, mode: str, probe: Probe) -> Vector:
        if mode == FORWARD:
            return self.subject.derivatives[FORWARD](self.subject.point, self._dense(probe))
        return self._pulled[:, probe.entries] @ probe.weights  # type: ignore[no-any-return]

    def claim_noise(self, mode: str, probe: Probe) -> Vector:
        if mode == FORWARD:
            vectors = (self.subject.point, self._dense(probe))
            return rounding_noise(self.subject.derivatives[FORWARD], vectors, self.settings.rng, pinned=True)
        return self._pulled_noise[:, probe.entries] @ np.abs(probe.weights)  # type: ignore[no-any-return]

    @cached_property
    def _weighing(self) -> tuple[Vector, Vector, Vector]:
        """The cotangents as a sparse matrix: its rows, columns and values."""
        _, entries, weights = zip(*self.cotangents)
        rows = np.repeat(np.arange(len(entries)), list(map(len, entries)))
        return rows, np.concatenate(entries), np.concatenate(weights)

    def weighed(self, values: Vector, *, signed: bool = False) -> Vector:
        """The product of each cotangent with a vector over the output entries."""
        rows, entries, weights = self._weighing
        return np.bincount(rows, values[entries] * (weights if signed else np.abs(weights)))

    def _as_seen(self, mode: str, estimate: Estimate) -> Estimate:
        if mode == FORWARD:
            return estimate
        value, error, reach, span, rough, constant = estimate
        error, reach, span = map(self.weighed, (error + EPSILON * np.abs(value), reach, span))
        rough, constant = self.weighed(rough) > 0, self.weighed(~constant) == 0
        return Estimate(self.weighed(value, signed=True), error, reach, span, rough, constant)

    def check(self, mode: str) -> None:
        """Raise unless the derivative in `mode` is right, along every probe."""
        if not np.isfinite(self._centre).all():
            entry = self.subject.outputs.describe(np.flatnonzero(~np.isfinite(self._centre))[:1])
            raise CannotJudgeError(
                f"cannot judge order {self.subject.order}: {entry} is not finite here. Check inside the domain"
            )
        doubts: list[_Doubt] = []
        confirmed: dict[int, float] = defaultdict(float)
        for at, probe in enumerate(self.probes):
            largest, open_ = self._check_probe(mode, at)
            confirmed[probe.leaf] = max(confirmed[probe.leaf], largest)
            doubts += open_ * (probe.leaf < self.subject.arguments)
        self._weigh_doubts(doubts, confirmed)

    def _judge(self, claim: Vector, noise: Vector, seen: Estimate, resolution: float) -> tuple[Vector, Vector]:
        """Which entries agree, and which of those do so within a tolerance that means something."""
        tolerance = SAFETY * (seen.error + noise)
        agrees = np.abs(claim - seen.value) <= tolerance + self.settings.rtol * np.abs(seen.value)
        # Zero has no scale of its own, so it is measured against the slopes around it.
        zero = np.abs(claim) <= SAFETY * noise
        scale = np.maximum(np.abs(seen.value), np.where(zero, seen.span, seen.reach))
        resolved = (tolerance < resolution * scale) | (zero & seen.constant & np.isfinite(tolerance))
        return agrees, agrees & resolved & ~seen.rough

    def _check_probe(self, mode: str, at: int) -> tuple[float, list[_Doubt]]:
        """Raise for a refuted entry. Returns the largest confirmed derivative, and what is left in doubt."""
        probe, ladder = self.probes[at], self.ladders[at]
        claim = self.claim(mode, probe)
        noise, resolution = EPSILON * finite(np.abs(claim)), max(_RESOLVED, self.settings.rtol)

        def judged(estimate: Estimate, resolution: float = resolution) -> tuple[Estimate, Vector, Vector]:
            response = finite(np.fmax(np.abs(estimate.value), estimate.reach) + estimate.error / _RESOLVED)
            self.response[at] = np.where(estimate.constant, 0, response)
            seen = self._as_seen(mode, estimate)
            return seen, *self._judge(claim, noise, seen, resolution)

        seen, agrees, good = judged(ladder.quick, _SHARP)
        suspect = np.zeros_like(good)
        if not good.all():
            # Short steps may lie on one tread of a staircase of rounding, whose slope only longer ones show.
            seen, agrees, _ = judged(ladder.wary())
            suspect = ~agrees & (seen.error < _BLURRED * np.abs(seen.value))
            seen, agrees, good = judged(ladder.near)
        creeping = bool(seen.constant.all()) and ladder.creeps()
        if good.all() and not suspect.any() and not creeping:
            return float(np.abs(claim).max()) / probe.length, []

        noise = self.claim_noise(mode, probe)
        seen, agrees, good = judged(ladder.near)
        wary, agrees_warily, good_warily = judged(ladder.wary(self._value_noise))
        good = (good & ~suspect) | good_warily
        seen = seen.where(good, wary)
        solid = (seen.error <= _BLURRED * np.maximum(np.abs(seen.value), seen.reach)) | seen.constant
        judgeable = ~seen.rough & np.isfinite(seen.error) & (np.isfinite(claim) | solid)
        refuted = ~agrees & ~agrees_warily & judgeable
        if refuted.any():
            ranks = np.where(refuted, finite(np.abs(claim - seen.value) / seen.error, np.inf), -1)
            for row in np.argsort(-ranks, kind="stable")[: min(_HEARINGS, refuted.sum())].tolist():
                excuse = self._excuse(mode, at, row, claim[row], seen)
                if excuse is None:
                    raise self._refutation(mode, probe, row, claim[row], seen)
            claim, numerical, tolerance = np.array([claim, seen.value, SAFETY * seen.error]) / probe.length
            return 0.0, [_Doubt(mode, probe, row, claim[row], numerical[row], tolerance[row], excuse, True)]

        contradicted = ~agrees_warily
        if creeping or not (good | seen.rough).all():
            # Very long steps miss whatever is fine, so they can confirm a claim or cast doubt on it, but not refute it.
            far, agrees, good_far = judged(ladder.wary(self._value_noise, far=True))
            good &= agrees | (not creeping)
            seen, good, contradicted = seen.where(good, far), good | good_far, contradicted | ~agrees
        good &= ~self._is_unresolved(mode, noise)
        claim, numerical, tolerance = np.array([claim, seen.value, SAFETY * (seen.error + noise)]) / probe.length
        causes = [_KINK if rough else None for rough in seen.rough]
        doubts = [
            _Doubt(mode, probe, row, claim[row], numerical[row], tolerance[row], causes[row], contradicted[row])
            for row in np.flatnonzero(~good).tolist()
        ]
        return float(np.abs(claim[good]).max(initial=0)), doubts

    def _is_unresolved(self, mode: str, claim_noise: Vector) -> Vector:
        """Which entries swing through their range within a rounding error of the point, and only look constant."""
        size, noise = np.abs(self._centre), self._value_noise
        if mode == REVERSE:
            size, noise = self.weighed(size), self.weighed(noise)
        return (noise > size / 1000) & (claim_noise > 1e5 * (size + noise))  # type: ignore[no-any-return]

    def _excuse(self, mode: str, at: int, row: int, claimed: float, seen: Estimate) -> str | None:
        """Why a claim that disagrees may yet be right. A difference averages over its step, and so must the claim."""
        probe, numerical, rng = self.probes[at], seen.value[row], self.settings.rng
        direction, fault = self._dense(probe), abs(claimed - numerical)
        if not np.isfinite(claimed):
            return None if self._is_differentiable(mode, direction, row, seen) else _TIE
        weights = direction if mode == FORWARD else self.cotangents[row].dense(self.subject.outputs.size)

        def claim_at(point: Vector) -> Vector:
            try:
                result = jittered(self.subject.derivatives[mode], rng, (point, weights))(point, weights)
            except Exception:
                # It worked at the point itself, so this step has left the domain.
                return np.array([np.nan])
            return np.array([result[row] if mode == FORWARD else result[probe.entries] @ probe.weights])

        claims = Ladder(claim_at, self.subject.point, np.array([claimed]), direction, rng)
        smooth, one_sided = claims.steady_reach(fault / 2)
        # So it is with a patch, and also with the two sides of a kink that rounding hides.
        right_around = claims.tends_to(numerical, fault / 100 + seen.error[row])
        reach = smooth if right_around else max(smooth, one_sided)
        within = self._as_seen(mode, self.ladders[at].wary(self._value_noise, longest=reach))
        # If the steps that refuted it are out of reach, what passed for noise there may be a feature.
        safety = SAFETY if within.error[row] <= 4 * seen.error[row] else 8 * SAFETY
        if abs(claimed - within.value[row]) > safety * within.error[row]:
            return None
        if not self._is_differentiable(mode, direction, row, seen):
            return _TIE
        patched = right_around and (smooth == one_sided == 0 or self._suspicious)
        return None if patched else _TOO_FINE

    def _is_differentiable(self, mode: str, direction: Vector, row: int, seen: Estimate) -> bool:
        """Whether slopes add. At a tie they may not, though the function is smooth along each axis, as a median is."""

        def adds(other: Vector) -> bool:
            ladders = (self.ladder(other + sign * 4 * direction) for sign in (1, -1))
            ahead, behind = (self._as_seen(mode, ladder.wary(self._value_noise)) for ladder in ladders)
            miss = abs(ahead.value[row] - behind.value[row] - 8 * seen.value[row])
            error = ahead.error[row] + behind.error[row] + 8 * seen.error[row]
            return bool(miss <= 4 * SAFETY * error < np.inf and not ahead.rough[row] and not behind.rough[row])

        # Some ties show only when all entries rise together.
        others = (np.abs(self.random_direction()), self.random_direction(), self.random_direction())
        return not seen.rough.any() and all(map(adds, others))

    def describe(self, mode: str, probe: Probe, row: int) -> str:
        output = self.subject.outputs.describe([row] if mode == FORWARD else self.cotangents[row].entries)
        return f"  of:        {output}\n  in:        {self.subject.inputs.describe(probe.entries)}\n"

    def _refutation(self, mode: str, probe: Probe, row: int, claimed: float, seen: Estimate) -> GradientError:
        subject = self.subject
        unit = probe.length * subject.gain
        claimed, numerical, error = np.array([claimed, seen.value[row], seen.error[row]]) / unit
        ratio = f"\n  ratio:     {claimed / numerical:.8g}" if abs(numerical) > error else ""
        return GradientError(
            f"the derivative of order {subject.order} is wrong, in mode: {subject.mode_name(mode)}\n"
            f"{self.describe(mode, probe, row)}"
            f"  claimed:   {claimed:.12g}\n  numerical: {numerical:.12g} ± {error:.1e}{ratio}",
            subject.order,
            subject.mode_name(mode),
            subject.inputs.names[probe.leaf],
        )

    def _weigh_doubts(self, doubts: list[_Doubt], confirmed: dict[int, float]) -> None:
        """An entry that rounding hides is let through if it is negligible in its array, or nearly resolved."""
        for doubt in sorted(doubts, key=lambda doubt: not doubt.cause):
            negligible = doubt.tolerance <= _RESOLVED * confirmed[doubt.probe.leaf]
            blurred = doubt.tolerance <= _BLURRED * abs(doubt.numerical)
            if doubt.cause:
                cause = doubt.cause
            elif not np.isfinite(doubt.tolerance + doubt.claimed):
                cause = "this is an edge of the domain, or a singular point. Check further inside"
            elif doubt.contradicted or not (negligible or blurred):
                cause = "rounding drowns the signal. Remove a large offset, or check large and small terms apart"
            else:
                continue
            raise CannotJudgeError(f"cannot judge {self._describe_doubt(doubt, cause)}", cause in (_KINK, _TIE))
        if doubts:
            cause = f"rounding would hide a small fault in {len(doubts)} of the entries, such as this one"
            warnings.warn(f"only a coarse check of {self._describe_doubt(doubts[0], cause)}", ResolutionWarning, 2)

    def _describe_doubt(self, doubt: _Doubt, cause: str) -> str:
        claimed, numerical, tolerance = np.array([doubt.claimed, doubt.numerical, doubt.tolerance]) / self.subject.gain
        return (
            f"order {self.subject.order} ({self.subject.mode_name(doubt.mode)}): {cause}\n"
            f"{self.describe(doubt.mode, doubt.probe, doubt.row)}"
            f"  claimed:   {claimed:.12g}\n  numerical: {numerical:.12g} ± {tolerance:.1e}"
        )

    def balanced_weights(self, mode: str) -> Vector:
        """A random tangent or cotangent under which all entries count about equally, for the next order to use."""
        subject = self.subject
        own = [at for at, probe in enumerate(self.probes) if probe.leaf < subject.arguments]
        if mode == REVERSE:
            response = self.response[own].max(axis=0)
        else:
            response = np.zeros(subject.inputs.spans[subject.arguments - 1].stop)
            for at in own:
                response[self.probes[at].entries] = self.response[at].max() / np.abs(self.probes[at].weights)
        felt = response > 0
        weights: Vector = np.ones_like(response)
        if felt.any():
            # Powers of two, and a limited range, so that balancing neither rounds nor underflows.
            weights[felt] = np.exp2(np.clip(np.round(np.log2(response[felt].min() / response[felt])), -200, 0))
            weights[~felt] = np.median(weights[felt])
        # Never 1, which would hide a forgotten factor.
        weights *= 0.8125 * random_weights(len(weights), self.settings.rng)
        return weights
