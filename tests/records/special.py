"""Elementwise functions beyond the basic ones, and the reductions in the log domain."""

import jax
import numpy as np
from hypothesis import strategies as st
from scipy import special

import autodiff.numpy as xp
from tests.support.records import (
    Call,
    Record,
    axes_of,
    binary,
    floats,
    integers,
    no_broadcast,
    not_an_array,
    reduction,
    shapes,
    solid_shapes,
    unary,
    uniform,
    whole,
)

POSITIVE, UNIT = (0.5, 2.0), (-0.8, 0.8)
ODD = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -2.5])
MASK = np.array([[True, False, True], [False, True, True]])


def with_edges(record, *calls):
    record.edges += calls
    return record


def like_jax(name):
    return unary(name, getattr(jax.nn, name), -8, 8)


@st.composite
def grouped(draw):
    x = draw(floats(solid_shapes))
    return Call(x, axis=draw(axes_of(x.ndim)))


def normalizer(name):
    reference = getattr(jax.nn, name)
    edges = [Call(uniform(), None), Call(uniform(0, 2)), Call(uniform(2, 3), -1, MASK)]
    errors = [(Call(uniform(2), axis=1), np.exceptions.AxisError, "axis 1 is out of bounds")]
    return Record(name, reference, grouped(), edges, errors)


@st.composite
def weighted(draw):
    a = draw(floats(solid_shapes))
    return Call(a, draw(axes_of(a.ndim)), draw(floats(a.shape[-1:], *POSITIVE)), draw(st.booleans()))


RECORDS = [
    *[
        unary(name, getattr(np, name))
        for name in ("fabs", "expm1", "exp2", "atan", "sinh", "cosh", "asinh", "sinc", "deg2rad", "rad2deg")
    ],
    *[unary(name, getattr(np, name), *POSITIVE) for name in ("reciprocal", "cbrt", "log1p", "log2", "log10")],
    *[unary(name, getattr(np, name), *UNIT) for name in ("tan", "asin", "acos", "atanh")],
    unary("acosh", np.acosh, 1.3, 4.0),
    unary("rsqrt", lambda x: x**-0.5, *POSITIVE),
    unary("logit", special.logit, 0.1, 0.9),
    *[unary(name, getattr(special, name), -4, 4) for name in ("erf", "erfc", "ndtr", "log_ndtr")],
    *[unary(name, getattr(special, name), 0.5, 5.0) for name in ("gammaln", "digamma", "gamma", "expi")],
    *[unary(name, getattr(special, name), -6, 6) for name in ("i0", "i1", "j0", "j1", "exprel")],
    *[unary(name, getattr(special, name), 0.2, 6.0) for name in ("i0e", "i1e", "erfcx")],
    unary("erfinv", special.erfinv, *UNIT),
    unary("ndtri", special.ndtri, 0.1, 0.9),
    *[binary(name, getattr(special, name), (0.5, 5.0), (0.5, 5.0)) for name in ("betaln", "gammainc", "gammaincc")],
    Record(
        "betainc",
        special.betainc,
        st.builds(Call, st.floats(0.5, 5), st.floats(0.5, 5), floats(shapes, 0.1, 0.9)),
        [Call(2.5, 1.5, uniform(low=0, high=1)), Call(2, 3, uniform(0, 2))],
        [no_broadcast(uniform(2), 1.0, uniform(3))],
    ),
    binary("nextafter", np.nextafter),
    Record(
        "polygamma",
        special.polygamma,
        st.builds(Call, st.integers(0, 3), floats(shapes, 0.5, 5.0)),
        [Call(1, uniform()), Call(2, uniform(0, 2)), Call([0, 2], uniform(3, 1, low=1))],
        [(Call(-1, uniform()), ValueError, "whole number"), (Call(0.5, uniform()), ValueError, "whole number")],
    ),
    *[binary(name, getattr(np, name), second=POSITIVE) for name in ("hypot", "atan2")],
    *[binary(name, getattr(np, name)) for name in ("logaddexp", "logaddexp2", "copysign", "heaviside", "fmax", "fmin")],
    *[binary(name, getattr(special, name), second=POSITIVE) for name in ("xlogy", "xlog1py")],
    binary("float_power", np.float_power, first=POSITIVE),
    *[
        with_edges(unary(name, getattr(np, name), -9, 9), Call(ODD))
        for name in ("floor", "ceil", "trunc", "rint", "isnan", "isinf", "isposinf", "isneginf", "isfinite")
    ],
    unary("signbit", np.signbit),
    Record(
        "round",
        np.round,
        st.builds(Call, floats(shapes, -90, 90), st.integers(-1, 1)),
        [Call(uniform()), Call(uniform(0), 2), Call(ODD, 1), Call(np.arange(-30, 30), -1), Call(whole(3), 1)],
        [(Call(uniform(2), 1.5), TypeError, "integer")],
    ),
    *[
        with_edges(
            binary(name, getattr(np, name), (-9, 9), POSITIVE),
            Call(uniform(4, low=-9, high=9), uniform(4, low=-2, high=-1, seed=1)),
            Call(np.arange(-7, 8)[:, None], np.array([-3, -1, 0, 2])),
        )
        for name in ("remainder", "fmod", "floor_divide", "divmod")
    ],
    with_edges(unary("nan_to_num", np.nan_to_num), Call(ODD, nan=1.0, posinf=2.0, neginf=3.0), Call(whole(2))),
    *[
        with_edges(binary(name, getattr(np, name), (0, 1), (0, 1), integers), Call(ODD, ODD), Call(ODD, ODD, **options))
        for name, options in (("isclose", {"equal_nan": True}), ("allclose", {"equal_nan": True, "rtol": 0.1}))
    ],
    Record(
        "array_equal",
        np.array_equal,
        st.builds(Call, integers(shapes, 0, 1), integers(shapes, 0, 1)),
        [Call(uniform(), uniform()), Call(uniform(0), uniform(0)), Call(ODD, ODD), Call(ODD, ODD, equal_nan=True)],
        [not_an_array(uniform(2))],
    ),
    *map(like_jax, ("relu6", "leaky_relu", "hard_tanh", "hard_sigmoid", "hard_silu", "selu", "soft_sign")),
    *map(like_jax, ("softplus", "log_sigmoid", "silu", "mish")),
    *[with_edges(like_jax(name), Call(uniform(5), uniform(low=1))) for name in ("elu", "celu")],
    with_edges(
        unary("gelu", lambda x, approximate=False: jax.nn.gelu(x, approximate), -4, 4),
        Call(uniform(3), approximate=True),
    ),
    Record(
        "glu",
        jax.nn.glu,
        st.builds(Call, floats((2, 4)), st.integers(-2, 1)),
        [Call(uniform(0, 2))],
        [(Call(uniform(3)), ValueError, "must be even")],
    ),
    *map(normalizer, ("softmax", "log_softmax")),
    with_edges(
        reduction("logsumexp", jax.nn.logsumexp),
        Call(uniform(2, 3), 1, None, False, False, MASK),
        Call(uniform(2, 3), 1, return_sign=True),
    ),
    Record(
        "logsumexp.weighted",
        jax.nn.logsumexp,
        weighted(),
        [
            Call(uniform(), None, uniform(low=1)),
            Call(uniform(0, 2), 0, uniform(2)),
            Call(uniform(2, 3), 1, uniform(3, seed=1), False, True),
            Call(uniform(2, 3), 1, uniform(3, low=1), True, False, MASK),
            Call(uniform(2), None, -1.0),
        ],
        [no_broadcast(uniform(2), None, uniform(3))],
        function=xp.logsumexp,
    ),
]
