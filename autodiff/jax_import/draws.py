"""The derivative of a gamma draw in its shape, on which JAX builds beta, Dirichlet, chi-square, F and t draws.

The draw x keeps its quantile, so u = log x moves at the rate -∂P(a, x)/∂a over the density of u. That is written
without a loop, so it has derivatives of every order in both modes.
"""

from typing import Any

import numpy as np

from autodiff import numpy as xp
from autodiff.jax_import.translation import Site, translates, widened
from autodiff.numpy.declare import Pointwise, pointwise
from autodiff.numpy.families import horner
from autodiff.tracing.promotion import apply_pointwise
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Op
from prims.primitives import elementwise as ew

# Below this draw, so many terms of the series reach full precision.
_SMALL, _TERMS = 3.0, 32
# The integral ends where its integrand has fallen by e to this power.
_DECAY = 45.0
_POINTS = 48


def _by_series(a: Tensor, u: Tensor) -> Any:
    """From P(a, x) = x^a e^-x Σ xⁿ / Γ(a + n + 1)."""
    shifted = a[..., None] + np.arange(1, _TERMS, dtype=a.dtype)
    terms = xp.exp(xp.cumsum(u[..., None] - xp.log(shifted), -1))
    first = xp.digamma(a + 1) - u
    return (first + xp.sum(terms * (first[..., None] + xp.cumsum(1 / shifted, -1)), -1)) / a


def _log_less_digamma(a: Tensor) -> Any:
    """The two cancel for a large `a`, where the asymptotic series takes over."""
    series = (0.5 + horner([-1 / 240, 1 / 252, -1 / 120, 1 / 12], a**-2) / a) / a
    return xp.where(a > 30, series, xp.log(a) - xp.digamma(a))


def _by_quadrature(a: Tensor, x: Tensor) -> Any:
    """The integral of |s - ψ(a)| times the density of s, relative to that of u, over the tail that starts at u."""
    a, x = a[..., None], x[..., None]
    left, share = x < a, _DECAY / x
    reach = share + xp.sqrt(2 * share)
    length = xp.minimum(xp.where(left, reach, xp.log1p(reach)), _DECAY / (abs(a - x) + 1e-3))
    span = apply_pointwise(ew.stop_gradient, xp.where(left, -length, length))
    points, weights = (part.astype(a.dtype) / 2 for part in np.polynomial.legendre.leggauss(_POINTS))
    t = span * (points + 0.5)
    density = xp.exp((a - x) * t - x * (xp.expm1(t) - t))
    return xp.sum(span * weights * (xp.log1p((x - a) / a) + _log_less_digamma(a) + t) * density, -1)


def _rate_of_logarithm(a: Tensor, x: Tensor, u: Tensor) -> Any:
    small = x < _SMALL
    return xp.where(small, _by_series(a, xp.where(small, u, 0)), _by_quadrature(a, xp.where(small, _SMALL, x)))


def _rate(a: Tensor, x: Tensor) -> Any:
    # A draw that has underflowed stays 0.
    safe = xp.where(x == 0, 1, x)
    return xp.where(x == 0, 0, safe * _rate_of_logarithm(a, safe, xp.log(safe)))


def _partial_in_shape(drawn: Tensor, a: Tensor, *, log_space: bool) -> Any:
    moving, a = widened(apply_pointwise(_draw, drawn, a, log_space=log_space)), widened(a)
    return _rate_of_logarithm(a, xp.exp(moving), moving) if log_space else _rate(a, moving)


_draw: Op = pointwise("gamma_draw", lambda drawn, a, **_: drawn, Pointwise(lambda *_, **__: None, _partial_in_shape))


@translates("random_gamma")
def _gamma(site: Site, key: Tensor, a: Tensor, *, log_space: bool) -> Any:
    (drawn,) = site.run_in_jax([key, apply_pointwise(ew.stop_gradient, a)])
    return apply_pointwise(_draw, drawn, a, log_space=log_space)


@translates("random_gamma_grad")
def _gamma_grad(_site: Site, a: Tensor, x: Tensor) -> Any:
    return _rate(*xp.broadcast_arrays(widened(a), widened(x)))
