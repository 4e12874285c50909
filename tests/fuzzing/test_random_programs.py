"""A seeded run of the generator, and proof that it would notice a fault."""

import numpy as np
import pytest

from prims.ir.program import Program
from prims.primitives import elementwise
from tests.fuzzing import judging, operators
from tests.fuzzing.judging import PASSES, Report, judge


def run(seeds, **shares):
    report = Report()
    for seed in seeds:
        judge(seed, report, **shares)
    return report


def test_random_programs_agree():
    report = run(range(250), xla_share=0.04, jax_share=0.04)
    assert not report.failures, "\n".join(report.failures)
    assert report.counts["agreed"] > 0.9 * report.counts["programs"]
    assert report.counts["run on XLA"] and report.counts["run on JAX"]
    assert all(report.counts[f"optimized by {name} alone, and changed"] for name in PASSES)


def test_every_operator_can_be_drawn():
    assert not [name for name in operators.BY_NAME if not operators.uses(name)]


@pytest.mark.parametrize("wrong", [elementwise.neg, lambda y: elementwise.div(y, elementwise.sub(y, y))])
def test_a_faulty_pass_is_reported(wrong, monkeypatch):
    monkeypatch.setattr(judging, "optimize", lambda program, _: Program(program.inputs, map(wrong, program.outputs)))
    report = run(range(8))
    assert report.counts["failed"] >= 5
    assert all("optimized with" in failure and "def program(" in failure for failure in report.failures)


def test_other_shapes_and_types_are_no_match():
    assert judging.distance([np.zeros(1)], [np.zeros(())]) == np.inf
    assert judging.distance([np.zeros(1, np.float32)], [np.zeros(1)]) == np.inf
