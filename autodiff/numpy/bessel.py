"""Bessel functions. Every derivative is accurate at 0, near it, and for large arguments."""

import math
from typing import Any

from autodiff.numpy.arithmetic import sign
from autodiff.numpy.exponential import exp
from autodiff.numpy.families import family, is_double, series, terms_from
from autodiff.numpy.logic import where
from autodiff.numpy.powers import sqrt
from autodiff.numpy.predicates import isinf
from autodiff.numpy.trigonometric import cos, sin
from autodiff.tracing.operators import operator
from autodiff.tracing.tensor import Array, ArrayLike, Tensor

__all__ = ["i0", "i0e", "i1", "i1e", "j0", "j1"]


def _radius(x: Tensor, n: int) -> int:
    """From here on, the asymptotic series for order n reaches full precision before it diverges."""
    return (24 if is_double(x) else 12) + 8 * (n // 5)


def _asymptotic_terms(radius: int, n: int, phase: complex, rate: complex) -> list[Any]:
    """The n-th derivative of exp(rate·x) Σ aₖ / (phase·x)ᵏ / √(2πx) has that form too: its terms at the radius."""
    terms: list[Any] = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, 2 * radius):
        terms.append(terms[-1] * (2 * k - 1) ** 2 / (8 * k * radius * phase))
    for _ in range(n):
        terms = [rate * term - (k - 0.5) / radius * before for k, (before, term) in enumerate(zip([0, *terms], terms))]
    return terms


def _with_parity(value: Any, x: Tensor, n: int) -> Any:
    """The n-th derivative of an even function, from its value at |x|."""
    return value * sign(x) if n % 2 else value


def _i0_at_origin(n: int) -> float:
    return 0.0 if n % 2 else math.comb(n, n // 2) / 2**n


def _i0_near(x: Tensor, n: int) -> Any:
    radius, odd = _radius(x, n), n % 2

    def ratio(k: int) -> float:
        power = 2 * k + odd
        return radius**2 * (power + n - 1) / ((power + n) * power * (power - 1))

    total = series(terms_from(_i0_at_origin(n + odd), ratio), (x / radius) ** 2)
    return total * x if odd else total


def _i0_far_scaled(size: Tensor, n: int) -> Any:
    radius = _radius(size, n)
    return series(_asymptotic_terms(radius, n, 1, 1), radius / size) / sqrt(size)


def _i0_derivative(x: Tensor, n: int) -> Any:
    size = abs(x)
    # exp(|x|) overflows a little before the result does.
    far = where(isinf(x), math.inf, exp(size / 2) * _i0_far_scaled(size, n) * exp(size / 2))
    return where(size < _radius(x, n), _i0_near(x, n), _with_parity(far, x, n))


def _i0e_on_the_right(x: Tensor, n: int) -> Any:
    """Kummer's series, whose terms have one sign. Leibniz's rule on exp(-x)·i0(x) would lose a factor x each order."""
    radius = _radius(x, n)
    first = (-4) ** n * _i0_at_origin(2 * n) / 2**n * math.exp(-radius)
    near = series(terms_from(first, lambda k: 2 * radius * (k - 0.5) / ((n + k) * k)), x / radius)
    far = series(_asymptotic_terms(radius, n, 1, 0), radius / x) / sqrt(x)
    return where(x < radius, near * math.exp(radius) * exp(-2 * x), far)


def _scaled_derivative(x: Tensor, n: int, kind: int) -> Any:
    size = abs(x)
    if not n:
        right = where(size < _radius(x, kind), exp(-size) * _i0_near(size, kind), _i0_far_scaled(size, kind))
    else:
        # For positive x, i1e = i0e + i0e'.
        right = _i0e_on_the_right(size, n) + _i0e_on_the_right(size, n + 1) if kind else _i0e_on_the_right(size, n)
    return where(x == 0, _i0_at_origin(n + kind), _with_parity(right, x, n + kind))


def _j0_near(x: Tensor, n: int) -> Any:
    """Miller's recurrence, downwards, on uₖ = Jₖ·k! / (x/2)ᵏ. It is scaled so that J₀ + 2J₂ + 2J₄ + ... is 1."""
    start, square = 2 * _radius(x, n) + (14 if is_double(x) else 6), x * x / 4
    u: dict[int, Any] = {start + 1: 0.0, start: 1.0}
    for k in range(start, 0, -1):
        u[k - 1] = u[k] - square * (u[k + 1] * (1 / (k * (k + 1))))
    total = u[start]
    for k in range(start, 0, -2):
        total = u[k - 2] + square * (total * (1 / (k * (k - 1))))
    # 2Jₖ' = Jₖ₋₁ - Jₖ₊₁, and J₋ₖ = (-1)ᵏ Jₖ.
    weights = {k: (-1) ** ((n + k) // 2) * math.comb(n, (n + k) // 2) * (2 if k else 1) for k in range(n, -1, -2)}
    combination = sum(weight / 2**n / math.factorial(k) * u[k] * (x / 2) ** k for k, weight in weights.items())
    return combination / (2 * total - u[0])


def _j0_derivative(x: Tensor, n: int) -> Any:
    size, radius = abs(x), _radius(x, n)
    # Hankel's expansion. Its phase of -π/4 goes into the terms, since x - π/4 would round.
    terms = _asymptotic_terms(radius, n, 1j, 1j)
    inverse = radius / size
    even, odd = (series([(term / 1j ** (n + at)).real for term in terms[at::2]], inverse**2) for at in (0, 1))
    turn = math.sqrt(2) * (1 - 1j) * 1j**n
    wave, ahead = (factor.real * cos(size) - factor.imag * sin(size) for factor in (turn, 1j * turn))
    far = where(isinf(x), 0, (even * wave + odd * inverse * ahead) / sqrt(size))
    return where(size < radius, _j0_near(x, n), _with_parity(far, x, n))


_i0, _j0 = family("i0", _i0_derivative), family("j0", _j0_derivative)
_i0e = family("i0e", lambda x, n: _scaled_derivative(x, n, 0))
_i1e = family("i1e", lambda x, n: _scaled_derivative(x, n, 1))


@operator
def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    return _i0(x, 0)


@operator
def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 1."""
    return _i0(x, 1)


@operator
def i0e(x: ArrayLike) -> Array:
    """`exp(-abs(x)) * i0(x)`. At its kink at 0, the derivatives are those of `i0`."""
    return _i0e(x, 0)


@operator
def i1e(x: ArrayLike) -> Array:
    """`exp(-abs(x)) * i1(x)`. At 0, where only the first exists, the derivatives are those of `i1`."""
    return _i1e(x, 0)


@operator
def j0(x: ArrayLike) -> Array:
    """The Bessel function of the first kind and order 0."""
    return _j0(x, 0)


@operator
def j1(x: ArrayLike) -> Array:
    """The Bessel function of the first kind and order 1."""
    return -_j0(x, 1)
