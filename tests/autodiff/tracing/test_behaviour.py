"""Values, precision and caching."""

import gc
import subprocess
import sys
import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.ir.graph import Node

X = np.array([0.5, -1.0, 2.0])


def test_numpy_and_jax_operands_never_detach():
    f = lambda x: (X @ x) + np.sum(np.sin(x) * jnp.ones(3)) + (jnp.asarray(X) * x).sum() + np.float64(2) * x[0]
    np.testing.assert_allclose(ad.grad(f)(X), 2 * X + np.cos(X) + [2, 0, 0])


def test_known_values_steer_python():
    def newton(a):
        x = a
        while abs(x * x - a) > 1e-12:
            x = (x + a / x) / 2
        return x * float(ad.stop_gradient(a)) if ad.grad(xp.sin)(a) < 0 else x

    assert ad.grad(newton)(4.0) == pytest.approx(1)
    assert ad.grad(newton)(0.25) == pytest.approx(1)


@pytest.mark.parametrize(
    "other", [2, 2.5, True, np.float16(2), np.int8(2), np.ones(3, np.float32), np.ones(3, np.uint8)], ids=repr
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32, bool, jnp.bfloat16])
def test_promotion_is_that_of_jax(dtype, other):
    x = np.ones(3, dtype)
    for f in (lambda x, y: x * y, lambda x, y: x / y, lambda x, y: (y * 2.0) * x):
        ours = ad.make_program(f, "traced")(x, other)._ir.outputs[0].dtype
        assert ours == jax.eval_shape(f, x, other).dtype


def test_narrowing_warns_once_and_integers_must_fit():
    script = """
import warnings, numpy as np, autodiff as ad
warnings.simplefilter("always")
for _ in range(2):
    assert ad.numpy.sin(np.ones(2)).dtype == np.float32
try:
    ad.numpy.asarray(np.array([2**40]))
except OverflowError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stderr.count("float64 is narrowed") == 1
    assert "does not fit int32" in done.stdout
    assert "jax_enable_x64" in done.stdout


def test_the_precision_switch_is_part_of_the_cache_key():
    f = ad.jit(lambda x: x + xp.ones(3))
    x = jnp.ones(3, np.float32)
    for _ in range(3):
        with jax.enable_x64(False):
            assert f(x).dtype == np.float32
        assert f(x).dtype == np.float64


def test_jit_traces_once_per_signature():
    traced = []
    f = ad.jit(lambda x, n: traced.append(1) or x**n, static_argnums=1)
    for x, n in [(X, 2), (jnp.asarray(X), 2), (jnp.asarray(X), 2), (2 * X, 2), (X, 3), (X[:2], 2), (X, 2.0)]:
        np.testing.assert_allclose(f(x, n), x**n)
    ad.grad(lambda x: f(x, 2).sum())(X)
    assert len(traced) == 4


def test_other_transforms_reuse_code_by_structure(compilations):
    for step in range(5):
        w = X + step
        np.testing.assert_allclose(ad.grad(lambda x, w=w: xp.sum(xp.cos(x * w)) * 0.125)(X), -0.125 * w * np.sin(X * w))
    assert len(compilations) == 1
    for rate in (0.3, 0.4, 0.5, 0.6):
        assert ad.grad(lambda x, rate=rate: xp.exp(rate * x) + 7)(0.0) == pytest.approx(rate)
    assert len(compilations) == 3


def test_an_array_is_read_when_it_is_used():
    w = np.ones(3)

    def f(x):
        first = xp.sum(x * w)
        w[:] = 5
        return first + xp.sum(x * w)

    np.testing.assert_array_equal(ad.grad(f)(X), [6, 6, 6])


def test_caches_keep_no_arrays_alive():
    w = jnp.arange(3.0) + 1
    alive = weakref.ref(w)
    ad.grad(lambda x, w=w: xp.sum(xp.sin(x) * w))(X)
    del w
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("style", ["eager", "jit", "variables"])
def test_training_leaves_no_nodes_behind(style):
    loss = lambda w: xp.sum(ad.grad(lambda x: xp.sum(xp.tanh(w * x)))(X) ** 2)
    gradient = ad.jit(ad.grad(loss)) if style == "jit" else ad.grad(loss)

    def nodes_after(steps):
        w = jnp.asarray(X)
        for _ in range(steps):
            if style == "variables":
                w = ad.variable(w)
            w = w - 0.01 * (ad.gradients(loss(w), w) if style == "variables" else gradient(w))
        del w
        gc.collect()
        return sum(type(item) is Node for item in gc.get_objects())

    assert nodes_after(3) >= nodes_after(40)


def test_eight_threads_trace_and_call_at_once():
    shared, start, results = ad.jit(ad.grad(ad.grad(xp.sin))), threading.Barrier(8), {}

    def work(k):
        start.wait()
        with ad.options(planner=bool(k % 2)):
            own = ad.grad(ad.grad(lambda x: x ** (k + 2)))
            results[k] = [(float(own(2.0)), float(shared(float(k)))) for _ in range(5)]

    threads = [threading.Thread(target=work, args=(k,)) for k in range(8)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    for k in range(8):
        np.testing.assert_allclose(results[k], [((k + 2) * (k + 1) * 2**k, -np.sin(k))] * 5)


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupted_trace_leaves_the_next_call_sound(interruption):
    pending = [interruption]

    def f(x):
        if pending:
            raise pending.pop()
        return xp.sin(x)

    g = ad.jit(ad.vmap(ad.grad(ad.grad(f))))
    with pytest.raises(interruption):
        g(X)
    assert isinstance(xp.sin(X), jax.Array)
    np.testing.assert_allclose(g(X), -np.sin(X))


@pytest.mark.parametrize("planner", [True, False])
def test_a_long_chain_needs_no_deep_recursion(planner, sweeping):
    # A step is three equations deep, so even the sample is deeper than Python's stack.
    steps = 1500 if sweeping else 400

    def chain(x):
        for _ in range(steps):
            x = x + 0.001 * xp.sin(x)
        return x

    x, slope, curvature = 0.4, 1.0, 0.0
    for _ in range(steps):
        growth = 1 + 0.001 * np.cos(x)
        x, slope, curvature = x + 0.001 * np.sin(x), slope * growth, curvature * growth - 0.001 * np.sin(x) * slope**2
    with ad.options(planner=planner):
        assert ad.make_program(ad.grad(ad.grad(chain)))(0.4).interpret(0.4) == pytest.approx(curvature, rel=1e-10)
