import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff.planner.budget import Budget
from prims.ir.effort import spend
from prims.ir.options import LimitError
from tests.support.printed import assert_prints, staged

TRACED, PLAN = staged(ad.grad(xp.sin), ()), staged(xp.cos, ())


def endless():
    for _ in range(1000):
        spend(100)
    raise AssertionError("the budget never ran out")


def refused():
    raise LimitError("too large")


def test_a_quick_plan_never_starts_the_plain_expansion():
    budget = Budget(TRACED)
    assert (budget.run(lambda: PLAN), budget.plain) == (PLAN, None)


@pytest.mark.parametrize("plan", [endless, refused])
def test_the_plain_expansion_stands_in(plan):
    expected = """
        { lambda ; a:f64[]. let
            b:f64[] = cos a
            c:f64[] = mul b 1.0:f64[]
          in (c,) }"""
    assert_prints(Budget(TRACED).run(plan), expected)


@pytest.mark.parametrize("rival", [endless, refused])
def test_a_rival_that_fails_leaves_the_plan_at_hand(rival):
    budget = Budget(TRACED)

    def plan():
        with budget.for_a_rival():
            rival()
        return PLAN

    assert budget.run(plan) is PLAN


def test_the_limit_is_reported_if_nothing_can_stand_in():
    doubling = lambda x: ad.while_loop(lambda y: y < 9, lambda y: 2 * y, x)
    with pytest.raises(LimitError, match="too large"):
        Budget(staged(ad.grad(doubling), ())).run(refused)


@pytest.mark.parametrize("count", [38, 100])
def test_a_costly_first_plan_leaves_room_for_the_better_one(count):
    def energy(r):
        squared = xp.sum((r[:, None] - r[None]) ** 2, -1) + xp.eye(count)
        return xp.sum(squared**-6 - squared**-3)

    text = ad.explain(ad.hessian(energy))(np.ones((count, 3)))
    assert "reverse" in text and "local tangents" in text
