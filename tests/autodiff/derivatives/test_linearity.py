import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff.derivatives.linearity import LinearMap
from prims.ir.program import Program
from tests.support.printed import assert_prints, staged


def in_t(function):
    return LinearMap(staged(function, (), (), stage="planned"), 1)


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda x, t: xp.cos(x) * t - t / x, None),
        (lambda x, t: xp.where(x > 0, t, 0.0), None),
        (lambda x, t: ad.fori_loop(0, 3, lambda _, c: c * x + t, t), None),
        (lambda x, t: t * t, "multiplies them by each other"),
        (lambda x, t: x / t, "divides by them"),
        (lambda x, t: xp.sin(t), "applies sin to them"),
        (lambda x, t: t + x, "adds a term that does not depend on them"),
        (lambda x, t: xp.exp(x), "returns a value that does not depend on them"),
        (lambda x, t: ad.fori_loop(0, 3, lambda _, c: c + t, x), "adds a term that does not depend on them"),
        (lambda x, t: ad.cond(t > 0, lambda: t, lambda: -t), "chooses by their values what to compute"),
    ],
)
def test_the_fault_is_named(function, fault):
    assert in_t(function).fault == fault


def test_a_while_loop_on_tangents_is_linear_but_has_no_transpose():
    repeated = lambda x, y: ad.while_loop(lambda c: c[0] < 9, lambda c: (c[0] + 1, c[1] * 2), (x, y))[1]
    maps = in_t(repeated), in_t(lambda x, t: repeated(x, x) * t)
    assert [(own.fault, own.transposable) for own in maps] == [(None, False), (None, True)]


def test_a_term_whose_tangent_is_zero_is_left_out():
    linear = LinearMap(staged(lambda x, s, t: xp.log(x) * s + x * t, (), (), (), stage="planned"), 2)
    x, _, t = linear.program.inputs
    expected = """
        { lambda ; a:f64[] b:f64[]. let
            c:f64[] = mul a b
            d:f64[] = add 0.0:f64[] c
          in (d,) }"""
    assert_prints(Program([x, t], linear.apply([x, None, t])), expected)
    assert linear.apply([x, None, None]) == [None]
