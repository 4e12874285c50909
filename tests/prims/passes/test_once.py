import re

import jax
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp

pytestmark = pytest.mark.full_xla
rng = np.random.default_rng(0)
XS, W = rng.normal(size=(128, 16)), rng.normal(size=(16, 16))


def times_computed(operator, f):
    return len(re.findall(rf" {operator}\(", jax.jit(ad.jit(f)).lower(XS, W).compile().as_text()))


def test_a_sine_is_computed_once_for_all_that_read_it():
    def f(xs, w, xp=xp):
        sine = xp.sin(xs @ w)
        return (sine * xs) @ w, (sine + xs) @ w

    assert times_computed("sine", f) == 1
    np.testing.assert_allclose(ad.jit(f)(XS, W), f(XS, W, np), atol=1e-12)


def test_a_mask_of_rows_is_computed_once():
    def f(xs, w, xp=xp):
        a, b, c = xs[:, :1], xs[:, 1:2], xs[:, 2:3]
        mask = ((xp.floor(a) < b) & (b * c < 1)) | ((a + c < 0) & (b - c < a * a))
        return xp.where(mask, xs, 0) @ w, xp.where(mask, 1, xs) @ w

    assert times_computed("floor", f) == 1
    np.testing.assert_allclose(ad.jit(f)(XS, W), f(XS, W, np), atol=1e-12)
