import autodiff as ad
import autodiff.numpy as xp
from autodiff.planner.jets import Facts
from autodiff.planner.request_analysis import RequestAnalysis, specialized, with_known_inputs, with_known_zeros
from prims.primitives import build, elementwise as ew
from tests.support.printed import assert_prints, built, staged, variables


def height_and_pins(function, *shapes):
    analysis = RequestAnalysis()
    (request,) = analysis.requests_in(staged(function, *shapes))
    return analysis.height(request), analysis.pins(request)


def doubled(x):
    return ad.while_loop(lambda y: y < 9, lambda y: 2 * y, x)


def test_a_map_adds_no_height():
    assert height_and_pins(ad.vmap(ad.grad(ad.grad(xp.sin))), (5,)) == (2, set())


def test_a_while_loop_pins_only_a_derivative_that_enters_it():
    assert height_and_pins(ad.grad(ad.grad(doubled)), ()) == (2, {"forward"})
    assert height_and_pins(ad.grad(lambda x, y: x * doubled(y)), (), ()) == (1, set())


def test_constant_arguments_are_written_in_and_repeated_ones_merged():
    x, y = variables((), ())
    body = built(lambda a, b, c, d: ew.mul(ew.add(a, b), ew.sub(c, d)), *[()] * 4)
    program, arguments = specialized(body, [x, y, y, build.full(x.type, 3)], 1, Facts())
    assert arguments == [x, y]
    expected = """
        { lambda ; a:f64[] b:f64[]. let
            c:f64[] = add a b
            d:f64[] = sub b 3.0:f64[]
            e:f64[] = mul c d
          in (e,) }"""
    assert_prints(program, expected)


def test_a_zero_is_written_in_only_where_it_clamps():
    def known(function):
        (request,) = RequestAnalysis().requests_in(staged(ad.grad(function), (), ()))
        body = request.params["body"]
        return body, with_known_zeros(request, [request.inputs[0], build.zeros(request.inputs[1].type)], body)

    before, after = known(xp.multiply)
    assert after is before
    expected = """
        { lambda ; a:f64[] b:f64[]. let
            c:f64[] = max a 0.0:f64[]
          in (c,) }"""
    assert_prints(known(xp.maximum)[1], expected)


def test_a_request_in_a_loop_sees_the_constants_of_the_loop():
    traced = staged(lambda x, v: ad.scan(lambda c, _: (ad.jvp(xp.sin, (c,), (v,))[1], None), x, length=9)[0], (), ())
    (loop,) = [node for node in traced.nodes if node.op.name == "scan"]
    operands = [build.full(loop.inputs[0].type, 3), *loop.inputs[1:]]
    expected = """
        { lambda ; a:f64[] b:f64[]. let
            c:f64[] d:f64[] = derivative[body={ lambda ; e:f64[]. let
                f:f64[] = sin e
              in (f,) } wrt=(0,) of=(0,)] b 3.0:f64[]
          in (d,) }"""
    assert_prints(with_known_inputs(loop, operands, loop.params["body"], Facts()), expected)
