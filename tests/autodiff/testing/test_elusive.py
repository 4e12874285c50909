"""Faults that a plain difference misses, and right derivatives that it would blame."""

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff.testing import CannotJudgeError, GradientError, check_derivative, check_grads


def with_slope(f, slope):
    planted = ad.custom_jvp(lambda x: f(x))
    planted.defjvp(lambda x, dx: (planted(*x), slope(*x) * dx[0]))
    return planted


def only_reverse(f, slope):
    planted = ad.custom_vjp(lambda x: f(x))
    planted.defvjp(lambda x: (f(x), x), lambda x, g: (slope(x) * (xp.relu(g) - xp.relu(-g)),))
    return planted


LEAVES, WEIGHTS = [np.array([1.3, 1.1, 1.7])] * 3, np.array([1, 1e-8, 1])
# One direction for each leaf, as with many leaves under the default.
FEW = 4


def total(leaves):
    return sum((WEIGHTS * x * x).sum() for x in leaves)


# name: (function, args, form, the derivative given a factor for each entry of a leaf)
SMALL = {
    "gradient": (total, (LEAVES,), "jacobian", lambda c: lambda xs: [2 * c * WEIGHTS * x for x in xs]),
    "forward mode": (
        total,
        (LEAVES,),
        "jvp",
        lambda c: lambda xs, vs: sum((2 * c * WEIGHTS * x * v).sum() for x, v in zip(xs[0], vs[0])),
    ),
    "small in one output only": (
        lambda xs: (total(xs), np.sum(xs)),
        (LEAVES,),
        "vjp",
        lambda c: lambda xs, g: [2 * c * WEIGHTS * x * g[0] + g[1] for x in xs[0]],
    ),
    "small output": (
        lambda t: [WEIGHTS * np.sin(t * x) for x in LEAVES],
        (0.7,),
        "vjp",
        lambda c: lambda t, gs: sum((c * WEIGHTS * x * np.cos(t[0] * x) * g).sum() for x, g in zip(LEAVES, gs)),
    ),
    "tiny coordinate": (
        lambda xs: np.exp(xs).sum(),
        ([np.array([1, 1e-20, 2])] * 3,),
        "jacobian",
        lambda c: lambda xs: [c * np.exp(x) for x in xs],
    ),
}


@pytest.mark.parametrize("name", SMALL)
def test_a_small_entry_is_not_lost_among_large_ones(name):
    f, args, form, derivative = SMALL[name]
    check_derivative(f, derivative(1), args, form=form, probes=FEW)
    for factor in (-1, 0, 1.01):
        with pytest.raises(GradientError):
            check_derivative(f, derivative(np.array([1, factor, 1])), args, form=form, probes=FEW)


def test_a_flipped_sign_among_many_leaves():
    square = with_slope(xp.square, lambda x: xp.where(x < 1e-3, -2, 2) * x)
    with pytest.raises(GradientError):
        check_grads(lambda leaves: sum(xp.sum(square(x)) for x in leaves), ([np.array([1, 1e-4, 2])] * 17,))


def test_forward_mode_finds_a_small_entry_of_a_large_array():
    small = np.arange(2000) == 777
    square = with_slope(xp.square, lambda x: np.where(small, -2, 2) * x)
    f = lambda x: xp.sum(np.where(small, 1e-6, 1) * square(x))
    with pytest.raises(GradientError):
        check_grads(f, (np.full(2000, 1.5),), 1, modes="forward", probes=FEW)


def patched(formula, series, at, width=0.0):
    def function(x):
        near = abs(x - at) <= width if width else x == at
        return xp.where(near, series(x - at), formula(xp.where(near, 1.0, x - at)))

    return function


def sinc(at, series, width=0.0, define=with_slope):
    """sin(d) / d = 1 - d² / 6 + …, where d = x - at."""
    slope = patched(lambda d: (xp.cos(d) - xp.sin(d) / d) / d, series, at, width)
    return define(lambda x: xp.sinc((x - at) / np.pi), slope)


# name: (function, point, the lowest order that is wrong)
PATCHED = {
    "flat at zero": (lambda: sinc(0.0, lambda _: 0.0), 0.0, 2),
    "flat elsewhere, in reverse mode": (lambda: sinc(1.0, lambda _: 0.0, define=only_reverse), 1.0, 2),
    "flat below a threshold": (lambda: sinc(0.0, lambda _: 0.0, 1e-4), 0.0, 2),
    "flat below a tiny threshold": (lambda: sinc(0.0, lambda _: 0.0, 1e-8), 0.0, 2),
    "wrong value": (lambda: with_slope(xp.sin, lambda x: xp.where(x == 1, 0.5, xp.cos(x))), 1.0, 1),
    "no rule": (lambda: patched(lambda d: (xp.exp(d) - 1) / d, lambda _: 1.0, 2.0), 2.0, 1),
    "sign of a slope that is zero": (lambda: with_slope(xp.cos, xp.sin), 0.0, 2),
    "the same in reverse mode": (lambda: only_reverse(xp.cos, xp.sin), 0.0, 2),
    "short series": (lambda: with_slope(xp.exp, lambda x: 1 + x), 0.0, 3),
    "stopped square": (lambda: lambda x: ad.stop_gradient(x * x), 0.0, 2),
}


@pytest.mark.parametrize("name", PATCHED)
def test_a_rule_that_is_right_only_at_the_point_is_caught(name):
    make, point, order = PATCHED[name]
    with pytest.raises(GradientError) as caught:
        check_grads(make(), (point,), order, laws=False)
    assert caught.value.order == order


def test_a_patch_that_is_right_passes():
    check_grads(sinc(1.0, lambda d: -d / 3), (1.0,), 3, modes="forward", laws=False)


def test_a_mixed_partial_is_held_to_the_function():
    f = lambda x: x[0] * x[1]
    chain = lambda sign: [lambda x: sign * x[::-1], lambda x: sign * np.eye(2)[::-1]]
    check_derivative(f, chain(1), (np.zeros(2),))
    with pytest.raises(GradientError, match="order 2 is wrong"):
        check_derivative(f, chain(-1), (np.zeros(2),))


def test_a_numpy_derivative_that_is_wrong_at_one_point_is_caught():
    with pytest.raises(GradientError):
        check_derivative(np.sin, lambda x: 0.5 if x == 1 else np.cos(x), (1.0,))


def test_a_function_that_is_an_approximation_keeps_its_exact_rule():
    check_grads(with_slope(lambda x: xp.exp(x) + 1e-9 * xp.sin(100 * x), xp.exp), (0.3,), laws=False)


SIGNS = np.array([1.0, -1, 1, -1, 1, 1, -1])

# name: (function, point, the cause that is given)
NOT_TO_BLAME = {
    "kilohertz at a timestamp": (lambda t: xp.sin(2e3 * np.pi * t), 1.7e9, "rounding"),
    "timestamp in float32": (lambda t: xp.sin(t.astype(np.float32)), 1.7e12, "rounding"),
    "nanoseconds": (xp.sin, 1.7e18, "rounding"),
    "ripple below rounding": (lambda x: 1 + x + xp.sin(1e18 * x) / 1e18, 0.0, "rounding"),
    "dead zone under an offset": (lambda x: 1e8 + x - xp.clip(x, -1e-10, 1e-10), 0.0, "rounding"),
    "median": (lambda x: xp.sort(x)[1], np.zeros(3), "tie"),
    "squared median": (lambda x: xp.sort(x)[1] ** 2, np.zeros(3), "tie"),
    "both extremes": (lambda x: xp.max(x) + xp.min(x), np.zeros(3), "tie"),
    "least magnitude": (lambda x: xp.min(abs(x)), np.zeros(2), "tie"),
    "one orthant": (lambda x: xp.min(xp.maximum(SIGNS * x, 0)), np.zeros(7), "tie"),
}


@pytest.mark.parametrize("name", NOT_TO_BLAME)
def test_a_right_rule_is_not_blamed(name):
    f, point, cause = NOT_TO_BLAME[name]
    with pytest.raises(CannotJudgeError, match=cause):
        check_grads(f, (point,), laws=False)


def test_a_wrong_rule_is_blamed_at_a_timestamp_and_beside_a_kink():
    cosine = with_slope(xp.cos, xp.sin)
    with pytest.raises(GradientError):
        check_grads(lambda t: cosine(2 * np.pi * t), (1.7e9 + 0.2,))
    with pytest.raises(GradientError):
        check_grads(lambda a, b: abs(a) + cosine(b), (0.0, 0.5))
