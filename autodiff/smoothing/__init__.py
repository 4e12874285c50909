"""Rewrites of programs that are smooth as a whole, although a norm or a spectrum inside them is not."""

from autodiff.planner.rewrites import REWRITES, Rewrite
from autodiff.smoothing import even_functions, spectra

# The square of a norm of eigenvalues must be a sum before it can be a sum over a spectrum.
REWRITES += [
    Rewrite(even_functions.ROOTS, even_functions.smooth_even_functions),
    Rewrite(spectra.FACTORISATIONS, spectra.smooth_spectra),
]
