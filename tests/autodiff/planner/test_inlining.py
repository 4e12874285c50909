import autodiff as ad
import autodiff.numpy as xp
from tests.support.planning import inlined
from tests.support.printed import assert_prints


def test_a_jvp_becomes_a_jet():
    expected = """
        { lambda ; a:f64[] b:f64[]. let
            c:f64[] = tag[depth=0 slot=0] a
            d:f64[] = sin c
            e:f64[] = jet[seeds=(1,)] d c b
          in (d, e) }"""
    assert_prints(inlined(lambda x, v: ad.jvp(xp.sin, (x,), (v,)), (), ()), expected)


def test_a_map_becomes_a_named_axis():
    expected = """
        { lambda ; a:f64[5]. let
            b:f64[] = bind_axis[axis_name=rows0 axis=0] a
            c:f64[] = sin b
            d:f64[5] = unbind_axis[axis_name=rows0 axis=0] c
          in (d,) }"""
    assert_prints(inlined(ad.vmap(xp.sin), (5,)), expected)


def test_a_jacobian_is_one_jet_over_a_named_axis():
    expected = """
        { lambda ; a:f64[3]. let
            b:f64[3] = tag[depth=0 slot=0] a
            c:f64[3] = sin b
            d:f64[1] = broadcast[shape=(1,) axes=(0,)] 1.0:f64[]
            e:f64[3] = one_hot[axes=(0,) places=(directions0,) sizes=(3,)] d
            f:f64[3] = jet[seeds=(1,)] c b e
            g:f64[3,1] = reshape[shape=(3, 1)] f
            h:f64[3] = reshape[shape=(3,)] g
            i:f64[3,3] = unbind_axis[axis_name=directions0 axis=1] h
          in (i,) }"""
    assert_prints(inlined(ad.jacfwd(xp.sin), (3,)), expected)


def test_a_gradient_over_independent_rows_needs_one_direction():
    expected = """
        { lambda ; a:f64[5]. let
            b:f64[5] = tag[depth=0 slot=0] a
            c:f64[5] = sin b
            d:f64[5] = broadcast[shape=(5,) axes=(0,)] 1.0:f64[]
            e:f64[5] = jet[seeds=(1,)] c b d
          in (e,) }"""
    assert_prints(inlined(ad.grad(lambda xs: xp.sum(xp.sin(xs))), (5,)), expected)


def test_a_vjp_is_reversed_at_once():
    expected = """
        { lambda ; a:f64[] b:f64[]. let
            c:f64[] = cos a
            d:f64[] = mul c b
          in (d,) }"""
    assert_prints(inlined(lambda x, g: ad.vjp(xp.sin, x)[1](g), (), ()), expected)
