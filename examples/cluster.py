"""The lowest energy of 13 Lennard-Jones atoms, by Newton-CG from random starts.

Newton-CG needs only Hessian-vector products. The full Hessian then confirms a minimum: three translations and three
rotations cost nothing, and every other mode is stiff.
"""

import argparse
import sys

import jax
import numpy as np
import scipy.optimize
from matplotlib.figure import Figure
from tqdm import trange

import autodiff as ad
import autodiff.numpy as xp

jax.config.update("jax_enable_x64", True)

LOWEST_ENERGY = -44.326801  # of the icosahedron
ATOMS = 13
FIRST, SECOND = np.triu_indices(ATOMS, 1)


def energy(coordinates):
    positions = coordinates.reshape(ATOMS, 3)
    squares = xp.sum((positions[FIRST] - positions[SECOND]) ** 2, axis=1)
    return 4 * xp.sum(squares**-6 - squares**-3)


energy_and_gradient = ad.jit(ad.value_and_grad(energy))
hessian_times = ad.jit(lambda coordinates, vector: ad.hvp(energy, coordinates, vector))


def random_start(rng):
    """Atoms dropped into a box, one at a time, wherever they overlap no other."""
    positions = []
    while len(positions) < ATOMS:
        candidate = rng.uniform(-1.1, 1.1, 3)
        if all(np.linalg.norm(candidate - other) > 0.7 for other in positions):
            positions.append(candidate)
    return np.concatenate(positions)


def relax(start):
    return scipy.optimize.minimize(
        energy_and_gradient, start, jac=True, hessp=hessian_times, method="Newton-CG", options={"xtol": 1e-9}
    )


def plot(energies, spectrum):
    figure = Figure(figsize=(10, 4), layout="constrained")
    minima, modes = figure.subplots(1, 2)
    minima.plot(np.sort(energies), ".")
    minima.axhline(LOWEST_ENERGY, color="black", linestyle="--")
    minima.set(title="minima found, and the reference (dashed)", xlabel="start, by rank", ylabel="energy")
    modes.plot(spectrum, ".")
    modes.set(title="Hessian at the lowest", xlabel="mode", ylabel="eigenvalue")
    figure.savefig("cluster.png")
    print("saved cluster.png")


def main(quick):
    starts, tolerance = (60 if quick else 200), 1e-6  # about one start in eight reaches the lowest minimum
    rng = np.random.default_rng(0)
    minima = [relax(random_start(rng)) for _ in trange(starts, desc="Newton-CG")]
    best = min(minima, key=lambda minimum: minimum.fun)

    spectrum = np.asarray(xp.linalg.eigvalsh(ad.hessian(energy)(best.x)))
    zero_modes = np.sum(np.abs(spectrum) < 1e-4)
    print(f"lowest energy: {best.fun:.6f}, reference {LOWEST_ENERGY} (must be within {tolerance:g})")
    print(f"zero modes: {zero_modes}, expected 6; the next eigenvalue is {spectrum[6]:.2f}")
    plot([minimum.fun for minimum in minima], spectrum)
    return abs(best.fun - LOWEST_ENERGY) < tolerance and zero_modes == 6 and spectrum[6] > 1e-4


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer starts")
    sys.exit(0 if main(parser.parse_args().quick) else "missed the target")
