import jax
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.cost import peak_bytes
from prims.passes import tile_choice
from prims.runtime.threads import has_threads
from tests.support.comparing import interpreted

rng = np.random.default_rng(0)
PARAMS = [rng.normal(size=shape) for shape in [(2, 5), (5, 5), (5,)]]


def network(params, x):
    return xp.tanh(xp.tanh(x @ params[0]) @ params[1]) @ params[2]


def residuals(params, xs):
    # The logarithm would turn a row of zero padding into an infinity.
    return ad.vmap(lambda x: ad.laplacian(network, 1)(params, x) + xp.log(x[0]))(xs)


def centred(params, xs):
    hidden = xp.tanh(xs @ params[0])
    return xp.mean(xp.sin((hidden - xp.mean(hidden, 0)) @ params[1]) ** 2)


def pairwise(params, xs):
    features = xp.tanh(xs @ params[0])
    return xp.sum(xp.exp(-xp.sum((features[:, None] - features[None]) ** 2, -1)))


def softmax_weights(params, xs):
    squares = residuals(params, xs) ** 2
    return xp.sum(xp.softmax(squares) * squares)


def standardised(params, xs):
    errors = residuals(params, xs)
    return xp.mean(((errors - xp.mean(errors)) / xp.std(errors)) ** 4)


def recomputed(params, xs):
    layer = ad.checkpoint(lambda w, hidden: xp.tanh(xp.sin(hidden @ w.T)))
    return xp.mean(layer(params[1], layer(params[1], layer(params[0].T, xs))) ** 2)


def messages(params, xs, rounds=2, add=lambda nodes, to, sent: nodes.at[to].add(sent)):
    source, to = (xp.astype(100 * xs[:, at], np.int32) % 7 for at in (0, 1))
    nodes = xp.outer(np.linspace(-1, 1, 7), params[2])
    for _ in range(rounds):
        nodes = xp.tanh(add(nodes, to, xp.sin(xp.tanh(xs @ params[0] + nodes[source]) @ params[1]) / 50))
    return xp.sum(nodes**2)


def rolled_out(params, xs, wrap=lambda step: step):
    """It carries rows, a time without rows and a sum over the rows."""

    def step(carry, rate):
        hidden, time, cost = carry
        hidden = hidden + rate * xp.tanh(hidden @ params[1] + xp.sin(time) * params[2])
        return (hidden, time + 0.1, cost + xp.mean(hidden**2)), hidden[:, 0]

    (hidden, time, cost), firsts = ad.scan(wrap(step), (xs @ params[0], 0.0, xp.zeros(())), params[2][:5] / 4)
    return xp.mean(xp.sin(hidden)) * time + cost + xp.mean(firsts**2)


def branching(params, xs):
    inner = lambda hidden: xp.sin(xp.tanh(hidden @ params[1]))
    return xp.mean(ad.cond(params[2][0] < 9, inner, lambda hidden: 2 * hidden, xp.tanh(xs @ params[0])) ** 2)


def settling(params, xs):
    halve = lambda x: ad.while_loop(lambda h: xp.sum(h * h) > 0.1, lambda h: xp.sin(h) / 2, xp.tanh(x @ params[0]))
    return xp.sum(xp.cos(ad.vmap(halve)(xs)))


def three_batches(params, xs):
    return sum(xp.mean(network(params, part) ** 2) for part in (xs[::3], xs[1::3][1:], xs[2::3][3:]))


FOLLOWED = {
    "three batches": ad.grad(three_batches),
    "softmax weights": ad.value_and_grad(softmax_weights),
    "standardised": ad.value_and_grad(standardised),
    "checkpoints": ad.value_and_grad(recomputed),
    "messages": ad.value_and_grad(messages),
    "largest messages": lambda params, xs: messages(params, xs, 1, lambda nodes, to, sent: nodes.at[to].max(sent)),
    "a scan": ad.value_and_grad(rolled_out),
    "a scan of checkpoints": ad.value_and_grad(lambda params, xs: rolled_out(params, xs, ad.checkpoint)),
    "a branch": ad.value_and_grad(branching),
    "a loop for each row": settling,
}
PROGRAMS = {
    "mean": ad.value_and_grad(lambda params, xs: xp.mean(residuals(params, xs) ** 2)),
    "root of a mean": ad.value_and_grad(lambda params, xs: xp.sqrt(xp.mean(residuals(params, xs) ** 2))),
    "extremes": lambda params, xs: (xp.max(residuals(params, xs)), xp.min(residuals(params, xs))),
    "rows kept": residuals,
    "rows on another axis": lambda params, xs: xp.sum(xp.sin(xp.cos(params[0].T @ xs.T)) ** 3, 0),
    "gradient per row": ad.grad(lambda params, xs: xp.sum(residuals(params, xs)), (0, 1)),
    "two batches": ad.grad(lambda params, xs: xp.mean(residuals(params, xs)) + xp.mean(residuals(params, xs[::2]))),
    "batch statistics": ad.value_and_grad(centred),
    "pairs": ad.value_and_grad(pairwise),
}


def loops_in(program):
    return [node for node in program._ir.walk() if node.op.name == "scan"]


@pytest.mark.parametrize("rows", [256, 251])
@pytest.mark.parametrize("name", PROGRAMS)
def test_tiling_keeps_the_result(name, rows, some, monkeypatch):
    monkeypatch.setattr(tile_choice, "_WORK_PER_LAUNCH", 1)
    for threads in some([1, 2 + rows % 2]):
        f, xs = PROGRAMS[name], rng.uniform(0.5, 1, (rows, 2))
        with ad.options(memory_budget=2048, threads=threads):
            program = ad.make_program(f)(PARAMS, xs)
            compiled = ad.jit(f)(PARAMS, xs) if rows % 2 else program.interpret(PARAMS, xs)
        assert loops_in(program)
        assert has_threads(program._ir) == (threads > 1)
        for got, expected in zip(*map(jax.tree.leaves, (compiled, interpreted(f, PARAMS, xs))), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-12 * np.abs(expected).max())


@pytest.mark.parametrize("name", FOLLOWED)
def test_rows_are_followed_through(name, some, monkeypatch):
    monkeypatch.setattr(tile_choice, "_WORK_PER_LAUNCH", 1)
    f, xs = FOLLOWED[name], rng.uniform(0.5, 1, (251, 2))
    for threads in some([1, 2]):
        with ad.options(memory_budget=8192, threads=threads):
            program = ad.make_program(f)(PARAMS, xs)
        assert loops_in(program)
        for got, expected in zip(*map(jax.tree.leaves, (program.interpret(PARAMS, xs), interpreted(f, PARAMS, xs)))):
            np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-12 * np.abs(expected).max())
    wide = [np.ones(shape) for shape in [(2, 64), (64, 64), (64,)]]
    # Less than one layer's values.
    assert scratch(f, wide, np.ones((10**6, 2)), threads=1) < 10**6 * 64 * 8 / 3


MIXING = {
    "a mean": lambda hidden, total: (xp.sin(hidden - xp.mean(hidden, 0)), total),
    "a sum that feeds back": lambda hidden, total: (xp.sin(hidden * total), total + xp.sum(hidden)),
    "a sum that is not linear": lambda hidden, total: (xp.sin(hidden), xp.cos(total + xp.sum(hidden))),
    "a sum with another term": lambda hidden, total: (xp.sin(hidden), total + xp.sum(hidden) + 1),
    "a maximum": lambda hidden, total: (xp.sin(hidden), total + xp.max(hidden)),
    "a shift": lambda hidden, total: (xp.sin(xp.roll(hidden, 1, 0)), total + xp.sum(hidden[0])),
    "only a sum": lambda hidden, total: (xp.sin(hidden), total / 2 + xp.sum(hidden)),
}


@pytest.mark.parametrize("start", [0.0, 0.5])
@pytest.mark.parametrize("name", MIXING)
def test_a_scan_that_mixes_its_rows_keeps_them_together(name, start):
    def f(xs):
        step = lambda carry, _: (MIXING[name](*carry), None)
        (hidden, total), _ = ad.scan(step, (xp.tanh(xs @ PARAMS[0]), xp.full((), start)), np.zeros(3))
        return xp.sum(xp.cos(hidden) * xs[:, :1]) + total

    xs = rng.uniform(-0.1, 0.1, (100, 2))
    with ad.options(memory_budget=512):
        np.testing.assert_allclose(ad.make_program(f)(xs).interpret(xs), interpreted(f, xs), rtol=1e-10)


def test_wide_layers_are_not_computed_twice_to_save_a_little_memory():
    wide = [np.ones(shape) for shape in [(2, 512), (512, 512), (512,)]]
    assert not loops_in(ad.make_program(FOLLOWED["softmax weights"])(wide, np.ones((1024, 2))))
    assert loops_in(ad.make_program(FOLLOWED["softmax weights"])(wide, np.ones((2**16, 2))))


def scratch(f, *args, **options):
    with ad.options(**options):
        program = ad.make_program(f)(*args)._ir
    bodies = [node.params["body"] for node in program.walk() if node.op.name == "scan"]
    return sum(peak_bytes(part.nodes) for part in (program, *bodies))


def test_scratch_memory_does_not_grow_with_the_batch():
    sizes = [scratch(PROGRAMS["mean"], PARAMS, np.ones((rows, 2)), memory_budget=2**20) for rows in (10**4, 10**5)]
    # What does grow is one column of the input and its logarithm.
    assert max(sizes) < 2**21 + 10**5 * 8 * 2


def test_the_directions_of_a_large_hessian_are_blocked():
    def energy(r):
        squared = xp.sum((r[:, None] - r[None]) ** 2, -1) + xp.eye(len(r))
        return xp.sum(squared**-6 - squared**-3)

    assert scratch(ad.hessian(energy), np.ones((1000, 3))) < 2**31
    r = rng.normal(size=(12, 3)) * 3
    with ad.options(memory_budget=4096):
        program = ad.make_program(ad.hessian(energy))(r)
    assert loops_in(program)
    np.testing.assert_allclose(program.interpret(r), interpreted(ad.hessian(energy), r, planner=False), atol=1e-11)


def test_small_programs_and_those_with_heavy_weights_are_left_alone():
    assert not loops_in(ad.make_program(PROGRAMS["mean"])(PARAMS, np.ones((256, 2))))
    heavy = [np.ones(shape) for shape in [(1024, 1024), (1024, 1024), (1024,)]]
    assert not loops_in(ad.make_program(ad.grad(lambda p, xs: xp.sum(network(p, xs))))(heavy, np.ones((1024, 1024))))
    with ad.options(tiling=False):
        assert not loops_in(ad.make_program(PROGRAMS["mean"])(PARAMS, np.ones((10**6, 2))))


def test_a_block_may_read_an_empty_constant():
    x = np.linspace(0, 1, 96).reshape(32, 3)
    f = lambda x: xp.sum(xp.sin(xp.cos(x) + xp.exp(x)[:, np.zeros(0, int)] @ np.zeros((0, 3))))
    with ad.options(simplify=False, memory_budget=64):
        program = ad.make_program(f)(x)
    assert "scan" in str(program)
    np.testing.assert_allclose(program.interpret(x), np.sum(np.sin(np.cos(x))), rtol=1e-13)


def graph_energy(engine, atoms, width):
    i = np.repeat(np.arange(atoms), atoms // 3)
    j = (i + np.resize(np.arange(atoms // 3) + 1, len(i))) % atoms
    xp, w = engine.numpy, np.sin(np.arange(width * width)).reshape(width, width) / width**0.5

    def energy(r):
        length = xp.sqrt(xp.sum((r[i] - r[j]) ** 2, -1, keepdims=True))
        layer = lambda h: xp.zeros_like(h).at[i].add(xp.tanh((h[j] + length) @ w))
        return xp.sum(xp.sin(layer(layer(xp.zeros((atoms, width))))))

    return energy


@pytest.mark.sweep
def test_every_column_of_a_hessian_over_a_graph_gets_its_blocks():
    """The three coordinates are separate parts of the program, and none lowers the peak alone."""
    assert scratch(ad.hessian(graph_energy(ad, 90, 64)), np.ones((90, 3)), threads=1) < 2**28
    r = rng.normal(size=(12, 3))
    with ad.options(memory_budget=4096):
        program = ad.make_program(ad.hessian(graph_energy(ad, 12, 4)))(r)
    assert loops_in(program)
    np.testing.assert_allclose(program.interpret(r), jax.jit(jax.hessian(graph_energy(jax, 12, 4)))(r), atol=1e-11)
