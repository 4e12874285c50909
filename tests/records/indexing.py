import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from autodiff.numpy import indexing
from tests.support.records import Call, Record, axis_of, floats, integers, solid_shapes, uniform, whole

few = hnp.array_shapes(min_dims=0, max_dims=2, max_side=3)


@st.composite
def indices(draw, shape):
    """Any mix of integers, slices, new axes and arrays with duplicates."""
    positions = draw(few)
    items = [
        draw(st.integers(-size, size - 1) | st.slices(size) | integers(positions, -size, size - 1)) for size in shape
    ]
    start = draw(st.integers(0, len(items)))
    items[start : draw(st.integers(start, len(items)))] = [...]
    if draw(st.booleans()):
        items.insert(draw(st.integers(0, len(items))), None)
    return tuple(items)


@st.composite
def reads(draw):
    x = draw(floats(solid_shapes))
    return Call(x, draw(indices(x.shape)))


@st.composite
def writes(draw, low=-2.0, high=2.0):
    x, index = draw(reads()).args
    return Call(x, index, draw(floats(draw(st.sampled_from([x[index].shape, ()])), low, high)))


def written(ufunc):
    """The reference for an update: one entry at a time, in order."""

    def reference(x, index, values):
        flat, places = x.flatten(), np.arange(x.size).reshape(x.shape)[index]
        for place, value in zip(np.ravel(places), np.broadcast_to(values, np.shape(places)).flat):
            flat[place] = ufunc(flat[place], value)
        return flat.reshape(x.shape)

    return reference


overwritten, added = written(lambda _, new: new), written(np.add)
WRITE_EDGES = [
    Call(uniform(), (), 2.0),
    Call(uniform(3), whole(0), uniform(0)),
    Call(uniform(3), [True, False, True], uniform(2, seed=1)),
]
WRITE_ERRORS = [
    (Call(uniform(3), 3, 1.0), IndexError, "out of bounds"),
    (Call(uniform(3), [0, 1], uniform(3)), ValueError, "do not broadcast"),
]


def sliced(x, axes, starts, ends, strides):
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, starts, ends, strides):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


@st.composite
def strided_slices(draw):
    x, bound = draw(floats(solid_shapes)), st.integers(-5, 5)
    rows = draw(
        st.lists(st.tuples(axis_of(x.ndim), bound, bound, st.sampled_from([1, 2, 3, -1, -2])), min_size=1, max_size=3)
    )
    return Call(x, *map(list, zip(*rows)))


@st.composite
def scatters(draw):
    x = draw(floats(solid_shapes))
    index = draw(integers(draw(st.sampled_from([(), (1,), (4,)])), -len(x), len(x) - 1))
    return Call(x, index, draw(floats(index.shape + x.shape[1:])), overwrite=draw(st.booleans()))


def scattered(x, index, updates, overwrite=True):
    return overwritten(x, index, updates) if overwrite else added(overwritten(x, index, 0), index, updates)


@st.composite
def coordinate_scatters(draw):
    x = draw(floats(solid_shapes))
    depth, positions = draw(st.integers(1, x.ndim)), draw(few)
    index = draw(integers((*positions, depth), -min(x.shape), min(x.shape) - 1))
    return Call(x, index, draw(floats(positions + x.shape[depth:])))


def added_at_coordinates(x, index, updates):
    return added(x, tuple(np.moveaxis(index, -1, 0)), updates)


@st.composite
def searches(draw):
    leading = draw(few)
    sequence = np.sort(draw(integers((*leading, draw(st.integers(0, 6))), -3, 3))) * 1.0
    return Call(
        sequence,
        draw(integers((*leading, 3) if leading else few, -4, 4)) * 1.0,
        side=draw(st.sampled_from(["left", "right"])),
    )


def searched(sequence, values, side="left"):
    if sequence.ndim == 1:
        return np.searchsorted(sequence, values, side)
    return np.stack([searched(row, sought, side) for row, sought in zip(sequence, values)])


RECORDS = [
    Record(
        "getitem",
        lambda x, index: x[index],
        reads(),
        [
            Call(uniform(), None),
            Call(uniform(0, 2), (slice(None), 1)),
            Call(uniform(3), whole(0)),
            Call(uniform(2, 2), [False, True]),
        ],
        [
            (Call(uniform(3), [3]), IndexError, "index 3 is out of bounds"),
            (Call(uniform(3), (0, 0)), IndexError, "names 2 axes"),
            (Call(uniform(3), 1.0), IndexError, "integers or booleans"),
        ],
        indexing.getitem,
    ),
    Record("at.set", overwritten, writes(), WRITE_EDGES, WRITE_ERRORS, indexing.at_set),
    Record("at.add", added, writes(), WRITE_EDGES, WRITE_ERRORS, indexing.at_add),
    Record(
        "strided_slice",
        sliced,
        strided_slices(),
        [Call(uniform(), [], [], [], []), Call(uniform(0), [0], [0], [1], [-1])],
        [
            (Call(uniform(3), [0], [0], [3], [0]), ValueError, "stride is zero"),
            (Call(uniform(3), [0], [], [], []), ValueError, "lengths"),
        ],
    ),
    Record(
        "scatter",
        scattered,
        scatters(),
        [Call(uniform(2), np.array(1), uniform()), Call(uniform(2, 2), whole(0), uniform(0, 2))],
        [
            (Call(uniform(2), np.array([2]), uniform(1)), IndexError, "out of bounds"),
            (Call(uniform(2), whole(2), uniform(1)), ValueError, "one row"),
        ],
    ),
    Record(
        "scatter_nd_add",
        added_at_coordinates,
        coordinate_scatters(),
        [Call(uniform(2), np.array([1]), uniform()), Call(uniform(2), whole(0, 1), uniform(0))],
        [(Call(uniform(2), np.array([[0]]), uniform(2)), ValueError, "must have the shape")],
    ),
    Record(
        "scatter_nd",
        lambda index, updates, shape: added_at_coordinates(np.zeros(shape, updates.dtype), index, updates),
        coordinate_scatters().map(lambda call: Call(*call.args[1:], call.args[0].shape)),
        [Call(np.array([1]), uniform(), [2])],
        [(Call(np.array(1), uniform(), [2]), ValueError, "last axis")],
    ),
    Record(
        "searchsorted",
        searched,
        searches(),
        [Call(np.zeros(0), uniform()), Call(np.array([1.0, np.inf, np.nan]), np.array([np.nan, np.inf, -np.inf]))],
        [(Call(uniform(), 1.0), ValueError, "0-D"), (Call(uniform(2, 3), 1.0), ValueError, "leading axes")],
    ),
]
