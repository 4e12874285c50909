"""Where JAX has a convention it is ours, and where JAX is wrong we are not."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import linalg, stats

import autodiff as ad
import autodiff.jax as aj
from tests.support.against_jax import assert_trees_close, interpreted

pytestmark = pytest.mark.filterwarnings("error::autodiff.jax.NotPlannedWarning")

X = np.array([0.3, 0.7, 1.1])
OUTSIDE = np.array([7, 1, -9])
A = np.array([[2.0, 0.5], [0.5, 3]])


def out_of_range(x, i):
    reads = [x[i], x[OUTSIDE], x[7], x[i[0]], jnp.outer(x, x)[i, 1:], lax.dynamic_slice(x, i[:1], (2,))]
    reads += [x.at[i].get(mode="clip"), x.at[i].get(mode="fill", fill_value=0), jax.vmap(lambda i: x[i])(i)]
    writes = [x.at[i].add(x), x.at[i].set(x, mode="clip"), x.at[7].max(x[0]), lax.dynamic_update_slice(x, x[:2], i[:1])]
    return jnp.concatenate([y.ravel() ** 2 for y in reads + writes])


@pytest.mark.parametrize("transform", ["jacrev", "jacfwd"])
def test_indices_out_of_range(transform):
    found = interpreted(ad.from_jax(getattr(aj, transform)(out_of_range)), X, OUTSIDE)
    assert_trees_close(found, jax.jit(getattr(jax, transform)(out_of_range))(X, OUTSIDE))


def test_from_jax_passes_the_derivative_to_a_clamped_index():
    np.testing.assert_array_equal(ad.grad(ad.from_jax(lambda x: x[OUTSIDE].sum()))(X), [1, 1, 1])


def test_gradients_in_a_matrix_of_which_one_triangle_is_read():
    def f(a):
        vectors, values = lax.linalg.eigh(a, symmetrize_input=False)
        return values[0] + vectors[0, 0] ** 2 + linalg.cholesky(a).prod(0).sum()

    assert_trees_close(aj.jit(aj.grad(f))(A), jax.jit(jax.grad(f))(A))


def test_a_symmetrised_matrix_needs_no_rule_of_jax():
    f = lambda a: jax.vmap(jnp.linalg.eigvalsh, 2)(a).prod() + jnp.linalg.cholesky(a[..., 0]).sum()
    assert "eigh" not in (text := aj.explain(aj.grad(f))(np.stack([A, A], 2))) and "cholesky" not in text


def second(f):
    return partial(interpreted, ad.grad(ad.grad(ad.from_jax(f))))


def test_hypot_on_the_diagonal_and_at_the_origin():
    np.testing.assert_allclose(second(lambda t: jnp.hypot(t, 1.0))(1.0), 8**-0.5)
    slope = interpreted(ad.grad(ad.from_jax(jnp.hypot)), np.zeros(()), np.zeros(()))
    np.testing.assert_array_equal(slope, jax.grad(jnp.hypot)(0.0, 0.0))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_the_tail_of_the_normal_distribution(axis):
    logcdf = stats.norm.logcdf if axis is None else jax.vmap(stats.norm.logcdf, axis)
    np.testing.assert_allclose(second(lambda t: logcdf(jnp.full((2, 2), t)).mean())(-1e5), -1, 1e-9)


KEPT = np.array([[True, True], [False, False]])
ROWS = {
    "-inf": lambda x: jax.nn.logsumexp(x + np.where(KEPT, 0, -np.inf), 1),
    "where": lambda x: jax.nn.logsumexp(x, 1, where=KEPT, keepdims=True),
    "weights": lambda x: jax.nn.logsumexp(x, 1, 1.0 * KEPT),
    "mapped": lambda x: jax.vmap(jax.nn.logsumexp, 1)((x + np.where(KEPT, 0, -np.inf)).T),
    "reduce": lambda x: jnp.logaddexp.reduce(x + np.where(KEPT, 0, -np.inf), 1),
    "logaddexp": lambda x: jax.vmap(jnp.logaddexp)(*(x + np.where(KEPT, 0, -np.inf)).T),
}


@pytest.mark.parametrize("name", ROWS)
def test_logsumexp_of_a_masked_row(name):
    np.testing.assert_allclose(second(lambda t: jax.nn.logsumexp(ROWS[name](t * np.eye(2))))(0.0), 0.25)


def test_mapped_determinants_of_singular_matrices():
    f = lambda t: jax.vmap(jnp.linalg.det, 2)(jnp.diag(jnp.array([t, t, 2, 3]))[..., None] * np.ones(2)).sum()
    np.testing.assert_allclose(second(f)(0.0), 24)


def test_a_hermitian_matrix_is_not_symmetric():
    def f(solve, x):
        a = A + x[0] * np.array([[0, 1j], [-1j, 0]])
        return jnp.abs(jax.vmap(partial(solve, a))(jnp.exp(1j * jnp.outer(x, x[1:])))[:, 0] + 1j).sum()

    found = interpreted(ad.from_jax(aj.jacrev(aj.grad(partial(f, partial(linalg.solve, assume_a="pos"))))), X)
    assert_trees_close(found, jax.jit(jax.hessian(partial(f, jnp.linalg.solve)))(X))


def test_the_phase_of_a_complex_number_moves():
    phase = lambda t: jax.nn.logsumexp(1j * t + X, return_sign=True)[1].imag + jnp.sign(0j + t - 1).real
    np.testing.assert_allclose(interpreted(ad.from_jax(aj.grad(phase)), np.ones(())), np.cos(1))
