"""Grids, shapes, joining and repeating."""

import numpy as np
from hypothesis import strategies as st

from tests.records.structural import matrices, on_array
from tests.support.records import (
    Call,
    Record,
    axis_of,
    floats,
    integers,
    negative_size,
    no_such_axis,
    not_an_array,
    shapes,
    solid_shapes,
    uniform,
    whole,
)

AxisError = np.exceptions.AxisError
small, offsets = st.integers(0, 3), st.integers(-3, 3)
vectors = st.tuples(st.integers(1, 3))
SCALAR, EMPTY = Call(uniform()), Call(uniform(0, 2))
ANY_SIZE = "Any size will do, as in NumPy: a negative one gives no positions."


def like_numpy(name, calls, edges, errors):
    return Record(name, getattr(np, name), calls, edges, errors)


def moveaxis_call(x, draw):
    count = draw(st.integers(0, x.ndim))
    return Call(x, *[draw(st.permutations(range(-x.ndim, 0)))[:count] for _ in range(2)])


def repeat_call(x, draw):
    axis = draw(st.none() | axis_of(x.ndim))
    size = x.size if axis is None else x.shape[axis]
    return Call(x, draw(small | st.lists(small, min_size=size, max_size=size)), axis)


def roll_call(x, draw):
    shift, axis = st.integers(-6, 6) | integers(()), axis_of(x.ndim)
    return Call(x, draw(shift | st.tuples(shift, shift)), draw(st.none() | axis | st.tuples(axis, axis)))


@st.composite
def blocks(draw):
    heights, widths = (draw(st.lists(st.integers(1, 2), min_size=1, max_size=2)) for _ in range(2))
    return Call([[draw(floats((height, width))) for width in widths] for height in heights])


pairs = on_array(lambda x, draw: Call([x, draw(floats(x.shape))]))

RECORDS = [
    Record("empty", np.zeros, st.builds(Call, shapes), [Call(0, int)], [negative_size(-1)]),
    Record("empty_like", np.zeros_like, st.builds(Call, floats()), [SCALAR, EMPTY], [not_an_array()]),
    like_numpy(
        "logspace",
        st.builds(Call, floats(), floats(()), small, base=st.sampled_from([2, 10.0])),
        [Call(0, 1, 0), Call(uniform(), 1.0, 3)],
        [negative_size(0, 1, -1)],
    ),
    like_numpy(
        "vander",
        st.builds(Call, floats(vectors), st.none() | st.integers(0, 5), st.booleans()),
        [Call(uniform(0)), Call(np.zeros(1), 4)],
        [(SCALAR, ValueError, "a vector")],
    ),
    like_numpy("identity", st.builds(Call, small), [Call(0, int)], [negative_size(-1)]),
    like_numpy("tri", st.builds(Call, small, st.none() | small, offsets), [Call(0)], [negative_size(-1)]),
    like_numpy(
        "indices", st.builds(Call, shapes, sparse=st.booleans()), [Call(()), Call((0, 2))], [negative_size((-1,))]
    ),
    like_numpy("diag_indices", st.builds(Call, small, small), [Call(0)], ANY_SIZE),
    like_numpy("tril_indices", st.builds(Call, small, offsets, st.none() | small), [Call(0)], ANY_SIZE),
    like_numpy("triu_indices", st.builds(Call, small, offsets, st.none() | small), [Call(0)], ANY_SIZE),
    like_numpy(
        "meshgrid",
        st.builds(Call, *[floats(vectors)] * 3, sparse=st.booleans(), indexing=st.sampled_from(["xy", "ij"])),
        [SCALAR, Call(uniform(0), uniform(2))],
        [(Call(uniform(2), indexing="yx"), ValueError, "'xy' or 'ij'")],
    ),
    like_numpy(
        "ix_",
        st.builds(Call, integers(vectors), integers(vectors)),
        [Call(whole(0))],
        [(Call([True]), ValueError, "integers")],
    ),
    *[
        like_numpy(name, st.builds(Call, floats(solid_shapes), offsets), [EMPTY], [(SCALAR, ValueError, "0-D")])
        for name in ("tril", "triu")
    ],
    like_numpy(
        "diag",
        st.builds(Call, floats(vectors | st.just((2, 3))), offsets),
        [EMPTY, Call(uniform(0), 1)],
        [(SCALAR, ValueError, "vector or a matrix")],
    ),
    like_numpy("diagflat", st.builds(Call, floats(st.just((2, 2))), offsets), [SCALAR, EMPTY], [not_an_array()]),
    like_numpy(
        "swapaxes",
        on_array(lambda x, draw: Call(x, draw(axis_of(x.ndim)), draw(axis_of(x.ndim))), solid_shapes),
        [Call(uniform(0, 2), 0, 1)],
        [(Call(uniform(2), 0, 1), AxisError, "axis 1")],
    ),
    like_numpy(
        "moveaxis",
        on_array(moveaxis_call),
        [Call(uniform(0, 2, 1), 0, -1)],
        [(Call(uniform(2, 2), (0, 1), 0), ValueError, "one place for each")],
    ),
    *[
        like_numpy(f"atleast_{rank}d", st.builds(Call, floats()), [Call(uniform(), uniform(0))], [not_an_array()])
        for rank in (1, 2, 3)
    ],
    like_numpy(
        "broadcast_arrays",
        st.builds(Call, floats((2, 1)), integers(vectors)),
        [Call(uniform(), uniform(0))],
        [(Call(uniform(2), uniform(3)), ValueError, "do not broadcast")],
    ),
    like_numpy("flipud", st.builds(Call, floats(solid_shapes)), [EMPTY], [no_such_axis(uniform())]),
    like_numpy("fliplr", st.builds(Call, floats(matrices)), [EMPTY], [no_such_axis(uniform(2))]),
    like_numpy(
        "rot90",
        st.builds(Call, floats(matrices), offsets, st.sampled_from([(0, 1), (-1, 0)])),
        [EMPTY],
        [no_such_axis(uniform(2)), (Call(uniform(2, 2), 1, (0, 0)), ValueError, "repeated")],
    ),
    *[
        like_numpy(name, pairs, [Call([uniform(), 2.0]), Call([uniform(0)] * 2)], [(Call([]), ValueError, "nothing")])
        for name in ("hstack", "vstack", "dstack", "column_stack")
    ],
    like_numpy(
        "block",
        blocks(),
        [SCALAR, Call([[uniform(), 1.0], [uniform(2)]]), Call([uniform(0)])],
        [(Call([[1.0], 2.0]), ValueError, "equally deep"), (Call((1.0, 2.0)), TypeError, "only lists")],
    ),
    like_numpy(
        "append",
        st.builds(Call, floats(), floats()),
        [Call(uniform(0, 2), uniform(1, 2), 0)],
        [(Call(uniform(2, 2), uniform(2, 3), 0), ValueError, "must agree")],
    ),
    like_numpy(
        "array_split",
        st.builds(Call, floats(solid_shapes), st.integers(1, 5) | st.lists(offsets, max_size=2), st.just(-1)),
        [Call(uniform(0), 2)],
        [(Call(uniform(2), 0), ValueError, "at least one")],
    ),
    *[
        like_numpy(
            name,
            st.builds(Call, floats((2, 4, 2)), st.sampled_from([1, 2, [1]])),
            [Call(uniform(0, 0, 0), 2)],
            [(Call(uniform(3, 3, 3), 2), ValueError, "equal parts")],
        )
        for name in ("hsplit", "vsplit", "dsplit")
    ],
    like_numpy(
        "tile",
        st.builds(Call, floats(), small | st.lists(st.integers(1, 2), max_size=3)),
        [Call(uniform(), 2), Call(uniform(0, 2), (2, 0))],
        [(Call(uniform(2), -1), ValueError, "negative")],
    ),
    like_numpy(
        "repeat",
        on_array(repeat_call, solid_shapes),
        [Call(uniform(), 2), Call(uniform(0, 2), 2, 0)],
        [(Call(uniform(3), [1, 2]), ValueError, "one for each"), (Call(uniform(3), -1), ValueError, "negative")],
    ),
    like_numpy(
        "roll",
        on_array(roll_call, solid_shapes),
        [Call(uniform(), 1), Call(uniform(0, 2), 1, 0), Call(uniform(5), np.array(253, np.uint8))],
        [(Call(uniform(2, 2), (1, 1, 1), (0, 1)), ValueError, "3 shifts for 2 axes")],
    ),
]
