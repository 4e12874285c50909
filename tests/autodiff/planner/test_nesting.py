from autodiff.planner.jets import OPAQUE_TAG, TAG, Facts, jet
from autodiff.planner.nesting import differentiate
from prims.primitives import elementwise as ew
from tests.support.printed import assert_prints, built, variables


def along_w(function):
    """The derivative along w of `function(x, v)`."""

    def derive(x, v, w):
        tag = TAG(x)
        return differentiate([function(tag, v)], ((tag, w),), {tag}, Facts())[0]

    return built(derive, (), (), ())


def slope(x, v):
    return jet(ew.sin(x), [((x, v),)])


def test_a_function_without_jets_becomes_one():
    expected = """
        { lambda ; a:f64[] b:f64[] c:f64[]. let
            d:f64[] = tag a
            e:f64[] = sin d
            f:f64[] = exp e
            g:f64[] = jet[seeds=(1,)] f d c
          in (g,) }"""
    assert_prints(along_w(lambda x, _: ew.exp(ew.sin(x))), expected)


def test_rules_are_applied_only_after_jets():
    expected = """
        { lambda ; a:f64[] b:f64[] c:f64[]. let
            d:f64[] = tag a
            e:f64[] = sin d
            f:f64[] = jet[seeds=(1,)] e d b
            g:f64[] = exp f
            h:f64[] = jet[seeds=(1, 1)] e d b d c
            i:f64[] = mul g h
          in (i,) }"""
    assert_prints(along_w(lambda x, v: ew.exp(slope(x, v))), expected)


def test_a_direction_that_varies_adds_a_term():
    expected = """
        { lambda ; a:f64[] b:f64[] c:f64[]. let
            d:f64[] = tag a
            e:f64[] = sin d
            f:f64[] = cos d
            g:f64[] = jet[seeds=(1, 1)] e d f d c
            h:f64[] = jet[seeds=(1,)] f d c
            i:f64[] = jet[seeds=(1,)] e d h
            j:f64[] = add g i
          in (j,) }"""
    assert_prints(along_w(lambda x, _: slope(x, ew.cos(x))), expected)


def test_what_is_behind_an_opaque_tag_arrives_as_its_tangent():
    expected = """
        { lambda ; a:f64[] b:f64[] c:f64[]. let
            d:f64[] = tag a
            e:f64[] = sin d
            f:f64[] = jet[seeds=(1,)] e d b
            g:f64[] = opaque_tag f
            h:f64[] = exp g
            i:f64[] = jet[seeds=(1, 1)] e d b d c
            j:f64[] = jet[seeds=(1,)] h g i
          in (j,) }"""
    assert_prints(along_w(lambda x, v: ew.exp(OPAQUE_TAG(slope(x, v)))), expected)


def test_what_the_direction_does_not_reach_has_no_tangent():
    x, w = variables((), ())
    tag = TAG(x)
    assert differentiate([ew.sin(x), ew.stop_gradient(tag)], ((tag, w),), {tag}, Facts()) == [None, None]
