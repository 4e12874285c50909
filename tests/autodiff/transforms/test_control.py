"""Control flow, against the same loops and branches written in Python."""

from functools import cache
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxpr_as_fun
from jax.sharding import PartitionSpec

import autodiff as ad
import autodiff.numpy as xp
from prims.ir.axes import MIXED, follow_axis
from prims.ir.interpreter import interpret
from prims.ir.validate import validate
from prims.passes.loops import tidy_loops
from tests.support.comparing import assert_same, interpreted, nested
from tests.support.control_flow import (
    branch_in_loop,
    derivative_in_body,
    loop_in_loop,
    recomputed,
    recurrence,
    three_ways,
    until,
)

X = np.array([0.3, -0.7, 1.1])
ROWS = np.array([X, -X, 2 * X])


@pytest.fixture(params=[True, False], ids=["planned", "plain"])
def either_plan(request):
    with ad.options(planner=request.param):
        yield


def python_scan(f, carry, xs=None, length=None, reverse=False):
    steps = range(len(xs) if length is None else length)
    ys = {}
    for at in reversed(steps) if reverse else steps:
        carry, ys[at] = f(carry, None if xs is None else xs[at])
    return carry, None if ys[0] is None else xp.stack([ys[at] for at in steps])


def python_while(test, body, value):
    # Three masked steps are enough for every loop below.
    for _ in range(3):
        going = test(value)
        value = jax.tree.map(lambda new, old, going=going: xp.where(going, new, old), body(value), value)
    return value


UNROLLED = SimpleNamespace(
    scan=python_scan,
    while_loop=python_while,
    fori_loop=lambda lo, hi, f, x: python_scan(lambda c, i: (f(i, c), None), x, range(lo, hi))[0],
    cond=lambda p, f, g, *xs: xp.where(p, f(*xs), g(*xs)),
    switch=lambda i, fs, x: xp.stack([f(x) for f in fs])[xp.clip(i, 0, len(fs) - 1)],
    checkpoint=lambda f: f,
)


REVERSIBLE = [recurrence, loop_in_loop, branch_in_loop, three_ways, derivative_in_body, recomputed]
NESTS = {
    "value": lambda f: f,
    "forward": ad.jacfwd,
    "third_forward": lambda f: ad.derivative(f, 0, 1, 1),
    "laplacian": ad.laplacian,
    "reverse": ad.value_and_grad,
    "hessian": ad.hessian,
    "reverse_twice": lambda f: ad.grad(lambda x: xp.sum(ad.vjp(f, x)[1](1.0)[0] ** 2)),
    "gradient_of_gradient_norm": lambda f: ad.grad(lambda x: xp.sum(ad.grad(lambda y: f(y) ** 2)(x) ** 2)),
    "along_its_own_gradient": lambda f: lambda x: ad.jvp(f, (x,), (ad.jacfwd(f)(x),))[1],
    "weighted": lambda f: (
        lambda x: xp.sin(x[0]) * ad.derivative(f, 0, 0)(x) + ad.derivative(f, 1)(x) * ad.derivative(f, 1, 1)(x)
    ),
    "reverse_of_forward": lambda f: lambda x: ad.vjp(lambda y: ad.jvp(f, (y,), (X,))[1], x)[1](1.0),
}
CASES = [(f, name) for f in REVERSIBLE for name in NESTS] + [(until, name) for name in list(NESTS)[:3]]


@cache
def when_unrolled(function, nest):
    return interpreted(NESTS[nest](lambda x: function(UNROLLED, x)), X, planner=False)


@pytest.mark.parametrize(("function", "nest"), CASES)
def test_agrees_with_python_control_flow(function, nest, either_plan):
    rolled, expected = NESTS[nest](lambda x: function(ad, x)), when_unrolled(function, nest)
    assert_same(interpreted(rolled, X), expected)
    staged = ad.make_program(rolled, "primitive")(X)
    tidy = tidy_loops(staged._ir)
    validate(tidy, primitives_only=True)
    assert_same(interpret(tidy, [X]), jax.tree.leaves(expected))


@pytest.mark.parametrize("function", [*REVERSIBLE, until])
def test_vmap_inside_and_outside_a_derivative(function, either_plan):
    derivative = ad.jacfwd if function is until else ad.grad

    def both(m):
        f = lambda x: function(m, x)
        return lambda rows: (ad.vmap(derivative(f))(rows), derivative(lambda r: xp.sum(ad.vmap(f)(r) ** 2))(rows))

    assert_same(interpreted(both(ad), ROWS), interpreted(both(UNROLLED), ROWS))


@pytest.mark.parametrize("function", [branch_in_loop, recomputed, until])
def test_compiled_and_inside_jax(function):
    f = lambda x: function(ad, x)
    expected = interpreted(ad.jacfwd(lambda x: function(UNROLLED, x)), X)
    assert_same(ad.jacfwd(f)(X), expected)
    assert_same(jax.jit((jax.jacfwd if function is until else jax.grad)(f))(X), expected)


def test_scan_agrees_with_jax_in_dtype_and_value():
    step = lambda c, x: ((c[0] + x, c[1] + 1), c[0] * c[1])
    xs = np.arange(4, dtype=np.float32)
    ours, theirs = ad.scan(step, (0, 0), xs, reverse=True), jax.lax.scan(step, (0, 0), xs, reverse=True)
    assert_same(ours, theirs)
    assert [x.dtype for x in jax.tree.leaves(ours)] == [x.dtype for x in jax.tree.leaves(theirs)]


def test_nested_vmap_of_while_with_its_own_count_for_each_row():
    power = lambda x, n: ad.fori_loop(0, n, lambda _, p: p * x, 1.0)
    table = ad.vmap(ad.vmap(ad.jacfwd(power), (None, 0)), (0, None))
    n = np.arange(4)
    assert_same(table(X, n), n * X[:, None] ** (n - 1.0))


def test_random_keys_pass_through_loops_and_rules():
    keys, noise = jax.random.split(jax.random.key(0), 3), ad.from_jax(jax.random.normal)
    step = ad.custom_jvp(lambda c, key: (c * noise(key), key))
    step.defjvp(lambda primals, tangents: (step(*primals), (tangents[0] * noise(primals[1]), None)))
    slope = ad.vjp(lambda x: ad.scan(step, x, keys)[0], 1.0)[1](1.0)
    assert_same(slope, np.prod([jax.random.normal(key) for key in keys]))


def test_no_steps():
    f = lambda x: xp.sum(ad.scan(lambda c, u: (c * xp.sqrt(x), u), x, np.zeros((0, 2)))[0])
    assert_same(interpreted(ad.grad(f), X), np.ones(3))
    assert interpreted(lambda x: ad.scan(lambda c, u: (c, c), x, length=0)[1], X).shape == (0, 3)
    assert_same(ad.fori_loop(3, 1, lambda _, v: v + 1, X), X)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_nan_in_the_other_branch_reaches_no_derivative(order, either_plan):
    points = np.array([-1.0, 0.0, 4.0])
    root = {1: 1 / 4, 2: -1 / 32, 3: 3 / 256}[order]
    expected = np.array([order == 1, order == 1, root])
    closure = lambda x: ad.cond(x > 0, lambda: xp.sqrt(x), lambda: x)
    operand = lambda x: ad.cond(x > 0, xp.sqrt, lambda v: v, x)
    for f in (closure, operand):
        assert_same(np.array([interpreted(nested(ad.grad, f, order), x) for x in points]), expected)
        summed = lambda g: ad.grad(lambda v: xp.sum(g(v)))
        assert_same(interpreted(nested(summed, ad.vmap(f), order), points), expected)


def test_nan_in_another_row_does_not_reach_a_shared_parameter(either_plan):
    loss = lambda w: xp.sum(ad.vmap(lambda x: ad.cond(x > 0, lambda: xp.sqrt(w * x), lambda: w))(np.array([-1.0, 4.0])))
    assert interpreted(ad.grad(loss), 1.0) == 2.0


def test_masks_pass_cond_and_checkpoint():
    ahead = lambda x: ad.cond(x > 0, lambda y: y, lambda _: x, xp.sqrt(x))
    around = lambda x: xp.where(x > 0, ad.checkpoint(xp.sqrt)(x), x)
    for f in (ahead, around):
        assert interpreted(lambda x, f=f: ad.vjp(f, x)[1](1.0), -1.0) == (1.0,)


def test_reverse_mode_through_while_names_the_remedies():
    with pytest.raises(ValueError, match=r"ad\.scan.*ad\.custom_root"):
        ad.vjp(lambda x: until(ad, x), X)[1](1.0)


def test_a_while_that_no_derivative_enters_is_no_obstacle(either_plan):
    def f(x):
        (y, fixed), _ = ad.scan(lambda c, _: ((c[0] * x, c[1] + 1), None), (x, 0.0), length=1)
        return y * ad.while_loop(lambda v: v < x, lambda v: 2 * v, fixed)

    assert interpreted(lambda x: ad.vjp(f, x)[1](1.0), 3.0) == (24.0,)


@pytest.mark.full_xla
def test_checkpoint_computes_again():
    def count(wrap):
        f = lambda x: (lambda y, back: (y, back(y)))(*ad.vjp(wrap(lambda v: xp.sin(xp.exp(v @ v) @ v)), x))
        run = jaxpr_as_fun(ad.make_program(f)(np.eye(8)).to_jaxpr())
        return jax.jit(run).lower(np.eye(8)).compile().as_text().count("exponential(")

    assert (count(lambda f: f), count(ad.checkpoint)) == (1, 2)


@pytest.mark.parametrize(
    ("function", "axis"),
    [
        (lambda x: ad.fori_loop(0, 2, lambda _, c: xp.sin(c) * x, np.ones((3, 3))), 0),
        (lambda x: ad.scan(lambda c, _: (c * x, c), x, length=2)[1], 1),
        (lambda x: ad.scan(lambda c, row: (c, row * 2), None, x)[1], 0),
        (ad.vmap(lambda x: until(ad, x)), 0),
        (ad.vmap(lambda x: branch_in_loop(ad, x)), 0),
        (lambda x: ad.scan(lambda c, row: (c + row, c), X, x)[1], MIXED),
        (lambda x: ad.fori_loop(0, 2, lambda _, c: c.T, x), MIXED),
        (lambda x: ad.while_loop(lambda c: xp.sum(c) < 1, lambda c: c + 1, x), MIXED),
        (lambda x: ad.cond(x[0, 0] > 0, xp.sin, xp.cos, x), MIXED),
    ],
)
def test_rows_are_followed_through_bodies(function, axis):
    assert ad.make_program(function, "primitive")(ROWS)._ir.fold([0], follow_axis) == [axis]


def test_a_recomputed_gradient_inside_jax():
    key = jax.random.key(0)
    layer = ad.checkpoint(lambda x: xp.sum(xp.sin(x)) + 0 * ad.from_jax(jax.random.normal)(key))
    gradient = lambda x: ad.vjp(layer, x)[1](1.0)[0]
    assert_same(jax.jacrev(gradient)(X), np.diag(-np.sin(X)))
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("rows",))
    sharded = jax.shard_map(gradient, mesh=mesh, in_specs=PartitionSpec("rows"), out_specs=PartitionSpec("rows"))
    assert_same(jax.jit(sharded)(jnp.asarray(X)), np.cos(X))


def test_inside_shard_map():
    def f(x):
        total, _ = ad.scan(lambda c, u: (c + u, None), 0.0, x)
        steps = ad.while_loop(lambda n: n < total, lambda n: n + 1, 0.0)
        return xp.reshape(ad.cond(total > 0, lambda: 1.0, lambda: total) + steps, (1,))

    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("rows",))
    sharded = jax.shard_map(ad.jit(f), mesh=mesh, in_specs=PartitionSpec("rows"), out_specs=PartitionSpec("rows"))
    assert_same(jax.jit(sharded)(jnp.asarray(X)), np.array([2.0]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ad.cond(X > 0, xp.sin, xp.cos, X), TypeError, "must be a scalar"),
        (lambda: ad.cond(True, xp.sin, xp.sum, X), TypeError, r"return f64\[3\] and f64\[\]"),
        (lambda: ad.cond(True, lambda: (1.0,), lambda: 1.0), TypeError, "must agree in structure"),
        (lambda: ad.cond(True, 1.0, 2.0), TypeError, "expected a function"),
        (lambda: ad.switch(0.5, [xp.sin], X), TypeError, "must be an integer"),
        (lambda: ad.switch(0, [], X), ValueError, "at least one"),
        (lambda: ad.scan(lambda c, x: c, 0.0, X), TypeError, "must return a pair"),
        (lambda: ad.scan(lambda c, x: (c + X, x), 0.0, X), TypeError, r"carry f64\[\] and returns f64\[3\]"),
        (lambda: ad.scan(lambda c, x: (c + x, x), np.float32(0), X), TypeError, "must agree"),
        (lambda: ad.scan(lambda c, x: (c, x), 0.0, X, length=2), ValueError, "2 for length, 3 for xs"),
        (lambda: ad.scan(lambda c, x: (c, x), 0.0), ValueError, "pass xs or length"),
        (lambda: ad.scan(lambda c, x: (c, x), 0.0, 1.0), ValueError, "no axis"),
        (lambda: ad.while_loop(lambda v: v < 1, xp.exp, X), TypeError, "one boolean scalar"),
        (lambda: ad.fori_loop(0, 2.5, lambda _, v: v, X), TypeError, "must be integers"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
