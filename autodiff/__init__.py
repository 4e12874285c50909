"""Higher-order gradients, written the obvious way. Everything public is listed here; other modules are internal."""

import importlib
import typing

from autodiff import methods, nn, numpy, rules, smoothing  # noqa: F401
from autodiff.extending.decorators import composite, custom_jvp, custom_vjp, elementwise
from autodiff.extending.fixed_points import fixed_point
from autodiff.extending.linear_solves import custom_linear_solve
from autodiff.extending.roots import custom_root
from autodiff.higher_order import derivative, hessian_diagonal, hvp, laplacian, taylor
from autodiff.jax_import import from_jax
from autodiff.sparse_matrices import SparseMatrix, sparse_hessian, sparse_jacobian
from autodiff.tracing.errors import EscapedTensorError, UnknownValueError
from autodiff.tracing.tensor import Tensor
from autodiff.transforms.compilation import jit
from autodiff.transforms.control import checkpoint, cond, fori_loop, scan, switch, while_loop
from autodiff.transforms.differentiation import (
    grad,
    hessian,
    jacfwd,
    jacobian,
    jacrev,
    jvp,
    linearize,
    stop_gradient,
    value_and_grad,
    vjp,
)
from autodiff.transforms.inspection import StagedProgram, explain, make_program
from autodiff.transforms.mapping import vmap
from autodiff.transforms.tensor_style import evaluate, gradients, variable
from prims.ir.options import LimitError, options

if typing.TYPE_CHECKING:
    from autodiff import testing

__all__ = [
    "EscapedTensorError",
    "LimitError",
    "SparseMatrix",
    "StagedProgram",
    "Tensor",
    "UnknownValueError",
    "checkpoint",
    "composite",
    "cond",
    "custom_jvp",
    "custom_linear_solve",
    "custom_root",
    "custom_vjp",
    "derivative",
    "elementwise",
    "evaluate",
    "explain",
    "fixed_point",
    "fori_loop",
    "from_jax",
    "grad",
    "gradients",
    "hessian",
    "hessian_diagonal",
    "hvp",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "laplacian",
    "linearize",
    "make_program",
    "nn",
    "numpy",
    "options",
    "rules",
    "scan",
    "sparse_hessian",
    "sparse_jacobian",
    "stop_gradient",
    "switch",
    "taylor",
    "testing",
    "value_and_grad",
    "variable",
    "vjp",
    "vmap",
    "while_loop",
]


def __getattr__(name: str) -> typing.Any:
    if name == "testing":
        return importlib.import_module(f"{__name__}.testing")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
