import autodiff as ad
import autodiff.numpy as xp
from tests.support.planning import expanded
from tests.support.printed import assert_prints, names_in


def along(function, order):
    """(x, v, ...) -> that derivative along v."""
    lower = along(function, order - 1) if order > 1 else lambda x, v, *rest: function(x, *rest)
    return lambda x, v, *rest: ad.jvp(lambda x: lower(x, v, *rest), (x,), (v,))[1]


def test_a_pointwise_function_takes_the_chain_rule():
    expected = """
        { lambda ; a:f64[] b:f64[]. let
            c:f64[] = sin a
            d:f64[] = neg c
            e:f64[] = mul d b
            f:f64[] = mul e b
          in (f,) }"""
    assert_prints(expanded(along(xp.sin, 2), (), ()), expected)


def test_a_linear_equation_is_applied_to_the_value():
    expected = """
        { lambda ; a:f64[3] b:f64[3]. let
            c:f64[3] = exp a
            d:f64[3] = mul c b
            e:f64[] = reduce_sum[axes=(0,)] d
          in (e,) }"""
    assert_prints(expanded(along(lambda x: xp.sum(xp.exp(x)), 1), (3,), (3,)), expected)


def test_a_product_takes_leibnizs_rule_without_its_zero_terms():
    expected = """
        { lambda ; a:f64[] b:f64[]. let
            c:f64[] = exp a
            d:f64[] = mul c b
            e:f64[] = mul d b
            f:f64[] = mul a e
            g:f64[] = mul 2.0:f64[] e
            h:f64[] = add f g
          in (h,) }"""
    assert_prints(expanded(along(lambda x: x * xp.exp(x), 2), (), ()), expected)


def test_a_quotient_divides_by_the_same_denominator_at_every_order():
    expected = """
        { lambda ; a:f64[] b:f64[] c:f64[]. let
            d:f64[] = div c a
            e:f64[] = mul b d
            f:f64[] = neg e
            g:f64[] = div f a
            h:f64[] = mul b g
            i:f64[] = mul 2.0:f64[] h
            j:f64[] = neg i
            k:f64[] = div j a
          in (k,) }"""
    assert_prints(expanded(along(lambda x, b: b / x, 2), (), (), ()), expected)


def test_one_run_of_a_loop_carries_all_orders():
    program = expanded(along(lambda x: ad.fori_loop(0, 9, lambda _, y: xp.sin(y), x), 3), (), ())
    (loop,) = [node for node in program.nodes if node.op.name == "scan"]
    assert sum(type_.dtype.kind == "f" for type_ in loop.types) == 4


def test_only_a_plan_that_will_be_reversed_has_shortcuts():
    programs = [expanded(along(xp.sin, 2), (), (), to_reverse=flag) for flag in (False, True)]
    assert ["with_partials" in names_in(program) for program in programs] == [False, True]
