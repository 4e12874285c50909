"""Reverse over reverse shows each rule by name in the planned program, and only primitives in the next stage."""

import re

import jax
import jax.extend
import numpy as np
import pytest

import autodiff as ad
from prims.ir.operators import PRIMITIVES

X = np.linspace(-1, 1, 6).reshape(3, 2)
ROWS = np.array([2, 0, 2])

OPERATORS = {
    "stack": lambda xp, x: xp.stack([x, x * x], axis=1),
    "concatenate": lambda xp, x: xp.concatenate([x, x * x]),
    "strided_slice": lambda xp, x: x[::-2],
    "gather": lambda xp, x: x[ROWS],
    "scatter": lambda xp, x: x.at[ROWS[:2]].set(x[:2] ** 2),
    "matmul": lambda xp, x: x @ x.T,
    "tanh": lambda xp, x: xp.tanh(x),
}


def penalty_gradient(E, name):
    inner = lambda x: E.numpy.sum(OPERATORS[name](E.numpy, x) ** 3)
    return E.grad(lambda x: E.numpy.sum(E.grad(inner)(x) ** 2))


@pytest.mark.parametrize("name", OPERATORS)
def test_reverse_over_reverse(name):
    traced, planned, primitive = (
        ad.make_program(penalty_gradient(ad, name), stage)(X) for stage in ("traced", "planned", "primitive")
    )
    assert str(traced).count("= gradient[") == 2
    double = "tanh_grad[n=2]" if name == "tanh" else f"{name}_double_grad["
    assert f"= {name}_grad[" in str(planned)
    assert f"= {double}" in str(planned)
    assert set(re.findall(r" = (\w+)", str(primitive))) <= PRIMITIVES.keys()
    expected = jax.jit(penalty_gradient(jax, name))(X)
    for program in (traced, planned, primitive):
        np.testing.assert_allclose(program.interpret(X), expected, rtol=1e-12)
        lowered = jax.jit(jax.extend.core.jaxpr_as_fun(program.to_jaxpr()))
        np.testing.assert_allclose(lowered(X)[0], expected, rtol=1e-12)


def test_a_missing_cotangent_is_no_operand():
    def f(x, y):
        of_x, _ = ad.vjp(lambda x, y: ad.numpy.stack([x, y]) ** 3, x, y)[1](np.ones((2, 3, 2)))
        return of_x

    text = str(ad.make_program(lambda x, y: ad.vjp(f, x, y)[1](x), "planned")(X, X))
    assert re.search(r"stack_double_grad\[axis=0 present=\(True, False\)\] \w+$", text, re.MULTILINE)
