"""A physics-informed network for -Δu = f on the unit square, with u = 0 on the boundary.

The loss holds a Laplacian, so each step of training takes a third derivative.
"""

import argparse
import sys

import jax
import numpy as np
import optax
from matplotlib.figure import Figure
from tqdm import trange

import autodiff as ad
import autodiff.numpy as xp


def exact(x, y):
    return xp.sin(xp.pi * x) * xp.sin(2 * xp.pi * y)


def source(x, y):
    return 5 * xp.pi**2 * xp.sin(xp.pi * x) * xp.sin(2 * xp.pi * y)


def solution(model, point):
    x, y = point
    return 16 * x * (1 - x) * y * (1 - y) * model(2 * point - 1)[0]  # zero on the boundary, whatever the model


def loss(model, points):
    def residual(point):
        return xp.trace(ad.hessian(solution, argnums=1)(model, point)) + source(*point)

    return xp.mean(ad.vmap(residual)(points) ** 2)


def train(model, rng, steps):
    optimiser = optax.adam(optax.cosine_decay_schedule(1e-2, steps))

    @ad.from_jax
    def update(model, state, grads):
        updates, state = optimiser.update(grads, state)
        return optax.apply_updates(model, updates), state

    @ad.jit
    def step(model, state, points):
        value, grads = ad.value_and_grad(loss)(model, points)
        return *update(model, state, grads), value

    state = optimiser.init(model)
    for _ in (progress := trange(steps, desc="Adam")):
        model, state, value = step(model, state, rng.random((256, 2), np.float32))
        progress.set_postfix(loss=float(value), refresh=False)
    return model


def plot(x, y, predicted, reference):
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    panels = {"network": predicted, "exact": reference, "difference": predicted - reference}
    for axes, (title, values) in zip(figure.subplots(1, 3), panels.items()):
        figure.colorbar(axes.pcolormesh(x, y, values, cmap="RdBu_r"))
        axes.set(title=title, xlabel="x", ylabel="y", aspect="equal")
    figure.savefig("poisson.png")
    print("saved poisson.png")


def main(quick):
    steps, tolerance = (300, 1e-1) if quick else (3000, 1e-2)
    model = train(ad.nn.MLP([2, 32, 32, 1], xp.tanh, key=jax.random.key(0)), np.random.default_rng(0), steps)

    x, y = xp.meshgrid(xp.linspace(0, 1, 101), xp.linspace(0, 1, 101))
    points = xp.stack([x.ravel(), y.ravel()], axis=1)
    predicted = ad.vmap(solution, in_axes=(None, 0))(model, points).reshape(x.shape)
    reference = exact(x, y)
    error = np.linalg.norm(predicted - reference) / np.linalg.norm(reference)
    print(f"relative L2 error against the exact solution: {error:.2e} (must be under {tolerance:g})")
    plot(x, y, predicted, reference)
    return error < tolerance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run with a looser check")
    sys.exit(0 if main(parser.parse_args().quick) else "missed the target")
