"""Spectra that cross a branch or a long loop before they are summed, at a tie, against the same without a spectrum."""

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.support.along_a_line import ROUTES, nested
from tests.support.comparing import assert_same, interpreted
from tests.support.records import uniform

ANY, STEPS = uniform(3, 3), np.linspace(1, 2, 110)
TIED, DIRECTION = np.diag([2.0, 2, 3]), ANY + ANY.T


def into_a_branch(spectrum, total, a):
    w = spectrum(a)
    return ad.cond(a[0, 0] > 0, lambda: ad.cond(a[1, 1] < 0, lambda: a[0, 1], lambda: total(w)), lambda: w.min())


def out_of_a_branch(spectrum, total, a):
    w, b = ad.cond(a[0, 0] > 0, lambda: (spectrum(a), a[0, 1]), lambda: (spectrum(a @ a), a[0, 0]))
    return total(w) * xp.cos(b + 1) + b


def through_a_branch(spectrum, total, a):
    return total(ad.cond(a[0, 0] > 0, lambda w: 2 * w, lambda w: w, spectrum(a)))


def into_a_loop(spectrum, total, a):
    w = spectrum(a)
    return ad.scan(lambda c, s: (c / 2 + total(s * w), None), a[0, 1], STEPS)[0]


def stacked_by_a_loop(spectrum, total, a):
    last, ws = ad.scan(lambda c, s: (c / s + a, a[0, 0] * spectrum(c)), a, np.tile(STEPS[-1], 60))
    return ad.vmap(total)(ws).mean() + last[0, 1]


def last_of_a_loop(spectrum, total, a):
    return total(
        ad.scan(lambda c, s: ((c[0] / s + a, spectrum(c[0])), None), (a, spectrum(2 * a)), STEPS, reverse=True)[0][1]
    )


@pytest.mark.parametrize(
    "energy", [into_a_branch, out_of_a_branch, through_a_branch, into_a_loop, stacked_by_a_loop, last_of_a_loop]
)
def test_the_second_derivative(energy, some):
    by_values = lambda a: energy(xp.linalg.eigvalsh, lambda w: xp.log(w).sum(), a)
    by_matrix = lambda a: energy(lambda a: a, lambda a: xp.log(xp.linalg.det(a)), a)
    expected = interpreted(nested(by_matrix, DIRECTION, 2, ROUTES[1]), TIED)
    for route in some(ROUTES):
        assert_same(interpreted(nested(by_values, DIRECTION, 2, route), TIED), expected)


def test_a_single_tied_eigenvalue_still_has_no_derivative():
    f = lambda a: ad.cond(a[0, 0] > 0, lambda w: w[0] + xp.log(w).sum(), xp.sum, xp.linalg.eigvalsh(a))
    assert np.isnan(interpreted(ad.grad(f), TIED)[0, 0])


def relaxed(w):
    step = lambda c, s: ((c[0] + xp.sin(c[0] - c[0].mean()) / 50 + s * w / 99, c[1] + c[0] @ w), c[0] * c[0])
    (w, work), squares = ad.scan(step, (w, 0.0), STEPS)
    return xp.log(w).sum() + (work + squares.sum()) / 999


def solved(w):
    step = lambda c: (c[0] + 1, xp.cos(c[1] * w / 9) + c[1].sum() / 9)
    return (ad.while_loop(lambda c: c[0] < 9, step, (0, xp.ones(3)))[1] ** 2).sum()


@pytest.mark.parametrize("f", [relaxed, solved])
def test_values_that_a_loop_carries_have_first_derivatives(f):
    found = interpreted(ad.jacfwd(lambda a: f(xp.linalg.eigvalsh(a))), TIED)
    assert_same(found, np.diag(interpreted(ad.jacfwd(f), np.diag(TIED))))


@pytest.mark.parametrize(
    "step",
    [lambda w: xp.sin(w) + ANY[0], lambda w: xp.sin(w) + w[0], lambda w: xp.cumsum(w) / 3, lambda w: w / w.min()],
)
def test_a_loop_that_tells_the_values_apart(step):
    f = lambda a: ad.fori_loop(0, 400, lambda _, w: step(w), xp.linalg.eigvalsh(a)).sum()
    assert np.isnan(interpreted(ad.grad(f), TIED)[0, 0])
