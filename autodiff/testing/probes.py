"""Which directions to try. Entries are tried one by one if they are few, and otherwise in groups of like size."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from autodiff.testing.differences import coordinate_scales
from autodiff.testing.subjects import EPSILON, FORWARD, REVERSE, Layout, Map, Settings, Subject, Vector, finite

# A group's norm is at most this many times its smallest entry, so a fault of 1% in that entry exceeds the default rtol.
_SPREAD = 2.0**12
_PASSES_PER_PROBE = 32


class Probe(NamedTuple):
    """A direction that moves some entries of one array."""

    leaf: int
    entries: Vector
    weights: Vector

    @property
    def length(self) -> float:
        return float(np.abs(self.weights).max())

    def dense(self, size: int) -> Vector:
        vector = np.zeros(size)
        vector[self.entries] = self.weights
        return vector


def random_weights(size: int, rng: np.random.Generator) -> Vector:
    """Of either sign, far from zero, and with few bits, so that steps along them are exact."""
    return rng.integers(33, 65, size) * (2 * rng.integers(0, 2, size) - 1) / 64 if size > 1 else np.ones(size)


def _groups(magnitudes: Vector, count: int) -> list[Vector]:
    """Cut at the widest gaps in magnitude, and at even intervals, so that no large entry hides a small one."""
    if count >= len(magnitudes) or count == 1:
        return np.array_split(np.arange(len(magnitudes)), min(count, len(magnitudes)))
    order = np.argsort(magnitudes)
    logs = np.log2(np.maximum(magnitudes[order], 1e-300))
    widest = np.argsort(-np.diff(logs), kind="stable")[: count // 2] + 1
    smallest = logs[np.argmax(magnitudes[order] > 0)]
    even = np.searchsorted(logs, np.linspace(smallest, logs[-1], count - count // 2 + 1)[1:-1])
    return [group for group in np.split(order, np.unique([*widest, *even])) if len(group)]


def _bands(magnitudes: Vector, spread: float) -> list[Vector]:
    """Cut so that each entry is at least 1 / `spread` of the norm of its band. Zeros are a band of their own."""
    order, bands = np.argsort(magnitudes), []
    while len(order):
        norms = np.hypot.accumulate(magnitudes[order])
        count = np.searchsorted(norms, spread * norms[0], "right")
        bands.append(order[:count])
        order = order[count:]
    return bands


def _visible_groups(entries: Vector, magnitudes: Vector, scales: Vector, spread: float) -> list[Vector]:
    """A tiny coordinate is parted from ordinary ones too, since only alone can it take steps longer than itself."""
    bands = [entries[band] for band in _bands(magnitudes[entries], spread)]
    return [band[part] for band in bands for part in _bands(scales[band], _SPREAD**2)]


def choose_probes(
    layout: Layout, leading: int, scales: Vector, magnitudes: Sequence[Vector], settings: Settings
) -> list[Probe]:
    """Probes that cover every entry. The first `leading` arrays share the budget, and the others get one each.

    The first of the `magnitudes` says how much each entry counts overall, and the others how much in single results.
    The budget is exceeded as far as it takes for no entry to be lost beside larger ones.
    """
    few = sum(map(len, layout.spans[:leading])) <= settings.probes
    share = settings.probes if few else max(1, settings.probes // leading)
    overall, *singles = (finite(np.abs(row)) for row in magnitudes)
    spread = np.clip(0.1 / max(settings.rtol, EPSILON), 2**7, _SPREAD)
    probes = []
    for leaf, span in enumerate(layout.spans):
        if not span:
            continue
        groups = [span.start + at for at in _groups(overall[span.start : span.stop], share if leaf < leading else 1)]
        if leaf < leading and not few and settings.probes > 1:
            groups = [part for group in groups for part in _visible_groups(group, overall, scales, spread)]
            for row in singles:
                groups += _for_lost_entries(groups, row, scales, spread)
        probes += [Probe(leaf, group, scales[group] * random_weights(len(group), settings.rng)) for group in groups]
    return probes


def _for_lost_entries(groups: list[Vector], magnitudes: Vector, scales: Vector, spread: float) -> list[Vector]:
    """More groups, for entries that none shows by these magnitudes. Small ones occur by chance, so it is lax."""
    shown = [group[16 * spread * magnitudes[group] >= np.hypot.reduce(magnitudes[group])] for group in groups]
    lost = np.setdiff1d(np.concatenate(groups), np.concatenate(shown))
    above_rounding = np.where(magnitudes > EPSILON * magnitudes.max(), magnitudes, 0)
    return _visible_groups(lost, above_rounding, scales, 16 * spread)


def input_probes(subject: Subject, settings: Settings) -> list[Probe]:
    scales, size = coordinate_scales(subject.point), subject.outputs.size
    magnitudes = [scales]
    if subject.inputs.size > settings.probes > 1 and (pull := _pullback(subject, settings)):
        alone = [at for span in subject.outputs.spans if size <= settings.probes or len(span) == 1 for at in span]
        singles = [np.eye(1, size, at)[0] for at in alone[: settings.probes] if size > 1]
        magnitudes = [scales * pull(cotangent) for cotangent in (random_weights(size, settings.rng), *singles)]
    return choose_probes(subject.inputs, subject.arguments, scales, magnitudes, settings)


def _pullback(subject: Subject, settings: Settings) -> Map | None:
    """Reverse mode shows which entries are small. Without it, that takes a forward pass for each entry."""
    if pull := subject.derivatives.get(REVERSE, subject.guide):
        return partial(pull, subject.point)
    size, count = subject.inputs.size, subject.inputs.spans[subject.arguments - 1].stop
    if subject.form == "elementwise" or not settings.probes < count <= _PASSES_PER_PROBE * settings.probes:
        return None
    columns = np.array([subject.derivatives[FORWARD](subject.point, np.eye(1, size, at)[0]) for at in range(count)])
    return lambda cotangent: np.pad(columns @ cotangent, (0, size - count))
