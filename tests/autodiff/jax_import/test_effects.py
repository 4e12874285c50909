"""Prints, callbacks and runtime checks."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback

import autodiff as ad
import autodiff.jax as aj
from tests.support.against_jax import assert_trees_close

pytestmark = pytest.mark.filterwarnings("error::autodiff.jax.NotPlannedWarning")
X = np.array([0.25, 0.5, 2.0])


def showing(show, x):
    show(x)
    return x * x * x


def in_a_rule(show, x):
    f = jax.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (show(g) or g,))
    return (f(x) ** 2).sum()


# The function, and what its gradient at X shows.
PLACES = {
    "top": (lambda show, x: showing(show, x[0]), X[:1]),
    "unused": (lambda show, x: (jax.jit(lambda x: showing(show, x))(x[1]), x.sum())[1], X[1:2]),
    "scan": (lambda show, x: lax.scan(lambda c, a: (c * showing(show, a), None), 1.0, x)[0], X),
    "the same in each step": (lambda show, x: lax.fori_loop(0, 3, lambda _, c: show(7.0) or c * c, x[0]), [7] * 3),
    "cond": (lambda show, x: lax.cond(x[0] > 0, lambda: showing(show, x[2]), lambda: showing(show, 9.0)), X[2:]),
    "while": (lambda show, x: lax.while_loop(lambda c: c < 100, lambda c: showing(show, c), x[2]), [2, 8]),
    "checkpoint": (lambda show, x: jax.checkpoint(lambda x: showing(show, x))(x[0]), X[:1]),
    "a backward rule": (lambda show, x: in_a_rule(show, x[2]), [4]),
}


@pytest.mark.parametrize("name", PLACES)
def test_a_callback_runs_once_with_the_gradient_and_changes_no_number(name):
    (f, expected), seen = PLACES[name], []
    show = lambda x: jax.debug.callback(lambda value: seen.append(float(value)), x)
    program = ad.make_program(ad.grad(ad.from_jax(lambda x: f(show, x))), "optimized")(X)
    assert not seen
    found = program.interpret(X)
    jax.effects_barrier()
    assert seen == list(expected)
    reference = jax.jacfwd if name == "while" else jax.grad
    assert_trees_close(found, jax.jit(reference(lambda x: f(lambda _: None, x)))(X))


def test_a_print_runs_for_each_row_and_each_call(capfd):
    f = lambda x: lax.scan(lambda c, _: (showing(lambda c: jax.debug.print("at {}", c), c), None), x, length=1)[0]
    for second in [ad.jit(ad.vmap(ad.grad(ad.grad(ad.from_jax(f))))), jax.jit(jax.vmap(aj.grad(aj.grad(f))))] * 2:
        np.testing.assert_allclose(second(X), 6 * X)
        jax.effects_barrier()
        assert sorted(capfd.readouterr().out.splitlines()) == [f"at {x}" for x in X]


def test_looking_at_a_value_prints_nothing():
    seen = []
    f = ad.from_jax(lambda x: showing(lambda x: jax.debug.callback(seen.append, x), x))
    assert ad.grad(lambda x: x if f(x) > 0 else -x)(np.float64(2)) == 1
    jax.effects_barrier()
    assert not seen


@pytest.mark.parametrize("power", [1, 3], ids=["the slope needs no value", "it does"])
def test_a_check_raises_only_where_it_fails(power):
    slopes = ad.jit(ad.vmap(ad.grad(ad.from_jax(lambda x: eqx.error_if(x, x < 0, "negative") ** power))))
    np.testing.assert_allclose(slopes(X), power * X ** (power - 1))
    with pytest.raises(Exception, match="negative"):
        jax.block_until_ready(slopes(X - 0.3))


def test_a_callback_on_constants_does_not_run_while_the_program_is_built():
    calls = []
    constant = lambda value: jax.pure_callback(lambda: calls.append(value) or value, jax.typeof(value))
    f = lambda x: lax.dynamic_index_in_dim(x**3, constant(np.int32(2)), keepdims=False) * constant(np.float64(2))
    program = ad.make_program(ad.hessian(ad.from_jax(f)), "optimized")(X)
    assert not calls
    assert program.interpret(X)[2, 2] == 12 * X[2]


def writing(x):
    ref = jax.new_ref(x)
    ref[...] += 1
    return ref[...]


@pytest.mark.parametrize(
    "f",
    [writing, lambda x: jax.debug.print("", ordered=True) or x, lambda x: io_callback(jnp.sin, jax.typeof(x), x)],
    ids=["a ref", "an ordered print", "io"],
)
def test_other_side_effects_are_refused(f):
    with pytest.raises(NotImplementedError, match="side effect"):
        ad.from_jax(f)(X)
