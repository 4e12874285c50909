"""Doubling the order multiplies a polynomial cost by a constant. From 4 to 8, nesting would multiply it by 81."""

import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import assert_same, nested


def by_elementwise():
    tanh = ad.elementwise(xp.tanh, lambda x: 1 - tanh(x) * tanh(x))
    return tanh


def by_custom_jvp():
    tanh = ad.custom_jvp(xp.tanh)
    tanh.defjvps(lambda t, y, x: (1 - y * y) * t)
    return tanh


def by_root():
    newton = lambda f, y: ad.while_loop(lambda y: abs(f(y)) > 1e-15, lambda y: y - f(y) / ad.grad(f)(y), y)
    return lambda x: ad.custom_root(lambda y: xp.arctanh(y) - x, 0.0, newton, lambda g, y: y / g(1.0))


def by_scan():
    return lambda x: ad.fori_loop(0, 1, lambda _, v: xp.tanh(v), x)


@pytest.mark.parametrize("make", [by_elementwise, by_custom_jvp, by_root, by_scan])
def test_cost_is_polynomial_in_the_order(make):
    tanh = make()
    low, high = (ad.make_program(nested(ad.grad, lambda x: tanh(xp.sin(x)), k), "primitive")(0.3) for k in (4, 8))
    assert len(list(high._ir.walk())) < 10 * len(list(low._ir.walk()))
    assert_same(high.interpret(0.3), nested(ad.grad, lambda x: xp.tanh(xp.sin(x)), 8)(0.3), 1e-9)
