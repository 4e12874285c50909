import math

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff.planner.infinities import hold_infinities
from tests.support.comparing import interpreted
from tests.support.printed import assert_prints, names_in, staged

BOUNDS = np.array([1, np.inf])


def held(function, *shapes):
    return hold_infinities(staged(function, *shapes))


def test_a_scaled_infinity_is_a_constant():
    expected = """
        { lambda ; a:f64[2]. let
            b:f64[2] = constant[value=[ 1. inf]]
            c:f64[2] = abs b
            d:f64[2] = broadcast[shape=(2,) axes=(0,)] inf:f64[]
            e:bool[2] = eq c d
            f:f64[2] = mul a b
            g:f64[2] = abs f
            h:bool[2] = eq g d
            i:bool[2] = and e h
            j:bool[2] = incidental i
            k:f64[2] = stop_gradient f
            l:f64[2] = select j k f
          in (l,) }"""
    assert_prints(held(lambda w: w * xp.asarray(BOUNDS), (2,)), expected)


def test_the_mask_ends_where_the_value_is_finite_again():
    assert names_in(held(lambda w: xp.tanh(w * BOUNDS) * w, (2,))).count("stop_gradient") == 1


def test_the_mask_moves_with_the_entries():
    assert names_in(held(lambda w: (w * BOUNDS)[::-1] * w, (2,))).count("stop_gradient") == 2


def test_an_input_is_tested_if_it_is_scaled_into_a_score():
    assert "stop_gradient" in names_in(held(lambda w, x: xp.logsumexp(w * x), (2,), (2,)))


def test_a_pole_is_no_constant():
    program = staged(lambda w: xp.exp(xp.log(w)), ())
    assert hold_infinities(program) is program


def test_a_rule_stays_linear_where_it_meets_what_may_be_infinite():
    f = ad.custom_jvp(lambda a, h: a * h)
    f.defjvp(lambda xs, dxs: (f(*xs), xs[0] * xp.erf(xs[0] * xs[1]) * dxs[1]))
    np.testing.assert_allclose(ad.grad(f, 1)(0.5, 2.0), 0.5 * math.erf(1))


@pytest.mark.parametrize(("f", "slope"), [(lambda x: 2 * x, 2), (xp.softplus, 1), (xp.abs, 1), (xp.exp, np.inf)])
def test_an_infinite_argument_of_a_derivative_is_no_constant(f, slope):
    x = np.array([np.inf])
    assert interpreted(ad.grad(lambda x: f(x).sum()), x) == interpreted(ad.vmap(ad.jacfwd(f)), x) == slope
