"""What every derivative obeys, whatever its value: linearity, adjointness, and symmetry of mixed partials."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autodiff.testing.comparison import Comparison
from autodiff.testing.differences import coordinate_scales
from autodiff.testing.probes import Probe, random_weights
from autodiff.testing.subjects import FORWARD, REVERSE, Map, Settings, Subject, Vector, rounding_noise
from autodiff.testing.verdicts import GradientError

# Far from 1 in both directions, to meet any clipping or threshold inside a rule.
_COEFFICIENTS = ((1.75, -0.625), (-(2.0**24), 0.0), (0.0, 2.0**-40))


def first_mismatch(left: Vector, right: Vector, rtol: float, noise: Callable[[], Vector]) -> int | None:
    """Where two computations of one result differ by more than rounding explains. `noise` is only asked if needed."""
    excess = np.abs(left - right) - rtol * np.minimum(np.abs(left), np.abs(right))
    differs = ~(excess <= 0) & (left != right) & ~(np.isnan(left) & np.isnan(right))
    if differs.any():
        differs &= ~(excess <= 8 * noise())
    return int(differs.argmax()) if differs.any() else None


def broken(law: str, order: int, mode: str, details: str, path: str | None = None) -> GradientError:
    return GradientError(f"the derivative of order {order} {law}, in mode: {mode}\n{details}", order, mode, path)


def check_linear(subject: Subject, mode: str, settings: Settings) -> None:
    linear, point, rng = subject.derivatives[mode], subject.point, settings.rng
    scales = coordinate_scales(point) if mode == FORWARD else np.ones(subject.outputs.size)
    u, v = (scales * rng.uniform(0.5, 1, len(scales)) * random_weights(len(scales), rng) for _ in range(2))
    at_u, at_v = linear(point, u), linear(point, v)

    def check(a: float, b: float) -> None:
        whole, parts = linear(point, a * u + b * v), a * at_u + b * at_v
        terms = ((1, a * u + b * v), (a, u), (b, v))
        slack = settings.rtol * (np.abs(a * at_u) + np.abs(b * at_v))
        noise = lambda: slack + sum(abs(factor) * rounding_noise(linear, (point, w), rng) for factor, w in terms)
        # Scaling may leave the range of float64, which is no fault of the rule.
        in_range = (np.abs(parts) < 1e290) & ((np.abs(parts) > 1e-290) | (np.abs(whole) > 1e-290))
        row = first_mismatch(np.where(in_range, whole, parts), parts, settings.rtol, noise)
        if row is not None:
            place = (subject.outputs if mode == FORWARD else subject.inputs).describe([row])
            details = f"  at {place}, for a={a:g} and b={b:g}:\n  L(a·u + b·v):    {whole[row]:.12g}\n"
            details += f"  a·L(u) + b·L(v): {parts[row]:.12g}"
            law = f"is not linear in its {'tangent' if mode == FORWARD else 'cotangent'}"
            raise broken(law, subject.order, subject.mode_name(mode), details)

    for a, b in _COEFFICIENTS:
        check(a, b)


def check_adjoint(comparison: Comparison) -> None:
    """⟨w, J v⟩ = ⟨Jᵀ w, v⟩. It holds to rounding, even where the numerical derivative is coarse."""
    subject = comparison.subject

    def noise(probe: Probe) -> Any:
        return comparison.weighed(comparison.claim_noise(FORWARD, probe)) + comparison.claim_noise(REVERSE, probe)

    for probe in comparison.probes:
        pushed = comparison.weighed(comparison.claim(FORWARD, probe), signed=True)
        pulled = comparison.claim(REVERSE, probe)
        if (row := first_mismatch(pushed, pulled, comparison.settings.rtol, partial(noise, probe))) is not None:
            details = comparison.describe(REVERSE, probe, row)
            details += f"  forward:   {pushed[row] / probe.length:.12g}\n  reverse:   {pulled[row] / probe.length:.12g}"
            path = subject.inputs.names[probe.leaf]
            raise broken("is not adjoint to forward mode", subject.order, subject.mode_name(REVERSE), details, path)


def check_symmetric(subject: Subject, mode: str, settings: Settings) -> None:
    """∂u ∂v = ∂v ∂u, for a subject that is a first derivative."""
    second, rng = subject.derivatives[mode], settings.rng
    size = subject.inputs.spans[subject.arguments - 1].stop
    x, weights = subject.point[:size], subject.point[size:]
    u, v = (coordinate_scales(x) * rng.uniform(0.5, 1, size) * random_weights(size, rng) for _ in range(2))
    held, cotangent = np.zeros_like(weights), random_weights(subject.outputs.size, rng)

    def mixed(inner: Vector, outer: Vector, evaluate: Map) -> Any:
        """The terms whose sum is the second derivative along `inner` and then `outer`."""
        if subject.history == (FORWARD,):
            point = np.concatenate([x, inner])
            if mode == FORWARD:
                return cotangent * evaluate(point, np.concatenate([outer, held]))
            return outer * evaluate(point, cotangent)[:size]
        if mode == FORWARD:
            return inner * evaluate(subject.point, np.concatenate([outer, held]))
        return outer * evaluate(subject.point, inner)[:size]

    one, other = mixed(u, v, second), mixed(v, u, second)
    wobble = lambda *vectors: rounding_noise(second, vectors, rng)
    slack = settings.rtol * np.abs(one).sum()
    noise = lambda: slack / 8 + np.abs(mixed(u, v, wobble)).sum() + np.abs(mixed(v, u, wobble)).sum()
    if first_mismatch(one.sum(keepdims=True), other.sum(keepdims=True), settings.rtol, noise) is not None:
        details = f"  along u, then v: {one.sum():.12g}\n  along v, then u: {other.sum():.12g}"
        raise broken("has mixed partials that do not commute", subject.order, subject.mode_name(mode), details)


def check_subject(subject: Subject, settings: Settings, laws: bool) -> Comparison:
    """Every check of one order."""
    comparison = Comparison(subject, settings)
    for mode in subject.derivatives:
        comparison.check(mode)
    if not laws:
        return comparison
    for mode in subject.derivatives:
        check_linear(subject, mode, settings)
        if subject.history in ((FORWARD,), (REVERSE,)):
            check_symmetric(subject, mode, settings)
    if len(subject.derivatives) == 2:
        check_adjoint(comparison)
    return comparison
