import argparse
import itertools
import sys
import time
from collections import Counter

import jax

from tests.fuzzing.judging import FAILED, REFUSED
from tests.fuzzing.programs import KINDS, kind_of
from tests.fuzzing.reference import AGREED, UNJUDGED
from tests.fuzzing.workers import judge_all

VERDICTS = (AGREED, UNJUDGED, REFUSED, FAILED)
PROGRESS_EVERY = 100


def parse():
    parser = argparse.ArgumentParser("python -m tests.fuzzing", description="Compare random programs across stages.")
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first program's seed; the others count up from it")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, help="skip the seeds of other kinds")
    parser.add_argument("--workers", type=int, default=1, help="processes that judge programs side by side")
    parser.add_argument("--xla", type=float, default=0.12, help="the share on XLA, beside the kinds that always are")
    parser.add_argument("--jax", type=float, default=0.02, help="the share that also run under JAX's own transforms")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no program after this long")
    parser.add_argument("--patience", type=float, default=120, help="a program is a hang after this many seconds")
    options = parser.parse_args()
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    return options


def print_summary(outcomes):
    row = lambda name, *cells: print(f"{name:10}", *[f"{cell:>10}" for cell in cells])
    row("kind", "programs", *VERDICTS, "on XLA", "on JAX", "CPU s each")
    groups = {kind: [outcome for outcome in outcomes if kind_of(outcome.seed) == kind] for kind in KINDS}
    for name, group in (groups | {"all": outcomes}).items():
        if group:
            verdicts = Counter(outcome.verdict for outcome in group)
            on_xla, on_jax, seconds = map(sum, zip(*[(o.on_xla, o.on_jax, o.seconds) for o in group]))
            row(name, len(group), *[verdicts[v] for v in VERDICTS], on_xla, on_jax, f"{seconds / len(group):.2f}")
    for kind, group in groups.items():
        for symptom in sorted({outcome.symptom for outcome in group} - {""}):
            print(f"{kind}, {symptom}: seeds", *sorted(outcome.seed for outcome in group if outcome.symptom == symptom))


def main():
    options, start, outcomes = parse(), time.monotonic(), []
    jax.config.update("jax_enable_x64", True)
    elapsed = lambda: time.monotonic() - start
    seeds = (seed for seed in itertools.count(options.seed) if kind_of(seed) in options.kinds)
    seeds = itertools.takewhile(lambda _: elapsed() < options.seconds, itertools.islice(seeds, options.programs))
    failures = 0
    for outcome in judge_all(seeds, options.workers, options.patience, (options.xla, options.jax)):
        outcomes.append(outcome)
        if outcome.verdict == FAILED:
            failures += 1
            print(f"FAILED seed {outcome.seed} ({kind_of(outcome.seed)}), {outcome.details}")
            again = f"--seed {outcome.seed} --programs 1 --xla {options.xla} --jax {options.jax}"
            print(f"Again: python -m tests.fuzzing {again}\n", flush=True)
        if len(outcomes) % PROGRESS_EVERY == 0:
            print(f"{len(outcomes):,} of {options.programs:,}, {failures} failed, {elapsed():,.0f} s", flush=True)
    print(f"Seeds from {options.seed}, in {elapsed():,.0f} s")
    print_summary(outcomes)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
