import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.passes.pieces import join_pieces
from tests.support.printed import after_pass, names_in


def slope_of(spans):
    return ad.grad(lambda w: sum(xp.sum(xp.sin(at * w[:, start:stop])) for at, (start, stop) in enumerate(spans, 2)))


@pytest.mark.parametrize("spans", [[(0, 1), (1, 2), (2, 6)], [(4, 5), (0, 2), (4, 5), (2, 3)]], ids=["all", "gaps"])
def test_the_gradients_of_parts_are_joined(spans):
    names = names_in(after_pass(join_pieces, slope_of(spans), (2, 6, 16)))
    assert (names.count("pad"), names.count("concatenate")) == (0, 1)


def test_parts_that_overlap_are_added():
    assert "concatenate" not in names_in(after_pass(join_pieces, slope_of([(0, 4), (1, 5), (2, 6)]), (2, 6, 16)))


def test_the_padding_still_clears_a_negative_zero():
    def padded(xp, x):
        first, second, third = (xp.pad(x, ((at, 2 - at), (0, 0))) for at in range(3))
        return first + second + third

    x = np.full((1, 16), -0.0)
    program = ad.make_program(lambda x: padded(xp, x))(x)
    assert "concatenate" in str(program)
    np.testing.assert_array_equal(np.signbit(program.interpret(x)), np.signbit(padded(np, x)))
