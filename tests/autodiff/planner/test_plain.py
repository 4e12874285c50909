import autodiff as ad
import autodiff.numpy as xp
from autodiff.planner.plain import expand_plainly
from tests.support.printed import assert_prints, staged


def test_a_jvp_applies_the_rules():
    expected = """
        { lambda ; a:f64[] b:f64[]. let
            c:f64[] = sin a
            d:f64[] = cos a
            e:f64[] = mul d b
          in (c, e) }"""
    assert_prints(expand_plainly(staged(lambda x, v: ad.jvp(xp.sin, (x,), (v,)), (), ())), expected)


def test_each_order_differentiates_the_code_of_the_one_below():
    expected = """
        { lambda ; a:f64[]. let
            b:f64[] = sin a
            c:f64[] = neg b
            d:f64[] = mul 1.0:f64[] 1.0:f64[]
            e:f64[] = mul c d
          in (e,) }"""
    assert_prints(expand_plainly(staged(ad.grad(ad.grad(xp.sin)), ())), expected)


def test_a_map_is_batched():
    expected = """
        { lambda ; a:f64[5,2]. let
            b:f64[5] = reduce_sum[axes=(1,)] a
          in (b,) }"""
    assert_prints(expand_plainly(staged(ad.vmap(xp.sum), (5, 2))), expected)
