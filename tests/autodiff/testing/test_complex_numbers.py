"""The checker moves both parts of a complex number, so it finds a conjugate that is missing or one too many."""

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff.testing import GradientError, check_derivative, check_grads

Z = np.array([0.3 + 0.8j, -1.1 + 0.4j])


def intensity(mode, turn):
    """|z|², whose rule is right if `turn` is the conjugate."""
    value = lambda z: xp.real(z * xp.conj(z))
    function = (ad.custom_jvp if mode == "forward" else ad.custom_vjp)(value)
    if mode == "forward":
        function.defjvp(lambda z, dz: (value(*z), 2 * xp.real(turn(z[0]) * dz[0])))
    else:
        function.defvjp(lambda z: (value(z), z), lambda z, g: (2 * g * turn(z),))
    return function


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("between_reals", [False, True])
def test_a_missing_conjugate_in_a_custom_rule(mode, between_reals):
    def check(turn):
        rule = intensity(mode, turn)
        check_grads(*((lambda x: rule(Z + xp.exp(1j * x)), (0.4,)) if between_reals else (rule, (Z,))), laws=False)

    check(xp.conj)
    with pytest.raises(GradientError, match="operator at fault: custom_") as raised:
        check(lambda z: z)
    assert raised.value.path == ("args[0]" if between_reals else "args[0].imag")


CLAIMS = {
    "a gradient": ("jacobian", lambda z: np.sum(abs(z) ** 2), lambda z: 2 * z.conj(), Z),
    "a field": ("elementwise", lambda x: np.exp(1j * x), lambda x: 1j * np.exp(1j * x), Z.real),
    "holomorphic": ("jacobian", np.sin, lambda z: np.diag(np.cos(z)), Z),
    "a jvp": (
        "jvp",
        lambda z: z * z.conj() ** 2,
        lambda z, t: t[0] * z[0].conj() ** 2 + 2 * abs(z[0]) ** 2 * t[0].conj(),
        Z,
    ),
    "a vjp": ("vjp", np.sin, lambda z, g: g * np.cos(z[0]), Z),
}


@pytest.mark.parametrize("name", CLAIMS)
def test_a_claimed_derivative(name):
    form, function, derivative, point = CLAIMS[name]
    check_derivative(function, derivative, (point,), form=form)
    with pytest.raises(GradientError):
        check_derivative(function, lambda *args: np.conj(derivative(*args)), (point,), form=form)


def test_a_chain_of_holomorphic_derivatives():
    check_derivative(np.sin, [np.cos, lambda z: -np.sin(z)], (Z,), form="elementwise")
    with pytest.raises(GradientError):
        check_derivative(np.conj, np.ones_like, (Z,), form="elementwise")
