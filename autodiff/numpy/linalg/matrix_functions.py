"""Matrix powers, exponentials, square roots and logarithms."""

import math
import operator as python
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.numpy.arithmetic import maximum
from autodiff.numpy.creation import ones_like
from autodiff.numpy.exponential import log
from autodiff.numpy.linalg.matrices import (
    adjoint,
    as_matrices,
    diagonal_matrix,
    diagonal_of,
    held,
    identity_like,
    require_matrices,
)
from autodiff.numpy.linalg.scalar_functions import ScalarFunction
from autodiff.numpy.linalg.solving import inv, solve
from autodiff.numpy.linalg.spectral_functions import diagonalized, matrix_function
from autodiff.numpy.logic import where
from autodiff.numpy.powers import sqrt
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise, as_tensor
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from autodiff.transforms.control import cond, scan
from prims.ir.types import float_limits, real_dtype
from prims.primitives import elementwise as ew
from prims.primitives.constants import iota

_DEGREE = 13
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]


@operator
def matrix_power(a: ArrayLike, n: int) -> Array:
    """The product of `n` copies of `a`, or of its inverse if `n` is negative. `n` is a known integer."""
    x, n = as_tensor(a), python.index(n)
    require_matrices(x, square=True)
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        return x if n else identity_like(x)
    half = matrix_power(x, n // 2)
    return half @ half @ x if n % 2 else half @ half


def _pade_minus_identity(a: Tensor) -> Any:
    a2 = a @ a
    a4 = a2 @ a2
    a6 = a4 @ a2

    def in_squares(c: list[float]) -> Any:
        high = a6 @ (c[4] * a2 + c[5] * a4 + c[6] * a6)
        return high + c[3] * a6 + c[2] * a4 + c[1] * a2 + c[0] * identity_like(a)

    even, odd = in_squares(_PADE[0::2]), a @ in_squares(_PADE[1::2])
    return solve(even - odd, 2 * odd)


def _squared(rest: Tensor, ones: Tensor) -> tuple[Any, Any]:
    """Square `rest + diag(ones)`.

    A diagonal entry keeps its 1 apart until it has decayed. So a slow mode is not rounded away while a fast one sets
    the scale, and a decayed one keeps its relative accuracy.
    """
    merged = where(diagonal_of(rest).real < -0.5, ones, 0)
    rest, ones = rest + diagonal_matrix(merged), ones - merged
    return rest @ rest + (ones[..., :, None] + ones[..., None, :]) * rest, ones


@operator
def expm(a: ArrayLike) -> Array:
    """The matrix exponential, by scaling and squaring.

    It is NaN where scaling would flush entries that matter to zero: above a 1-norm of 1e292, or 1e31 in float32.
    """
    x = as_matrices(a)
    if not x.size:
        return x
    # Scaled to a norm of 2. The value alone would allow 5.4, but the approximant's error grows with each derivative.
    size = abs(held(x)).sum(-2, keepdims=True).max(-1, keepdims=True)
    squarings = maximum(-apply_pointwise(ew.floor, 1 - log(size) / math.log(2)), 0)
    affordable = -float_limits(x.dtype).minexp - float_limits(x.dtype).nmant
    scale = where(squarings <= affordable, 0.5**squarings, np.nan)
    most = where(squarings <= affordable, squarings, 0).max()
    # Reverse mode keeps a state for each step of a loop, taken or not. Two short loops keep few.
    side = math.ceil(affordable**0.5)
    counts = Tensor(iota(size=side, dtype=squarings.dtype))

    def step(state: tuple[Tensor, Tensor], done: Tensor) -> Any:
        def square(rest: Tensor, ones: Tensor) -> tuple[Any, Any]:
            due = done < squarings
            # A finished matrix is left out, since squaring it further could overflow.
            new_rest, new_ones = _squared(where(due, rest, 0), ones)
            return where(due, new_rest, rest), new_ones

        return cond(done < most, square, lambda *same: same, *state), None

    def steps(state: tuple[Tensor, Tensor], done: Tensor) -> Any:
        return cond(done < most, lambda state: scan(step, state, done + counts)[0], lambda same: same, state), None

    start = _pade_minus_identity(x * scale), ones_like(x[..., 0])
    (rest, ones), _ = scan(steps, start, side * counts)
    return rest + diagonal_matrix(ones)


def _of_hermitian_part(function: Callable[[Tensor], Any], a: ArrayLike) -> Any:
    x = as_matrices(a)
    if not x.size:
        return x
    diagonal, vectors = diagonalized(0.5 * x + 0.5 * adjoint(x))
    return vectors @ matrix_function(ScalarFunction.of(function, real_dtype(x.dtype)), diagonal) @ adjoint(vectors)


@operator
def sqrtm(a: ArrayLike) -> Array:
    """The positive definite square root of `(a + a.mT.conj()) / 2`, or NaN if that has a negative eigenvalue.

    Derivatives hold where eigenvalues tie.
    """
    return _of_hermitian_part(sqrt, a)


@operator
def logm(a: ArrayLike) -> Array:
    """The Hermitian logarithm of `(a + a.mT.conj()) / 2`, or NaN unless that is positive definite.

    Derivatives hold where eigenvalues tie.
    """
    return _of_hermitian_part(log, a)
