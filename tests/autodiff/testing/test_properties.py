import subprocess
import sys

import numpy as np
import pytest
from hypothesis import strategies as st

import autodiff.numpy as xp
from autodiff.testing import CannotJudgeError, GradientError, gradient_test, strategies


@gradient_test(strategies.arrays((4,)), strategies.indices(4), max_examples=3)
def test_pytest_collects_a_decorated_function(x, at):
    return xp.sin(x[at]) * xp.sum(x)


def test_a_failure_shrinks_and_can_be_repeated():
    wrong_below_zero = lambda x: np.where(x < 0, 1, 2) * x
    test = gradient_test(strategies.arrays(), derivative=wrong_below_zero, form="elementwise")(np.square)
    with pytest.raises(GradientError) as first:
        test()
    report, line = str(first.value).split("\nTo reproduce: ")
    assert line.startswith("square.check(np.array(-")
    with pytest.raises(GradientError) as second:
        eval(line, {"np": np, "square": test})
    assert str(second.value) == report


def test_a_test_that_judges_nothing_fails():
    with pytest.raises(CannotJudgeError, match="only 0 of"):
        gradient_test(st.just(0.0))(xp.abs)()


def test_misuse_is_refused_at_once():
    with pytest.raises(TypeError, match="one strategy per argument"):
        gradient_test(xp.sin)
    with pytest.raises(TypeError, match="orders"):
        gradient_test(strategies.arrays(), orders=3)


def test_hypothesis_is_optional():
    script = """
import sys
import autodiff as ad
assert "hypothesis" not in sys.modules and "autodiff.testing" not in sys.modules
sys.modules["hypothesis"] = None
ad.testing.check_grads(ad.numpy.sin, (1.0,), order=2)
try:
    ad.testing.strategies
except ModuleNotFoundError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "autodiff-prims[testing]" in done.stdout
