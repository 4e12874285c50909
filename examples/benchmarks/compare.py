"""Time the workloads on autodiff, on JAX, and on PyTorch where that is installed.

Each contender has a process of its own, so that its peak memory is its own, and they take turns, so that noise hits
all alike. Every result is checked against that of the first contender.
"""

import argparse
import importlib.util
import multiprocessing
import os
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from types import SimpleNamespace

import jax
import numpy as np
from workloads import WORKLOADS

ROUNDS, CALLS = 7, 3
# With these, glibc keeps freed memory, so that a large scratch buffer is not mapped again on every call.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000", "MALLOC_ARENA_MAX": "1"}


def on_pytorch(load):
    import torch
    from torch import func

    engine = SimpleNamespace(
        **{name: getattr(func, name) for name in ("grad", "hessian", "jvp", "vmap")},
        numpy=torch,
        value_and_grad=lambda f: lambda *args: func.grad_and_value(f)(*args)[::-1],
        add_at=lambda x, index, values: x.index_add(0, torch.as_tensor(index), values),
    )
    return partial(load.step(engine), *jax.tree.map(torch.as_tensor, load.args))


@cache
def prepared(workload, contender):
    load = WORKLOADS[workload]()
    if contender == "pytorch":
        return on_pytorch(load)
    jax.config.update("jax_default_matmul_precision", "highest")
    engine = importlib.import_module(os.environ["ENGINE"]) if contender == "autodiff" else jax
    step = engine.jit(load.rewrites.get(contender) or load.step(engine))
    args = jax.device_put(load.args)
    return lambda: jax.block_until_ready(step(*args))


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def timed(workload, contender, calls):
    """In the contender's process: the seconds of each call, the result, and the peak memory so far in bytes."""
    step, seconds = prepared(workload, contender), []
    for _ in range(calls):
        start = time.perf_counter()
        result = step()
        seconds.append(time.perf_counter() - start)
    return (
        seconds,
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result)]).astype(np.float64),
        peak_bytes(),
    )


def measure(workload):
    load = WORKLOADS[workload]()
    others = ["jax, same code", *["pytorch"] * bool(importlib.util.find_spec("torch"))] * load.nests_elsewhere
    rows = {name: SimpleNamespace(calls=[]) for name in (*load.rewrites, *others, "autodiff")}
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in rows}
        reference = None
        for name, row in rows.items():
            (row.first,), result, _ = workers[name].submit(timed, workload, name, 1).result()
            reference = result if reference is None else reference
            if not np.linalg.norm(result - reference) < 2e-3 * np.linalg.norm(reference):
                sys.exit(f"{workload}: {name} disagrees with the first contender")
        for _ in range(ROUNDS):
            for name, row in rows.items():
                # One round is enough for a contender that takes seconds per step.
                if sum(row.calls) < 5:
                    seconds, _, row.peak = workers[name].submit(timed, workload, name, CALLS).result()
                    row.calls += seconds
                    row.step = statistics.median(row.calls)
    return rows


def draw(speedups, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.bar_label(axes.barh(list(speedups), list(speedups.values())), fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="speed-up of a step over the fastest other contender")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WORKLOADS))
    parser.add_argument("--tuned-allocator", action="store_true", help="have glibc keep freed memory, for everyone")
    parser.add_argument("--engine", choices=("autodiff", "autodiff.jax"), default="autodiff", help="ours")
    parser.add_argument("--chart", metavar="FILE", help="save a bar chart of the speed-ups")
    options = parser.parse_args()
    if unknown := set(options.names) - WORKLOADS.keys():
        parser.error(f"there is no workload {min(unknown)}")
    os.environ.update(KEEP_FREED_MEMORY if options.tuned_allocator else {}, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    os.environ["ENGINE"] = options.engine
    speedups = {}
    for workload in options.names or WORKLOADS:
        rows = measure(workload)
        speedups[workload] = min(row.step for name, row in rows.items() if name != "autodiff") / rows["autodiff"].step
        print(f"{workload}: {speedups[workload]:.2f}× the fastest other contender")
        for name, row in rows.items():
            print(
                f"  {name:15} step {row.step * 1e3:8.1f} ms   first call {row.first:6.2f} s",
                f"  peak {row.peak / 1e6:6.0f} MB",
                flush=True,
            )
    if options.chart:
        draw(speedups, options.chart)
