"""Correct derivatives pass, however badly a fixed step would fare. Where no step can tell, the checker says so."""

import jax
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff.testing import CannotJudgeError, ResolutionWarning, check_grads
from tests.support.records import uniform

X = np.array([0.3, -1.1, 0.7])
SINGLE = uniform(3, 3).astype(np.float32)


def network(parameters, x):
    return xp.sum(xp.tanh(x @ parameters["w"] + parameters["b"]) ** 2)


AWKWARD = {
    "fast oscillation": (lambda x: xp.sin(300 * x), (0.7,), 3),
    "very fast oscillation": (lambda x: xp.sin(1e7 * x), (0.7,), 2),
    "whole periods in every power of two": (lambda x: xp.sin(2 * np.pi * 1024 * x), (0.3,), 2),
    "chirp": (lambda x: xp.sin(1 / x), (1e-3,), 2),
    "small ripple on a slope": (lambda x: x + 1e-6 * xp.sin(1e6 * x), (0.4,), 2),
    "large offset": (lambda x: 1e8 + xp.sin(x), (X,), 2),
    "huge offset on a line": (lambda x: 1e15 + 3 * x, (0.7,), 2),
    "large offset in the input": (xp.sin, (1e9 + 0.3,), 2),
    "large offset inside": (lambda x: xp.sin(x + 1e7), (0.3,), 2),
    "offset added and removed": (lambda x: (xp.sin(x) + 1e8) - 1e8 + x * x, (0.3,), 2),
    "sixth order": (lambda x: xp.tanh(xp.sin(x)), (0.4,), 6),
    "tiny output": (lambda x: 1e-200 * xp.exp(x), (X,), 2),
    "huge output": (xp.exp, (600.0,), 2),
    "tiny input": (xp.log, (1e-40,), 3),
    "tiny input on an ordinary scale": (xp.exp, (1e-30,), 2),
    "huge input": (xp.sqrt, (1e60,), 3),
    "slow function": (lambda x: xp.exp(x / 1e9), (0.5,), 2),
    "steep at zero": (lambda x: xp.tanh(1e15 * x), (0.0,), 3),
    "narrow bump": (lambda x: xp.exp(-((1e5 * (x - 1)) ** 2)), (1 + 1e-5,), 2),
    "near the domain's edge": (lambda x: xp.sqrt(1 - x), (1 - 1e-9,), 2),
    "near a pole": (xp.tan, (np.pi / 2 - 1e-6,), 2),
    "near a kink": (lambda x: abs(x - 1) * xp.exp(x), (1 + 1e-7,), 2),
    "near a jump": (lambda x: xp.floor(x) + x * x, (2 - 1e-6,), 2),
    "flat side of a kink": (xp.relu, (np.array([-1e-9, -1.0, 1e-9]),), 2),
    "smooth once at the point": (lambda x: x * abs(x), (0.0,), 1),
    "stationary point": (xp.cos, (np.array([0.0, np.pi, 1e-13]),), 3),
    "derivatives that run out": (lambda x: x**3, (np.array([0.0, 2.0]),), 5),
    "constant in disguise": (lambda x: xp.sin(x) ** 2 + xp.cos(x) ** 2, (X,), 3),
    "probabilities that sum to one": (lambda x: xp.sum(xp.softmax(x)), (X,), 2),
    "cancellation": (lambda x: (1 - xp.cos(x)) / x**2, (0.05,), 2),
    "unused argument": (lambda x, y: xp.exp(x), (0.5, X), 2),
    "entries of every size": (lambda x: xp.sum(xp.log(x)), (np.logspace(-12, 12, 7),), 2),
    "leaves of unlike size": (lambda a, b: 1e4 * xp.sin(a) + 1e-4 * xp.sin(b), (0.3, 0.8), 3),
    "outputs of unlike size": (lambda x: (1e30 * xp.sin(x), 1e-30 * xp.cos(x)), (X,), 2),
    "tail": (lambda x: xp.exp(-x * x), (15.0,), 3),
    "float32 argument": (lambda x: xp.sum(xp.tanh(x)), (X.astype(np.float32),), 3),
    "float32 closure": (lambda x: xp.tanh(SINGLE @ x), (jax.numpy.asarray(X, np.float32),), 2),
    "float32 inside": (lambda x: xp.sin(x.astype(np.float32)), (X,), 2),
    "integer leaves": (lambda x, at, n: (x[at] ** n, xp.argmax(x)), (X, np.array([0, 0, 2]), 3), 2),
    "empty and 0-D": (lambda x, y: (x * y, xp.sum(x) + y**2), (np.zeros((0, 2)), np.array(1.5)), 2),
    "python branch": (lambda x: x**3 if x > 0 else -x, (1e-3,), 2),
    "NaN in a discarded branch": (lambda x: xp.where(x > 0, xp.sqrt(x), x * x), (X,), 2),
    "network": (network, ({"w": uniform(8, 12) / 4, "b": np.zeros(12)}, uniform(3, 8, seed=1)), 2),
    "gradient inside": (ad.grad(lambda x: xp.sum(xp.sin(x) * x[::-1])), (X,), 2),
    "ill-conditioned solve": (lambda a: xp.linalg.solve(a, X[:2]), (np.array([[1, 1], [1, 1 + 1e-5]]),), 2),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_a_correct_function_passes(name, some):
    check_grads(*AWKWARD[name], modes=some(["forward", "reverse", "mixed"]))


UNJUDGEABLE = {
    "abs at zero": (xp.abs, (0.0,), "order 1.*kink"),
    "relu at zero, among others": (lambda x: xp.sum(xp.relu(x)), (np.array([1.0, 0.0]),), r"kink(?s:.*)args\[0\]\[1\]"),
    "slight kink": (lambda x: xp.exp(x) + 1e-5 * abs(x - 1), (1.0,), "kink"),
    "tie": (xp.max, (np.array([2.0, 2.0]),), "kink"),
    "kink in the first derivative": (lambda x: x * abs(x), (0.0,), "order 2.*kink"),
    "python kink": (lambda x: x if x >= 1 else 2 - x, (1.0,), "kink"),
    "jump": (xp.floor, (1.0,), "jump"),
    "sign at zero": (xp.sign, (0.0,), "jump"),
    "edge": (xp.sqrt, (0.0,), "edge"),
    "outside": (xp.log, (-1.0,), "not finite"),
    "offset": (lambda x: 1e20 + xp.sin(x), (0.3,), "drowns"),
    "offset removed again": (lambda x: (1e15 + xp.sin(x)) - 1e15, (0.3,), "drowns"),
    "drowned leaf": (lambda a, b: 1e12 * xp.sin(a) + 1e-12 * xp.sin(b), (0.3, 0.8), r"drowns(?s:.*)args\[1\]"),
    "saturated": (xp.tanh, (30.0,), "drowns"),
}


@pytest.mark.parametrize("name", UNJUDGEABLE)
def test_what_cannot_be_judged_does_not_pass(name):
    f, args, reason = UNJUDGEABLE[name]
    with pytest.raises(CannotJudgeError, match=reason):
        check_grads(f, args)


def test_a_negligible_drowned_entry_passes_with_a_warning():
    with pytest.warns(ResolutionWarning, match=r"args\[0\]\[1\]"):
        check_grads(xp.tanh, (np.array([0.5, 30.0]),), 1)
