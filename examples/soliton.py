"""A moving soliton of the nonlinear Schrödinger equation i ψ_t + ψ_xx / 2 + |ψ|² ψ = 0, as a complex field.

The weights and the loss are real, and all between them is written in complex numbers.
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

SPEED, DURATION, HALF_WIDTH = 1.5, 1.0, 6.0


def exact(t, x):
    return xp.exp(1j * (SPEED * x + (1 - SPEED**2) * t / 2)) / xp.cosh(x - SPEED * t)


def psi(model, t, x):
    real, imaginary = model(xp.stack([t, x / 2]))
    return exact(0, x) * xp.exp(t * (real + 1j * imaginary))  # right at t = 0, whatever the model


def loss(model, ts, xs):
    def residual(t, x):
        value, psi_t = ad.jvp(lambda t: psi(model, t, x), (t,), (1.0,))
        psi_xx = ad.laplacian(psi, argnums=2)(model, t, x)
        return 1j * psi_t + psi_xx / 2 + xp.abs(value) ** 2 * value

    return xp.mean(xp.abs(ad.vmap(residual)(ts, xs)) ** 2)


def train(model, rng, steps):
    optimiser = optax.adam(optax.cosine_decay_schedule(1e-2, steps))

    @ad.from_jax
    def update(model, state, grads):
        updates, state = optimiser.update(grads, state)
        return optax.apply_updates(model, updates), state

    @ad.jit
    def step(model, state, u, v):
        value, grads = ad.value_and_grad(loss)(model, DURATION * u, HALF_WIDTH * (2 * v - 1))
        return *update(model, state, grads), value

    state = optimiser.init(model)
    for _ in (progress := trange(steps, desc="Adam")):
        model, state, value = step(model, state, *rng.random((2, 256), np.float32))
        progress.set_postfix(loss=float(value), refresh=False)
    return model


def plot(x, predicted, reference):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for label, part in {"|ψ|": np.abs, "real part": np.real, "imaginary part": np.imag}.items():
        axes.plot(x, part(predicted), linewidth=3, label=label)
        axes.plot(x, part(reference), "k--", linewidth=1)
    axes.set(title=f"network and soliton (dashed) at t = {DURATION:g}", xlabel="x")
    axes.legend()
    figure.savefig("soliton.png")
    print("saved soliton.png")


def main(quick):
    steps, tolerance = (400, 1e-1) if quick else (4000, 1e-2)
    model = train(ad.nn.MLP([2, 32, 32, 2], xp.tanh, key=jax.random.key(0)), np.random.default_rng(0), steps)

    x = xp.linspace(-HALF_WIDTH, HALF_WIDTH, 401)
    predicted, reference = ad.vmap(lambda x: psi(model, DURATION, x))(x), exact(DURATION, x)
    error = np.linalg.norm(predicted - reference) / np.linalg.norm(reference)
    print(f"relative L2 error at t = {DURATION:g} against the soliton: {error:.2e} (must be under {tolerance:g})")
    plot(x, predicted, reference)
    return error < tolerance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run with a looser check")
    sys.exit(0 if main(parser.parse_args().quick) else "missed the target")
