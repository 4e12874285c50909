"""A seeded run of the generator, and proof that it would notice a fault."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
from autodiff import planner
from prims.ir.options import current_options
from prims.ir.program import Program
from prims.passes import layout, products, short_sums, tile_choice
from prims.primitives import elementwise
from tests.fuzzing import operators
from tests.fuzzing.judging import FAILED, PASSES, judge
from tests.fuzzing.programs import draw, kind_of
from tests.fuzzing.reference import AGREED, ALL_OFF, UNJUDGED, Disagreement, Reference, run_plainly
from tests.fuzzing.source import Source
from tests.fuzzing.workers import judge_all

SAMPLE = {"nested": 80, "complex": 6, "rows": 2, "narrow": 8, "masked": 10, "scaled": 10, "tensors": 10, "imported": 4}
SAMPLE |= {"roots": 1, "jacobians": 1, "large": 3, "structured": 6}


def seeds(kind, count):
    return itertools.islice((seed for seed in itertools.count() if kind_of(seed) == kind), count)


@pytest.fixture
def passes_at_any_size(monkeypatch):
    """They would pass over most programs as small as these."""
    least = {
        layout: {"_LEAST_SIDE": 1, "_LEAST_PRODUCT": 1},
        short_sums: {"_LEAST_SLAB": 1, "_LEAST_ROWS": 8},
        products: {"_LEAST_ENTRIES": 1, "_LEAST_RATIO": 0},
        tile_choice: {"_WORK_PER_LAUNCH": 1, "_LEAST_SHARE": 1},
    }
    for module, sizes in least.items():
        for name, size in sizes.items():
            monkeypatch.setattr(module, name, size)


@pytest.mark.full_xla
@pytest.mark.parametrize("kind", SAMPLE)
def test_random_programs_agree(kind, sweeping, request, monkeypatch):
    # On a busy machine only a runaway is surely slow.
    monkeypatch.setattr("tests.fuzzing.planning_time.LEAST_SECONDS", 0.5)
    count = SAMPLE[kind]
    if kind == "nested":
        request.getfixturevalue("passes_at_any_size")
        count = count if sweeping else count // 2
    outcomes = [judge(seed, xla_share=0.06, jax_share=0.06) for seed in seeds(kind, count)]
    failures = [f"seed {outcome.seed}, {outcome.details}" for outcome in outcomes if outcome.verdict == FAILED]
    assert not failures, "\n".join(failures)
    assert sum(outcome.verdict == UNJUDGED for outcome in outcomes) <= 0.1 * len(outcomes)
    if kind == "nested":
        assert any(outcome.on_xla for outcome in outcomes) and any(outcome.on_jax for outcome in outcomes)


@pytest.mark.parametrize("name", PASSES)
def test_each_pass_acts_on_some_program(name, passes_at_any_size):
    def text(source, **options):
        with ad.options(**ALL_OFF | options, memory_budget=source.budgets[-3]):
            return str(ad.make_program(source.on_engine())(*source.arguments.values()))

    assert any(text(source) != text(source, **{name: True}) for source in map(draw, seeds("rows", 20)))


def test_every_operator_can_be_drawn(some):
    assert not [name for name in some(operators.BY_NAME, 30) if not operators.uses(name)]


@pytest.mark.parametrize(
    ("wrong", "symptom"),
    [(elementwise.neg, "wrong number"), (lambda y: elementwise.div(y, elementwise.sub(y, y)), "not finite")],
)
def test_a_faulty_pass_is_reported(wrong, symptom, monkeypatch):
    faulty = lambda program, target: Program(program.inputs, map(wrong, program.outputs))
    monkeypatch.setattr("autodiff.runtime.stages.optimize", faulty)
    failed = [outcome for outcome in map(judge, seeds("nested", 5)) if outcome.symptom == symptom]
    assert len(failed) >= 3
    assert all("the interpreter with" in outcome.details and "def program(" in outcome.details for outcome in failed)


def test_a_planner_that_never_ends_is_stopped(monkeypatch):
    def endless(*args, plan=planner.plan):
        while current_options().planner:
            pass
        return plan(*args)

    monkeypatch.setattr(planner, "plan", endless)
    monkeypatch.setattr("tests.fuzzing.planning_time.LEAST_SECONDS", 0.002)
    assert judge(next(seeds("scaled", 1))).symptom == "slow planning"


def test_a_hang_does_not_end_the_run():
    outcomes = list(judge_all(seeds("scaled", 2), workers=1, patience=0, shares=(0, 0)))
    assert [outcome.symptom for outcome in outcomes] == ["hang", "hang"]


def reference_of(*lines, x, **fields):
    source = Source(["def program(x):", *[f"    {line}" for line in lines]], {"x": x}, precision=x.dtype.type, **fields)
    return Reference(source, run_plainly(source))


@pytest.mark.parametrize("found", [np.zeros(1), np.zeros((), np.float32)])
def test_other_shapes_and_types_are_no_match(found):
    with pytest.raises(Disagreement, match="other types"):
        reference_of("return x", x=np.zeros(())).verdict([found])


def test_a_nan_of_the_plain_expansion_is_no_excuse_for_another():
    reference = reference_of("return xp.log(x)", x=np.array([-1.0, 1]))
    assert reference.verdict([np.array([np.nan, 0])]) == AGREED
    with pytest.raises(Disagreement, match="not finite"):
        reference.verdict([np.array([np.nan, np.nan])])


def test_missing_data_is_judged_by_its_stand_in():
    reference = reference_of("return 0 * x", x=np.array([np.nan]), stand_ins={"x": np.ones(1)})
    with pytest.raises(Disagreement, match="not finite"):
        reference.verdict([np.array([np.nan])])


def test_the_allowance_follows_the_conditioning():
    x = np.float32([0.5])
    assert reference_of("v0 = x + 1000  #", "return v0 - 1000", x=x).verdict([x + 2e-4]) == AGREED
    with pytest.raises(Disagreement, match="wrong number"):
        reference_of("v0 = x + 1  #", "return v0 - 1", x=x).verdict([x + 2e-4])


def test_a_running_sum_in_a_narrow_type_is_too_coarse():
    reference = reference_of("return xp.mean(x)", x=np.ones(300, jnp.bfloat16))
    with pytest.raises(Disagreement, match="wrong number"):
        reference.verdict([np.asarray(256 / 300, jnp.bfloat16)])
