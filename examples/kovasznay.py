"""Kovasznay's flow behind a grid: the steady Navier-Stokes equations at Re = 20, on an imported Flax model.

The model has three outputs, the velocity (u, v) and the pressure. It sees the exact velocity on the boundary only.
"""

import argparse
import sys
from functools import partial

import jax
import numpy as np
import optax
from flax import linen
from matplotlib.figure import Figure
from tqdm import trange

import autodiff as ad
import autodiff.numpy as xp

REYNOLDS = 20
LOW, HIGH = np.float32([-0.5, -0.5]), np.float32([1.0, 1.5])  # corners of the domain


class Network(linen.Module):
    @linen.compact
    def __call__(self, point):
        hidden = 2 * (point - LOW) / (HIGH - LOW) - 1
        for _ in range(3):
            hidden = linen.tanh(linen.Dense(32)(hidden))
        outputs = linen.Dense(3)(hidden)
        return outputs[:2], outputs[2]


flow = ad.from_jax(Network().apply)


def velocity(params, point):
    return flow(params, point)[0]


def pressure(params, point):
    return flow(params, point)[1]


def exact_velocity(point):
    x, y = point
    decay = REYNOLDS / 2 - (REYNOLDS**2 / 4 + 4 * xp.pi**2) ** 0.5
    wake = xp.exp(decay * x)
    return xp.stack([1 - wake * xp.cos(2 * xp.pi * y), decay / (2 * xp.pi) * wake * xp.sin(2 * xp.pi * y)])


def loss(params, interior, boundary):
    u, p = partial(velocity, params), partial(pressure, params)

    def residual(x):
        momentum = ad.jacobian(u)(x) @ u(x) + ad.grad(p)(x) - ad.laplacian(u)(x) / REYNOLDS
        divergence = xp.trace(ad.jacobian(u)(x))
        return xp.sum(momentum**2) + divergence**2

    def mismatch(x):
        return xp.sum((u(x) - exact_velocity(x)) ** 2)

    return xp.mean(ad.vmap(residual)(interior)) + 10 * xp.mean(ad.vmap(mismatch)(boundary))


def sample(rng):
    """Random points inside the domain, and on each of its four sides."""
    interior, sides = rng.random((256, 2), np.float32), rng.random((4, 32, 2), np.float32)
    sides[0, :, 0], sides[1, :, 0], sides[2, :, 1], sides[3, :, 1] = 0, 1, 0, 1
    return LOW + (HIGH - LOW) * interior, LOW + (HIGH - LOW) * sides.reshape(-1, 2)


def train(params, rng, steps):
    optimiser = optax.adam(optax.cosine_decay_schedule(1e-2, steps))

    @ad.from_jax
    def update(params, state, grads):
        updates, state = optimiser.update(grads, state)
        return optax.apply_updates(params, updates), state

    @ad.jit
    def step(params, state, interior, boundary):
        value, grads = ad.value_and_grad(loss)(params, interior, boundary)
        return *update(params, state, grads), value

    state = optimiser.init(params)
    for _ in (progress := trange(steps, desc="Adam")):
        params, state, value = step(params, state, *sample(rng))
        progress.set_postfix(loss=float(value), refresh=False)
    return params


def plot(x, y, predicted, reference):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    *streams, difference = figure.subplots(1, 3, subplot_kw={"xlabel": "x", "ylabel": "y", "aspect": "equal"})
    for axes, title, field in zip(streams, ["network", "exact"], [predicted, reference]):
        axes.streamplot(x, y, field[..., 0], field[..., 1], color=np.linalg.norm(field, axis=-1), linewidth=1)
        axes.set_title(title)
    figure.colorbar(difference.pcolormesh(x, y, np.linalg.norm(predicted - reference, axis=-1)))
    difference.set_title("velocity error")
    figure.savefig("kovasznay.png")
    print("saved kovasznay.png")


def main(quick):
    steps, tolerance = (800, 0.2) if quick else (10000, 1e-2)
    params = train(Network().init(jax.random.key(0), xp.zeros(2)), np.random.default_rng(0), steps)

    x, y = np.meshgrid(*np.linspace(LOW, HIGH, 101, dtype=float).T)
    grid = np.stack([x, y], axis=-1, dtype=np.float32)
    predicted = np.asarray(ad.vmap(ad.vmap(partial(velocity, params)))(grid))
    reference = np.asarray(ad.vmap(ad.vmap(exact_velocity))(grid))
    error = np.linalg.norm(predicted - reference) / np.linalg.norm(reference)
    print(f"relative L2 error of the velocity against the exact flow: {error:.2e} (must be under {tolerance:g})")
    plot(x, y, predicted, reference)
    return error < tolerance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run with a looser check")
    sys.exit(0 if main(parser.parse_args().quick) else "missed the target")
