"""The stiffness tensor of an Ogden solid at rest.

The energy is written in the principal stretches, the roots of the eigenvalues of FᵀF. At rest all three are 1, and no
stretch has a derivative there. The energy has them all, and its Hessian must be that of isotropic linear elasticity.
"""

import argparse
import sys

import numpy as np

import autodiff as ad
import autodiff.numpy as xp

MODULI, EXPONENTS = np.float32([0.63, 0.0012, -0.01]), np.float32([1.3, 5, -2])  # a rubber, in MPa
BULK_MODULUS = 10.0


def energy(deformation):
    stretches = xp.sqrt(xp.linalg.eigvalsh(deformation.T @ deformation))
    volume = xp.prod(stretches)
    distortions = xp.sum((stretches[:, None] / xp.cbrt(volume)) ** EXPONENTS, axis=0) - 3
    return xp.sum(MODULI / EXPONENTS * distortions) + BULK_MODULUS / 2 * (volume - 1) ** 2


def isotropic_stiffness(bulk, shear):
    volumetric, identity, swap = (
        np.einsum(f"{pairs}->ijkl", *[np.eye(3)] * 2) for pairs in ("ij,kl", "ik,jl", "il,jk")
    )
    return (bulk - 2 * shear / 3) * volumetric + shear * (identity + swap)


def main():
    shear_modulus, tolerance = MODULI @ EXPONENTS / 2, 1e-5
    stiffness = ad.hessian(energy)(xp.eye(3))
    reference = isotropic_stiffness(BULK_MODULUS, shear_modulus)
    error = np.linalg.norm(stiffness - reference) / np.linalg.norm(reference)
    print(f"shear modulus: {stiffness[0, 1, 0, 1]:.6f} MPa, reference {shear_modulus:.6f}")
    print(f"relative error of all 81 entries: {error:.1e} (must be under {tolerance:g})")
    return error < tolerance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the same run, which is short anyway")
    parser.parse_args()
    sys.exit(0 if main() else "missed the target")
