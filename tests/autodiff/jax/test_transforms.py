"""Each transform gives what JAX's does: structure, dtypes, weakness and numbers."""

import inspect
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.jax as aj
from tests.support.comparing import assert_same

X, V = np.array([0.3, -0.7, 1.1]), np.array([1.0, 2.0, -0.5])
TREE = {"w": X, "b": 0.5}
wave = lambda x: jnp.sum(jnp.sin(x) * x[::-1])
of_tree = lambda tree, scale=1.0: scale * wave(tree["w"] * tree["b"])
with_aux = lambda x: (wave(x), {"name": "loss", "size": 3, "largest": jnp.argmax(x), "twice": 2 * x})
with_integers = lambda x, n: (x * n, n + 1)
NO_TANGENT = np.zeros((), jax.dtypes.float0)

CALLS = {
    "grad of a pytree": lambda E: E.grad(of_tree)(TREE, scale=2.0),
    "argnums": lambda E: E.grad(of_tree, (-1, 0))(TREE, 3.0),
    "a weak scalar": lambda E: E.value_and_grad(jnp.sin)(0.5),
    "aux": lambda E: E.value_and_grad(lambda x: (wave(x), (jnp.argmax(x), None, 2 * x)), has_aux=True)(X),
    "allow_int": lambda E: E.grad(lambda pair: wave(pair[0]) * pair[1], allow_int=True)((X, np.int32(2))),
    "an unused argument": lambda E: E.grad(lambda x, y: 1.0, (0, 1))(X, np.float32(1)),
    "no floats": lambda E: E.grad(lambda _: jnp.ones(()))({}),
    "jvp": lambda E: E.jvp(lambda x, y: [x * y, wave(x)], (X, 2.0), (V, 1.0)),
    "jvp of integers": lambda E: E.jvp(with_integers, (X, np.int32(2)), (V, NO_TANGENT)),
    "vjp": lambda E: E.vjp(lambda tree: (of_tree(tree), tree["w"] ** 2), TREE)[1]((1.0, V)),
    "vjp of integers": lambda E: E.vjp(with_integers, X, np.int32(2))[1]((V, NO_TANGENT)),
    "a vjp through jit": lambda E: jax.jit(lambda back: back(V))(E.jit(lambda x: E.vjp(jnp.tanh, x)[1])(X)),
    "linearize": lambda E: E.linearize(jnp.multiply, X, V)[1](V, X),
    "its transpose": lambda E: jax.linear_transpose(E.linearize(jnp.cumprod, X)[1], X)(V),
    "jacfwd": lambda E: E.jacfwd(lambda x, y: {"a": x * y, "b": wave(x)}, (0, 1))(X, V),
    "jacrev": lambda E: E.jacrev(lambda x: (jnp.outer(x, x).astype("float32"), x), has_aux=True)(X),
    "hessian": lambda E: E.hessian(of_tree)(TREE),
    "hessian with aux": lambda E: E.hessian(lambda x, y: (wave(x * y), x), (0, 1), True)(X, V),
    "a key": lambda E: E.jit(E.grad(lambda x, key: wave(x * jax.random.normal(key, (3,)))))(X, jax.random.key(0)),
    "only the tangent is mapped": lambda E: jax.vmap(lambda v: E.jvp(jnp.sin, (X,), (v,)), 0, (None, 1))(np.eye(3)),
    "an empty batch": lambda E: jax.vmap(E.grad(wave))(np.zeros((0, 3))),
}


@pytest.mark.parametrize("name", CALLS)
def test_gives_what_jax_gives(name):
    got, expected = CALLS[name](aj), CALLS[name](jax)
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected)):
        assert (np.shape(a), a.dtype) == (np.shape(b), b.dtype)
        if a.dtype != jax.dtypes.float0:
            np.testing.assert_allclose(a, b, rtol=1e-6 if "jacrev" in name else 1e-12)


def test_a_python_number_stays_weak():
    value, slope = aj.value_and_grad(jnp.sin)(0.5)
    assert (value * jnp.ones(2, "float16")).dtype == (slope * jnp.ones(2, "float16")).dtype == np.float16


def test_aux_may_hold_anything():
    _, aux = aj.grad(with_aux, has_aux=True)(X)
    assert (aux["name"], aux["size"], aux["largest"]) == ("loss", 3, 2)


@pytest.mark.parametrize("name", sorted(set(aj.__all__) & set(dir(jax))))
def test_has_the_signature_of_jax(name):
    assert inspect.signature(getattr(aj, name)) == inspect.signature(getattr(jax, name))


def test_any_other_name_is_jaxs_own_and_nothing_is_patched():
    assert all(getattr(aj, name) is getattr(jax, name) for name in set(dir(jax)) - set(aj.__all__) if name[0] != "_")
    assert not any(getattr(jax, name, None) is getattr(aj, name) for name in aj.__all__)


MODES = {
    "forward": lambda E, f: lambda x: E.jvp(f, (x,), (1.0,))[1],
    "reverse": lambda E, f: E.grad(f),
}


@pytest.mark.parametrize("engines", [(jax, aj, aj), (aj, jax, aj), (jax, jax, aj), (aj, aj, jax)], ids=range(4))
def test_nests_with_jaxs_transforms_in_any_order(engines):
    def all_nests(x):
        for modes in itertools.product(MODES.values(), repeat=3):
            f = lambda x: jnp.exp(2 * x) + x**4
            for E, mode in zip(engines[::-1], modes):
                f = mode(E, f)
            yield f(x)

    assert_same(jax.jit(jax.vmap(lambda x: list(all_nests(x))))(X), [8 * np.exp(2 * X) + 24 * X] * 8)


def test_does_not_confuse_perturbations():
    assert aj.grad(lambda x: x * aj.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert jax.grad(lambda x: x * aj.grad(lambda y: x * y)(x))(3.0) == 6


@pytest.mark.parametrize("outer", [jax, aj], ids=["jax", "ours"])
def test_works_within_loops_checkpoints_and_rules(outer):
    def loss(E, w):
        u = lambda x: jnp.tanh(w * x)
        ruled = jax.custom_jvp(jnp.sin)
        ruled.defjvp(lambda xs, dxs: E.jit(lambda xs, dxs: E.jvp(jnp.sin, xs, dxs))(xs, dxs))
        step = lambda total, x: (total + jax.lax.cond(x > 0, E.grad(jax.checkpoint(E.grad(u))), u, x), None)
        return ruled(jax.lax.scan(step, 0.0, X)[0])

    assert_same(outer.jit(outer.grad(lambda w: loss(aj, w)))(0.8), jax.jit(jax.grad(lambda w: loss(jax, w)))(0.8))


def test_jax_reverses_a_rule_that_has_no_forward_mode():
    clipped = jax.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (clipped(x), None), lambda _, g: (jnp.clip(g, -1, 1),))
    slope = lambda E: jax.grad(lambda x: E.value_and_grad(lambda y: 5 * clipped(y))(x)[0])(2.0)
    assert slope(aj) == slope(jax) == 1


def test_outside_jit_what_is_not_differentiated_is_computed_at_once():
    keys = [jax.random.key(0)]

    def loss(x):
        keys.append(jax.random.fold_in(keys[-1], 1))
        return x**3 if jnp.sum(jnp.asarray(X)) > 0 else x

    assert aj.grad(aj.grad(loss))(2.0) == 12
    assert keys[-1] == jax.random.fold_in(keys[0], 1)


def test_an_eager_loop_compiles_once_or_twice(compilations):
    def curvatures(scale, weights):
        return jax.vmap(aj.grad(aj.grad(lambda x: scale * jnp.sum(weights) * x**2)))(V)

    for scale in range(2, 8):
        assert_same(curvatures(scale, X * scale), np.full(3, 2 * scale**2 * X.sum()))
    assert len(compilations) <= 3


def test_prints_once_for_each_evaluation():
    seen = []
    f = lambda x: (jax.debug.callback(lambda y: seen.append(float(y)), 2 * x), x**3)[1]
    assert aj.grad(aj.grad(f))(1.0) == 6
    assert_same(aj.jit(jax.vmap(aj.grad(aj.grad(f))))(V), 6 * V)
    jax.effects_barrier()
    assert sorted(seen) == sorted([2.0, *2 * V])


def test_our_named_derivatives():
    hessian = np.asarray(jax.hessian(wave)(X))
    assert_same(aj.laplacian(wave)(X), np.trace(hessian))
    assert_same(aj.hessian_diagonal(lambda s, x: s * wave(x), 1)(2, X), 2 * np.diag(hessian))
    assert_same(aj.derivative(wave, 0, 2)(X), hessian[0, 2])
    assert_same(aj.hvp(wave, X, V), hessian @ V)
    assert_same(aj.taylor(jnp.exp, 0.5, 2.0, 3), [np.exp(0.5) * 2**k for k in range(4)])
    assert_same(jax.grad(lambda s: aj.laplacian(lambda x: s * s * wave(x))(X))(1.5), 3 * np.trace(hessian))


def test_explains_and_checks_a_jax_function():
    assert "forward" in aj.explain(lambda x: jnp.sum(aj.grad(lambda y: aj.grad(wave)(y)[0])(x)))(X)
    wrong = jax.custom_jvp(jnp.tanh)
    wrong.defjvp(lambda xs, dxs: (wrong(*xs), jax.lax.stop_gradient(1 - wrong(*xs) ** 2) * dxs[0]))
    aj.check_grads(wrong, (0.5,), order=1, laws=False)
    with pytest.raises(ad.testing.GradientError):
        aj.check_grads(wrong, (0.5,), order=2, laws=False)
