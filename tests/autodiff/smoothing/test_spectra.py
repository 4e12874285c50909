"""Functions of spectra at and near ties, against mpmath."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import autodiff as ad
import autodiff.numpy as xp
from tests.support.along_a_line import ROUTES, WAYS, by_jvp, derivative, nested, precise_derivative
from tests.support.comparing import assert_same, interpreted
from tests.support.counting import planned
from tests.support.records import uniform

LEFT, RIGHT = (np.linalg.qr(uniform(3, 3, seed=seed))[0] for seed in (1, 2))
WEIGHTS, VECTOR, ANY = uniform(3, 3, seed=3), uniform(3, seed=4), uniform(3, 3, seed=5)
SYMMETRIC, EXPONENTS = ANY + ANY.T, np.array([1.3, 5, -2])


def symmetric(*values):
    a = (LEFT * values) @ LEFT.T
    return (a + a.T) / 2


def general(*values):
    return (LEFT * values) @ RIGHT


def of_eigh(f):
    return lambda m, a: m.sum(f(m, *m.linalg.eigh(a)) * WEIGHTS)


def of_svd(f):
    return lambda m, a: m.sum(f(m, *m.linalg.svd(a, full_matrices=False)) * WEIGHTS)


def descending(m, w, v):
    order = m.argsort(w)[::-1]
    return (v[:, order] * m.log(w[order])) @ v[:, order].T


def boltzmann(m, w, v):
    weights = m.exp(-2 * (w - m.min(w)))
    return (v * weights / weights.sum()) @ v.T + m.log(weights.sum()) / 2 - m.min(w)


def cyclic(f):
    return lambda m, w, _: f(w[0], w[1]) + f(w[1], w[2]) + f(w[2], w[0])


# The two lowest eigenvalues tie.
OF_EIGH = {
    "sum": lambda m, w, _: m.log(w).sum(),
    "horner": lambda m, w, _: (((0 * w + 1) * w + 2) * w).sum(),
    "dot": lambda m, w, _: w @ m.exp(w),
    "sums within sums": lambda m, w, _: (w / w.sum() * m.log(w / w.sum())).sum() + m.std(w) ** 2,
    "norm": lambda m, w, _: m.linalg.norm(m.log(w)),
    "ogden": lambda m, w, _: ((w[:, None] / m.prod(w) ** 0.25) ** EXPONENTS).sum(0) @ VECTOR,
    "unrolled": lambda m, w, _: sum(2 * (w[0] ** p + w[1] ** p + w[2] ** p - 3) for p in (1.3, -2)),
    "unrolled product": lambda m, w, _: m.log(w[0] * w[1] * w[2]),
    "squared gaps": cyclic(lambda a, b: (a - b) ** 2),
    "powers of pairs": cyclic(lambda a, b: (a * b) ** 1.5),
    "rolled": lambda m, w, _: m.sum(w * m.roll(w, 1)) + m.sum(m.triu((w[:, None] - w) ** 2)),
    "product of the tied": lambda m, w, _: w[0] * w[1],
    "occupied": lambda m, w, _: m.sin(w[:2]).sum() + np.array([2, 2, 0.5]) @ w,
    "simple pair": lambda m, w, v: m.cos(v[:, -1] @ VECTOR) * m.max(w),
    "diag": lambda m, w, v: v @ m.diag(m.exp(w)) @ v.T,
    "on the diagonal": lambda m, w, v: v @ m.linalg.inv(m.sqrt(m.diag(w)) + m.eye(3) / 2) @ m.linalg.inv(v),
    "times eye": lambda m, w, v: v @ (m.eye(3) * w**-0.5) @ v.T,
    "einsum": lambda m, w, v: m.einsum("ij,j,kj->ik", v, 1 / w, v),
    "applied to a vector": lambda m, w, v: m.sin(v @ (m.log(w) * (v.T @ VECTOR))),
    "squared overlaps": lambda m, w, v: (abs(VECTOR @ v) ** 2 / w).sum(),
    "outer products": lambda m, w, v: sum(m.log(w[i]) * m.outer(v[:, i], v[:, i]) for i in range(3)),
    "expectation values": lambda m, w, v: m.exp(-w) @ m.diagonal(v.T @ ANY @ v),
    "projector": lambda m, w, v: v[:, :2] @ v[:, :2].T,
    "one entry": lambda m, w, v: (v[0] * v[1] * m.exp(w)).sum(),
    "listed": lambda m, w, v: v @ m.diag(m.array([m.log(w[0]), m.log(w[1]), w[2] ** 2])) @ v.T,
    "descending": descending,
    "boltzmann": boltzmann,
    "narrow step": lambda m, w, v: (v * m.tanh(300 * (w - 3))) @ v.T,
    "complex phases": lambda m, w, v: abs((v * m.exp(1j * w)) @ v.T + 1) ** 2,
    "even in a root": lambda m, w, _: m.cos(m.sqrt(w**2 + VECTOR[0] ** 2)).sum(),
}
# The two largest singular values tie.
OF_SVD = {
    "sums": lambda m, u, s, vh: (m.log(s) ** 2).sum() + m.prod(s),
    "polar factor": lambda m, u, s, vh: u @ vh,
    "functions": lambda m, u, s, vh: (u * m.log(s)) @ vh + (u * s) @ u.T + vh.T @ m.diag(s) @ vh,
    "simple triple": lambda m, u, s, vh: s[2] * m.outer(u[:, 2], vh[2]),
    "truncated": lambda m, u, s, vh: (u[:, :2] * s[:2]) @ vh[:2],
    "kabsch": lambda m, u, s, vh: u @ m.diag(m.array([1, 1, m.linalg.det(u) * m.linalg.det(vh)])) @ vh,
}


def assert_precise(source, points, v, order, ways):
    expected = [precise_derivative(source, x, v, order) for x in points]
    for way in ways:
        ours = derivative(source, v, order, way)
        np.testing.assert_allclose([ours(x) for x in points], expected, rtol=1e-10, atol=1e-10, err_msg=str(way))


@pytest.mark.parametrize("name", OF_EIGH)
def test_eigenvalues_at_and_near_a_tie(name, some, sweeping):
    points = [symmetric(2, 2 + gap, 4) for gap in ((0, 1e-13, 1e-7, 1e-3, 0.2) if sweeping else (0, 1e-9))]
    assert_precise(of_eigh(OF_EIGH[name]), points, SYMMETRIC, 2 + sweeping, some(WAYS[:: 1 + 4 * sweeping]))


@pytest.mark.parametrize("name", OF_SVD)
def test_singular_values_at_and_near_a_tie(name, some, sweeping):
    points = [general(4, 4 + gap, -2) for gap in (0, 1e-9)]
    assert_precise(of_svd(OF_SVD[name]), points, ANY, 2 + sweeping, some(WAYS[:: 1 + 4 * sweeping]))


def test_the_digits_hold_at_every_gap_and_scale(some):
    inverse = derivative(of_eigh(lambda m, w, v: (v / w) @ v.T), SYMMETRIC, 4, WAYS[0])
    for gap in some([0, *np.logspace(-15, 0, 16), 0.03, 0.3], 8):
        for scale in some([1e-20, 1, 1e20]):
            a = np.linalg.inv(x := scale * symmetric(1, 1 + gap, 1 + 2.5 * gap))
            expected = 24 * np.sum(np.linalg.matrix_power(a @ SYMMETRIC, 4) @ a * WEIGHTS)
            np.testing.assert_allclose(inverse(x), expected, rtol=1e-10)


@pytest.mark.parametrize("shape", [(3, 2), (2, 3)])
def test_the_polar_factor_of_a_matrix_that_is_not_square(shape, some):
    rows, columns = shape

    def source(m, a):
        u, s, vh = m.linalg.svd(a, full_matrices=False)
        return (u @ vh * WEIGHTS[:rows, :columns]).sum() + s.sum()

    assert_precise(source, [LEFT[:rows, :columns]], ANY[:rows, :columns], 2, some(WAYS))


@pytest.mark.parametrize(
    ("f", "values"),
    [
        (lambda m, u, s, vh: m.cos(s).sum() + (u * s**3) @ vh, (1, 0, 0)),
        (lambda m, u, s, vh: s[0] * m.outer(u[:, 0], vh[0]), (1, 0, 0)),
        (OF_SVD["kabsch"], (1, 1, 0)),
    ],
    ids=["even and odd", "the top triple", "a planar molecule"],
)
def test_singular_values_that_vanish(f, values, some):
    assert_precise(of_svd(f), [general(*values)], ANY, 2, some(WAYS))


def test_a_column_that_is_scaled_in_place():
    def source(m, a):
        u, _, vh = m.linalg.svd(a)
        return ((u.at[:, -1].multiply(-1.0) if m in (xp, jnp) else u * [1, 1, -1]) @ vh * WEIGHTS).sum()

    assert_precise(source, [general(4, 4, 2)], ANY, 1, WAYS[:2])


@pytest.mark.parametrize(
    ("source", "x"),
    [
        (of_eigh(lambda m, w, v: w[0]), symmetric(2, 2, 4)),
        (of_eigh(lambda m, w, v: m.min(w)), symmetric(2, 2, 4)),
        (of_eigh(lambda m, w, v: m.log(m.exp(2 * (w - m.min(w))).sum()) + m.min(w)), symmetric(2, 2, 4)),
        (of_eigh(lambda m, w, v: w @ VECTOR), symmetric(2, 2, 4)),
        (of_eigh(lambda m, w, v: w[1:].sum()), symmetric(0, 0, 4)),
        (of_eigh(lambda m, w, v: w[0] * w[2] + w[0] * w[1]), symmetric(2, 2, 4)),
        (of_eigh(lambda m, w, v: m.sin(w[:, None] - 2 * w)[0].sum()), symmetric(2, 2, 4)),
        (of_eigh(lambda m, w, v: v[0, 0] ** 2), symmetric(2, 2, 4)),
        (of_eigh(lambda m, w, v: v[:, 1:] @ v[:, 1:].T), symmetric(2, 2, 4)),
        (of_svd(lambda m, u, s, vh: s.sum()), general(2, 1, 0)),
        (of_svd(lambda m, u, s, vh: u @ vh), general(2, 1, 0)),
        (of_svd(lambda m, u, s, vh: s[0]), general(2, 2, 1)),
    ],
)
def test_no_derivative_is_guessed(source, x, some):
    for way in some(WAYS):
        assert np.isnan(derivative(source, SYMMETRIC, 1, way)(x))


@pytest.mark.parametrize("f", [lambda m, w, _: m.cos(w[:, None] - w).sum(), cyclic(lambda a, b: (a + b) ** 0.5)])
def test_any_symmetric_function_keeps_its_first_derivative(f, some):
    source, x = of_eigh(f), symmetric(2, 2, 3)
    assert_precise(source, [x], SYMMETRIC, 1, some(WAYS))
    assert np.isnan(derivative(source, SYMMETRIC, 2, WAYS[0])(x))


def log_volume(a):
    return xp.log(xp.linalg.eigvalsh(a)).sum(-1)


@pytest.mark.parametrize(
    "each",
    [
        log_volume,
        ad.vmap(log_volume),
        lambda xs: xp.log(xp.linalg.eigvalsh(xp.stack([xs, xs])).reshape(4, 3)).sum(1)[2:],
        lambda xs: xp.log(ad.vmap(xp.linalg.eigvalsh)(xs)).sum(1),
        lambda xs: ad.vmap(lambda w: xp.log(w).sum())(xp.linalg.eigvalsh(xs)),
        lambda xs: ad.scan(lambda carry, a: (carry, log_volume(a)), 0.0, xs)[1],
        lambda xs: xp.stack([xp.log(w).sum() for w in xp.linalg.eigvalsh(xs)]),
        lambda xs: xp.exp(xp.logsumexp(xp.log(xp.log(xp.linalg.eigvalsh(xs))), -1)),
        lambda xs: ad.checkpoint(xp.log)(xp.linalg.eigvalsh(xs)).sum(-1),
        lambda xs: xp.log(ad.scan(lambda _, a: (None, xp.linalg.eigvalsh(a)), None, xs)[1]).sum(-1),
        lambda xs: ad.scan(lambda total, w: (total + xp.log(w), None), xp.zeros(2), xp.linalg.eigvalsh(xs).T)[0],
        lambda xs: ad.elementwise(xp.log, lambda x: 1 / x)(xp.linalg.eigvalsh(xs)).sum(-1),
        lambda xs: ad.grad(lambda w: (w * xp.log(w) - w).sum())(xp.linalg.eigvalsh(xs)).sum(-1),
    ],
)
def test_batches_maps_and_loops(each, some):
    xs, vs = np.stack([symmetric(2, 2, 4), symmetric(3, 3, 3)]), np.stack([SYMMETRIC, SYMMETRIC**2])
    expected = -np.einsum("bij,bji,b", *[np.linalg.solve(xs, vs)] * 2, VECTOR[:2])
    for route in some(ROUTES):
        assert_same(interpreted(nested(lambda xs: each(xs) @ VECTOR[:2], vs, 2, route), xs), expected)


def test_a_tie_in_one_matrix_spoils_no_other():
    xs, lowest = np.stack([symmetric(2, 2, 4), symmetric(1, 3, 3)]), lambda xs: xp.linalg.eigvalsh(xs)[1, 0]
    expected = precise_derivative(lambda m, a: m.linalg.eigvalsh(a)[0], xs[1], SYMMETRIC, 2)
    for route in ROUTES:
        assert_same(interpreted(nested(lowest, np.stack([SYMMETRIC] * 2), 2, route), xs), expected)


@pytest.mark.parametrize("shared", [True, False])
def test_mixed_derivatives_in_a_parameter(shared, some):
    def source(m, x):
        w, v = m.linalg.eigh(x[:3])
        rates = x[3, 0] if shared else x[3]
        return (m.exp(rates * w).sum() + (v * m.sin(rates * w)) @ v.T * WEIGHTS).sum()

    x = np.vstack([symmetric(2, 2 if shared else 3, 4), VECTOR])
    assert_precise(source, [x], np.vstack([SYMMETRIC, ANY[0]]), 2, some(WAYS))


def test_a_large_matrix_needs_no_table():
    size = 70
    basis, v = np.linalg.qr(uniform(size, size))[0], uniform(size, size, seed=1)
    x, v = (basis * (1 + np.arange(size) // 2)) @ basis.T, v + v.T
    f = nested(log_volume, v, 3, by_jvp)
    assert_same(interpreted(f, x), 2 * np.trace(np.linalg.matrix_power(np.linalg.solve(x, v), 3)), 1e-9)
    assert max(node.size for node in ad.make_program(f, "primitive")(x)._ir.nodes) <= 10 * size**2


def test_the_directions_of_a_hessian_share_one_factorisation():
    for f in (log_volume, lambda a: xp.linalg.eigh(a)[1][0, -1]):
        nodes = ad.make_program(ad.hessian(f), "primitive")(SYMMETRIC)._ir.nodes
        assert [node.shape for node in nodes if node.op.name == "eigh"] == [(3,)]


def test_values_alone_are_left_as_written():
    assert [node.op.name for node in planned(log_volume, SYMMETRIC).nodes] == ["eigh", "pick", "log", "reduce_sum"]


def test_square_roots_and_logarithms_at_the_identity():
    for f, curvature in ((xp.linalg.sqrtm, -0.25), (xp.linalg.logm, -1)):
        assert_same(interpreted(nested(f, SYMMETRIC, 2, by_jvp), np.eye(3)), curvature * SYMMETRIC @ SYMMETRIC)
    assert np.isnan(interpreted(xp.linalg.logm, symmetric(-1, 1, 2))).all()


def test_jax_differentiates_our_code_at_a_tie():
    def exponential(a):
        w, v = xp.linalg.eigh(a)
        return (v * xp.exp(w)) @ v.T

    x = symmetric(1, 1, 2)
    assert_same(jax.jvp(ad.jit(exponential), (x,), (SYMMETRIC,))[1], scipy.linalg.expm_frechet(x, SYMMETRIC)[1])
    assert_same(jax.grad(lambda a: jnp.trace(jnp.diag(xp.linalg.eigvalsh(a))))(x), np.eye(3))


def test_an_imported_function_with_a_rule_of_its_own():
    entropy = ad.from_jax(lambda a: jax.scipy.special.entr(jnp.linalg.eigvalsh(a)).sum())
    assert_same(interpreted(nested(entropy, SYMMETRIC, 2, by_jvp), np.eye(3) / 3), -3 * np.sum(SYMMETRIC**2))


def test_an_exponent_that_changes_between_calls():
    def energy(a, p):
        w = xp.linalg.eigvalsh(a)
        return (w[0] * w[1]) ** 2 * (w[0] ** p + w[1] ** p)

    assert_same([ad.grad(energy)(np.eye(2), p) for p in (1.5, 2.5)], [5.5 * np.eye(2), 6.5 * np.eye(2)])


def test_a_steep_function_at_a_zero_eigenvalue():
    x, v = np.diag([0.0, 1, 2]), SYMMETRIC * (1 - np.eye(3))
    assert_precise(of_eigh(lambda m, w, v: (v * abs(w) ** 1.5) @ v.T), [x], v, 1, WAYS[:1])


def test_a_users_rule_stays_linear_and_can_be_differentiated():
    total = ad.custom_jvp(lambda t: xp.sum(xp.linalg.svdvals(t * LEFT) ** 3) / 3)
    total.defjvp(lambda t, dt: (total(*t), (dt[0] * xp.linalg.svdvals(LEFT * t[0]) ** 2).sum()))
    assert_same(interpreted(ad.grad(total), 2.0), 12.0)
    total.defjvp(lambda t, dt: (total(*t), dt[0] * (xp.linalg.svdvals(LEFT * t[0]) ** 2).sum()))
    assert_same(interpreted(ad.grad(ad.grad(total)), 2.0), 12.0)


@pytest.mark.parametrize("within", [False, True])
def test_a_discarded_matrix_may_hold_nan(within, some):
    xs, kept = np.stack([symmetric(2, 2, 4), np.full((3, 3), np.nan)]), np.array([True, False])

    def f(t):
        logs = xp.log(xp.linalg.eigvalsh(t * xs))
        return xp.sum(xp.where(kept[:, None], logs, 0) if within else xp.where(kept, logs.sum(1), 0))

    for route in some(ROUTES):
        assert_same(interpreted(nested(f, 1.0, 2, route), 1.0), -3.0)
