"""Burgers' equation u_t + u u_x = ν u_xx, in the tensor style of PyTorch and Paddle, by Adam and then L-BFGS.

It starts from u = -sin(πx) with u = 0 at x = ±1, and steepens into a thin shock.
"""

import argparse
import sys

import jax
import numpy as np
import optax
import scipy.optimize
from matplotlib.figure import Figure
from tqdm import tqdm, trange

import autodiff as ad
import autodiff.numpy as xp

jax.config.update("jax_enable_x64", True)  # the line search of L-BFGS stalls early in float32

VISCOSITY = 0.01 / np.pi
POINTS = 2000


def solution(model, t, x):
    correction = model(xp.stack([2 * t - 1, 4 * x], axis=-1))[..., 0]  # stretched, for sharp features in x
    return -xp.sin(xp.pi * x) + t * (1 - x**2) * correction  # meets the initial and boundary conditions


@ad.jit
def residual(model, points):
    t, x = ad.variable(points[:, 0]), ad.variable(points[:, 1])
    u = solution(model, t, x)
    u_t, u_x = ad.gradients(u, [t, x])
    u_xx = ad.gradients(u_x, x)
    return u_t + u * u_x - VISCOSITY * u_xx


def loss(model, points):
    return xp.mean(residual(model, points) ** 2)


@ad.jit
def slope(model, points):
    x = ad.variable(points[:, 1])
    return ad.gradients(solution(model, points[:, 0], x), x)


def sample(model, rng):
    """Random points (t, x), denser where the current solution is steep."""
    candidates = rng.uniform([0, -1], [1, 1], (50 * POINTS, 2))
    weights = 1 + np.abs(slope(model, candidates))
    return rng.choice(candidates, POINTS, replace=False, p=weights / weights.sum())


def train_by_adam(model, rng, steps):
    optimiser = optax.adam(5e-3)

    @ad.from_jax
    def update(model, state, grads):
        updates, state = optimiser.update(grads, state)
        return optax.apply_updates(model, updates), state

    @ad.jit
    def step(model, state, points):
        value, grads = ad.value_and_grad(loss)(model, points)
        return *update(model, state, grads), value

    state = optimiser.init(model)
    for number in (progress := trange(steps, desc="Adam")):
        if number % 200 == 0:
            points = sample(model, rng)
        model, state, value = step(model, state, points)
        progress.set_postfix(loss=float(value), refresh=False)
    return model


def train_by_lbfgs(model, rng, rounds, steps):
    vector, unravel = ad.nn.ravel(model)
    objective = ad.jit(ad.value_and_grad(lambda vector, points: loss(unravel(vector), points)))
    options = {"maxiter": steps, "maxcor": 100, "ftol": 0, "gtol": 0}

    with tqdm(total=rounds * steps, desc="L-BFGS") as progress:

        def report(intermediate_result):
            progress.set_postfix(loss=float(intermediate_result.fun), refresh=False)
            progress.update()

        for _ in range(rounds):
            points = sample(unravel(vector), rng)
            vector = scipy.optimize.minimize(
                objective, vector, args=(points,), jac=True, method="L-BFGS-B", options=options, callback=report
            ).x
    return unravel(vector)


def cole_hopf(t, x):
    """The exact solution: a ratio of two integrals against the heat kernel, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    y = x[..., None] - np.sqrt(4 * VISCOSITY * t)[..., None] * nodes
    kernel = weights * np.exp(-np.cos(np.pi * y) / (2 * np.pi * VISCOSITY))
    return -np.sum(np.sin(np.pi * y) * kernel, axis=-1) / np.sum(kernel, axis=-1)


def plot(t, x, predicted, reference):
    figure = Figure(figsize=(11, 4), layout="constrained")
    field, profiles = figure.subplots(1, 2)
    figure.colorbar(field.pcolormesh(t, x, predicted, cmap="RdBu_r"))
    field.set(title="network", xlabel="t", ylabel="x")
    for column in (25, 50, 100):
        profiles.plot(x[:, column], predicted[:, column], linewidth=3, label=f"t = {t[0, column]:g}")
        profiles.plot(x[:, column], reference[:, column], "k--", linewidth=1)
    profiles.set(title="network and Cole–Hopf (dashed)", xlabel="x", ylabel="u")
    profiles.legend()
    figure.savefig("burgers.png")
    print("saved burgers.png")


def main(quick):
    adam_steps, rounds, lbfgs_steps, tolerance = (200, 2, 100, 0.3) if quick else (1000, 4, 1500, 1e-2)
    rng = np.random.default_rng(0)
    model = ad.nn.MLP([2, 20, 20, 20, 20, 1], xp.tanh, key=jax.random.key(0))
    model = train_by_adam(model, rng, adam_steps)
    model = train_by_lbfgs(model, rng, rounds, lbfgs_steps)

    t, x = np.meshgrid(np.linspace(0, 1, 101), np.linspace(-1, 1, 513))
    predicted, reference = solution(model, t, x), cole_hopf(t, x)
    error = np.linalg.norm(predicted - reference) / np.linalg.norm(reference)
    print(f"relative L2 error against the Cole–Hopf solution: {error:.2e} (must be under {tolerance:g})")
    plot(t, x, predicted, reference)
    return error < tolerance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run with a looser check")
    sys.exit(0 if main(parser.parse_args().quick) else "missed the target")
