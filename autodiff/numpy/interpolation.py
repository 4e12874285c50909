"""Interpolation and polynomials."""

from autodiff.numpy.arithmetic import clip
from autodiff.numpy.complex_numbers import from_parts, imag, iscomplexobj, real
from autodiff.numpy.creation import zeros
from autodiff.numpy.discrete import searchsorted
from autodiff.numpy.families import horner
from autodiff.numpy.joining import concatenate, unstack
from autodiff.numpy.logic import where
from autodiff.numpy.predicates import isnan
from autodiff.numpy.reshaping import broadcast_to
from autodiff.numpy.searching import argsort
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import common_shape, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor

__all__ = ["interp", "polyval"]


@operator
def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    """The polynomial with the coefficients `p`, the highest power's first. Further axes of `p` broadcast with `x`."""
    p, x = map(Tensor, promote(p, x)[0])
    if not p.ndim:
        raise ValueError("the coefficients are 0-D; give them an axis, with the highest power's first")
    shape = common_shape(p.shape[1:], x.shape)
    return broadcast_to(horner(unstack(p), x), shape) if len(p) else zeros(shape, x.dtype)


def _one_period(knots: Tensor, values: Tensor, period: ArrayLike) -> tuple[Tensor, Tensor]:
    """The table reduced to [0, period) and sorted, with one more point at each end."""
    order = argsort(knots % period)
    knots, values = (knots % period)[order], values[order]
    return concatenate([knots[-1:] - period, knots, knots[:1] + period]), concatenate([values[-1:], values, values[:1]])


@operator
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: ArrayLike | None = None,
) -> Array:
    """Straight lines between the points (xp, fp), for ascending `xp`. Differentiable in all three.

    Outside, the result is `left` or `right`, by default the end values, unless the table repeats with `period`.
    At a knot the slope is that of the segment to its right, and at the last knot that of the last segment.
    """
    if iscomplexobj(fp):
        given = (fp, left, right)
        parts = ([None if y is None else part(y) for y in given] for part in (real, imag))
        return from_parts(*[interp(x, xp, values, low, high, period) for values, low, high in parts])
    x, knots, values = map(Tensor, promote(x, xp, fp, floating=True)[0])
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError("xp and fp must be 1-D, of one length, and not empty")
    if period is not None:
        if isinstance(period, int | float) and period == 0:
            raise ValueError("the period is zero; leave it out if the table does not repeat")
        x, (knots, values) = x % abs(period), _one_period(knots, values, abs(period))
    last = len(knots) - 1
    start = clip(searchsorted(knots, x, "right") - 1, 0, max(last - 1, 0))
    end = clip(start + 1, 0, last)
    below, above, width = x < knots[0], x > knots[last], knots[end] - knots[start]
    # An infinite x or a repeated knot must not reach the quotient: masks end where the table is indexed.
    idle = below | above | (width == 0)
    share = where(idle, 1, where(idle, 0, x - knots[start]) / where(idle, 1, width))
    between = where(isnan(x), x, (1 - share) * values[start] + share * values[end])
    return where(
        below, values[0] if left is None else left, where(above, values[last] if right is None else right, between)
    )
