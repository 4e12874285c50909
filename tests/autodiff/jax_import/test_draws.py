"""A random draw moves with its parameters."""

import jax
import mpmath as mp
import numpy as np
from jax import random

import autodiff as ad
from tests.support.against_jax import assert_trees_close, interpreted

KEY = random.key(0)
SHAPES = np.array([0.002, 0.3, 2.5, 3.2, 3.5, 4.0, 9.0, 400.0])


def derivatives_at_a_fixed_quantile(shape, logarithm, order):
    """Those of the logarithm of a gamma draw."""
    with mp.workdps(20):
        cdf = lambda a, u: mp.log(mp.gammainc(a, 0, mp.exp(u), regularized=True))
        with mp.workdps(120):
            level = cdf(shape, logarithm)
        moved = lambda a: mp.findroot(lambda u: cdf(a, u) - level, (logarithm, logarithm + 1e-6))
        return [float(mp.diff(moved, shape, n)) for n in range(1, order + 1)]


def test_gamma_draws_keep_their_quantiles_through_third_order():
    def chain(draw, shapes):
        slopes = [ad.from_jax(draw)]
        for _ in range(3):
            slopes.append(ad.grad(lambda a, inner=slopes[-1]: inner(a).sum()))
        return [slope(shapes) for slope in slopes]

    logarithms, *found = interpreted(lambda a: chain(lambda a: random.loggamma(KEY, a), a), SHAPES)
    # Both sides of the mean, and of the change from the series to the integral.
    assert {(x < a, x < 3) for a, x in zip(SHAPES, np.exp(logarithms))} >= {(True, True), (True, False), (False, False)}
    expected = [derivatives_at_a_fixed_quantile(*pair, 3) for pair in zip(SHAPES, logarithms)]
    np.testing.assert_allclose(np.transpose(found), expected, rtol=1e-9)


def test_first_derivatives_are_those_of_jax():
    def draws(a):
        return random.gamma(KEY, a), random.truncated_normal(KEY, -a, a * a)

    shapes, direction = np.array([0.7, 6.0]), np.array([1.0, -2.0])
    expected = jax.jit(lambda a: jax.jvp(draws, (a,), (direction,))[1])(shapes)
    assert_trees_close(interpreted(lambda a: ad.jvp(ad.from_jax(draws), (a,), (direction,))[1], shapes), expected)
