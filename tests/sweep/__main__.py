"""Print the verdict on each of the named functions, or on all, and count the verdicts."""

import sys
from collections import Counter

import jax

from tests.sweep.catalogue import FUNCTIONS
from tests.sweep.judging import verdict

jax.config.update("jax_enable_x64", True)
counts = Counter()
for name in sys.argv[1:] or FUNCTIONS:
    try:
        found, details = verdict(name), ""
    except Exception as error:
        found, details = "FAILS", f" {error!r}"
    counts[found] += 1
    print(f"jax.{name} {found}{details}", flush=True)
print(f"\nJAX {jax.__version__}", *[f"{count:5} {found}" for found, count in counts.most_common()], sep="\n")
sys.exit("FAILS" in counts)
