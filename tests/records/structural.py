import math

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tests.support.records import (
    Call,
    Record,
    axes_of,
    axis_of,
    floats,
    negative_size,
    no_broadcast,
    no_such_axis,
    not_an_array,
    reduction,
    shapes,
    solid_shapes,
    unary,
    uniform,
)

AxisError = np.exceptions.AxisError
matrices = hnp.array_shapes(min_dims=2, max_dims=4, min_side=1, max_side=3)


def on_array(make, shape=shapes):
    """Calls on one float array; `make(x, draw)` draws the other arguments."""
    return st.composite(lambda draw: make(draw(floats(shape)), draw))()


def diagonal_call(x, draw):
    return Call(x, draw(st.integers(-3, 3)), *draw(st.permutations(range(x.ndim)))[:2])


def stack_call(x, draw):
    return Call([x, *draw(st.lists(floats(x.shape), max_size=2))], axis=draw(axis_of(x.ndim + 1)))


def concatenate_call(x, draw):
    axis = draw(axis_of(x.ndim))
    return Call([x, draw(floats(np.delete(x, 0, axis).shape)), draw(floats(x.shape))], axis=axis)


def pad_call(x, draw):
    widths = tuple((draw(st.integers(0, 3)), draw(st.integers(0, 3))) for _ in x.shape)
    modes = [
        {},
        {"constant_values": (1.5, -2.0)},
        *[{"mode": mode} for mode in ("edge", "reflect", "symmetric", "wrap")],
    ]
    return Call(x, widths, **draw(st.sampled_from(modes)))


@st.composite
def matmul_calls(draw):
    drawn = hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, max_side=3)
    return Call(*[draw(floats(shape)) for shape in draw(drawn).input_shapes])


def dot_call(x, draw):
    other = draw(shapes)
    return Call(x, draw(floats((*other[:-2], x.shape[-1], *other[1:][-1:]))))


RECORDS = [
    *[unary(name, getattr(np, name)) for name in ("asarray", "array", "copy", "ravel", "zeros_like", "ones_like")],
    Record(
        "astype",
        np.astype,
        st.builds(Call, floats(), st.sampled_from([np.float64, np.int32, bool])),
        [Call(uniform(0), int), Call(uniform(), float)],
        [not_an_array(float)],
    ),
    *[
        Record(
            name,
            getattr(np, name),
            st.builds(Call, shapes),
            [Call(()), Call(0, int)],
            [(Call(-1), ValueError, "negative")],
        )
        for name in ("zeros", "ones")
    ],
    Record(
        "full",
        np.full,
        st.builds(Call, shapes, floats(())),
        [Call((0, 2), uniform(2))],
        [(Call(2, uniform(2, 2)), ValueError, "fit")],
    ),
    Record(
        "full_like",
        np.full_like,
        st.builds(Call, floats(), floats(())),
        [Call(uniform(0), 2), Call(uniform(), uniform(seed=1))],
        [no_broadcast(uniform(2), uniform(3))],
    ),
    Record(
        "eye",
        np.eye,
        st.builds(Call, st.integers(0, 3), st.none() | st.integers(0, 3), st.integers(-2, 2)),
        [Call(0)],
        [negative_size(-1)],
    ),
    Record(
        "arange",
        np.arange,
        st.builds(Call, st.integers(-3, 3), st.integers(-3, 6), st.sampled_from([1, 2, -1, 0.3])),
        [Call(0), Call(3)],
        [(Call(0, 3, 0), ValueError, "zero")],
    ),
    Record(
        "linspace",
        np.linspace,
        st.builds(Call, floats(), floats(()), st.integers(0, 5), st.booleans(), axis=st.sampled_from([0, -1])),
        [Call(0, 1, 0), Call(0, 1, 1), Call(uniform(), 3.0, 3)],
        [negative_size(0, 1, -1)],
    ),
    reduction("sum", np.sum),
    reduction("mean", np.mean),
    reduction("max", np.max, empty=False),
    reduction("min", np.min, empty=False),
    *[
        Record(
            name,
            getattr(np, name),
            on_array(diagonal_call, matrices),
            [Call(uniform(0, 2))],
            [(Call(uniform(2)), AxisError, "axis")],
        )
        for name in ("trace", "diagonal")
    ],
    Record(
        "reshape",
        np.reshape,
        on_array(lambda x, draw: Call(x, draw(st.sampled_from([-1, x.shape[::-1], (1, -1, math.prod(x.shape[1:]))])))),
        [Call(uniform(), (1, 1)), Call(uniform(0, 2), (3, 0))],
        [(Call(uniform(6), (4, -1)), ValueError, "do not fill")],
    ),
    Record(
        "transpose",
        np.transpose,
        on_array(lambda x, draw: Call(x, draw(st.none() | st.permutations(range(x.ndim))))),
        [Call(uniform()), Call(uniform(0, 2))],
        [(Call(uniform(2, 2), (0, 0)), ValueError, "repeated")],
    ),
    Record(
        "matrix_transpose",
        np.matrix_transpose,
        st.builds(Call, floats(matrices)),
        [Call(uniform(0, 2))],
        [no_such_axis(uniform(2))],
    ),
    Record(
        "broadcast_to",
        np.broadcast_to,
        on_array(lambda x, draw: Call(x, np.broadcast_shapes(x.shape, draw(hnp.broadcastable_shapes(x.shape))))),
        [Call(uniform(), (0, 2))],
        [(Call(uniform(2), (1,)), ValueError, "broadcast")],
    ),
    Record(
        "expand_dims",
        np.expand_dims,
        on_array(lambda x, draw: Call(x, draw(axis_of(x.ndim + 1)))),
        [Call(uniform(), (0, 1))],
        [no_such_axis(uniform(2), 2)],
    ),
    Record(
        "squeeze",
        np.squeeze,
        st.builds(Call, floats()),
        [Call(uniform(0, 1), 1)],
        [(Call(uniform(2), 0), ValueError, "size 1")],
    ),
    Record(
        "flip",
        np.flip,
        on_array(lambda x, draw: Call(x, draw(axes_of(x.ndim)))),
        [Call(uniform()), Call(uniform(0))],
        [no_such_axis(uniform(2), 1)],
    ),
    Record(
        "stack",
        np.stack,
        on_array(stack_call),
        [Call([uniform(), uniform(seed=1)]), Call([uniform(0, 2)] * 2, axis=1)],
        [(Call([uniform(2), uniform(3)]), ValueError, "one shape"), (Call([]), ValueError, "nothing to join")],
    ),
    Record(
        "unstack",
        np.unstack,
        on_array(lambda x, draw: Call(x, axis=draw(axis_of(x.ndim))), solid_shapes),
        [Call(uniform(2, 0))],
        [no_such_axis(uniform())],
    ),
    Record(
        "concatenate",
        np.concatenate,
        on_array(concatenate_call, solid_shapes),
        [Call([uniform(0, 2), uniform(0, 2)]), Call([uniform(), uniform(2)], axis=None)],
        [
            (Call([uniform(2, 2), uniform(2, 3)]), ValueError, "must agree"),
            (Call([uniform()]), ValueError, "use stack"),
        ],
    ),
    Record(
        "split",
        np.split,
        on_array(
            lambda x, draw: Call(x, draw(st.just(x.shape[-1]) | st.lists(st.integers(-4, 4), max_size=3)), -1),
            solid_shapes,
        ),
        [Call(uniform(0), 2)],
        [(Call(uniform(3), 2), ValueError, "equal parts")],
    ),
    Record(
        "pad",
        np.pad,
        on_array(pad_call, solid_shapes),
        [Call(uniform(0), 1)],
        [(Call(uniform(2), -1), ValueError, "negative")],
    ),
    Record(
        "matmul",
        np.matmul,
        matmul_calls(),
        [Call(uniform(2, 0), uniform(0, 3)), Call(uniform(0, 2), uniform(2))],
        [
            (Call(uniform(2, 3), uniform(2, 3)), ValueError, r"matmul\(f64\[2,3\], f64\[2,3\]\)"),
            (Call(2.0, uniform(2)), ValueError, "0-D"),
        ],
    ),
    Record(
        "dot",
        np.dot,
        on_array(dot_call, solid_shapes),
        [Call(uniform(), uniform(2)), Call(uniform(0), uniform(0))],
        [(Call(uniform(2), uniform(3)), ValueError, "summed against")],
    ),
]
