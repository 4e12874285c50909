"""Holding a higher derivative to the function itself.

Each order is otherwise held to the order below. That misses a rule which is right at the point and wrong around it,
such as +sin for the slope of cos at 0: its own derivative is faithfully computed, and is not the function's.
"""

import contextlib
import warnings
from dataclasses import replace

import numpy as np

from autodiff.testing.comparison import SAFETY, Comparison
from autodiff.testing.differences import Ladder
from autodiff.testing.laws import broken
from autodiff.testing.probes import Probe
from autodiff.testing.subjects import Map, Vector
from autodiff.testing.verdicts import CannotJudgeError, GradientError, ResolutionWarning

# How many directions that disagree are looked into.
_HEARINGS = 2


def check_expansion(first: Comparison, order: int, mode: str, along: Map, cotangent: Vector | None = None) -> None:
    """`along(direction)` is the claimed derivative of this order along a line, times the `cotangent`, if any."""
    subject, lines = first.subject, list(zip(first.probes, first.ladders))
    if subject.inputs.size > 1:
        # Mixed partials show only where entries move together.
        direction = first.random_direction()
        lines.append((Probe(0, np.arange(len(direction)), direction), first.ladder(direction)))
    hearings = 0
    for probe, ladder in lines:
        claimed, (numerical, error) = along(probe.dense(subject.inputs.size)), ladder.higher(order)
        if cotangent is not None:
            numerical, error = np.array([cotangent @ numerical]), np.array([np.abs(cotangent) @ error])
        differs = np.abs(claimed - numerical) > 2 * SAFETY * error + first.settings.rtol * np.abs(numerical)
        if not differs.any() or (hearings := hearings + 1) > _HEARINGS:
            continue
        # Beside the point even a gross fault is a sliver of the first derivative. A slight one may be no more than the
        # error of a function that is computed by iteration, which rtol allows.
        gross = np.any(differs & (np.abs(claimed - numerical) > np.abs(numerical) / 100))
        if not _is_wrong_nearby(first, probe, ladder, 1e-12 if gross else first.settings.rtol):
            continue
        row = int(differs.argmax())
        output = subject.outputs.describe([row]) if cotangent is None else "a random multiple or sum of the outputs"
        claimed, numerical, error = np.array([claimed[row], numerical[row], error[row]]) / probe.length**order
        details = (
            f"  of:        {output}\n  in:        {subject.inputs.describe(probe.entries)}\n"
            f"  claimed:   {claimed:.12g}\n  numerical: {numerical:.12g} ± {error:.1e}\n"
            "  The first derivative is right at this point, and wrong beside it."
        )
        in_one_array = len(probe.entries) <= len(subject.inputs.spans[probe.leaf])
        raise broken("is wrong", order, mode, details, subject.inputs.names[probe.leaf] if in_one_array else None)


def _is_wrong_nearby(first: Comparison, probe: Probe, ladder: Ladder, rtol: float) -> bool:
    """A difference of high order misses fine features, so it convicts only if the first derivative bears it out."""
    settings, mode = replace(first.settings, rtol=rtol), next(iter(first.subject.derivatives))
    for point in ladder.points_beside():
        try:
            with warnings.catch_warnings(), contextlib.suppress(CannotJudgeError, ArithmeticError, ValueError):
                warnings.simplefilter("ignore", ResolutionWarning)
                Comparison(replace(first.subject, point=point), settings, [probe], suspicious=True).check(mode)
        except GradientError:
            return True
    return False
