"""A plan changes cost and rounding only, and finding it is bounded."""

from functools import reduce

import jax
import numpy as np
import pytest
from scipy import special

import autodiff as ad
import autodiff.numpy as xp
from autodiff.planner.choice import Planner
from tests.support.comparing import assert_same, interpreted, nested

rng = np.random.default_rng(0)
WEIGHTS = [rng.normal(size=shape) / 2 for shape in [(2, 5), (5, 5), (5,)]]
POINTS = np.array([[0, 0.4], [0.3, 0.9], [0.8, 0.2]])


def mlp(xp, ws, x):
    return xp.tanh(xp.tanh(x @ ws[0]) @ ws[1]) @ ws[2]


def traced(f, *args):
    return ad.make_program(f, "traced")(*args)._ir


def steps_to_plan(f, *args):
    planner = Planner(traced(f, *args))
    assert planner.run() is not planner.budget.plain
    return planner.budget._meter.spent


def polar_laplacian(E, ws, p):
    h = E.hessian(mlp, 2)(E.numpy, ws, p)
    return h[0, 0] + h[1, 1] / p[0] ** 2


@pytest.mark.parametrize("guard", [lambda xp, p, y: xp.where(p[0] > 0, y, 0.0), lambda xp, p, y: xp.clip(y, -9, 9)])
def test_an_infinite_coefficient_under_a_mask(guard):
    def loss(E, ws, points):
        return E.numpy.sum(E.vmap(lambda p: guard(E.numpy, p, polar_laplacian(E, ws, p)))(points) ** 2)

    value, slopes = interpreted(ad.value_and_grad(lambda ws, points: loss(ad, ws, points)), WEIGHTS, POINTS)
    assert_same(value, jax.jit(loss, static_argnums=0)(jax, WEIGHTS, POINTS))
    assert_same(slopes, jax.jit(jax.grad(loss, 1), static_argnums=0)(jax, WEIGHTS, POINTS[1:]))


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("dtype", "scale"), [("float16", 1e-9), ("float16", 1e6), ("float16", 1e12), ("float32", 1e60)]
)
def test_a_coefficient_stays_out_of_a_narrower_type(dtype, scale, known):
    narrow = lambda x: mlp(xp, [w.astype(dtype) for w in WEIGHTS], x.astype(dtype)).astype("float64")
    factors = np.array([scale, 2 * scale])

    def weighted(x, given):
        h, k = ad.hessian(narrow)(x), factors.tolist() if known else given
        return k[0] * h[0, 0] + k[1] * h[1, 1]

    expected = factors @ np.diag(jax.hessian(mlp, 2)(jax.numpy, WEIGHTS, POINTS[1]))
    np.testing.assert_allclose(interpreted(weighted, POINTS[1], factors), expected, rtol=0.02)


def test_a_direction_keeps_its_length_in_half_precision():
    along = lambda f: lambda x: ad.jvp(f, (x,), (np.float16([300, 0]),))[1]
    f = nested(along, lambda x: xp.sum(xp.sin(x / 8)), 2)
    np.testing.assert_allclose(interpreted(f, np.float16([4, 1])), -np.sin(0.5) * (300 / 8) ** 2, rtol=2e-3)


def test_a_rule_whose_value_comes_from_scipy():
    erf = ad.elementwise(lambda x: special.erf(np.asarray(x)), lambda x: 2 / np.pi**0.5 * xp.exp(-x * x))
    x, total = np.array([0.5, 1, 2]), lambda f: lambda x: xp.sum(f(x))
    slope = 2 / np.pi**0.5 * np.exp(-x * x)
    assert_same(ad.grad(total(erf))(x), slope)
    assert_same(ad.grad(total(ad.grad(total(lambda x: erf(x) + x))))(x), -2 * x * slope)


def test_the_curvature_of_a_black_hole():
    def metric(x):
        f = 1 - 2 / x[1]
        return xp.diag(xp.stack([-f, 1 / f, x[1] ** 2, (x[1] * xp.sin(x[2])) ** 2]))

    def christoffel(x):
        d = ad.jacfwd(metric)(x)
        return xp.einsum("ad,dbc->abc", xp.linalg.inv(metric(x)), d + d.mT - xp.einsum("bcd->dbc", d)) / 2

    def kretschmann(x):
        c, inverse = christoffel(x), xp.linalg.inv(metric(x))
        half = xp.einsum("adbc->abcd", ad.jacfwd(christoffel)(x)) + xp.einsum("ace,edb->abcd", c, c)
        riemann = half - half.mT
        return xp.einsum("abcd,efgh,ae,bf,cg,dh->", riemann, riemann, metric(x), inverse, inverse, inverse)

    x = np.array([0, 3, 0.7, 0.1])
    assert "expanded as written" not in ad.explain(kretschmann)(x)
    assert_same(interpreted(kretschmann, x), 48 / 3**6)


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize(
    "tangent_solve",
    [
        lambda g, y: ad.fori_loop(0, 60, lambda _, u: u + g(u) - y, 0 * y),
        lambda g, y: ad.cond(g(1.0) < 0, lambda: y / g(1.0), lambda: y),
    ],
)
def test_a_root_that_holds_control_flow(tangent_solve, order):
    def root(a):
        solve = lambda f, z: ad.fori_loop(0, 60, lambda _, z: z + f(z), z)
        return ad.custom_root(lambda z: xp.tanh(a * z + 1) - z, 0.0, solve, tangent_solve)

    unrolled = lambda a: jax.lax.fori_loop(0, 60, lambda _, z: jax.numpy.tanh(a * z + 1), 0.0)
    assert "expanded as written" not in ad.explain(nested(ad.grad, root, order))(0.3)
    assert_same(interpreted(nested(ad.grad, root, order), 0.3), nested(jax.jacfwd, unrolled, order)(0.3))


def test_a_plan_that_takes_too_long_is_given_up_and_explained():
    w = rng.normal(size=4) / 2
    tensor = nested(ad.jacfwd, lambda x: xp.exp(x @ w), 7)
    assert "expanded as written" in ad.explain(tensor)(w)
    assert_same(interpreted(tensor, w), np.exp(w @ w) * reduce(np.multiply.outer, [w] * 7))


def test_a_backward_rule_for_one_number_goes_to_any_order():
    exp = ad.custom_vjp(lambda x: xp.exp(x))
    exp.defvjp(lambda x: (exp(x), x), lambda x, g: (g * xp.exp(x),))
    np.testing.assert_allclose(interpreted(nested(ad.grad, lambda x: exp(x) * exp(2 * x), 14), 0.0), 3.0**14)


def test_planning_an_hvp_is_linear_in_the_leaves():
    def chain(E, scales):
        return E.numpy.sum(reduce(lambda h, scale: E.numpy.tanh(h * scale), scales, np.ones(3)))

    hvp, leaves = lambda x: ad.hvp(lambda x: chain(ad, x), x, x), list(1 + rng.random((80, 3)))
    assert steps_to_plan(hvp, leaves) < 4.5 * steps_to_plan(hvp, leaves[:20])
    assert_same(interpreted(hvp, leaves[:14]), jax.jvp(jax.grad(lambda x: chain(jax, x)), *[(leaves[:14],)] * 2)[1])


def test_the_limit_on_jacobians_counts_mapped_rows():
    with pytest.raises(ad.LimitError, match="GiB"):
        ad.make_program(ad.vmap(ad.hessian(lambda x: xp.sum(xp.sin(x)) ** 2)))(np.ones((4096, 2000), "f"))
