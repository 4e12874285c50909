"""Every smooth elementwise operator agrees with mpmath through eighth order."""

from functools import partial

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.records import RECORDS
from tests.support.exact import SMOOTH, derivatives

ORDER = 8
ANYWHERE = [(-6.5,), (-4.1,), (-3.9,), (-1.55,), (-1.45,), (-0.7,), (0.3,), (1.3,), (4.1,)]
POSITIVE = [(0.03,), (0.8,), (17.0,)]
UNIT = [(-0.97,), (-0.3,), (0.6,)]
PAIRS = [(0.4, 1.7), (2.5, 0.3), (3.0, 2.0)]
POINTS = {
    **dict.fromkeys(("log", "log1p", "log2", "log10", "sqrt", "rsqrt"), POSITIVE),
    **dict.fromkeys(("asin", "acos", "atanh", "erfinv"), UNIT),
    **dict.fromkeys(("multiply", "divide", "hypot", "atan2", "logaddexp", "logaddexp2"), (*PAIRS, (-1.2, -0.5))),
    **dict.fromkeys(("power", "float_power", "xlogy", "xlog1py", "betaln"), PAIRS),
    **dict.fromkeys(("gammaln", "digamma", "polygamma", "gamma"), ((-7.5,), (-0.3,), (0.2,), (40.0,))),
    "gammainc": [(2.6, 0.3)],
    "gammaincc": [(0.4, 1.7)],
    "acosh": [(1.02,), (1.9,), (30.0,)],
    **dict.fromkeys(("logit", "ndtri", "betainc"), ((0.01,), (0.4,), (0.9,))),
}
LEADING = {"polygamma": (2,), "betainc": (2.5, 4.25)}


@pytest.mark.parametrize("name", SMOOTH)
def test_agrees_with_mpmath(name):
    ours, exact = (partial(f, *LEADING.get(name, ())) for f in (getattr(xp, name), SMOOTH[name]))
    points = np.array(POINTS.get(name, ANYWHERE))
    v = np.array([1.0, -0.75])[: points.shape[1]]
    series = lambda x: ad.taylor(lambda x: ours(*x), x, np.broadcast_to(v[:, None], x.shape), ORDER)
    got = np.array(ad.make_program(series, "planned")(points.T).interpret(points.T))
    for point, column in zip(points, got.T):
        expected = derivatives(lambda x: exact(*x), point, v, ORDER)
        np.testing.assert_allclose(column, expected, rtol=1e-10, atol=0, err_msg=f"at {point}")


def is_curved_and_elementwise(record):
    """Whether a call on 0-D floats, repeated over a matrix, mixes no entries and has a second derivative."""
    call = record.edges[0]
    if not call.arrays or any(x.ndim or x.dtype.kind != "f" for x in call.arrays):
        return False
    f = lambda xs: call.of_arrays(record.operator)(*xs)
    xs = [x * np.array([[1.0, -1.0], [0.5, 0.25]]) for x in call.arrays]
    try:
        program = ad.make_program(f, "planned")(xs)
    except (ValueError, TypeError, IndexError):
        return False
    if not all(node.op.pointwise or not node.level for node in program._ir.nodes):
        return False
    if [type_.dtype.kind for type_ in program._ir.output_types] != ["f"]:
        return False
    second = lambda xs: ad.taylor(f, xs, [np.ones_like(x) * (at + 1) for at, x in enumerate(xs)], 2)[2]
    return bool(np.any(ad.make_program(second, "planned")(xs).interpret(xs)))


def test_no_smooth_elementwise_operator_is_left_out():
    assert {record.operator.__name__ for record in RECORDS if is_curved_and_elementwise(record)} == set(SMOOTH)
