import numpy as np

from autodiff.planner.jets import OPAQUE_TAG, TAG, Fact, Facts, directions_of, jet
from autodiff.planner.named_axes import BIND_AXIS, PSUM, ROWS, AxisName
from prims.primitives import build, elementwise as ew
from tests.support.printed import variables

X, V, XS = variables((), (), (5,))


def test_a_jet_gives_its_directions_back():
    a, b = TAG(X), TAG(V)
    directions = [((a, V),), ((a, X), (b, V))]
    assert directions_of(jet(ew.mul(a, b), directions)) == directions


def test_an_opaque_tag_hides_what_is_behind_it():
    tag, facts = TAG(X), Facts()
    slope = jet(ew.sin(tag), [((tag, V),)])
    assert facts[slope] == Fact(tags={tag}, reads_jets=True, pending=True, symbolic=True)
    hidden = OPAQUE_TAG(slope)
    assert facts[ew.exp(hidden)] == Fact(tags={hidden}, pending=True, symbolic=True)


def test_a_node_varies_with_an_axis_until_it_is_summed():
    name, facts = AxisName(ROWS, 5, ("test", 0)), Facts()
    row = ew.sin(BIND_AXIS(XS, axis_name=name, axis=0))
    assert (facts[row].axis_names, facts[PSUM(row, axis_name=name)].axis_names) == ({name}, set())


def test_a_narrow_float_on_the_way_is_remembered():
    narrowed = build.convert(build.convert(TAG(X), np.dtype(np.float32)), X.dtype)
    assert [Facts()[y].narrows_from(X.dtype) for y in (narrowed, TAG(X))] == [True, False]


def test_only_a_finite_constant_is_a_number():
    nodes = [build.full(XS.type, 3), build.full(XS.type, np.inf), X, TAG(build.full(X.type, 3))]
    assert list(map(Facts().number, nodes)) == [3, None, None, None]
