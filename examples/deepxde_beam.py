"""DeepXDE, unchanged, on a clamped beam: u'''' = -8π⁴ cos 2πx on [0, 1], whose solution is sin² πx.

Two lines give its JAX back end the planner. Without them, `python -m autodiff` does the same.
"""

import argparse
import os
import sys

import jax.numpy as jnp
import numpy as np

import autodiff.jax

autodiff.jax.install()
os.environ["DDE_BACKEND"] = "jax"

import deepxde as dde  # noqa: E402


def exact(x):
    return np.sin(np.pi * x) ** 2


def residual(x, u):
    fourth, _ = dde.grad.hessian(dde.grad.hessian(u, x), x)
    return fourth / (8 * np.pi**4) + jnp.cos(2 * np.pi * x)


def main(quick):
    steps, tolerance = (300, 1e-2) if quick else (3000, 1e-3)
    dde.config.set_random_seed(0)
    data = dde.data.PDE(dde.geometry.Interval(0, 1), residual, [], num_domain=256, solution=exact, num_test=200)
    network = dde.nn.FNN([1, 20, 20, 20, 1], "tanh", "Glorot normal")
    network.apply_output_transform(lambda x, y: 16 * x**2 * (1 - x) ** 2 * y)  # clamped, whatever y is
    model = dde.Model(data, network)
    model.compile("adam", lr=3e-3, metrics=["l2 relative error"])
    history, _ = model.train(iterations=steps, display_every=steps // 3)
    (error,) = history.metrics_test[-1]
    print(f"relative L2 error against the exact solution: {error:.2e} (must be under {tolerance:g})")
    return error < tolerance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run with a looser check")
    sys.exit(0 if main(parser.parse_args().quick) else "missed the target")
