import argparse
import gc
import signal
import sys
import time

import jax

from tests.fuzzing.judging import Report, judge
from tests.fuzzing.operators import BY_NAME


def _give_up(*_):
    raise TimeoutError("the program took longer than --patience")


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzzing", description="Compare random programs across stages.")
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first program's seed; the others count up from it")
    parser.add_argument("--xla", type=float, default=0.02, help="the share of programs that also run on XLA")
    parser.add_argument("--jax", type=float, default=0.02, help="the share that also run under JAX's own transforms")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no program after this long")
    parser.add_argument("--patience", type=int, default=60, help="a program fails after this many seconds")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    # Programs are many small objects; frequent collections would take much of the time.
    gc.set_threshold(50_000, 20, 100)
    signal.signal(signal.SIGALRM, _give_up)
    report, start = Report(), time.monotonic()
    for seed in range(options.seed, options.seed + options.programs):
        if time.monotonic() - start > options.seconds:
            break
        known = len(report.failures)
        signal.alarm(options.patience)
        judge(seed, report, options.xla, options.jax)
        signal.alarm(0)
        for failure in report.failures[known:]:
            print(f"FAILED {failure}\nAgain: --seed {seed} --programs 1 --xla 1 --jax 1\n", flush=True)
        if seed % 500 == 499:
            jax.clear_caches()
    print(*report.unjudged, sep="\n")
    print(f"Seeds from {options.seed}, with shares of {options.xla:.0%} on XLA and {options.jax:.0%} on JAX")
    for name in dict.fromkeys(["programs", "agreed", "failed", *sorted(report.counts)]):
        print(f"{report.counts[name]:8,}  {name}")
    print(f"{len(report.operators):8,}  of {len(BY_NAME)} recorded operators used")
    print(f"{time.monotonic() - start:8,.0f}  seconds, {time.process_time():,.0f} of CPU")
    return bool(report.failures)


sys.exit(main())
