"""Print the verdict on each of the named functions, or on all, and count the verdicts."""

import argparse
import sys
from collections import Counter

import jax

from tests.sweep.catalogue import FUNCTIONS
from tests.sweep.judging import verdict

parser = argparse.ArgumentParser("python -m tests.sweep", description=__doc__)
parser.add_argument("names", nargs="*", default=FUNCTIONS)
parser.add_argument("--complex", action="store_true", help="call them on complex arguments")
options = parser.parse_args()
jax.config.update("jax_enable_x64", True)
counts = Counter()
for name in options.names:
    try:
        found, details = verdict(name, on_complex=options.complex), ""
    except Exception as error:
        found, details = "FAILS", f" {error!r}"
    counts[found] += 1
    print(f"jax.{name} {found}{details}", flush=True)
print(f"\nJAX {jax.__version__}", *[f"{count:5} {found}" for found, count in counts.most_common()], sep="\n")
sys.exit("FAILS" in counts)
