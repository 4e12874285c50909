"""A neural potential fitted to Lennard-Jones forces alone.

A force is a gradient of the energy, so training is reverse over reverse, through the gather and the scatter of a
neighbour list.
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

CUTOFF = 2.5
LATTICE = 1.2 * np.indices((3, 2, 2)).reshape(3, -1).T
CENTRES, NEIGHBOURS = np.nonzero(~np.eye(len(LATTICE), dtype=bool))  # in so small a cluster, every ordered pair


class Potential(ad.nn.Module):
    """Each atom sums messages from its neighbours, and turns the sum into its share of the energy."""

    def __init__(self, *, key):
        message_key, readout_key = jax.random.split(key)
        self.message = ad.nn.MLP([1, 16, 16, 8], xp.silu, key=message_key)
        self.readout = ad.nn.MLP([8, 16, 1], xp.silu, key=readout_key)

    def __call__(self, positions):
        r = xp.linalg.norm(positions[NEIGHBOURS] - positions[CENTRES], axis=1, keepdims=True)
        envelope = xp.where(r < CUTOFF, xp.cos(xp.pi * r / (2 * CUTOFF)) ** 2, 0)
        messages = envelope * self.message(4 * (r - 1.2))
        return xp.sum(self.readout(xp.segment_sum(messages, CENTRES, len(positions))))


def forces(model, configurations):
    return -ad.vmap(ad.grad(model))(configurations)


def loss(model, configurations, targets):
    return xp.mean((forces(model, configurations) - targets) ** 2)


def make_data(rng, count):
    """Shaken lattices, and the forces of the pair potential 4 (r⁻¹² - r⁻⁶) on their atoms."""
    configurations = LATTICE + rng.uniform(-0.12, 0.12, (count, *LATTICE.shape))
    offsets = configurations[:, CENTRES] - configurations[:, NEIGHBOURS]
    r = np.linalg.norm(offsets, axis=-1, keepdims=True)
    targets = np.zeros_like(configurations)
    np.add.at(targets, (slice(None), CENTRES), 24 * (2 * r**-14 - r**-8) * offsets)
    return np.float32(configurations), np.float32(targets)


def train(model, configurations, targets, rng, steps):
    optimiser = optax.adam(optax.cosine_decay_schedule(1e-2, steps))

    @ad.from_jax
    def update(model, state, grads):
        updates, state = optimiser.update(grads, state)
        return optax.apply_updates(model, updates), state

    @ad.jit
    def step(model, state, configurations, targets):
        value, grads = ad.value_and_grad(loss)(model, configurations, targets)
        return *update(model, state, grads), value

    state = optimiser.init(model)
    for _ in (progress := trange(steps, desc="Adam")):
        batch = rng.choice(len(configurations), 8, replace=False)
        model, state, value = step(model, state, configurations[batch], targets[batch])
        progress.set_postfix(loss=float(value), refresh=False)
    return model


def plot(predicted, reference):
    figure = Figure(figsize=(4.5, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.axline((0, 0), slope=1, color="black", linewidth=0.8)
    axes.plot(reference.ravel(), predicted.ravel(), ".", markersize=3)
    axes.set(title="held-out force components", xlabel="Lennard-Jones", ylabel="network", aspect="equal")
    figure.savefig("force_matching.png")
    print("saved force_matching.png")


def main(quick):
    steps, tolerance = (300, 0.3) if quick else (4000, 0.05)
    rng = np.random.default_rng(0)
    training, (held_out, reference) = make_data(rng, 400), make_data(rng, 200)
    model = train(Potential(key=jax.random.key(0)), *training, rng, steps)

    predicted = forces(model, held_out)
    error = np.linalg.norm(predicted - reference) / np.linalg.norm(reference)
    print(f"relative L2 error against held-out Lennard-Jones forces: {error:.2%} (must be under {tolerance:.0%})")
    plot(predicted, reference)
    return error < tolerance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run with a looser check")
    sys.exit(0 if main(parser.parse_args().quick) else "missed the target")
