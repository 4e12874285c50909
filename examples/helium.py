"""The ground state of helium by variational Monte Carlo, with a neural wave function. Units are hartree and bohr.

The kinetic energy is a Laplacian in the six coordinates of the two electrons.
"""

import argparse
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure
from tqdm import trange

import autodiff as ad
import autodiff.numpy as xp

EXACT_ENERGY = -2.903724
CHARGE = 2
WALKERS = 1024


def distances(electrons):
    """From the nucleus to each electron, and between the two."""
    first, second = electrons
    return xp.linalg.norm(xp.stack([first, second, first - second]), axis=1)


def log_psi(model, electrons):
    r1, r2, r12 = distances(electrons)
    # These slopes cancel the Coulomb singularities. The network's inputs are flat at zero, so it leaves them alone.
    cusps = -CHARGE * (r1 + r2) + r12 / (2 + 2 * r12)
    both_orders = xp.array([[r1, r2, r12], [r2, r1, r12]])  # a singlet is symmetric in the electrons' positions
    return cusps + xp.mean(model(xp.log1p(both_orders**2)))


def local_energy(model, electrons):
    """Hψ / ψ."""
    f = partial(log_psi, model)
    kinetic = -(ad.laplacian(f)(electrons) + xp.sum(ad.grad(f)(electrons) ** 2)) / 2
    r1, r2, r12 = distances(electrons)
    return kinetic - CHARGE / r1 - CHARGE / r2 + 1 / r12


log_psis = ad.vmap(log_psi, in_axes=(None, 0))
local_energies = ad.jit(ad.vmap(local_energy, in_axes=(None, 0)))


@jax.jit
def walk(model, walkers, key):
    """Ten Metropolis moves of each walker, which sample ψ²."""

    def move(state, key):
        walkers, logs = state
        move_key, accept_key = jax.random.split(key)
        proposed = walkers + 0.3 * jax.random.normal(move_key, walkers.shape)
        proposed_logs = log_psis(model, proposed)
        accept = jax.random.uniform(accept_key, logs.shape) < jnp.exp(2 * (proposed_logs - logs))
        return (jnp.where(accept[:, None, None], proposed, walkers), jnp.where(accept, proposed_logs, logs)), None

    key, used = jax.random.split(key)
    (walkers, _), _ = jax.lax.scan(move, (walkers, log_psis(model, walkers)), jax.random.split(used, 10))
    return walkers, key


def train(model, walkers, key, steps):
    optimiser = optax.adam(optax.cosine_decay_schedule(1e-2, steps))

    @ad.from_jax
    def update(model, state, grads):
        updates, state = optimiser.update(grads, state)
        return optax.apply_updates(model, updates), state

    @ad.jit
    def step(model, state, walkers, energies):
        # The gradient of the energy is 2⟨(E - ⟨E⟩) ∂log ψ⟩.
        grads = ad.grad(lambda model: 2 * xp.mean((energies - energies.mean()) * log_psis(model, walkers)))(model)
        return update(model, state, grads)

    state, history = optimiser.init(model), []
    for _ in (progress := trange(steps, desc="Adam")):
        walkers, key = walk(model, walkers, key)
        energies = local_energies(model, walkers)
        model, state = step(model, state, walkers, energies)
        history.append(float(energies.mean()))
        progress.set_postfix(energy=f"{history[-1]:.4f}", refresh=False)
    return model, walkers, key, history


def measure(model, walkers, key, samples):
    """The energy and its standard error. One walker's samples are correlated, but the walkers are independent."""
    energies = []
    for _ in trange(samples, desc="measuring"):
        walkers, key = walk(model, walkers, key)
        energies.append(np.asarray(local_energies(model, walkers), dtype=float))
    per_walker = np.mean(energies, axis=0)
    return per_walker.mean(), per_walker.std(ddof=1) / np.sqrt(len(per_walker))


def plot(history):
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(history, linewidth=0.8, label="mean over the walkers")
    axes.axhline(EXACT_ENERGY, color="black", linestyle="--", label="exact")
    axes.set(xlabel="step", ylabel="energy (hartree)")
    axes.legend()
    figure.savefig("helium.png")
    print("saved helium.png")


def main(quick):
    steps, samples, ceiling = (80, 40, -2.88) if quick else (1000, 500, -2.89)
    model_key, walkers_key, key = jax.random.split(jax.random.key(0), 3)
    model = ad.nn.MLP([3, 16, 16, 1], xp.tanh, key=model_key)
    walkers = jax.random.normal(walkers_key, (WALKERS, 2, 3))
    for _ in range(20):  # to equilibrium
        walkers, key = walk(model, walkers, key)

    model, walkers, key, history = train(model, walkers, key, steps)
    energy, error = measure(model, walkers, key, samples)
    print(f"energy: {energy:.5f} ± {error:.5f} hartree, exact {EXACT_ENERGY} (must be below {ceiling})")
    plot(history)
    # No wave function lies below the ground state, so too low an energy is a failure too.
    return EXACT_ENERGY - 4 * error < energy < ceiling - 2 * error


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run with a looser check")
    sys.exit(0 if main(parser.parse_args().quick) else "missed the target")
