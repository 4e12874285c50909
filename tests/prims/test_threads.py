import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.runtime import threads

pytestmark = pytest.mark.full_xla
rng = np.random.default_rng(0)
WEIGHTS, POINTS = [rng.normal(size=shape) / 4 for shape in [(2, 32), (32, 32), (32,)]], rng.normal(size=(4099, 2))


def step_on(engine):
    xp = engine.numpy

    def loss(weights, xs):
        # The scaled weights and the norm are computed before the threads start, and read again after they end.
        first, norm = xp.sin(weights[0]), xp.sqrt(xp.sum(weights[1] ** 2))
        u = lambda x: xp.tanh(xp.tanh(x @ first) @ weights[1] / norm) @ weights[2]
        residuals = engine.vmap(lambda x: xp.trace(engine.hessian(u)(x)))(xs)
        return xp.mean(residuals**2) + norm, residuals

    return engine.value_and_grad(loss, has_aux=True)


@pytest.fixture(scope="module")
def expected():
    return jax.jit(step_on(jax))(WEIGHTS, POINTS)


@pytest.fixture(scope="module")
def step():
    compiled = ad.jit(step_on(ad))

    def with_threads(*args):
        with ad.options(threads=3):
            return compiled(*args)

    return with_threads


def assert_same(got, expected, tolerance=1e-12):
    for a, b in zip(*map(jax.tree.leaves, (got, expected)), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max())


def counts(f, *args, **options):
    with ad.options(**options):
        return [node.params["count"] for node in ad.make_program(f)(*args)._ir.walk() if node.op.name == "parallel"]


def test_threads_are_used_as_far_as_the_work_pays_for_them():
    assert counts(step_on(ad), WEIGHTS, POINTS, threads=3) == [3]
    assert 3 <= counts(step_on(ad), WEIGHTS, POINTS, threads=1000)[0] <= 8
    assert not counts(step_on(ad), WEIGHTS, POINTS, threads=1)
    assert not counts(step_on(ad), WEIGHTS, POINTS[:64], threads=3)
    # XLA spreads one large operation well, and cutting it up would copy its operands.
    assert not counts(xp.matmul, np.ones((4096, 256)), np.ones((256, 256)), threads=3)
    assert not counts(lambda x: xp.sin(x) * xp.cos(x), np.ones(2**23), threads=3)


def test_each_share_is_launched_from_a_thread_of_its_own(step, expected, monkeypatch):
    launchers, launch = set(), threads._AtOnce._launch
    monkeypatch.setattr(threads._AtOnce, "_launch", lambda *a: (launchers.add(threading.get_ident()), launch(*a))[1])
    assert_same(step(WEIGHTS, POINTS), expected)
    assert len(launchers - {threading.get_ident()}) == 2


def test_callers_in_several_threads_get_the_same_bits(step):
    batches = [jnp.asarray(POINTS * scale) for scale in np.linspace(0.5, 1, 8)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda xs: step(WEIGHTS, xs), batches * 3))
    assert_same(together, [step(WEIGHTS, xs) for xs in batches] * 3, tolerance=0)


def test_inside_jax(step, expected):
    weights, points = jax.device_put((WEIGHTS, POINTS))
    step(weights, points)
    assert_same(jax.jit(step)(weights, points), expected)
    assert_same(jax.jit(lambda: step(weights, points))(), expected)


def test_a_failed_launch_is_raised_and_the_next_call_is_sound(step, expected, monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(threads._AtOnce, "_launch", lambda *_: 1 / 0)
        step(WEIGHTS, POINTS)
    assert_same(step(WEIGHTS, POINTS), expected)


def test_the_precision_of_the_calling_thread_holds_after_main_has_ended():
    program = """
import threading, jax, numpy as np, autodiff as ad, autodiff.numpy as xp
w, xs = np.linspace(0, 1, 64), np.linspace(0, 1, 40_000)
f = ad.grad(lambda w, xs: xp.sum(xp.sin(xp.sin(xs[:, None] * w))))

def train():
    with jax.enable_x64(True), ad.options(threads=2):
        assert "parallel" in str(ad.make_program(f)(w, xs))
        f(w, xs)
        begun.set()
        threading.main_thread().join()
        angles = xs[:, None] * w
        print(np.abs(np.asarray(f(w, xs)) / (xs @ (np.cos(np.sin(angles)) * np.cos(angles))) - 1).max())

begun = threading.Event()
threading.Thread(target=train).start()
begun.wait(60)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=True)
    assert float(result.stdout or "nan") < 1e-12, result.stderr


@pytest.mark.parametrize("count", [0, -1, 1.5])
def test_a_senseless_count_is_refused(count):
    with pytest.raises(ValueError, match="threads"), ad.options(threads=count):
        pass


def test_debug_nans_looks_only_at_the_results():
    def loss(xs, targets):
        errors = xp.tanh(xp.tanh(xs @ WEIGHTS[0]) @ WEIGHTS[1]) @ WEIGHTS[2] - targets[::-1]
        return xp.sum(xp.where(xp.isnan(targets[::-1]), 0, errors))

    xs, targets = np.tile(POINTS, (8, 1)), np.resize([1, np.nan], 8 * len(POINTS))
    assert counts(loss, xs, targets, threads=2)
    expected = np.nansum(np.tanh(np.tanh(xs @ WEIGHTS[0]) @ WEIGHTS[1]) @ WEIGHTS[2] - targets[::-1])
    with jax.debug_nans(True), ad.options(threads=2):
        np.testing.assert_allclose(ad.jit(loss)(xs, targets), expected, rtol=1e-12)
        with pytest.raises(FloatingPointError):
            ad.jit(loss)(xs * np.nan, targets)
