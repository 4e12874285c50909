"""Distances and images."""

import jax
import numpy as np
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import distance

from tests.support.records import Call, Record, floats, uniform, whole

METRICS = ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine"]
METHODS = ["linear", "cubic", "lanczos3", "lanczos5", "nearest"]
# SciPy's names for extending the grid before interpolating.
MODES = {
    "constant": "grid-constant",
    "wrap": "grid-wrap",
    "nearest": "nearest",
    "mirror": "mirror",
    "reflect": "reflect",
}


def cdist(x, y, metric="euclidean", **options):
    one = lambda x, y: distance.cdist(x, y, "minkowski" if options else metric, **options)
    return np.vectorize(one, signature="(m,d),(n,d)->(m,n)")(x, y)


def map_coordinates(grid, coordinates, order, mode="constant", cval=0.0):
    points = np.array(np.broadcast_arrays(*coordinates))
    found = ndimage.map_coordinates(grid, points.reshape(len(points), points[0].size), None, order, MODES[mode], cval)
    return found.reshape(points.shape[1:])


def resize(image, shape, method=None, antialias=True):
    return np.resize(image, shape) if method is None else jax.image.resize(image, shape, method, antialias)


RECORDS = [
    Record(
        "cdist",
        cdist,
        st.builds(Call, floats((2, 3)), floats((3, 3)), st.sampled_from(METRICS)),
        [Call(uniform(0, 2), uniform(1, 2)), Call(uniform(2, 1, 2), uniform(2, 2, seed=1), p=3)],
        [
            (Call(uniform(2, 2), uniform(2, 3)), ValueError, "same number of coordinates"),
            (Call(uniform(2, 2), uniform(2, 2), "taxi"), ValueError, "choose from"),
            (Call(uniform(2, 2), uniform(2, 2), "cosine", p=3), ValueError, "order of 'minkowski'"),
        ],
    ),
    Record(
        "map_coordinates",
        map_coordinates,
        st.builds(Call, floats((2, 3)), floats((2, 4), -4, 6), st.integers(0, 1), st.sampled_from(list(MODES))),
        [
            Call(uniform(3), [uniform(low=0)], 1),
            Call(uniform(3), uniform(1, 0), 1),
            Call(whole(3), uniform(1, 4), 1, cval=7),
            *[Call(uniform(1, 3), [0.3, uniform(4, low=-7, high=9)], 1, mode) for mode in ("mirror", "reflect")],
        ],
        [
            (Call(uniform(3), uniform(1, 2), 3), ValueError, "must be 0"),
            (Call(uniform(3), uniform(2, 2), 1), ValueError, "for each axis"),
            (Call(uniform(3), uniform(1, 2), 1, "edge"), ValueError, "choose from"),
        ],
    ),
    Record(
        "resize",
        resize,
        st.builds(Call, floats((3, 5)), st.sampled_from([(4, 2), (3, 8)]), st.sampled_from(METHODS), st.booleans()),
        [Call(uniform(), (2,)), Call(uniform(2, 3), (2, 4)), Call(uniform(0), 2), Call(uniform(2), (0,), "linear")],
        [
            (Call(uniform(2), (2, 2), "linear"), ValueError, "each of"),
            (Call(uniform(2), 3, "best"), ValueError, "choose"),
        ],
    ),
]
