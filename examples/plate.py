"""A clamped square plate under a uniform load: D Δ²w = q, with w = ∂w/∂n = 0 on the edges.

The equation is of fourth order, so each step of training takes a fifth derivative. Units make the side a, the load q
and the rigidity D equal to 1.
"""

import argparse
import sys
from functools import partial

import jax
import numpy as np
import optax
from matplotlib.figure import Figure
from tqdm import trange

import autodiff as ad
import autodiff.numpy as xp

CENTRE_DEFLECTION = 0.00126532  # from the series solution


def bubble(point):
    """Zero on the edges, and 1 at the centre."""
    x, y = point
    return 16 * x * (1 - x) * y * (1 - y)


def deflection(model, point):
    return (bubble(point) / 16) ** 2 * model(2 * point - 1)[0]  # the square clamps the edges


def loss(model, points):
    w = partial(deflection, model)
    biharmonic = ad.laplacian(ad.laplacian(w))
    residuals = ad.vmap(biharmonic)(points) - 1
    # The solution is not smooth in the corners. Unweighted, they would take up most of the training.
    return xp.mean((ad.vmap(bubble)(points) * residuals) ** 2)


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


def plot(model):
    x, y = xp.meshgrid(xp.linspace(0, 1, 101), xp.linspace(0, 1, 101))
    w = ad.vmap(partial(deflection, model))(xp.stack([x.ravel(), y.ravel()], axis=1)).reshape(x.shape)
    figure = Figure(figsize=(5, 4), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.contourf(x, y, w, levels=14))
    axes.set(title="deflection w·D/(q·a⁴)", xlabel="x / a", ylabel="y / a", aspect="equal")
    figure.savefig("plate.png")
    print("saved plate.png")


def main(quick):
    steps, tolerance = (300, 0.1) if quick else (6000, 0.005)
    model = train(ad.nn.MLP([2, 24, 24, 1], xp.tanh, key=jax.random.key(0)), np.random.default_rng(0), steps)

    centre = float(deflection(model, xp.array([0.5, 0.5])))
    error = abs(centre / CENTRE_DEFLECTION - 1)
    print(f"centre deflection w·D/(q·a⁴): {centre:.8f}, reference {CENTRE_DEFLECTION}")
    print(f"they differ by {error:.3%} (must be under {tolerance:.1%})")
    plot(model)
    return error < tolerance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run with a looser check")
    sys.exit(0 if main(parser.parse_args().quick) else "missed the target")
