"""How many values travel through each layer, counted from the matrix products of the plan."""

from functools import partial
from itertools import product

import jax
import mpmath
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import interpreted
from tests.support.counting import planned

WIDTH, ROWS = 23, 7
rng = np.random.default_rng(0)
weights = lambda *shape: rng.normal(size=shape) / np.sqrt(shape[0])
HIDDEN = weights(WIDTH, WIDTH), weights(WIDTH, WIDTH)
FIRST, LAST = weights(1000, WIDTH), weights(WIDTH, 3)


def plain(x):
    return xp.tanh(xp.tanh(xp.tanh(x @ FIRST[: x.shape[-1]]) @ HIDDEN[0]) @ HIDDEN[1]) @ LAST


def gated(x):
    features = x @ FIRST[: x.shape[-1]]
    u, v = xp.sin(features), xp.cos(features)
    h = u * v
    for w in HIDDEN:
        gate = xp.sigmoid(h @ w)
        h = h + (1 - gate) * u + gate * v
    return (1 - xp.sum(x**2, axis=-1, keepdims=True)) * (h @ LAST)


def normalised(x):
    h = xp.exp(-((x @ FIRST[: x.shape[-1]]) ** 2))
    for w in HIDDEN:
        h = h - xp.mean(h, axis=-1, keepdims=True)
        h = xp.sin(h / xp.sqrt(xp.mean(h**2, axis=-1, keepdims=True) + 0.1) @ w)
    return h @ LAST


def values_per_layer(f, dimension):
    """The rows that are multiplied by a hidden layer's weights, per input row."""
    program = ad.make_program(f, "primitive")(weights(ROWS, dimension))._ir
    products = [
        node for node in program.walk() if node.op.name == "dot" and any(x.shape == (WIDTH, WIDTH) for x in node.inputs)
    ]
    return sum(node.size for node in products) / (len(HIDDEN) * ROWS * WIDTH)


def by_grad(f, *axes):
    for axis in axes:
        f = partial(lambda f, axis, x: ad.grad(f)(x)[axis], f, axis)
    return f


def by_jvp(f, *axes):
    for axis in axes:
        f = partial(lambda f, axis, x: ad.jvp(f, (x,), (np.eye(x.shape[0])[axis],))[1], f, axis)
    return f


def by_jacobians(f, *axes):
    for level in range(len(axes)):
        f = (ad.jacfwd if level else ad.jacrev)(f)
    return lambda x: f(x)[axes]


def by_sums(f, *axes):
    for axis in axes:
        f = partial(lambda f, axis, xs: ad.grad(lambda xs: xp.sum(f(xs)))(xs)[:, axis], f, axis)
    return f


def by_sums_of_vmap(f, *axes):
    return by_sums(ad.vmap(f), *axes)


def by_gradients(f, *axes):
    def of(xs):
        u = f(xs)
        for axis in axes:
            u = ad.gradients(u, xs)[:, axis]
        return u

    return of


def by_separate_maps(f, *axes):
    return ad.vmap(by_grad(f, *axes))


PER_ROW = [by_grad, by_jvp, by_jacobians, ad.derivative]
PER_BATCH = [by_sums, by_sums_of_vmap, by_gradients, by_separate_maps]


def kuramoto(d, u, x):
    return d(u, 1)(x) + u(x) * d(u, 0)(x) + d(u, 0, 0)(x) + d(u, 0, 0, 0, 0)(x)


def plate(d, u, x):
    return d(u, 0, 0, 0, 0)(x) + 2 * d(u, 0, 0, 1, 1)(x) + d(u, 1, 1, 1, 1)(x) - 1


def navier_stokes(d, psi, x):
    w = lambda y: -d(psi, 0, 0)(y) - d(psi, 1, 1)(y)
    return d(w, 2)(x) + d(psi, 1)(x) * d(w, 0)(x) - d(psi, 0)(x) * d(w, 1)(x) - 0.01 * (d(w, 0, 0)(x) + d(w, 1, 1)(x))


def flux(d, u, x):
    along = lambda axis: lambda y: (2 + xp.sin(y[..., 0] * y[..., 1])) * d(u, axis)(y)
    return d(along(0), 0)(x) + d(along(1), 1)(x)


def anisotropic(d, u, x):
    return d(u, 2)(x) - xp.exp(x[..., 0]) * d(u, 0, 0)(x) - d(u, 1, 1)(x) / (2 + x[..., 1] ** 2)


# name: residual, dimension, values per layer
EQUATIONS = {
    "poisson": (lambda d, u, x: d(u, 0, 0)(x) + d(u, 1, 1)(x) + d(u, 2, 2)(x), 3, 3 + 2),
    "order 5": (lambda d, u, x: d(u, *[0] * 5)(x), 2, 5 + 1),
    "kuramoto": (kuramoto, 2, 5),
    "plate": (plate, 2, 9),
    "navier_stokes": (navier_stokes, 3, 12),
    "flux": (flux, 2, 2 + 2),
    "anisotropic": (anisotropic, 3, 4),
}


def can_spell(spelling, name):
    """Two spellings map a function of one row, which a derived quantity of the batch is not."""
    return spelling not in (by_sums_of_vmap, by_separate_maps) or name not in ("navier_stokes", "flux")


@pytest.mark.parametrize(
    ("spelling", "name"), [case for case in product(PER_ROW + PER_BATCH, EQUATIONS) if can_spell(*case)]
)
def test_every_spelling_costs_the_same(name, spelling):
    residual, dimension, expected = EQUATIONS[name]
    u = lambda x: plain(x)[..., 0]
    f = partial(residual, spelling, u)
    assert values_per_layer(ad.vmap(f) if spelling in PER_ROW else f, dimension) == expected


class Coordinates(tuple):
    """A point as separate tensors, which the equations can index like one array."""

    def __getitem__(self, index):
        return super().__getitem__(index[-1] if isinstance(index, tuple) else index)


def by_argnums(f, *axes):
    g = lambda *scalars: f(Coordinates(scalars))
    for axis in axes:
        g = ad.grad(g, axis)
    return lambda x: g(*x)


def by_columns(f, *axes):
    def of(columns):
        u = f(columns)
        for axis in axes:
            u = ad.gradients(u, columns[axis])
        return u

    return of


def by_column_sums(f, *axes):
    for axis in axes:
        f = partial(lambda f, axis, x: ad.grad(lambda *columns: xp.sum(f(Coordinates(columns))), axis)(*x), f, axis)
    return f


@pytest.mark.parametrize("name", EQUATIONS)
def test_separate_arguments_cost_the_same(name):
    residual, dimension, expected = EQUATIONS[name]
    of_scalars = lambda x: residual(by_argnums, lambda x: plain(xp.stack(x))[0], Coordinates(x))
    assert values_per_layer(ad.vmap(of_scalars), dimension) == expected
    u = lambda columns: plain(xp.concatenate(columns, axis=1))[:, :1]
    for spelling in (by_columns, by_column_sums):
        of_columns = lambda xs, d=spelling: residual(d, u, Coordinates(xp.split(xs, dimension, axis=1)))
        assert values_per_layer(of_columns, dimension) == expected


@pytest.mark.parametrize("name", EQUATIONS)
def test_the_architecture_does_not_matter(name, some):
    residual, dimension, expected = EQUATIONS[name]
    for network in some([gated, normalised]):
        f = partial(residual, by_sums, lambda x, network=network: network(x)[..., 0])
        assert values_per_layer(f, dimension) == expected, network.__name__
        xs = weights(3, dimension)
        one_row = partial(residual, by_jvp, lambda x, network=network: network(x)[0])
        np.testing.assert_allclose(interpreted(f, xs)[1], interpreted(one_row, xs[1], planner=False), rtol=1e-9)


def along_each(u, x):
    second = lambda v: ad.jvp(lambda y: ad.jvp(u, (y,), (v,))[1], (x,), (v,))[1]
    return ad.vmap(second)(xp.eye(x.size)).sum()


LAPLACIANS = {
    "trace": lambda u, x: xp.trace(ad.hessian(u)(x)),
    "diagonal": lambda u, x: xp.diagonal(ad.jacfwd(ad.grad(u))(x)).sum(),
    "jacrev twice": lambda u, x: xp.trace(ad.jacrev(ad.jacrev(u))(x)),
    "entries": lambda u, x: sum(ad.hessian(u)(x)[at, at] for at in range(x.size)),
    "laplacian": lambda u, x: ad.laplacian(u)(x),
    "hessian_diagonal": lambda u, x: xp.sum(ad.hessian_diagonal(u)(x)),
    "mapped directions": along_each,
    "transposed": lambda u, x: xp.trace(ad.hessian(u)(x).T),
    "index arrays": lambda u, x: ad.hessian(u)(x)[np.arange(x.size), np.arange(x.size)].sum(),
    "mapped products": lambda u, x: ad.vmap(lambda v: v @ ad.hvp(u, x, v))(np.eye(x.size)).sum(),
    "linearized": lambda u, x: xp.trace(ad.vmap(ad.linearize(ad.grad(u), x)[1])(xp.eye(x.size))),
    "with the squared gradient": lambda u, x: ad.laplacian(u)(x) + xp.sum(ad.grad(u)(x) ** 2),
    "of a matrix": lambda u, x: xp.trace(ad.hessian(lambda y: u(y.ravel()))(x.reshape(2, -1)).reshape(x.size, x.size)),
}


@pytest.mark.parametrize("dimension", [2, 12])
@pytest.mark.parametrize("name", LAPLACIANS)
def test_a_laplacian_carries_d_plus_2(name, dimension):
    f, x = partial(LAPLACIANS[name], lambda x: plain(x)[0]), weights(dimension)
    assert values_per_layer(ad.vmap(f), dimension) == dimension + 2
    np.testing.assert_allclose(interpreted(f, x), interpreted(f, x, planner=False), rtol=1e-11)


def test_the_divergence_of_a_flux_collapses():
    divergence = lambda x: xp.trace(ad.jacfwd(lambda y: xp.exp(y[0]) * ad.grad(lambda z: plain(z)[0])(y))(x))
    assert values_per_layer(ad.vmap(divergence), 2) == 2 + 2
    # The gradient of the coefficient may travel as one more direction, if that is less work than its dot product.
    assert values_per_layer(ad.vmap(divergence), 12) in (12 + 2, 12 + 3)


def test_a_partial_trace_leaves_out_the_other_directions():
    def heat(x):
        u = lambda x: plain(x)[0]
        return ad.grad(u)(x)[0] - xp.trace(ad.hessian(u)(x)[1:, 1:])

    assert values_per_layer(ad.vmap(heat), 12) == 11 + 2


def test_wrappers_around_one_network_share_it():
    u, v, p = (lambda x, at=at: plain(x)[at] for at in range(3))

    def momentum(x):
        d = by_grad
        return [
            u(x) * d(f, 0)(x) + v(x) * d(f, 1)(x) + d(p, at)(x) - 0.05 * (d(f, 0, 0)(x) + d(f, 1, 1)(x))
            for at, f in enumerate((u, v))
        ]

    assert values_per_layer(ad.vmap(momentum), 2) == 2 + 2


@pytest.mark.parametrize("dimension", [3, 12])
def test_a_dot_product_becomes_a_direction(dimension):
    v, f = weights(dimension), lambda x: plain(x)[0]
    assert values_per_layer(ad.vmap(lambda x: v @ ad.hessian(f)(x) @ v), dimension) == 3
    assert values_per_layer(ad.vmap(lambda x: ad.taylor(f, x, v, 4)), dimension) == 5
    for _ in range(4):
        f = partial(lambda f, x: xp.sum(ad.grad(f)(x) * v), f)
    assert values_per_layer(ad.vmap(f), dimension) == 5


def test_many_inputs_go_in_reverse():
    u = lambda x: plain(x)[..., 0]
    assert values_per_layer(ad.vmap(ad.grad(u)), 12) == 2
    assert values_per_layer(ad.grad(lambda xs: xp.sum(u(xs))), 12) == 2
    assert values_per_layer(ad.vmap(lambda x: ad.hvp(u, x, x)), 12) == 4
    assert values_per_layer(ad.vmap(ad.hessian(u)), 12) == 2 * (12 + 1)
    assert values_per_layer(ad.vmap(ad.grad(ad.laplacian(u))), 12) == 2 * (12 + 2)


def test_rows_that_mix_get_an_ordinary_reverse_pass():
    centred = lambda xs: plain(xs - xp.mean(xs**2, axis=0))[:, 0]
    assert values_per_layer(by_sums(centred, 0), 2) == 2


@pytest.mark.parametrize(
    "f", [plain, gated, lambda x: plain(xp.sin(2 * x) * x)], ids=["plain", "gated", "pointwise first"]
)
def test_a_trace_builds_no_square_matrix(f):
    small, large = (planned(lambda x: xp.trace(ad.hessian(lambda y: f(y)[0])(x)), np.ones(d)) for d in (100, 1000))
    assert len(large.nodes) <= len(small.nodes) + 1
    assert max(node.size for node in large.nodes) <= 1000 * WIDTH


def training_step(order):
    def loss(params, xs):
        def u(x):
            for w, b in params[:-1]:
                x = xp.tanh(x @ w + b)
            return (x @ params[-1][0])[0]

        return xp.mean(ad.vmap(by_grad(u, *[0] * order))(xs) ** 2)

    return ad.value_and_grad(loss)


PARAMS = [(weights(m, n), weights(n)) for m, n in [(1, 2), (2, 2), (2, 2), (2, 2), (2, 1)]]


def test_the_program_grows_polynomially_with_the_order():
    sizes = [len(planned(training_step(order), PARAMS, np.ones((3, 1))).nodes) for order in (4, 8, 16)]
    assert sizes[1] < 8 * sizes[0]
    assert sizes[2] < 8 * sizes[1]


def test_a_training_step_on_a_twelfth_derivative_matches_mpmath():
    def exact_loss(shift):
        def u(x):
            h = mpmath.matrix([[x]])
            for at, (w, b) in enumerate(PARAMS[:-1]):
                h = (h * (mpmath.matrix(w) + (shift if at == 1 else 0)) + mpmath.matrix([b.tolist()])).apply(
                    mpmath.tanh
                )
            return (h * mpmath.matrix(PARAMS[-1][0]))[0]

        return mpmath.diff(u, mpmath.mpf(0.3), 12) ** 2

    value, grads = interpreted(training_step(12), PARAMS, np.array([[0.3]]))
    with mpmath.workdps(40):
        expected = float(exact_loss(0)), float(mpmath.diff(exact_loss, 0))
    np.testing.assert_allclose([value, jax.tree.leaves(grads)[2].sum()], expected, rtol=1e-9)


@pytest.mark.parametrize(
    "inside",
    [
        ad.checkpoint,
        lambda f: lambda xs: ad.scan(lambda _, xs: (None, f(xs)), None, xs[None])[1],
        lambda f: lambda xs: ad.cond(xs[0, 0] > 0, f, lambda xs: xs[:, 0], xs),
    ],
    ids=["checkpoint", "scan", "cond"],
)
def test_a_nest_inside_a_body_costs_the_same(inside):
    u = lambda x: plain(x)[..., 0]
    assert values_per_layer(inside(partial(plate, by_sums, u)), 2) == 9
    assert values_per_layer(inside(ad.vmap(partial(plate, by_jvp, u))), 2) == 9
