from autodiff.planner.forms import Summand, linear_forms
from autodiff.planner.jets import TAG, Facts, jet
from autodiff.planner.named_axes import DIRECTIONS, PSUM, AxisName
from prims.primitives import build, elementwise as ew
from tests.support.printed import variables

X, V, W, K = variables((), (), (), ())
TAGGED = TAG(X)
U_X, U_XX, U_YY = (jet(ew.sin(TAGGED), [((TAGGED, t),) for t in along]) for along in ([V], [V, V], [W, W]))


def form_of(node):
    return linear_forms([node], Facts()).get(node)


def test_constants_become_coefficients_and_other_factors_weights():
    node = build.scale(ew.sub(U_XX, ew.mul(K, U_YY)), 2)
    assert form_of(node) == {Summand(U_XX): 2, Summand(U_YY, ((K, 1),)): -2}


def test_a_divisor_is_a_weight_and_a_term_without_jets_an_atom():
    assert form_of(ew.add(ew.div(U_XX, K), X)) == {Summand(U_XX, ((K, -1),)): 1, Summand(X): 1}


def test_of_two_jets_the_lower_is_the_weight():
    assert form_of(ew.mul(U_X, U_XX)) == form_of(ew.mul(U_XX, U_X)) == {Summand(U_XX, ((U_X, 1),)): 1}


def test_a_sum_over_a_named_axis_goes_onto_each_summand():
    name = AxisName(DIRECTIONS, 3, ("test", 0))
    assert form_of(PSUM(ew.neg(U_XX), axis_name=name)) == {Summand(U_XX, (), (name,)): -1}


def test_what_is_not_linear_in_jets_has_no_form():
    assert [form_of(node) for node in (ew.exp(U_XX), ew.div(K, U_XX), ew.add(X, K))] == [None] * 3
