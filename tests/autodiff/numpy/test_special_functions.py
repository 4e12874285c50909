"""Special functions in their tails, at removable points and where their formulas meet: ours, and JAX's imported."""

import jax
import numpy as np
import pytest
from jax.scipy import special as jax_special
from scipy import special

import autodiff as ad
import autodiff.jax as planned_jax
import autodiff.numpy as xp
from tests.support.comparing import interpreted, nested
from tests.support.exact import SMOOTH, derivatives

inf, nan = np.inf, np.nan
SEAMS = [1e-9, 11.9, 12.1, -23.9, 24.1]
SHAPES_AND_POINTS = [(1e-6, 0.3), (1e-6, 3), (1, 1e-6), (3, 1e-4), (3, 60), (10.1, 11), (50, 5), (300, 400)]
# A function, a direction, and points.
CASES = [
    *[(name, [1], [0, *SEAMS, 80]) for name in ("i0", "i1", "j0", "j1")],
    *[(name, [1], [*SEAMS, 1e3]) for name in ("i0e", "i1e")],
    ("erfcx", [1], [-5, 0, 1.05, 1.07, 2.8, 2.9, 30, 1e4]),
    ("erfinv", [1], [0, 1e-20, -0.6, 0.999999]),
    ("ndtri", [1], [1e-8, 0.5, 0.9999]),
    ("gamma", [1], [1e-5, -0.7, 9.9, 10.1, 30.5]),
    ("exprel", [1], [0, 1e-9, 4.9, -5.1, 60, -1e4]),
    ("expi", [1], [1e-6, -1.2, -1.3, -60, 19.9, 20.1, 39.9, 40.1]),
    ("betaln", [1, 0], [(2, 2), (1e8, 0.5), (3, 1e7), (1e-5, 4), (1e6, 2e6), (-0.5, 3)]),
    ("gammainc", [1, 0], SHAPES_AND_POINTS[2:]),
    ("gammaincc", [1, -0.75], SHAPES_AND_POINTS),
    ("gammaincc", [0, 1], SHAPES_AND_POINTS),
    ("betainc", [0, 0, 1], [(0.01, 0.02, 0.4), (0.5, 300, 0.002), (300, 0.5, 0.99), (200, 300, 0.1), (2, 3.5, 1e-7)]),
]


def along(f, v):
    """Derivatives 0 to 4 at each column of points. An argument that does not move gets no tangent."""
    line = lambda x, t: f(*[row + t * step if step else row for row, step in zip(x, v)])
    return lambda x: xp.stack(ad.taylor(lambda t: line(x, t), xp.zeros((), x.dtype), xp.ones((), x.dtype), 4), 1)


def check_through_fourth_order(name, v, points):
    x = np.float32(points).reshape(-1, len(v))
    expected = [derivatives(lambda x: SMOOTH[name](*x), point.tolist(), v, 4, digits=45) for point in x]
    functions = [getattr(xp, name), *([ad.from_jax(getattr(jax_special, name))] if hasattr(jax_special, name) else [])]
    for f in functions:
        np.testing.assert_allclose(
            interpreted(along(f, v), np.float64(x.T)), expected, rtol=1e-12, atol=0, err_msg=name
        )
    single = interpreted(along(functions[0], v), x.T)
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, expected, rtol=1e-4, atol=1e-36, err_msg=name)


def test_relative_accuracy_through_fourth_order(some):
    for name, v, points in some(CASES, 6):
        check_through_fourth_order(name, v, some(points, 3))


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: xp.gammainc(1.0, x), 0.0, [0, 1, -1, 1, -1]),
        (lambda x: xp.gammaincc(3.0, x), 0.0, [1, 0, 0, -1, 3]),
        (lambda a: xp.gammainc(a, 0.0), 2.0, [0, 0, 0, 0, 0]),
        (lambda a: xp.gammainc(a, a + inf), 2.0, [1, 0, 0, 0, 0]),
        (lambda t: xp.gammainc(5 + t, t), 0.0, [0, 0, 0, 0, 0]),
        (lambda x: xp.betainc(2.0, 2.0, x), 0.0, [0, 0, 6, -12, 0]),
        (lambda x: xp.betainc(2.0, 2.0, x), 1.0, [1, 0, -6, -12, 0]),
        (xp.i0e, 0.0, [1, 0, 1 / 2, 0, 3 / 8]),
        (xp.i1e, 0.0, [0, 1 / 2, 0, 3 / 8, 0]),
    ],
)
def test_ends_of_the_domain(f, x, expected):
    np.testing.assert_allclose(interpreted(along(f, [1]), np.array([[x]])), [expected], rtol=1e-13, atol=1e-12)


@pytest.mark.parametrize("name", ["i1", "erfcx", "ndtri", "betaln"])
def test_jaxs_pieces_are_recognised_under_its_maps(name):
    theirs, ours = (getattr(lib, name) for lib in (jax_special, xp))
    x, others = np.array([[1e-3, 0.13, 0.6]]), [1e-9] * (name == "betaln")
    slopes = jax.vmap(planned_jax.grad(lambda x: theirs(x, *others)))
    got = jax.vmap(planned_jax.grad(lambda row: slopes(row).sum()))(x)
    expected = interpreted(ad.vmap(nested(ad.grad, lambda x: ours(x, *others), 2)), x[0])
    np.testing.assert_allclose(got[0], expected, rtol=1e-13)


def test_betainc_has_no_derivative_in_its_shapes():
    with pytest.raises(NotImplementedError, match="in x alone"):
        ad.grad(xp.betainc)(2.0, 3.0, 0.5)


def test_many_entries_with_small_and_large_shapes():
    rng = np.random.default_rng(0)
    (a, b), share = 10 ** rng.uniform(-1, 5, (2, 1100)), rng.uniform(0.001, 0.999, 1100)
    x, y = special.gammaincinv(a, share), special.betaincinv(a, b, share)
    np.testing.assert_allclose(interpreted(xp.gammaincc, a, x), special.gammaincc(a, x), rtol=1e-11)
    np.testing.assert_allclose(interpreted(xp.betainc, a, b, y), special.betainc(a, b, y), rtol=1e-11)


@pytest.mark.full_xla
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 3e-5)])
def test_compiled_values_at_the_extremes(dtype, rtol, some):
    sizes = np.array([0, 1e-30, 0.25, 1, 3, 30.5, 80.25, 1e30, nan], dtype)
    x, names = np.concatenate([sizes, -sizes]), ("erfinv", "erfcx", "ndtri", "i0e", "i1e", "gamma", "exprel", "expi")
    names = some(names, 2)
    for name, got in zip(names, ad.jit(lambda x: [getattr(xp, each)(x) for each in names])(x)):
        np.testing.assert_allclose(got, getattr(special, name)(x), rtol, np.finfo(dtype).tiny, err_msg=name)


def test_shapes_of_extreme_size():
    np.testing.assert_allclose(interpreted(lambda a: xp.gammainc(a, a), np.array(1e30)), 0.5, rtol=1e-12)
    np.testing.assert_allclose(interpreted(lambda a: xp.betainc(a, a, a), np.array(1e-200)), 0.5, rtol=1e-12)
