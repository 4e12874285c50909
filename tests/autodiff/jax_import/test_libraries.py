"""Models of Flax and Equinox."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen

import autodiff as ad
from tests.support.against_jax import check_import, interpreted

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 2))
WIDE = {"param_dtype": np.float64}


def drawn(make):
    """What `make` returns, with random parameters and without compiling its initialisers."""
    draw = lambda x: jnp.asarray(RNG.uniform(0.2, 1, x.shape) * RNG.choice([-1, 1], x.shape), x.dtype)
    return jax.tree.map(lambda x: draw(x) if isinstance(x, jax.ShapeDtypeStruct) else x, eqx.filter_eval_shape(make))


class Block(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.gelu(linen.Conv(4, (3,), padding="CIRCULAR", **WIDE)(x))
        x = x + linen.MultiHeadDotProductAttention(2, **WIDE)(linen.LayerNorm(**WIDE)(x), mask=np.tri(4, dtype=bool))
        return linen.Dropout(0.25, deterministic=False)(linen.max_pool(x, (2,), (2,)))


class Decoder(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.GroupNorm(2, **WIDE)(linen.ConvTranspose(4, (3,), (2,), **WIDE)(x[None]))
        x = linen.RNN(linen.GRUCell(2, **WIDE))(linen.avg_pool(x, (2,), (3,)))
        return linen.softplus(x) * linen.Embed(3, 2, **WIDE)(np.array([2, 0, 2]))


@pytest.mark.parametrize("model", [Block(), Decoder()], ids=["block", "decoder"])
def test_linen(model):
    variables = drawn(lambda: model.init(KEY, X))
    check_import(lambda both: model.apply(*both, rngs={"dropout": KEY}), (variables, X))


def test_nnx():
    # It uses private names of JAX, and cannot always be imported with the newest one: Flax 0.12.12 with jax 0.12.2.
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    def make():
        options = {"rngs": nnx.Rngs(0), **WIDE}
        attention = nnx.MultiHeadAttention(2, 4, decode=False, keep_rngs=False, **options)
        return nnx.Sequential(nnx.Conv(2, 4, (2,), **options), nnx.RMSNorm(4, **options), nnx.silu, attention)

    # This attention takes its softmax in float32, whatever the dtype of its inputs.
    check_import(lambda both: both[0](both[1]), (drawn(make), X), tolerance=1e-4)


def test_equinox():
    def make():
        layers = eqx.nn.Conv1d(4, 3, 1, key=KEY), eqx.nn.LayerNorm(2), eqx.nn.MultiheadAttention(1, 2, key=KEY)
        return (*layers, eqx.nn.MLP(2, 1, 3, 1, jax.nn.softplus, key=KEY))

    def apply(model, x):
        conv, norm, attention, mlp = model
        x = jax.vmap(norm)(conv(x)) + x[:3]
        return jax.vmap(mlp)(attention(x, x, x))

    model = drawn(make)
    arrays, static = eqx.partition(model, eqx.is_array)
    check_import(lambda both: apply(eqx.combine(both[0], static), both[1]), (arrays, X))
    np.testing.assert_allclose(interpreted(lambda x: ad.from_jax(apply)(model, x), X), eqx.filter_jit(apply)(model, X))


def test_an_imported_mlp_plans_to_the_same_program_as_ours():
    ours = drawn(lambda: ad.nn.MLP([2, 5, 5, 1], key=KEY))
    theirs = linen.Sequential([linen.Dense(5), jnp.tanh, linen.Dense(5), jnp.tanh, linen.Dense(1)])

    def imported(model, x):
        layers = {f"layers_{2 * at}": {"kernel": y.weight, "bias": y.bias} for at, y in enumerate(model.layers)}
        return ad.from_jax(theirs.apply)({"params": layers}, x)

    def plate(apply):
        loss = lambda model: (ad.vmap(ad.laplacian(ad.laplacian(lambda x: apply(model, x)[0])))(X) ** 2).mean()
        return str(ad.make_program(ad.grad(loss), "planned")(ours))

    assert plate(imported) == plate(lambda model, x: model(x))
