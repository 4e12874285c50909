"""A report gives the file and line of the rule at fault."""

import functools
import re

import jax
import jax.numpy as jnp
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff.testing import GradientError, check_derivative, check_grads


def tangent_rule(primals, tangents):
    return primals[0] ** 2, tangents[0]


def cotangent_rule(*_):
    return (0.0,)


def term_rule(linear, *_):
    return linear


def no_solve(_, y):
    return y


def with_rule(decorator, method, *rules):
    function = decorator(lambda x: x**2)
    getattr(function, method)(*rules)
    return function


SAVE = lambda x: (x**2, ())
JAX_COTANGENT_RULE = lambda _, g: (jnp.zeros_like(g),)

RULES = {
    "defjvp": (lambda: with_rule(ad.custom_jvp, "defjvp", tangent_rule), tangent_rule),
    "defjvps": (lambda: with_rule(ad.custom_jvp, "defjvps", term_rule), term_rule),
    "a partial": (lambda: with_rule(ad.custom_jvp, "defjvp", functools.partial(tangent_rule)), tangent_rule),
    "defvjp": (lambda: with_rule(ad.custom_vjp, "defvjp", SAVE, cotangent_rule), cotangent_rule),
    "composite": (lambda: with_rule(ad.composite, "defjvp", tangent_rule), tangent_rule),
    "defgrad": (lambda: with_rule(ad.composite, "defgrad", term_rule), term_rule),
    "elementwise": (lambda: ad.elementwise(xp.sin, term_rule), term_rule),
    "custom_root": (lambda: lambda a: ad.custom_root(lambda x: 2 * x - a, 1.0, lambda *_: a / 2, no_solve), no_solve),
    "JAX's defjvp": (lambda: ad.from_jax(with_rule(jax.custom_jvp, "defjvp", tangent_rule)), tangent_rule),
    "JAX's defvjp": (
        lambda: ad.from_jax(with_rule(jax.custom_vjp, "defvjp", SAVE, JAX_COTANGENT_RULE)),
        JAX_COTANGENT_RULE,
    ),
}


def place(function):
    return re.escape(f"{__file__}:{function.__code__.co_firstlineno}") + r"\b"


@pytest.mark.parametrize("name", RULES)
def test_the_rule_is_placed(name):
    make, rule = RULES[name]
    with pytest.raises(GradientError, match=place(rule)):
        check_grads(make(), (0.7,), 1)


def test_an_operator_that_serves_as_a_rule_is_placed_where_it_is_handed_in():
    make = lambda: ad.elementwise(xp.cos, xp.sin)
    with pytest.raises(GradientError, match=place(make)):
        check_grads(make(), (0.7,), 1)


def test_a_claimed_derivative_is_placed():
    with pytest.raises(GradientError, match=place(term_rule)):
        check_derivative(jnp.exp, [jnp.exp, term_rule], (0.7,))


def test_a_rule_that_fails_late_in_a_loop_is_placed():
    slope = lambda x: xp.where(x < 1, 1, -1) * xp.cos(x)
    sine = ad.elementwise(xp.sin, slope)
    f = lambda rows: ad.scan(lambda total, row: (total + sine(row), None), 0.0, rows)[0]
    with pytest.raises(GradientError, match=place(slope)):
        check_grads(f, (jnp.array([0.5, 2.0]),), 1)
