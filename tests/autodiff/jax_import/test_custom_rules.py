"""Custom rules mean what they mean in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.custom_derivatives import SymbolicZero

import autodiff as ad
import autodiff.jax as aj
from autodiff.runtime import execution
from tests.support.against_jax import assert_trees_close, interpreted

pytestmark = pytest.mark.filterwarnings("error::autodiff.jax.NotPlannedWarning")
X = np.array([0.3, -0.7, 1.1])


def telling_product(kind, told, scale=1.0):
    product = kind(lambda x, y: x * y)

    def jvp(primals, tangents):
        told.append(tuple(not isinstance(t, SymbolicZero) for t in tangents))
        terms = [t * other for t, other, flag in zip(tangents, primals[::-1], told[-1]) if flag]
        return product(*primals), scale * sum(terms[1:], terms[0])

    def fwd(x, y):
        told.append((x.perturbed, y.perturbed))
        return x.value * y.value, (y.value if x.perturbed else None, x.value if y.perturbed else None)

    if kind is jax.custom_jvp:
        product.defjvp(jvp, symbolic_zeros=True)
    else:
        bwd = lambda saved, g: tuple(None if other is None else scale * g * other for other in saved)
        product.defvjp(fwd, bwd, symbolic_zeros=True)
    return product


@pytest.mark.parametrize("kind", [jax.custom_jvp, jax.custom_vjp])
@pytest.mark.parametrize("argnum", [0, 1])
def test_a_rule_is_told_which_arguments_are_active(kind, argnum):
    told = []
    f = ad.from_jax(telling_product(kind, told))
    assert interpreted(f, np.float64(3), np.float64(2)) == 6 and not told
    assert interpreted(ad.grad(f, argnum), np.float64(3), np.float64(2)) == (2, 3)[argnum]
    assert set(told) == {(argnum == 0, argnum == 1)}


def test_a_backward_rule_is_told_which_results_have_cotangents():
    both = jax.custom_vjp(lambda x: (x, x))

    def bwd(_, cotangents):
        assert isinstance(cotangents[1], SymbolicZero)
        return (5 * cotangents[0],)

    both.defvjp(lambda x: ((x.value, x.value), None), bwd, symbolic_zeros=True)
    assert interpreted(ad.grad(ad.from_jax(lambda x: both(x)[0])), 1.0) == 5


@pytest.mark.parametrize("kind", [jax.custom_jvp, jax.custom_vjp])
def test_code_is_shared_by_late_rules_that_agree_and_by_no_others(kind, monkeypatch):
    slope = lambda scale: ad.grad(ad.from_jax(telling_product(kind, [], scale)))(np.float64(3), np.float64(2))
    assert (slope(1.0), slope(4.0)) == (2, 8)
    monkeypatch.setattr(execution, "Executable", None)
    assert (slope(1.0), slope(4.0)) == (2, 8)


def test_jaxs_own_calls_are_not_disturbed():
    product = jax.jit(telling_product(jax.custom_vjp, []))
    for lib, argnum in [(jax, 0), (aj, 1), (aj, 0), (aj, 1)]:
        assert lib.grad(product, argnum)(3.0, 2.0) == (2, 3)[argnum]
    assert jax.grad(lambda x: 2 * product(x, 2.0))(3.0) == 4
    assert aj.grad(lambda x: product(x, 2.0) + product(5.0, x) + product(x, 7.0))(3.0) == 14


@pytest.mark.parametrize("saved", [lambda x: x.shape, lambda x: np.array(x.shape)], ids=["tuple", "array"])
def test_a_rule_may_save_a_shape_and_a_flag(saved):
    total = jax.custom_vjp(lambda x: x.sum())
    bwd = lambda known, g: (jnp.full(tuple(known[0]), g * known[2].sum() if known[1] else g),)
    total.defvjp(lambda x: (total(x), (saved(x), True, jnp.array(2.0))), bwd)
    np.testing.assert_array_equal(interpreted(ad.grad(ad.from_jax(total)), X), [2, 2, 2])


def with_tangent(rule):
    f = jax.custom_jvp(jnp.sin)
    f.defjvp(lambda primals, tangents: (f(*primals), rule(*primals, *tangents)))
    return f


FORWARD_ONLY = {
    "nonlinear": with_tangent(lambda x, t: jnp.clip(t * x, -0.5, 0.5)),
    "a while_loop": with_tangent(
        lambda x, t: lax.while_loop(lambda c: c[0] < 9 * x[0], lambda c: (c[0] + 1, c[1] * x), (0, t))[1]
    ),
}


@pytest.mark.parametrize("name", FORWARD_ONLY)
def test_a_rule_that_cannot_be_transposed_serves_forward_mode(name):
    f, x = lambda x: FORWARD_ONLY[name](x).sum() ** 2, np.tile(X, 3)
    assert_trees_close(interpreted(ad.jacfwd(ad.from_jax(f)), x), jax.jit(jax.jacfwd(f))(x))
    assert_trees_close(interpreted(lambda x: ad.jvp(ad.from_jax(f), (x,), (3 * x,)), x), jax.jvp(f, (x,), (3 * x,)))


def test_a_rule_within_a_function_that_has_one_is_never_traced():
    calls = []
    outer = jax.custom_jvp(lambda x: with_tangent(lambda x, t: calls.append(x) or t)(x))
    outer.defjvp(lambda primals, tangents: (jnp.sin(*primals), 2 * tangents[0]))
    assert interpreted(ad.grad(ad.from_jax(outer)), 0.5) == 2 and not calls


def test_a_nonlinear_rule_has_no_reverse_mode():
    with pytest.raises(TypeError, match="must be linear"):
        interpreted(ad.grad(ad.from_jax(FORWARD_ONLY["nonlinear"])), 0.5)


def test_a_constant_term_counts_in_forward_mode_only():
    f = with_tangent(lambda x, t: jnp.where(x > 0, t * x, jnp.nan))
    for ours, theirs in [(ad.jacfwd, jax.jacfwd), (ad.jacrev, jax.jacrev)]:
        assert_trees_close(interpreted(ours(ad.from_jax(f)), X), jax.jit(theirs(f))(X))


def straight_through(kind):
    f = kind(lambda x: jnp.round(x))
    if kind is jax.custom_jvp:
        f.defjvp(lambda primals, tangents: (jnp.round(*primals), *tangents))
    else:
        f.defvjp(lambda x: (jnp.round(x), None), lambda _, g: (g,))
    return f


AROUND = {
    "alone": lambda f: f,
    "mapped": jax.vmap,
    "checkpointed": jax.checkpoint,
    "in a branch": lambda f: lambda x: lax.cond(x[0] > 0, f, jnp.cos, x),
}


@pytest.mark.parametrize("kind", [jax.custom_jvp, jax.custom_vjp])
@pytest.mark.parametrize("around", AROUND)
def test_the_next_derivative_goes_through_the_value_that_a_rule_gives(kind, around):
    f = lambda x: (AROUND[around](straight_through(kind))(x) ** 2 * x).sum()
    assert_trees_close(aj.hessian(f)(X), jax.jit(jax.hessian(f))(X))


@pytest.mark.parametrize("kind", [jax.custom_jvp, jax.custom_vjp])
def test_under_from_jax_the_rule_holds_at_every_order(kind):
    assert interpreted(ad.grad(ad.grad(ad.from_jax(lambda x: straight_through(kind)(x) ** 2))), 0.7) == 2


def test_a_rule_that_only_an_outer_derivative_applies_still_holds_there():
    rounded = straight_through(jax.custom_vjp)
    f = lambda w, x: (rounded(w) * rounded(x) ** 2).sum()
    penalty = lambda lib, f: lib.grad(lambda w: (lib.grad(f, 1)(w, X * w) ** 2).sum())
    assert_trees_close(penalty(aj, f)(2 * X), jax.jit(penalty(jax, f))(2 * X))


def closing_over(kind, value, in_function, symbolic_zeros=False):
    f = kind(lambda x, y: jnp.sin(x * y) * (value if in_function else 1))
    if kind is jax.custom_jvp:
        rule = lambda xs, ts: (f(*xs), value * f(*xs) * ts[0])
        f.defjvp(rule, symbolic_zeros=symbolic_zeros)
    else:
        f.defvjp(lambda x, y: (jnp.sin(x * y) * (value if in_function else 1), x), lambda x, g: (value * x * g, None))
    return lambda x: f(x, 2.0)


@pytest.mark.parametrize(
    "how",
    [
        (jax.custom_jvp, False),
        (jax.custom_jvp, True),
        (jax.custom_jvp, True, True),
        (jax.custom_vjp, False),
        (jax.custom_vjp, True),
    ],
    ids=["jvp", "function and jvp", "symbolic zeros", "bwd", "function, fwd and bwd"],
)
def test_a_rule_may_close_over_what_is_not_differentiated(how):
    def of_own(x):
        return closing_over(how[0], 1 + (x > 0), *how[1:])(x)

    assert_trees_close(interpreted(ad.grad(ad.grad(ad.from_jax(of_own))), 0.5), jax.grad(jax.grad(of_own))(0.5))
    mapped = lambda lib: jax.jit(jax.vmap(lambda a: lib.grad(lib.grad(closing_over(how[0], a, *how[1:])))(0.5)))
    assert_trees_close(mapped(aj)(X), mapped(jax)(X))


def test_a_rule_may_draw_with_a_key_that_it_is_given_or_closes_over():
    key, noisy = jax.random.key(0), jax.custom_vjp(lambda x, y, _: x * y)
    bwd = lambda given, g: (g * jax.random.normal(given), g * jax.random.normal(key), None)
    noisy.defvjp(lambda x, y, given: (x.value * y.value, given.value), bwd, symbolic_zeros=True)
    found = interpreted(ad.grad(ad.from_jax(lambda x, y: noisy(x, y, jax.random.key(1))), (0, 1)), 3.0, 2.0)
    np.testing.assert_allclose(found, [jax.random.normal(jax.random.key(seed)) for seed in (1, 0)])


@pytest.mark.parametrize("flag", ["jax_custom_jvp3", "jax_custom_vjp3", "jax_remat3"])
def test_rules_and_checkpoints_as_high_level_primitives(flag):
    if flag not in jax.config.values:
        pytest.skip("this JAX has no such flag")

    def f(x):
        clipped = jax.custom_vjp(lambda x: x)
        clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))
        return jax.checkpoint(with_tangent(lambda x, t: x * t))(clipped(x) * x).sum()

    before = jax.config.values[flag]
    jax.config.update(flag, True)
    try:
        rows = np.stack([X, 2 * X])
        assert_trees_close(
            interpreted(ad.grad(lambda x: ad.vmap(ad.from_jax(f))(x).sum()), rows), jax.vmap(jax.grad(f))(rows)
        )
    finally:
        jax.config.update(flag, before)
