"""Time the workloads on autodiff, on JAX, and on PyTorch where that is installed.

Each contender has a process of its own, so that its peak memory is its own, and they take turns, so that noise hits
all alike. Every result is checked against that of the first contender.
"""

import argparse
import importlib.util
import math
import multiprocessing
import os
import resource
import signal
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from types import SimpleNamespace

import jax
import numpy as np
from catalogue import GROUPS, add_choice, chosen, load_workload

ROUNDS, CALLS = 7, 3
SAME_CODE, PLATFORMS = "jax, same code", os.environ.get("JAX_PLATFORMS", "")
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
def prepared(workload, points, contender):
    load = load_workload(workload, points)
    if contender == "pytorch":
        return on_pytorch(load)
    jax.config.update("jax_default_matmul_precision", "highest")
    engine = importlib.import_module(os.environ["ENGINE"]) if contender == "autodiff" else jax
    step = engine.jit(load.rewrites.get(contender) or load.step(engine))
    args = jax.device_put(load.args)
    return lambda: jax.block_until_ready(step(*args))


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def timed(workload, points, contender, calls):
    """In the contender's process: the seconds of each call, the result, and the peak memory so far in bytes."""
    step, seconds = prepared(workload, points, contender), []
    for _ in range(calls):
        start = time.perf_counter()
        result = step()
        seconds.append(time.perf_counter() - start)
    return (
        seconds,
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result)]).astype(np.float64),
        peak_bytes(),
    )


def contenders(workload):
    """Ours comes last. PyTorch has only the reference workloads, and only the CPU."""
    load = load_workload(workload)
    has_torch = workload in GROUPS["reference"] and importlib.util.find_spec("torch") and "cuda" not in PLATFORMS
    return [*load.rewrites, *[SAME_CODE, *["pytorch"] * bool(has_torch)] * load.nests_elsewhere, "autodiff"]


def first_calls(workers, task, deadline):
    """The seconds and the result of each first call. Under a deadline all compile at once, and the late are stopped."""
    if deadline is None:
        return {name: worker.submit(task, name, 1).result()[:2] for name, worker in workers.items()}
    started = {name: (worker.submit(os.getpid), worker.submit(task, name, 1)) for name, worker in workers.items()}
    finished = {}
    for name, (process, call) in started.items():
        try:
            finished[name] = call.result(max(deadline - time.monotonic(), 0))[:2]
        except TimeoutError:
            print(f"  {name} is left out: its first call ran out of time")
            os.kill(process.result(), signal.SIGKILL)
        except jax.errors.JaxRuntimeError as error:
            print(f"  {name} is left out: {str(error).splitlines()[0]}")
    return finished


def measure(workload, points, deadline):
    task, rows, reference = partial(timed, workload, points), {}, None
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in contenders(workload)}
        for name, ((first,), result) in first_calls(workers, task, deadline).items():
            rows[name] = SimpleNamespace(first=first, calls=[])
            reference = result if reference is None else reference
            if not np.linalg.norm(result - reference) < 2e-3 * np.linalg.norm(reference):
                sys.exit(f"{workload}: {name} disagrees with the first contender")
        for _ in range(ROUNDS):
            for name, row in rows.items():
                # One round is enough for a contender that takes seconds per step.
                if sum(row.calls) < 5:
                    seconds, _, row.peak = workers[name].submit(task, name, CALLS).result()
                    row.calls += seconds
                    row.step = statistics.median(row.calls)
    return rows


def speedup(rows):
    others = [row.step for name, row in rows.items() if name != "autodiff"]
    return min(others) / rows["autodiff"].step if others and "autodiff" in rows else math.nan


def cell(row):
    if row is None:
        return "–"
    decimals = (row.step < 0.1) + (row.step < 0.01)
    return f"{row.step * 1e3:.{decimals}f} / {row.first:.1f} / {row.peak / 1e6:.0f}"


def table_line(workload, rows):
    rewrites = [name for name in rows if name not in ("autodiff", SAME_CODE, "pytorch")]
    best = min(rewrites, key=lambda name: rows[name].step, default=None)
    ours, same, rewritten, torch = (cell(rows.get(name)) for name in ("autodiff", SAME_CODE, best, "pytorch"))
    rewritten += f" ({best})" if best else ""
    return f"| {workload} | {ours} | {same} | {rewritten} | {torch} | **{speedup(rows):.1f}** |"


def draw(speedups, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7, 1 + len(speedups) / 4), layout="constrained")
    axes.bar_label(axes.barh(list(speedups), list(speedups.values())), fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="speed-up of a step over the fastest other contender")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_choice(parser)
    parser.add_argument("--tuned-allocator", action="store_true", help="have glibc keep freed memory, for everyone")
    parser.add_argument("--engine", choices=("autodiff", "autodiff.jax"), default="autodiff", help="ours")
    parser.add_argument("--chart", metavar="FILE", help="save a bar chart of the speed-ups")
    parser.add_argument("--minutes", type=float, help="compile the contenders at once, and leave out what is late")
    options = parser.parse_args()
    os.environ.update(KEEP_FREED_MEMORY if options.tuned_allocator else {}, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    os.environ["ENGINE"] = options.engine
    end, measured = options.minutes and time.monotonic() + 60 * options.minutes, {}
    for workload in chosen(parser, options.names):
        if end and time.monotonic() > end:
            print(f"{workload} is left out: the time is up")
            continue
        print(workload, flush=True)
        # No workload may use up the time of all those after it.
        deadline = end and min(end, time.monotonic() + 60 * options.minutes / 5)
        rows = measured[workload] = measure(workload, options.points, deadline)
        for name, row in rows.items():
            print(f"  {name:22} {cell(row)}")
        print(f"  {speedup(rows):.2f}× the fastest other contender", flush=True)
    print(f"\nOn {jax.devices()[0].device_kind}, with jax {jax.__version__} and products at full precision.")
    print("A cell is the median step in ms / the first call in s / the process's peak memory on the host in MB.\n")
    print("| Workload | autodiff | JAX, same code | JAX, best rewrite | PyTorch | Speed-up |\n" + "|---" * 6 + "|")
    print(*[table_line(workload, rows) for workload, rows in measured.items()], sep="\n")
    if options.chart:
        draw({workload: speedup(rows) for workload, rows in measured.items()}, options.chart)
