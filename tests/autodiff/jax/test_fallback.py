"""What cannot be planned goes to JAX with one warning, and a user's error is JAX's."""

import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.jax as aj
from tests.support.comparing import assert_same

X = np.array([0.3, -0.7, 1.1])
branching = lambda x: x**3 if x > 0 else -x


def too_large(E):
    with ad.options(max_jacobian_bytes=8):
        return E.jit(E.hessian(lambda x: jnp.prod(x)))(X)


UNPLANNED = {
    "Python needs a value": lambda E: E.grad(E.grad(branching))(2.0),
    "psum": lambda E: jax.vmap(E.grad(lambda x: jax.lax.psum(E.grad(jnp.sin)(x), "i")), axis_name="i")(X),
    "Jacobian": too_large,
}


@pytest.mark.parametrize("reason", UNPLANNED)
def test_goes_to_jax_with_one_warning_that_says_why(reason):
    with pytest.warns(aj.NotPlannedWarning, match=reason) as warned:
        got = UNPLANNED[reason](aj)
    assert len(warned) == 1 and warned[0].filename == __file__
    assert_same(got, UNPLANNED[reason](jax))


def test_the_derivatives_inside_are_still_planned(compilations):
    f = lambda E: E.grad(lambda x: branching(E.grad(lambda y: jnp.tanh(y) ** 2)(x)))(0.3)
    with pytest.warns(aj.NotPlannedWarning):
        assert_same(f(aj), f(jax))
    assert compilations


def test_explain_names_what_goes_to_jax():
    assert "goes to JAX's own transform: Python needs a value" in aj.explain(aj.grad(branching))(2.0)


ERRORS = {
    "no scalar": lambda E: E.grad(jnp.sin)(X),
    "an integer": lambda E: E.grad(jnp.sin)(1),
    "no function": lambda E: E.grad(1.0),
    "argnums": lambda E: E.grad(jnp.sin, 1)(1.0),
    "no pair": lambda E: E.grad(jnp.sin, has_aux=True)(1.0),
    "shapes": lambda E: E.jit(E.hessian(lambda x: x @ jnp.ones(2)))(X),
    "a tangent": lambda E: E.jvp(jnp.sin, (X,), (X[:2],)),
    "a cotangent": lambda E: E.vjp(jnp.sin, X)[1](X[:2]),
    "a branch under jit": lambda E: E.jit(E.grad(branching))(1.0),
    "a string": lambda E: E.jit(lambda x: x)("text"),
    "unhashable": lambda E: E.jit(lambda x: 1, static_argnums=0)([]),
}


@pytest.mark.parametrize("name", ERRORS)
def test_a_users_error_is_jaxs(name):
    errors = []
    for E in (jax, aj):
        with pytest.raises(Exception) as caught:
            ERRORS[name](E)
        errors.append(caught.value)
    theirs, ours = errors
    assert type(ours) is type(theirs) and str(ours)[:30] == str(theirs)[:30]
    assert not ours.__context__ or type(ours.__context__) is type(theirs.__context__)
    assert "<lambda>" in [
        frame.name for frame in traceback.extract_tb(ours.__traceback__) if frame.filename == __file__
    ]
