"""JAX's matrix product, and the dtype in which products are summed."""

from typing import Any

import jax
import numpy as np
from jax import lax

from autodiff.jax_import.diagonals import sum_along_diagonal
from autodiff.jax_import.translation import Site, translates, widened
from autodiff.numpy.products import contract
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node
from prims.ir.types import has_tangent
from prims.primitives import build, elementwise as ew


def factors(site: Site, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The operands in one dtype. A narrower result is rounded after the sum, not before it."""
    result = site.result.dtype
    # Where the operands' dtypes differ, JAX itself converts both first.
    if x.dtype == y.dtype != result and has_tangent(x.dtype) and x.dtype.itemsize >= result.itemsize:
        return widened(x), widened(y)
    return x.astype(result), y.astype(result)


def _as_the_algorithm_reads(x: Tensor, dtypes: Any) -> Any:
    return x if dtypes is None or x.dtype in dtypes else x.astype(dtypes[0])


@translates("dot_general", ignoring="preferred_element_type")
def _contract(site: Site, x: Tensor, y: Tensor, *, dimension_numbers: Any, precision: Any) -> Any:
    if isinstance(precision, lax.DotAlgorithm | lax.DotAlgorithmPreset) and precision.accumulation_type is not None:
        total = np.promote_types(precision.accumulation_type, np.float32)
        if total != jax.dtypes.canonicalize_dtype(total):
            return NotImplemented
        if isinstance(precision, lax.DotAlgorithmPreset):
            read = precision.supported_lhs_types, precision.supported_rhs_types
        elif precision.num_primitive_operations == 1:
            read = (precision.lhs_precision_type,), (precision.rhs_precision_type,)
        else:
            read = None, None
        x, y = (_as_the_algorithm_reads(*pair).astype(total) for pair in zip((x, y), read))
    else:
        x, y = factors(site, x, y)
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    shared = dict(zip([*y_summed, *y_batch], [*x_summed, *x_batch]))
    left, right = list(range(x.ndim)), [shared.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    free = [name for name in left + right if name not in shared.values()]
    if len(x_summed) > 1 and (shorter := _along_diagonal(x._node, left, y._node, right, [*x_batch, *free])):
        return Tensor(shorter)
    return contract(x._node, left, y._node, right, [*x_batch, *free])


def _along_diagonal(x: Node, left: list[int], y: Node, right: list[int], result: list[int]) -> Node | None:
    """A product such as `einsum("ij,ij", H, eye)`, as the sum that it stands for."""
    names, sizes = list(dict.fromkeys(result + left)), dict(zip(left + right, x.shape + y.shape))
    if not has_tangent(x.dtype) or len(names) > max(x.ndim, y.ndim):
        return None
    shape = [sizes[name] for name in names]
    spread = [build.broadcast_along(z, shape, list(map(names.index, own))) for z, own in ((x, left), (y, right))]
    return sum_along_diagonal(ew.mul(*spread), tuple(range(len(result), len(names))))
