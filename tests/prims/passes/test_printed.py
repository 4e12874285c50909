"""What the passes that `optimize` runs make of a small program, each on its own."""

from functools import partial

import autodiff as ad
import autodiff.numpy as xp
from prims.passes.fusion import fuse_reductions
from prims.passes.layout import lay_out
from prims.passes.loops import tidy_loops
from prims.passes.pipeline import optimize
from prims.passes.products import merge_products
from prims.passes.simplify import simplify
from prims.passes.tiling import tile
from prims.target import Target
from tests.support.printed import after_pass, assert_prints

CPU = Target("cpu")


def test_simplify_drops_identities_and_delays_a_broadcast():
    expected = """
        { lambda ; a:f64[3]. let
            b:f64[3] = exp a
            c:f64[3,9] = broadcast[shape=(3, 9) axes=(1,)] b
          in (c,) }"""
    assert_prints(after_pass(simplify, lambda x: xp.exp(xp.broadcast_to(x * 1, (9, 3))).T, (3,)), expected)


def test_tidy_loops_hoists_a_constant_and_drops_an_unread_carry():
    f = lambda x: ad.scan(lambda c, _: ((c[0] * xp.exp(x), xp.sin(c[1])), None), (x, x), length=9)[0][0]
    expected = """
        { lambda ; a:f64[]. let
            b:f64[] = exp a
            c:f64[] = scan[body={ lambda ; d:f64[] e:f64[]. let
                f:f64[] = mul e d
              in (f,) } length=9 reverse=False consts=1 carries=1] b a
          in (c,) }"""
    assert_prints(after_pass(tidy_loops, f, ()), expected)


def test_tiling_runs_full_tiles_in_a_loop_and_the_rest_after_it():
    with ad.options(memory_budget=2048):
        program = after_pass(
            partial(tile, target=CPU, depth=1), lambda x: xp.sum(xp.cos(xp.sin(xp.outer(x, x[:8])))), (67,)
        )
    expected = """
        { lambda ; a:f64[67]. let
            b:f64[8] = slice[axes=(0,) starts=(0,) stops=(8,) steps=(1,)] a
            c:f64[1,67] = reshape[shape=(1, 67)] a
            d:f64[1,64] = slice[axes=(1,) starts=(0,) stops=(64,) steps=(1,)] c
            e:f64[4,16] = reshape[shape=(4, 16)] d
            f:f64[] = scan[body={ lambda ; g:f64[8] h:f64[] i:f64[16]. let
                j:f64[16,1] = reshape[shape=(16, 1)] i
                k:f64[16] = reshape[shape=(16,)] j
                l:f64[16,8] = broadcast[shape=(16, 8) axes=(1,)] k
                m:f64[16,8] = broadcast[shape=(16, 8) axes=(0,)] g
                n:f64[16,8] = mul l m
                o:f64[16,8] = sin n
                p:f64[16,8] = cos o
                q:f64[] = reduce_sum[axes=(0, 1)] p
                r:f64[] = add h q
              in (r,) } length=4 reverse=False consts=1 carries=1] b 0.0:f64[] e
            s:f64[1,3] = slice[axes=(1,) starts=(64,) stops=(67,) steps=(1,)] c
            t:f64[3] = reshape[shape=(3,)] s
            u:f64[3,8] = broadcast[shape=(3, 8) axes=(1,)] t
            v:f64[3,8] = broadcast[shape=(3, 8) axes=(0,)] b
            w:f64[3,8] = mul u v
            x:f64[3,8] = sin w
            y:f64[3,8] = cos x
            z:f64[] = reduce_sum[axes=(0, 1)] y
            aa:f64[] = add f z
          in (aa,) }"""
    assert_prints(program, expected)


def test_fusion_makes_one_pass_of_siblings():
    expected = """
        { lambda ; a:f64[5,3]. let
            b:f64[5] c:f64[5] = reduce_many[axes=(1,) reducers=(sum, max)] a a
          in (b, c) }"""
    assert_prints(
        after_pass(partial(fuse_reductions, target=CPU), lambda x: (xp.sum(x, 1), xp.max(x, 1)), (5, 3)), expected
    )


def test_fusion_joins_a_maximum_and_the_sum_that_depends_on_it():
    f = lambda x: xp.sum(xp.exp(x - xp.max(x)))
    expected = """
        { lambda ; a:f64[3]. let
            b:f64[] c:f64[] = reduce_max_exp[axes=(0,)] a
            d:f64[] = sub b b
            e:f64[] = exp d
            f:f64[] = mul c e
          in (f,) }"""
    assert_prints(after_pass(partial(fuse_reductions, target=CPU), f, (3,)), expected)


def test_layout_puts_the_summed_axis_of_the_left_matrix_last():
    f = lambda a, b: xp.einsum("ri,rj->ij", a, b)
    expected = """
        { lambda ; a:f64[64,16] b:f64[64,32]. let
            c:f64[16,64] = transpose[order=(1, 0)] a
            d:f64[16,64] = stored c
            e:f64[16,32] = dot[spec=ab,bc->ac] d b
          in (e,) }"""
    assert_prints(after_pass(partial(lay_out, target=CPU), f, (64, 16), (64, 32)), expected)


def test_products_with_one_large_matrix_read_it_once():
    expected = """
        { lambda ; a:f64[1,64] b:f64[2,64] c:f64[64,64]. let
            d:f64[3,64] = concatenate[axis=0] a b
            e:f64[3,64] = dot[spec=ab,bc->ac] d c
            f:f64[1,64] = slice[axes=(0,) starts=(0,) stops=(1,) steps=(1,)] e
            g:f64[2,64] = slice[axes=(0,) starts=(1,) stops=(3,) steps=(1,)] e
          in (f, g) }"""
    assert_prints(after_pass(merge_products, lambda a, b, w: (a @ w, b @ w), (1, 64), (2, 64), (64, 64)), expected)


def test_the_pipeline_enters_bodies():
    f = lambda x: ad.scan(lambda c, _: (xp.sin(c * 1), None), x, length=9)[0]
    expected = """
        { lambda ; a:f64[]. let
            b:f64[] = scan[body={ lambda ; c:f64[]. let
                d:f64[] = sin c
              in (d,) } length=9 reverse=False consts=0 carries=1] a
          in (b,) }"""
    assert_prints(after_pass(partial(optimize, target=CPU), f, ()), expected)
