from fractions import Fraction

from autodiff.planner.algebra import Algebra, Echelon, Term
from autodiff.planner.named_axes import DIRECTIONS, AxisName


def polynomial(**terms):
    return {Term(tuple(map("xy".index, letters))): Fraction(value) for letters, value in terms.items()}


def spelled(polynomial):
    return " + ".join(
        f"{c} " * (c != 1) + "".join("xy"[d] for d in t.directions) for t, c in sorted(polynomial.items())
    )


def solved(wanted, names=frozenset()):
    algebra = Algebra([wanted], lambda _: names)
    for piece in algebra.beyond_lower(wanted):
        algebra.upper.include(piece)
    ((operator, _),), rest = algebra.express(wanted)
    assert not rest
    return operator


def travelling(wanted):
    return sorted(spelled(operator.parts[0][1]) for operator in solved(wanted).algebra.operators.values())


def test_the_laplacian_needs_the_first_derivatives_and_itself():
    assert travelling(polynomial(xx=1, yy=1)) == ["x", "xx + yy", "y"]


def test_the_biharmonic_needs_only_two_third_derivatives():
    third = [name for name in travelling(polynomial(xxxx=1, xxyy=2, yyyy=1)) if len(name.split()[-1]) == 3]
    assert third == ["xxx + xyy", "xxy + yyy"]


def test_a_perfect_square_needs_one_direction():
    assert travelling(polynomial(xx=1, xy=2, yy=1)) == ["1/2 xx + xy + 1/2 yy", "x + y"]


def test_the_splits_are_the_inner_terms_of_leibnizs_rule():
    (splits,) = solved(polynomial(xxx=1)).splits
    found = [(spelled(s.left.parts[0][1]), spelled(s.right.parts[0][1]), s.coefficient, s.share) for s in splits]
    assert sorted(found) == [("x", "xx", 3, 2), ("xx", "x", 3, 1)]


def test_a_sum_over_a_named_axis_is_shared_by_both_factors():
    axis = AxisName(DIRECTIONS, 9, ("test", 0))
    laplacian = solved({Term((0, 0), (axis,)): Fraction(1)}, frozenset([axis]))
    ((split,),) = laplacian.splits
    assert (laplacian.axis_names, split.left.axis_names) == (set(), {axis})
    assert (split.shared, split.coefficient) == ((axis,), 2)


def test_a_basis_takes_only_what_it_cannot_express():
    basis = Echelon()
    given = [polynomial(x=1, y=1), polynomial(x=3, y=3), polynomial(x=1, y=-1)]
    assert list(map(basis.include, given)) == [True, False, True]
    assert basis.split(polynomial(x=2, xx=5)) == (polynomial(x=2), polynomial(xx=5))
