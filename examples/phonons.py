"""The phonons of a face-centred cubic crystal, from the sparse Hessian of its energy.

Nearest neighbours share a Lennard-Jones bond, and the atoms have unit mass. The Hessian holds the force constants, and
those of one atom give the frequencies at any wave vector. Along the lines of symmetry these have closed forms.
"""

import argparse
import sys

import jax
import numpy as np
from matplotlib.figure import Figure

import autodiff as ad
import autodiff.numpy as xp

jax.config.update("jax_enable_x64", True)

SIDE, STIFFNESS = np.sqrt(2), 72  # of the cubic cell, whose bonds have length 1; and of a bond at rest
CELL = SIDE / 2 * (1 - np.eye(3))
BONDS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, -1, 0], [0, 1, -1], [-1, 0, 1]])  # in cells, each pair once
# Each line from the centre of the zone: its end in units of 2π / SIDE, and mω² / STIFFNESS for the three branches.
# These are functions of s = sin²(q SIDE / 4) and c = 1 - s, with q the first component of the wave vector.
LINES = {
    "[100]": ([1, 0, 0], lambda s, c: [4 * s, 4 * s, 8 * s]),
    "[110]": ([1, 1, 0], lambda s, c: [4 * s, 8 * s, 4 * s + 16 * s * c]),
    "[111]": ([0.5, 0.5, 0.5], lambda s, c: [8 * s * c, 8 * s * c, 32 * s * c]),
}


def energy(displacements):
    """Of a periodic crystal, with one axis for each of its cell's edges."""
    total = 0
    for bond in BONDS.tolist():
        vectors = xp.roll(displacements, [-cells for cells in bond], (0, 1, 2)) - displacements + bond @ CELL
        squares = xp.sum(vectors**2, axis=-1)
        total += xp.sum(squares**-6 - 2 * squares**-3)
    return total


def frequencies(hessian, cells, wave_vectors):
    constants = hessian[:3].toarray().reshape(3, cells**3, 3)
    offsets = (np.array(list(np.ndindex(cells, cells, cells))) + cells // 2) % cells - cells // 2
    dynamical = np.einsum("anb,kn->kab", constants, np.cos(wave_vectors @ (offsets @ CELL).T))
    return np.sqrt(np.linalg.eigvalsh(dynamical))


def main(quick):
    cells, tolerance = (5 if quick else 20), 1e-10
    hessian = ad.jit(ad.sparse_hessian(energy))(xp.zeros((cells, cells, cells, 3))).to_scipy()
    print(f"{cells**3:,} atoms: the Hessian has {hessian.nnz // hessian.shape[0]} entries in each row")

    figure, along, errors = Figure(figsize=(10, 4), layout="constrained"), np.linspace(0.05, 1, 20), []
    for axes, (name, (end, branches)) in zip(figure.subplots(1, 3, sharey=True), LINES.items()):
        wave_vectors = np.outer(along, end) * 2 * np.pi / SIDE
        s = np.sin(wave_vectors[:, 0] * SIDE / 4) ** 2
        found, exact = frequencies(hessian, cells, wave_vectors), np.sqrt(STIFFNESS * np.array(branches(s, 1 - s)).T)
        errors.append(np.abs(found / np.sort(exact) - 1).max())
        axes.plot(along, exact, "k-", along, found, "C0.")
        axes.set(title=name, xlabel="wave vector, from the centre of the zone")
    figure.supylabel("frequency ω, and its closed form (lines)")
    figure.savefig("phonons.png")
    print(f"largest relative error of a frequency: {max(errors):.1e} (must be under {tolerance:g})")
    print("saved phonons.png")
    return max(errors) < tolerance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smaller crystal")
    sys.exit(0 if main(parser.parse_args().quick) else "missed the target")
