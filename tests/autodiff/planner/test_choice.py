import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff import planner
from autodiff.planner.choice import Planner
from tests.support.printed import assert_prints, staged


def network(x, w):
    return xp.sum(xp.sin(xp.sin(x @ w) @ w.T @ w))


def test_a_second_derivative_from_start_to_end():
    expected = """
        { lambda ; a:f64[]. let
            b:f64[] = sin a
            c:f64[] = neg b
            d:f64[] = mul 1.0:f64[] 1.0:f64[]
            e:f64[] = mul c d
          in (e,) }"""
    assert_prints(planner.plan(staged(ad.grad(ad.grad(xp.sin)), ())), expected)


@pytest.mark.parametrize(
    ("transform", "size", "forward"),
    [(ad.grad, 50, [False]), (ad.jacfwd, 50, [False]), (ad.laplacian, 2, [True, True])],
)
def test_the_cheaper_mode_wins(transform, size, forward):
    choosing = Planner(staged(transform(network), (size,), (size, 16)))
    choosing.run()
    plan = choosing.plans[choosing.program, False]
    assert [decision.forward for _, decision in plan.decisions] == forward
    assert min(plan.rivals.values()) > plan.work.total
