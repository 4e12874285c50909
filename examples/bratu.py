"""The turning point of the Bratu problem, Δu + λ exp(u) = 0 on the unit square, by Newton's method.

There are two solutions for a small λ and none for a large one. Given the height of u at the centre there is just one,
so λ is an unknown too, and the turning point is the largest λ. The Jacobian is a stencil with one full column.
"""

import argparse
import sys

import jax
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.sparse.linalg import spsolve

import autodiff as ad
import autodiff.numpy as xp

jax.config.update("jax_enable_x64", True)

TURNING_POINT = 6.808124423


def residual(u, strength, height):
    n, padded = len(u), xp.pad(u, 1)
    around = padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2]
    return around - 4 * u + strength * xp.exp(u) / (n + 1) ** 2, u[n // 2, n // 2] - height


@ad.jit
def linearized(*args):
    return residual(*args), ad.sparse_jacobian(residual, argnums=(0, 1))(*args)


def solve(n, height):
    """The λ at which the solution on n × n inner points has this height."""
    wave = np.sin(np.pi * np.arange(1, n + 1) / (n + 1))
    unknowns = np.append(height * np.outer(wave, wave), 6.0)
    for _ in range(20):
        errors, jacobian = linearized(unknowns[:-1].reshape(n, n), unknowns[-1], np.float64(height))
        step = spsolve(jacobian.to_scipy(), np.append(*errors))
        unknowns -= step
        if np.abs(step).max() < 1e-9:
            return unknowns[-1]
    raise RuntimeError("Newton's method did not converge")


def turning_point(n):
    peak = minimize_scalar(lambda height: -solve(n, height), bounds=(1, 2), options={"xatol": 1e-4})
    print(f"{n} × {n} points: λ = {-peak.fun:.7f}, at the height {peak.x:.4f}")
    return -peak.fun


def main(quick):
    n, tolerance = (31, 1e-5) if quick else (63, 1e-6)
    coarse, fine = turning_point(n), turning_point(2 * n + 1)
    limit = fine + (fine - coarse) / 3  # the stencil's error falls with the square of the spacing
    print(f"extrapolated: {limit:.7f}, reference {TURNING_POINT} (must be within {tolerance:g})")
    return abs(limit - TURNING_POINT) < tolerance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="coarser grids")
    sys.exit(0 if main(parser.parse_args().quick) else "missed the target")
