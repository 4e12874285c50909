"""The operators that have Paddle's meaning."""

import itertools
import math

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import assert_same, interpreted
from tests.support.records import uniform

BLOCK = uniform(3, 4, 5)


def on_both_backends(function, *arrays):
    return interpreted(function, *arrays), ad.jit(function)(*arrays)


class TestStackDoubleGrad:
    @pytest.mark.parametrize("axis", [0, 1, -1])
    @pytest.mark.parametrize("missing", [(), (0,), (1, 2)])
    def test_missing_cotangents_are_zeros(self, axis, missing):
        got = ad.rules.stack_double_grad([None if at in missing else part for at, part in enumerate(BLOCK)], axis)
        assert_same(got, np.stack([part * (at not in missing) for at, part in enumerate(BLOCK)], axis))

    def test_nothing_in_gives_nothing_out(self):
        assert ad.rules.stack_double_grad([None, None]) is None

    def test_scalars_and_empty_arrays(self):
        assert_same(ad.rules.stack_double_grad([None, np.array(4.0)]), np.array([0.0, 4.0]))
        assert ad.rules.stack_double_grad([np.zeros((0, 3)), None], 1).shape == (0, 2, 3)

    def test_it_and_stack_grad_are_each_others_transpose(self):
        through_double = lambda part: xp.vdot(ad.rules.stack_double_grad([None, part, None, None], 1), BLOCK)
        assert_same(interpreted(ad.grad(through_double), BLOCK[:, 0]), BLOCK[:, 1])
        through_grad = lambda whole: xp.vdot(ad.rules.stack_grad(whole, 1)[2], BLOCK[:, 0])
        expected = ad.rules.stack_double_grad([None, None, BLOCK[:, 0], None], 1)
        assert_same(interpreted(ad.grad(through_grad), BLOCK), expected)

    def test_errors(self):
        with pytest.raises(ValueError, match="one shape"):
            ad.rules.stack_double_grad([np.ones(2), None, np.ones(3)])
        with pytest.raises(np.exceptions.AxisError):
            ad.rules.stack_double_grad([np.ones(2), None], 2)


class TestStridedSlice:
    @pytest.mark.parametrize(
        ("bounds", "index"),
        [
            (([2, 0], [1, -1], [99, -99], [2, -1]), np.s_[::-1, :, 1::2]),
            (([-2], [3], [0], [-2]), np.s_[:, 3:0:-2]),
            (([1, 1, -2], [0, 1, 2], [4, 2, 4], [1, 1, 1]), np.s_[:, 2:]),
            (([0], [2], [1], [1]), np.s_[:0]),
            (([2], np.array([4]), [np.array(0)], [np.array([-3])]), np.s_[..., 4:0:-3]),
        ],
    )
    def test_it_is_python_slicing_at_every_order(self, bounds, index):
        assert_same(interpreted(lambda x: xp.strided_slice(x, *bounds), BLOCK), BLOCK[index])
        read = np.zeros_like(BLOCK)
        read[index] = 1
        total = lambda x: xp.exp(2 * xp.strided_slice(x, *bounds)).sum()
        for order in (1, 2, 3):
            assert_same(interpreted(ad.grad(total), BLOCK), 2**order * np.exp(2 * BLOCK) * read)
            total = lambda x, lower=total: ad.grad(lower)(x).sum()

    def test_any_rank(self):
        x = uniform(*[2] * 8)
        assert_same(interpreted(lambda x: xp.strided_slice(x, [7], [1], [-3], [-1]), x), x[..., ::-1])

    def test_bounds_may_be_known_tensors(self):
        assert_same(xp.strided_slice(BLOCK, [0], xp.asarray([1]), [xp.asarray(3)], [1]), BLOCK[1:3])

    @pytest.mark.parametrize("start", [np.array(1), np.array([1])])
    def test_traced_bounds_point_to_dynamic_slice(self, start):
        with pytest.raises(ad.UnknownValueError, match="dynamic_slice"):
            ad.jit(lambda x, start: xp.strided_slice(x, [0], start, [3], [1]))(BLOCK, start)

    def test_an_axis_must_exist(self):
        with pytest.raises(np.exceptions.AxisError):
            xp.strided_slice(BLOCK, [3], [0], [1], [1])


class TestGcdAndLcm:
    def test_signs_zeros_and_broadcasting(self):
        a, b = np.array([[-84], [0], [35]]), np.array([18, -49, 0, 1])
        for got in on_both_backends(lambda a, b: (xp.gcd(a, b), xp.lcm(a, b)), a, b):
            assert_same(got, [np.gcd(a, b), np.lcm(a, b)])

    def test_scalars_stay_scalars(self):
        assert_same([xp.gcd(np.array(-51), 34), xp.lcm(np.array(0), np.array(0))], [17, 0])

    @pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
    def test_the_smallest_integer_terminates(self, dtype):
        least = np.iinfo(dtype).min
        others = np.array([24, -1, 7, 0, least], dtype)
        for got in on_both_backends(xp.gcd, np.array(least, dtype), others):
            assert got.dtype == dtype and got.tolist() == [8, 1, 1, least, least]

    def test_lcm_divides_before_it_multiplies(self):
        a, b = 3 * 2**27, -5 * 2**26
        for got in on_both_backends(xp.lcm, np.array(a, np.int32), np.array(b, np.int32)):
            assert got == math.lcm(a, b)

    @pytest.mark.parametrize("name", ["gcd", "lcm"])
    def test_integers_only_and_no_derivative(self, name):
        function = getattr(xp, name)
        with pytest.raises(TypeError, match="must be integers"):
            function(np.array(4.0), 6)
        with pytest.raises(TypeError, match=name):
            ad.grad(lambda x: function(x.astype(int), 6))(4.0)
        assert ad.grad(lambda x: x * function(x.astype(int), 6))(4.0) == getattr(math, name)(4, 6)


class TestSearchsorted:
    SORTED = np.array([-np.inf, -1.0, 0.0, 0.0, 2.5, np.inf, np.nan, np.nan])

    @pytest.mark.parametrize(
        ("options", "side"), [({}, "left"), ({"side": "right"}, "right"), ({"right": True}, "right")]
    )
    def test_nan_and_infinities_order_as_in_numpy(self, options, side):
        values = np.array([[np.nan, np.inf, -np.inf], [-0.0, 2.5, 1.0]])
        for got in on_both_backends(lambda *both: xp.searchsorted(*both, **options), self.SORTED, values):
            assert_same(got, np.searchsorted(self.SORTED, values, side))

    def test_a_scalar_gives_a_scalar_of_the_chosen_width(self):
        wide, narrow = (xp.searchsorted(self.SORTED, np.array(1.0), out_int32=flag) for flag in (False, True))
        assert (wide.shape, wide.dtype, narrow.dtype, wide, narrow) == ((), np.int64, np.int32, 4, 4)

    def test_each_row_is_searched_for_its_own_values(self):
        got = interpreted(xp.searchsorted, np.array([[1, 3, 5], [0, 10, 20]]), np.array([[4, 9], [4, 0]]))
        assert got.tolist() == [[2, 3], [1, 0]]

    def test_errors(self):
        with pytest.raises(TypeError, match="searchsorted"):
            ad.grad(lambda x: xp.searchsorted(self.SORTED, x))(1.0)
        with pytest.raises(ValueError, match="'left' or 'right'"):
            xp.searchsorted(self.SORTED, 1.0, side="middle")


class TestScatter:
    X, INDEX, UPDATES, WEIGHTS = uniform(4, 2), np.array([2, 0, 2, -2]), uniform(4, 2, seed=1), uniform(4, 2, seed=2)

    def check(self, expected, counted, **options):
        def weighted(x, updates, index):
            result = xp.scatter(x, index, updates, **options)
            return xp.vdot(result, self.WEIGHTS), result

        of_x, of_updates = self.WEIGHTS * np.c_[[0, 1, 0, 1]], self.WEIGHTS[self.INDEX] * np.c_[counted]
        for got in on_both_backends(ad.grad(weighted, (0, 1), has_aux=True), self.X, self.UPDATES, self.INDEX):
            assert_same(got, [of_x, of_updates, np.stack(expected)])

    def test_the_last_duplicate_wins_and_takes_the_gradient(self):
        self.check([self.UPDATES[1], self.X[1], self.UPDATES[3], self.X[3]], [0, 1, 0, 1])

    def test_without_overwrite_the_rows_are_zeroed_and_summed_into(self):
        self.check([self.UPDATES[1], self.X[1], self.UPDATES[[0, 2, 3]].sum(0), self.X[3]], [1] * 4, overwrite=False)

    def test_the_last_of_many_duplicates_wins(self):
        got = ad.jit(xp.scatter)(np.zeros(3), np.arange(30_000) % 3, np.arange(30_000.0))
        assert got.tolist() == [29_997, 29_998, 29_999]

    def test_an_overwritten_nan_reaches_nothing(self):
        total = lambda updates: (xp.scatter(np.ones(2), np.array([1, 1]), updates) ** 2).sum()
        assert_same(interpreted(ad.hessian(total), np.array([np.nan, 3.0])), np.diag([0.0, 2.0]))

    @pytest.mark.parametrize("overwrite", [True, False])
    def test_a_scalar_index_writes_one_row(self, overwrite):
        got = interpreted(lambda *args: xp.scatter(*args, overwrite), self.X, np.array(3), self.UPDATES[0])
        assert_same(got, np.vstack([self.X[:3], self.UPDATES[0]]))

    def test_an_index_out_of_range_is_an_error_if_known_and_dropped_if_traced(self):
        arguments = self.X, np.array([4]), self.UPDATES[:1]
        with pytest.raises(IndexError, match="index 4"):
            xp.scatter(*arguments)
        assert_same(interpreted(xp.scatter, *arguments), self.X)

    def test_the_index_must_hold_integers(self):
        with pytest.raises(TypeError, match="integers"):
            xp.scatter(self.X, np.array([1.0]), self.UPDATES[:1])


class TestScatterNd:
    @pytest.mark.parametrize("depth", range(4))
    def test_duplicates_accumulate_and_gather_nd_is_the_transpose(self, depth):
        index = np.array([[[1, 3, 0], [2, 0, 4]], [[1, 3, 0], [-2, -1, -5]]])[..., :depth]
        updates, added = uniform(2, 2, *BLOCK.shape[depth:], seed=1), np.zeros_like(BLOCK)
        for position in itertools.product(range(2), repeat=2):
            added[tuple(index[position])] += updates[position]
        assert_same(interpreted(xp.scatter_nd_add, BLOCK, index, updates), BLOCK + added)
        assert_same(interpreted(lambda *args: xp.scatter_nd(*args, BLOCK.shape), index, updates), added)
        weighted = lambda x, updates: xp.vdot(xp.scatter_nd_add(x, index, updates), BLOCK)
        expected = BLOCK, interpreted(xp.gather_nd, BLOCK, index)
        assert_same(interpreted(ad.grad(weighted, (0, 1)), BLOCK, updates), expected)

    def test_duplicates_couple_at_second_order(self):
        total = lambda updates: (xp.scatter_nd(np.array([[2], [0], [2]]), updates, [3]) ** 2).sum() / 2
        assert interpreted(ad.hessian(total), uniform(3)).tolist() == [[1, 0, 1], [0, 1, 0], [1, 0, 1]]

    def test_errors(self):
        with pytest.raises(IndexError, match="index 4"):
            xp.scatter_nd_add(BLOCK, np.array([[0, 4]]), np.ones((1, 5)))
        with pytest.raises(ValueError, match="at most 3 coordinates"):
            xp.scatter_nd_add(BLOCK, np.zeros((1, 4), int), np.ones(1))
