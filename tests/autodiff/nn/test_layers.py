import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff import nn
from tests.support.comparing import interpreted

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)


def randomised(make):
    """The model with no zeros or ones among its parameters."""
    return jax.tree.map(lambda x: RNG.normal(size=x.shape) / 2, jax.eval_shape(make))


def linear(layer, x):
    return x @ layer.weight + layer.bias


def layer_norm(layer, x):
    return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) * layer.scale + layer.bias


def attention(layer, x, context=None, mask=True):
    context = x if context is None else context
    heads = lambda part, y: linear(part, y).reshape(len(y), layer.heads, -1)
    q, k, v = heads(layer.query, x), heads(layer.key, context), heads(layer.value, context)
    weights = jax.nn.softmax(jnp.einsum("qhd,khd->hqk", q, k) / np.sqrt(q.shape[-1]), where=jnp.asarray(mask))
    return linear(layer.output, jnp.einsum("hqk,khd->qhd", weights, v).reshape(x.shape))


def conv(layer, x):
    numbers = ("NWC", "WIO", "NWC")
    return jax.lax.conv_general_dilated(x[None], layer.weight, (2,), "SAME", None, (2,), numbers, 2)[0] + layer.bias


def fourier(layer, x):
    phases = x @ jax.lax.stop_gradient(layer.frequencies)
    return jnp.concatenate([jnp.sin(phases), jnp.cos(phases)])


LAYERS = {
    "linear": (lambda: nn.Linear(4, 3, key=KEY), linear, (4,)),
    "mlp": (
        lambda: nn.MLP([4, 3, 2], key=KEY),
        lambda m, x: linear(m.layers[1], jnp.tanh(linear(m.layers[0], x))),
        (4,),
    ),
    "fourier": (lambda: nn.FourierFeatures(4, 6, key=KEY), fourier, (4,)),
    "sine": (lambda: nn.SineLayer(4, 3, key=KEY, frequency=3), lambda m, x: jnp.sin(3 * linear(m, x)), (4,)),
    "layer_norm": (lambda: nn.LayerNorm(4), layer_norm, (4,)),
    "conv": (lambda: nn.Conv(4, 2, (3,), key=KEY, stride=2, dilation=2, groups=2), conv, (7, 4)),
    "attention": (lambda: nn.MultiHeadAttention(4, 2, key=KEY), attention, (3, 4)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_one_example_and_any_batch_axes(name):
    make, reference, shape = LAYERS[name]
    layer, x = randomised(make), RNG.normal(size=(2, 3, *shape))
    expected = np.asarray(jax.jit(jax.vmap(jax.vmap(lambda x: reference(layer, x))))(x))
    for index in [(), (0,), (1, 2), (slice(0),)]:
        np.testing.assert_allclose(interpreted(layer, x[index]), expected[index], atol=1e-13)
    with pytest.raises(ValueError, match=r"the shape \(3, 5\).*size 4"):
        layer(np.ones((3, 5)))


def penalty(lib, apply, x):
    slope = lambda model: lib.vmap(lib.grad(lambda row: (apply(model, row) ** 3).mean()))(x)
    return lambda model: (((slope(model) ** 2).sum() + 1e-3) ** 0.5 - 1) ** 2


@pytest.mark.parametrize("name", ["fourier", "layer_norm", "conv", "attention"])
def test_gradient_penalty_matches_jax(name):
    make, reference, shape = LAYERS[name]
    layer, x = randomised(make), RNG.normal(size=(2, *shape))
    found = interpreted(ad.grad(penalty(ad, type(layer).__call__, x)), layer)
    expected = jax.jit(jax.grad(penalty(jax, reference, x)))(layer)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-12), found, expected)


def test_a_critic_of_all_three_trains_through_a_gradient_penalty():
    model = [randomised(LAYERS[name][0]) for name in ("layer_norm", "attention", "conv")]
    loss = penalty(ad, lambda m, x: m[2](m[1](m[0](x))), RNG.normal(size=(2, 7, 4)))
    optimiser = optax.adam(0.01)

    @ad.jit
    def step(model, state):
        value, grads = ad.value_and_grad(loss)(model)
        updates, state = ad.from_jax(optimiser.update)(grads, state)
        return jax.tree.map(xp.add, model, updates), state, value

    state, values = jax.jit(optimiser.init)(model), []
    for _ in range(100):
        model, state, value = step(model, state)
        values.append(value)
    assert values[-1] < values[0] / 50


def test_masked_attention_to_a_context():
    layer, x, context = randomised(LAYERS["attention"][0]), RNG.normal(size=(3, 4)), RNG.normal(size=(5, 4))
    mask = np.array([[0, 1, 1, 1, 1], [1, 1, 1, 0, 1], [0, 1, 1, 1, 0]], bool)
    ours = lambda x: xp.sum(layer(x, context, mask=mask, causal=True) ** 2)
    theirs = lambda x: jnp.sum(attention(layer, x, context, mask & np.tri(3, 5, dtype=bool)) ** 2)
    np.testing.assert_allclose(interpreted(ours, x), jax.jit(theirs)(x))
    np.testing.assert_allclose(interpreted(ad.hessian(ours), x), jax.jit(jax.hessian(theirs))(x), atol=1e-12)


def test_embedding():
    table, indices = nn.Embedding(3, 2, key=KEY), np.array([[2, 0], [2, 2]])
    np.testing.assert_array_equal(table(indices), np.asarray(table.weight)[indices])
    np.testing.assert_array_equal(interpreted(ad.grad(lambda m: m(indices).sum()), table).weight[:, 0], [1, 0, 3])
    with pytest.raises(IndexError, match="out of bounds"):
        table(3)


def test_first_values_have_the_stated_spread():
    assert np.std(nn.Linear(100, 100, key=KEY).weight) == pytest.approx(0.1, rel=0.03)
    assert np.std(nn.SineLayer(100, 100, key=KEY).weight) == pytest.approx(0.02**0.5 / 30, rel=0.03)
    assert np.max(nn.SineLayer(100, 100, key=KEY, first=True).weight) == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.Linear(0, 1, key=KEY), ValueError, "in_features is 0"),
        (lambda: nn.Linear(2.0, 1, key=KEY), TypeError, "must be an integer"),
        (lambda: nn.Linear(2, 1, key=0), TypeError, "jax.random.key"),
        (lambda: nn.LayerNorm(2, dtype=int), TypeError, "must be floats"),
        (lambda: nn.MLP([2], key=KEY), ValueError, "widths"),
        (lambda: nn.MLP([2, 1], "tanh", key=KEY), TypeError, "xp.tanh"),
        (lambda: nn.FourierFeatures(2, 3, key=KEY), ValueError, "even"),
        (lambda: nn.Conv(2, 2, 3, key=KEY), TypeError, "each axis"),
        (lambda: nn.Conv(2, 3, (3,), key=KEY, groups=2), ValueError, "do not divide"),
        (lambda: nn.MultiHeadAttention(4, 3, key=KEY), ValueError, "do not divide"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()
