"""Indices out of range, masks, empty axes and narrow dtypes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import assert_same, interpreted
from tests.support.records import uniform

X = uniform(4, 3)
ROWS, COLUMNS = np.array([1, 7, -1, -9, 1, 4]), np.array([0, 1, 5, 2, 0, -2])
UPDATES = uniform(6, seed=1)
WRITES = ["set", "add", "subtract", "multiply", "min", "max"]


def both_ways(function, x, *indices):
    """The results for traced indices, and for known ones."""
    return interpreted(function, x, *indices), interpreted(lambda x: function(x, *indices), x)


@pytest.mark.parametrize("options", [{"mode": "clip"}, {"mode": "fill"}, {"mode": "drop", "fill_value": 2.5}])
def test_a_mode_says_what_is_read_out_of_range(options):
    read = lambda x, rows, columns: (x.at[rows, columns].get(**options), x.at[:, columns].get(**options))
    for got in both_ways(read, X, ROWS, COLUMNS):
        assert_same(got, read(jnp.asarray(X), ROWS, COLUMNS))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint64, bool])
def test_the_default_fill_stands_out(dtype):
    read = lambda x: x.at[np.array([0, 2])].get(mode="fill")
    assert_same(interpreted(read, np.zeros(2, dtype)), read(jnp.zeros(2, dtype)))


def test_a_fill_value_implies_its_mode_and_has_a_derivative():
    total = lambda x, fill: x.at[ROWS].get(fill_value=fill).sum()
    assert_same(interpreted(ad.grad(total, (0, 1)), X[:, 0], np.array(1.0)), [np.array([0.0, 2, 0, 1]), 3.0])
    with pytest.raises(TypeError, match="cut them off"):
        xp.take(np.arange(3), [5], fill_value=np.nan)


@pytest.mark.parametrize("method", WRITES)
@pytest.mark.parametrize("mode", ["clip", "drop"])
def test_a_mode_says_where_is_written_out_of_range(method, mode):
    write = lambda x, rows, columns: getattr(x.at[rows, columns], method)(UPDATES, mode=mode)
    for got in both_ways(write, X, ROWS, COLUMNS):
        assert_same(got, write(jnp.asarray(X), ROWS, COLUMNS))


@pytest.mark.parametrize("method", WRITES)
def test_a_traced_write_out_of_range_is_dropped_with_its_nan(method):
    total = lambda updates, x, index: getattr(x.at[index], method)(updates).sum()
    arguments = np.array([np.nan, np.inf]), X[0], np.array([3, -4])
    assert_same(interpreted(ad.value_and_grad(total), *arguments), [X[0].sum(), np.zeros(2)])


def test_a_traced_read_is_clamped_and_so_is_its_gradient():
    total = lambda x, index: x[index].sum()
    assert_same(
        ad.jit(ad.value_and_grad(total))(X[:, 0], ROWS), [X[[1, 3, 3, 0, 1, 3], 0].sum(), np.array([1.0, 2, 0, 3])]
    )


@pytest.mark.parametrize("index", [4, -5, [0, 4], np.array([[-5]]), (0, [3]), jnp.array(4), np.uint8(200)])
def test_a_known_index_out_of_range_is_an_error(index):
    for use in (lambda x: x[index], lambda x: x.at[index].add(1.0), lambda x: x.at[index].multiply(2.0)):
        with pytest.raises(IndexError, match="out of bounds"):
            ad.make_program(use)(X)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.uint32, np.int64, np.uint64])
def test_every_integer_dtype_indexes_an_axis_longer_than_it_can_count(dtype):
    limits, x = np.iinfo(dtype), np.arange(300.0)
    index = np.array([0, 127, limits.max, limits.min, -1 if limits.min else 1], dtype)
    inside = [int(at) if -300 <= int(at) < 300 else None for at in index]
    use = lambda x, index: (
        x.at[index].get(fill_value=-1.0),
        xp.zeros_like(x).at[index].add(1.0, mode="drop"),
        xp.take(x, index, mode="wrap"),
    )
    counts = np.bincount([at % 300 for at in inside if at is not None], minlength=300) * 1.0
    expected = np.array([-1 if at is None else x[at] for at in inside]), counts, x[[int(at) % 300 for at in index]]
    for got in (*both_ways(use, x, index), ad.jit(use)(x, index)):
        assert_same(got, expected)


@pytest.mark.parametrize(
    "index",
    [X > 0, X[:, 0] > 0, (slice(None), X[0] > 0), (X[:, 0] > 0, -1), (None, ..., X[0] > 9), True, (False, 1)],
    ids=range(7),
)
def test_a_known_mask_reads_and_writes_as_in_numpy(index):
    chosen = np.zeros_like(X)
    chosen[index] = 1
    assert_same(interpreted(lambda x: x[index], X), X[index])
    assert_same(interpreted(ad.grad(lambda x: x[index].sum()), X), chosen)
    assert_same(interpreted(lambda x: x.at[index].multiply(3.0), X), X * (1 + 2 * chosen))


def test_a_mask_may_come_from_a_value_that_is_known():
    positive_squares = lambda x: (x[x > 0] ** 2).sum()
    assert_same(ad.grad(positive_squares)(X), 2 * np.maximum(X, 0))
    with pytest.raises(ad.UnknownValueError, match=r"xp\.where"):
        ad.jit(positive_squares)(X)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_every_index_misses_an_empty_axis(shape):
    def use(x, index):
        writes = [getattr(x.at[index, index], method)(1.0, mode="drop") for method in WRITES]
        return x.at[index, index].get(fill_value=7.0), *writes

    x, index = np.zeros(shape), np.array([0, 1])
    for got in (*both_ways(use, x, index), ad.jit(use)(x, index)):
        assert_same(got, [np.full(2, 7.0), *[x] * len(WRITES)])
    assert_same(interpreted(ad.grad(lambda x: sum(part.sum() for part in use(x, index))), x), x)
    for mode in (None, "clip"):
        with pytest.raises(IndexError, match="size 0"):
            ad.make_program(lambda x, index: x.at[index, index].get(mode=mode))(x, index)  # noqa: B023


@pytest.mark.parametrize(
    ("method", "expected"), [("add", [1, 1, 1]), ("max", [1, 1, 1]), ("min", [0, 0, 1]), ("multiply", [0, 0, 1])]
)
def test_booleans_combine_logically(method, expected):
    write = lambda x, index: getattr(x.at[index], method)(np.array([False, True, True]))
    x, index = np.array([True, False, True]), np.array([0, 1, 1])
    for got in (interpreted(write, x, index), ad.jit(write)(x, index)):
        assert_same(got, np.array(expected, bool))


def test_a_segment_of_booleans_is_counted():
    assert xp.segment_sum([True, True, False], [0, 0, 1]).tolist() == [2, 0]


def test_ties_in_an_extreme_share_the_derivative():
    total = lambda x, updates: x.at[np.array([0, 0, 0, 1])].max(updates).sum()
    got = interpreted(ad.grad(total, (0, 1)), np.array([2.0, 0.0, 5.0]), np.array([2.0, 1.0, 2.0, 3.0]))
    assert_same(got, [np.array([1 / 3, 0, 1]), np.array([1 / 3, 0, 1 / 3, 1])])


@pytest.mark.parametrize("start", [-9, -3, -1, 0, 2, 3, 50])
def test_a_window_that_sticks_out_is_moved_inside(start):
    def use(module, **options):
        return lambda x, at: (
            module.dynamic_slice(x, (at, 1), (2, 2), **options),
            module.dynamic_update_slice(x, UPDATES[:4].reshape(2, 2), (at, at), **options),
        )

    expected = use(jax.lax)(X, start)
    assert_same(interpreted(use(xp), X, np.array(start)), expected)
    assert_same(interpreted(lambda x: use(xp, mode="clip")(x, start), X), expected)


def test_segments_out_of_range_are_dropped():
    expected = jax.ops.segment_sum(UPDATES, ROWS, 5)
    assert_same(interpreted(lambda data, ids: xp.segment_sum(data, ids, 5), UPDATES, ROWS), expected)
    assert_same(interpreted(lambda data: xp.segment_sum(data, ROWS, mode="drop")[:5], UPDATES), expected)
    with pytest.raises(ad.UnknownValueError, match="num_segments"):
        ad.jit(xp.segment_sum)(UPDATES, ROWS)


def test_lines_along_an_axis_fill_and_drop():
    index = np.array([[0, 3], [-4, 1], [2, 2], [9, -1]])
    read = lambda module: lambda x, index: module.take_along_axis(x, index, 1, mode="fill", fill_value=0.5)
    write = lambda module: lambda x, index: module.put_along_axis(x, index, 8.0, 1, inplace=False, mode="drop")
    for use in (read, write):
        for got in both_ways(use(xp), X, index):
            assert_same(got, use(jnp)(X, index))


def test_numpy_cannot_put_into_a_tensor():
    with pytest.raises(TypeError, match="in place"):
        np.put_along_axis(ad.variable(X), np.array([[0]]), 1.0, 1)
