"""A zero that a program's structure proves, times an infinite slope, is zero. So is an infinite constant's slope."""

from functools import reduce

import jax
import mpmath as mp
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import assert_same

forward = lambda f: lambda x: ad.jvp(f, (x,), (xp.ones_like(x),))[1]
reverse = lambda f: lambda x: ad.vjp(f, x)[1](xp.ones_like(x))[0]
NESTS = [
    [forward],
    [reverse],
    [forward, forward],
    [reverse, forward],
    [forward, reverse],
    [reverse, reverse],
    [ad.grad] * 3,
]


def derivatives(f, *points):
    """(order, its values at the points) for each nest of modes, with the planner on and off."""
    for nest in NESTS:
        for planner in (True, False):
            with ad.options(planner=planner):
                program = ad.make_program(reduce(lambda f, mode: mode(f), nest, f), "planned")(points[0])
            yield len(nest), [program.interpret(x) for x in points]


def exact(f, x, order):
    with mp.workdps(40):
        return float(mp.diff(f, x, order))


CLAMPED = {
    "contact": (lambda x: xp.relu(1 - x) ** 2.5, lambda x: (1 - x) ** 2.5),
    "dome": (lambda x: xp.sqrt(xp.where(x < 1, 1 - x * x, 0.0)), lambda x: mp.sqrt(1 - x * x)),
    "cap": (lambda x: xp.arccos(xp.clip(x, -1, 1)), mp.acos),
    "bump": (lambda x: xp.exp(-1 / xp.maximum(1 - x, 0)), lambda x: mp.exp(-1 / (1 - x))),
    "factor": (lambda x: (xp.relu(1 - x) * xp.exp(x)) ** 1.5, lambda x: ((1 - x) * mp.exp(x)) ** 1.5),
    "in a loop": (
        lambda x: ad.fori_loop(0, 2, lambda _, total: total + xp.sqrt(xp.maximum(1 - x, 0) * x), 0 * x),
        lambda x: 2 * mp.sqrt((1 - x) * x),
    ),
    "box": (
        lambda x: xp.linalg.norm(xp.maximum(np.array([1, 1.5]) - x, 0)),
        lambda x: mp.hypot(1 - x, 1.5 - x),
    ),
}


@pytest.mark.parametrize("name", CLAMPED)
def test_a_clamped_value_is_a_constant(name):
    ours, inside = CLAMPED[name]
    for order, found in derivatives(ours, 0.75, 2.0):
        assert_same(found, [exact(inside, 0.75, order), 0.0])


INFINITE = {
    "cut normal": (
        lambda s: xp.log(xp.diff(xp.ndtr(np.array([-0.5, np.inf]) / s))[0]),
        lambda s: mp.log(mp.ncdf(0.5 / s)),
    ),
    "forbidden state": (lambda b: xp.logsumexp(-b * np.array([0, 1, np.inf])), lambda b: mp.log(1 + mp.exp(-b))),
    "shifted and squared": (
        lambda s: xp.sum(xp.exp(-(((np.array([2, -np.inf]) - s) / s) ** 2))),
        lambda s: mp.exp(-((2 / s - 1) ** 2)),
    ),
    "Fermi": (lambda b: xp.sum(1 / (1 + xp.exp(b * np.array([1, np.inf])))), lambda b: 1 / (1 + mp.exp(b))),
    "in a map": (
        lambda s: xp.sum(ad.vmap(lambda c: xp.sigmoid(c * s))(np.array([1, -np.inf]))),
        lambda s: 1 / (1 + mp.exp(-s)),
    ),
}


@pytest.mark.parametrize("name", INFINITE)
def test_an_infinite_constant_stays_one(name):
    ours, finite = INFINITE[name]
    for order, found in derivatives(ours, 1.25):
        assert_same(found, [exact(finite, 1.25, order)])


def test_an_infinite_bound_as_an_argument():
    bounds = np.array([1.0, np.inf])
    mass = ad.jit(ad.grad(lambda s, bounds: xp.sum(xp.ndtr((bounds - s) / s))))
    mass(1.25, jax.numpy.ones(2))
    assert_same(mass(1.25, jax.numpy.asarray(bounds)), exact(lambda s: mp.ncdf(1 / s - 1), 1.25, 1))
    weight = ad.grad(lambda b, levels: xp.sum(xp.exp(-b * levels)))
    for f in (weight, ad.jit(weight)):
        assert_same([f(1.0, levels) for levels in (np.ones(2), bounds)], [-2 / np.e, -1 / np.e])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: xp.cos(xp.sqrt(x)),
        lambda x: xp.sqrt(x * x),
        lambda x: xp.logsumexp(x * np.array([1, np.inf, 2.0])[::2] + xp.log(xp.stack([x, 1.0]))),
    ],
)
@pytest.mark.parametrize("planner", [True, False])
def test_a_zero_that_is_only_a_value_gives_no_guess(f, planner):
    with ad.options(planner=planner):
        at_a_literal = ad.make_program(lambda: forward(f)(0.0), "planned")().interpret()
        behind_a_clamp = ad.make_program(lambda a: forward(f)(xp.relu(a)), "planned")(-1.0).interpret(-1.0)
    assert np.isnan([at_a_literal, behind_a_clamp]).all()


@pytest.mark.parametrize("size", [2, 6])
@pytest.mark.parametrize("jacobian", [ad.jacfwd, ad.jacrev])
def test_a_unit_direction_beside_an_infinite_slope(jacobian, size):
    x = np.arange(size) ** 2.0
    with np.errstate(divide="ignore"):
        assert np.array_equal(ad.jit(jacobian(xp.sqrt))(x), np.diag(0.5 / np.arange(size)))


def test_one_entry_of_a_gradient_beside_an_infinite_one():
    slope = lambda z: ad.grad(lambda z: xp.sqrt(z[0]) * xp.tanh(z @ np.ones(2)) + z[1] ** 2)(z)[1]
    assert_same(ad.jit(ad.vmap(slope))(np.array([[0.0, 0.3]])), np.array([0.6]))


def test_entries_that_are_never_read():
    points, (i, j) = np.random.default_rng(0).normal(size=(3, 2)), np.triu_indices(3, 1)
    ours = lambda r: xp.sum(xp.linalg.norm(r[:, None] - r, axis=-1)[i, j])
    assert_same(ad.grad(ours)(points), jax.grad(lambda r: jax.numpy.linalg.norm(r[i] - r[j], axis=-1).sum())(points))
