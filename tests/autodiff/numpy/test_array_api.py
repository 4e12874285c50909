"""The names and keywords that the array API standard asks for beyond NumPy's older ones."""

import jax
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import interpreted

X = np.array([3.0, 1.0, 3.0, 2.0])


def test_code_for_any_namespace_is_differentiated():
    def f(x):
        lib = x.__array_namespace__(api_version="2024.12")
        ones = lib.ones(x.shape, dtype=x.dtype, device=x.device)
        copied = lib.reshape(lib.asarray(x.to_device("cpu"), copy=True), (2, 2), copy=False)
        return lib.linalg.vecdot(lib.astype(x, x.dtype, copy=False), ones) + lib.linalg.trace(copied)

    np.testing.assert_array_equal(interpreted(ad.grad(f), X), [2, 1, 1, 2])
    with pytest.raises(ValueError, match="not supported"):
        ad.variable(X).__array_namespace__(api_version="1999.12")


def test_a_result_is_put_on_its_device():
    device = xp.__array_namespace_info__().devices()[-1]
    made = xp.zeros(2, device=device)
    assert made.committed and made.device == device
    with pytest.raises(TypeError, match="give one of"):
        xp.zeros(2, device=0)


def test_a_copy_that_cannot_be_avoided_is_refused():
    x = xp.from_dlpack(X)
    np.testing.assert_array_equal(xp.asarray(x, copy=False), X)
    for arguments in (([1.0],), (x, xp.float32)):
        with pytest.raises(ValueError, match="cannot avoid a copy"):
            xp.asarray(*arguments, copy=False)


def test_a_sorter():
    got = interpreted(lambda x, order: xp.searchsorted(x, [1.5, 3.0], side="right", sorter=order), X, np.argsort(X))
    np.testing.assert_array_equal(got, [1, 4])


def test_distinct_values_keep_their_derivative_and_must_be_known():
    np.testing.assert_array_equal(ad.grad(lambda x: (xp.unique_values(x) ** 2).sum())(X), [6, 2, 0, 4])
    with pytest.raises(ad.UnknownValueError, match="number of distinct values"):
        ad.jit(xp.unique_values)(jax.numpy.asarray(X))
