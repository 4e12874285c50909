import autodiff.numpy as xp
from autodiff.planner.jets import TAG, Facts, jet
from autodiff.planner.named_axes import BIND_AXIS, PSUM, ROWS, UNBIND_AXIS, AxisName
from autodiff.planner.rows import RowMap, rows_between, summands
from prims.ir.axes import MIXED
from prims.primitives import build, elementwise as ew
from tests.support.printed import staged, variables

X, V = variables((5, 2), (5, 2))


def test_rows_are_followed_until_they_mix():
    program = staged(lambda x, w: (xp.sin(x).T, x - xp.mean(x, axis=0), xp.exp(w)), (5, 2), (2,))
    rows = RowMap({program.inputs[0]: 0})
    assert [rows[y] for y in program.outputs] == [1, MIXED, None]
    assert rows.first_to_mix(program.outputs) == "reduce_sum"


def test_rows_pass_through_a_named_axis():
    name, rows = AxisName(ROWS, 5, ("test", 0)), RowMap({X: 0})
    row = ew.sin(BIND_AXIS(X, axis_name=name, axis=0))
    assert [rows[y] for y in (row, UNBIND_AXIS(row, axis_name=name, axis=1), PSUM(row, axis_name=name))] == [
        name,
        1,
        MIXED,
    ]


def test_a_jet_keeps_the_rows_unless_its_direction_has_them():
    tag, rows = TAG(X), RowMap({X: 0})
    assert [rows[jet(ew.sin(tag), [((tag, tangent),)])] for tangent in (V, X)] == [0, MIXED]


def test_the_axis_of_a_seed_that_reaches_the_target():
    tag = TAG(X)
    assert [rows_between([tag], build.sum_over(tag, [axis]), Facts())[tag] for axis in (0, 1)] == [1, 0]


def test_sums_and_constant_scales_are_looked_through():
    loss = ew.sub(build.scale(build.sum_over(X, [0, 1]), 3), build.sum_over(V, [0, 1]))
    assert dict(summands(loss, 2, Facts())) == {X: 6, V: -2}
