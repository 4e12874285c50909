"""Reading and updating at positions."""

import numpy as np
from hypothesis import strategies as st
from jax import lax

from autodiff.numpy import indexing
from tests.records.indexing import WRITE_EDGES, WRITE_ERRORS, added, coordinate_scatters, few, writes, written
from tests.records.structural import on_array
from tests.support.records import Call, Record, axis_of, floats, integers, solid_shapes, uniform, whole

DUPLICATES = Call(uniform(3, 2), np.array([2, 0, 2, 2, 0, 2, 2]), uniform(7, 2, seed=1))


def take_call(x, draw):
    axis, mode = draw(st.none() | axis_of(x.ndim)), draw(st.sampled_from(["raise", "wrap", "clip"]))
    reach = 9 if mode != "raise" else x.size if axis is None else x.shape[axis]
    return Call(x, draw(integers(few, -reach, reach - 1)), axis, mode=mode)


def along_call(x, draw):
    axis = draw(axis_of(x.ndim))
    shape = [draw(st.sampled_from([1, size])) for size in x.shape]
    shape[axis] = draw(st.integers(1, 4))
    return Call(x, draw(integers(tuple(shape), -x.shape[axis], x.shape[axis] - 1)), axis)


def put_call(x, draw):
    _, index, axis = along_call(x, draw).args
    return Call(x, index, draw(floats(index.shape) | floats(())), axis)


def put(x, index, values, axis):
    flat = np.take_along_axis(np.arange(x.size).reshape(x.shape if axis is not None else -1), index, axis)
    return written(lambda _, new: new)(x.ravel(), flat, values).reshape(x.shape)


def window(x, draw):
    sizes = [draw(st.integers(1, size)) for size in x.shape]
    room = [whole - size for whole, size in zip(x.shape, sizes)]
    return [draw(st.integers(0, last) | integers((), 0, last)) for last in room], sizes


def update_call(x, draw):
    starts, sizes = window(x, draw)
    return Call(x, draw(floats(tuple(sizes))), starts)


def by_segment(name, ufunc, start):
    def reference(data, ids, count, mode=None):
        result = np.full((count + 1, *data.shape[ids.ndim :]), start, data.dtype)
        ufunc.at(result, ids, data)
        return result[:count]

    return Record(
        name,
        reference,
        on_array(lambda x, draw: Call(x, draw(integers(x.shape[:1], 0, 1)), 2), solid_shapes),
        [Call(uniform(0, 2), whole(0), 2), Call(uniform(4), np.array([1, 0, 2, 1]), 2, mode="drop")],
        [(Call(uniform(2), [0], 2), ValueError, "one id per row")],
    )


RECORDS = [
    *[
        Record(
            f"at.{name}",
            written(ufunc),
            writes(),
            [*WRITE_EDGES, DUPLICATES],
            WRITE_ERRORS,
            getattr(indexing, f"at_{name}"),
        )
        for name, ufunc in {"subtract": np.subtract, "multiply": np.multiply, "min": min, "max": max}.items()
    ],
    Record(
        "take",
        np.take,
        on_array(take_call, solid_shapes),
        [Call(uniform(), 0), Call(uniform(0, 2), whole(0), 0)],
        [
            (Call(uniform(3), [3]), IndexError, "out of bounds"),
            (Call(uniform(0), [0], mode="wrap"), IndexError, "size 0"),
            (Call(uniform(3), [0], mode="nearest"), ValueError, "no mode"),
        ],
    ),
    Record(
        "take_along_axis",
        np.take_along_axis,
        on_array(along_call, solid_shapes),
        [
            Call(uniform(), np.array([0]), None),
            Call(uniform(0, 2), whole(0, 1), 1),
            Call(uniform(1, 2), np.eye(2, dtype=int), 1),
        ],
        [(Call(uniform(2, 2), [0], 0), ValueError, "need 2 axes")],
    ),
    Record(
        "put_along_axis",
        put,
        on_array(put_call, solid_shapes),
        [Call(uniform(), np.array([0]), 1.0, None), Call(uniform(2, 2), whole(2, 0), 1.0, 1)],
        [
            (Call(uniform(2), [0], 1.0, 0, True), ValueError, "immutable"),
            (Call(uniform(1, 2), [[0], [1]], 1.0, 1), ValueError, "must broadcast"),
        ],
    ),
    Record(
        "gather_nd",
        lambda x, index: np.broadcast_to(
            x[tuple(np.moveaxis(index, -1, 0))], index.shape[:-1] + x.shape[index.shape[-1] :]
        ),
        coordinate_scatters().map(lambda call: Call(*call.args[:2])),
        [Call(uniform(), whole(2, 0)), Call(uniform(2), whole(0, 1))],
        [(Call(uniform(2), [0, 0]), ValueError, "at most 1")],
    ),
    Record(
        "segment_sum",
        lambda data, ids, count: added(np.zeros((count, *data.shape[ids.ndim :]), data.dtype), ids, data),
        on_array(lambda x, draw: Call(x, draw(integers(x.shape[:1], 0, 2)), 3), solid_shapes),
        [Call(uniform(0, 2), whole(0), 2), Call(uniform(), np.array(1), 2)],
        [
            (Call(uniform(2), [0, -1], 2), IndexError, "index -1"),
            (Call(uniform(2), [0], 2), ValueError, "one id per row"),
        ],
    ),
    by_segment("segment_prod", np.multiply, 1.0),
    by_segment("segment_max", np.maximum, -np.inf),
    by_segment("segment_min", np.minimum, np.inf),
    Record(
        "bincount",
        lambda x, weights=None, minlength=0, length=0: np.bincount(x, weights, max(minlength, length)),
        st.builds(Call, integers((5,), 0, 3), st.none() | floats((5,)), length=st.just(4)),
        [Call([2, 0, 2], minlength=5), Call([3, 1]), Call(whole(0), length=2), Call([1], uniform(1))],
        [(Call([1, -1]), IndexError, "index -1"), (Call(1), ValueError, "a vector")],
    ),
    Record(
        "delete",
        np.delete,
        st.builds(Call, floats((3, 3)), st.slices(3) | st.lists(st.integers(-3, 2)), st.none() | axis_of(2)),
        [Call(uniform(), 0), Call(uniform(3, 0), [True, False, True], 0)],
        [(Call(uniform(2), 2), IndexError, "out of bounds")],
    ),
    Record(
        "dynamic_slice",
        lax.dynamic_slice,
        on_array(lambda x, draw: Call(x, *window(x, draw))),
        [
            Call(uniform(), [], []),
            Call(uniform(3), [np.array(1)], [0]),
            Call(uniform(4, 3), np.array([-3, -2]), [2, 1]),
        ],
        [
            (Call(uniform(3), [2], [2]), IndexError, "out of bounds"),
            (Call(uniform(3), [0], [4]), ValueError, "does not fit"),
        ],
    ),
    Record(
        "dynamic_update_slice",
        lax.dynamic_update_slice,
        on_array(update_call),
        [Call(uniform(), uniform(seed=1), []), Call(uniform(3), uniform(0), [np.array(1)])],
        [(Call(uniform(3), uniform(2), [2]), IndexError, "out of bounds")],
    ),
]
