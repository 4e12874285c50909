"""Fixed points and users' linear solvers, against the same results in closed form or unrolled."""

import itertools

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.autodiff.numpy.test_iterative import CHANGE, GENERAL, B, T, along_a_line, forward, reverse
from tests.support.comparing import assert_same, interpreted


def test_a_fixed_point_of_a_pytree_in_any_modes(some):
    step = lambda t: lambda z: (xp.tanh(t * CHANGE @ z[0] + B + z[1]), xp.sin(t * z[0].mean()))
    start = np.zeros(5, np.float32), 0
    implicit = lambda t: ad.fixed_point(step(t), start, tol=1e-14)[1]
    unrolled = lambda t: ad.fori_loop(0, 40, lambda _, z: step(t)(z), (np.zeros(5), 0.0))[1]
    expected = interpreted(forward(forward(forward(unrolled))), T)
    for outer, middle, inner in some(itertools.product((forward, reverse), repeat=3)):
        assert_same(interpreted(outer(middle(inner(implicit))), T), expected)


def test_a_complex_fixed_point_need_not_be_holomorphic():
    step = lambda t: lambda z: (0.3 * t * xp.conj(z[0]) + xp.exp(1j * z[1]), t * abs(z[0]) ** 2 / 4)
    implicit = lambda t: xp.imag(ad.fixed_point(step(t), (0.5, 0.0), tol=1e-14)[0])
    unrolled = lambda t: xp.imag(ad.fori_loop(0, 40, lambda _, z: step(t)(z), (0.5 + 0j, 0.0))[0])
    assert_same(interpreted(reverse(reverse(implicit)), T), interpreted(forward(forward(unrolled)), T))


def test_a_fixed_point_that_is_not_reached_is_nan():
    f = lambda rate: ad.fixed_point(lambda z: rate * z + 1, 0.0, tol=1e-13, maxiter=60)
    z, slope = interpreted(ad.vmap(lambda rate: (f(rate), reverse(f)(rate))), np.array([0.5, 0.99, -1, 1, 1e10]))
    assert_same((z[0], slope[0]), (2.0, 4.0))
    assert np.isnan([z[1:], slope[1:]]).all()


def test_the_derivative_of_a_fixed_point_that_repels_is_nan():
    f = lambda a: ad.fixed_point(lambda z: 1e10 * (z - a) + a, 1.0)
    value, *slopes = interpreted(lambda a: (f(a), forward(f)(a), reverse(f)(a)), np.array(1.0))
    assert value == 1 and np.isnan(slopes).all()


def test_a_step_must_keep_its_shape():
    with pytest.raises(TypeError, match="fixed_point: f returned f64"):
        ad.fixed_point(xp.sum, np.ones(2))


def relaxed(matvec, b):
    going = lambda carry: xp.max(abs(matvec(carry[0]) - b)) > 1e-14
    return ad.while_loop(going, lambda carry: (carry[0] + (b - matvec(carry[0])) / 4, carry[1] + 1), (0 * b, 0.0))


def solved(t, **options):
    x, steps = ad.custom_linear_solve(lambda v: (GENERAL + t * CHANGE) @ v, B, relaxed, has_aux=True, **options)
    return xp.sum(x) + 0 * steps


def test_a_solver_of_the_user_in_any_modes(some):
    f = lambda t: solved(t, transpose_solve=relaxed)
    for outer, middle, inner in some(itertools.product((forward, reverse), repeat=3), 2):
        assert_same(interpreted(outer(middle(inner(f))), T), along_a_line("gmres", T, 3))


def test_reverse_mode_needs_a_transposed_solver():
    assert_same(interpreted(forward(solved), T), along_a_line("gmres", T, 1))
    with pytest.raises(TypeError, match="needs a transpose_solve"):
        interpreted(reverse(solved), T)


def test_a_symmetric_solver_serves_its_transpose():
    def f(d):
        scaled = lambda x: {"u": d[0] * x["u"], "v": d * x["v"]}
        divided = lambda _, b: {"u": b["u"] / d[0], "v": b["v"] / d}
        return ad.custom_linear_solve(scaled, {"u": 1.0, "v": d * d}, divided, symmetric=True)["u"]

    assert_same(interpreted(ad.jacrev(ad.jacrev(f)), B[:2]), np.diag([2 / B[0] ** 3, 0]))
    with pytest.raises(TypeError, match="solve returned f64"):
        ad.custom_linear_solve(lambda x: x, B, lambda _, b: xp.sum(b))


def test_a_root_with_a_krylov_solver_goes_in_reverse():
    tangent_solve = lambda g, y: xp.linalg.gmres(g, y, tol=1e-13)[0]
    a = lambda t: GENERAL + t * CHANGE
    f = lambda t: xp.sum(ad.custom_root(lambda x: a(t) @ x - B, B, lambda *_: xp.linalg.solve(a(t), B), tangent_solve))
    assert_same(interpreted(reverse(reverse(f)), T), along_a_line("gmres", T, 2))
