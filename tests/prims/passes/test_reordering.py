"""Products in another order: less work and memory, and the numbers of the written order."""

import functools
import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.cost import stored_bytes, work
from prims.passes.reordering import choice
from tests.support.comparing import assert_same, interpreted

UNTILED = {"tiling": False, "layout": False}


def normal(*shapes, dtype=np.float64):
    rng = np.random.default_rng(0)
    return [(rng.normal(size=shape) / np.sqrt(shape[0])).astype(dtype) for shape in shapes]


def optimized(f, *args, **options):
    with ad.options(**UNTILED | options):
        return ad.make_program(f)(*args)._ir


def saving(f, *args):
    return work(optimized(f, *args, reorder=False).nodes).total / work(optimized(f, *args).nodes).total


def result(f, *args):
    return interpreted(f, *args, stage="optimized", **UNTILED)


def divergence(w, u, v, xs):
    return ad.vmap(lambda x: xp.trace(ad.jacfwd(lambda y: xp.tanh(xp.tanh(y @ w) @ u) @ v)(x)))(xs)


def divergence_in_a_loop(w, u, v, xs):
    return ad.scan(lambda xs, _: (xp.sin(xs), divergence(w, u, v, xs)), xs, None, length=2)[1].sum()


# The function, the shapes of its arguments, and the least factor of work that is saved.
CHAINS = {
    "matrices and a vector": (lambda a, b, c, v: a @ b @ c @ v, [(160, 160)] * 3 + [(160,)], 4),
    "layers without an activation": (lambda x, w, b, u: (x @ w + b) @ u, [(2048, 64), (64, 96), (96,), (96, 8)], 2),
    "a matrix of low rank": (lambda u, v, x: (u @ v.T) @ x, [(512, 8), (512, 8), (512, 4)], 8),
    "the trace of a product": (lambda a, b: xp.trace(a @ b), [(192, 192)] * 2, 8),
    "the diagonal of a product": (lambda a, b: xp.diagonal(a @ b.T), [(400, 32)] * 2, 8),
    "a sum of broadcast products": (lambda a, b: xp.sum(a[:, None] * b, -1), [(64, 64), (96, 64)], 4),
    "a divergence": (divergence, [(16, 32), (32, 48), (48, 16), (256, 16)], 3),
    "the gradient of a divergence in a loop": (
        ad.grad(divergence_in_a_loop, (0, 1, 2, 3)),
        [(16, 32), (32, 32), (32, 16), (256, 16)],
        2,
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_chains_take_less_work(name):
    f, shapes, least = CHAINS[name]
    args = normal(*shapes)
    assert saving(f, *args) > least
    assert_same(result(f, *args), interpreted(f, *args, planner=False))


def network(m, params, x):
    for w, b in params[:-1]:
        x = m.tanh(x @ w + b)
    return x @ params[-1][0] + params[-1][1]


def weights(*widths, dtype=np.float64):
    return [tuple(normal(shape, shape[1:], dtype=dtype)) for shape in itertools.pairwise(widths)]


LOSSES = {
    "one outer product": lambda engine, m, params, x: m.sum(network(m, params, x) ** 2),
    "several outer products": lambda engine, m, params, x: m.trace(
        engine.hessian(lambda y: network(m, params, y)[0])(x)
    ),
}


def flat(m, rows):
    return m.concatenate([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(rows)], axis=1)


def clipped_sum(m, rows):
    norms = m.sqrt(sum(m.sum(leaf.reshape(len(leaf), -1) ** 2, 1) for leaf in jax.tree.leaves(rows)))
    return jax.tree.map(lambda leaf: m.mean(leaf.T / m.maximum(norms, 0.5), -1).T, rows)


READERS = {
    "norms": lambda m, rows: m.linalg.norm(flat(m, rows), axis=1),
    "clipping": clipped_sum,
    "the kernel": lambda m, rows: (j := flat(m, rows)) @ j.T,
    "the kernel's trace": lambda m, rows: m.trace((j := flat(m, rows)) @ j.T),
    "both products with a vector": lambda m, rows: (j := flat(m, rows)) @ m.sin(m.arange(1.0, 1 + len(j)) @ j),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("loss", LOSSES)
def test_per_row_gradients_are_never_stored(loss, reader):
    def read(engine, m, params, xs):
        return READERS[reader](
            m, engine.vmap(engine.grad(lambda *args: LOSSES[loss](engine, m, *args)), (None, 0))(params, xs)
        )

    args, ours = (weights(2, 128, 192, 2), *normal((24, 2))), lambda *args: read(ad, xp, *args)
    assert max(map(stored_bytes, optimized(ours, *args).nodes)) < 24 * 128 * 192 * 8 / 8
    rows = interpreted(ad.vmap(ad.grad(lambda *args: LOSSES[loss](ad, xp, *args)), (None, 0)), *args, planner=False)
    expected = READERS[reader](np, jax.tree.map(np.asarray, rows))
    assert_same(result(ours, *args), expected)
    if (reader, loss) == ("clipping", "one outer product"):
        imported = ad.from_jax(lambda *args: read(jax, jnp, *args))
        assert saving(imported, *args) > 2
        assert_same(ad.jit(imported)(*args), expected)


def test_a_discarded_row_may_be_nan():
    def norms(params, xs):
        loss = lambda params, x: xp.where(x[0] > 0, xp.sum(network(xp, params, xp.sqrt(x[0]) * x)), 0)
        return xp.sum(abs(flat(xp, ad.vmap(ad.grad(loss), (None, 0))(params, xs))) ** 2, 1)

    args = weights(2, 128, 192, 2), *normal((24, 2))
    expected = interpreted(norms, *args)
    assert saving(norms, *args) > 2 and np.isfinite(expected).all()
    assert_same(result(norms, *args), expected)


def test_a_loop_reads_the_factors():
    def iterated(params, xs):
        j = flat(xp, ad.vmap(ad.grad(lambda params, x: network(xp, params, x)[0]), (None, 0))(params, xs))
        return ad.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, xp.tanh(j @ (s[1] @ j))), (0, xs[:, 0]))[1]

    args = weights(2, 128, 192, 2), *normal((64, 2))
    assert max(map(stored_bytes, optimized(iterated, *args).walk())) < 64 * 128 * 192 * 8 / 8
    assert_same(result(iterated, *args), interpreted(iterated, *args))


def squared_norms(a, b):
    return xp.sum(xp.einsum("nri,nrj->nij", a, b) ** 2, (1, 2))


def exact_norms(a, b):
    return np.sum(np.einsum("nri,nrj->nij", a.astype(float), b.astype(float)) ** 2, (1, 2))


@pytest.mark.parametrize("step", [1e-3, 0])
def test_outer_products_that_cancel_keep_their_norm(step):
    a, b, c = normal(*[(128, 1, 64)] * 3, dtype=np.float32)
    a, b = np.concatenate([a, a + np.float32(step) * c], 1), np.concatenate([b, -b], 1)
    assert saving(squared_norms, a, b) > 2
    got = result(squared_norms, a, b)
    assert (got >= 0).all()
    np.testing.assert_allclose(got, exact_norms(a, b), rtol=2e-3, atol=1e-13)


@pytest.mark.parametrize("count", [1, 3])
def test_norms_of_factors_at_the_ends_of_the_range(count):
    a, b = normal(*[(128, count, 64)] * 2, dtype=np.float32)
    for row, (first, second) in enumerate([(1e30, 1e-30), (1e-30, 1e30), (1e30, 0), (0, 1e30), (np.nan, 1)]):
        a[row], b[row] = a[row] * np.float32(first), b[row] * np.float32(second)
    assert saving(squared_norms, a, b) > 2
    np.testing.assert_allclose(ad.jit(squared_norms)(a, b), exact_norms(a, b), rtol=1e-5)


@pytest.mark.parametrize("scales", [(1e-30, 1e30, 1e30), (1e30, 1e-30, 1e-30), (0, 1e30, 1e30)])
def test_a_chain_stays_in_range(scales):
    args = [x * np.float32(s) for x, s in zip(normal((192, 192), (192, 192), (192,), dtype=np.float32), scales)]
    args[0][3] = np.nan
    f, (a, b, v) = lambda a, b, v: a @ b @ v, (x.astype(float) for x in args)
    assert saving(f, *args) > 4
    np.testing.assert_allclose(result(f, *args), a @ b @ v, rtol=0, atol=1e-5 * np.prod(scales))


# Products with the axes of their factors. Large and small sizes along an axis cancel between two that share it.
WIDE = {
    "a chain": (lambda a, b, v: a @ b @ v, "ni,ij,j->n"),
    "layers": (lambda x, w, u: x @ w @ u, "ni,ij,jk->nk"),
    "the gradient of a layer": (lambda g, u, x: (g @ u.T).T @ x, "nk,jk,ni->ji"),
    "a ring": (lambda w, x, u, y, v: ((((w * x[:, None]) @ u) * y[:, None]) * v).sum((1, 2)), "ki,ni,ij,nj,kj->n"),
}


def in_units(spec, dtype):
    """Factors whose entries span most of the range, as plain ones and powers of two. The product's powers come last."""
    rng, lengths = np.random.default_rng(0), {"n": 256, "i": 128, "j": 192, "k": 8}
    *axes, kept = spec.replace("->", ",").split(",")
    most = np.finfo(dtype).maxexp * 3 // 8
    units = {name: rng.choice([-most, 0, most], length) for name, length in lengths.items()}
    plain = normal(*[[lengths[name] for name in own] for own in axes], dtype=dtype)
    powers = [np.zeros(x.shape, int) for x in (*plain, np.einsum(spec, *plain, optimize=True))]
    for name, unit in units.items():
        holders = [at for at, own in enumerate([*axes, kept]) if name in own]
        for at, sign in zip([holders[0], holders[-1]], (1, 1 if name in kept else -1)) if holders else ():
            powers[at] += sign * unit.reshape([-1 if own == name else 1 for own in [*axes, kept][at]])
    return plain, powers


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", WIDE)
def test_sizes_may_vary_widely_within_a_factor(name, dtype):
    f, spec = WIDE[name]
    plain, powers = in_units(spec, dtype)
    args, expected = list(map(np.ldexp, plain, powers)), np.einsum(spec, *plain, optimize=True)
    assert saving(f, *args) > 1.2
    for got in (result(f, *args), ad.jit(f)(*args)):
        np.testing.assert_allclose(np.ldexp(got, -powers[-1]), expected, atol=1e-5 * abs(expected).max())


def test_large_entries_that_never_meet():
    a, b, v = normal((192, 192), (192, 192), (192,), dtype=np.float32)
    a[:, 0], b[0], b[:, 1], v[1] = a[:, 0] * 1e30, b[0] * 1e-30, 0, 1e30
    b[2, 3], a[:, 2] = 1e35, 0
    expected = a.astype(float) @ b @ v
    np.testing.assert_allclose(ad.jit(lambda a, b, v: a @ b @ v)(a, b, v), expected, atol=1e-6)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: xp.sum((a[:, None] - b) ** 2, -1),
        lambda a, b: xp.sum((a @ b.T - xp.sin(a[:, :1] + b[:, 0])) ** 2),
        lambda a, b: xp.sum((a[:, :4] @ b[:, :4].T) ** 2, 0) + xp.sum((a @ b.T) ** 2),
        lambda a, b: a.astype(jnp.bfloat16) @ b.T.astype(jnp.bfloat16) @ a[:, 0].astype(jnp.bfloat16),
    ],
    ids=["distances", "residuals", "a long sum that is squared", "half precision"],
)
def test_what_would_lose_digits_is_left_alone(f):
    a, b = normal((400, 32), (400, 32))
    shapes = lambda program: sorted(node.shape for node in program.nodes if node.size >= 400 * 400)[-1]
    assert shapes(optimized(f, a, b)) == shapes(optimized(f, a, b, reorder=False))


def random_step(rng, x, y, vector):
    """A linear operator or a product, on arrays whose sides are all 3."""
    left, right = ("".join(rng.sample("abcd", z.ndim)) for z in (x, y))
    names = sorted(set(left + right))
    kept = "".join(rng.sample(names, rng.randint(1, len(names))))
    wide = lambda z: xp.broadcast_to(z, (3,) * max(x.ndim, y.ndim))
    joined = xp.concatenate([x.reshape(3, -1), y.reshape(3, -1)], 1)
    steps = [
        *[lambda: xp.einsum(f"{left},{right}->{kept}", x, y)] * 4,
        lambda: rng.choice([xp.add, xp.subtract, xp.multiply])(*rng.sample([wide(x), wide(y).T], 2)),
        lambda: abs(x) ** 2,
        lambda: xp.where(vector > 0, x, 0),
        lambda: -0.5 * x / (2 + vector**2),
        lambda: x.sum(rng.randrange(x.ndim)) if x.ndim > 1 else xp.outer(x, vector),
        lambda: xp.diagonal(x, axis1=0, axis2=-1) if x.ndim > 1 else xp.diag(x),
        lambda: (joined**2).sum(1),
        lambda: joined @ joined.T,
    ]
    return rng.choice(steps)()


def random_network(seed, *args):
    rng, pool = random.Random(seed), list(args)
    for _ in range(rng.randint(2, 7)):
        pool.append(random_step(rng, pool[-1], rng.choice(pool), args[0]))
    return pool[-1].sum(-1)


def test_random_networks(some, monkeypatch):
    monkeypatch.setattr(choice, "_LEAST_SAVED", -(2**30))
    monkeypatch.setattr(choice, "_MOST_LEFT", 2**30)
    args = normal((3,), (3, 3), (3, 3), (3, 3, 3))
    for seed in some(range(150), 8):
        f = functools.partial(random_network, seed)
        for g in (f, ad.grad(lambda *args, f=f: xp.sum(f(*args) ** 2), (0, 1))):
            assert_same(result(g, *args), interpreted(g, *args), 1e-9)
