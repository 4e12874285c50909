"""A script in plain JAX and Flax, run twice: by `python`, and by `python -m autodiff`. It imports nothing of ours.

It trains a network on a clamped plate, Δ²u = q, with the load q that makes the solution sin² πx sin² πy.
"""

import argparse
import json
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import optax
from flax import linen

network = linen.Sequential([linen.Dense(32), jnp.tanh, linen.Dense(32), jnp.tanh, linen.Dense(1)])


def exact(point):
    return jnp.prod(jnp.sin(jnp.pi * point) ** 2)


def load(point):
    x, y = jnp.cos(2 * jnp.pi * point)
    return 4 * jnp.pi**4 * (4 * x * y - x - y)


def solution(params, point):
    return jnp.prod(4 * point * (1 - point)) ** 2 * network.apply(params, 2 * point - 1)[0]  # clamped at the edges


def laplacian(f):
    return lambda point: jnp.trace(jax.hessian(f)(point))


def loss(params, key, points):
    residual = lambda point: laplacian(laplacian(lambda at: solution(params, at)))(point) - load(point)
    return jnp.mean(jax.vmap(residual)(jax.random.uniform(key, (points, 2))) ** 2)


def train(steps, points):
    optimiser = optax.adam(optax.cosine_decay_schedule(1e-2, steps))

    @jax.jit
    def step(params, state, number):
        key = jax.random.fold_in(jax.random.key(1), number)
        updates, state = optimiser.update(jax.grad(loss)(params, key, points), state)
        return optax.apply_updates(params, updates), state

    params = jax.jit(network.init)(jax.random.key(0), jnp.zeros(2))
    state, start = optimiser.init(params), time.perf_counter()
    for number in range(steps):
        params, state = jax.block_until_ready(step(params, state, number))
    seconds = time.perf_counter() - start
    grid = jax.random.uniform(jax.random.key(2), (4096, 2))
    predicted, reference = jax.jit(jax.vmap(lambda point: (solution(params, point), exact(point))))(grid)
    return seconds, float(jnp.linalg.norm(predicted - reference) / jnp.linalg.norm(reference))


def both_ways(tolerance):
    errors = []
    for runner in ([], ["-m", "autodiff"]):
        command = [sys.executable, *runner, *sys.argv, "--once"]
        seconds, error = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        print(f"{' '.join(['python', *runner]):18} {seconds:6.1f} s with compilation, relative L2 error {error:.2e}")
        errors.append(error)
    return max(errors) < tolerance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run with a looser check")
    parser.add_argument("--once", action="store_true", help="train in this process, and print the time and the error")
    options = parser.parse_args()
    if options.once:
        print(json.dumps(train(250, 32) if options.quick else train(600, 1024)))
    else:
        sys.exit(0 if both_ways(1e-1 if options.quick else 1e-2) else "missed the target")
