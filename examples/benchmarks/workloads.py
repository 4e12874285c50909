"""The workloads, each written once, the way its users write it, for any engine. JAX also gets an expert's rewrites."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import jax
import numpy as np


@dataclass
class Workload:
    # The function to compile, for an engine: `autodiff`, `jax`, or PyTorch behind the same names.
    step: Callable
    args: tuple
    rewrites: dict = field(default_factory=dict)
    # Whether the other engines can run `step` too. Plain nesting is out of their reach at the highest order.
    nests_elsewhere: bool = True


def uniform(*shape, seed=1):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def layers(*sizes, seed=0):
    normal = partial(np.random.default_rng(seed).standard_normal, dtype=np.float32)
    return [(normal((m, n)) / m**0.5, 0.1 * normal(n)) for m, n in pairwise(sizes)]


def outputs(E, params, x):
    for w, b in params[:-1]:
        x = E.numpy.tanh(x @ w + b)
    w, b = params[-1]
    return x @ w + b


def mlp(E, params, x):
    return outputs(E, params, x)[..., 0]


# Physics-informed training. A residual is written with d(f, i, j, ...), that partial derivative of f.


def by_grad(E, f, *axes):
    for i in axes:
        f = partial(lambda f, i, x: E.grad(f)(x)[i], f, i)
    return f


def by_jvp(f, *axes):
    for i in axes:
        f = partial(lambda f, i, x: jax.jvp(f, (x,), (np.eye(len(x), dtype=x.dtype)[i],))[1], f, i)
    return f


def training_step(E, residual):
    return E.value_and_grad(
        lambda params, xs: E.numpy.mean(E.vmap(partial(residual, partial(mlp, E, params)))(xs) ** 2)
    )


def pinn(written, dimension, points, **rewrites):
    return Workload(
        lambda E: training_step(E, partial(written, E)),
        (layers(dimension, 64, 64, 64, 64, 1), uniform(points, dimension)),
        {name.replace("_", " "): training_step(jax, residual) for name, residual in rewrites.items()},
    )


def nested(residual, dimension, points, **rewrites):
    written = lambda E, u, x: residual(partial(by_grad, E), u, x)
    return pinn(written, dimension, points, nested_jvp=partial(residual, by_jvp), **rewrites)


def forward_laplacian(u):
    import folx

    return lambda x: folx.forward_laplacian(u)(x).laplacian


def series(u, x, order, direction=None):
    """The value, and the derivatives up to `order`. The direction is that of the first axis, unless one is given."""
    from jax.experimental.jet import jet

    direction = jax.numpy.zeros_like(x).at[0].set(1) if direction is None else direction
    return jet(u, (x,), ([direction] + [0 * direction] * (order - 1),))


def poisson(dimension, points):
    along = lambda u, x, v: jax.jvp(lambda y: jax.jvp(u, (y,), (v,))[1], (x,), (v,))[1]
    return pinn(
        lambda E, u, x: E.numpy.trace(E.hessian(u)(x)) - 1,
        dimension,
        points,
        nested_jvp=lambda u, x: jax.vmap(partial(along, u, x))(jax.numpy.eye(dimension)).sum() - 1,
        folx=lambda u, x: forward_laplacian(u)(x) - 1,
    )


def kuramoto(points=4096):
    def with_jet(u, x):
        _, (u_x, u_xx, _, u_xxxx) = series(u, x, 4)
        return by_jvp(u, 1)(x) + u(x) * u_x + u_xx + u_xxxx

    residual = lambda d, u, x: d(u, 1)(x) + u(x) * d(u, 0)(x) + d(u, 0, 0)(x) + d(u, 0, 0, 0, 0)(x)
    return nested(residual, 2, points, jet=with_jet)


def plate(points=4096):
    residual = lambda d, u, x: d(u, 0, 0, 0, 0)(x) + 2 * d(u, 0, 0, 1, 1)(x) + d(u, 1, 1, 1, 1)(x) - 1
    return nested(residual, 2, points, folx=lambda u, x: forward_laplacian(forward_laplacian(u))(x) - 1)


def navier_stokes(points=4096):
    def residual(d, psi, x):
        w = lambda y: -d(psi, 0, 0)(y) - d(psi, 1, 1)(y)
        advection = d(psi, 1)(x) * d(w, 0)(x) - d(psi, 0)(x) * d(w, 1)(x)
        return d(w, 2)(x) + advection - 0.01 * (d(w, 0, 0)(x) + d(w, 1, 1)(x))

    return nested(residual, 3, points)


def order(k, points=2048):
    load = nested(lambda d, u, x: d(u, *[0] * k)(x), 1, points, jet=lambda u, x: series(u, x, k)[1][-1])
    if k > 6:
        load.nests_elsewhere = False
        del load.rewrites["nested jvp"]
    return load


# Reverse over reverse: the inner derivative has too many inputs for forward mode.


def forces():
    """Force matching for a message-passing potential: 32 molecules of 21 atoms, all pairs."""
    atoms, width = 21, 64

    def step(E):
        xp = E.numpy
        send, receive = map(np.ascontiguousarray, np.nonzero(1 - np.eye(atoms)))
        add_at = getattr(E, "add_at", lambda x, index, values: x.at[index].add(values))

        def energy(params, r):
            h, filters, mixes, head = params
            distance = xp.sqrt(xp.sum((r[send] - r[receive]) ** 2, axis=-1, keepdims=True))
            basis = xp.exp(-4 * (distance - xp.linspace(0, 3, 16)) ** 2)
            for (wf, bf), (wm, bm) in zip(filters, mixes):
                messages = h[send] * xp.tanh(basis @ wf + bf)
                h = h + xp.tanh(add_at(xp.zeros_like(h), receive, messages) @ wm / atoms + bm)
            return xp.sum(mlp(E, head, h))

        return E.value_and_grad(lambda params, rs, fs: xp.mean((E.vmap(E.grad(partial(energy, params)))(rs) + fs) ** 2))

    filters = [layers(16, width, seed=seed)[0] for seed in range(3)]
    params = (uniform(atoms, width), filters, layers(*[width] * 4), layers(width, 32, 1))
    return Workload(step, (params, uniform(32, atoms, 3), uniform(32, atoms, 3, seed=2)))


def gradient_penalty():
    def loss(E, params, xs):
        slopes = E.grad(lambda xs: E.numpy.sum(mlp(E, params, xs)))(xs)
        return E.numpy.mean((E.numpy.sqrt(E.numpy.sum(slopes**2, axis=1)) - 1) ** 2)

    return Workload(lambda E: E.value_and_grad(partial(loss, E)), (layers(784, 512, 512, 1), uniform(512, 784)))


def hvp():
    def product(E, params, v, xs):
        return E.jvp(E.grad(lambda p: E.numpy.mean(mlp(E, p, xs) ** 2)), (params,), (v,))[1]

    sizes = (64, 256, 256, 256, 1)
    return Workload(lambda E: partial(product, E), (layers(*sizes), layers(*sizes, seed=3), uniform(4096, 64)))


def maml():
    def step(E):
        error = lambda params, x, y: E.numpy.mean((mlp(E, params, x) - y) ** 2)

        def adapted(params, x, y):
            for _ in range(5):
                params = jax.tree.map(lambda p, g: p - 0.01 * g, params, E.grad(error)(params, x[:20], y[:20]))
            return error(params, x[20:], y[20:])

        return E.value_and_grad(lambda params, xs, ys: E.numpy.mean(E.vmap(partial(adapted, params))(xs, ys)))

    return Workload(step, (layers(1, 40, 40, 1), uniform(32, 40, 1), uniform(32, 40, seed=2)))


WORKLOADS = {
    "poisson_2d": partial(poisson, 2, points=4096),
    "poisson_32d": partial(poisson, 32, points=1024),
    "kuramoto": kuramoto,
    "plate": plate,
    "navier_stokes": navier_stokes,
    "order_6": partial(order, 6),
    "order_8": partial(order, 8),
    "forces": forces,
    "gradient_penalty": gradient_penalty,
    "hvp": hvp,
    "maml": maml,
}
