"""Arguments, opaque equations and errors."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import autodiff as ad
from tests.support.against_jax import assert_trees_close, check_import, interpreted

X = np.array([0.3, 0.7, 1.1])
KEY = jax.random.key(0)


def test_leaves_that_are_no_arrays_stay_static():
    def f(config, *, train):
        return {"y": config["f"](config["x"])[: config["n"]] if train else None, "name": config["name"]}

    result = ad.from_jax(f)({"f": jnp.sin, "x": X, "n": 2, "name": "run"}, train=True)
    assert result["name"] == "run" and isinstance(result["y"], jax.Array)
    np.testing.assert_allclose(result["y"], np.sin(X[:2]))


def test_weak_types_pass_both_ways():
    assert interpreted(lambda x: ad.from_jax(jnp.sin)(x) * np.float32(2), 1.0).dtype == np.float32


def test_closures_are_read_anew():
    scale = [1.0]
    f = ad.from_jax(lambda x: scale[0] * x)
    first, scale[0] = f(X), 2.0
    np.testing.assert_allclose(f(X), 2 * first)


def noisy(key, x):
    first, second = jax.random.split(jax.random.fold_in(key, 3))
    return jnp.sin(x * jax.random.normal(first, x.shape)) * jax.random.bernoulli(second, 0.7, x.shape)


@pytest.mark.parametrize("key", [KEY, jax.random.PRNGKey(1)])
def test_random_numbers_pass_through(key):
    check_import(lambda x: noisy(key, x), X)


def test_keys_pass_through_jit_vmap_indexing_and_scan():
    def walk(lib, imported, keys):
        def step(key, other):
            key, used = imported(jax.random.split)(key)
            return key, (lib.grad(lambda x: imported(noisy)(used, x).sum())(X), other)

        scan = lax.scan if lib is jax else ad.scan
        last, (slopes, seen) = lib.vmap(lambda key: scan(step, key, keys[::-1][np.array([0, 2])]))(keys[1:])
        return imported(jax.random.key_data)(last[0]), imported(jax.random.key_data)(seen), slopes

    keys, ours = jax.random.split(KEY, 3), lambda keys: walk(ad, ad.from_jax, keys)
    expected = jax.jit(lambda keys: walk(jax, lambda f: f, keys))(keys)
    assert_trees_close(ad.jit(ours)(keys), expected)
    assert_trees_close(interpreted(ours, keys), expected)


def test_an_unknown_primitive_batches_in_any_operand():
    table = lambda lib, f: lib.vmap(lib.vmap(f, (0, None)), (None, 0))
    expected = jax.jit(table(jax, lax.nextafter))(X, X[:2])
    assert_trees_close(interpreted(table(ad, ad.from_jax(lax.nextafter)), X, X[:2]), expected)
    assert_trees_close(table(ad, ad.from_jax(lax.nextafter))(X, X[:2]), expected)


def test_an_unknown_primitive_off_the_differentiated_path_is_fine():
    check_import(lambda x: x * x * jnp.nextafter(lax.stop_gradient(x), 2.0), X)


@pytest.mark.parametrize("transform", [ad.grad, ad.jacfwd, ad.hessian])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_an_unknown_primitive_on_it_is_named_with_the_users_line(transform, wrap):
    zeta = jax.jit(lax.zeta)
    # JAX now remembers this line for the equations inside zeta.
    jax.make_jaxpr(zeta)(X, X)
    line = inspect.currentframe().f_lineno + 3

    def f(x):
        y = zeta(x, x)
        return y.sum()

    with pytest.raises(NotImplementedError, match=rf"zeta, at .*test_function.py:{line},"):
        transform(ad.from_jax(wrap(f)))(X)


def test_an_optax_update_inside_jit():
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(optax.cosine_decay_schedule(0.1, 10)))
    arguments = (X * X, optimiser.init(X), X)
    assert_trees_close(ad.jit(ad.from_jax(optimiser.update))(*arguments), jax.jit(optimiser.update)(*arguments))


def test_inside_jax_transforms():
    f = lambda a: ad.grad(ad.from_jax(lambda x: jnp.sin(a * x)))(0.5)
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(f)))(X), np.cos(X / 2) - X / 2 * np.sin(X / 2))


@pytest.mark.parametrize("use", [jnp.multiply, lambda x, w: x * w, lambda x, w: x * jnp.asarray(w), lambda x, w: w])
def test_closing_over_a_tensor_is_refused(use):
    with pytest.raises(TypeError, match="closes over a tensor"):
        ad.grad(lambda w: ad.from_jax(lambda x: use(x, w))(X).sum())(X)


def test_side_effects_are_refused():
    with pytest.raises(NotImplementedError, match="side effect"):
        ad.from_jax(jax.jit(lambda x: jax.debug.print("{}", x)))(X)
