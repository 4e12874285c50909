"""High derivatives of `det`, by Cauchy's integral. Minors would take exponential time, and series of traces cancel.

The cofactors of a + z e are a polynomial in z, so a mean over n points of a circle gives a coefficient exactly. Its
rounding error is that of the largest term on the circle. So the radius is where the wanted term stands out most.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.numpy.arithmetic import maximum
from autodiff.numpy.complex_numbers import real
from autodiff.numpy.creation import zeros_like
from autodiff.numpy.exponential import exp, log
from autodiff.numpy.joining import stack
from autodiff.numpy.linalg.matrices import diagonal_of, factors
from autodiff.numpy.linalg.minors import Powers, product_in_range
from autodiff.numpy.logic import where
from autodiff.tracing.bodies import trace_apart
from autodiff.tracing.tensor import Tensor
from autodiff.transforms.control import scan
from prims.ir.types import complex_dtype, float_limits, is_complex
from prims.primitives import linalg
from prims.primitives.constants import literal

# The search narrows the logarithm of the radius to about 0.1, in rounds of several radii and angles.
_ROUNDS, _RADII, _ANGLES = 6, 9, 5


def _in_front(values: Any, like: Tensor) -> Tensor:
    """Constants along a new first axis."""
    dtype = complex_dtype(like.dtype) if np.iscomplexobj(values) else like.dtype
    return Tensor(literal(np.reshape(values, (-1,) + (1,) * like.ndim), dtype))


def _scale_of(a: Tensor) -> Any:
    largest = abs(a).max((-2, -1))
    return where(largest == 0, 1, largest)


def _best_circle(a: Tensor, directions: Sequence[Tensor], order: int) -> tuple[Any, Any]:
    """The radius, and the geometric mean of the pivots of the largest cofactor there. All entries are at most 1."""
    limits, n = float_limits(a.dtype), a.shape[-1]
    lowest, highest = 0.9 * math.log(limits.tiny), -2 * math.log(limits.eps)
    angles = 0.2 + 2 * np.pi * np.arange(_ANGLES) / _ANGLES
    spokes = sum(_in_front(np.exp(1j * at * angles), x) * x for at, x in enumerate(directions, 1))
    # The search must see the rounding error of a direction of low rank, even where that happens to cancel.
    spokes *= Tensor(literal(1 + 16 * limits.eps * np.random.default_rng(0).normal(size=(n, n)), a.dtype))

    def narrowed(carry: Any, _: None) -> Any:
        low, high = carry[:2]
        step = (high - low) / (_RADII - 1)
        logs = low + step * _in_front(np.arange(_RADII), low)
        pivots = diagonal_of(factors(linalg.ldu, a + exp(logs)[:, None, ..., None, None] * spokes)[0])
        sizes = maximum(log(abs(pivots[..., :-1])).sum(-1).max(1), lowest * (n - 1))
        # Where any radius will do, a moderate one is best.
        best = _in_front(np.arange(_RADII), low) == (sizes - order * logs + abs(logs) / 64).argmin(0)
        centre, size = (where(best, x, 0).sum(0) for x in (logs, sizes))
        return (maximum(centre - step, lowest), centre + step, centre, size), None

    zero = zeros_like(real(a[..., 0, 0]))
    (*_, centre, size), _ = scan(narrowed, (zero + lowest, zero + highest, zero, zero), length=_ROUNDS)
    return exp(centre), exp(size / (n - 1))


def _integral(cofactors: Callable[[Tensor], Tensor], a: Tensor, directions: Sequence[Tensor], powers: Powers) -> Any:
    n, order = a.shape[-1], sum(powers)
    scale, lengths = _scale_of(a), [_scale_of(x) * (order / power) for x, power in zip(directions, powers)]
    a, *directions = (x / size[..., None, None] for x, size in zip((a, *directions), (scale, *lengths)))
    radius, pivot = _best_circle(a, directions, order)
    # One circle picks the terms of this degree. Among those, one more for each direction picks its power.
    counts = [n, *[power + 1 if len(powers) > 1 else 1 for power in powers]]
    common, *own = np.indices(counts).reshape(len(counts), -1) / np.array(counts)[:, None]
    turns = common + np.array(own)
    moved = sum(_in_front(np.exp(2j * np.pi * turn), x) * x for turn, x in zip(turns, directions))
    values = cofactors((a + radius[..., None, None] * moved) / pivot[..., None, None])
    mean = (_in_front(np.exp(-2j * np.pi * (np.array(powers) @ turns % 1)), a) * values).mean(0)
    along = [pivot / radius * length * k for length, power in zip(lengths, powers) for k in range(1, power + 1)]
    volume = product_in_range(stack([*along, *[pivot * scale] * (n - 1 - order)], -1))
    return (mean if is_complex(a.dtype) else real(mean)) * volume[..., None, None]


def cofactors_by_contour(
    cofactors: Callable[[Tensor], Tensor], a: Tensor, directions: Sequence[Tensor], powers: Powers
) -> Any:
    """`cofactors` at `a`, differentiated along each direction as often as its power says."""
    operands = [x._node for x in (a, *directions)]
    integral = lambda inputs: _integral(cofactors, inputs[0], inputs[1:], powers)
    return Tensor(trace_apart("det", [x.type for x in operands], integral).inline(*operands)[0])
