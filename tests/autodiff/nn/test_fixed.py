import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autodiff as ad
from autodiff import nn

KEY, X = jax.random.key(0), np.array([0.3, 0.7])
OPTIMISER = optax.adamw(0.1, weight_decay=0.5)


def make(key):
    return nn.FourierFeatures(2, 4, key=key), nn.LayerNorm(4)


def start(key):
    model = make(key)
    return model, OPTIMISER.init(model)


def step(model, state):
    grads = ad.grad(lambda model: (model[1](model[0](X)) ** 3).sum())(model)
    updates, state = OPTIMISER.update(grads, state, model)
    return optax.apply_updates(model, updates), state


@pytest.mark.parametrize("begin", [start, lambda key: jax.jit(lambda: start(key))()])
def test_weight_decay_leaves_fixed_frequencies_alone(begin):
    model, state = begin(KEY)
    trained, _ = jax.jit(step)(model, state)
    np.testing.assert_array_equal(trained[0].frequencies, model[0].frequencies)
    assert np.all(trained[1].scale != 1)


def test_compiled_code_tells_one_set_of_frequencies_from_another():
    apply = ad.jit(lambda layer: layer(X))
    for layer, _ in map(make, jax.random.split(KEY)):
        np.testing.assert_allclose(apply(layer)[:2], np.sin(X @ np.asarray(layer.frequencies)))


def test_each_member_of_an_ensemble_has_its_own():
    keys = jax.random.split(KEY, 3)
    found = ad.vmap(lambda model: model[0](X))(jax.vmap(make)(keys))
    np.testing.assert_allclose(found, [make(key)[0](X) for key in keys])


def test_they_can_be_freed_fixed_and_copied():
    layer = make(KEY)[0]
    free = layer.replace(trainable=True)
    assert (len(jax.tree.leaves(layer)), len(jax.tree.leaves(free))) == (0, 1)
    for same in (free.replace(trainable=False), copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert jax.tree.structure(same) == jax.tree.structure(layer)


def test_a_model_may_be_made_again_and_again_under_jit():
    compiled = jax.jit(make)
    for key in jax.random.split(KEY):
        np.testing.assert_allclose(compiled(key)[0](X), make(key)[0](X))


@pytest.mark.parametrize("template", [lambda key: jax.eval_shape(start, key), jax.jit(start)])
def test_a_template_that_was_traced_gets_them_fixed_from_the_file(tmp_path, template):
    nn.save(tmp_path / "run", start(KEY))
    found = nn.load(tmp_path / "run", template(jax.random.key(1)))
    assert jax.tree.structure(found) == jax.tree.structure(start(KEY))


def test_a_state_with_moments_for_them_fits_a_model_that_has_them_fixed(tmp_path):
    model, state = jax.jit(start)(KEY)
    nn.save(tmp_path / "state", state)
    model, state = make(KEY), nn.load(tmp_path / "state", start(jax.random.key(1))[1])
    assert jax.tree.structure(state[0].mu) == jax.tree.structure(model)
    with pytest.raises(TypeError, match="pass the model first"):
        jax.tree.map(jnp.add, state[0].mu, model)[0](X)
