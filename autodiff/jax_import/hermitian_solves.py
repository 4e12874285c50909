"""`jax.scipy.linalg.solve(assume_a="pos")` of a complex matrix.

JAX declares that matrix symmetric, so its reverse rule solves with A where it must with the conjugate of A.
"""

from collections.abc import Sequence
from typing import Any

from autodiff.extending.linear_solves import custom_linear_solve
from autodiff.jax_import import jaxprs
from autodiff.jax_import.translation import Site, translates
from autodiff.tracing.tensor import Tensor
from prims.ir.types import is_complex


@translates("custom_linear_solve", ignoring="const_lengths jaxprs")
def _solve(site: Site, *operands: Tensor) -> Any:
    in_solve = site.caller is not None and jaxprs.calls_jax(site.caller.equation, "scipy/linalg.py", "_solve")
    if not in_solve or not is_complex(site.result.dtype):
        return NotImplemented
    bodies, counts = site.equation.params["jaxprs"], site.equation.params["const_lengths"]
    of_product, of_solver = operands[: counts.matvec], operands[counts.matvec + counts.vecmat :][: counts.solve]

    def apply(jaxpr: Any, constants: Sequence[Tensor], x: Tensor) -> Any:
        return site.replay(jaxprs.body_of(jaxpr), [*constants, x])[0]

    return custom_linear_solve(
        lambda x: apply(bodies.matvec, of_product, x),
        operands[-1],
        solve=lambda _, b: apply(bodies.solve, of_solver, b),
        transpose_solve=lambda _, b: apply(bodies.solve, of_solver, b.conj()).conj(),
    )
