from autodiff.planner.named_axes import (
    BIND_AXIS,
    DIRECTIONS,
    PSUM,
    ROWS,
    UNBIND_AXIS,
    AxisIndex,
    AxisName,
    entry,
    psum,
    unit,
)
from autodiff.planner.resolving import resolve_named_axes
from prims.primitives import elementwise as ew
from tests.support.printed import assert_prints, built

ROW, DIRECTION = AxisName(ROWS, 5, ("test", 0)), AxisName(DIRECTIONS, 3, ("test", 0))


def bound(x, name=ROW):
    return BIND_AXIS(x, axis_name=name, axis=0)


def unbound(x, name=ROW):
    return UNBIND_AXIS(x, axis_name=name, axis=0)


def resolved(function, *shapes):
    return built(lambda *inputs: resolve_named_axes([function(*inputs)])[0], *shapes)


def test_what_lies_between_bind_and_unbind_is_batched():
    expected = """
        { lambda ; a:f64[5,2]. let
            b:f64[5,2] = sin a
          in (b,) }"""
    assert_prints(resolved(lambda xs: unbound(ew.sin(bound(xs))), (5, 2)), expected)


def test_what_does_not_vary_is_computed_once():
    expected = """
        { lambda ; a:f64[5] b:f64[]. let
            c:f64[] = exp b
            d:f64[5] = broadcast[shape=(5,) axes=(0,)] c
            e:f64[5] = mul a d
            f:f64[] = reduce_sum[axes=(0,)] e
          in (f,) }"""
    assert_prints(resolved(lambda xs, w: PSUM(ew.mul(bound(xs), ew.exp(w)), axis_name=ROW), (5,), ()), expected)


def test_directions_are_stored_before_rows():
    outer = lambda xs, vs: unbound(unbound(ew.mul(bound(xs), bound(vs, DIRECTION)), DIRECTION))
    expected = """
        { lambda ; a:f64[5] b:f64[3]. let
            c:f64[3,5] = broadcast[shape=(3, 5) axes=(0,)] a
            d:f64[3,5] = broadcast[shape=(3, 5) axes=(1,)] b
            e:f64[3,5] = mul c d
            f:f64[5,3] = transpose[order=(1, 0)] e
          in (f,) }"""
    assert_prints(resolved(outer, (5,), (3,)), expected)


def test_an_axis_that_is_bound_twice_is_a_diagonal():
    expected = """
        { lambda ; a:f64[5,5]. let
            b:f64[5] = diagonal[axis=0] a
          in (b,) }"""
    assert_prints(resolved(lambda a: unbound(bound(bound(a))), (5, 5)), expected)


def test_an_entry_at_an_axis_index_binds_the_axis():
    expected = """
        { lambda ; a:f64[4]. let
            b:f64[3] = slice[axes=(0,) starts=(1,) stops=(4,) steps=(1,)] a
            c:f64[] = bind_axis[axis_name=directions0 axis=0] b
            d:f64[1] = reshape[shape=(1,)] c
          in (d,) }"""
    assert_prints(built(lambda x: entry(x, {0: AxisIndex(DIRECTION, 1)}), (4,)), expected)


def test_the_sum_of_unit_directions_needs_no_addition():
    expected = """
        { lambda ; a:f64[3]. let
            b:f64[1] = broadcast[shape=(1,) axes=(0,)] 1.0:f64[]
            c:f64[] = reshape[shape=()] b
            d:f64[3] = broadcast[shape=(3,) axes=(0,)] c
          in (d,) }"""
    assert_prints(resolved(lambda x: psum(unit(x.type, {0: AxisIndex(DIRECTION)}), [DIRECTION]), (3,)), expected)
