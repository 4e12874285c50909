import autodiff.numpy as xp
from prims.passes.chains import fuse_chains
from tests.support.printed import after_pass, assert_prints, names_in


def test_a_maximum_of_maxima_is_one():
    expected = """
        { lambda ; a:f64[2,3]. let
            b:f64[] = reduce_max[axes=(0, 1)] a
          in (b,) }"""
    assert_prints(after_pass(fuse_chains, lambda x: xp.max(xp.max(x, 1)), (2, 3)), expected)


def test_a_scale_that_shrinks_goes_partly_onto_the_terms():
    expected = """
        { lambda ; a:f64[2,3]. let
            b:f64[2,3] = broadcast[shape=(2, 3) axes=(0, 1)] 0.25:f64[]
            c:f64[2,3] = mul a a
            d:f64[2,3] = mul b c
            e:f64[] = reduce_sum[axes=(0, 1)] d
            f:f64[] = div e 0.75:f64[]
          in (f,) }"""
    assert_prints(after_pass(fuse_chains, lambda x: xp.sum(xp.mean(x * x, 1)), (2, 3)), expected)


def test_terms_that_may_cancel_keep_their_grouping():
    assert names_in(after_pass(fuse_chains, lambda x: xp.sum(xp.sum(x, 1)), (2, 3))) == ["reduce_sum"] * 2


def test_an_inner_result_that_is_read_again_stays():
    both = lambda x: (xp.max(x, 1), xp.max(xp.max(x, 1)))
    inner, outer = after_pass(fuse_chains, both, (2, 3)).outputs
    assert outer.inputs == (inner,)
