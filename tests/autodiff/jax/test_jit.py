"""Our `jit` is JAX's, and shows the planner the whole step."""

import gc
import operator
import os
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autodiff as ad
import autodiff.jax as aj
import autodiff.numpy as xp
from prims.runtime import threads
from tests.support.comparing import assert_same

rng = np.random.default_rng(0)
WEIGHTS = [rng.normal(size=shape) / 3 for shape in [(4, 32), (32, 32), (32,)]]
POINTS = rng.normal(size=(2000, 4))
OPTIMISER = optax.adam(0.1)


def network(np_, weights, x):
    return np_.tanh(np_.tanh(x @ weights[0]) @ weights[1]) @ weights[2]


def loss(E, weights, points):
    laplacian = lambda x: E.numpy.trace(E.hessian(lambda y: network(E.numpy, weights, y))(x))
    return E.numpy.mean(E.vmap(laplacian)(points) ** 2)


def training_step(E):
    def step(weights, state, points, power, *, scale):
        value, grads = E.value_and_grad(lambda weights: scale * loss(E, weights, points) ** power)(weights)
        updates, state = OPTIMISER.update(grads, state)
        return optax.apply_updates(weights, updates), state, value

    return E.jit(step, static_argnames="power", donate_argnums=0)


def test_a_whole_step_is_shared_among_threads_and_takes_its_donations(monkeypatch):
    launched, launch = [], threads._AtOnce.__call__
    monkeypatch.setattr(threads._AtOnce, "__call__", lambda *args: launched.append(1) or launch(*args))
    ours, state = training_step(aj), OPTIMISER.init(WEIGHTS)
    for calls in (1, 2):
        weights = list(map(jnp.array, WEIGHTS))
        with ad.options(threads=2):
            got = ours(weights, state, POINTS, 1, scale=2.0)
        assert len(launched) == calls and all(x.is_deleted() for x in weights)
    assert_same(got, training_step(jax)(WEIGHTS, state, POINTS, 1, scale=2.0), 1e-9)


def test_each_signature_finds_its_own_step(monkeypatch):
    launched, launch = [], threads._AtOnce.__call__
    monkeypatch.setattr(threads._AtOnce, "__call__", lambda *args: launched.append(1) or launch(*args))

    def step(E):
        return E.jit(lambda x, power: E.grad(lambda w: loss(E, w, x))(WEIGHTS)[0] ** power, static_argnums=1)

    ours, theirs = step(aj), step(jax)
    for x, power, count, launches in [
        (POINTS, 1, 2, 1),
        (POINTS, 2, 2, 1),
        (POINTS[:3], 2, 2, 0),
        (POINTS, 2, 1, 0),
    ] * 2:
        launched.clear()
        with ad.options(threads=count):
            assert_same(ours(x, power), theirs(x, power), 1e-9)
        assert len(launched) == launches


def test_a_laplacian_costs_what_it_does_in_our_own_operators():
    def flops(E):
        with ad.options(tiling=False):
            return E.jit(E.grad(lambda *args: loss(E, *args))).lower(WEIGHTS, POINTS).compile().cost_analysis()["flops"]

    assert flops(aj) < 1.1 * flops(ad)


def test_without_a_derivative_it_is_jaxs():
    f = lambda x, n: jax.nn.relu(x).sum() * n
    texts = [E.jit(f, static_argnums=1).lower(POINTS, 3).as_text() for E in (jax, aj)]
    assert texts[0] == texts[1]


@pytest.mark.parametrize("transform", [lambda f: f, aj.grad], ids=["plain", "derivative"])
def test_traces_once_and_lets_the_function_go(transform):
    traces = []
    f = transform(lambda x: traces.append(x) or x * x)
    assert aj.jit(f)(2.0) == aj.jit(f)(2.0) == 4 and len(traces) == 1
    alive = weakref.ref(f)
    del f
    traces.clear()
    gc.collect()
    assert alive() is None


def test_is_a_decorator_a_method_and_can_be_pickled():
    class Model:
        @aj.jit(static_argnums=0)
        def slope(self, x):
            """Of the cube."""
            return aj.grad(lambda y: y**3)(x)

    assert Model().slope(2.0) == 12 and Model.slope.__doc__ == "Of the cube."
    assert Model.slope.eval_shape(Model(), 2.0).shape == ()
    assert pickle.loads(pickle.dumps(aj.jit(operator.pow, static_argnums=1)))(2.0, 3) == 8


def test_a_derivative_is_exported_for_any_batch():
    laplacian = aj.laplacian(lambda x: network(jnp, WEIGHTS, x))
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), "float64")
    exported = jax.export.export(aj.jit(jax.vmap(laplacian)))(batch)
    expected = jax.jit(jax.vmap(lambda x: jnp.trace(jax.hessian(network, 2)(jnp, WEIGHTS, x))))(POINTS)
    for rows in (1, 200):
        assert_same(exported.call(POINTS[:rows]), expected[:rows])


def test_our_own_jit_lowers():
    lowered = ad.jit(lambda x, n: ad.grad(lambda y: xp.sum(y**n))(x), static_argnums=1).lower(POINTS, 3)
    assert_same(lowered.compile()(POINTS), 3 * POINTS**2)
    assert jax.jit(jax.vmap(ad.jit(xp.sum))).lower(POINTS).out_info.shape == (2000,)


def test_shardings_and_shard_map_on_two_devices():
    script = Path(__file__).with_name("on_two_devices.py")
    ran = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, env=os.environ | {"JAX_PLATFORMS": "cpu"}
    )
    assert ran.stdout == "agrees\n", ran.stderr


def test_a_first_order_step_spends_nothing_on_masks():
    def loss(weights, images, labels):
        pooled = jax.lax.reduce_window(
            jax.nn.relu(images @ weights[0] + weights[2]), -jnp.inf, jax.lax.max, *[(1, 2, 1)] * 2, "VALID"
        )
        return jnp.take_along_axis(pooled.sum(1) @ weights[1], labels, 1).sum()

    arguments = WEIGHTS, POINTS[:24].reshape(4, 6, 4), np.arange(4)[:, None]
    program = ad.make_program(ad.grad(ad.from_jax(loss)), "primitive")(*arguments)
    assert "reduce_max" not in str(program) and "abs" not in str(program)
    assert_same(program.interpret(*arguments), jax.jit(jax.grad(loss))(*arguments))
