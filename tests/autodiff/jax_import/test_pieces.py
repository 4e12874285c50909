"""What JAX writes in pieces has JAX's values, and costs what our own operator does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special

import autodiff as ad
import autodiff.numpy as xp
from tests.support.against_jax import assert_trees_close, interpreted
from tests.support.counting import planned, product_work

N = 6
RNG = np.random.default_rng(0)
W, V, XS = RNG.normal(size=(N, 8)), RNG.normal(size=(8, 8)), RNG.normal(size=(3, N))
I = np.arange(N)  # noqa: E741

TRACES = {
    "trace": jnp.trace,
    "diag": lambda h: jnp.diag(h).sum(),
    "einsum": lambda h: jnp.einsum("ii->i", h).sum(),
    "indices": lambda h: h[I, I].sum(),
    "mapped indices": lambda h: jax.vmap(lambda row, i: row[i])(h, I).sum(),
    "eye": lambda h: (h * jnp.eye(N)).sum(),
    "scaled eye": lambda h: (0.5 * np.eye(N) * h * 2).sum(0).sum(),
    "contraction": lambda h: jnp.tensordot(h, jnp.eye(N)),
    "complement": lambda h: jnp.where(I[:, None] != I, 0, h).sum(),
}


def of_hessians(read):
    return lambda w, xs: read(ad.vmap(ad.hessian(lambda x: xp.tanh(xp.tanh(x @ w) @ V).sum()))(xs))


@pytest.mark.parametrize("name", TRACES)
def test_a_trace_costs_what_ours_does(name):
    theirs, ours = of_hessians(ad.from_jax(jax.vmap(TRACES[name]))), of_hessians(ad.vmap(xp.trace))
    assert product_work(theirs, W, XS) <= product_work(ours, W, XS)
    np.testing.assert_allclose(interpreted(theirs, W, XS), interpreted(ours, W, XS))


def test_masks_and_indices_of_other_patterns():
    holes = np.diag([0, 2.0, 0, 3, 0], 1)

    def read(j):
        return [
            *[(j * holes).sum(axes) for axes in (0, 1, 2, (0, 2), None)],
            jnp.where(holes.T > 0, j, 0).sum(1),
            jnp.where(holes > 0, 0, j).sum(1),
            jnp.where(np.eye(N), j, 1.0).sum(2),
            (j * np.eye(3, N, -1)[:, None]).sum(0),
            (jnp.diag(j[0, 0]) / (2 + j * j)).sum((1, 2)),
            (j * np.tri(N)).sum(2),
            jnp.einsum("bij,ij->b", j, holes),
            jnp.trace(j, -2, 2, 0),
            *[j[:, I[1:], I[:-1]], j[I[:3], I[2:5], I[1:4]], j[:, I[::-1], I], j.at[:, I, I + 1].get(mode="clip")],
            j.at[:, I + 1, I].get(mode="fill", fill_value=7),
        ]

    f = lambda lib: lambda x: lib.sin(XS * (x @ W[:, :N]))
    found = interpreted(lambda x: ad.from_jax(read)(ad.jacfwd(f(xp))(x)), XS[0])
    assert_trees_close(found, jax.jit(lambda x: read(jax.jacfwd(f(jnp))(x)))(XS[0]))


def test_a_mask_that_is_differentiated_is_no_constant():
    def weighted(a):
        return ad.from_jax(lambda h, a: (h * a).sum())(ad.hessian(lambda x: x.sum() ** 2)(XS[0]), a)

    np.testing.assert_allclose(ad.jit(ad.grad(weighted))(np.eye(N)), np.full((N, N), 2))
    np.testing.assert_allclose(jax.grad(ad.jit(weighted))(np.eye(N)), np.full((N, N), 2))


OPERATORS = {
    "gelu": (lambda x: jax.nn.gelu(x, approximate=False), xp.gelu),
    "ndtr": (special.ndtr, xp.ndtr),
    "leaky_relu": (lambda x: jax.nn.leaky_relu(x, 0.2), lambda x: xp.leaky_relu(x, 0.2)),
    "mapped softplus": (jax.vmap(jax.nn.softplus), xp.softplus),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_an_activation_becomes_ours(name):
    theirs, ours = OPERATORS[name]
    x = XS.astype(np.float32)
    equations = lambda f: [(node.op, node.dtype) for node in planned(f, x).nodes if node.level]
    assert equations(ad.from_jax(theirs)) == equations(ours)


def test_a_product_that_only_resembles_gelu():
    f = lambda x: [0.5 * x * jax.lax.erfc(-x * 0.7), 0.5 * x * jax.lax.erfc(-(x * x) * np.sqrt(0.5))]
    assert_trees_close(interpreted(ad.from_jax(f), XS), jax.jit(f)(XS))
