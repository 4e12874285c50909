"""Each example checks its own result, so a zero exit status is the test."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.full_xla
ROOT = Path(__file__).parents[2]
# Most examples train a network. `make test` runs these, and `make fuzz` all.
SAMPLE = ("poisson", "stack_double_grad")
EXAMPLES = [
    pytest.param(path, id=path.stem, marks=() if path.stem in SAMPLE else pytest.mark.sweep)
    for path in sorted((ROOT / "examples").glob("*.py"))
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_short_form_meets_its_target(example, tmp_path):
    run = subprocess.run(
        [sys.executable, example, "--quick"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout, "an example prints its result"
