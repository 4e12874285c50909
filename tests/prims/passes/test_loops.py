import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.ir.interpreter import interpret
from prims.passes.loops import tidy_loops
from tests.support.comparing import assert_same
from tests.support.control_flow import branch_in_loop, loop_in_loop, recurrence, until

X = np.array([0.3, -0.7, 1.1])


def loops_in(function, *args):
    tidy = tidy_loops(ad.make_program(function, "primitive")(*args)._ir)
    return [node for node in tidy.walk() if node.op.name in ("scan", "while", "cond")]


@pytest.mark.parametrize("planner", [True, False], ids=["planned", "plain"])
def test_tidying_leaves_one_loop_for_each_direction(planner):
    reverse = lambda f: lambda x: (lambda y, back: (y, back(1.0)))(*ad.vjp(f, x))
    forward = lambda f: lambda x: ad.jvp(f, (x,), (X,))
    with ad.options(planner=planner):
        assert len(loops_in(reverse(lambda x: recurrence(ad, x)), X)) == 2
        assert len(loops_in(forward(lambda x: loop_in_loop(ad, x)), X)) == 2
        assert len(loops_in(forward(lambda x: branch_in_loop(ad, x)), X)) == 2
        assert len(loops_in(forward(lambda x: until(ad, x)), X)) == 1


def test_tidying_drops_what_is_unread_and_hoists_what_is_constant():
    f = lambda x: ad.scan(lambda c, u: ((c[0] * xp.exp(x), c[1] + u), c[1]), (x, 0.0), x)[0][0]
    (loop,) = loops_in(f, X)
    assert (len(loop.inputs), len(loop.types)) == (2, 1)
    assert [node.op.name for node in loop.params["body"].nodes] == ["mul"]


def test_loops_that_start_alike_and_then_differ_keep_their_results():
    def f(x):
        run = lambda g: ad.scan(lambda c, _: ((c[0] + c[1], g(c[1]), c[2] * 2), None), (x, x, x), length=3)[0]
        limit = lambda top: ad.while_loop(lambda v: v[0] < top, lambda v: v * 2, x)
        return run(xp.sin), run(xp.cos), limit(1), limit(5)

    program = ad.make_program(f, "primitive")(X)._ir
    assert_same(interpret(tidy_loops(program), [X]), interpret(program, [X]))
