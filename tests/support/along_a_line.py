"""Derivatives of t -> f(x + t v): ours by several routes, and precise ones from the same source run on mpmath."""

import itertools
from types import SimpleNamespace

import jax.numpy as jnp
import mpmath
import numpy as np

import autodiff as ad
import autodiff.numpy as xp


def by_grad(f, v):
    return lambda x: xp.sum(ad.grad(f)(x) * v)


def by_jvp(f, v):
    return lambda x: ad.jvp(f, (x,), (v,))[1]


def by_vjp(f, v):
    return lambda x: xp.sum(ad.vjp(f, x)[1](1.0)[0] * v)


ROUTES = (by_grad, by_jvp, by_vjp)
# A route, whether the planner is on, and whether the function is written for JAX.
WAYS = list(itertools.product(ROUTES, (True, False), (False, True)))


def nested(f, v, order, route):
    for _ in range(order):
        f = route(f, v)
    return f


def derivative(source, v, order, way):
    """That of `source(module, x)`, on the interpreter."""
    route, planner, imported = way
    f = ad.from_jax(lambda x: source(jnp, x)) if imported else lambda x: source(xp, x)
    with ad.options(planner=planner):
        return ad.make_program(nested(f, v, order, route), "planned")(np.zeros_like(v)).interpret


def _arrays(*matrices):
    return [np.array(x.tolist(), object) for x in matrices]


def _eigh(a):
    values, vectors = _arrays(*mpmath.eigh(mpmath.matrix(a.tolist())))
    return values[:, 0], vectors


def _svd(a, full_matrices=False):
    u, s, vh = _arrays(*mpmath.svd(mpmath.matrix(a.tolist())))
    return u, s[:, 0], vh


class _Precise:
    """NumPy, on arrays of mpmath's numbers."""

    linalg = SimpleNamespace(
        eigh=_eigh,
        eigvalsh=lambda a: _eigh(a)[0],
        svd=_svd,
        inv=lambda a: _arrays(mpmath.matrix(a.tolist()) ** -1)[0],
        det=lambda a: mpmath.det(mpmath.matrix(a.tolist())),
        norm=lambda x, axis=None: np.sum(x * x, axis) ** 0.5,
    )

    def __getattr__(self, name):
        others = {"sinc": mpmath.sincpi, "i0": lambda x: mpmath.besseli(0, x), "real": mpmath.re, "imag": mpmath.im}
        scalar = ("sqrt", "exp", "log", "sin", "cos", "cosh", "tanh", "atan", "asinh", "hypot", "conj", "sign")
        if name in others or name in scalar:
            return np.frompyfunc(others.get(name) or getattr(mpmath, name), 1 + (name == "hypot"), 1)
        return (lambda x: np.var(x) ** 0.5) if name == "std" else getattr(np, name)


def precise_derivative(source, x, v, order):
    """Taken a hair off `x`, so that 0 / 0 need not be evaluated."""
    with mpmath.workdps(30 * (order + 2)):
        start, step = (np.frompyfunc(mpmath.mpmathify, 1, 1)(y) for y in (x, v))
        along = lambda t: source(_Precise(), start + (t + mpmath.mpf(10) ** -25) * step)
        return float(mpmath.diff(along, 0, order, h=mpmath.mpf(10) ** -12, addprec=0))
