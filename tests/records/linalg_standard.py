"""What the array API standard adds to linear algebra."""

import numpy as np
from hypothesis import strategies as st

from tests.support.records import Call, Record, floats, uniform

NOT_A_MATRIX = [(Call(uniform(3)), np.linalg.LinAlgError, "needs two axes")]
RANK_ONE = np.outer([1.0, 2, 3], [1.0, 3])


def like_numpy(name, calls, edges, errors):
    return Record(f"linalg.{name}", getattr(np.linalg, name), calls, edges, errors)


RECORDS = [
    *[
        like_numpy(
            name, st.builds(Call, floats((2, 3, 2)), offset=st.integers(-2, 2)), [Call(uniform(0, 2))], NOT_A_MATRIX
        )
        for name in ("diagonal", "trace")
    ],
    like_numpy(
        "cross",
        st.builds(Call, floats((3, 3)), floats((3, 3)), axis=st.integers(-2, -1)),
        [Call(uniform(0, 3), uniform(3))],
        [(Call(uniform(2), uniform(2)), ValueError, "length 3")],
    ),
    like_numpy(
        "outer",
        st.builds(Call, floats((2,)), floats((3,))),
        [Call(uniform(0), uniform(2))],
        [(Call(uniform(2, 2), uniform(2)), ValueError, "must be vectors")],
    ),
    like_numpy(
        "matrix_rank",
        st.builds(Call, floats((2, 3, 2)), rtol=st.sampled_from([None, 0.5])),
        [Call(uniform()), Call(RANK_ONE), Call(RANK_ONE, 20.0), Call(np.zeros((2, 2)))],
        [(Call(RANK_ONE, 1.0, rtol=0.1), ValueError, "only one")],
    ),
]
