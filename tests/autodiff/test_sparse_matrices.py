"""Sparse matrices and entries on demand, as users write them: against JAX's dense results, and at linear cost."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import sparse
from jax.flatten_util import ravel_pytree

import autodiff as ad
import autodiff.jax as aj
import autodiff.numpy as xp
from prims.cost import work
from tests.support.comparing import assert_same, interpreted
from tests.support.counting import planned

front_ends = pytest.mark.parametrize(("engine", "m"), [(ad, xp), (aj, jnp)], ids=["autodiff", "jax"])


def cases(sample, sweep):
    return [
        pytest.param(case, id=name, marks=[pytest.mark.sweep] * (name in sweep))
        for name, case in (sample | sweep).items()
    ]


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape)


def dense(matrix):
    return matrix.to_scipy().toarray()


def sparse_and_dense(f, *args):
    """The Hessian of a scalar, and otherwise the Jacobian."""
    is_scalar = not jax.eval_shape(f, *args).shape
    ours, theirs = (ad.sparse_hessian, jax.hessian) if is_scalar else (ad.sparse_jacobian, jax.jacfwd)
    return ours(ad.from_jax(f)), jax.jit(lambda x, *rest: theirs(f)(x, *rest).reshape(-1, x.size))


def cost(f, *args):
    return work(planned(f, *args).nodes).total


# Stencils


def laplace(u):
    return sum(jnp.roll(u, shift, axis) for axis in range(u.ndim) for shift in (1, -1)) - 2 * u.ndim * u


def euler(u):
    return u + laplace(u**2) / 10


def runge_kutta(u):
    slopes = [0.0]
    for share in (0, 0.5, 0.5, 1):
        slopes.append(laplace(jnp.sin(u + share * slopes[-1])) / 10)
    return u + (slopes[1] + 2 * slopes[2] + 2 * slopes[3] + slopes[4]) / 6


def banded(kind, n):
    """With two places of padding."""
    rows, columns = np.r_[np.repeat(np.arange(n - 1), 2), n, n], np.r_[np.repeat(np.arange(n), 2)[1:-1], n, n]
    if kind is sparse.BCOO:
        return kind((uniform(2 * n), np.stack([rows, columns], 1)), shape=(n, n))
    return kind((uniform(2 * n), columns, np.searchsorted(rows, np.arange(n + 1))), shape=(n, n))


CROSS = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0.0]])
STENCILS = cases(
    {
        "periodic": lambda u: laplace(u.reshape(-1, 2, 3) ** 2),
        "a kernel with zeros": lambda u: jax.scipy.signal.convolve2d(u.reshape(-1, 4) ** 2, CROSS, "same"),
        "a loop that writes rows": lambda u: lax.fori_loop(1, len(u), lambda i, r: r.at[i].set(u[i - 1] * u[i]), u),
        "a loop with a border": lambda u: jnp.append(lax.fori_loop(0, 2, lambda _, v: euler(v) * u[0], u[1:]), u @ u),
        "a loop that keeps two steps": lambda u: lax.scan(
            lambda c, x: ((c[1], x**2), c[0] * x), (u[0], u[1]), u, reverse=True
        )[1],
        "a sum along a loop": lambda u: lax.scan(lambda c, x: ((x, c[1] + jnp.sin(x * c[0])), None), (1.0, 0.0), u)[0][
            1
        ],
        "a mean in one row": lambda u: (u**2).at[0].set((u - u.mean())[1]),
        "BCOO": lambda u: (u**2).reshape(2, -1) @ banded(sparse.BCOO, len(u) // 2),
        "BCSR": lambda u: banded(sparse.BCSR, len(u)) @ u**2,
    },
    {
        "arrowhead": lambda x: jnp.sum((x[:-1] ** 2 + x[-1] ** 2) ** 2),
        "Runge-Kutta": runge_kutta,
        "reflected": lambda u: laplace(jnp.pad(u.reshape(-1, 4) ** 2, 1, "reflect"))[1:-1, 1:-1],
        "differences": lambda u: jnp.diff(u**2, 2, prepend=0.0, append=1.0) + jnp.gradient(u) ** 2,
        "boundary conditions": lambda u: euler(u).at[0].set(u[0] - 1).at[np.array([3, 5])].set(0.0),
        "windows": lambda u: jax.vmap(lambda i: jnp.prod(lax.dynamic_slice(u, (i,), (3,))))(jnp.arange(len(u) - 2)),
        "lax.map": lambda u: lax.map(lambda i: u[i] * u[i + 1], jnp.arange(len(u) - 1)),
        "checkpoint": lambda u: jnp.sum(jax.checkpoint(euler)(u) ** 2),
        "branches": lambda u: lax.cond(u[0] > 1, euler, lambda u: euler(2 * u), u),
    },
)


@pytest.mark.parametrize("f", STENCILS)
def test_a_stencil_has_its_true_pattern_at_linear_cost(f):
    ours, theirs = sparse_and_dense(f, u := uniform(24))
    matrix, expected = interpreted(ours, u), theirs(u)
    assert_same(dense(matrix), expected)
    assert_same((matrix.rows, matrix.columns), np.nonzero(expected))
    assert cost(ours, uniform(2400)) < 2.5 * cost(ours, uniform(1200))


def test_the_zeros_of_a_constant_matrix_are_left_out():
    constant, u = np.eye(24, k=2) - np.eye(24), uniform(24)
    matrix = interpreted(ad.sparse_jacobian(lambda u: constant @ u**2), u)
    assert_same((dense(matrix), matrix.rows, matrix.columns), (2 * constant * u, *np.nonzero(constant)))


STEPS = {
    "reads its sum": (lambda r, i, u: r.at[i].add(r[i - 1] * u[i]), False),
    "overwrites one place": (lambda r, i, u: r.at[i // 2].set(u[i] ** 2), False),
    "overwrites in reverse": (lambda r, i, u: r.at[i // 2].set(u[i] ** 2), True),
    "writes twice": (lambda r, i, u: r.at[i].set(u[i] ** 2).at[i + 1].set(u[0]), False),
    "adds twice, and out of range": (lambda r, i, u: r.at[i].add(u[i] ** 2).at[i + 3].add(u[0]) - u * u[i], False),
    "changes its sign": (lambda r, i, u: u * u[i] - r, False),
    "shifts": (lambda r, i, u: jnp.pad(r, (0, 1)).at[i].add(u[i] ** 2)[1:], False),
}


@pytest.mark.parametrize("name", STEPS)
def test_the_order_of_a_loop_is_kept_where_it_matters(name):
    step, reverse = STEPS[name]
    f = lambda u: lax.scan(lambda r, i: (step(r, i, u), None), u, np.arange(4), reverse=reverse)[0]
    ours, theirs = sparse_and_dense(f, u := uniform(5))
    assert_same(dense(interpreted(ours, u)), theirs(u))


# Meshes


def triangles(n):
    """Of a strip of n points, which are numbered in no order."""
    return np.random.default_rng(0).permutation(n)[np.arange(n - 2)[:, None] + np.arange(3)]


def strain(x):
    return jnp.eye(2) + (x[1:] - x[0]) / 4


def elastic(x):
    return jnp.sum(strain(x) ** 2) + (jnp.linalg.det(strain(x)) - 1) ** 2


def relaxed(x):
    """A few steps of a local solver, whose number depends on the element."""
    return lax.while_loop(lambda s: jnp.sum(s**2) > 0.1, lambda s: jnp.sin(s * jnp.mean(s)) / 2, x)


def summed(energy):
    return lambda x, mesh: jnp.sum(jax.vmap(lambda corners: energy(x[corners]))(mesh))


MESHES = cases(
    {
        "determinant": summed(elastic),
        "quadrature": summed(lambda x: lax.fori_loop(0, 3, lambda _, s: s + jnp.sum(jnp.sin(s * strain(x))), 1.0)),
        "local solver": lambda x, mesh: jnp.zeros_like(x).at[mesh].add(jax.vmap(relaxed)(x[mesh])),
        "assembled in a loop": lambda x, mesh: lax.scan(
            lambda r, corners: (r.at[corners].add(x[corners] * jnp.sum(x[corners])), None), jnp.zeros_like(x), mesh
        )[0],
        "free nodes": lambda x, mesh: summed(lambda y: jnp.sum(y) ** 3)(
            jnp.zeros((len(x) + 1, 2)).at[np.arange(len(x))[::-1]].set(x), mesh
        ),
    },
    {
        "inverse": summed(lambda x: jnp.sum(jnp.linalg.inv(strain(x)) ** 2)),
        "stretches": summed(lambda x: jnp.sum(jnp.linalg.eigvalsh(strain(x).T @ strain(x)) ** 1.3)),
        "forces": lambda x, mesh: jax.ops.segment_sum(
            jax.vmap(jax.grad(elastic))(x[mesh]).reshape(-1, 2), mesh.ravel(), len(x)
        ),
        "summed in a loop": lambda x, mesh: lax.scan(lambda s, at: (s + elastic(x[at]), None), 0.0, mesh)[0],
    },
)


@pytest.mark.parametrize("f", MESHES)
def test_a_mesh_takes_a_block_or_two_for_each_element(f):
    x, mesh = uniform(9, 2), triangles(9)
    ours, theirs = sparse_and_dense(f, x, mesh)
    expected, traced, known = theirs(x, mesh), interpreted(ours, x, mesh), interpreted(lambda x: ours(x, mesh), x)
    assert_same((dense(traced), dense(known)), (expected, expected), 1e-9)
    assert_same((known.rows, known.columns), np.nonzero(expected))
    assert planned(ours, uniform(100, 2), triangles(100)).outputs[0].size <= 2 * 6**2 * 98


def embedded_atoms(x, neighbours):
    """The number of atoms pads the list."""
    listed, vectors = neighbours < len(x), x[:, None] - x.at[neighbours].get(mode="fill", fill_value=0)
    distances = jnp.sqrt(jnp.where(listed, jnp.sum(vectors**2, -1), 1))
    return -jnp.sum(jnp.sqrt(jnp.sum(jnp.where(listed, jnp.exp(-distances), 0), 1)))


def test_a_padded_neighbour_list():
    atoms = lambda n: (uniform(n, 3), np.minimum(np.arange(n)[:, None] + [1, 3], n))
    x, neighbours = atoms(8)
    neighbours[-1, 0] = 0
    ours, theirs = sparse_and_dense(embedded_atoms, x, neighbours)
    assert_same(dense(interpreted(ours, x, neighbours)), theirs(x, neighbours))
    assert cost(ours, *atoms(400)) < 2.1 * cost(ours, *atoms(200))


def test_two_hops_along_traced_indices():
    f = lambda x, i, j: jnp.sin(x[i] * x)[j] * x[i]
    args = uniform(6), np.array([1, 1, 2, 0, 5, 3]), np.array([4, 0, 2, 2, 1, 5])
    ours, theirs = sparse_and_dense(f, *args)
    assert_same(dense(interpreted(ours, *args)), theirs(*args))


# The result, in both front ends

EDGES, POINT = np.array([[0, 1, 2, 3, 1], [1, 2, 3, 4, 4]]), uniform(5)


def springs(m):
    return lambda x, edges=EDGES: m.sum(m.sin(x[edges[0]] * x[edges[1]]))


@front_ends
def test_pytrees_are_flattened_in_the_order_of_their_leaves(engine, m):
    f = lambda p, scale, q: {"b": p["x"][1:] * q, "a": (p["x"] * p["y"]).sum() * scale}
    p, q = {"x": POINT, "y": np.float64(2)}, uniform(4)
    flat, unravel = ravel_pytree((p, q))
    expected = jax.jit(jax.jacfwd(lambda v: ravel_pytree(f(unravel(v)[0], 3.0, unravel(v)[1]))[0]))(flat)
    assert_same(dense(engine.sparse_jacobian(f, (0, 2))(p, 3.0, q)), expected)


@front_ends
@pytest.mark.parametrize("edges", [(), (EDGES,)], ids=["known", "traced"])
def test_products_and_conversions_under_jit(engine, m, edges):
    def use(x, *edges):
        matrix = engine.sparse_hessian(springs(m))(x, *edges)
        return matrix, matrix.to_bcoo(), matrix @ x, matrix @ uniform(5, 2)

    (matrix, bcoo, *products), expected = engine.jit(use)(POINT, *edges), jax.jit(jax.hessian(springs(jnp)))(POINT)
    assert_same(
        (dense(matrix), bcoo.todense(), *products), (expected, expected, expected @ POINT, expected @ uniform(5, 2))
    )


@pytest.mark.parametrize("edges", [(), (EDGES,)], ids=["known", "traced"])
@pytest.mark.parametrize("mode", [ad.jacfwd, ad.jacrev])
def test_the_numbers_can_be_differentiated_again(mode, edges):
    expected = jax.jit(jax.jacfwd(lambda x: jax.hessian(springs(jnp))(x) @ x))(POINT)
    ours = mode(lambda x, *edges: ad.sparse_hessian(springs(xp))(x, *edges) @ x)
    assert_same(interpreted(ours, POINT, *edges), expected)


@front_ends
def test_an_eager_loop_compiles_once(engine, m, compilations):
    engine.sparse_hessian(springs(m))(POINT).to_scipy()
    compilations.clear()
    for step in range(3):
        engine.sparse_hessian(springs(m))(POINT + step).to_scipy()
    assert not compilations


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (xp.sin, np.zeros(0), np.zeros((0, 0))),
        (xp.sin, np.float64(0), np.ones((1, 1))),
        (xp.sum, np.zeros(0), np.zeros((1, 0))),
        (xp.floor, POINT, np.zeros((5, 5))),
        (xp.negative, np.ones(2, np.float32), -np.eye(2, dtype=np.float32)),
    ],
)
def test_small_and_empty_matrices(f, x, expected):
    np.testing.assert_array_equal(dense(interpreted(ad.sparse_jacobian(f), x)), expected, strict=True)


@front_ends
def test_a_large_dense_matrix_is_refused(engine, m):
    with pytest.raises(ad.LimitError, match="cumsum mixes the entries"):
        engine.sparse_jacobian(lambda u: m.sin(m.cumsum(u)))(np.ones(100_000))


def test_the_refusal_names_traced_indices():
    smoothed = lambda u, i, j: xp.segment_sum(u[j] ** 2, i, len(u))[j]
    with pytest.raises(ad.LimitError, match=r"at traced indices mixes the entries.*Close over the indices"):
        ad.jit(ad.sparse_jacobian(smoothed))(np.ones(100_000), *band(100_000))


def test_a_value_may_be_dense_if_the_matrix_is_not():
    n = 100_000
    matrix = interpreted(ad.sparse_jacobian(lambda u: xp.append((u - u.mean())[:2], u[2:])), np.ones(n))
    assert_same(matrix.data, np.r_[(np.eye(2, n) - 1 / n).ravel(), np.ones(n - 2)])
    with pytest.raises(ad.LimitError, match="a sum or a mean"):
        ad.sparse_jacobian(lambda u: u - u.mean())(np.ones(n))


def test_a_full_row_adds_no_directions_to_the_others():
    pinned = ad.sparse_jacobian(lambda u: (u**2).at[0].set(u.mean()))
    assert cost(pinned, uniform(400)) < 2.2 * cost(pinned, uniform(200))


def test_a_long_loop_is_followed_until_it_reads_nothing_new():
    f = lambda u: lax.scan(lambda v, _: (jnp.cos(v * v[::-1]), v[:2]), u, length=5000)[1]
    ours, theirs = sparse_and_dense(f, u := uniform(6))
    matrix = ad.jit(ours)(u)
    assert_same(dense(matrix), theirs(u))
    assert matrix.data.size == 2 + 4 * 4999


# Entries on demand


def chain(u):
    return jnp.sum(jnp.sin(u[1:] * u[:-1]))


def band(n):
    return np.r_[0:n, 1:n], np.r_[0:n, 0 : n - 1]


READS = cases(
    {
        "traced": lambda E, u, r, c: E.hessian(chain)(u)[r - len(u), c],
        "under vmap": lambda E, u, r, c: jax.vmap(lambda u: E.jacfwd(euler)(u)[band(len(u))])(jnp.stack([u, u**2])),
        "mapped indices": lambda E, u, r, c: jax.vmap(lambda u, r: E.hessian(chain)(u)[r, c])(
            jnp.stack([u, u**2]), jnp.stack([r, c])
        ),
    },
    {
        "under grad": lambda E, u, r, c: E.grad(lambda u: jnp.sum(E.jacfwd(euler)(u)[r, c] ** 2))(u),
        "known": lambda E, u, r, c: (jnp.eye(len(u)) - E.jacrev(euler)(u)).T[band(len(u))],
        "out of range": lambda E, u, r, c: E.hessian(chain)(u).at[r + 1, c].get(mode="fill", fill_value=7),
        "offset diagonal": lambda E, u, r, c: jnp.diagonal(E.hessian(chain)(u), 1),
        "one row": lambda E, u, r, c: E.hessian(chain)(u)[r[3]],
    },
)


@pytest.mark.parametrize("read", READS)
def test_entries_cost_what_they_need(read):
    ours, args = ad.from_jax(lambda *args: read(aj, *args)), lambda n: (uniform(n), *band(n))
    assert_same(interpreted(ours, *args(20)), jax.jit(lambda *args: read(jax, *args))(*args(20)))
    assert cost(ours, *args(2000)) < 2.3 * cost(ours, *args(1000))


def test_a_read_that_picks_among_mapped_matrices():
    read = lambda E, us: jax.vmap(E.hessian(chain))(us)[np.arange(39) % 2, *band(20)]
    ours, us = ad.from_jax(lambda us: read(aj, us)), uniform(2, 20)
    assert_same(interpreted(ours, us), jax.jit(lambda us: read(jax, us))(us))


def test_the_laplacian_of_pairs_in_a_periodic_box_is_collapsed():
    pair = lambda a, b: jnp.exp(-jnp.sum(((a - b + 1) % 2 - 1) ** 2))
    f = lambda r: jnp.sum(jax.vmap(lambda a: jax.vmap(lambda b: pair(a, b))(r))(r))
    ours, r = ad.laplacian(ad.from_jax(f)), 3 * uniform(12, 3)
    assert_same(interpreted(ours, r), np.einsum("iaia", jax.jit(jax.hessian(f))(r)))
    assert "Σ∂" in ad.explain(ours)(r)


def test_mapped_elements_share_the_array_that_they_read():
    energy = lambda E: lambda x: E.vmap(lambda corners: x[corners].sum() ** 3)(triangles(len(x))).sum()
    x = uniform(9)
    assert_same(dense(interpreted(ad.sparse_hessian(energy(ad)), x)), jax.jit(jax.hessian(energy(jax)))(x))
    for f in (ad.grad(energy(ad)), ad.sparse_hessian(energy(ad))):
        assert cost(f, uniform(400)) < 2.1 * cost(f, uniform(200))
