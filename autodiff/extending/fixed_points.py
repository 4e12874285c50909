"""Fixed points of contractions, such as equilibrium layers."""

from functools import reduce
from typing import Any

import jax
import numpy as np

from autodiff import numpy as xp
from autodiff.extending.roots import root_and_aux
from autodiff.numpy.linalg.iterative import DEFAULT_TOLERANCE, limit, solve_iteratively
from autodiff.numpy.linalg.krylov import richardson
from autodiff.tracing.bodies import describe, tracing_body
from autodiff.tracing.errors import user_facing
from autodiff.tracing.promotion import as_inexact, promote
from autodiff.tracing.recording import Function, flatten
from autodiff.tracing.tensor import ArrayLike, Tensor
from autodiff.tracing.traces import state
from autodiff.transforms.control import while_loop
from prims.ir.types import INT32, float_limits

_NAME = "fixed_point"
_ITERATIONS = 1000


def _as_wide_as_results(f: Function, initial: Any) -> Any:
    """`initial` in the dtypes that a step gives it."""
    leaves, structure = flatten(_NAME, "initial", initial, as_inexact)
    with tracing_body(_NAME) as body:
        results, returned = flatten(_NAME, "the result of f", f(structure.unflatten(body.like(leaves))))
    if returned != structure or [y.shape for y in results] != [x.shape for x in leaves]:
        found, wanted = ([x._node.type for x in side] for side in (results, leaves))
        raise TypeError(
            f"{_NAME}: f returned {describe(returned, found)}; it must have the structure and shapes of initial, "
            f"{describe(structure, wanted)}"
        )
    like = [Tensor(xp.zeros((), y.dtype)._node, y._weak) for y in results]
    return structure.unflatten([Tensor(promote(x, y)[0][0]) for x, y in zip(leaves, like)])


def _iterate(f: Function, initial: Any, tol: ArrayLike, maxiter: ArrayLike) -> Any:
    def is_settled(before: Tensor, after: Tensor) -> Any:
        moved, rounding = abs(after - before).max(), 8 * float(float_limits(after.dtype).eps) * abs(after).max()
        return (moved <= tol + rounding) & (moved < np.inf)

    def step(carry: Any) -> Any:
        steps, before, _ = carry
        after = jax.tree.map(lambda x, y: xp.astype(y, x.dtype), before, f(before))
        pairs = zip(jax.tree.leaves(before), jax.tree.leaves(after))
        return steps + 1, after, reduce(xp.logical_and, [is_settled(x, y) for x, y in pairs if x.size], True)

    start = xp.zeros_like(maxiter), initial, False
    _, point, settled = while_loop(lambda carry: (carry[0] < maxiter) & ~carry[2], step, start)
    return jax.tree.map(lambda x: xp.where(settled, x, np.nan), point)


@user_facing
def fixed_point(f: Function, initial: Any, *, tol: ArrayLike = 1e-6, maxiter: ArrayLike = _ITERATIONS) -> Any:
    """The pytree z with `f(z) == z`, by applying `f` to `initial` until no entry moves by more than `tol` and rounding.

    It is NaN if `maxiter` steps do not get there. It has derivatives of every order in all that `f` closes over, with
    memory that does not grow with the steps. Each derivative is a linear iteration of its own, which converges where
    `f` contracts around z and is NaN elsewhere. For a root that repels, use `custom_root` with `xp.linalg.gmres`.
    """

    def tangent_solve(g: Function, y: Any) -> Any:
        # The derivative gains nothing from a good initial value, which may be why `maxiter` is small.
        relative, steps = xp.minimum(tol, DEFAULT_TOLERANCE), xp.maximum(maxiter, _ITERATIONS)
        return solve_iteratively(_NAME, richardson, g, y, None, relative, 0.0, steps, None)[0]

    residual = lambda z: jax.tree.map(xp.subtract, z, f(z))
    with state.replaced(in_operator=True):
        start = _as_wide_as_results(f, initial)
        tol, maxiter = limit(f"{_NAME}: tol", tol, float), limit(f"{_NAME}: maxiter", maxiter, INT32)
    solve = lambda _, z: (_iterate(f, z, tol, maxiter), None)
    return root_and_aux(residual, start, solve, tangent_solve, exact=True)[0]
