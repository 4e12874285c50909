"""The loops and rules of diffrax, optimistix and lineax, and the parts of Equinox that they are made of."""

import diffrax as dx
import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import optimistix as ox
import pytest

import autodiff as ad
import autodiff.jax as aj
from tests.support.against_jax import assert_trees_close

pytestmark = pytest.mark.filterwarnings("error::autodiff.jax.NotPlannedWarning")
X = np.array([0.7, 1.2])
SPD = np.array([[2, 0.5], [0.5, 3]])

WAYS = {
    "grad": lambda lib, f: lib.jit(lib.value_and_grad(f)),
    "jacfwd": lambda lib, f: lib.jit(lib.jacfwd(f)),
    "jacfwd twice": lambda lib, f: lib.jit(lib.jacfwd(lib.jacfwd(f))),
    "hessian": lambda lib, f: lib.jit(lib.hessian(f)),
    "grad twice": lambda lib, f: lib.jit(lib.grad(lambda x: lib.grad(f)(x)[0])),
    "vmap of grad": lambda lib, f: lib.jit(lambda x: jax.vmap(lib.grad(f))(jnp.stack([x, 3 * x]))),
    "grad of vmap": lambda lib, f: lib.jit(lib.grad(lambda x: jax.vmap(f)(jnp.stack([x, 3 * x])).sum())),
}


def loop(kind):
    def f(x):
        step = lambda c: (c[0] + x[0], jnp.sin(c[1] * x))
        return eqxi.while_loop(lambda c: c[0] < 3, step, (0.0, x), max_steps=8, kind=kind)[1].sum()

    return f


def ode(adjoint, solver=dx.Heun, adaptive=False, **more):
    def f(x):
        term = dx.ODETerm(lambda t, y, k: -k * y * y[::-1])
        steps = dx.PIDController(1e-4, 1e-4) if adaptive else dx.ConstantStepSize()
        options = {"adjoint": adjoint(), "stepsize_controller": steps, "max_steps": 256 if adaptive else 16, **more}
        return (dx.diffeqsolve(term, solver(), 0, 1, 0.125, x, x[0], **options).ys ** 2).sum()

    return f


def linear(solver, *tags):
    def f(x):
        operator = lx.MatrixLinearOperator(SPD + jnp.outer(x, x), tags)
        return (lx.linear_solve(operator, jnp.sin(x), solver).value ** 2).sum()

    return f


def solved(how, function, solver, **options):
    return lambda x: (how(function, solver(1e-12, 1e-12), jnp.ones(2), x, **options).value ** 3).sum()


PROBLEMS = {
    "checkpointed loop": loop("checkpointed"),
    "bounded loop": loop("bounded"),
    "LU": linear(lx.LU()),
    "CG": linear(lx.CG(1e-12, 1e-12), lx.positive_semidefinite_tag),
    "GMRES": linear(lx.GMRES(1e-12, 1e-12)),
    "QR": linear(lx.QR()),
    "root_find": solved(ox.root_find, lambda y, a: y**3 + y[::-1] / 4 - a, ox.Newton),
    "minimise": solved(ox.minimise, lambda y, a: (y**4 / 4 - a * y).sum(), ox.BFGS),
    "least_squares": solved(ox.least_squares, lambda y, a: jnp.append(y**2 - a, y[0] / 4), ox.LevenbergMarquardt),
    "fixed_point": solved(ox.fixed_point, lambda y, a: jnp.cos(a * y[::-1]) / 4, ox.FixedPointIteration),
    "checkpointed ODE": ode(dx.RecursiveCheckpointAdjoint),
    "adaptive ODE": ode(dx.RecursiveCheckpointAdjoint, dx.Tsit5, True, saveat=dx.SaveAt(ts=[0.3, 1.0])),
    "stiff ODE": ode(dx.RecursiveCheckpointAdjoint, dx.Kvaerno3, True),
    "direct ODE": ode(dx.DirectAdjoint),
    "forward ODE": ode(dx.ForwardMode, dx.Tsit5, True),
    "backsolve ODE": ode(dx.BacksolveAdjoint, dx.Tsit5, True),
}
QUICK = [("checkpointed loop", "vmap of grad")]
LONG = [
    *[("checkpointed loop", way) for way in ("grad", "hessian", "grad of vmap")],
    *[("bounded loop", way) for way in ("hessian", "vmap of grad")],
    *[(name, "hessian") for name in ("CG", "GMRES", "QR", "root_find", "least_squares", "direct ODE")],
    *[(name, "vmap of grad") for name in ("LU", "root_find", "minimise", "adaptive ODE", "direct ODE")],
    *[(name, "grad") for name in ("checkpointed ODE", "stiff ODE", "backsolve ODE")],
    *[(name, "grad twice") for name in ("LU", "fixed_point")],
    ("adaptive ODE", "grad of vmap"),
    ("forward ODE", "jacfwd twice"),
]


@pytest.mark.parametrize(("name", "way"), [*QUICK, *[pytest.param(*case, marks=pytest.mark.sweep) for case in LONG]])
def test_derivatives_are_those_of_jax(name, way):
    assert_trees_close(WAYS[way](aj, PROBLEMS[name])(X), WAYS[way](jax, PROBLEMS[name])(X), 1e-7)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["checkpointed loop", "root_find"])
def test_hessians_through_from_jax(name):
    assert_trees_close(ad.hessian(ad.from_jax(PROBLEMS[name]))(X), WAYS["hessian"](jax, PROBLEMS[name])(X), 1e-7)


@pytest.mark.sweep
def test_a_solve_that_fails_raises():
    slope = ad.jit(ad.grad(ad.from_jax(solved(ox.root_find, lambda y, a: y**3 - a, ox.Newton, max_steps=1))))
    with pytest.raises(Exception, match="maximum number of steps"):
        jax.block_until_ready(slope(X))


def test_what_is_declared_nondifferentiable_refuses_only_a_derivative_that_reaches_it():
    f = ad.from_jax(lambda x, y: x * sum(eqxi.nondifferentiable((y, 2 * y))))
    assert ad.grad(f)(*X) == 3 * X[1]
    with pytest.raises(RuntimeError, match="Unexpected tangent"):
        ad.grad(f, 1)(*X)


def test_a_filtered_rule_is_told_which_arguments_move():
    scale = eqx.filter_custom_vjp(lambda x, factor: x * factor)
    scale.def_fwd(lambda moving, x, factor: (x * factor, None))
    scale.def_bwd(lambda _, g, moving, x, factor: g * factor)
    assert ad.grad(ad.grad(ad.from_jax(lambda x, factor: scale(x, factor) ** 2)))(np.float64(0.5), np.float64(3)) == 18
