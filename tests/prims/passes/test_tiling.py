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


def test_every_column_of_a_hessian_over_a_graph_gets_its_blocks():
    """The three coordinates are separate parts of the program, and none lowers the peak alone."""
    assert scratch(ad.hessian(graph_energy(ad, 90, 64)), np.ones((90, 3)), threads=1) < 2**28
    r = rng.normal(size=(12, 3))
    with ad.options(memory_budget=4096):
        program = ad.make_program(ad.hessian(graph_energy(ad, 12, 4)))(r)
    assert loops_in(program)
    np.testing.assert_allclose(program.interpret(r), jax.jit(jax.hessian(graph_energy(jax, 12, 4)))(r), atol=1e-11)
