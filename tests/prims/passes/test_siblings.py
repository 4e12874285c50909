import autodiff.numpy as xp
from prims.passes.siblings import merge_siblings
from prims.primitives import build, elementwise as ew
from tests.support.printed import after_pass, assert_prints, names_in


def stacked_sines(function, limit):
    def merge(group, operands):
        joined = ew.sin(build.concatenate([x for (x,) in operands], 0))
        return [build.slice_axis(joined, 0, at, at + 1) for at in range(len(group))]

    step = lambda program: merge_siblings(program, [ew.sin], lambda node: node.type, merge, limit)
    return after_pass(step, function, (1,), (1,))


def test_only_independent_equations_are_merged():
    expected = """
        { lambda ; a:f64[1] b:f64[1]. let
            c:f64[2] = concatenate[axis=0] a b
            d:f64[2] = sin c
            e:f64[1] = slice[axes=(0,) starts=(0,) stops=(1,) steps=(1,)] d
            f:f64[1] = sin e
            g:f64[1] = slice[axes=(0,) starts=(1,) stops=(2,) steps=(1,)] d
          in (f, g) }"""
    assert_prints(stacked_sines(lambda x, y: (xp.sin(xp.sin(x)), xp.sin(y)), limit=9), expected)


def test_a_group_is_no_larger_than_the_limit():
    four = lambda x, y: [xp.sin(z) for z in (x, y, -x, -y)]
    assert [names_in(stacked_sines(four, limit)).count("sin") for limit in (1, 2, 4)] == [4, 2, 1]
