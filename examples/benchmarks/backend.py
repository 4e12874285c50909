"""Measure the back end on its own: threads, merged products and reductions, call overhead, memory at scale."""

import argparse
import statistics
import time
from functools import partial

import jax
import numpy as np
from compare import peak_bytes
from workloads import WORKLOADS, layers, plate, poisson, uniform

import autodiff as ad
import autodiff.numpy as xp


def medians(functions, rounds=15, calls=1):
    """Seconds per call of each function, after one call that is not counted. They take turns."""
    samples = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, seconds in zip(functions, samples):
            start = time.perf_counter()
            for _ in range(calls):
                result = function()
            jax.block_until_ready(result)
            seconds.append((time.perf_counter() - start) / calls)
    return [statistics.median(seconds[1:]) for seconds in samples]


def peak_memory():
    return f"{peak_bytes() / 1e9:.2f} GB"


def with_options(f, *args, **options):
    with ad.options(**options):
        return f(*args)


def threads():
    for name in ("poisson_2d", "plate", "forces"):
        load = WORKLOADS[name]()
        step, args = ad.jit(load.step(ad)), jax.device_put(load.args)
        alone, inside = medians([partial(f, *args) for f in (step, jax.jit(step))])
        print(f"{name}: {alone * 1e3:.1f} ms, and {inside / alone:.2f} times that under jax.jit")


def products():
    for count in (1, 8, 32):
        load = poisson(2, count)
        step, args = ad.jit(load.step(ad)), jax.device_put((layers(2, 1024, 1024, 1024, 1), load.args[1]))
        apart, merged = medians([partial(with_options, step, *args, layout=choice) for choice in (False, True)])
        print(f"a Poisson step on {count} points, with layers of 1,024: {apart / merged:.2f} times as fast with layout")


def reductions():
    forms = {
        "sum, sum of squares, max": lambda x: (xp.sum(x, -1), xp.sum(x * x, -1), xp.max(x, -1)),
        "max, then sum of exponentials": lambda x: xp.sum(xp.exp(x - xp.max(x, -1, keepdims=True)), -1),
        "mean, then variance": lambda x: (xp.mean(x, -1), xp.var(x, -1)),
        "mean of scaled sums": lambda x: xp.mean(3 * xp.sum(x, -1)),
    }

    print("speed-up over separate reductions: by default (and when forced)")
    for name, f in forms.items():
        cells = []
        for length in (4, 8, 16, 32, 64, 512):
            x, compiled = jax.device_put(uniform(2**21 // length, length)), ad.jit(f)
            calls = [partial(with_options, compiled, x, fuse_reductions=choice) for choice in (False, None, True)]
            separate, default, forced = medians(calls)
            cells.append(f"{length}: {separate / default:.2f} ({separate / forced:.2f})")
        print(f"  {name:30}", "  ".join(cells))


def overhead():
    x = jax.device_put(uniform(3))
    for name, args in {"one array": x, "ten arrays": [x] * 10}.items():
        f = lambda tree: jax.tree.leaves(tree)[0] * 2 + 1
        ours, theirs = medians([partial(jit(f), args) for jit in (ad.jit, jax.jit)], calls=2000)
        print(f"a cached call on {name}: {ours * 1e6:.1f} µs, {ours / theirs:.2f} times that of jax.jit")


def points():
    for count in (250_000, 500_000, 1_000_000):
        load = plate(count)
        (seconds,) = medians([partial(ad.jit(load.step(ad)), *jax.device_put(load.args))], rounds=1)
        print(f"a plate step on {count:,} points: {seconds:.2f} s, and the process has peaked at {peak_memory()}")


def hessian():
    def energy(r):
        squared = xp.sum((r[:, None] - r[None]) ** 2, -1) + xp.eye(len(r))
        return xp.sum(squared**-6 - squared**-3)

    positions = np.indices((10, 10, 10), np.float32).reshape(3, -1).T + 0.1 * uniform(1000, 3)
    start = time.perf_counter()
    jax.block_until_ready(ad.jit(ad.hessian(energy))(positions))
    print(f"the Hessian of 1,000 particles: {time.perf_counter() - start:.1f} s, at a peak of {peak_memory()}")


if __name__ == "__main__":
    measurements = {f.__name__: f for f in (threads, products, reductions, overhead, points, hessian)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=measurements)
    measurements[parser.parse_args().measurement]()
