"""Faults that only a law can see, since the interpreter's derivative agrees with the numerical one."""

import numpy as np
import pytest

import autodiff.numpy as xp
from autodiff import planner
from autodiff.derivatives.rule import register_rule
from autodiff.numpy.declare import Pointwise
from autodiff.testing import GradientError, check_grads
from autodiff.testing.comparison import Comparison
from autodiff.testing.laws import check_adjoint, check_symmetric
from autodiff.testing.subjects import FORWARD, REVERSE, Layout, Settings, Subject
from autodiff.tracing.tensor import Tensor
from prims.ir.operators import Primitive
from prims.ir.options import current_options

X, A = np.array([0.3, -1.1]), np.array([[1.0, 2.0], [3.0, 4.0]])
PAIR = Layout(("x",), ((2,),))


def settings():
    return Settings(1e-6, 8, np.random.default_rng(0))


def doubling(lower=lambda x: 2 * x, kernel=lambda x: 2 * x):
    op = Primitive("double", lambda x: x, pointwise=True, kernel=kernel, lower=lower)
    register_rule(op, Pointwise(lambda x: 2))
    return lambda x: xp.sin(Tensor(op(x._node)))


@pytest.fixture(autouse=True)
def own_primitives(monkeypatch):
    monkeypatch.setattr("prims.ir.operators.PRIMITIVES", {})


def test_a_wrong_lowering_is_caught():
    check_grads(doubling(), (X,))
    with pytest.raises(GradientError, match=r"compiled by XLA(?s:.*)at fault: double"):
        check_grads(doubling(lower=lambda x: 2.0001 * x), (X,))


def test_a_kernel_that_cannot_be_batched_is_caught():
    with pytest.raises(GradientError, match="vmap"):
        check_grads(doubling(kernel=lambda x: 2 * x[::-1] if x.ndim == 2 else 2 * x), (X,))


def test_a_plan_that_differs_from_plain_expansion_is_caught(monkeypatch):
    plan = planner.plan

    def disagreeing(program):
        planned = plan(program)
        return planned if current_options().planner else type(planned)(planned.inputs, planned.outputs[::-1])

    monkeypatch.setattr(planner, "plan", disagreeing)
    with pytest.raises(GradientError, match="without the planner"):
        check_grads(lambda x: (xp.sin(x), xp.cos(x)), (X,), 1)


def test_modes_that_are_not_adjoint_are_caught():
    def comparison(transposed):
        derivatives = {FORWARD: lambda _, v: A @ v, REVERSE: lambda _, w: transposed @ w}
        return Comparison(Subject(lambda x: A @ x, derivatives, X, PAIR, PAIR, 1, ()), settings())

    check_adjoint(comparison(A.T))
    with pytest.raises(GradientError, match="not adjoint"):
        check_adjoint(comparison(A))


@pytest.mark.parametrize("mode", [FORWARD, REVERSE])
def test_partials_that_do_not_commute_are_caught(mode):
    def check(hessian):
        gradient = Subject(lambda x: hessian @ x, {mode: lambda _, v: hessian @ v}, X, PAIR, PAIR, 1, (REVERSE,))
        check_symmetric(gradient, mode, settings())

    check(A + A.T)
    with pytest.raises(GradientError, match="do not commute"):
        check(A)
