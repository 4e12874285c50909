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


def test_the_gradient_of_a_roll_is_one():
    f = ad.grad(lambda u: xp.sum(xp.roll(u, 1, 0) * u * xp.sin(xp.roll(u, -2, 0))))
    assert "pad" not in names_in(after_pass(join_pieces, f, (6, 16)))
    u = np.random.default_rng(0).normal(size=(6, 16))
    left, right = np.roll(u, 1, 0), np.roll(u, -2, 0)
    expected = left * np.sin(right) + np.roll(u * np.sin(right), -1, 0) + np.roll(left * u * np.cos(right), 2, 0)
    np.testing.assert_allclose(ad.make_program(f)(u).interpret(u), expected, atol=1e-14)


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
