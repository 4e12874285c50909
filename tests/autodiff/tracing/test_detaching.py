"""A value that depends on a differentiated input keeps that dependence, or raises."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, sparse

import autodiff as ad
import autodiff.numpy as xp

X = np.array([1.0, 2.0])
MASKED = np.ma.array([1.0, 999.0], mask=[False, True])


def written_into_slice(w):
    np.zeros(3)[:2] = w


def written_into_entry(w):
    np.zeros(3)[0] = w[0]


HANDED_OVER = {
    "at.set": lambda w: jnp.zeros(3).at[:2].set(w),
    "at.add": lambda w: jnp.zeros(3).at[0].add(w[0]),
    "jnp.asarray": jnp.asarray,
    "jnp.array of a list": lambda w: jnp.array([w[0], w[1]]),
    "jnp.float32": jnp.float32,
    "jnp.full": lambda w: jnp.full(3, w[0]),
    "jnp.sin": jnp.sin,
    "jnp.stack": lambda w: jnp.stack([w, w]),
    "a JAX method": lambda w: jnp.ones(2).dot(w),
    "device_put": jax.device_put,
    "jax.jit": jax.jit(lambda w: w),
    "a NumPy slice": written_into_slice,
    "a NumPy entry": written_into_entry,
    "ndarray.dot": lambda w: np.eye(2).dot(w),
    "np.ma": lambda w: np.ma.multiply(X, w),
    "np.vectorize": np.vectorize(abs),
    "scipy.linalg": lambda w: linalg.solve(np.eye(2), w),
    "scipy.sparse": lambda w: sparse.eye_array(2) @ w,
    "arange": lambda w: xp.arange(w[0], 4.0),
    "pickle": pickle.dumps,
}


@pytest.mark.parametrize("name", HANDED_OVER)
def test_a_variable_is_not_handed_to_what_would_compute_on_without_it(name):
    # NumPy wraps the error of an entry in a ValueError.
    with pytest.raises((TypeError, ValueError)):
        HANDED_OVER[name](2 * ad.variable(X))
    with pytest.raises((TypeError, ValueError)):
        ad.jit(lambda: HANDED_OVER[name](2 * ad.variable(X)))()


def test_a_variable_can_be_read():
    w = 2 * ad.variable(X)
    with pytest.raises(ad.UnknownValueError, match=r"to JAX would lose.*ad\.gradients.*ad\.evaluate"):
        jnp.asarray(w)
    constant = ad.stop_gradient(w)
    for read in (np.asarray(w), np.array(w), w.tolist(), jax.tree.map(np.asarray, w), jax.device_get(w)):
        np.testing.assert_array_equal(read, [2, 4])
    np.testing.assert_array_equal(jnp.zeros(2).at[:].set(constant), w)
    assert (float(w[0]), w[1].item(), jnp.asarray(w > 3).sum()) == (2, 4, 1)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_its_derivative(duplicate):
    np.testing.assert_array_equal(ad.grad(lambda p: xp.sum(duplicate(p)["w"] ** 2))({"w": X})["w"], 2 * X)
    w = ad.variable(X)
    twin = duplicate(w)
    np.testing.assert_array_equal(ad.evaluate(ad.gradients(twin * w, [w, twin])), [2 * X, X])


class WithUnit(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


@pytest.mark.parametrize(
    "use",
    [
        lambda: xp.mean(MASKED),
        lambda: xp.asarray(MASKED, np.float32),
        lambda: xp.sum([MASKED, MASKED]),
        lambda: ad.jit(xp.sum)(MASKED),
        lambda: ad.vmap(xp.sin)(MASKED),
        lambda: ad.grad(lambda x: xp.sum(MASKED * x))(X),
        lambda: MASKED * ad.variable(X),
        lambda: xp.sin(X.view(WithUnit)),
        lambda: np.eye(2).view(np.matrix) * ad.variable(np.eye(2)),
    ],
)
def test_an_array_that_means_more_than_its_entries_is_refused(use):
    with pytest.raises(TypeError, match=r"would lose|arithmetic of its own|matrix product"):
        use()


def test_a_subclass_that_means_no_more_is_taken():
    assert xp.sum(np.ma.array(X)) == xp.sum(X[None].view(np.matrix)) == 3


@pytest.mark.parametrize("table", [jnp.arange(3.0), np.arange(3.0)])
def test_indexing_a_plain_array_by_a_tensor_names_the_remedy(table):
    with pytest.raises((IndexError, TypeError), match=r"xp\.take\(table, index, axis=0\)"):
        ad.vmap(lambda i: table[i])(np.array([2, 0]))
    np.testing.assert_array_equal(ad.vmap(lambda i: xp.take(table, i, axis=0))(np.array([2, 0])), [2, 0])
