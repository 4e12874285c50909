"""Faults planted in custom rules: each is caught at its lowest order, and traced to its operator."""

import jax
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff.testing import CannotJudgeError, GradientError, check_grads
from tests.support.records import uniform

X, A, AT = np.array([0.3, -1.1, 0.7]), uniform(3, 3), np.array([0, 2, 0, 0])


def with_jvp(f, rule):
    @ad.custom_jvp
    def planted(x):
        return f(x)

    planted.defjvp(lambda x, dx: (planted(*x), rule(*x, *dx)))
    return planted


def with_vjp(f, rule):
    @ad.custom_vjp
    def planted(x):
        return f(x)

    planted.defvjp(lambda x: (f(x), x), lambda x, g: (rule(x, g),))
    return planted


def exp_up_to(order):
    """Its derivatives are right below `order`, and zero from there on."""
    lower = exp_up_to(order - 1) if order > 1 else xp.zeros_like
    return with_jvp(xp.exp, lambda x, dx: lower(x) * dx)


def sine_with_double_gradient(in_x, in_cotangent):
    @ad.custom_vjp
    def backward(x, g):
        return g * xp.cos(x)

    backward.defvjp(lambda x, g: (g * xp.cos(x), (x, g)), lambda saved, h: (in_x(*saved, h), in_cotangent(*saved, h)))
    return with_vjp(xp.sin, backward)


IN_X, IN_COTANGENT = (lambda x, g, h: -g * h * xp.sin(x)), (lambda x, g, h: h * xp.cos(x))

# name: (function, the lowest order that fails)
FAULTS = {
    "sign": (lambda: with_jvp(xp.cos, lambda x, dx: xp.sin(x) * dx), 1),
    "factor": (lambda: with_vjp(xp.sin, lambda x, g: 1.0001 * xp.cos(x) * g), 1),
    "tiny scale": (lambda: with_jvp(lambda x: 1e-30 * xp.sin(x), lambda x, dx: 2e-30 * xp.cos(x) * dx), 1),
    "NaN": (lambda: with_vjp(lambda x: x**3, lambda x, g: 3 * xp.sqrt(x) ** 4 * g), 1),
    "forgotten transpose": (lambda: with_vjp(lambda x: A @ x, lambda x, g: A @ g), 1),
    "wrong shape": (lambda: with_vjp(lambda x: A[:2] @ x, lambda x, g: A[:2] @ g), 1),
    "duplicates": (lambda: with_vjp(lambda x: x[AT], lambda x, g: xp.zeros(3).at[AT[:2]].set(g[:2])), 1),
    "clipped cotangent": (lambda: with_vjp(lambda x: x, lambda x, g: xp.clip(g, -50, 50)), 1),
    "not linear": (lambda: with_jvp(xp.sin, lambda x, dx: xp.cos(x) * abs(dx)), 1),
    "stopped factor": (lambda: with_vjp(xp.sin, lambda x, g: ad.stop_gradient(xp.cos(x)) * g), 2),
    "lost second order": (lambda: exp_up_to(2), 2),
    "lost third order": (lambda: exp_up_to(3), 3),
    "lost fourth order": (lambda: exp_up_to(4), 4),
    "double gradient": (lambda: sine_with_double_gradient(lambda x, g, h: -h * xp.sin(x), IN_COTANGENT), 2),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught_and_named(name):
    make, order = FAULTS[name]
    planted = make()
    with pytest.raises(GradientError) as caught:
        check_grads(lambda x: xp.sum(xp.tanh(planted(0.9 * x))), (X,), order + 1)
    assert caught.value.order == order
    assert "planted" in caught.value.operator


def test_the_report_holds_order_mode_path_values_and_operator():
    planted = exp_up_to(2)
    with pytest.raises(GradientError) as caught:
        check_grads(lambda n, p: planted(p["b"]) * n, (2, {"b": 0.0}))
    error = caught.value
    assert (error.order, error.mode, error.path) == (2, "forward over forward", "args[1]['b']")
    for part in ("order 2", error.mode, error.path, "claimed:   0\n", "numerical: 2 ±", f"fault: {error.operator}"):
        assert part in str(error)


def test_a_fault_in_a_small_leaf_is_found_at_second_order():
    planted = exp_up_to(2)
    with pytest.raises(GradientError) as caught:
        check_grads(lambda a, b: 1e4 * xp.sum(xp.sin(a)) + 1e-4 * planted(b), (uniform(50), 0.4))
    assert (caught.value.order, caught.value.path) == (2, "args[1]")


def test_the_culprit_is_found_inside_a_loop():
    planted = exp_up_to(1)
    with pytest.raises(GradientError) as caught:
        check_grads(lambda x: ad.scan(lambda total, row: (total * planted(row), None), x[0], x)[0], (X,))
    assert "planted" in caught.value.operator


def test_a_double_gradient_is_checked_in_the_cotangent_too():
    stopped = with_vjp(xp.sin, lambda x, g: xp.cos(x) * ad.stop_gradient(g))
    for planted in (stopped, sine_with_double_gradient(IN_X, lambda x, g, h: 0 * h)):
        with pytest.raises(GradientError) as caught:
            check_grads(planted, (X,), modes=["reverse"])
        assert (caught.value.order, caught.value.path) == (2, "the cotangent of the output")


def test_a_forgotten_cotangent_is_caught_on_a_scalar():
    with pytest.raises(GradientError, match="order 2 is wrong"):
        check_grads(sine_with_double_gradient(lambda x, g, h: -h * xp.sin(x), IN_COTANGENT), (0.5,), laws=False)


def test_the_culprit_is_followed_into_its_rule():
    with pytest.raises(GradientError, match=r"fault: custom_vjp planted.*\n.*within its rule: custom_vjp backward"):
        check_grads(sine_with_double_gradient(lambda x, g, h: g * h * xp.sin(x), IN_COTANGENT), (X,))


@pytest.mark.filterwarnings("ignore::autodiff.testing.ResolutionWarning")
def test_a_loop_that_insists_on_float32_is_checked(float32):
    start, rows = jax.numpy.ones(()), jax.numpy.asarray(X, np.float32)
    run = lambda step: lambda rows: ad.scan(lambda state, row: (step(state * row), None), start, rows)[0]
    check_grads(run(xp.exp), (rows,))
    with pytest.raises(GradientError):
        check_grads(run(with_jvp(xp.exp, lambda x, dx: 1.001 * xp.exp(x) * dx)), (rows,))


def test_stop_gradient_is_named():
    with pytest.raises(GradientError, match="at fault: stop_gradient"):
        check_grads(lambda x: x * ad.stop_gradient(x), (X,))


def test_a_function_is_checked_in_the_modes_that_it_has():
    only_reverse = with_vjp(xp.sin, lambda x, g: xp.cos(x) * (xp.relu(g) - xp.relu(-g)))
    only_forward = lambda x: ad.while_loop(lambda y: y < 10, lambda y: y * y + 1, x)
    check_grads(sine_with_double_gradient(IN_X, IN_COTANGENT), (X,), 3)
    check_grads(only_reverse, (X,))
    check_grads(only_forward, (0.7,), 3)
    with pytest.raises(CannotJudgeError, match="does not exist"):
        check_grads(only_reverse, (X,), modes=["forward"])
    with pytest.raises(CannotJudgeError, match="does not exist"):
        check_grads(lambda x: only_forward(only_reverse(x)), (0.7,))


def test_no_setting_is_left_changed(float32):
    errors = np.geterr()
    check_grads(lambda x: 1e8 + xp.sin(x), (jax.numpy.asarray(0.5),))
    with pytest.raises(GradientError):
        check_grads(ad.stop_gradient, (0.5,))
    assert xp.asarray(0.5).dtype == np.float32
    assert np.geterr() == errors


@pytest.mark.parametrize(
    ("call", "exception", "pattern"),
    [
        (lambda: check_grads(xp.sin, X), TypeError, "tuple with one item per argument"),
        (lambda: check_grads(xp.sin, (1,)), TypeError, "no float"),
        (lambda: check_grads(xp.argmax, (X,)), TypeError, "the output: there is no float"),
        (lambda: check_grads(xp.sin, (X,), 0), ValueError, "1 or more"),
        (lambda: check_grads(xp.sin, (X,), modes=["fwd"]), ValueError, "forward, reverse, mixed"),
        (lambda: check_grads(xp.sin, (X,), probes=0), ValueError, "at least 1"),
    ],
)
def test_bad_calls_name_the_remedy(call, exception, pattern):
    with pytest.raises(exception, match=pattern):
        call()
