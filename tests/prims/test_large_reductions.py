"""Programs that jaxlib 0.10.2 gets wrong on the CPU, or crashes on, when a reduction is grouped with its neighbours."""

import jax
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp

rng = np.random.default_rng(0)
uniform = lambda *shape: rng.uniform(-1, 1, shape).astype(np.float32)
pytestmark = pytest.mark.usefixtures("float32")


@pytest.mark.parametrize("jit", [ad.jit, jax.jit])
@pytest.mark.parametrize("width", [3, 32])
def test_norms_of_many_products(jit, width):
    matrix, rows = uniform(width, 3), uniform(32769, 3)
    with ad.options(layout=False, tiling=False):
        found = jit(ad.vmap(lambda row: xp.sum((matrix @ row) ** 2)))(rows)
    np.testing.assert_allclose(found, np.sum((np.float64(rows) @ matrix.T) ** 2, 1), rtol=1e-5, atol=1e-6)


def test_a_laplacian_through_a_mean_field():
    first, own, mean = uniform(3, 32), uniform(32, 32) / 6, uniform(32, 32) / 6

    def energy(r):
        hidden = xp.tanh(r @ first)
        return xp.sum(xp.sin(hidden + xp.tanh(hidden @ own + xp.mean(hidden, 0) @ mean)))

    f, walkers = ad.vmap(lambda r: ad.laplacian(energy)(r) + xp.sum(ad.grad(energy)(r) ** 2)), uniform(256, 8, 3)
    with ad.options(layout=False, tiling=False):
        found = ad.jit(f)(walkers)
    expected = ad.make_program(f, "planned")(walkers).interpret(walkers)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def test_a_sum_of_products_of_rank_seven():
    a, b = uniform(3, 1, 2, 2, 8, 8, 8), uniform(3, 1, 2, 2, 8, 8, 8)
    with ad.options(layout=False):
        np.testing.assert_allclose(ad.jit(lambda a, b: xp.sum(a * b, 3))(a, b), np.sum(a * b, 3), atol=1e-6)
