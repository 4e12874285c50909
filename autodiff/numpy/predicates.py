"""Tests for NaN, infinity, sign and closeness."""

import math

from autodiff.numpy import reductions
from autodiff.numpy.creation import zeros
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise, as_float, as_inexact, as_tensor, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.types import BOOL
from prims.primitives import build, elementwise as ew

__all__ = ["allclose", "array_equal", "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "signbit"]


@operator
def isnan(x: ArrayLike) -> Array:
    """Whether `x` is NaN."""
    x = as_tensor(x)
    return x != x


@operator
def isinf(x: ArrayLike) -> Array:
    """Whether `x` is an infinity of either sign."""
    return Tensor(build.is_infinite(as_inexact(x)._node))


@operator
def isposinf(x: ArrayLike) -> Array:
    """Whether `x` is `inf`."""
    return as_float(x) == math.inf


@operator
def isneginf(x: ArrayLike) -> Array:
    """Whether `x` is `-inf`."""
    return as_float(x) == -math.inf


@operator
def isfinite(x: ArrayLike) -> Array:
    """Whether `x` is neither an infinity nor NaN."""
    return Tensor(build.is_finite(as_inexact(x)._node))


@operator
def signbit(x: ArrayLike) -> Array:
    """Whether the sign bit is set, as it is in -0.0."""
    return apply_pointwise(ew.signbit, x, floating=True)


@operator
def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `|a - b| <= atol + rtol * |b|`. An infinity is close to itself alone."""
    a, b = map(Tensor, promote(a, b, inexact=True)[0])
    close = (a == b) | ((abs(a - b) <= abs(b) * rtol + atol) & isfinite(b))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def _everywhere(holds: Tensor) -> Array:
    return reductions.sum(~holds) == 0


@operator
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `isclose` holds everywhere, as a 0-D array."""
    return _everywhere(isclose(a, b, rtol, atol, equal_nan))


@operator
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether the shapes and all entries are equal, as a 0-D array."""
    a1, a2 = as_tensor(a1), as_tensor(a2)
    if a1.shape != a2.shape:
        return zeros((), BOOL)
    return _everywhere((a1 == a2) | (isnan(a1) & isnan(a2)) if equal_nan else a1 == a2)
