"""Control flow and custom rules."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import autodiff as ad
import autodiff.numpy as xp
from tests.support.against_jax import assert_trees_close, check_import, interpreted, value_and_derivatives

X = np.array([0.3, -0.7, 1.1])


def recurrence(x):
    return lax.scan(lambda c, a: (jnp.tanh(c * a + x[0]), (c, a)), 1.0, x, reverse=True)


@jax.custom_jvp
def surrogate(x, n):
    return jnp.sin(x) * n, n + 1


@surrogate.defjvp
def _(primals, tangents):
    y, n = surrogate(*primals)
    return (y, n), (3 * y * tangents[0], np.zeros((), jax.dtypes.float0))


@jax.custom_vjp
def skewed(x, y, n):
    return {"value": jnp.sin(x) * y, "count": n}


skewed.defvjp(
    lambda x, y, n: (skewed(x, y, n), (x, jnp.exp(y), n)),
    lambda saved, g: (g["value"] * saved[0] * saved[1] * saved[2], None, None),
)

CASES = {
    "scan": recurrence,
    "transposed scan": jax.grad(lambda x: recurrence(x)[0]),
    "fori_loop": lambda x: lax.fori_loop(0, 3, lambda i, c: jnp.sin(c) * x[i], x),
    "cond": lambda x: [lax.cond(x[i] > 0, jnp.sin, lambda y: y * x[2], x) for i in (0, 1)],
    "switch": lambda x: lax.switch(x.argmax(), [jnp.sin, jnp.cos, jnp.exp], x),
    "checkpoint": jax.checkpoint(lambda x: jnp.sin(x * x)),
    "custom_jvp": lambda x: surrogate(x, 2),
    "custom_vjp": lambda x: skewed(x, x * x, 2),
    "our own functions": lambda x: xp.tanh(jnp.sin(x)),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_second_derivatives(name):
    check_import(CASES[name], X)


@pytest.mark.parametrize("name", ["custom_jvp", "custom_vjp"])
def test_rules_hold_at_fourth_order(name):
    check_import(CASES[name], X, order=4)


def test_rules_hold_inside_a_scan():
    step = lambda c, a: (surrogate(c, 1)[0], skewed(c, a, 1)["value"])

    # The oracle has no scan, because JAX 0.10 loses a rule in one at second order.
    def unrolled(x):
        carry, ys = x[0], []
        for a in x:
            carry, y = step(carry, a)
            ys.append(y)
        return carry, jnp.stack(ys)

    found = interpreted(value_and_derivatives(ad, ad.from_jax(lambda x: lax.scan(step, x[0], x)), 2), X)
    assert_trees_close(found, jax.jit(value_and_derivatives(jax, unrolled, 2))(X))


def test_while_loop_with_a_test_for_each_row():
    f = jax.vmap(lambda x: lax.while_loop(lambda c: c < 5 + x, lambda c: c * (1.5 + x * x), 1.0))
    assert_trees_close(interpreted(ad.jacfwd(ad.jacfwd(ad.from_jax(f))), X), jax.jit(jax.jacfwd(jax.jacfwd(f)))(X))


def test_a_namesake_with_the_same_body_keeps_its_own_rule():
    @jax.custom_jvp
    @jax.jit
    def relu(x):
        return jnp.maximum(x, 0)

    relu.defjvps(lambda g, _, x: 0.5 * g)
    assert interpreted(ad.grad(ad.from_jax(relu)), -1.0) == 0.5


def test_a_namesake_keeps_its_own_body():
    @jax.jit
    def softplus(x):
        return 3 * x

    assert interpreted(ad.grad(ad.from_jax(softplus)), 1.0) == 3


@pytest.mark.parametrize("name", ["relu", "softplus", "silu", "sigmoid", "tanh", "log_sigmoid", "mish"])
def test_activations_become_ours(name):
    planned = lambda f: str(ad.make_program(ad.grad(ad.grad(f)), "planned")(np.float64(1)))
    assert planned(ad.from_jax(getattr(jax.nn, name))) == planned(getattr(xp, name))


def test_a_function_with_a_rule_that_closes_over_an_active_value_is_refused():
    def f(x):
        scaled = jax.custom_jvp(lambda y: x * y)
        scaled.defjvp(lambda p, t: (p[0], t[0]))
        return scaled(x)

    assert interpreted(ad.from_jax(f), 1.0) == 1
    with pytest.raises(NotImplementedError, match="closes over a traced value"):
        interpreted(ad.grad(ad.from_jax(f)), 1.0)


def test_a_rule_that_closes_over_arrays_of_other_dtypes():
    kept = np.array([True, False, True])
    f = jax.custom_jvp(lambda x: jnp.where(kept, X * x, 0))
    f.defjvp(lambda primals, tangents: (f(*primals), jnp.where(kept, X * tangents[0], 0)))
    np.testing.assert_allclose(interpreted(ad.grad(ad.from_jax(lambda x: f(x).sum())), X), X * kept)


@pytest.mark.parametrize("jax_inside", [False, True])
def test_a_rule_with_symbolic_zeros_that_jax_traces_another_way(jax_inside):
    product = jax.custom_vjp(lambda x, y: x * y)
    forward = lambda x, y: (x.value * y.value, (x.value, y.value, () if y.perturbed else None))
    product.defvjp(forward, lambda r, g: (g * r[1], None if r[2] is None else g * r[0]), symbolic_zeros=True)
    product = jax.jit(product)
    f = lambda x, y: product(x, y) + (lax.stop_gradient(jax.grad(product)(x, y)) if jax_inside else 0)
    for _ in range(2):
        assert interpreted(ad.grad(ad.from_jax(f), (0, 1)), 3.0, 2.0) == (2, 3)
        assert jax.grad(product, (0, 1))(3.0, 2.0) == (2, 3)
        assert jax.grad(product)(3.0, 2.0) == 2


def test_a_constant_has_a_symbolic_zero_but_an_argument_does_not():
    scaled = jax.custom_jvp(lambda x, scale: x * scale)

    def rule(primals, tangents):
        assert isinstance(tangents[1], jax.custom_derivatives.SymbolicZero)
        return primals[0] * primals[1], tangents[0] * primals[1]

    scaled.defjvp(rule, symbolic_zeros=True)

    def slope(zero):
        x = xp.linspace(0, 1, 3)
        return zero + ad.gradients(ad.from_jax(lambda x: scaled(x, X))(x), x)

    np.testing.assert_allclose(interpreted(slope, 0.0), X)


def test_a_rule_with_optimize_remat():
    f = jax.custom_vjp(lambda x: jnp.sin(x))
    f.defvjp(lambda x: (jnp.sin(x), jnp.cos(x)), lambda slope, g: (2 * g * slope,), optimize_remat=True)
    np.testing.assert_allclose(interpreted(ad.grad(ad.grad(ad.from_jax(f))), 0.5), -2 * np.sin(0.5))


def test_a_root_is_differentiated_by_its_equation():
    solve = lambda f, y: lax.while_loop(lambda y: abs(f(y)) > 1e-14, lambda y: y - f(y) / (3 * y * y), y)
    cube_root = ad.from_jax(lambda a: lax.custom_root(lambda y: y**3 - a, 1.0, solve, lambda g, y: y / g(1.0)))
    np.testing.assert_allclose(interpreted(ad.grad(ad.grad(cube_root)), 8.0), -2 / 9 / 32)


def test_a_backward_rule_that_answers_in_another_dtype():
    f = jax.custom_vjp(lambda x: x * x)
    f.defvjp(lambda x: (x * x, x), lambda x, g: ((2 * g * x).astype(np.float32),))
    assert interpreted(ad.grad(ad.from_jax(f)), 3.0) == 6
