"""A pass changes cost and rounding only."""

import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.ir import interpreter
from prims.passes import tile_choice
from prims.primitives import elementwise

pytestmark = [pytest.mark.full_xla, pytest.mark.usefixtures("float32")]
rng = np.random.default_rng(0)


def both_ways(f, *args, **options):
    """The optimized program's results on the interpreter and on XLA."""
    ours = lambda *args: f(xp, *args)
    with ad.options(**options):
        return ad.make_program(ours)(*args).interpret(*args), np.asarray(ad.jit(ours)(*args))


def filled(shape, *values):
    return np.resize(np.float32(values), shape)


LARGE, SMALL = filled((500, 8), 1e36), filled((8, 600), 1e-4)
OPPOSED = np.float32([[1e8, 1, 3e38], [-1e8, 1, -3e38]])
OFFSET = np.float32(1.2e7) + filled((3, 16), 0, 1, 2, 3)
THIN = filled((2, 128), 1e4), filled((2, 128), 0.5)
# name: a function for NumPy or for us, and its arguments
REGROUPED = {
    "a scale between sums": (lambda xp, x: xp.sum(xp.sum(x, 1) * 1e-4), LARGE),
    "a scale between sums of magnitudes": (lambda xp, x: xp.sum(xp.sum(abs(x), 1) / 3e3), LARGE),
    "an inner sum that cancels": (lambda xp, x: xp.sum(xp.sum(x, 0)), np.tile(OPPOSED, 40)),
    "a sum of products": (lambda xp, x, w: xp.sum(x @ w, 0), LARGE, SMALL),
    "a sum of many products": (lambda xp, x, w: xp.sum(x @ w, 0), filled((900, 8), 1e36), SMALL),
    "a product with a repeated factor": (lambda xp, x, c: xp.broadcast_to(c, (500,)) @ x, LARGE, np.float32(1e-4)),
    "squares about a given centre": (
        lambda xp, x, c: xp.stack([xp.sum(x, -1), xp.sum((x - c[:, None]) ** 2, -1)]),
        OFFSET,
        OFFSET[:, 0],
    ),
    "squares about the mean": (lambda xp, x: xp.var(x, -1), np.float32(1e6) + filled((3, 16), 0, 1, 2, 3)),
    "a term between products": (lambda xp, a, b, w: a.T @ a + w + b.T @ b, *THIN, filled((128, 128), -2e8)),
}


@pytest.mark.parametrize("name", REGROUPED)
def test_no_overflow_or_cancellation_is_introduced(name):
    f, *args = REGROUPED[name]
    for got in both_ways(f, *args):
        np.testing.assert_allclose(got, f(np, *map(np.float64, args)), rtol=1e-4)


SIGNED = {
    "zero minus": lambda xp, x: 0.0 - x,
    "plus zero": lambda xp, x: x + 0.0,
    "zero minus a negation": lambda xp, x: 0.0 - (-x),
    "minus a negative zero": lambda xp, x: x - (-0.0),
    "a short sum": lambda xp, x: xp.sum(2 * x, -1),
    "a sum of repeats": lambda xp, x: xp.sum(xp.broadcast_to(x, (4, *x.shape)), 0),
}


@pytest.mark.parametrize("name", SIGNED)
def test_a_zero_keeps_its_sign(name):
    x = filled((128, 3), 0, 0, 0, -0.0, -0.0, -0.0)
    for got in both_ways(SIGNED[name], x):
        np.testing.assert_array_equal(np.signbit(got), np.signbit(SIGNED[name](np, x)))


@pytest.mark.parametrize(
    ("dtype", "budget", "threads"), [(jnp.bfloat16, None, 1), (jnp.float16, 2**12, 1), (jnp.bfloat16, 2**12, 2)]
)
def test_narrow_sums_accumulate_in_float32(dtype, budget, threads, monkeypatch):
    monkeypatch.setattr(tile_choice, "_WORK_PER_LAUNCH", 1)

    def sums(xp, x):
        w = xp.ones((2, 8), dtype)
        by_product, by_bias = ad.grad(lambda w, b: xp.sum(abs(x @ w + b) * x[:, :1]), (0, 1))(w, w[0])
        of_repeats = ad.grad(lambda b: xp.sum(x + b))(w[0, 0]) / 2
        scattered = xp.segment_sum(x[:, 0], np.zeros(len(x), int), 1)
        return xp.stack([by_product[0, 0], by_bias[0], of_repeats, scattered[0], xp.cumsum(x[:, 0])[-1]])

    x = np.full((6001, 2), 1.0078125, dtype)
    for got in both_ways(sums, x, memory_budget=budget, threads=threads):
        np.testing.assert_allclose(np.float64(got), 6001 * 1.0078125 ** np.array([2, 1, 0, 1, 1]), rtol=0.005)


def features(xp, xs, w):
    return xp.tanh(xp.tanh(xs @ w) @ w.T @ w)


def scores(xp, xs, w):
    return xp.sum(features(xp, xs, w) ** 2, 1)


TIES = {
    "the maximum": lambda xp, y: xp.sum(y == xp.max(y)),
    "the minimum of a multiple": lambda xp, y: xp.sum(2 * y == 2 * xp.min(y)),
    "a difference with the minimum": lambda xp, y: xp.min(xp.sqrt(y - xp.min(y))),
    "a quotient by the largest magnitude": lambda xp, y: xp.max(y / xp.max(abs(y))),
    "an order statistic": lambda xp, y: xp.sum(y == xp.sort(y)[100]),
    "an entry picked by a sum": lambda xp, y: xp.sum(y - xp.sum(y * (np.arange(len(y)) == 7)) == 0),
    "each row with itself": lambda xp, y: xp.sum(y[::-1][::-1] - y == 0),
}


@pytest.mark.parametrize("name", TIES)
def test_no_value_meets_a_second_computation_of_itself(name, monkeypatch):
    xs, w = np.float32(rng.normal(size=(203, 2))), np.float32(rng.normal(size=(2, 16)) / 4)
    with ad.options(memory_budget=1024, threads=1):
        program = ad.make_program(lambda xs, w: TIES[name](xp, scores(xp, xs, w)))(xs, w)
    assert "scan" in str(program)
    expected, run_equation = TIES[name](np, scores(np, xs, w)), interpreter.run_equation

    def never_twice_alike(node, operands):
        results = run_equation(node, operands)
        return [results[0] * np.float32(rng.uniform(0.999, 1.001))] if node.op is elementwise.tanh else results

    monkeypatch.setattr(interpreter, "run_equation", never_twice_alike)
    assert program.interpret(xs, w) == expected


def test_the_gradient_of_a_maximum_over_a_large_batch():
    step = ad.jit(ad.grad(lambda ws, xs: xp.max(xp.tanh(xp.tanh(xs @ ws[0]) @ ws[1]) @ ws[2])))
    for seed in range(4):
        draw = np.random.default_rng(seed).normal
        ws = [np.float32(draw(size=(m, n)) / m**0.5) for m, n in [(3, 128), (128, 128), (128, 1)]]
        xs = np.float32(draw(size=(20_000, 3)) / 2)
        hidden = np.tanh(np.tanh(xs @ ws[0]) @ ws[1])
        np.testing.assert_allclose(step(ws, xs)[2][:, 0], hidden[np.argmax(hidden @ ws[2])], atol=1e-3)


EDGES = np.float32([0, -0.0, 1.5, -1.5, 300, -300, 1e20, -1e20, np.inf, -np.inf, np.nan])
FOLDED = {
    **{f"a cast to {to}": lambda xp, x, y, to=to: xp.astype(x, to) for to in ("int8", "uint8", "int32", "uint32")},
    "sign": lambda xp, x, y: xp.sign(x),
    "maximum": lambda xp, x, y: xp.maximum(x, y),
    "minimum": lambda xp, x, y: xp.minimum(x, y),
    "max": lambda xp, x, y: xp.max(xp.stack([x, y]), 0),
}


@pytest.mark.parametrize("name", FOLDED)
def test_a_folded_constant_is_what_jax_computes(name):
    x, y = np.meshgrid(EDGES, EDGES)
    got = ad.make_program(lambda: FOLDED[name](xp, xp.asarray(x), xp.asarray(y)))().interpret()
    expected = np.asarray(FOLDED[name](jnp, x, y))
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))
