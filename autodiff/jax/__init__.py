"""JAX, with its derivatives planned: `import autodiff.jax as jax`. Any name that is not listed here is JAX's own."""

import typing as _typing

import jax as _jax

from autodiff.jax.compilation import jit
from autodiff.jax.differentiation import grad, hessian, jacfwd, jacobian, jacrev, jvp, linearize, value_and_grad, vjp
from autodiff.jax.fallback import NotPlannedWarning
from autodiff.jax.higher_order import (
    derivative,
    hessian_diagonal,
    hvp,
    laplacian,
    sparse_hessian,
    sparse_jacobian,
    taylor,
)
from autodiff.jax.inspection import check_grads, explain
from autodiff.jax.installing import install, uninstall

__all__ = [
    "NotPlannedWarning",
    "check_grads",
    "derivative",
    "explain",
    "grad",
    "hessian",
    "hessian_diagonal",
    "hvp",
    "install",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "laplacian",
    "linearize",
    "sparse_hessian",
    "sparse_jacobian",
    "taylor",
    "uninstall",
    "value_and_grad",
    "vjp",
]


def __getattr__(name: str) -> _typing.Any:
    return getattr(_jax, name)


def __dir__() -> list[str]:
    return sorted({*dir(_jax), *__all__})
