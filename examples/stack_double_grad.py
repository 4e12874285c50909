"""One derivative rule, followed from composite operators to primitives to StableHLO.

The transpose of `stack` is `stack_grad`, and the transpose of that is `stack_double_grad`. Reverse over reverse meets
all three. The penalty below uses only the gradient in x, so `stack_double_grad` has to fill y's slot with zeros.
"""

import argparse
import sys

import numpy as np

import autodiff as ad
import autodiff.numpy as xp


def f(x, y):
    return xp.sum(xp.stack([x, y]) ** 3)


def penalty(x, y):
    return xp.sum(ad.grad(f)(x, y) ** 2)


def by_hand(x, y):
    """∂f/∂x is 3x², so the penalty is Σ 9x⁴."""
    return 36 * x**3, np.zeros_like(y)


def main(quick):
    x, y = np.float32([1, 2, 3]), np.float32([4, 5, 6])
    double_grad = ad.grad(penalty, argnums=(0, 1))
    planned = ad.make_program(double_grad, stage="planned")(x, y)
    primitive = ad.make_program(double_grad, stage="primitive")(x, y)
    optimized = ad.make_program(double_grad, stage="optimized")(x, y)
    if not quick:
        print(f"Planned, with the rules as named equations:\n{planned}\n")
        print(f"Decomposed into primitives:\n{primitive}\n")
        print(f"Optimised and lowered to StableHLO:\n{optimized.stablehlo('cpu')}")

    expected = by_hand(x, y)
    results = {
        "planned, on NumPy": planned.interpret(x, y),
        "primitive, on NumPy": primitive.interpret(x, y),
        "compiled by XLA": double_grad(x, y),
    }
    for name, (in_x, in_y) in {**results, "by hand": expected}.items():
        print(f"{name:>20}: {in_x} {in_y}")
    decomposed = "stack_double_grad" in str(planned) and "stack_double_grad" not in str(primitive)
    return decomposed and all(np.allclose(result, expected) for result in results.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the listings")
    sys.exit(0 if main(parser.parse_args().quick) else "missed the target")
