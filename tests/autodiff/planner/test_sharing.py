from fractions import Fraction

import numpy as np

from autodiff.planner.jets import TAG, Facts, jet
from autodiff.planner.sharing import Sharing
from prims.ir.graph import interning
from prims.ir.program import Program
from prims.primitives import elementwise as ew
from prims.primitives.constants import literal
from tests.support.printed import assert_prints, variables

(X,) = variables((2,))


def shared(function, *tangents):
    """For one request along each tangent: its function, the numbers of its directions, and its coefficient."""
    with interning():
        tags = [TAG(X, slot=at) for at in range(len(tangents))]
        jets = [jet(function(tag), [((tag, literal(np.array(t, float))),)]) for tag, t in zip(tags, tangents)]
        sharing = Sharing(jets, Facts())
        return [(y, *sharing.numbered(y, directions, Fraction(1))) for y, directions in map(sharing.canonical, jets)]


def test_two_requests_share_the_function_and_a_direction():
    (first, *along_first), (second, *along_second) = shared(ew.sin, [1, 0], [3, 0])
    assert first is second
    assert (along_first, along_second) == ([[0], 1], [[0], 3])
    expected = """
        { lambda ; a:f64[2]. let
            b:f64[2] = tag a
            c:f64[2] = sin b
          in (c,) }"""
    assert_prints(Program([X], [first]), expected)


def test_other_directions_get_other_numbers():
    assert [numbers for _, numbers, _ in shared(ew.sin, [1, 0], [0, 1], [1, 2], [0, 5])] == [[0], [1], [2], [1]]


def test_a_tag_stays_if_its_value_is_also_read_without_it():
    (first, *_), (second, *_) = shared(lambda tag: ew.mul(tag, X), [1, 0], [1, 0])
    assert first is not second
    expected = """
        { lambda ; a:f64[2]. let
            b:f64[2] = tag[slot=0] a
            c:f64[2] = mul b a
          in (c,) }"""
    assert_prints(Program([X], [first]), expected)
