import gc
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.jax
from prims.runtime import workspace
from tests.support.comparing import assert_same

rng = np.random.default_rng(0)
W, X = jnp.asarray(rng.normal(size=(16, 16)) / 4), jnp.asarray(rng.normal(size=(32, 16)))


@pytest.fixture(autouse=True)
def small_values_are_kept(monkeypatch):
    monkeypatch.setattr(workspace, "_LEAST_PEAK", 0)
    monkeypatch.setattr(workspace, "_LEAST_VALUE", X.nbytes)
    monkeypatch.setattr(workspace, "_idle", type(workspace._idle)())


def step_on(engine):
    xp = engine.numpy
    return engine.grad(lambda w, x: xp.sum(xp.sin(xp.sin(xp.sin(x @ w) @ w) @ w)))


def addresses():
    return [{x.unsafe_buffer_pointer() for x in own.buffers} for own in workspace._idle.values()]


@pytest.mark.parametrize("engine", [ad, autodiff.jax])
def test_calls_share_their_buffers_and_not_their_results(engine):
    step = engine.jit(step_on(engine))
    results = [step(W, X)]
    (before,) = addresses()
    results += [step(W, X * 2), step(W, X * 3)]
    assert before and addresses() == [before]
    assert_same(results, [step_on(jax)(W, X * k) for k in (1, 2, 3)])


@pytest.mark.parametrize("device", [None, jax.devices()[0]])
def test_a_step_is_compiled_once(device, caplog):
    step, w, x = ad.jit(step_on(ad)), *jax.device_put((W, X), device)
    w = step(w, x)
    with jax.log_compiles():
        w = step(step(w, x), x)
    assert not caplog.records and w.committed == (device is not None)


def test_calls_from_several_threads():
    step, xs = ad.jit(step_on(ad)), [X * k for k in range(24)]
    step(W, X)
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(lambda x: step(W, x), xs)), [step_on(jax)(W, x) for x in xs])


def test_no_tracer_is_kept():
    step = ad.jit(step_on(ad))
    step(W, X)
    assert_same([jax.jit(lambda: step(W, X))(), step(W, X)], [step_on(jax)(W, X)] * 2)


def test_an_error_stays_with_its_call():
    def refuse(x):
        raise ValueError("bad batch")

    step = ad.jit(step_on(ad))
    step(W, X)
    with pytest.raises(Exception, match="bad batch"):
        slow = lambda x: jax.lax.fori_loop(0, 10_000, lambda _, x: jnp.sin(x), x)
        step(W, jax.jit(lambda x: jax.pure_callback(refuse, x, slow(x)))(X)).block_until_ready()
    assert_same(step(W, X), step_on(jax)(W, X))


def test_memory_is_bounded_and_freed_with_the_code(monkeypatch):
    monkeypatch.setattr(workspace, "MOST_BYTES", X.nbytes)
    steps = [ad.jit(step_on(ad)) for _ in range(2)]
    assert_same(steps[0](W, X), steps[1](W, X))
    assert len(addresses()) == 1
    del steps
    gc.collect()
    assert not addresses()


def test_a_larger_donation_is_not_given_up():
    step = autodiff.jax.jit(lambda w, x, big: (step_on(autodiff.jax)(w, x), big + 1), donate_argnums=2)
    step(W, X, jnp.ones(100 * X.size))
    assert not addresses()
