import numpy as np
from hypothesis import strategies as st

from tests.records.special import ODD
from tests.support.records import Call, Record, floats, uniform, whole


@st.composite
def tables(draw):
    size = draw(st.integers(1, 5))
    knots = np.cumsum(draw(floats((size,), 0.3, 1.0))) - 2
    options = draw(st.sampled_from([{}, {"left": 5.0, "right": -5.0}, {"period": 5.0}]))
    return Call(draw(floats()), knots, draw(floats((size,))), **options)


RECORDS = [
    Record(
        "polyval",
        np.polyval,
        st.builds(Call, floats(st.tuples(st.integers(1, 5))), floats()),
        [Call(uniform(0), uniform(2)), Call(uniform(3), uniform()), Call(whole(3), whole(0))],
        [(Call(uniform(), uniform()), ValueError, "coefficients are 0-D")],
    ),
    Record(
        "interp",
        np.interp,
        tables(),
        [
            Call(uniform(), [-3.0, 3.0], uniform(2)),
            Call(uniform(0), [0, 1], [1, 2]),
            Call(ODD, [0, 1, 1], [1, 2, 3]),
            Call(uniform(), np.array([-3.0, 3.0]), uniform(2), period=7.0),
        ],
        [
            (Call(0.0, uniform(2), uniform(3)), ValueError, "of one length"),
            (Call(0.0, [0, 1], [1, 2], period=0), ValueError, "period is zero"),
        ],
    ),
]
