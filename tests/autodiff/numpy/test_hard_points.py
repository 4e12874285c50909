"""Smooth points at which the obvious derivative rule gives NaN, overflows or loses its relative accuracy."""

import inspect
from functools import reduce

import numpy as np
import pytest
from scipy import special

import autodiff as ad
import autodiff.numpy as xp
from tests.support.along_a_line import ROUTES, by_grad
from tests.support.exact import SMOOTH, derivatives, exact

inf, nan = np.inf, np.nan
ONE, TWO, THREE = [1.0], [1.0, -2.0], [1.0, -2.0, 0.5]
WEIGHTS = np.array([2.0, -1.0, 3.0])


def assert_derivatives(f, x, v, expected, routes=ROUTES):
    """Each route gives the expected derivatives from order 0 up, and XLA's rewrites do not spoil the last."""
    x, v = np.array(x), np.array(v)

    def all_routes(x):
        rows = []
        for route in routes:
            nested = [f]
            for _ in expected[1:]:
                nested.append(route(nested[-1], v))
            rows.append([g(x) for g in nested])
        return rows

    planned = ad.make_program(all_routes, "planned")(x)
    np.testing.assert_allclose(planned.interpret(x), [expected] * len(routes), rtol=1e-11, atol=0)
    highest = reduce(by_grad, [v] * (len(expected) - 1), f)
    np.testing.assert_allclose(ad.jit(highest)(x), expected[-1], rtol=1e-11, atol=0)


def unary(name, *points, scaled=False, **options):
    f = lambda lib, x: getattr(lib, name)(x[0], **options)
    return [pytest.param(f, [x], [x / 3] if scaled else ONE, id=f"{name}({x})") for x in points]


def case(label, f, x, v):
    return pytest.param(f, x, v, id=label)


TAILS = [
    *unary("softplus", -90.0, 0.0, 70.0),
    *unary("log_sigmoid", -60.0, 85.0),
    *unary("silu", -75.0, 55.0),
    *unary("gelu", -14.0, 11.0),
    *unary("gelu", -8.0, 7.5, approximate=True),
    *unary("mish", -60.0, 35.0),
    *unary("elu", -80.0, -1e-13),
    *unary("expm1", -70.0, 1e-15),
    *unary("erf", 9.0, 1e-13),
    *unary("erfc", -8.0, 15.0),
    *unary("ndtr", -20.0, 12.0),
    *unary("log_ndtr", -300.0, 13.0),
    *unary("soft_sign", 1e12),
    *[param for name in ("asin", "acos", "atanh") for param in unary(name, 2e-14, 1 - 1e-12)],
    *[param for name in ("atan", "asinh", "sinh", "cosh", "tan") for param in unary(name, 2e-14)],
    *unary("acosh", 1 + 1e-12),
    case("logaddexp tie", lambda lib, x: lib.logaddexp(*x), [2.0, 2.0], TWO),
    case("logaddexp gap", lambda lib, x: lib.logaddexp(*x), [0.0, -65.0], TWO),
    case("logaddexp offset", lambda lib, x: lib.logaddexp(*x), [-3e14, -3e14 + 2], TWO),
    case("hypot thin", lambda lib, x: lib.hypot(*x), [1.0, 1e-11], [1.0, 0.0]),
    case("hypot tie", lambda lib, x: lib.hypot(*x), [-2.0, 2.0], TWO),
    case("atan2 on an axis", lambda lib, x: lib.atan2(*x), [3.0, 0.0], TWO),
]
GROUPS = {
    "logsumexp": lambda lib, x: lib.logsumexp(x),
    "weighted": lambda lib, x: lib.logsumexp(x, b=WEIGHTS),
    "softmax first": lambda lib, x: lib.softmax(x)[0],
    "softmax weighted": lambda lib, x: sum(lib.softmax(x) * WEIGHTS),
    "log_softmax first": lambda lib, x: lib.log_softmax(x)[0],
    "log_softmax last": lambda lib, x: lib.log_softmax(x)[2],
}
LOG_DOMAIN = [
    case(f"{name} {kind}", f, x, THREE)
    for name, f in GROUPS.items()
    for kind, x in {"dominant": [0.0, -60.0, -58.0], "offset": [5e13, 5e13 - 1, 5e13], "masked": [0.5, -inf, 0]}.items()
]
SINGULARITIES = [
    *unary("sinc", 0.0, 1e-9, -0.02, 0.45, 1e6 + 0.3),
    case("xlogy", lambda lib, x: lib.xlogy(*x), [0.0, 3.0], TWO),
    case("xlogy of a tiny y", lambda lib, x: lib.xlogy(2.0, x[0]), [3e-200], [1e-200]),
    case("xlog1py", lambda lib, x: lib.xlog1py(*x), [0.0, 0.0], TWO),
]
OVERFLOWS = [
    *[param for name in ("asinh", "acosh") for param in unary(name, 3e170, scaled=True)],
    *unary("atan", 3e120, scaled=True),
    *unary("reciprocal", 3e-120, scaled=True),
    *[param for name in ("log", "log2", "sqrt", "rsqrt", "cbrt") for param in unary(name, 3e-150, 3e200, scaled=True)],
    case("negative power", lambda lib, x: x[0] ** -1, [3e-120], [1e-120]),
    case("fractional power", lambda lib, x: x[0] ** 0.75, [3e-150], [1e-150]),
    *[
        case(f"{name} {scale}", lambda lib, x, name=name: getattr(lib, name)(*x), [3 * scale, 5 * scale], [scale] * 2)
        for name in ("hypot", "atan2", "divide")
        for scale in (1e-200, 1e200)
    ],
]


@pytest.mark.parametrize(("f", "x", "v"), TAILS + LOG_DOMAIN + SINGULARITIES + OVERFLOWS)
def test_relative_accuracy(f, x, v, some):
    expected = derivatives(lambda x: f(exact, x), x, v, 3, digits=120)
    assert_derivatives(lambda x: f(xp, x), x, v, expected, some(ROUTES))


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: x**2.0, 0.0, [0, 0, 2, 0, 0]),
        (lambda x: x**0, 0.0, [1, 0, 0]),
        (lambda x: x**3.5, 0.0, [0, 0, 0, 0]),
        (lambda x: xp.sum(x ** np.array([0.0, 1.0, 3.0])), 0.0, [1, 1, 0, 6, 0]),
        (lambda x: xp.sum(x ** np.arange(3)), 0.0, [1, 1, 2, 0]),
        (lambda x: 0.0**x, 1.5, [0, 0, 0, 0]),
        (lambda x: x ** (x + 4), 0.0, [0, 0, 0, 0, 24]),
        (lambda x: xp.xlogy(0.0, x), 0.0, [0, 0, 0]),
        (lambda x: xp.xlogy(0.0, x), 1e-200, [0, 0, 0, 0, 0]),
        (lambda x: xp.sum(x ** np.array([1.0, 2.0])), 1e-150, [1e-150, 1, 2, 0, 0]),
        (lambda x: xp.mish(x) + xp.gelu(x, approximate=True), -inf, [0, 0, 0, 0]),
        (lambda x: xp.mish(x) + xp.gelu(x, approximate=True), 1e200, [2e200, 2, 0, 0]),
        (lambda x: xp.elu(x), 900.0, [900, 1, 0]),
        (lambda x: xp.silu(x) + xp.gelu(x) + xp.softplus(x), -inf, [0, 0, 0]),
        (lambda x: xp.gelu(x), 1e200, [1e200, 1, 0, 0, 0]),
        (lambda x: xp.logaddexp(xp.logaddexp(x - inf, -inf), x * x), 3.0, [9, 6, 2, 0]),
        (lambda x: xp.logaddexp(xp.logsumexp(x * WEIGHTS - inf), x * x), 3.0, [9, 6, 2, 0]),
        (lambda x: xp.logaddexp(xp.logsumexp(x * WEIGHTS, b=np.zeros(3)), x * x), 3.0, [9, 6, 2, 0]),
        (lambda x: xp.logsumexp(xp.stack([x, x + 900]), b=np.array([1.0, 0.0])), 3.0, [3, 1, 0]),
        (lambda x: xp.sum(xp.softmax(x * WEIGHTS - inf)), 3.0, [0, 0, 0]),
        (lambda x: xp.sum(xp.exp(xp.log_softmax(x * WEIGHTS, where=False))), 3.0, [0, 0, 0]),
        (lambda x: xp.softmax(xp.sqrt(x * WEIGHTS), where=WEIGHTS > 2)[2], 3.0, [1, 0, 0]),
    ],
)
def test_exact_values(f, x, expected, some):
    assert_derivatives(f, x, 1.0, expected, some(ROUTES, 2))


@pytest.mark.parametrize(("x", "y"), [(3e-150, 0.75), (3e-150, 2.0), (3e-150, 0.0), (3e-150, -0.5), (3e150, 0.75)])
def test_a_traced_exponent_at_a_base_of_extreme_size(x, y, some):
    expected = derivatives(lambda z: z[0] ** z[1], [x, y], [x / 3, 0.01], 4, digits=120)
    assert_derivatives(lambda z: z[0] ** z[1], [x, y], [x / 3, 0.01], expected, some(ROUTES))


@pytest.mark.parametrize("scale", [1e-200, 1e-60, 1e60, 1e200])
def test_a_scalar_step_of_the_size_of_the_point(scale):
    expected = [np.log(2 * scale), 0.5, -0.25, 0.25, -0.375, 0.75, -1.875]
    assert_derivatives(xp.log, 2 * scale, scale, expected)


def test_a_masked_entry_drops_out_of_an_entropy():
    def entropy(lib, x):
        return sum(lib.xlogy(p, p) for p in lib.softmax(x))

    expected = derivatives(lambda x: entropy(exact, x), [0.3, 1.0], TWO, 3)
    assert_derivatives(lambda x: entropy(xp, x), [0.3, 1.0, -inf], THREE, expected)


@pytest.mark.parametrize("name", sorted(set(SMOOTH) - {"polygamma", "betainc"}))
def test_single_precision_stays_single_and_accurate(name, float32):
    x = np.array([1.75, 0.5] if name == "acosh" else [0.375, 1.5], np.float32)
    arity = sum(p.default is p.empty for p in inspect.signature(getattr(xp, name)).parameters.values())
    series = lambda x: ad.taylor(lambda x: getattr(xp, name)(*x[:arity]), x, np.float32(TWO), 3)
    got = np.array(ad.make_program(series, "planned")(x).interpret(x))
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, derivatives(lambda x: SMOOTH[name](*x[:arity]), x.tolist(), TWO, 3), rtol=3e-5)


@pytest.mark.full_xla
def test_compiled_quotients_are_not_regrouped():
    assert ad.jit(lambda a, b, c: (a / b / c, a / (b / c)))(*np.full(3, 2.0**-700)) == (2.0**700, 2.0**-700)


@pytest.mark.parametrize("f", [xp.hypot, xp.atan2])
def test_the_origin_has_no_derivative(f):
    assert np.isnan(ad.grad(lambda x: f(*x))(np.zeros(2))).all()


@pytest.mark.full_xla
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 3e-5)])
def test_compiled_values_match_numpy_at_the_extremes(dtype, rtol):
    huge = float(np.finfo(dtype).max) / 4
    sizes = np.array([0, 1e-30, 1e-5, 0.25, 1, 1.75, 8.5, 80.25, huge, inf, nan], dtype)
    x = np.concatenate([sizes, -sizes])
    unary = {name: getattr(np, name) for name in ("sinh", "cosh", "asinh", "acosh", "atanh", "asin", "acos", "atan")}
    unary |= {name: getattr(np, name) for name in ("log2", "log10", "exp2", "ceil", "trunc", "cbrt")}
    unary |= {name: getattr(special, name) for name in ("logit", "ndtr", "log_ndtr", "softplus")}
    binary = {name: getattr(np, name) for name in ("hypot", "logaddexp", "copysign", "heaviside", "fmax", "remainder")}
    binary |= {"xlogy": special.xlogy}
    for references, args in ((unary, [x]), (binary, [x[:, None], x])):
        results = ad.jit(lambda *args, names=references: {name: getattr(xp, name)(*args) for name in names})(*args)
        for name, got in results.items():
            with np.errstate(all="ignore"):
                expected = references[name](*[arg.astype(float) for arg in args]).astype(dtype)
            assert got.dtype == dtype
            np.testing.assert_allclose(got, expected, rtol=rtol, atol=np.finfo(dtype).tiny, err_msg=name)


@pytest.mark.full_xla
def test_compiled_results_are_exact_where_numpy_s_are():
    k = np.arange(1.0, 23)
    np.testing.assert_array_equal(xp.log2(2**k), k)
    np.testing.assert_array_equal(xp.log10(10**k), k)
    np.testing.assert_array_equal(xp.exp2(k), 2**k)
    np.testing.assert_array_equal(xp.hypot(5 * k, 12 * k), 13 * k)
    np.testing.assert_array_equal(ad.jit(lambda x: x // 41.0)(41 * k), k)
    np.testing.assert_array_equal(ad.jit(lambda x: x.round(1))(k / 10 + 0.01), k / 10)
