"""Primitives that lend their rules."""

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
import pytest
from jax.experimental import sparse
from jax.extend.core import Primitive
from jax.interpreters import ad as jax_ad, mlir

import autodiff as ad
from tests.support.against_jax import assert_trees_close, check_import, interpreted

X = np.array([0.3, 0.7, 0.5])
SPD = np.array([[2, 0.5, 0], [0.5, 3, 0.1], [0, 0.1, 1]])
DENSE = np.array([[1.0, 0, 2], [0, 3, 0]])


def primitive(name, value):
    """A user's primitive with no batching rule."""
    made = Primitive(name)
    made.def_impl(value)
    made.def_abstract_eval(lambda x, *_: x)
    mlir.register_lowering(made, mlir.lower_fun(value, multiple_results=False))
    return made


rolled = primitive("rolled", lambda x: jnp.roll(x, 1))
jax_ad.deflinear2(rolled, lambda g, _: [jnp.roll(g, -1)])
wave = primitive("wave", lambda x, y: jnp.sin(x * y))
jax_ad.defjvp(wave, lambda t, x, y: t * y * jnp.cos(x * y), lambda t, x, y: t * x * jnp.cos(x * y))


def rolling_rule(x):
    f = jax.custom_jvp(lambda x: rolled.bind(jnp.sin(x)))
    f.defjvp(lambda xs, ts: (f(*xs), rolled.bind(jnp.cos(xs[0]) * ts[0])))
    return f(x)


def with_data(kind, x):
    pattern = kind.fromdense(DENSE, nse=3)
    indices = (pattern.indices,) if kind is sparse.BCOO else (pattern.indices, pattern.indptr)
    return kind((jnp.sin(x), *indices), shape=DENSE.shape) @ x


matrix = lambda x: SPD + jnp.outer(x, x)
CASES = {
    "gammainc": lambda x: jsp.special.gammainc(2.5, x),
    "a user's": lambda x: wave.bind(x, rolled.bind(x)),
    "a linear one in a rule": rolling_rule,
    "cg": lambda x: jsp.sparse.linalg.cg(lambda v: matrix(x) @ v, x, tol=1e-14)[0],
    "bicgstab": lambda x: jsp.sparse.linalg.bicgstab(lambda v: (SPD + x) @ v, x, tol=1e-14)[0],
    "gmres": lambda x: jsp.sparse.linalg.gmres(lambda v: (SPD + x) @ v, x, tol=1e-14)[0],
    "lu_solve": lambda x: jsp.linalg.lu_solve(jsp.linalg.lu_factor(SPD + x), x),
    "BCOO": lambda x: with_data(sparse.BCOO, x),
    "BCSR": lambda x: with_data(sparse.BCSR, x),
}


SLOW = {"gammainc", "cg", "bicgstab", "gmres", "BCOO"}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.sweep] * (name in SLOW)) for name in CASES])
def test_a_lent_rule_holds_in_both_modes(name):
    f = CASES[name]
    # JAX cannot batch them all, so it gives the Hessian a column at a time.
    column = jax.jit(lambda v: jax.jvp(jax.grad(lambda x: jnp.sin(f(x)).sum()), (X,), (v,))[1])
    expected, ours = np.stack([column(v) for v in np.eye(3)]), ad.from_jax(lambda x: jnp.sin(f(x)).sum())
    with ad.options(planner=False):
        assert_trees_close(interpreted(ad.jacrev(ad.grad(ours)), X), expected)
    assert_trees_close(interpreted(ad.jacfwd(ad.jacfwd(ours)), X), expected)


def test_a_lent_rule_holds_at_third_order():
    check_import(CASES["a user's"], X, order=3)


def test_a_rule_is_not_traced_until_a_derivative_asks():
    calls, double = [], primitive("double", lambda x: 2 * x)
    jax_ad.defjvp(double, lambda t, x: calls.append(x) or 2 * t)
    f = ad.from_jax(lambda x: double.bind(x).sum())
    interpreted(f, X)
    assert not calls
    np.testing.assert_array_equal(interpreted(ad.grad(f), X), [2, 2, 2])


def test_only_the_rules_of_active_operands_are_asked():
    """JAX has no derivative of `polygamma` in its order."""
    np.testing.assert_allclose(interpreted(ad.grad(ad.from_jax(jax.lax.polygamma), 1), 2.0, 1.0), np.pi**4 / 15)


def test_a_nonlinear_rule_of_a_users_primitive_serves_forward_mode_alone():
    kinked = primitive("kinked", lambda x: x)
    jax_ad.defjvp(kinked, lambda t, _: abs(t))
    f = ad.from_jax(lambda x: kinked.bind(-x))
    assert interpreted(lambda x: ad.jvp(f, (x,), (x,))[1], 2.0) == 2
    with pytest.raises(NotImplementedError, match="kinked"):
        interpreted(ad.grad(f), 2.0)


def test_mapped_draws_are_batched_by_jax():
    draw, keys = lambda key: jax.random.normal(key, (3,)), np.arange(8, dtype=np.uint32).reshape(4, 2)
    assert "stablehlo.while" not in ad.make_program(ad.vmap(ad.from_jax(draw)))(keys).stablehlo("cuda")
    assert_trees_close(interpreted(ad.vmap(ad.from_jax(draw)), keys), jax.vmap(draw)(keys))
