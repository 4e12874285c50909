"""Programs that jaxlib 0.10.2 gets wrong on the CPU, or crashes on, when a reduction is grouped with its neighbours."""

import jax
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp

rng = np.random.default_rng(0)
uniform = lambda *shape: rng.uniform(-1, 1, shape).astype(np.float32)
pytestmark = [pytest.mark.full_xla, pytest.mark.usefixtures("float32")]


@pytest.mark.parametrize("jit", [ad.jit, jax.jit])
def test_norms_of_many_products(jit):
    matrix, rows = np.ones((32, 3), np.float32), uniform(32769, 3)
    found = jit(ad.vmap(lambda row: xp.sum((matrix @ row) ** 2)))(rows)
    np.testing.assert_allclose(found, 32 * np.sum(np.float64(rows), 1) ** 2, rtol=1e-5, atol=1e-5)


def test_a_small_sum_that_jax_maps_over_many_rows():
    matrix, rows = uniform(3, 3), uniform(32769, 3)
    found = jax.vmap(ad.jit(lambda row: xp.sum((matrix @ row) ** 2)))(rows)
    np.testing.assert_allclose(found, np.sum((np.float64(rows) @ matrix.T) ** 2, 1), rtol=1e-5, atol=1e-5)


def test_the_kinetic_energy_of_a_determinant():
    weights, identity = [uniform(3, 32), uniform(32), *uniform(2, 32, 32) / 6, uniform(32, 8) / 6], np.eye(8, dtype="f")

    def log_psi(w, r):
        r = r.reshape(8, 3)
        distances = xp.sqrt(xp.sum((r[:, None] - r[None]) ** 2, -1) + identity)
        hidden = xp.tanh(r @ w[0] + xp.mean(xp.tanh(distances[..., None] * w[1]), 1))
        hidden = hidden + xp.tanh(hidden @ w[2] + xp.mean(hidden, 0) @ w[3])
        return xp.linalg.slogdet(hidden @ w[4] + 4 * identity)[1]

    kinetic = lambda w, r: ad.laplacian(log_psi, 1)(w, r) + xp.sum(ad.grad(log_psi, 1)(w, r) ** 2)
    f, args = ad.vmap(kinetic, (None, 0)), (weights, uniform(256, 24))
    with ad.options(layout=False, tiling=False):
        found = ad.jit(f)(*args)
    expected = ad.make_program(f, "planned")(*args).interpret(*args)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def test_a_sum_of_products_of_rank_seven():
    a, b = uniform(3, 1, 2, 2, 8, 8, 8), uniform(3, 1, 2, 2, 8, 8, 8)
    with ad.options(layout=False):
        np.testing.assert_allclose(ad.jit(lambda a, b: xp.sum(a * b, 3))(a, b), np.sum(a * b, 3), atol=1e-6)


def test_a_value_equals_its_own_maximum_however_xla_fuses():
    """Each reader could contract another of the two products into the sum."""
    x = np.random.default_rng(0).normal(size=(3, 512, 8)).astype(np.float32)

    def peaks(x):
        mean = xp.mean(x, 0)
        return xp.sum(xp.max(mean + mean[xp.argmax(mean[:, 0])], 0))

    slope = ad.jit(ad.grad(peaks))
    np.testing.assert_allclose(slope(x).sum(axis=(0, 1)), 2, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(jax.grad(ad.jit(peaks)))(x), slope(x), rtol=1e-5)


def test_a_value_meets_its_own_entries_exactly():
    x = np.random.default_rng(0).normal(size=(3, 512, 8)).astype(np.float32)
    each_column = [
        lambda y: (y == xp.sort(y, 0)[5]).sum(0),
        lambda y: (xp.max(y, 0)[:, None] <= y.T).sum(1),
        lambda y: (y / xp.max(y, 0)).max(0),
        lambda y: 1 + xp.sqrt(y - xp.min(y, 0)).min(0),
    ]
    for one in each_column:

        def of_sum(x, one=one):
            mean = xp.mean(x, 0)
            return one(mean + mean[xp.argmax(mean[:, 0])])

        np.testing.assert_array_equal(ad.jit(of_sum)(x), 1)
