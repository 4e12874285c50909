"""Even functions of a 2-norm at the origin and away from it, against mpmath."""

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff.smoothing.of_roots import SERIES
from tests.support.along_a_line import WAYS, derivative, precise_derivative
from tests.support.comparing import assert_same, interpreted
from tests.support.counting import planned

DIRECTION, POINT = np.array([0.3, -1, 0.6]), np.array([1, 0.5, -0.3])


def of_norm(f):
    return lambda m, x: f(m, m.linalg.norm(x))


def rodrigues(m, w):
    angle, cross = m.linalg.norm(w), m.array([[0, -w[2], w[1]], [w[2], 0, -w[0]], [-w[1], w[0], 0]])
    return (m.sin(angle) / angle * cross + (1 - m.cos(angle)) / angle**2 * (cross @ cross))[0, 1]


def kernel(m, x):
    distances = m.linalg.norm(x[:, None, None] - x[:, None], axis=-1)
    return m.exp(-((distances[..., None] / np.array([1.0, 2])) ** 2)).sum()


EVEN = {
    "powers": of_norm(lambda m, r: r**2 + r**4 + r * (2 * r)),
    "cos": of_norm(lambda m, r: m.cos(2 * r)),
    "odd times odd": of_norm(lambda m, r: r * (m.atan(r) - m.asinh(r / 2)) + m.sin(r / 2) ** 2),
    "exponentials": of_norm(lambda m, r: m.exp(r) + m.exp(-r) + (m.exp(-2 * r) - m.exp(2 * r)) / r),
    "huber": of_norm(lambda m, r: m.where(r < 50, r**2 / 2, r) + m.i0(r)),
    "norm of a norm": lambda m, x: m.cos(m.hypot(m.linalg.norm(x[:2]), x[2])),
    "std": lambda m, x: m.exp(m.std(x) ** 2),
    "spelled out": lambda m, x: m.sinc(m.sqrt(m.sum(x**2))) + m.log(m.cosh((x @ x) ** 0.5)),
    "squashed": lambda m, x: (m.tanh(m.linalg.norm(x)) * (x / m.linalg.norm(x)))[0],
    "complex": lambda m, x: m.cos(abs(x[0] + 1j * x[1])),
    "kernel": kernel,
    "rotation vector": rodrigues,
}


@pytest.mark.parametrize("name", EVEN)
def test_at_the_origin_and_beyond(name, some, sweeping):
    order, points = 4 if sweeping else 2, [size * POINT for size in (0, 1e-6, 0.45, 3)]
    expected = [precise_derivative(EVEN[name], x, DIRECTION, order) for x in points]
    for way in some(WAYS[:: 1 + 4 * sweeping]):
        ours = derivative(EVEN[name], DIRECTION, order, way)
        assert_same([ours(x) for x in points], expected)


@pytest.mark.parametrize("name", SERIES)
def test_each_series_is_that_of_its_function(name):
    series, y = SERIES[name], 0.4
    total = sum(float(series.coefficient(k)) * y ** (2 * k + series.odd) for k in range(24))
    assert_same(interpreted(series.function, y), total, 1e-14)


@pytest.mark.parametrize(
    "f", [lambda m, r: r, lambda m, r: m.exp(r), lambda m, r: m.cos(r + 1), lambda m, r: m.exp(r) + m.exp(-2 * r)]
)
def test_what_is_not_even_has_no_derivative(f):
    assert np.isnan(derivative(of_norm(f), DIRECTION, 1, WAYS[0])(np.zeros(3)))


def test_a_norm_in_a_map_and_its_square_outside():
    f = lambda xs: xp.sum(ad.vmap(xp.linalg.norm)(xs) ** 2)
    assert_same(interpreted(ad.hessian(f), np.zeros((2, 3))).reshape(6, 6), 2 * np.eye(6))


def test_half_precision():
    assert_same(interpreted(ad.hessian(lambda x: xp.cos(xp.linalg.norm(x))), np.zeros(2, np.float16)), -np.eye(2))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_scaled_norm_keeps_its_range(scale):
    value, slope = interpreted(ad.value_and_grad(lambda x: (xp.linalg.norm(x) / scale) ** 2), scale * POINT)
    assert_same([value, slope * scale], [POINT @ POINT, 2 * POINT])


def test_an_even_part_is_left_alone_where_the_whole_is_not_smooth():
    def names(f):
        return {node.op.name for node in planned(ad.grad(lambda x: f(xp.linalg.norm(x))), POINT).nodes}

    assert "of_root" in names(lambda r: xp.cos(r) * xp.exp(r**2))
    assert "of_root" not in names(lambda r: xp.cos(r) * xp.exp(r))


def test_an_even_exponent_that_changes_between_calls():
    slopes = [ad.grad(lambda x: xp.linalg.norm(x) ** p)(np.zeros(2)) for p in (3, 5, 2, 4)]  # noqa: B023
    assert not np.any(slopes[2:])


def test_a_discarded_norm_may_be_nan():
    xs = np.stack([POINT, np.full(3, np.nan)])
    f = lambda t: xp.sum(xp.where(np.array([True, False]), xp.linalg.norm(t * xs, axis=1), 0) ** 2)
    assert_same(interpreted(ad.hessian(f), 0.0), 2 * POINT @ POINT)
