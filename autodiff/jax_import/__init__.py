"""Importing JAX functions through their jaxprs. Each module translates one family of JAX's primitives."""

from autodiff.jax_import import (  # noqa: F401
    arithmetic,
    arrays,
    calls,
    custom_rules,
    draws,
    exact,
    hermitian_solves,
    indexing,
    lending,
    linalg,
    products,
    sparse_products,
    windows,
)
from autodiff.jax_import.function import from_jax

__all__ = ["from_jax"]
