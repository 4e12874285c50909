"""Convolution and pooling, against JAX's."""

import math

import numpy as np
from hypothesis import strategies as st
from jax import lax

from tests.records.arranging import like_numpy
from tests.support.records import Call, Record, floats, uniform, whole

batches = st.sampled_from([(), (2,), (2, 1)])


def each_axis(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank)


def paddings(rank, low):
    return st.sampled_from(["VALID", "SAME"]) | st.tuples(*[each_axis(2, low, 2)] * rank)


@st.composite
def conv_calls(draw, low=-1, **options):
    rank, groups = draw(st.integers(1, 3)), draw(st.integers(1, 2))
    inputs, outputs = draw(each_axis(2, 1, 2))
    swapped = options.get("transpose_kernel")
    x = draw(floats((*draw(batches), *draw(each_axis(rank, 3, 5)), groups * inputs)))
    channels = (outputs, groups * inputs) if swapped else (inputs, groups * outputs)
    kernel = draw(floats((*draw(each_axis(rank, 1, 3)), *channels)))
    steps = each_axis(rank, 1, 3), paddings(rank, low), each_axis(rank, 1, 2)
    return Call(x, kernel, *map(draw, steps), groups, **options)


def by_jax(function):
    """JAX's convolution of one group on one batch axis, for any groups and batch axes."""

    def reference(x, kernel, stride=1, padding="VALID", dilation=1, groups=1, **options):
        rank = kernel.ndim - 2
        batch, space = x.shape[: -rank - 1], "XYZ"[:rank]
        x = x.reshape(math.prod(batch), *x.shape[len(batch) :])
        strides, options["rhs_dilation"] = (np.broadcast_to(steps, rank).tolist() for steps in (stride, dilation))
        options["dimension_numbers"] = f"N{space}C", f"{space}IO", f"N{space}C"
        pairs = zip(np.split(x, groups, -1), np.split(kernel, groups, -1))
        y = np.concatenate([function(*pair, strides, padding, **options) for pair in pairs], -1)
        return y.reshape(batch + y.shape[1:])

    return reference


@st.composite
def pool_calls(draw, **options):
    rank = draw(st.integers(1, 3))
    x = draw(floats((*draw(batches), *draw(each_axis(rank, 3, 5)), 2)))
    steps = each_axis(rank, 2, 3), each_axis(rank, 1, 3), st.sampled_from(["VALID", "SAME", ((1, 0),) * rank])
    return Call(x, *map(draw, steps), **{name: draw(values) for name, values in options.items()})


def pooled(x, start, combine, window, stride, padding):
    spread = lambda values, fill: (*[fill] * (x.ndim - len(window) - 1), *values, fill)
    padding = padding if isinstance(padding, str) else spread(padding, (0, 0))
    strides = np.broadcast_to(stride, len(window)).tolist()
    return lax.reduce_window(x, start, combine, spread(window, 1), spread(strides, 1), padding)


def averaged(x, window, stride=1, padding="VALID", count_include_pad=True):
    sums, counts = (pooled(part, 0.0, lax.add, window, stride, padding) for part in (x, np.ones_like(x)))
    return sums / (math.prod(window) if count_include_pad else counts)


def largest(x, window, stride=1, padding="VALID"):
    return pooled(x, -np.inf, lax.max, window, stride, padding)


CONV_EDGES = [
    Call(uniform(0, 4, 2), uniform(2, 2, 3)),
    Call(uniform(4, 2), uniform(3, 2, 1), 2, "SAME"),
    Call(whole(4, 4, 2), whole(2, 3, 1, 2), 2, "SAME", 1, 2),
]
CONV_ERRORS = [
    (Call(uniform(4, 2), uniform(2, 3, 1)), ValueError, "has 2 channels"),
    (Call(uniform(4, 2), uniform(2, 1, 3), groups=2), ValueError, "do not divide"),
    (Call(uniform(4, 2), uniform(2, 2)), ValueError, "1 to 3 axes"),
    (Call(uniform(4), uniform(2, 1, 1)), ValueError, "and then channels"),
    (Call(uniform(4, 1), uniform(2, 1, 1), 0), ValueError, "the stride is 0"),
    (Call(uniform(4, 1), uniform(2, 1, 1), padding="FULL"), ValueError, "no padding 'FULL'"),
    (Call(uniform(4, 1), uniform(2, 1, 1), padding=(1, 1)), ValueError, "each of the 1 axes"),
]
POOL_EDGES = [Call(uniform(0, 4, 2), (2,)), Call(uniform(2, 1), (3,)), Call(uniform(5, 4, 1), (2, 4), 2)]
POOL_ERRORS = [
    (Call(uniform(4, 1), 2), ValueError, "each axis of space"),
    (Call(uniform(4, 1), (0,)), ValueError, "positive"),
]
signals = floats(st.tuples(st.integers(1, 5)))

RECORDS = [
    Record(
        "conv",
        by_jax(lax.conv_general_dilated),
        conv_calls(),
        [*CONV_EDGES, Call(uniform(2, 1), uniform(3, 1, 1))],
        CONV_ERRORS,
    ),
    Record(
        "conv_transpose",
        by_jax(lax.conv_transpose),
        conv_calls(0) | conv_calls(0, transpose_kernel=True),
        CONV_EDGES,
        CONV_ERRORS,
    ),
    Record("avg_pool", averaged, pool_calls(count_include_pad=st.booleans()), POOL_EDGES, POOL_ERRORS),
    Record("max_pool", largest, pool_calls(), POOL_EDGES, POOL_ERRORS),
    *[
        like_numpy(
            name,
            st.builds(Call, signals, signals, st.sampled_from(["full", "same", "valid"])),
            [Call(uniform(2), uniform(4), "same"), Call(whole(3), whole(2)), Call(whole(3) > 0, whole(2) > 0)],
            [(Call(uniform(0), uniform(2)), ValueError, "not empty"), (Call([1], [1], "all"), ValueError, "no mode")],
        )
        for name in ("convolve", "correlate")
    ],
]
