"""Weighted traces, gradients of collapsed quantities, Jacobians by row, pooled features and symmetric tensors."""

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import assert_same, interpreted
from tests.support.counting import product_work

RNG, D = np.random.default_rng(0), 12
WS = [RNG.normal(size=shape) / 8 for shape in ((D, 96), (96, 96), (96, 96), (96,))]
X, ROOT = RNG.normal(size=D), RNG.normal(size=(D, D))
COVARIANCE = ROOT @ ROOT.T


def u(x, ws=WS):
    for w in ws[:-1]:
        x = xp.tanh(x @ w)
    return x @ ws[-1]


def agrees_with_plain(f, *args):
    assert_same(interpreted(f, *args), interpreted(f, *args, planner=False), 1e-9)


WEIGHTS = {
    "diag": lambda x: xp.diag(x),
    "the identity": lambda x: xp.eye(D),
    "a product of factors": lambda x: (x[:, None] * ROOT) @ (x[:, None] * ROOT).T / 2,
    "with signs between them": lambda x: (ROOT * xp.sin(x)) @ xp.asarray(ROOT).T,
    "a scaled covariance": lambda x: xp.outer(x, x) * COVARIANCE,
    "between diagonal matrices": lambda x: xp.diag(x) @ COVARIANCE @ xp.diag(x),
}
TRACES = {
    "trace": lambda a, h: xp.trace(a @ h),
    "sum": lambda a, h: xp.sum(h * a),
    "einsum": lambda a, h: xp.einsum("ij,ji", a, h),
}


@pytest.mark.parametrize("spelling", TRACES)
@pytest.mark.parametrize("name", WEIGHTS)
def test_a_weighted_trace_costs_what_a_laplacian_does(name, spelling):
    f = lambda x: TRACES[spelling](WEIGHTS[name](x), ad.hessian(u)(x))
    assert product_work(f, X) < 1.2 * product_work(ad.laplacian(u), X)
    assert_same(interpreted(f, X), np.trace(WEIGHTS[name](X) @ interpreted(ad.hessian(u), X, planner=False)), 1e-9)


def test_the_weights_of_a_diagonal_may_be_huge_and_are_differentiated():
    f = lambda x, scale: xp.sum(scale * x**2 * ad.hessian_diagonal(u)(x))
    agrees_with_plain(f, X, 1e300)
    agrees_with_plain(ad.grad(f), X, 2.0)


def test_the_gradient_of_a_laplacian_is_one_reverse_pass_that_shares_its_value():
    f = lambda x: ad.laplacian(u)(x) ** 2 + xp.sum(ad.grad(ad.laplacian(u))(x) ** 2)
    assert product_work(f, X) < 2.1 * product_work(ad.laplacian(u), X)
    agrees_with_plain(f, X)


@pytest.mark.parametrize(
    "residuals",
    [
        lambda ws, xs: ad.vmap(lambda x: u(x, ws))(xs),
        lambda ws, xs: u(xs, ws) - xs[:, 0],
        lambda ws, xs: xp.concatenate([u(xs[:20], ws), xp.stack([u(xs[20:], ws), xp.sin(u(xs[20:], ws))], 1).ravel()]),
    ],
)
def test_a_jacobian_in_shared_weights_takes_one_pass_for_each_row(residuals):
    ws, xs = [w[:8, :8] for w in WS[1:3]] + [WS[3][:8]], RNG.normal(size=(40, 8))
    assert product_work(ad.jacobian(residuals), ws, xs) < 5 * product_work(residuals, ws, xs)
    agrees_with_plain(ad.jacobian(residuals), ws, xs)


def test_rows_that_meet_are_not_taken_apart():
    residuals = lambda w, xs: (lambda h: xp.sin(h - h.mean(0)))(xs @ w)
    agrees_with_plain(ad.jacobian(residuals), ROOT[0], RNG.normal(size=(9, D)))


def test_pooled_features_pass_a_layer_once():
    def f(x, pooled):
        h = xp.tanh(xp.cumsum(x, 0) @ WS[0][:, :32])
        parts = [h, xp.broadcast_to(h.mean(0), h.shape), xp.tile(h.max(0), (len(h), 1))][: 1 + 2 * pooled]
        return xp.sum(xp.tanh(xp.concatenate(parts, 1) @ WS[1][: 32 * len(parts)]))

    x = RNG.normal(size=(10, D))
    with_them, without = (ad.laplacian(lambda x, pooled=pooled: f(x, pooled)) for pooled in (True, False))
    assert product_work(with_them, x) < 1.3 * product_work(without, x)
    agrees_with_plain(with_them, x)


def test_mixed_partials_pass_a_wide_layer_once_for_both_orders():
    step = ad.grad(lambda ws, x: ad.laplacian(ad.laplacian(lambda x: u(x, ws)))(x))
    assert product_work(step, WS, X) < 0.8 * 3 * D**2 * product_work(u, X)
    agrees_with_plain(step, WS, X)


@pytest.mark.parametrize("planner", [True, False])
def test_the_distance_of_a_point_to_itself_is_a_constant(planner):
    x, (i, j) = RNG.normal(size=(6, 2)), np.triu_indices(6, 1)
    every = lambda x: xp.sum(xp.exp(-xp.linalg.norm(x[:, None] - x, axis=-1)))
    listed = lambda x: xp.sum(xp.exp(-xp.sqrt(xp.sum((x[np.r_[i, j, 0]] - x[np.r_[j, i, 0]]) ** 2, -1))))
    pair = lambda a, b: xp.exp(-xp.linalg.norm(a - b))
    mapped = lambda x: xp.sum(ad.vmap(ad.vmap(pair, (None, 0)), (0, None))(x, x))
    closed_over = lambda x: xp.sum(ad.vmap(lambda a: ad.vmap(lambda b: pair(a, b))(x[::-1]))(x))
    distinct = lambda x: 2 * xp.sum(xp.exp(-xp.linalg.norm(x[i] - x[j], axis=-1)))
    for derivative in (ad.grad, ad.hessian, ad.laplacian):
        for f in (every, listed, mapped, closed_over):
            assert_same(interpreted(derivative(f), x, planner=planner), interpreted(derivative(distinct), x))


def test_the_laplacian_of_a_softmax_sums_over_directions_first():
    f = ad.laplacian(lambda x: xp.softmax(xp.tanh(x @ WS[0]).reshape(8, 12)))
    sums = [node for node in ad.make_program(f, "primitive")(X)._ir.nodes if node.op.name == "reduce_sum"]
    # Only first derivatives are summed over the entries for each direction.
    assert sum(node.params["axes"] == (2,) for node in sums) <= 2
    agrees_with_plain(f, X)
