"""Distances at and beside coincident points."""

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import interpreted

X = np.random.default_rng(0).normal(size=(3, 2))


@pytest.mark.parametrize("outer", [ad.jacfwd, ad.jacrev])
@pytest.mark.parametrize("inner", [ad.jacfwd, ad.jacrev])
def test_the_distance_of_a_point_to_itself_is_constant(outer, inner):
    pairs = lambda x: sum(xp.sqrt(xp.sum((x[i] - x[j]) ** 2)) for i in range(3) for j in range(i))
    got, expected = (interpreted(outer(inner(f)), X) for f in (lambda x: xp.cdist(x / 2, x / 2).sum(), pairs))
    np.testing.assert_allclose(got, expected, rtol=1e-12)


@pytest.mark.parametrize("mode", [ad.jacfwd, ad.jacrev])
def test_a_coincidence_spoils_only_its_own_points(mode):
    got = interpreted(mode(lambda x: xp.cdist(x, X[:1].copy()).sum()), X)
    assert np.isnan(got[0]).all()
    np.testing.assert_allclose(got[1:], (X[1:] - X[0]) / np.linalg.norm(X[1:] - X[0], axis=1, keepdims=True))


def test_nearby_points_far_from_the_origin_keep_their_digits():
    x, y = np.array([[1e8 + 3 * 2.0**-20, 1e8 + 4 * 2.0**-20]]), np.full((1, 2), 1e8)
    value, slope = interpreted(ad.value_and_grad(lambda x: xp.cdist(x, y).sum()), x)
    np.testing.assert_allclose([value, *slope[0]], [5 * 2.0**-20, 0.6, 0.8], rtol=1e-15)


def test_a_smooth_kernel_at_coincident_points():
    x = X[[0, 0, 1]]
    got = interpreted(ad.hessian(lambda x: xp.exp(-(xp.cdist(x, x) ** 2)).sum()), x)
    expected = interpreted(ad.hessian(lambda x: xp.exp(-((x[:, None] - x) ** 2).sum(-1)).sum()), x)
    np.testing.assert_allclose(got, expected, atol=1e-14)
