"""Rewrites of programs that are smooth as a whole, although a norm or a spectrum inside them is not."""

from functools import partial

from autodiff.numpy.powers import ROOTS
from autodiff.planner.rewrites import BEFORE_EXPORT, REWRITES, Flags, Rewrite
from autodiff.smoothing.edges import smooth_across_edges
from autodiff.smoothing.even_functions import smooth_even_functions
from autodiff.smoothing.shifts import hold_shifts
from autodiff.smoothing.spectra import smooth_spectra
from autodiff.smoothing.symmetry import keep_first_derivatives, offer_first_derivatives, with_slopes_as_in_jax
from autodiff.smoothing.terms import FACTORISATIONS
from prims.ir.program import Program


def _in_one_body(program: Program, active: Flags) -> Program:
    for step in (hold_shifts, offer_first_derivatives, smooth_spectra, keep_first_derivatives):
        program = step(program, active)
    return program


# The square of a norm of eigenvalues must be a sum before it can be a sum over a spectrum.
REWRITES.append(Rewrite(ROOTS, smooth_even_functions))
REWRITES.append(Rewrite(FACTORISATIONS, _in_one_body))
REWRITES.append(Rewrite(FACTORISATIONS, partial(smooth_across_edges, _in_one_body)))
# Last, since what has moved into a loop has more than first derivatives.
REWRITES.append(Rewrite(FACTORISATIONS, partial(keep_first_derivatives, in_loops=True)))
BEFORE_EXPORT.append(with_slopes_as_in_jax)
