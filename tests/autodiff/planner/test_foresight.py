"""The limits, asked about a size directly."""

from fractions import Fraction

import pytest

from autodiff.planner import limits
from autodiff.planner.algebra import Term
from prims.ir.options import LimitError, options


def test_different_directions_triple_the_products_and_repeated_ones_do_not():
    limits.foresee_products([{Term((0,) * 16): Fraction(1)}], [])
    with pytest.raises(LimitError, match=r"order 16 along 16 different directions.* 171,662,600 equations"):
        limits.foresee_products([{Term(tuple(range(16))): Fraction(1)}], [])


def test_growth_is_extrapolated_over_the_orders_that_are_left():
    with options(max_equations=1000):
        limits.foresee_growth(100, 300, orders_left=1)
        with pytest.raises(LimitError, match=r"grows 3\.0 times with each order, with 2 to go"):
            limits.foresee_growth(100, 300, orders_left=2)
