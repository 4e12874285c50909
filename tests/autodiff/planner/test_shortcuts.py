from autodiff.planner.shortcuts import WITH_PARTIALS, reversed_program, without_shortcuts
from prims.primitives import elementwise as ew
from tests.support.printed import assert_prints, built

PROGRAM = built(lambda z, c: WITH_PARTIALS(ew.exp(ew.sin(z)), z, c), (), ())


def test_reversing_takes_the_given_partial():
    expected = """
        { lambda ; a:f64[] b:f64[] c:f64[]. let
            d:f64[] = sin a
            e:f64[] = exp d
            f:f64[] = mul b c
          in (e, f) }"""
    assert_prints(reversed_program(PROGRAM, [True], [True, False], masked=False), expected)


def test_without_shortcuts_the_value_is_left():
    assert without_shortcuts(PROGRAM) == built(lambda z, _: ew.exp(ew.sin(z)), (), ())
