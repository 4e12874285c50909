"""Faults planted in derivatives that are written in NumPy or JAX. Each case passes once its fault is taken out."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from autodiff.testing import CannotJudgeError, GradientError, check_derivative
from tests.support.records import uniform

X, A, AT = np.array([0.3, -1.1, 0.7]), uniform(3, 3), np.array([0, 2, 0, 0])
SIZES = np.logspace(-4, 4, 500)

# name: (function, derivative, point). Each is checked as it stands, and with the derivative 1.0001 times too large.
SCALES = {
    "ordinary": (np.sin, np.cos, 0.7),
    "tiny output": (lambda x: 1e-250 * np.sin(x), lambda x: 1e-250 * np.cos(x), 0.7),
    "huge output": (np.exp, np.exp, 700.0),
    "tiny input": (np.log, lambda x: 1 / x, 1e-100),
    "tiny input on an ordinary scale": (np.exp, np.exp, 1e-20),
    "huge input": (np.sqrt, lambda x: 0.5 / np.sqrt(x), 1e100),
    "offset input": (np.sin, np.cos, 1e10),
    "offset output": (lambda x: 1e8 + np.sin(x), np.cos, 0.7),
    "offset removed": (lambda x: 0.3 * ((1e6 + np.sin(x)) - 1e6) + x, lambda x: 0.3 * np.cos(x) + 1, 0.7),
    "fast": (lambda x: np.sin(1e6 * x), lambda x: 1e6 * np.cos(1e6 * x), 0.7),
    "steep at zero": (lambda x: np.tanh(1e12 * x), lambda x: 1e12 / np.cosh(1e12 * x) ** 2, 0.0),
    "near a kink": (lambda x: abs(x - 1), lambda x: np.sign(x - 1), 1 + 1e-8),
    "near an edge that raises": (math.acos, lambda x: -1 / math.sqrt((1 - x) * (1 + x)), 1 - 1e-7),
    "rounded to float32": (lambda x: np.exp(np.float32(x)), lambda x: np.exp(np.float32(x)), 0.7),
    "in JAX": (jnp.tanh, jax.grad(jnp.tanh), jnp.float32(0.7)),
}


@pytest.mark.parametrize("name", SCALES)
def test_a_factor_of_1_0001_is_caught_at_any_scale(name):
    f, derivative, x = SCALES[name]
    check_derivative(f, derivative, (x,))
    with pytest.raises(GradientError, match="order 1 is wrong"):
        check_derivative(f, lambda x: 1.0001 * derivative(x), (x,))


def scatter(cotangent, times=1):
    return np.bincount(AT, cotangent, 3) * np.bincount(AT, minlength=3) ** (times - 1)


def overwritten(cotangent):
    gradient = np.zeros(3)
    gradient[AT] += cotangent
    return gradient


def one_entry(values, at, factor):
    return np.where(np.arange(len(values)) == at, factor, 1) * values


# name: (function, args, form, right, wrong)
FAULTS = {
    "sign": (np.cos, (X,), "elementwise", lambda x: -np.sin(x), np.sin),
    "NaN": (np.exp, (X,), "elementwise", np.exp, lambda x: one_entry(np.exp(x), 1, np.nan)),
    "infinity where it is flat": (np.floor, (X,), "elementwise", lambda x: 0.0, lambda x: np.inf),
    "slope where it is flat": (lambda x: np.maximum(x, 0), (-1.0,), "jacobian", lambda x: 0.0, lambda x: 1.0),
    "lost at a tiny point": (lambda x: 1 + x, (1e-25,), "jacobian", lambda x: 1.0, lambda x: 0.0),
    "factor at a tiny point": (lambda x: x**3, (1e-14,), "jacobian", lambda x: 3 * x * x, lambda x: 6 * x * x),
    "lost in a narrow feature": (lambda x: x * np.exp(-1e14 * x * x), (0.0,), "jacobian", lambda x: 1.0, lambda x: 0.0),
    "lost ripple": (
        lambda x: x + 1e-8 * np.sin(1e8 * x),
        (0.4,),
        "jacobian",
        lambda x: 1 + np.cos(1e8 * x),
        lambda x: 1.0,
    ),
    "transposed Jacobian": (lambda x: A @ x, (X,), "jacobian", lambda x: A, lambda x: A.T),
    "forgotten transpose": (lambda x: A @ x, (X,), "vjp", lambda _, g: A.T @ g, lambda _, g: A @ g),
    "wrong axis": (
        lambda a: a.sum(0),
        (A,),
        "vjp",
        lambda _, g: np.tile(g, (3, 1)),
        lambda _, g: np.tile(g, (3, 1)).T,
    ),
    "wrong shape": (lambda x: x.sum(), (X,), "vjp", lambda _, g: np.full(3, g), lambda _, g: g),
    "duplicates counted twice": (lambda x: x[AT], (X,), "vjp", lambda _, g: scatter(g), lambda _, g: scatter(g, 2)),
    "duplicates overwritten": (lambda x: x[AT], (X,), "vjp", lambda _, g: scatter(g), lambda _, g: overwritten(g)),
    "ignored cotangent": (np.sin, (X,), "vjp", lambda x, g: g * np.cos(x[0]), lambda x, g: np.cos(x[0])),
    "clipped cotangent": (lambda x: x, (X,), "vjp", lambda _, g: g, lambda _, g: np.clip(g, -100, 100)),
    "swapped tangents": (
        lambda x, y: x * y,
        (X, X**2),
        "jvp",
        lambda p, t: t[0] * p[1] + p[0] * t[1],
        lambda p, t: t[0] * p[0] + p[1] * t[1],
    ),
    "one small entry of many": (
        lambda x: SIZES @ np.sin(x),
        (uniform(500, low=-1, high=1),),
        "jacobian",
        lambda x: SIZES * np.cos(x),
        lambda x: one_entry(SIZES * np.cos(x), 3, 1.01),
    ),
    "one small cotangent of many": (
        lambda x: SIZES**3 * np.sin(x),
        (uniform(500, low=-1, high=1),),
        "vjp",
        lambda x, g: SIZES**3 * np.cos(x[0]) * g,
        lambda x, g: one_entry(SIZES**3 * np.cos(x[0]) * g, 3, 1.001),
    ),
    "one small leaf, beside an integer": (
        lambda p, n: n * 1e5 * p["big"] ** 2 + 1e-5 * p["small"] ** 2,
        ({"big": 1.3, "small": 0.4}, 2),
        "jacobian",
        lambda p, n: {"big": n * 2e5 * p["big"], "small": 2e-5 * p["small"]},
        lambda p, n: {"big": n * 2e5 * p["big"], "small": 1e-5 * p["small"]},
    ),
    "lost second order": (np.exp, (X,), "elementwise", [np.exp] * 2, [np.exp, np.zeros_like]),
    "lost third order": (np.exp, (X,), "elementwise", [np.exp] * 3, [np.exp, np.exp, np.zeros_like]),
    "Hessian without its transpose": (
        lambda x: x @ A @ x,
        (X,),
        "jacobian",
        [lambda x: (A + A.T) @ x, lambda x: A + A.T],
        [lambda x: (A + A.T) @ x, lambda x: 2 * A],
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name):
    f, args, form, right, wrong = FAULTS[name]
    check_derivative(f, right, args, form=form)
    with pytest.raises(GradientError) as caught:
        check_derivative(f, wrong, args, form=form)
    assert caught.value.order == (len(wrong) if isinstance(wrong, list) else 1)


def test_a_drowned_fault_does_not_pass():
    with pytest.raises(CannotJudgeError):
        check_derivative(lambda x: 1e12 + np.sin(x), lambda x: 1.0001 * np.cos(x), (0.7,))


def test_a_lost_term_under_a_far_larger_one_does_not_pass():
    f = lambda a, b: 1e9 * a**2 + 1e-9 * b**2
    check_derivative(f, lambda a, b: (2e9 * a, 2e-9 * b), (1.3, 0.7))
    with pytest.raises(CannotJudgeError, match=r"args\[1\]"):
        check_derivative(f, lambda a, b: (2e9 * a, 0.0), (1.3, 0.7))


def test_a_fault_beside_a_jump_does_not_pass():
    check_derivative(lambda x: (x > 0) * (1 + x), lambda x: 1.0, (1e-4,))
    with pytest.raises(AssertionError):
        check_derivative(lambda x: (x > 0) * (1 + x), lambda x: 0.0, (1e-4,))


def test_a_function_may_change_its_argument():
    def double(x):
        x *= 2
        return x

    x = X.copy()
    check_derivative(double, lambda x: 2.0, (x,), form="elementwise")
    np.testing.assert_array_equal(x, X)


def test_jax_arrays_stay_jax_arrays_in_float64(float32):
    f = lambda x: x.at[0].multiply(x[1]) ** 2
    check_derivative(f, jax.jacobian(f), (jnp.asarray(X, np.float32),))


def test_bad_calls_name_the_remedy():
    with pytest.raises(ValueError, match="choose from jacobian"):
        check_derivative(np.sin, np.cos, (X,), form="gradient")
    with pytest.raises(ValueError, match="one order at a time"):
        check_derivative(np.sin, [np.cos, np.cos], (X,), form="jvp")
    with pytest.raises(TypeError, match="a function and its derivative"):
        check_derivative(np.sin, (X,), np.cos)
