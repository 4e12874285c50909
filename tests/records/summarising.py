"""Products and statistics over axes, running sums, searching and sorting."""

import jax
import numpy as np
from hypothesis import strategies as st

from tests.records.arranging import EMPTY, SCALAR, AxisError, like_numpy
from tests.records.structural import on_array
from tests.support.records import (
    Call,
    Record,
    axis_of,
    floats,
    integers,
    no_broadcast,
    no_such_axis,
    not_an_array,
    reduction,
    solid_shapes,
    uniform,
    whole,
)

HOLES = np.array([[1.0, np.nan, -2.0], [np.inf, 0.5, -np.inf]])
TIES = np.array([[2, 1, 2, 1], [0, 0, 0, 0]])
flags = st.lists(st.booleans(), max_size=4)


def along(optional=True, **options):
    def call(x, draw):
        axis = draw(st.none() | axis_of(x.ndim) if optional else axis_of(x.ndim))
        return Call(x, axis=axis, **{name: draw(values) for name, values in options.items()})

    return on_array(call, solid_shapes | st.sampled_from([(7,), (2, 6)]))


def spread(name):
    """One entry has no spread, and there the standard deviation has no derivative."""
    axes = st.sampled_from([None, 0, -1, (0, 1)])
    return like_numpy(
        name,
        st.builds(Call, floats((3, 4)), axes, ddof=st.integers(0, 1), keepdims=st.booleans()),
        [Call(uniform(), ddof=1), Call(uniform(0, 2), 0), Call(uniform(0, 2), 1), Call(whole(3), correction=1)],
        [(Call(uniform(3), ddof=1, correction=1), ValueError, "one of them")],
    )


def average_call(x, draw):
    axis = draw(axis_of(x.ndim))
    shape = draw(st.sampled_from([x.shape, (x.shape[axis],)]))
    return Call(x, axis, draw(st.none() | floats(shape, 0.5, 2.0)), draw(st.booleans()), keepdims=draw(st.booleans()))


def trapezoid_call(y, draw):
    axis = draw(axis_of(y.ndim))
    return Call(y, draw(st.none() | floats(y.shape) | floats((y.shape[axis],))), draw(floats(())), axis)


def ordering(name):
    return Record(
        name,
        getattr(jax.numpy, name),
        along(descending=st.booleans()),
        [EMPTY, Call(uniform(2, 0)), Call(HOLES), Call(TIES), Call(TIES, descending=True), Call(TIES > 0)],
        [(Call(uniform(2), 1), AxisError, "axis 1")],
    )


def running(name, ufunc):
    def reference(x, axis=0, reverse=False):
        x, turn = (np.ravel(x) if axis is None else np.atleast_1d(x)), (np.flip if reverse else lambda x, _: x)
        return turn(ufunc.accumulate(turn(x, axis or 0), axis or 0), axis or 0)

    edges = [SCALAR, EMPTY, Call(HOLES, 1), Call(whole(5))]
    return Record(name, reference, along(reverse=st.booleans()), edges, [no_such_axis(uniform(2), 1)])


def quantiles(name, whole_):
    methods = ["linear", "lower", "higher", "nearest", "midpoint", "hazen", "weibull", "median_unbiased"]
    levels = st.sampled_from([0, 0.3 * whole_, [whole_, whole_ / 2]]) | floats((2,), 0, whole_)
    axes = st.sampled_from([None, 0, -1, (0, 1)])
    return like_numpy(
        name,
        st.builds(Call, floats((3, 4)), levels, axes, method=st.sampled_from(methods), keepdims=st.booleans()),
        [
            Call(uniform(), 0.5),
            Call(uniform(0, 2), 0.5, 1),
            Call(HOLES[:1], [0, 1]),
            Call(whole(5), uniform(low=0, high=1)),
        ],
        [(Call(uniform(2), 101), ValueError, "from 0 to"), (Call(uniform(2), 0, method="best"), ValueError, "choose")],
    )


def distinct(name, *edges):
    """The array API leaves the order open, and NumPy does not always sort."""
    reference = getattr(np, name) if name != "unique_values" else lambda x: np.sort(np.unique_values(x))
    calls = st.builds(Call, st.lists(st.integers(0, 3), min_size=1, max_size=5))
    return Record(name, reference, calls, [Call([]), Call([[np.nan, 1.0], [np.nan, 1.0]]), *edges], [not_an_array()])


RECORDS = [
    running("cummax", np.maximum),
    running("cummin", np.minimum),
    running("logcumsumexp", np.logaddexp),
    quantiles("quantile", 1),
    quantiles("percentile", 100),
    Record(
        "top_k",
        lambda x, k, axis=-1: jax.lax.top_k(x, k, axis=axis),
        st.builds(Call, floats((3, 4)), st.integers(0, 3), axis_of(2)),
        [Call(uniform(0, 2), 1), Call(TIES, 3), Call(HOLES, 2)],
        [(Call(uniform(2), 3), ValueError, "size of the axis")],
    ),
    distinct("unique", Call([[1, 2], [0, 5], [1, 2]], True, True, True, 0)),
    *map(distinct, ("unique_all", "unique_counts", "unique_inverse", "unique_values")),
    reduction("prod", np.prod),
    reduction("ptp", np.ptp, empty=False),
    reduction("median", np.median),
    *[reduction(name, getattr(np, name)) for name in ("nansum", "nanmean")],
    *[reduction(name, getattr(np, name), -1, 1, values=integers) for name in ("any", "all", "count_nonzero")],
    like_numpy(
        "isin",
        st.builds(Call, integers(high=0), integers(high=0), invert=st.booleans()),
        [Call(whole(), whole(0))],
        [not_an_array(whole(2))],
    ),
    spread("var"),
    spread("std"),
    like_numpy(
        "average",
        on_array(average_call, solid_shapes),
        [SCALAR, Call(uniform(0, 2), 1, uniform(2)), Call(whole(2, 3), (1, 0), whole(3, 2, low=1))],
        [(Call(uniform(2, 3), 0, uniform(3)), ValueError, "fit neither")],
    ),
    like_numpy(
        "cov",
        st.builds(Call, floats((2, 3)), st.none() | floats((2, 3)), st.booleans(), st.booleans()),
        [SCALAR, Call(uniform(3), uniform(3, seed=1), False)],
        [(Call(uniform(2, 2, 2)), ValueError, "vmap")],
    ),
    *[
        like_numpy(
            name,
            along(),
            [SCALAR, EMPTY, Call(uniform(0, 2), 1), Call(whole(5)), Call(TIES > 0)],
            [no_such_axis(uniform(2), 1)],
        )
        for name in ("cumsum", "cumprod")
    ],
    *[
        like_numpy(
            name,
            along(optional=False, include_initial=st.booleans()),
            [SCALAR, Call(uniform(0), include_initial=True)],
            [(Call(uniform(2, 2)), ValueError, "name one")],
        )
        for name in ("cumulative_sum", "cumulative_prod")
    ],
    like_numpy(
        "diff",
        along(optional=False, n=st.integers(0, 3)),
        [EMPTY, Call(TIES > 1), Call(uniform(2, 2), 1, 0, uniform(), uniform(2, 2, seed=1))],
        [(Call(uniform(2), -1), ValueError, "negative"), (SCALAR, AxisError, "0-D")],
    ),
    like_numpy(
        "trapezoid",
        on_array(trapezoid_call, solid_shapes),
        [Call(uniform(0)), Call(whole(3)), Call(uniform(0), uniform(0))],
        [no_broadcast(uniform(3), uniform(4))],
    ),
    *[
        like_numpy(
            name,
            along(keepdims=st.booleans()),
            [SCALAR, Call(uniform(0, 2), 1), Call(HOLES, 1), Call(TIES, 1), Call(TIES > 1)],
            [(EMPTY, ValueError, "empty axis")],
        )
        for name in ("argmax", "argmin")
    ],
    ordering("sort"),
    ordering("argsort"),
    Record(
        "one_hot",
        jax.nn.one_hot,
        st.builds(Call, integers(low=-1, high=3), st.just(3), axis=st.sampled_from([0, -1])),
        [Call(whole(0), 2), Call(whole(), 0)],
        [(Call(uniform(2), 2), TypeError, "integers")],
    ),
    *[
        like_numpy(name, st.builds(Call, flags), [Call([[0, 2], [3, 0]])], [not_an_array()])
        for name in ("nonzero", "flatnonzero", "argwhere")
    ],
]
