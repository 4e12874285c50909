from autodiff.planner import one_hot
from autodiff.planner.named_axes import ONE_HOT, unit
from prims.primitives import reduction, shape
from tests.support.printed import assert_prints, built, variables


def test_a_product_reads_one_entry():
    expected = """
        { lambda ; a:f64[5]. let
            b:f64[1] = slice[axes=(0,) starts=(2,) stops=(3,) steps=(1,)] a
            c:f64[1] = broadcast[shape=(1,) axes=(0,)] 1.0:f64[]
            d:f64[1] = mul b c
            e:f64[5] = one_hot[axes=(0,) places=(2,) sizes=(5,)] d
          in (e,) }"""
    assert_prints(built(lambda x: one_hot.multiply(x, unit(x.type, {0: 2})), (5,)), expected)


def test_a_sum_over_the_axis_leaves_the_entry():
    def summed(x):
        node = reduction.reduce_sum(x, axes=(0,))
        return one_hot.apply_to_tangents(node, [unit(x.type, {0: 2})])[0]

    expected = """
        { lambda ; a:f64[5]. let
            b:f64[1] = broadcast[shape=(1,) axes=(0,)] 1.0:f64[]
            c:f64[] = reduce_sum[axes=(0,)] b
          in (c,) }"""
    assert_prints(built(summed, (5,)), expected)


def test_only_tangents_at_one_place_add_up_to_a_one_hot():
    (x,) = variables((5,))
    here, there = unit(x.type, {0: 2}), unit(x.type, {0: 3})
    assert one_hot.add([here, None, one_hot.scale(here, 3)]).op is ONE_HOT
    assert one_hot.add([here, there]).inputs == (here, there)
    assert one_hot.add([None]) is None


def test_an_equation_that_mixes_the_axis_sees_the_whole_tangent():
    (x,) = variables((5, 4))
    tangent = unit(x.type, {0: 2})
    along, across = (one_hot.apply_to_tangents(shape.reverse(x, axes=(axis,)), [tangent])[0] for axis in (0, 1))
    assert along.inputs == (tangent,)
    assert (across.op, across.inputs[0].shape) == (ONE_HOT, (1, 4))
