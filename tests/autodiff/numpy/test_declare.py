import pytest

from autodiff.derivatives import rule
from autodiff.numpy import declare


@pytest.fixture(autouse=True)
def rules_of_its_own(monkeypatch):
    monkeypatch.setattr(rule, "RULES", {})


def test_a_derivative_that_vmap_would_drop_is_refused():
    with pytest.raises(TypeError, match="doubled has a derivative, so it needs `axes` or `batch`"):
        declare.named("doubled", lambda x: 2 * x, declare.General(lambda _, tangents: 2 * tangents[0]))
    assert not rule.RULES


def test_an_operator_without_a_derivative_needs_no_axis_rule():
    assert rule.rule_of(declare.named("positive", lambda x: x > 0, rule.NONE)) is rule.NONE
