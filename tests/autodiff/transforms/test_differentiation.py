"""The transforms against JAX's, on the same source."""

import jax
import numpy as np
import pytest

import autodiff as ad

rng = np.random.default_rng(0)
PARAMS = {"w": rng.normal(size=(3, 2)), "b": [rng.normal(size=2), np.array(0.5)]}
X, V = rng.normal(size=3), rng.normal(size=3)


def model(E, params, x):
    return E.numpy.tanh(x @ params["w"] + params["b"][0]) * params["b"][1]


def loss(E, params, x):
    return E.numpy.sum(model(E, params, x) ** 2)


def tree(E, params, x):
    return {"y": model(E, params, x), "rest": (E.numpy.sin(x), None)}


def linearized(E):
    value, linear = E.linearize(lambda p, x: tree(E, p, x), PARAMS, X)
    return value, linear(PARAMS, V)


def pulled_back(E):
    value, pull_back, aux = E.vjp(lambda p, x: (tree(E, p, x), x * 2), PARAMS, X, has_aux=True)
    return value, pull_back(value), aux


USES = {
    "grad of a pytree": lambda E: E.grad(lambda p: loss(E, p, X))(PARAMS),
    "argnums": lambda E: E.grad(lambda p, x, scale=1: scale * loss(E, p, x), (1, 0))(PARAMS, X, scale=3),
    "negative argnums": lambda E: E.grad(lambda p, x: loss(E, p, x), -1)(PARAMS, X),
    "has_aux": lambda E: E.grad(lambda p: (loss(E, p, X), {"y": model(E, p, X)}), has_aux=True)(PARAMS),
    "value_and_grad": lambda E: E.value_and_grad(lambda p: (loss(E, p, X), p["w"] > 0), has_aux=True)(PARAMS),
    "unused argument": lambda E: E.grad(lambda x, y: E.numpy.sum(y), (0, 1))(X, V),
    "constant output": lambda E: E.grad(lambda x: 2.0)(X),
    "jvp": lambda E: E.jvp(lambda p, x: tree(E, p, x), (PARAMS, X), (PARAMS, V)),
    "jvp with aux": lambda E: E.jvp(lambda x: (x**3, x), (2.0,), (1.0,), has_aux=True),
    "linearize": linearized,
    "vjp": pulled_back,
    "jacfwd": lambda E: E.jacfwd(lambda p, x: tree(E, p, x), (0, 1))(PARAMS, X),
    "jacrev": lambda E: E.jacrev(lambda p: (tree(E, p, X), 1.0), has_aux=True)(PARAMS),
    "jacobian of nothing": lambda E: E.jacobian(lambda x: x * 2)(np.zeros((0, 2))),
    "hessian": lambda E: E.hessian(lambda p, x: loss(E, p, x), (0, 1))(PARAMS, X),
    "third derivatives": lambda E: E.jacrev(E.jacfwd(E.jacrev(lambda x: model(E, PARAMS, x))))(X),
    "vmap axes": lambda E: E.vmap(lambda p, x: tree(E, p, x), (None, 1), {"y": -1, "rest": 0})(PARAMS, np.outer(X, V)),
    "vmap prefix": lambda E: E.vmap(lambda p: loss(E, p, X), ({"w": None, "b": [None, 0]},))(
        {**PARAMS, "b": [V[:2], V]}
    ),
    "vmap keywords": lambda E: E.vmap(lambda x, y: (x * y, 1.0))(X, y=V),
    "vmap unmapped output": lambda E: E.vmap(lambda x, y: (x, y * 2), (0, None), (0, None))(X, V),
    "vmap axis_size": lambda E: E.vmap(lambda: 2.0, axis_size=3)(),
    "vmap of nothing": lambda E: E.vmap(E.grad(lambda x: loss(E, PARAMS, x)))(np.zeros((0, 3))),
    "per-example gradients": lambda E: E.vmap(E.grad(lambda p, x: loss(E, p, x)), (None, 0))(PARAMS, np.outer(X, V)),
    "nested vmap": lambda E: E.vmap(lambda x: E.vmap(lambda y: E.grad(lambda z: E.numpy.sin(z * y))(x))(V))(X),
    "jit inside": lambda E: E.hessian(E.jit(lambda x: loss(E, PARAMS, x)))(X),
    "static arguments": lambda E: E.jit(lambda x, n, m: x**n * m, static_argnums=1, static_argnames="m")(X, n=2, m=3),
    "perturbation confusion": lambda E: E.grad(lambda x: x * E.grad(lambda y: x + y)(1.0))(1.0),
    "closure over the argument": lambda E: E.grad(lambda x: E.grad(lambda y: y**2 * x**3)(x))(2.0),
    "one value for two arguments": lambda E: E.grad(lambda x: E.grad(lambda a, b: a**2 * b**3)(x, x))(2.0),
    "python control flow": lambda E: E.grad(E.grad(lambda x: x**3 if x > 0 else -x))(2.0),
}


def assert_trees_close(got, expected):
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected)):
        assert isinstance(a, jax.Array)
        np.testing.assert_allclose(a, np.asarray(b), rtol=1e-12, atol=1e-14, strict=True)


@pytest.mark.parametrize("name", USES)
def test_matches_jax(name):
    # Operator by operator, JAX would compile dozens of programs.
    expected = USES[name](jax) if name == "python control flow" else jax.jit(lambda: USES[name](jax))()
    for planner in (True, False):
        with ad.options(planner=planner):
            assert_trees_close(USES[name](ad), expected)


def test_higher_order_helpers_match_jax():
    ours, theirs = (lambda x, E=E: model(E, PARAMS, x) for E in (ad, jax))
    hessians = np.asarray(jax.jit(jax.hessian(theirs))(X))
    assert_trees_close(ad.laplacian(ours)(X), np.trace(hessians, axis1=1, axis2=2))
    assert_trees_close(ad.hessian_diagonal(ours)(X), np.diagonal(hessians, axis1=1, axis2=2))
    assert_trees_close(ad.hvp(lambda x: ours(x)[1], X, V), hessians[1] @ V)
    assert_trees_close(ad.derivative(ours, 0, 0, -1)(X), jax.jit(jax.jacfwd(jax.hessian(theirs)))(X)[:, 0, 0, 2])
    assert_trees_close(ad.taylor(ours, X, V, 2), [theirs(X), jax.jacfwd(theirs)(X) @ V, hessians @ V @ V])


def test_higher_order_helpers_take_argnums_and_matrices():
    f = lambda scale, t, x: scale * t**3 * ad.numpy.sum(x**4)
    x = rng.normal(size=(2, 3))
    assert_trees_close(ad.hessian_diagonal(f, (1, 2))(2, 0.5, x), (6 * np.sum(x**4), 3 * x**2))
    assert_trees_close(ad.laplacian(f, (1, 2))(2, 0.5, x), 6 * np.sum(x**4) + 3 * np.sum(x**2))
    assert_trees_close(ad.derivative(f, 0, 6, argnums=(1, 2))(2, 0.5, x), 6 * x[1, 2] ** 3)
    assert_trees_close(ad.derivative(f, (1, 0), argnums=2)(2, 0.5, x), x[1, 0] ** 3)


def test_stop_gradient_holds_at_every_order():
    f = lambda x: x**2 * ad.stop_gradient(x**3)
    assert ad.taylor(f, 2.0, 1.0, 3) == [32, 32, 16, 0]
    assert ad.grad(ad.grad(f))(2.0) == 16


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (abs, 1),
        (ad.numpy.relu, 0),
        (lambda x: ad.numpy.maximum(x, 0), 0.5),
        (lambda x: ad.numpy.minimum(-x, x * 3), 1),
        (lambda x: ad.numpy.max(ad.numpy.stack([x, 0.0, 2 * x])), 1),
    ],
)
def test_a_kink_has_one_rule_in_every_mode(f, slope):
    assert ad.grad(f)(0.0) == ad.jvp(f, (0.0,), (1.0,))[1] == ad.vjp(f, 0.0)[1](1.0)[0] == slope


def test_an_even_power_of_a_magnitude_is_smooth():
    assert ad.taylor(lambda x: abs(x) ** 4, 0.0, 1.0, 5) == [0, 0, 0, 0, 24, 0]


def test_zero_times_infinity_is_not_taken_for_zero():
    f = lambda x: ad.numpy.cos(ad.numpy.sqrt(x))
    assert np.isnan([ad.grad(f)(0.0), ad.jvp(f, (0.0,), (1.0,))[1], ad.vjp(f, 0.0)[1](1.0)[0]]).all()


def test_constants_compare_by_bits():
    signs = ad.jit(lambda x: (x / 0.0, x / -0.0, ad.numpy.where(x > 0, 1, 0), ad.numpy.where(x > 0, 1.0, 0.0)))(1.0)
    assert signs[:2] == (np.inf, -np.inf)
    assert [x.dtype.kind for x in signs[2:]] == ["i", "f"]


def test_masks_pass_through_moves_and_sums():
    xp, x = ad.numpy, np.array([[4.0, -1.0], [1.0, 9.0]])
    keep = np.array([False, True])
    for f in (
        lambda x: xp.sum(xp.where(keep, xp.sqrt(x).T.sum(0), 0)),
        lambda x: xp.sum(xp.where(keep[:, None], xp.stack([xp.sqrt(x[0]), xp.sqrt(x[1])]), 0)),
    ):
        np.testing.assert_allclose(ad.vjp(f, x)[1](1.0)[0], [[0, 0], [1 / 2, 1 / 6]])
    assert "select" not in str(ad.make_program(ad.grad(lambda x: xp.sum(xp.sqrt(x) @ x)), "primitive")(x))
