"""Putting our transforms into the `jax` module, where libraries find them."""

import jax

from autodiff.jax import compilation, differentiation

_NAMES = ("grad", "value_and_grad", "jvp", "vjp", "linearize", "jacfwd", "jacrev", "jacobian", "hessian")
_OURS = {"jit": compilation.jit} | {name: getattr(differentiation, name) for name in _NAMES}
_THEIRS = {name: getattr(jax, name) for name in _OURS}


def install() -> None:
    """Make `jax.grad`, `jax.jit` and the other differentiating transforms ours, in the whole process.

    Call it before importing a library: one that has already run `from jax import grad` or `@jax.jit` keeps JAX's.
    """
    vars(jax).update(_OURS)


def uninstall() -> None:
    """Give `jax` its own transforms back. Functions that were transformed in between stay ours."""
    vars(jax).update(_THEIRS)
