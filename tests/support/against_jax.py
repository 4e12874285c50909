"""Checking an imported JAX function against JAX's own derivatives of it."""

import jax
import numpy as np

import autodiff as ad
from tests.support.comparing import interpreted

_QUICKLY = {"xla_backend_optimization_level": 0}


def assert_trees_close(found, expected, tolerance=1e-9):
    def compare(a, b):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    jax.tree.map(compare, found, expected)


def value_and_derivatives(lib, f, order):
    """x -> f(x), and the gradients of a chain of `order` scalars, each made from the gradient before it."""

    def scalar(tree):
        leaves = [y for y in jax.tree.leaves(tree) if y.dtype.kind == "f"]
        return sum((y * y * np.cos(np.arange(y.size)).reshape(y.shape)).sum() / 4 for y in leaves)

    chain = [f]
    for _ in range(order):
        chain.append(lib.grad(lambda x, inner=chain[-1]: scalar(inner(x))))
    return lambda x: (chain[0](x), chain[-1](x))


def check_import(f, x, order=2, tolerance=1e-9):
    expected = jax.jit(value_and_derivatives(jax, f, order), compiler_options=_QUICKLY)(x)
    assert_trees_close(interpreted(value_and_derivatives(ad, ad.from_jax(f), order), x), expected, tolerance)
