"""Our transforms under JAX's."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.primitives.hints import NEEDS_FENCE

X = np.array([0.5, -1.0, 2.0])


def curvature(E, w, x):
    return E.grad(E.grad(lambda x: E.numpy.tanh(w * x) / (2 + x**2)))(x)


@pytest.mark.parametrize(
    "outer",
    [
        lambda f: jax.jit(f)(0.7, 0.3),
        lambda f: jax.vmap(f, (None, 0))(0.7, X),
        lambda f: jax.grad(f, (0, 1))(0.7, 0.3),
        lambda f: jax.jit(jax.hessian(f))(0.7, 0.0),
        lambda f: jax.grad(jax.grad(jax.grad(f, 1), 1), 1)(0.7, 0.0),
        lambda f: jax.lax.scan(lambda w, x: (w + f(w, x), w), 0.7, X)[1],
    ],
)
def test_matches_jax_alone(outer):
    expected = outer(lambda w, x: curvature(jax, w, x))
    for ours in (lambda w, x: curvature(ad, w, x), ad.jit(lambda w, x: curvature(ad, w, x))):
        np.testing.assert_allclose(outer(ours), expected, rtol=1e-11, atol=1e-13)


def test_a_captured_tracer_is_never_cached():
    held = {}
    scaled = ad.jit(lambda x: x * held["w"])

    def through(w):
        held["w"] = w
        return scaled(3.0) ** 2

    assert [jax.grad(through)(w) for w in (1.0, 2.0)] == [18, 36]
    assert [jax.jit(lambda w: through(w))(w) for w in (1.0, 2.0)] == [9, 36]


def test_our_rules_survive_the_lowering():
    assert jax.grad(lambda x: xp.multiply(x, ad.stop_gradient(x)))(3.0) == 3
    assert jax.grad(jax.grad(ad.jit(lambda x: x * ad.stop_gradient(x**2))))(3.0) == 0
    assert jax.grad(jax.grad(xp.tanh))(30.0) == pytest.approx(-8 * np.exp(-60), rel=1e-12)


def test_constants_stay_known_under_jit():
    f = lambda x: xp.sum(x[np.array([2, 0])] * xp.strided_slice(x, [0], np.array([1]), [3], [1]))
    np.testing.assert_allclose(jax.jit(ad.grad(f))(X), [2, 2, -0.5])
    with pytest.raises(IndexError):
        jax.jit(ad.grad(lambda x: x[np.array([3])].sum()))(X)


def test_python_sees_values_under_an_eager_jax_grad():
    assert jax.grad(ad.grad(lambda x: x**3 if x > 0 else x))(jnp.asarray(2.0)) == 12
    with pytest.raises(TypeError, match="a JAX transform"):
        jax.grad(lambda w: ad.grad(lambda x: x * float(xp.asarray(w)))(1.0))(2.0)


def test_the_sums_that_a_derivative_adds_are_fenced():
    f = ad.jit(lambda a, b, x: xp.tanh(a * x + b))
    for g in (f, jax.vmap(f, (None, None, 0))):
        text = jax.jit(lambda x, g=g: jax.vjp(g, 0.5, 0.5, x)[1](x)[:2]).lower(X).as_text()
        fenced = set(re.findall(r"(%\w+) = stablehlo.reduce_precision", text))
        summed = re.findall(r"stablehlo.reduce\((%\w+) ", text)
        assert len(summed) == 2 and fenced.issuperset(summed) == NEEDS_FENCE


def test_only_the_cpu_gets_the_fence():
    traced = jax.jit(ad.jit(lambda x: xp.sum(x * x))).trace(X)
    for platform, expected in {"cpu": NEEDS_FENCE, "cuda": False}.items():
        assert ("reduce_precision" in traced.lower(lowering_platforms=(platform,)).as_text()) == expected
