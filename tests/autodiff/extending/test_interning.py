"""Interning lies below the rules and the planner, and must set off neither."""

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff import planner
from autodiff.derivatives.custom import CustomRule
from prims.ir.graph import copy_equation, interning

X = np.array([0.5, -1.0])
PLACES = {
    "alone": lambda f: f,
    "mapped": ad.vmap,
    "in a loop": lambda f: lambda x: ad.scan(lambda x, _: (f(x), None), x, length=2)[0],
    "in a request": lambda f: ad.grad(lambda x: xp.sum(f(x) ** 2)),
}


def with_backward_rule(backward):
    f = ad.custom_vjp(lambda x: xp.sin(x))
    f.defvjp(lambda x: (xp.sin(x), x), lambda x, g: (backward(g * xp.cos(x)),))
    return f


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("change", [xp.negative, xp.tanh], ids=["linear", "not linear"])
def test_interning_calls_no_rule_and_plans_nothing(change, place, monkeypatch):
    called = []
    f = with_backward_rule(lambda g: called.append("rule") or change(g))
    program = ad.make_program(PLACES[place](f), "traced")(X)._ir
    called.clear()
    monkeypatch.setattr(planner, "plan", lambda *args, plan=planner.plan: called.append("plan") or plan(*args))
    with interning():
        first, second = (program.fold(program.inputs, copy_equation) for _ in range(2))
    assert not called
    # Until the rule is known to be linear, two calls stay two.
    assert first != second
    (rule,) = {rule for node in program.walk() if isinstance(rule := node.params.get("rule"), CustomRule)}
    rule.examine()
    assert "plan" in called
    assert rule.distinct == (change is xp.tanh)
