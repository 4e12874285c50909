"""Time code that is written for JAX, on JAX and on `autodiff.jax`, taking turns in one process."""

import argparse
import os
import statistics
import time
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen

import autodiff as ad
import autodiff.jax

os.environ["DDE_BACKEND"] = "jax"
import deepxde as dde

SECONDS = 4


def held_at_zero(domain):
    return dde.icbc.DirichletBC(domain, lambda x: 0, lambda _, on_boundary: on_boundary)


def poisson():
    residual = lambda x, u: dde.grad.hessian(u, x, i=0, j=0)[0] + dde.grad.hessian(u, x, i=1, j=1)[0] + 1
    square = dde.geometry.Rectangle([0, 0], [1, 1])
    return dde.data.PDE(square, residual, held_at_zero(square), 2500, 120), [2, 50, 50, 50, 50, 1]


def burgers():
    def residual(x, u):
        u_x, u_t = (dde.grad.jacobian(u, x, i=0, j=j)[0] for j in (0, 1))
        return u_t + u[0] * u_x - 0.01 / np.pi * dde.grad.hessian(u, x, i=0, j=0)[0]

    domain = dde.geometry.GeometryXTime(dde.geometry.Interval(-1, 1), dde.geometry.TimeDomain(0, 0.99))
    start = dde.icbc.IC(domain, lambda x: -np.sin(np.pi * x[:, :1]), lambda _, at_start: at_start)
    return dde.data.TimePDE(domain, residual, [held_at_zero(domain), start], 2540, 80, 160), [2, 20, 20, 20, 1]


def beam():
    residual = lambda x, u: dde.grad.hessian(dde.grad.hessian(u, x), x)[0] + 1
    span = dde.geometry.Interval(0, 1)
    return dde.data.PDE(span, residual, held_at_zero(span), 2000, 2), [1, 20, 20, 20, 1]


def in_deepxde(problem):
    """The step, its arguments, and the loss after 50 steps."""
    dde.config.set_random_seed(0)
    data, sizes = problem()
    model = dde.Model(data, dde.nn.FNN(sizes, "tanh", "Glorot normal"))
    model.compile("adam", lr=1e-3, verbose=0)
    history, _ = model.train(iterations=50, display_every=50, verbose=0)
    return model.train_step, (model.params, model.opt_state, *data.train_next_batch()[:2]), sum(history.loss_train[-1])


def in_flax(layers, shape):
    """A first-order step of a classifier, its arguments, and its loss."""
    model, optimiser = linen.Sequential(layers), optax.adam(1e-3)
    x, labels = jax.random.normal(jax.random.key(0), shape), jnp.arange(shape[0]) % 10
    loss = lambda params, x, labels: optax.softmax_cross_entropy_with_integer_labels(model.apply(params, x), labels)

    @jax.jit
    def step(params, state, x, labels):
        value, grads = jax.value_and_grad(lambda params: loss(params, x, labels).mean())(params)
        updates, state = optimiser.update(grads, state)
        return optax.apply_updates(params, updates), state, value

    params = jax.jit(model.init)(jax.random.key(1), x)
    arguments = params, optimiser.init(params), x, labels
    return step, arguments, step(*arguments)[2]


def dense(*sizes):
    return [*[layer for size in sizes for layer in (linen.Dense(size), linen.relu)], linen.Dense(10)]


def convolutional(pool, *sizes):
    pooled = partial(pool, window_shape=(2, 2), strides=(2, 2))
    blocks = [layer for size in sizes for layer in (linen.Conv(size, (3, 3)), linen.relu, pooled)]
    return [*blocks, lambda x: x.reshape(len(x), -1), *dense(128)]


def normalised(*sizes):
    blocks = [layer for size in sizes for layer in (linen.Conv(size, (3, 3), 2), linen.GroupNorm(4), linen.gelu)]
    return [*blocks, lambda x: x.mean((1, 2)), *dense()]


CASES = {
    **{problem.__name__: partial(in_deepxde, problem) for problem in (poisson, burgers, beam)},
    "mlp": partial(in_flax, dense(512, 256), (128, 784)),
    "tiny_mlp": partial(in_flax, dense(32, 32), (32, 8)),
    "cnn_avg_pool": partial(in_flax, convolutional(linen.avg_pool, 32, 64), (32, 28, 28, 1)),
    "cnn_max_pool": partial(in_flax, convolutional(linen.max_pool, 8, 16), (64, 28, 28, 1)),
    "cnn_group_norm": partial(in_flax, normalised(16, 32), (32, 32, 32, 3)),
}


def operations(step, arguments):
    """XLA's count. It counts a loop's body once, so tiling is off."""
    with ad.options(tiling=False):
        return step.lower(*arguments).compile().cost_analysis()["flops"]


def measure(name):
    contenders, counts = [], []
    for choose in (autodiff.jax.uninstall, autodiff.jax.install):
        choose()
        contenders.append(CASES[name]())
        counts.append(operations(*contenders[-1][:2]))
    seconds, end = ([], []), time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        for (step, arguments, _), own in zip(contenders, seconds):
            for _ in range(3):
                start = time.perf_counter()
                jax.block_until_ready(step(*arguments))
                own.append(time.perf_counter() - start)
    theirs, ours = (1e3 * statistics.median(own) for own in seconds)
    losses = " and ".join(f"{loss:.6g}" for *_, loss in contenders)
    print(
        f"{name:15} JAX {theirs:7.2f} ms, ours {ours:7.2f} ms: {theirs / ours:.2f}x. "
        f"Operations 1/{counts[0] / counts[1]:.2f}, losses {losses}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    warnings.simplefilter("error", autodiff.jax.NotPlannedWarning)
    for case in parser.parse_args().names or CASES:
        measure(case)
