"""Importing JAX functions through their jaxprs. Each module translates one family of JAX's primitives."""

from autodiff.jax_import import arithmetic, arrays, calls, custom_rules, indexing, linalg, windows  # noqa: F401
from autodiff.jax_import.function import from_jax

__all__ = ["from_jax"]
