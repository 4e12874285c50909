import copy
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff import nn

KEY = jax.random.key(0)


class Mixed(nn.Module):
    def __init__(self, key):
        self.steps = [nn.Linear(2, 3, key=key), xp.tanh, nn.Linear(3, 1, key=key, bias=False)]
        self.extras = {"gain": jnp.array(2.0), "label": "mixed"}
        self.offset = 0.5

    def __call__(self, x):
        for step in self.steps:
            x = step(x)
        return self.extras["gain"] * x + self.offset


def test_only_arrays_are_leaves():
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(Mixed(KEY))]
    assert paths == [".steps[0].weight", ".steps[0].bias", ".steps[2].weight", ".extras['gain']"]


@pytest.mark.parametrize("leaf", [True, "label", 0, (1, 2)])
def test_any_value_may_stand_in_for_a_leaf(leaf):
    model = Mixed(KEY)
    mapped = jax.tree.map(lambda _: leaf, model)
    assert jax.tree.structure(model).flatten_up_to(mapped) == [leaf] * 4
    assert (mapped.offset, mapped.steps[1]) == (0.5, xp.tanh)


def test_static_values_of_another_type_are_another_structure():
    model = Mixed(KEY)
    assert jax.tree.structure(model) == jax.tree.structure(Mixed(jax.random.key(1)))
    assert jax.tree.structure(model.replace(offset=1)) != jax.tree.structure(model.replace(offset=1.0))


def test_repr_shows_types_and_names():
    assert repr(nn.MLP([2, 3, 1], key=KEY)) == (
        "MLP(\n"
        "  layers=[Linear(weight=f64[2,3], bias=f64[3]), Linear(weight=f64[3,1], bias=f64[1])],\n"
        "  activation=tanh,\n"
        ")"
    )


def test_modules_are_immutable_and_replace_copies():
    layer = nn.Linear(2, 3, key=KEY, bias=False)
    with pytest.raises(AttributeError, match="replace"):
        layer.bias = jnp.ones(3)
    with pytest.raises(AttributeError, match="no attribute bais"):
        layer.replace(bais=None)
    assert (len(jax.tree.leaves(layer.replace(bias=jnp.ones(3)))), layer.bias) == (2, None)


def test_a_subclass_may_add_to_its_parent():
    class Scaled(nn.Linear):
        def __init__(self, key):
            super().__init__(2, 2, key=key)
            self.gain = jnp.ones(2)

    assert len(jax.tree.leaves(Scaled(KEY))) == 3


@pytest.mark.parametrize(("value", "message"), [({1}, "not hashable"), (Mixed(KEY).__call__, "never train")])
def test_what_cannot_be_static_is_refused(value, message):
    with pytest.raises(TypeError, match=rf"Mixed\.offset .*{message}"):
        Mixed(KEY).replace(offset=value)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies(duplicate):
    model = Mixed(KEY)
    assert jax.tree.all(jax.tree.map(np.array_equal, duplicate(model), model))


def test_optax_trains_a_module_under_jax_jit():
    x = np.random.default_rng(0).normal(size=(16, 2))
    loss = lambda model: xp.mean((model(x)[:, 0] - x[:, 0]) ** 2)
    model, optimiser = Mixed(KEY), optax.adam(0.03)
    state = optimiser.init(model)

    @jax.jit
    def step(model, state):
        value, grads = ad.value_and_grad(loss)(model)
        updates, state = optimiser.update(grads, state)
        return optax.apply_updates(model, updates), state, value

    values = []
    for _ in range(100):
        model, state, value = step(model, state)
        values.append(value)
    assert values[-1] < values[0] / 20


def test_vmap_makes_an_ensemble():
    keys = jax.random.split(KEY, 3)
    ensemble = ad.vmap(lambda key: nn.MLP([2, 3, 1], key=key))(keys)
    np.testing.assert_allclose(ensemble.layers[1].weight[2], nn.MLP([2, 3, 1], key=keys[2]).layers[1].weight)


def test_ravel_keeps_dtypes_and_what_is_no_float():
    tree = {"a": np.arange(6.0).reshape(2, 3), "b": jnp.float32(7), "c": np.zeros(0), "n": np.int32(4), "s": "text"}
    vector, unravel = nn.ravel(tree)
    np.testing.assert_array_equal(vector, [0, 1, 2, 3, 4, 5, 7])
    doubled = unravel(2 * vector)
    np.testing.assert_array_equal(doubled["a"], 2 * tree["a"])
    assert (doubled["b"].dtype, doubled["b"], doubled["n"], doubled["s"]) == (np.float32, 14, 4, "text")
    with pytest.raises(ValueError, match="7 parameters"):
        unravel(np.zeros(8))


def test_hessian_of_a_flat_vector():
    vector, unravel = nn.ravel(nn.MLP([1, 2, 1], key=KEY))
    loss = lambda v: unravel(v)(np.array([0.7]))[0] ** 2
    expected = jax.jit(jax.hessian(lambda v: (jnp.tanh(0.7 * v[:2] + v[2:4]) @ v[4:6] + v[6]) ** 2))(vector)
    np.testing.assert_allclose(ad.hessian(loss)(vector), expected, atol=1e-13)
    np.testing.assert_allclose(ad.hvp(loss, vector, vector), expected @ vector, atol=1e-13)


class Config:
    def __init__(self):
        self.weights = [1.0]


class Holder(nn.Module):
    def __init__(self, held):
        self.w, self.held = np.ones(()), held

    @functools.cached_property
    def doubled(self):
        return 2 * self.w


def rotated(terms):
    terms["a"] = terms.pop("a")


@pytest.mark.parametrize("jit", [ad.jit, jax.jit])
@pytest.mark.parametrize(
    ("make", "change", "read"),
    [
        (lambda: {"a": 1.0}, lambda held: held.update(a=10.0), lambda held: held["a"]),
        (lambda: {"a": 1.0}, lambda held: held.update(b=np.array(9.0)), lambda held: sum(held.values())),
        (lambda: {"a": [1.0]}, lambda held: held["a"].append(9.0), lambda held: sum(held["a"])),
        (lambda: {"a": 1.0, "b": 10.0}, rotated, lambda held: next(iter(held.values()))),
        (lambda: np.ones(1), lambda held: held.fill(10), lambda held: held[0]),
        (Config, lambda held: held.weights.append(9.0), lambda held: sum(held.weights)),
    ],
)
def test_transforms_see_what_was_changed_in_place(jit, make, change, read):
    model, compiled = Holder(make()), jit(lambda model: model.w * read(model.held))
    assert compiled(model) == 1
    change(model.held)
    assert compiled(model) == 10


def test_a_module_shares_no_dict_with_its_maker_or_its_copies():
    terms = {"a": [1.0]}
    model = Holder(terms)
    terms["a"].append(2.0)
    model.replace(w=np.zeros(())).held["a"].append(3.0)
    assert model.held == {"a": [1.0]}


def test_a_dict_keeps_its_order():
    model = Holder({"square": np.array(3.0), "halve": np.array(0.5)})
    first = lambda model: next(iter(model.held.values()))
    assert ad.jit(first)(model) == 3
    assert first(model.replace(held=jax.tree.map(np.negative, model.held))) == -3


def test_the_sign_of_a_static_zero_is_part_of_the_structure():
    assert jax.tree.structure(Holder(0.0)) != jax.tree.structure(Holder(-0.0))


def test_a_copy_does_not_inherit_a_cached_property():
    model = Holder(None)
    assert (model.doubled, model.replace(w=np.array(3.0)).doubled) == (2, 6)


def test_a_function_may_not_hold_on_to_what_would_go_stale():
    class Closing(nn.Module):
        def __init__(self, make):
            self.layer, self.scale = nn.LayerNorm(2), 2.0
            self.function = make(self)

    for make in (lambda self: lambda x: self.layer(x), lambda self: functools.partial(self.layer)):
        with pytest.raises(TypeError, match="first value of layer"):
            Closing(make)
    model = Closing(lambda self: lambda x: self.scale * x)
    with pytest.raises(TypeError, match="the old scale"):
        model.replace(scale=3.0)


@pytest.mark.parametrize(("old", "new"), [(True, False), ("adam", "frozen"), (0.1, 0.0), (0, None)])
def test_replace_keeps_the_leaves_of_a_mask(old, new):
    model = Mixed(KEY)
    leaves, mask = jax.tree.structure(model).flatten_up_to, jax.tree.map(lambda _: old, model)
    assert leaves(mask.replace(extras={"label": "mixed", "gain": new})) == [old, old, old, new]
    assert leaves(mask.replace(steps=[mask.steps[0].replace(bias=new), *mask.steps[1:]])) == [old, new, old, old]
    assert jax.tree.leaves(mask.replace(offset=2.0)) == [old] * 4


def test_masks_for_optax():
    model = nn.MLP([1, 1, 1], key=KEY), nn.LayerNorm(1), nn.FourierFeatures(1, 2, key=KEY)
    everything = jax.tree.map(lambda _: True, model)
    mask = (
        everything[0].replace(layers=False),
        model[1].replace(scale=True, bias=False),
        everything[2].replace(frequencies=False),
    )
    ones, decay = jax.tree.map(jnp.ones_like, model), optax.add_decayed_weights(1.0, mask)
    updates, _ = decay.update(ones, decay.init(ones), ones)
    assert [x.item() for x in jax.tree.leaves(updates)] == [1, 1, 1, 1, 2, 1]


def test_a_numpy_parameter_stays_one_when_arithmetic_makes_a_scalar_of_it():
    model = Holder(None)
    assert jax.tree.leaves(model.replace(w=model.w - 0.25)) == [0.75]
