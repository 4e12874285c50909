"""A value carries only the directions that reach it. JAX's dense Hessian is the reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff.planner import resolving
from autodiff.planner.local import marks, terms
from prims.cost import work
from prims.ir.interpreter import constant_value
from prims.primitives.constants import literal
from tests.support.comparing import assert_same, interpreted
from tests.support.counting import planned

RNG = np.random.default_rng(0)
W = [RNG.normal(size=shape) / 3 for shape in ((3, 32), (32, 32))]


def layers(xp, h):
    return xp.tanh(xp.tanh(h @ W[0]) @ W[1])


def edges(count):
    return np.random.default_rng(1).integers(count, size=(2, 3 * count))


def messages(xp, r):
    i, j = edges(len(r))
    return xp.zeros((len(r), 32)).at[np.arange(len(i)) // 3].add(layers(xp, r[i] - r[j]))


# Each with the power of the number of particles that its work grows as.
MODELS = {
    "particles": (lambda xp, r: layers(xp, r), 1),
    "pairs": (lambda xp, r: layers(xp, r[:, None] - r), 2),
    "attention": (lambda xp, r: xp.tanh(r @ r.T / 3) @ xp.sin(r), 2),
    "a stencil": (lambda xp, r: layers(xp, xp.roll(r, 1, 0) * r - xp.pad(r, ((0, 1), (0, 0)))[1:]), 1),
    "two hops on a graph": (lambda xp, r: xp.tanh(messages(xp, r) @ W[1]), 1),
    "a solve for each particle": (lambda xp, r: xp.linalg.solve(4 * np.eye(3) + r[:, None] / 4, r[..., None]), 1),
    "distances, its own included": (lambda xp, r: xp.sqrt(1 + xp.sum((r[:, None] - r) ** 2, -1)), 2),
}


def energy(xp, name):
    squared = (lambda y: y) if name == "attention" else xp.square
    return lambda x: xp.sum(squared(MODELS[name][0](xp, x.reshape(-1, 3))))


@pytest.mark.parametrize("name", MODELS)
def test_the_work_of_a_laplacian_grows_as_that_of_its_function(name):
    small, large = (work(planned(ad.laplacian(energy(xp, name)), np.ones(3 * n)).nodes).total for n in (64, 128))
    assert large < 1.2 * 2 ** MODELS[name][1] * small


def test_laplacians_agree_with_jax(some, monkeypatch):
    monkeypatch.setattr(resolving, "_WORTH_KEEPING_LOCAL", np.inf)
    x = RNG.normal(size=48)
    for name in some(MODELS, 3):
        assert_same(
            interpreted(ad.laplacian(energy(xp, name)), x), jnp.trace(jax.jit(jax.hessian(energy(jnp, name)))(x)), 1e-9
        )


STACKED = RNG.normal(size=(3, 32, 32)) / 6
BODIES = {
    "checkpoint": lambda r: jax.checkpoint(lambda r: layers(jnp, r))(r),
    "lax.map": lambda r: jax.lax.map(lambda row: layers(jnp, row), r),
    "a scan over layers": lambda r: jax.lax.scan(
        jax.checkpoint(lambda h, w: (jnp.tanh(h @ w), h[:, 0])), r @ W[0], STACKED, reverse=True
    )[1][:2],
}


@pytest.mark.parametrize("name", BODIES)
def test_tangents_stay_local_in_a_body(name):
    f = lambda x: jnp.sum(BODIES[name](x.reshape(-1, 3)) ** 2)
    ours, x = ad.laplacian(ad.from_jax(f)), RNG.normal(size=36)
    assert_same(interpreted(ours, x), jnp.trace(jax.jit(jax.hessian(f))(x)), 1e-9)
    small, large = (work(planned(ours, np.ones(3 * n)).nodes).total for n in (64, 128))
    assert large < 2.4 * small


def test_a_loop_around_a_laplacian_and_a_checkpoint_that_mixes_are_kept():
    names = lambda f, x: {node.op.name for node in planned(f, x).walk()}
    energy = ad.laplacian(ad.checkpoint(lambda r: xp.sum(layers(xp, r))))
    walkers = lambda rs: ad.scan(lambda _, r: (None, energy(r)), None, rs)[1]
    assert names(walkers, np.ones((5, 20, 3))) & {"scan", "checkpoint"} == {"scan"}
    mixing = ad.laplacian(ad.checkpoint(lambda x: xp.sum(xp.tanh(xp.tanh(x @ W[1]) @ W[1]))))
    assert "checkpoint" in names(mixing, np.ones(32))


def test_a_traced_neighbour_list_keeps_an_edge_local():
    f = lambda r, i, j: xp.sum(layers(xp, r[i] - r[j]))
    small, large = (work(planned(ad.laplacian(f), np.ones((n, 3)), *edges(n)).nodes).total for n in (64, 128))
    assert large < 2.2 * small
    # Some of these edges are loops, whose two terms cancel.
    args = RNG.normal(size=(12, 3)), *edges(12)
    assert_same(interpreted(ad.laplacian(f), *args), interpreted(ad.laplacian(f), *args, planner=False))


def test_the_weights_are_trained_through_local_tangents():
    f = lambda w, x: xp.sum(xp.tanh(xp.sin(x[:, None] - x) @ w) ** 2)
    step, args = ad.grad(lambda w, x: ad.laplacian(f, 1)(w, x) ** 2), (W[0], RNG.normal(size=(10, 3)))
    assert "local tangents: an entry carries at most 2 of 10" in ad.explain(step)(*args)
    assert_same(interpreted(step, *args), interpreted(step, *args, planner=False), 1e-9)


def test_explain_names_the_operator_that_mixes():
    mixed = lambda x: xp.sum(layers(xp, xp.cumsum(layers(xp, x[1:] * x[:-1]), 0)[:, :3]))
    assert "until cumsum mixes them" in ad.explain(ad.laplacian(mixed))(np.ones((20, 3)))


def test_an_infinite_slope_spoils_only_its_own_direction():
    x = np.r_[0.0, np.ones(11)]
    diagonal = interpreted(ad.hessian_diagonal(lambda x: xp.sum(xp.sin(xp.sqrt(x[:-1]) + x[1:]))), x)
    assert np.isfinite(diagonal).tolist() == [False] + [True] * 11


def test_code_that_is_not_linear_in_a_tangent_sees_the_sum_of_its_terms(monkeypatch):
    monkeypatch.setattr(resolving, "_WORTH_KEEPING_LOCAL", np.inf)

    def counted(x, i, j):
        slopes = lambda v: ad.jvp(lambda x: 0.75 * x[i] + 0.75 * x[j], (x,), (v,))[1]
        return ad.vmap(lambda v: (xp.astype(slopes(v) != 0, float), xp.astype(slopes(v), int)))(np.eye(9))

    args = np.ones(9), np.arange(4), np.array([0, 1, 5, 6])
    assert_same(interpreted(counted, *args), interpreted(counted, *args, planner=False))


def test_the_diagonal_of_a_hessian_at_any_offset_builds_no_matrix():
    f, x = lambda x: xp.sum(x[1:] ** 2 * x[:-1]), RNG.normal(size=3000)
    for offset, expected in ((0, 2 * np.r_[0, x[:-1]]), (1, 2 * x[1:]), (-2, np.zeros(2998))):
        read = lambda x, offset=offset: xp.diagonal(ad.hessian(f)(x), offset)
        assert max(node.size for node in planned(read, x).nodes) < 10 * len(x)
        assert_same(interpreted(read, x), expected)


@pytest.mark.parametrize("slots", [2, 20])
def test_terms_are_laid_out_by_their_marks(slots):
    core, own = RNG.normal(size=(slots, 4, 2)), RNG.integers(6, size=(slots, 4, 1), dtype=np.int32)
    expected = [np.sum(core * (own == direction), 0) for direction in range(1, 6)]
    assert_same(constant_value(terms.laid_out(literal(core), own, 5)), np.stack(expected))


def test_distinct_marks():
    union, slots = marks.distinct(np.array([[7, 0], [3, 4], [7, 0]]))
    assert (union.tolist(), slots.tolist()) == ([[3, 4], [7, 0]], [[2, 0], [1, 1], [2, 0]])
