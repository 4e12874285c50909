import jax
import numpy as np
import pytest
from hypothesis import Phase, find, given, settings, strategies as st

from autodiff.testing import strategies


def can_give(strategy, condition):
    find(strategy, condition, settings=settings(max_examples=500, phases=[Phase.generate]))


@pytest.mark.parametrize(
    ("domain", "holds"),
    [
        ("positive", lambda x: x > 0),
        ("negative", lambda x: x < 0),
        ("nonzero", lambda x: abs(x) >= 0.1),
        ("unit", lambda x: abs(x) < 1),
        ("probability", lambda x: (x > 0) & (x < 1)),
        ("above_one", lambda x: x > 1),
        ((5, 6), lambda x: (x > 5) & (x < 6)),
    ],
)
@given(st.data())
def test_arrays_stay_in_their_domain(domain, holds, data):
    x = data.draw(strategies.arrays((2, 3), domain))
    assert (type(x), x.shape, x.dtype) == (np.ndarray, (2, 3), np.float64)
    assert holds(x).all()


def test_the_smallest_example_has_no_ties():
    x, y = find(st.tuples(strategies.arrays((3,)), strategies.arrays((3,))), lambda _: True)
    assert len({*x, *y}) == 6


def test_corner_cases_are_reached():
    can_give(strategies.arrays(), lambda x: x.ndim == 0)
    can_give(strategies.arrays(), lambda x: x.size == 0)
    can_give(strategies.arrays(domain="nonzero"), lambda x: (x < 0).any())
    can_give(strategies.broadcastable_shapes(), lambda pair: () in pair and 0 in pair[0] + pair[1])
    can_give(strategies.hard_points((3,)), lambda x: (x == 0).any() and abs(x).max() > 50)
    can_give(strategies.hard_points((3,), ("ties",)), lambda x: len(set(x)) == 2)
    can_give(strategies.pytrees(), lambda tree: isinstance(tree, dict) and len(jax.tree.leaves(tree)) > 1)
    can_give(strategies.slices(4), lambda part: list(range(4)[part]) == [3, 1])
    can_give(strategies.axes(3), lambda axes: isinstance(axes, tuple) and len(axes) == 2)


@given(strategies.broadcastable_arrays("real", "positive", "unit"))
def test_arrays_broadcast(arrays):
    assert len(np.broadcast_arrays(*arrays)) == 3
    assert (arrays[1] > 0).all()


@given(strategies.axis(2), strategies.axes(2), strategies.indices(5, (2, 2)))
def test_axes_and_indices_are_valid(axis, axes, indices):
    assert np.ones((3, 3)).sum(axis).shape == (3,)
    assert np.ones((3, 3)).sum(axes).sum() == 9
    assert len(np.unique(np.arange(5)[indices])) < 4


@given(strategies.well_conditioned(st.integers(1, 4), st.integers(1, 4), 5), strategies.positive_definite(condition=5))
def test_matrices_have_distinct_values_within_their_condition(general, definite):
    np.testing.assert_array_equal(definite, definite.T)
    for values in (np.linalg.svd(general, compute_uv=False)[::-1], np.linalg.eigvalsh(definite)):
        assert 1 < values[0] <= values[-1] < 5
        assert (np.diff(values) > 0.1).all()


def test_bad_requests_are_refused():
    for request in (
        lambda: strategies.arrays(domain="odd"),
        lambda: strategies.arrays(domain=(1, 0)),
        lambda: strategies.hard_points(kinds=("holes",)),
        lambda: strategies.positive_definite(condition=0.5),
        lambda: strategies.axis(0),
        lambda: strategies.indices(0),
    ):
        with pytest.raises(ValueError):
            request()
