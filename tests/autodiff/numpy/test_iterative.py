"""Solves without a matrix, against dense ones."""

import itertools
import math

import jax
import numpy as np
import pytest
from jax.scipy.sparse import linalg as jax_solvers

import autodiff as ad
import autodiff.jax as aj
import autodiff.numpy as xp
from autodiff.numpy import linalg
from tests.support.comparing import assert_same, interpreted, nested
from tests.support.counting import planned
from tests.support.records import uniform

N = 5
GENERAL, CHANGE, B = 4 * np.eye(N) + uniform(N, N) / 2, uniform(N, N, seed=1) / 4, uniform(N, seed=2)
NAMES = ("cg", "bicgstab", "gmres")


def each_solver(quick):
    """The `quick` solver is for `make test`, and the others for `make fuzz`."""
    cases = [pytest.param(name, marks=() if name == quick else pytest.mark.sweep) for name in NAMES]
    return pytest.mark.parametrize("name", cases)


def matrices(name):
    return [(a + a.T) / 2 if name == "cg" else a for a in (GENERAL, CHANGE)]


def solver(name, module=linalg, **fixed):
    return lambda *args, **options: getattr(module, name)(*args, **{"tol": 1e-13, **fixed, **options})


def along_a_line(name, t, order):
    """The derivative of sum((a + t change)⁻¹ b)."""
    a, change = matrices(name)
    inverse = np.linalg.inv(a + t * change)
    return math.factorial(order) * (np.linalg.matrix_power(-inverse @ change, order) @ inverse @ B).sum()


forward = lambda f: lambda t: ad.jvp(f, (t,), (xp.ones_like(t),))[1]
reverse = lambda f: lambda t: ad.vjp(f, t)[1](xp.ones_like(t))[0]
T = np.array(0.3)


@each_solver("cg")
def test_third_derivatives_in_any_modes(name, some):
    a, change = matrices(name)
    f = lambda t: xp.sum(solver(name)(lambda v: a @ v + t * (change @ v), B, M=lambda v: v / (t + 4))[0])
    for outer, middle, inner, planner in some(itertools.product(*[(forward, reverse)] * 3, (True, False))):
        assert_same(interpreted(outer(middle(inner(f))), T, planner=planner), along_a_line(name, T, 3))


@each_solver(None)
def test_a_laplacian_in_a_map_in_a_loop(name):
    def loss(solve, w, points):
        field = lambda x: xp.sum(solve(matrices("cg")[0] + xp.diag(xp.sin(w * x)), xp.cos(x)) ** 2)
        return ad.scan(lambda total, xs: (total + xp.sum(ad.vmap(ad.laplacian(field))(xs)), None), 0.0, points)[0]

    run = lambda solve: interpreted(ad.value_and_grad(lambda w: loss(solve, w, uniform(1, 2, N))), T)
    assert_same(run(lambda a, b: solver(name)(a, b)[0]), run(linalg.solve))


@each_solver("gmres")
def test_pytrees_a_guess_and_a_preconditioner(name):
    a = matrices(name)[0]
    split = lambda v: {"one": v[0], "rest": v[1:].reshape(2, 2)}
    times = lambda m: lambda x: split(m @ xp.concatenate([x["one"][None], x["rest"].ravel()]))
    solve = lambda b: solver(name, maxiter=1)(times(a), split(b), split(2 * b), M=times(np.linalg.inv(a)))
    (x, info), pulled = interpreted(lambda b: (solve(b), ad.grad(lambda b: solve(b)[0]["one"])(b)), B)
    assert_same((x, info, pulled), (split(np.linalg.solve(a, B)), np.int32(0), np.linalg.inv(a)[0]))


@each_solver("cg")
def test_a_failure_is_nan_in_its_own_row_alone(name):
    options = {"maxiter": 1, "restart": 1} if name == "gmres" else {"maxiter": 1}
    solve = lambda d: solver(name, **options)(lambda v: d * v, B)
    rows = np.stack([np.full(N, 2.0), np.arange(1.0, N + 1), np.zeros(N), np.full(N, np.nan)])
    kept = lambda t: xp.sum(xp.where(np.arange(4)[:, None] == 0, ad.vmap(solve)(t * rows)[0], 0))
    (x, info), slope = interpreted(lambda t: (ad.vmap(solve)(rows), reverse(kept)(t)), np.array(1.0))
    assert_same((x[0], info, slope), (B / 2, np.array([0, 1, 1, 1]), -B.sum() / 2))
    assert np.isnan(x[1:]).all()


@pytest.mark.parametrize("mode", [forward, reverse])
def test_a_derivative_that_does_not_converge_is_nan(mode):
    a, change = matrices("cg")
    f = lambda t: xp.sum(linalg.cg(a + t * change, B, np.linalg.solve(a, B), maxiter=1)[0])
    value, slope = interpreted(lambda t: (f(t), mode(f)(t)), np.array(0.0))
    assert np.isfinite(value) and np.isnan(slope)


def test_a_tiny_derivative_is_not_lost_in_the_absolute_tolerance():
    a, change = matrices("cg")
    f = lambda t: xp.sum(linalg.cg(a + 1e-200 * t * change, B, tol=0.0, atol=1e-12)[0])
    assert_same(1e200 * interpreted(forward(f), T), along_a_line("cg", 0, 1))


@each_solver("cg")
def test_rounding_is_no_failure_but_a_system_without_a_solution_is(name, float32):
    stiffness = np.float32(2 * np.eye(40) - np.eye(40, k=1) - np.eye(40, k=-1))
    free, load = stiffness - np.diag(stiffness.sum(0)), np.float32(uniform(40, low=0))
    solve = lambda a, b: solver(name, **{"restart": 40, "maxiter": 6} if name == "gmres" else {})(a, b)
    x, info = interpreted(ad.vmap(solve), np.stack([stiffness, stiffness, free]), np.stack([load, 0 * load, load]))
    np.testing.assert_allclose(x[:2], [np.linalg.solve(stiffness, load), 0 * load], rtol=1e-4)
    assert list(info > 0) == [False, False, True] and np.isnan(x[2]).all()


@each_solver("bicgstab")
def test_a_complex_system(name):
    a = matrices(name)[0] + 1j * (CHANGE - CHANGE.T)
    f = lambda solve: ad.value_and_grad(lambda z: xp.imag(z * xp.sum(solve(a + abs(z) * np.eye(N), B))))
    assert_same(interpreted(f(lambda *args: solver(name)(*args)[0]), T + 1j), interpreted(f(linalg.solve), T + 1j))


def test_unit_vectors_do_not_break_bicgstab():
    a = np.array([[2.0, 0, 1], [0, 3, 1], [1, 1, 0]])
    assert_same(interpreted(ad.jacfwd(lambda b: solver("bicgstab")(a, b)[0]), B[:3]), np.linalg.inv(a))


def test_a_gradient_in_many_weights_is_one_more_solve():
    nodes = ad.make_program(ad.grad(lambda a: xp.sum(linalg.gmres(a, B)[0])), "planned")(GENERAL)._ir.nodes
    assert [node.types[0].shape for node in nodes if node.op.name == "linear_solve"] == [(N,)] * 2


def test_each_order_is_one_more_solve():
    solves = lambda f, x: [node for node in planned(f, x).nodes if node.op.name == "linear_solve"]
    shifted = lambda t: linalg.cg(lambda v: xp.exp(t) * v, B)[0][0]
    assert len(solves(nested(ad.grad, shifted, 6), T)) == 1 + 6
    laplacian = ad.laplacian(lambda x: ad.fixed_point(lambda z: xp.sin(z + x @ x) / 2, 0.0))
    assert sum(node.types[0].size for node in solves(laplacian, B)) == N + 1


def test_an_operator_that_is_not_linear_is_refused():
    with pytest.raises(TypeError, match="gmres: the operator must be linear"):
        interpreted(ad.grad(lambda t: xp.sum(linalg.gmres(lambda v: t * v + xp.sin(v), B)[0])), T)


@each_solver(None)
def test_with_jax_on_either_side(name):
    a, change = matrices(name)
    f = lambda module: lambda t: solver(name, module)(lambda v: a @ v + t * (change @ v), B)[0].sum()
    ways = [nested(jax.grad, ad.jit(f(linalg)), 2), nested(ad.grad, ad.from_jax(f(jax_solvers)), 2)]
    for way in (*ways, aj.jit(nested(aj.grad, f(jax_solvers), 2))):
        assert_same(way(T), along_a_line(name, T, 2), 1e-9)


def test_a_sparse_hessian_is_a_matrix():
    step = lambda x: solver("cg")(ad.sparse_hessian(lambda x: xp.sum(x**4))(x), B)[0]
    assert_same(interpreted(step, B + 3), B / (12 * (B + 3) ** 2))
