"""Products of many factors, against exact polynomial arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.polynomial import polynomial

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import interpreted

PLACES = np.array([1, 0, 1, 1, 0, 1])
# Each function, and the sets of factors whose products it adds up.
PRODUCTS = {
    "prod": (xp.prod, [range(6)]),
    "prod over two axes": (lambda x: xp.prod(x.reshape(3, 1, 2), (0, 2))[0], [range(6)]),
    "cumprod": (lambda x: xp.cumprod(x).sum(), [range(stop) for stop in range(1, 7)]),
    "at.multiply": (lambda x: x[:3].at[PLACES[:3]].multiply(x[3:]).sum(), [[0, 4], [1, 3, 5], [2]]),
    "at.multiply of ones": (lambda x: xp.ones_like(x[:2]).at[PLACES].multiply(x).sum(), [[1, 4], [0, 2, 3, 5]]),
}
POINTS = {
    "one zero": [0.5, 2.0, 0.0, 1.25, 3.0, 0.75],
    "four zeros": [0.0, 2.5, 0.0, 0.0, 1.5, 0.0],
    "all zero": [0.0] * 6,
    "tiny": [3e-13, 1.1, 2e-40, 0.7, 1e-100, 1.9],
    "tiny and huge": [1e-150, 1e150, 1e-150, 1e150, 0.3, 0.0],
}
DIRECTION = np.array([1.0, 0.5, 2.0, 0.25, 1.5, 3.0])


def exact_derivative(x, factor_sets, order):
    total = [Fraction(0)]
    for factors in factor_sets:
        product = [Fraction(1)]
        for at in factors:
            product = polynomial.polymul(product, [Fraction(x[at]), Fraction(DIRECTION[at])])
        total = polynomial.polyadd(total, product)
    return float(total[order] * math.factorial(order)) if order < len(total) else 0.0


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_zero_and_tiny_factors_are_ordinary(name, mode):
    function, factor_sets = PRODUCTS[name]

    def derived(f):
        return lambda x: ad.jvp(f, (x,), (DIRECTION,))[1] if mode == "forward" else ad.grad(f)(x) @ DIRECTION

    for order in range(5):
        program = ad.make_program(function, "planned")(DIRECTION)
        for point, x in POINTS.items():
            expected = exact_derivative(x, factor_sets, order)
            np.testing.assert_allclose(program.interpret(np.array(x)), expected, rtol=1e-13, err_msg=point)
        function = derived(function)


@pytest.mark.parametrize("function", [xp.prod, xp.cumprod, lambda x: x.at[np.arange(x.size) % 3].multiply(x)])
def test_the_program_grows_with_the_logarithm_of_the_length(function):
    short, long = (len(str(ad.make_program(function, "primitive")(np.ones(n))).splitlines()) for n in (64, 4096))
    assert long <= 2.2 * short


@pytest.mark.parametrize("length", range(1, 19))
def test_every_length_pairs_its_factors_up(length):
    x = np.random.default_rng(length).uniform(0.5, 2, (2, length))
    np.testing.assert_allclose(interpreted(lambda x: xp.cumprod(x, 1), x), np.cumprod(x, 1))
    np.testing.assert_allclose(interpreted(lambda x: xp.prod(x, 1), x), np.prod(x, 1))


def test_half_precision_is_summed_in_single():
    assert interpreted(xp.cumsum, np.ones(4096, np.float16))[-1] == 4096
    assert interpreted(xp.std, np.array([-500, 500], np.float16)) == 500
