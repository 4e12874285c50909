import numpy as np
import pytest
from scipy import special

import autodiff as ad
import autodiff.numpy as xp

pytestmark = pytest.mark.full_xla
rng = np.random.default_rng(0)
X = rng.normal(size=(5, 6, 8))


def siblings(xp, x):
    return xp.sum(x, -1), xp.sum(x * x, -1), xp.max(x, -1)


def log_sum_exp(xp, x):
    peak = xp.max(x, -1, keepdims=True)
    return peak[..., 0] + xp.log(xp.sum(xp.exp(x - peak), -1))


def mean_and_variance(xp, x):
    return xp.mean(x, -1), xp.var(x, -1)


def optimized(f, x, **options):
    with ad.options(**options):
        return ad.make_program(lambda x: f(xp, x))(x)


def reductions_in(program):
    return [node.op.name for node in program._ir.walk() if node.op.name.startswith("reduce")]


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (siblings, "reduce_many"),
        (log_sum_exp, "reduce_max_exp"),
        (mean_and_variance, "reduce_moments"),
        (lambda xp, x: xp.sum(3 * xp.sum(x, 2), 0), "reduce_sum"),
        (lambda xp, x: xp.mean(xp.mean(x, 1, keepdims=True).reshape(40)), "reduce_sum"),
        (lambda xp, x: xp.sum(xp.mean(x, 0).reshape(6, 2, 4), (1, 2)), "reduce_sum"),
        (lambda xp, x: xp.max(xp.max(x, 0) / 2), "reduce_max"),
    ],
)
def test_each_form_is_one_reduction(f, expected):
    program = optimized(f, X, fuse_reductions=True)
    assert reductions_in(program) == [expected]
    assert expected in str(program)
    assert program.stablehlo("cpu").count("stablehlo.reduce(") == 1
    with ad.options(fuse_reductions=True):
        for got in (program.interpret(X), ad.jit(lambda x: f(xp, x))(X)):
            np.testing.assert_allclose(got, f(np, X), rtol=1e-13)


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, x: xp.max(-2 * xp.max(x, 0)),
        lambda xp, x: xp.sum(xp.sum(x, 0).reshape(8, 6), 0),
        lambda xp, x: xp.sum(xp.max(x, 0)),
        lambda xp, x: xp.sum(1 / xp.sum(x, 0)),
        lambda xp, x: xp.max(x - xp.sum(x, -1, keepdims=True), -1),
    ],
)
def test_what_cannot_fuse_is_left(f):
    program = optimized(f, X, fuse_reductions=True)
    assert len(reductions_in(program)) == 2
    np.testing.assert_allclose(program.interpret(X), f(np, X), rtol=1e-13)


def test_one_pass_is_stable():
    far = 1e9 + X
    masked = np.where(rng.random(X.shape) < 0.3, -np.inf, 1e4 * X)
    masked[..., 0] = 0
    with ad.options(fuse_reductions=True):
        np.testing.assert_allclose(ad.jit(lambda x: xp.var(x, -1))(far), np.var(far - 1e9, -1), rtol=1e-6)
        np.testing.assert_allclose(
            ad.jit(lambda x: log_sum_exp(xp, x))(masked), special.logsumexp(masked, -1), atol=1e-15
        )
        assert np.isnan(ad.jit(lambda x: log_sum_exp(xp, x))(np.array([1.0, np.nan, 2.0])))


def test_the_operand_limit_bounds_each_group():
    program = optimized(lambda xp, x: [xp.sum(x + k, -1) for k in range(7)], X, max_fused_operands=3)
    assert sorted(len(node.inputs) for node in program._ir.nodes if node.op.name.startswith("reduce")) == [1, 3, 3]


def test_the_cost_rule_decides_by_platform_and_length():
    assert reductions_in(optimized(siblings, X)) == ["reduce_many"]
    assert len(reductions_in(optimized(siblings, np.ones((4, 512))))) == 3
    assert reductions_in(optimized(log_sum_exp, X)) == ["reduce_max_exp"]
    assert "reduce_max_exp" not in reductions_in(optimized(lambda xp, x: xp.softmax(x), X))
    assert len(reductions_in(optimized(siblings, X, fuse_reductions=False))) == 3
    assert optimized(siblings, X).stablehlo("cuda").count("stablehlo.reduce(") == 3


def test_siblings_of_two_precisions_stay_apart():
    f = lambda x: (xp.sum(x, -1), xp.max(x, -1), xp.sum(x.astype(np.float32) ** 2, -1))
    total, peak, squares = ad.jit(f)(X)
    np.testing.assert_allclose([total, peak], [X.sum(-1), X.max(-1)], rtol=1e-12)
    np.testing.assert_allclose(squares, np.sum(X**2, -1), rtol=1e-6)
