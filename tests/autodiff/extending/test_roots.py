"""Roots that hold roots, and roots that SciPy finds."""

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import optimize, special

import autodiff as ad
import autodiff.numpy as xp

newton = lambda f, y: ad.while_loop(lambda y: abs(f(y)) > 1e-13, lambda y: y - f(y) / ad.grad(f)(y), y)
brent = lambda f, _: optimize.brentq(f, -10, 10, xtol=1e-15)
root = lambda f, solve: ad.custom_root(f, 1.0, solve, lambda g, y: y / g(1.0))


def newton_in_python(f, y):
    while abs(f(y)) > 1e-13:
        y = y - f(y) / ad.grad(f)(y)
    return y


@pytest.mark.parametrize(("outer", "inner"), [(newton, newton), (brent, brent)])
def test_a_root_inside_a_root(outer, inner):
    ours = lambda a: root(lambda y: y + root(lambda z: z**3 + z - y * a, inner) - 2, outer)
    exact = lambda a: mp.findroot(lambda y: (2 - y) ** 3 + (2 - y) - y * a, 1)
    with mp.workdps(40):
        expected = [float(mp.diff(exact, 0.7, order)) for order in (1, 2)]
    np.testing.assert_allclose(ad.value_and_grad(ad.grad(ours))(0.7), expected, rtol=1e-9)


@pytest.mark.parametrize("solve", [brent, lambda f, y: optimize.newton(f, y, tol=1e-14), newton_in_python])
def test_a_solver_that_needs_values(solve):
    cube_root = lambda a: root(lambda x: x**3 - a, solve)
    for a in (8.0, 27.0):
        expected = [special.poch(4 / 3 - n, n) * a ** (1 / 3 - n) for n in range(4)]
        np.testing.assert_allclose(ad.taylor(cube_root, a, 1.0, 3), expected, rtol=1e-9)


def test_a_solver_may_read_what_is_differentiated():
    cube_root = lambda a: root(lambda x: x**3 - a, lambda f, _: np.cbrt(float(a)))
    assert ad.grad(cube_root)(8.0) == pytest.approx(1 / 12)
    assert jax.grad(ad.grad(cube_root))(8.0) == pytest.approx(-1 / 144)
    assert float(ad.gradients(cube_root(a := ad.variable(8.0)), a)) == pytest.approx(1 / 12)


def test_a_vector_that_scipy_finds():
    solve = lambda f, x: optimize.root(f, x, tol=1e-13).x
    tangent_solve = lambda g, y: xp.linalg.solve(ad.jacobian(g)(y), y)
    roots = lambda a: ad.custom_root(lambda x: x**2 - a, np.ones(2), solve, tangent_solve)
    np.testing.assert_allclose(ad.jacobian(roots)(np.array([4.0, 9.0])), np.diag([1 / 4, 1 / 6]), atol=1e-10)


def test_scipy_cannot_have_what_is_not_known_or_is_differentiated():
    with pytest.raises(ad.UnknownValueError, match="not known under jit"):
        ad.jit(lambda a: root(lambda x: x**3 - a, brent))(8.0)
    with pytest.raises(ad.UnknownValueError, match="would lose the derivative"):
        ad.grad(lambda a: root(lambda x: special.erf(float(x)) + x - a, brent))(0.5)
