"""The hard points of linear algebra, against exact arithmetic."""

import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import scipy.linalg

import autodiff as ad
import autodiff.numpy as xp
from autodiff.numpy import linalg
from prims.primitives import linalg as primitives
from tests.records.linalg import separated
from tests.support.along_a_line import ROUTES, by_grad, by_jvp, by_vjp, nested
from tests.support.comparing import interpreted
from tests.support.counting import planned
from tests.support.records import uniform, whole


def assert_derivatives(f, x, v, expected, routes=ROUTES, rtol=1e-9, some=iter):
    """`expected[k]` is the k-th derivative of t -> f(x + t v). Each order is taken in `some` of the ways."""
    for order, value in enumerate(expected):
        for route, planner in some(itertools.product(routes, (True, False) if order > 1 else (True,))):
            with ad.options(planner=planner):
                got = interpreted(nested(f, v, order, route), x)
            np.testing.assert_allclose(got, float(value), rtol=rtol, err_msg=f"order {order}, {route.__name__}")


def precise_derivatives(f, x, v, order):
    with mpmath.workdps(60):
        along = lambda t: f(mpmath.matrix(x.tolist()) + t * mpmath.matrix(v.tolist()))
        return [float(value) for value in mpmath.diffs(along, 0, order)]


def exact_det(rows):
    """Of integers, by Bareiss's elimination, in which every division is exact."""
    sign = pivot = 1
    while rows:
        at = next((at for at, row in enumerate(rows) if row[0]), None)
        if at is None:
            return 0
        first, *top = rows.pop(at)
        rows = [[(first * entry - row[0] * above) // pivot for entry, above in zip(row[1:], top)] for row in rows]
        sign, pivot = sign * (-1) ** at, first
    return sign * pivot


def exact_det_derivatives(x, v, order):
    """det(x + t v) is a polynomial of degree n, so Newton's interpolation at 0..n gives it exactly."""
    both = np.vectorize(Fraction, [object])(np.stack([x, v]))
    scale = math.lcm(*[entry.denominator for entry in both.flat])
    x, v = np.vectorize(int, [object])(both * scale)
    differences = [Fraction(exact_det((x + t * v).tolist()), scale ** len(x)) for t in range(len(x) + 1)]
    total, basis = np.zeros(order + 1, object), np.array([Fraction(1)] + [Fraction(0)] * order)
    for k in range(len(x) + 1):
        total += differences[0] * basis
        basis = (np.array([0, *basis[:-1]]) - k * basis) / (k + 1)
        differences = [b - a for a, b in itertools.pairwise(differences)]
    return [float(coefficient * math.factorial(k)) for k, coefficient in enumerate(total)]


def of_rank(n, rank):
    return (whole(n, rank, low=-3, high=3, seed=1) @ whole(rank, n, low=-3, high=3, seed=2)).astype(float)


def direction(n):
    return whole(n, n, seed=3) / 4


@pytest.mark.parametrize("n", [2, 3, 4, 6, 11])
def test_det_at_every_rank(n):
    x, v = np.stack([of_rank(n, rank) for rank in range(n + 1)]), direction(n)
    expected = np.array([exact_det_derivatives(a, v, 4) for a in x])
    for order in range(5):
        # Rounding x moves this derivative by about epsilon times the next, which has one singular value fewer.
        s = np.linalg.svd(x, compute_uv=False) + 1e-15
        noise = 1e-12 * s[:, 0] * np.prod(s[:, : max(n - order - 1, 0)], -1) * np.linalg.norm(v) ** order
        for route in (by_jvp, by_vjp) if order < 4 else (by_jvp,):
            got = interpreted(ad.vmap(nested(linalg.det, v, order, route)), x)
            assert np.all(abs(got - expected[:, order]) <= 1e-10 * abs(expected[:, order]) + noise), order


HARD_MATRICES = {
    "identity": np.eye(10),
    "graded diagonal": np.diag([1e-9, 3, 1e-30, 1, 1e-9, 2e-9]),
    "many tiny pivots": np.diag([1e-20] * 9 + [1.0, 2.0]),
    "scaled rows": uniform(5, 5) * np.array([1e-12, 1e9, 1, 1e-6, 1e4])[:, None],
    "scaled columns": uniform(10, 10) * np.logspace(-20, 10, 10),
    "singular without a small diagonal entry": np.eye(32) - np.triu(np.ones((32, 32)), 1),
    "zero": np.zeros((12, 12)),
}


@pytest.mark.parametrize("name", HARD_MATRICES)
def test_det_keeps_its_relative_accuracy(name):
    x = HARD_MATRICES[name]
    v = direction(len(x))
    assert_derivatives(linalg.det, x, v, exact_det_derivatives(x, v, 3), [by_jvp])


def test_det_at_high_orders(some):
    pivots = [([2.0] * 2 + [0] * 8, 8), ([2.0] + [0] * 9, 9), ([0.0] * 9, 9), ([1.0] * 9, 10), (0.1 ** np.r_[:11], 9)]
    cases = [(np.diag(d), direction(len(d)), order) for d, order in pivots]
    # In a direction with one dominant mode, the traces of its powers cancel.
    cases += [(x, 3 + direction(len(x)), order) for x, order in ((np.eye(16), 10), (of_rank(14, 2), 13))]
    for x, v, order in some(cases, 2):
        got = interpreted(nested(linalg.det, v, order, by_jvp), x)
        np.testing.assert_allclose(got, exact_det_derivatives(x, v, order)[order], rtol=1e-10)


@pytest.mark.sweep
def test_a_high_mixed_derivative_of_a_complex_det():
    """The last row, whose share of the determinant is linear, moves on a scale of its own."""
    x, v = of_rank(9, 4), direction(9)
    above, last = v * (np.arange(9) < 8)[:, None], v * (np.arange(9) == 8)[:, None]
    f = nested(by_jvp(linalg.det, 1e-9j * last), 1j * above, 6, by_jvp)
    expected = exact_det_derivatives(x + last, above, 6)[6] - exact_det_derivatives(x, above, 6)[6]
    np.testing.assert_allclose(interpreted(f, 1j * x), 1e-9j * expected, rtol=1e-10)


def test_det_has_no_high_derivative_along_a_direction_of_low_rank():
    assert abs(interpreted(nested(linalg.det, of_rank(9, 1), 7, by_jvp), np.eye(9))) < 1e-30


def test_pivots_that_count_from_one_give_nan():
    assert np.isnan(interpreted(lambda swaps: linalg.lu_solve((np.eye(2), swaps), np.ones(2)), np.array([1, 2]))).all()


def test_a_repeated_direction_is_one_operand():
    nodes = planned(nested(linalg.det, direction(9), 7, by_jvp), np.eye(9)).nodes
    assert [node.params["powers"] for node in nodes if "powers" in node.params] == [(6,)]


def test_det_along_a_curve():
    x, v = of_rank(9, 7), direction(9)
    _, _, second, third = exact_det_derivatives(x, v, 3)
    f = lambda t: linalg.det(x + xp.expm1(t) * v)
    for route in ROUTES:
        np.testing.assert_allclose(interpreted(nested(f, 1.0, 3, route), np.array(0.0)), third + 3 * second, rtol=1e-9)


def kahan(n, angle=1.2):
    return np.sin(angle) ** np.arange(n)[:, None] * (np.eye(n) - np.cos(angle) * np.triu(np.ones((n, n)), 1))


def by_jacobis_formula(x, v):
    """The second and third derivatives of the determinant of an upper triangular matrix, with digits to spare."""
    with mpmath.workdps(120):
        x, ratio = (np.vectorize(mpmath.mpf, [object])(a) for a in (x, v))
        for row in reversed(range(len(x))):
            ratio[row] = (ratio[row] - x[row, row + 1 :] @ ratio[row + 1 :]) / x[row, row]
        a, b, c = ratio.trace(), (ratio * ratio.T).sum(), (ratio @ ratio * ratio.T).sum()
        return [float(x.diagonal().prod() * d) for d in (a * a - b, a**3 - 3 * a * b + 2 * c)]


def test_det_where_pivoting_hides_the_rank():
    x = np.stack([kahan(32, 0.6), scipy.linalg.block_diag(*[kahan(16, 0.6)] * 2), np.eye(32)])
    v = direction(32)
    expected = np.array([by_jacobis_formula(a, v) for a in x])
    for order, arrange in ((2, np.asarray), (3, np.matrix_transpose)):
        got = interpreted(ad.vmap(nested(linalg.det, arrange(v), order, by_jvp)), arrange(x))
        np.testing.assert_allclose(got, expected[:, order - 2], rtol=1e-12)


def test_a_discarded_det_reaches_no_derivative():
    x, v = np.stack([of_rank(9, 8), np.full((9, 9), np.nan)]), direction(9)
    f = lambda t: xp.sum(xp.where(np.array([True, False]), linalg.det(x + t * v), 0))
    got = interpreted(nested(f, 1.0, 3, by_vjp), np.array(0.0))
    np.testing.assert_allclose(got, exact_det_derivatives(x[0], v, 3)[3], rtol=1e-9)


def test_det_compiled_at_a_singular_matrix():
    x, v = of_rank(10, 8), direction(10)
    got = ad.jit(nested(linalg.det, v, 2, by_grad))(x)
    np.testing.assert_allclose(got, exact_det_derivatives(x, v, 2)[2], rtol=1e-9)


def test_det_of_a_large_regular_matrix():
    x, v = np.eye(150) + uniform(150, 150) / 30, uniform(150, 150, seed=1)
    ratio = np.linalg.solve(x, v)
    expected = np.linalg.det(x) * np.array([1, np.trace(ratio), np.trace(ratio) ** 2 - np.trace(ratio @ ratio)])
    assert_derivatives(linalg.det, x, v, expected, [by_grad])


def test_det_does_not_overflow_on_the_way():
    np.testing.assert_allclose(linalg.det(np.diag([1e200, 1e200, -1e-200, 1e-200] * 2 + [-3.0])), -3, rtol=1e-11)


def test_slogdet_of_a_singular_matrix():
    assert tuple(map(float, linalg.slogdet(np.ones((3, 3))))) == (0, -np.inf)


def test_every_order_of_a_solve_shares_one_factorisation():
    x, v, b = separated((), 3, 3), direction(3), uniform(3)
    f = nested(lambda a: xp.sum(linalg.solve(a, b)) + linalg.slogdet(a).logabsdet, v, 3, by_vjp)
    assert sum(node.op is primitives.lu for node in ad.make_program(f, "optimized")(x)._ir.nodes) == 1


def test_a_shared_matrix_is_factorised_once_under_vmap():
    a, b = separated((), 3, 3), uniform(5, 3)
    nodes = ad.make_program(ad.vmap(linalg.solve, (None, 0)), "primitive")(a, b)._ir.nodes
    assert [node.shape for node in nodes if node.op is primitives.lu] == [(3, 3)]


def precise_norm(p):
    return lambda x: sum(abs(entry) ** p for entry in x) ** (mpmath.mpf(1) / p)


@pytest.mark.parametrize(("p", "order"), [(2, 4), (4, 5), (6, 3), (3, 2), (5, 4), (2.5, 2), (1.5, 1)])
def test_p_norms_at_a_zero_entry(p, order, some):
    x, v = np.array([0.0, 1.0, -2.0]), np.array([1.0, -2.0, 0.5])
    expected = precise_derivatives(precise_norm(p), x, v, order)
    assert_derivatives(lambda x: linalg.norm(x, p), x, v, expected, ROUTES[:2], some=some)


@pytest.mark.parametrize("p", [2, 3, 40, -2])
@pytest.mark.parametrize("scale", [1e-300, 1e-160, 1e160, 1e300])
def test_norms_of_huge_and_tiny_vectors(p, scale, some):
    x, v = np.array([3.0, -4.0, 3.5]), np.array([1.0, -2.0, 0.5])
    unit = precise_derivatives(precise_norm(p), x, v, 2)
    assert_derivatives(
        lambda x: linalg.norm(x, p), scale * x, v, [unit[0] * scale, unit[1], unit[2] / scale], some=some
    )
    assert_derivatives(lambda x: linalg.norm(scale * x, p), x, v, scale * np.array(unit), [by_jvp])


@pytest.mark.full_xla
def test_the_compiled_norm_has_the_whole_range(float32):
    scales = np.float32([0, 1e-37, 1e-20, 1e-13, 1, 1e19, 6e37, np.inf, np.nan])
    for p, length in ((2, 5), (3, 91 ** (1 / 3))):
        got = linalg.norm(scales[:, None] * np.float32([3, 4]), p, axis=1)
        np.testing.assert_allclose(got, length * scales.astype(float), rtol=1e-6)


def test_a_norm_at_zero_is_nan_unless_discarded():
    assert np.isnan(interpreted(ad.grad(linalg.norm), np.zeros(2))).all()
    x, v = uniform(3, 2), uniform(3, 2, seed=1)
    masked = lambda x: xp.sum(xp.where(np.eye(3, dtype=bool), 0, linalg.norm(x[:, None] - x, axis=-1)))
    pairs = lambda x: 2 * sum(mpmath.norm(x[i, :] - x[j, :]) for i in range(3) for j in range(i))
    assert_derivatives(masked, x, v, precise_derivatives(pairs, x, v, 3))


def test_qr_of_dependent_columns_has_nan_derivatives():
    x = uniform(4, 1) * uniform(1, 2, seed=1)
    for route in ROUTES:
        assert np.isnan(interpreted(route(lambda a: xp.sum(linalg.qr(a).Q), uniform(4, 2)), x))


@pytest.mark.parametrize("shape", [(4, 2), (2, 2, 4), (3, 0)])
def test_full_factors_are_orthogonal_but_have_no_derivative(shape):
    x, k = uniform(*shape), min(shape[-2:])
    (u, s, vh), (q, r) = interpreted(linalg.svd, x), interpreted(lambda a: linalg.qr(a, "complete"), x)
    for factor, size in ((u, shape[-2]), (vh, shape[-1]), (q, shape[-2])):
        np.testing.assert_allclose(factor @ factor.mT - np.eye(size), 0, atol=1e-14)
    np.testing.assert_allclose((u[..., :k] * s[..., None, :]) @ vh[..., :k, :], x)
    np.testing.assert_allclose(q @ r, x)
    with pytest.raises(NotImplementedError, match="full_matrices=False"):
        ad.jvp(linalg.svd, (x,), (x,))
    interpreted(ad.grad(lambda a: xp.sum(linalg.svd(a).S)), x)


def test_pinv_along_a_path_of_constant_rank():
    x, v = uniform(5), uniform(5, seed=1)
    f = lambda x: xp.sum(linalg.pinv(x[:3, None] * x[3:]))
    closed = lambda x: sum(x[:3]) * sum(x[3:]) / (mpmath.norm(x[:3]) * mpmath.norm(x[3:])) ** 2
    assert_derivatives(f, x, v, precise_derivatives(closed, x, v, 3), ROUTES[:2])


def test_pinv_at_repeated_and_at_truncated_singular_values():
    x, v = np.eye(3, 2), uniform(3, 2)
    expected = precise_derivatives(lambda a: sum((a.T * a) ** -1 * a.T), x, v, 2)
    assert_derivatives(lambda a: xp.sum(linalg.pinv(a)), x, v, expected)
    truncated, x = lambda a: xp.sum(linalg.pinv(a, 0.5)), np.diag([1.0, 0.1])
    assert interpreted(truncated, x) == 1
    assert np.isnan(interpreted(ad.grad(truncated), x)).all()


@pytest.mark.parametrize(
    "x",
    [np.zeros((2, 2)), [[0, 300], [-300, 0]], [[-1e9, 1], [0, -1]], [[1, 1e10], [0, -1]], [[-200, 9], [3, -150]]],
    ids=["zero", "rotation", "stiff", "far from normal", "decayed"],
)
def test_expm_at_any_norm(x, some):
    x = np.array(x, float)
    v = uniform(2, 2) * np.where(x[0, 1] > 1e9, np.triu(np.ones((2, 2))), 1)
    expected = precise_derivatives(lambda a: sum(mpmath.expm(a)), x, v, 2)
    assert_derivatives(lambda a: xp.sum(linalg.expm(a)), x, v, expected, ROUTES[:2], some=some)


@pytest.mark.parametrize(
    ("dtype", "rate"), [pytest.param(np.float64, 1e290, marks=pytest.mark.sweep), (np.float32, 1e30)]
)
def test_expm_keeps_a_slow_mode_beside_the_fastest(dtype, rate):
    f = lambda t: linalg.expm(np.array([[-rate, 1], [0, 0]], dtype) - t * np.diag([0, 1]).astype(dtype))[1, 1]
    got = ad.jit(ad.value_and_grad(f))(dtype(1))
    np.testing.assert_allclose(got, np.array([1, -1]) / np.e, rtol=100 * np.finfo(dtype).eps)


def test_the_factors_of_a_matrix_whose_last_pivot_is_zero():
    x, v = np.array([[4.0, 2, 2], [2, 3, 1], [2, 1, 1]]), direction(3)
    f = lambda a: xp.prod(xp.diagonal(linalg.lu_factor(a)[0]))
    assert_derivatives(f, x, v, exact_det_derivatives(x, v, 2))


def test_expm_scales_each_matrix_of_a_batch_by_itself():
    x = np.stack([uniform(2, 2) / 100, 40 * uniform(2, 2), -1e6 * np.eye(2)])
    got = linalg.expm(np.concatenate([x, np.full((1, 2, 2), -1e300)]))
    np.testing.assert_allclose(got[:3], scipy.linalg.expm(x), rtol=1e-11)
    assert np.isnan(got[3]).all()


def test_bad_values_spoil_only_their_own_matrix():
    x = np.stack([np.eye(2), [[-np.inf, 1], [1, 1]]])
    for f in (linalg.cholesky, linalg.svdvals, linalg.pinv):
        for good, bad in (f(x), interpreted(f, x)):
            assert np.isfinite(good).all() and np.isnan(bad).any()


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_every_factorisation_lowers(platform):
    def everything(a):
        results = [linalg.det(a), linalg.inv(a), linalg.cholesky(a), *linalg.eigh(a), *linalg.svd(a), *linalg.qr(a)]
        return sum(xp.sum(result) for result in [*results, linalg.svdvals(a), linalg.expm(a)])

    assert "custom_call" in ad.make_program(ad.value_and_grad(everything))(uniform(2, 4, 4)).stablehlo(platform)
