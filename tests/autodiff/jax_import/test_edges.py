"""Edge values, narrow types, ties and params."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import autodiff as ad
import autodiff.numpy as xp
from autodiff.jax_import import translation
from tests.support.against_jax import interpreted

EDGES = np.float32([-0.0, 0.0, -np.nan, np.nan, np.inf, -np.inf, 4, -0.0])
CLOSE = np.float32([1001, 1000])
SIGNS = np.float32([1, -1])

LIKE_JAX = {
    "top_k": (lambda x: lax.top_k(x, 8)[1], EDGES),
    "half power": (lambda x: 1 / x**0.5, EDGES[[0, 4, 5, 6]]),
    "padding with -0": (lambda x: 1 / lax.pad(x, np.float32(-0.0), [(1, 0, 1)]), CLOSE),
    "signed division by 0": (lambda x: jnp.stack([lax.div(x, x - 3), lax.rem(x, x - 3)]), np.int32([3, -7])),
    "unsigned division by 0": (lambda x: lax.div(x, x - 3), np.uint8([3, 7])),
    "a narrower product": (lambda x: lax.dot(x, SIGNS, preferred_element_type=jnp.bfloat16), CLOSE),
    "a barrier": (lambda x: lax.optimization_barrier(x + 1e9) - 1e9, CLOSE),
    "the determinant of nothing": (jnp.linalg.det, np.zeros((0, 0))),
}


@pytest.mark.parametrize("name", LIKE_JAX)
def test_values_are_those_of_jax(name):
    f, x = LIKE_JAX[name]
    np.testing.assert_array_equal(np.float64(ad.from_jax(f)(x)), np.float64(jax.jit(f)(x)))


def test_an_algorithm_rounds_the_operands_of_a_product():
    f = lambda x: lax.dot(x, SIGNS, precision=lax.DotAlgorithmPreset.F16_F16_F32)
    assert interpreted(ad.from_jax(f), np.float32([4097, 4096])) == 0


ROUNDED_ONCE = {
    "window": (lambda x: lax.reduce_window(x, 0.0, lax.add, (300,), (1,), "VALID"), np.sum),
    "power": (lambda x: x**50.0, lambda x: x**50),
    "odd power": (lambda x: (-x) ** 257, lambda x: (-x) ** 257),
    "product": (lambda x: lax.cumprod(x)[-1], np.prod),
    "scatter": (lambda x: x.at[np.zeros(300, int)].add(x)[0], lambda x: x[0] + x.sum()),
}


@pytest.mark.parametrize("name", ROUNDED_ONCE)
def test_bfloat16_is_rounded_once(name):
    (f, exact), x = ROUNDED_ONCE[name], np.full(300, 1 + 7 / 128)
    np.testing.assert_allclose(np.float64(interpreted(ad.from_jax(f), x.astype(jnp.bfloat16))), exact(x), 2**-8)


@pytest.mark.skipif(not hasattr(lax, "polynomial"), reason="this JAX has no polynomial")
def test_a_polynomial_at_infinity():
    assert interpreted(ad.from_jax(lambda x: lax.polynomial(x, [2.0, 1.0])), np.inf) == np.inf


@pytest.mark.skipif(not hasattr(lax, "fma"), reason="this JAX has no fma")
def test_a_fused_product_is_not_rounded():
    x = 1 + 2.0**-30
    assert interpreted(ad.from_jax(lambda x: lax.fma(x, x, -x * x)), x) == 2.0**-60


TIES = {
    "clamp": lambda x: lax.clamp(jnp.full(7, x[0]), x, jnp.full(7, x[-1])),
    "cummax": lax.cummax,
    "pool": lambda x: lax.reduce_window(x[1:].reshape(2, 3)[::-1, ::-1], np.inf, lax.min, (2, 2), (1, 1), "SAME"),
}


@pytest.mark.parametrize("name", TIES)
def test_ties_share_a_derivative_as_in_jax(name):
    x = np.array([1.0, 1, 1, 3, 2, 0, 2]) if name == "clamp" else np.array([1.0, 1, 1, 1, 1, 1, 2])
    expected = jax.jit(jax.jacrev(TIES[name]))(x)
    np.testing.assert_array_equal(interpreted(ad.jacrev(ad.from_jax(TIES[name])), x), expected)


def test_a_param_that_no_translation_knows_is_left_to_jax(monkeypatch):
    """As if a later JAX had given `rev` a param."""
    entry = translation._TRANSLATIONS["rev"]
    monkeypatch.setitem(translation._TRANSLATIONS, "rev", entry._replace(read=frozenset()))
    backwards = ad.from_jax(lambda x: lax.rev(x, [0]))
    np.testing.assert_array_equal(interpreted(backwards, CLOSE), CLOSE[::-1])
    np.testing.assert_array_equal(interpreted(ad.jacrev(backwards), CLOSE), np.eye(2)[::-1])
    assert "rule for rev" in ad.explain(ad.jacrev(backwards))(CLOSE)


SCORES, SHARES = np.array([-0.1, -0.4, -1.5]), np.array([0, 0.25, 0.75])
MIXTURES = {
    "ours": lambda a, b: xp.logsumexp(a, b=b),
    "plain": ad.from_jax(lambda a, b: jax.nn.logsumexp(a, b=b)),
    "rows": ad.from_jax(lambda a, b: jax.nn.logsumexp(jnp.stack([a, a]), 1, b, keepdims=True).mean()),
    "mapped": ad.from_jax(lambda a, b: jax.vmap(lambda a: jax.nn.logsumexp(a, b=b), 1)(jnp.stack([a, a], 1)).mean()),
    "masked": ad.from_jax(lambda a, b: jax.nn.logsumexp(a, b=b, where=np.ones(3, bool), return_sign=True)[0]),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_a_weight_of_zero_has_a_derivative(name):
    slope = np.exp(SCORES) / (SHARES @ np.exp(SCORES))
    (_, mixed), (_, in_weights) = interpreted(ad.hessian(MIXTURES[name], (0, 1)), SCORES, SHARES)
    np.testing.assert_allclose(in_weights, -np.outer(slope, slope))
    np.testing.assert_allclose(mixed, np.diag(slope) - np.outer(SHARES * slope, slope), atol=1e-15)


@pytest.mark.parametrize("name", ["ours", "plain"])
@pytest.mark.parametrize("score", [np.nan, np.inf, -np.inf, 1e4])
def test_a_weight_of_zero_hides_what_is_not_finite(name, score):
    slope = np.array([0, *np.exp(SCORES[1:])]) / (SHARES @ np.exp(SCORES))
    found = interpreted(ad.grad(MIXTURES[name], (0, 1)), np.array([score, *SCORES[1:]]), SHARES)
    np.testing.assert_allclose(found, [SHARES * slope, slope])
