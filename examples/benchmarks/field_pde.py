"""Training steps as the physics-informed literature has them, each as a `Workload`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from workloads import Workload, forward_laplacian, layers, outputs, series, uniform


def stop_gradient(E, x):
    return getattr(E, "lax", E).stop_gradient(x)


# What the rewrites are made of.


def along(f, v):
    return lambda x: jax.jvp(f, (x,), (v,))[1]


def two_orders(f, x, v):
    """f and its first two derivatives along v, from one nested jvp."""
    (value, first), (_, second) = jax.jvp(lambda y: jax.jvp(f, (y,), (v,)), (x,), (v,))
    return value, first, second


def trace_of_hessian(E, u, x):
    return E.numpy.trace(E.hessian(u)(x))


LAPLACIANS = {
    "nested jvp": lambda _, u, x: jax.vmap(lambda v: two_orders(u, x, v)[2])(jnp.eye(len(x), dtype=x.dtype)).sum(),
    "folx": lambda _, u, x: forward_laplacian(u)(x),
}


def pirate_kdv(points=1024, width=256, blocks=2):
    """Korteweg-de Vries on a gated residual network (Wang, Li, Chen and Perdikaris, 2024).

    It has factorised weights, a periodic and a Fourier embedding, causal weights over 16 spans of time, and an
    initial condition. Time and space are separate scalar arguments.
    """
    spans = 16
    earlier = np.tril(np.ones((spans, spans), np.float32), -1)

    def network(E, params, t, x):
        xp = E.numpy
        frequencies, dense, skips = params

        def layer(at, h):
            scale, w, b = dense[at]
            return h @ (scale * w) + b

        phase = xp.stack([t, xp.cos(np.pi * x), xp.sin(np.pi * x)]) @ frequencies
        h = xp.concatenate([xp.cos(phase), xp.sin(phase)])
        first, second = xp.tanh(layer(0, h)), xp.tanh(layer(1, h))
        for block in range(blocks):
            z = h
            for at in (2, 3):
                z = xp.tanh(layer(3 * block + at, z))
                z = z * first + (1 - z) * second
            h = skips[block] * xp.tanh(layer(3 * block + 4, z)) + (1 - skips[block]) * h
        return layer(-1, h)[0]

    def obvious(E, u, t, x):
        u_x = E.grad(u, 1)
        return E.grad(u, 0)(t, x) + u(t, x) * u_x(t, x) + 0.022**2 * E.grad(E.grad(u_x, 1), 1)(t, x)

    def with_jvp(_, u, t, x):
        one = jnp.ones_like(x)
        u_x = along(partial(u, t), one)
        return along(lambda s: u(s, x), one)(t) + u(t, x) * u_x(x) + 0.022**2 * along(along(u_x, one), one)(x)

    def with_jet(_, u, t, x):
        one = jnp.ones_like(x)
        value, (u_x, _, u_xxx) = series(partial(u, t), x, 3, one)
        return along(lambda s: u(s, x), one)(t) + value * u_x + 0.022**2 * u_xxx

    def step(residual, E):
        xp = E.numpy

        def loss(params, batch, x0):
            u = partial(network, E, params)
            errors = E.vmap(partial(residual, E, u))(xp.sort(batch[:, 0]), batch[:, 1])
            by_span = xp.mean(errors.reshape(spans, -1) ** 2, axis=1)
            weights = stop_gradient(E, xp.exp(-0.1 * xp.matmul(earlier, by_span)))
            initial = E.vmap(u)(xp.zeros_like(x0), x0) - xp.cos(np.pi * x0)
            return xp.mean(weights * by_span) + xp.mean(initial**2)

        return E.value_and_grad(loss)

    plain = layers(*[width] * (3 * blocks + 3), 1)
    dense = [(1 + 0.1 * uniform(b.size, seed=s), w, b) for s, (w, b) in enumerate(plain)]
    params = (uniform(3, width // 2), dense, np.full(blocks, 0.3, np.float32))
    return Workload(
        partial(step, obvious),
        (params, uniform(points, 2), uniform(128, seed=2)),
        {"nested jvp": step(with_jvp, jax), "jet": step(with_jet, jax)},
    )


def hyperelastic(points=2048, width=64):
    """A neo-Hookean solid in 3-D: the divergence of the stress, which is the gradient of a stored energy."""

    def stored(E, f):
        log_j = E.numpy.log(E.numpy.linalg.det(f))
        return 0.5 * (E.numpy.sum(f * f) - 3) - log_j + 0.75 * log_j**2

    def obvious(E, u, x):
        def stress(y):
            return E.grad(partial(stored, E))(E.numpy.eye(3, dtype=y.dtype) + E.jacfwd(u)(y))

        return E.numpy.trace(E.jacfwd(stress)(x), axis1=1, axis2=2)

    def closed_form(f):
        cofactors = jnp.stack([jnp.cross(f[1], f[2]), jnp.cross(f[2], f[0]), jnp.cross(f[0], f[1])])
        j = f[0] @ cofactors[0]
        return f + (1.5 * jnp.log(j) - 1) * cofactors / j

    def by_hand(_, u, x):
        eye = jnp.eye(3, dtype=x.dtype)
        column = lambda k, y: closed_form(eye + jax.jacfwd(u)(y))[:, k]
        return sum(along(partial(column, k), eye[k])(x) for k in range(3))

    def six_entries(_, u, x):
        eye = jnp.eye(3, dtype=x.dtype)
        f = eye + jnp.stack([along(u, e)(x) for e in eye], axis=1)
        second = {(i, k): along(along(u, eye[i]), eye[k])(x) for k in range(3) for i in range(k + 1)}
        slopes = [jnp.stack([second[min(i, k), max(i, k)] for i in range(3)], axis=1) for k in range(3)]
        return sum(along(closed_form, slopes[k])(f)[:, k] for k in range(3))

    def step(residual, E):
        def loss(params, xs):
            def u(x):
                return 0.1 * (x[0] + 1) * outputs(E, params, x)  # clamped on one face

            return E.numpy.mean((E.vmap(partial(residual, E, u))(xs) + np.float32([0, 0, -0.1])) ** 2)

        return E.value_and_grad(loss)

    return Workload(
        partial(step, obvious),
        (layers(3, *[width] * 4, 3), uniform(points, 3)),
        {"closed-form stress": step(by_hand, jax), "six second derivatives": step(six_entries, jax)},
    )


def deeponet(functions=32, points=256, width=128):
    """A physics-informed DeepONet for Burgers' equation: every input function at every collocation point."""

    def obvious(E):
        def residual(params, sensors, y):
            def u(y):
                return E.numpy.sum(outputs(E, params[0], sensors) * outputs(E, params[1], y))

            slope = E.grad(u)(y)
            return slope[0] + u(y) * slope[1] - 0.01 * E.hessian(u)(y)[1, 1]

        everywhere = E.vmap(E.vmap(residual, (None, None, 0)), (None, 0, None))
        return E.value_and_grad(lambda *args: E.numpy.mean(everywhere(*args) ** 2))

    def trunk_only(params, sensors, ys):
        trunk, coefficients = partial(outputs, jax, params[1]), outputs(jax, params[0], sensors)
        e_t, e_x = (jnp.broadcast_to(e, ys.shape) for e in jnp.eye(2, dtype=ys.dtype))
        basis, basis_x, basis_xx = two_orders(trunk, ys, e_x)
        linear = along(trunk, e_t)(ys) - 0.01 * basis_xx
        return jnp.mean((coefficients @ linear.T + (coefficients @ basis.T) * (coefficients @ basis_x.T)) ** 2)

    params = (layers(100, *[width] * 4), layers(2, *[width] * 4, seed=1))
    args = (params, uniform(functions, 100), uniform(points, 2, seed=2))
    return Workload(obvious, args, {"jvp of the trunk": jax.value_and_grad(trunk_only)})


def natural_gradient(points=1024, width=32, dim=5):
    """A damped Gauss-Newton direction for Poisson's equation, solved among the points rather than the parameters."""

    def step(laplacian, E):
        xp = E.numpy

        def residual(params, x):
            return laplacian(E, lambda y: outputs(E, params, y)[0], x) + xp.sum(xp.sin(np.pi * x))

        def direction(params, xs):
            errors, rows = E.vmap(E.value_and_grad(residual), (None, 0))(params, xs)
            j = xp.concatenate([leaf.reshape(points, -1) for leaf in jax.tree.leaves(rows)], axis=1)
            return xp.linalg.solve(j @ j.T + points * 0.01 * xp.eye(points, dtype=j.dtype), errors) @ j

        return direction

    return Workload(
        partial(step, trace_of_hessian),
        (layers(dim, width, width, width, 1), uniform(points, dim)),
        {name: step(laplacian, jax) for name, laplacian in LAPLACIANS.items()},
    )


def gradient_enhanced(dim=10, points=1024, width=64):
    """A gradient-enhanced PINN (Yu et al., 2022) for Poisson's equation: the residual and its gradient in space."""

    def step(laplacian, E):
        xp = E.numpy

        def at_point(params, x):
            def residual(y):
                return laplacian(E, lambda z: outputs(E, params, z)[0], y) + xp.sum(xp.sin(np.pi * y))

            return residual(x) ** 2 + 0.01 * xp.sum(E.grad(residual)(x) ** 2)

        return E.value_and_grad(lambda params, xs: xp.mean(E.vmap(at_point, (None, 0))(params, xs)))

    return Workload(
        partial(step, trace_of_hessian),
        (layers(dim, width, width, width, 1), uniform(points, dim)),
        {name: step(laplacian, jax) for name, laplacian in LAPLACIANS.items()},
    )


def black_scholes(assets=50, points=256, width=128):
    """An option on 50 correlated assets. The Hessian is weighted by a covariance that varies from point to point."""
    root = np.linalg.cholesky(0.04 * (0.3 + 0.7 * np.eye(assets))).astype(np.float32)

    def obvious(E, u, t, s):
        sigma = s[:, None] * root
        diffusion = E.numpy.trace(sigma @ sigma.T @ E.hessian(u, 1)(t, s))
        return E.grad(u, 0)(t, s) + 0.5 * diffusion + 0.05 * (s @ E.grad(u, 1)(t, s) - u(t, s))

    def with_folx(_, u, t, s):
        diffusion = forward_laplacian(lambda z: u(t, s + s * (root @ z)))(jnp.zeros_like(s))
        value, drift = jax.jvp(u, (t, s), (jnp.ones_like(t), 0.05 * s))
        return drift + 0.5 * diffusion - 0.05 * value

    def step(residual, E):
        def loss(params, ts, prices):
            def u(t, s):
                return outputs(E, params, E.numpy.concatenate([t[None], s - 1]))[0]

            return E.numpy.mean(E.vmap(partial(residual, E, u))(ts, prices) ** 2)

        return E.value_and_grad(loss)

    args = (layers(assets + 1, width, width, width, 1), uniform(points), 1 + uniform(points, assets, seed=2) / 2)
    return Workload(partial(step, obvious), args, {"folx": step(with_folx, jax)})


WORKLOADS = {
    "pirate_kdv": pirate_kdv,
    "hyperelastic": hyperelastic,
    "deeponet": deeponet,
    "natural_gradient": natural_gradient,
    "gradient_enhanced": gradient_enhanced,
    "black_scholes": black_scholes,
}
