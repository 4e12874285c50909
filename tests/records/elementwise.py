import numpy as np
from hypothesis import strategies as st

import autodiff.numpy as xp
from tests.support.records import Call, Record, binary, floats, integers, no_broadcast, shapes, unary, uniform, whole

POSITIVE = (0.5, 2.0)
same_shape = st.shared(shapes)

RECORDS = [
    *[
        unary(name, getattr(np, name))
        for name in ("negative", "positive", "abs", "sign", "square", "exp", "sin", "cos", "tanh")
    ],
    *[unary(name, getattr(np, name), *POSITIVE) for name in ("sqrt", "log")],
    unary("sigmoid", lambda x: 0.5 + 0.5 * np.tanh(x / 2)),
    unary("relu", lambda x: np.maximum(x, 0)),
    *[binary(name, getattr(np, name)) for name in ("add", "subtract", "multiply", "maximum", "minimum")],
    binary("divide", np.divide, second=POSITIVE),
    binary("power", np.power, first=POSITIVE),
    Record(
        "power.fixed",
        np.power,
        st.builds(Call, floats(shapes, *POSITIVE), st.sampled_from([0, 1, 2, 3, -1, -2, 0.5, 1.5, -0.5, 4.0, 70])),
        [
            Call(uniform(), 3),
            Call(uniform(), -1),
            Call(whole(3), 3),
            Call(whole(3), whole(3, low=0, high=5)),
            Call(2, uniform(2)),
        ],
        [(Call(whole(2), -1), ValueError, "negative integer powers")],
        function=xp.power,
    ),
    Record(
        "clip",
        np.clip,
        st.builds(Call, floats(), st.none() | floats((), -1, 0), floats((), 0, 1)),
        [Call(uniform(), -1.0, None), Call(uniform(0), -1.0, 1.0)],
        [no_broadcast(uniform(2), uniform(3))],
    ),
    Record(
        "where",
        np.where,
        st.builds(Call, integers(same_shape, 0, 1).map(lambda x: x.astype(bool)), floats(same_shape), floats(())),
        [Call(np.array(True), uniform(), 0.0), Call(np.zeros(0, bool), uniform(0), 1.0)],
        [(Call(np.ones(2, bool), uniform(3), 0.0), ValueError, "do not broadcast")],
    ),
    *[
        binary(name, getattr(np, name), (-2, 2), (-2, 2), integers)
        for name in (
            *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
            *("logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor"),
        )
    ],
    *[binary(name, getattr(np, name), (-9, 9), (0, 5), integers) for name in ("left_shift", "right_shift")],
    *[unary(name, getattr(np, name), -2, 2, integers) for name in ("logical_not", "invert")],
    *[binary(name, getattr(np, name), (-40, 40), (-40, 40), integers) for name in ("gcd", "lcm")],
]
