"""Which directions to try. Entries are tried one by one if they are few, and otherwise in groups of like size."""

from typing import NamedTuple

import numpy as np

from autodiff.testing.subjects import Layout, Settings, Vector, finite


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


def choose_probes(layout: Layout, leading: int, scales: Vector, magnitudes: Vector, settings: Settings) -> list[Probe]:
    """Probes that cover every entry. The first `leading` arrays share the budget, and the others get one each."""
    few = sum(map(len, layout.spans[:leading])) <= settings.probes
    share = settings.probes if few else max(1, settings.probes // leading)
    magnitudes = finite(np.abs(magnitudes))
    return [
        Probe(leaf, span.start + group, scales[span.start + group] * random_weights(len(group), settings.rng))
        for leaf, span in enumerate(layout.spans)
        if span
        for group in _groups(magnitudes[span.start : span.stop], share if leaf < leading else 1)
    ]
