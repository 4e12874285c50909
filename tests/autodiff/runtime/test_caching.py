"""When compiled code is used again, and how much of it is kept."""

import dataclasses
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff.runtime import execution
from autodiff.runtime.caching import BoundedCache

X = np.array([0.5, 1.5, 2.0])
slope = lambda f: ad.grad(lambda x: xp.sum(f(x)))(X)
newton = lambda f, y: ad.fori_loop(0, 1, lambda _, y: y - f(y) / ad.grad(f)(y), y)
growth = ad.custom_jvp(lambda x, k: ad.stop_gradient(xp.exp(k * x)), nondiff_argnums=1)
growth.defjvp(lambda k, x, dx: (growth(*x, k), k * growth(*x, k) * dx[0]))
clipped = ad.custom_vjp(lambda x, _: x, nondiff_argnums=1)
clipped.defvjp(lambda x, _: (x, None), lambda limit, _, g: (xp.clip(g, -limit, limit),))

# The function of a Python scalar, its right value, and the scalars to try.
CHANGING = {
    "exponent": (lambda k: xp.power(X, k), lambda k: X**k, [0.3, 7, 0, 2.5]),
    "integer exponent": (lambda k: xp.power(np.arange(-2, 3), k), lambda k: np.arange(-2, 3) ** k, [2, 3, 0, 5]),
    "exponent at zero": (
        lambda k: ad.vmap(ad.grad(ad.grad(ad.grad(lambda x: x**k + x**2))))(X - 1.5),
        lambda k: k * (k - 1) * (k - 2) * (X - 1.5) ** max(k - 3, 0),
        [5, 4, 3, 2],
    ),
    "negative exponent": (lambda k: slope(lambda x: x**k), lambda k: k * X ** (k - 1), [-1, -2.5, -6, -0.1]),
    "order of a norm": (
        lambda p: slope(lambda x: ad.vmap(lambda x: xp.linalg.norm(x, p))(x[None])),
        lambda p: (X / np.linalg.norm(X, p)) ** (p - 1),
        [1.5, 3, 2.5, 7],
    ),
    "scan": (
        lambda k: slope(lambda x: ad.scan(lambda c, _: (k * c, None), x, length=2)[0]),
        lambda k: k * k,
        [0.0, 0.3, 2.0, -1.0],
    ),
    "while_loop": (
        lambda k: ad.while_loop(lambda y: y < k, lambda y: y + 2, 0),
        lambda k: k + k % 2,
        [3, 4, 9, 1],
    ),
    "cond in checkpoint": (
        lambda k: slope(ad.checkpoint(lambda x: ad.cond(x[0] < k, lambda: x**k, lambda: 3 * k * x))),
        lambda k: k * X ** (k - 1) if k > 0.5 else 3 * k,
        [0.3, 0.7, 0.2, 2.5],
    ),
    "forward rule": (
        lambda k: ad.grad(ad.grad(lambda x: growth(x, k)))(0.5),
        lambda k: k * k * np.exp(0.5 * k),
        [0.3, 0.7, 0.0, -2.5],
    ),
    "backward rule": (lambda k: slope(lambda x: clipped(x, k) ** 2), lambda k: np.minimum(2 * X, k), [2.0, 0.1, 3.5]),
    "root": (
        lambda k: ad.grad(lambda a: ad.custom_root(lambda y: k * y - a, 1.0, newton, lambda g, y: y / g(1.0)))(1.0),
        lambda k: 1 / k,
        [0.3, 0.7, 0.2, 2.5],
    ),
}


@pytest.mark.parametrize("name", CHANGING)
def test_a_changing_python_scalar_is_not_a_new_program(name, compilations):
    f, expected, scalars = CHANGING[name]
    for k in scalars:
        np.testing.assert_allclose(f(k), expected(k), rtol=1e-12)
    assert len(compilations) <= 2


def test_jax_differentiates_a_power_whose_exponent_has_changed():
    for k in (3, 4, 5):
        assert jax.grad(jax.grad(lambda x, k=k: xp.power(x, k)))(-2.0) == k * (k - 1) * (-2.0) ** (k - 2)


def test_the_cache_keeps_what_was_used_last_within_its_bytes():
    cache = BoundedCache(100)
    for key in range(30):
        cache.put(key, key, 5)
        assert cache.get(0) == 0
    assert [key for key in range(30) if cache.get(key) is not None] == [0, *range(11, 30)]


def test_code_that_leaves_the_cache_is_freed(monkeypatch):
    monkeypatch.setattr(execution, "_code", BoundedCache(2**20))
    monkeypatch.setattr(BoundedCache, "ALWAYS_KEPT", 1)
    xp.sin(np.ones(1))
    (entry,) = execution._code._entries.values()
    code = weakref.ref(entry.value.executable.on_arrays)
    del entry
    xp.sin(np.ones(2))
    assert code() is None


@dataclasses.dataclass(frozen=True)
class Setting:
    value: float

    def __getitem__(self, _):
        return self.value


@pytest.mark.parametrize("wrap", [lambda value: (value,), Setting])
def test_static_arguments_that_only_compare_equal_are_traced_apart(wrap):
    f = ad.jit(lambda static: xp.asarray(static[0]), static_argnums=0)
    for value in (0.0, -0.0, 0, False):
        assert repr(f(wrap(value)).item()) == repr(value)


def test_a_static_zero_keeps_its_sign():
    f = ad.jit(lambda x, zero: x / zero, static_argnums=1)
    assert [f(1.0, zero) for zero in (0.0, -0.0)] == [np.inf, -np.inf]


def test_strict_promotion_holds_after_a_lenient_call():
    f, x, n = ad.jit(lambda x, n: x + n), jnp.asarray(X), jnp.arange(3)
    f(x, n), f(x, n)
    with jax.numpy_dtype_promotion("strict"), pytest.raises(ValueError, match="promotion"):
        f(x, n)


def test_the_random_generator_is_part_of_the_key():
    bits = lambda: jax.random.key_data(jax.random.key(0))
    f = ad.jit(bits)
    for generator in ("threefry2x32", "rbg"):
        with jax.default_prng_impl(generator):
            np.testing.assert_array_equal(f(), bits())


def test_jax_traces_again_when_our_options_change():
    f = jax.jit(lambda x: xp.matmul(x, x))
    assert "HIGHEST" in f.lower(X).as_text()
    with ad.options(matmul_precision="default"):
        assert "HIGHEST" not in f.lower(X).as_text()
