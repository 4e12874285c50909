"""A weight of zero still has a derivative.

`logsumexp(a, b=b)` computes `b * exp(where(b != 0, a, -inf) - peak)`. The `where` changes no value that is finite
without it, but takes away the derivative in `b` at 0.
"""

import math
from typing import Any

from autodiff import numpy as xp
from autodiff.jax_import.translation import may_be_active
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node
from prims.ir.types import float_limits
from prims.primitives import elementwise as ew
from prims.primitives.uniform import uniform_value
from prims.primitives.views import source


def _is_nonzero(condition: Node, weight: Node) -> bool:
    test, axes = source(condition)
    if test.op is not ew.ne or uniform_value(test.inputs[1]) != 0:
        return False
    return source(test.inputs[0], axes) == source(weight)


def revived(factor: Tensor, weight: Tensor) -> Any:
    """`factor`, without the `where` wherever the product with `weight` is the same without it."""
    if factor._node.op is not ew.exp or (gap := factor._node.inputs[0]).op is not ew.sub:
        return factor
    masked, peak = gap.inputs
    if masked.op is not ew.select or uniform_value(masked.inputs[2]) != -math.inf:
        return factor
    if not _is_nonzero(masked.inputs[0], weight._node) or not may_be_active(weight):
        return factor
    nonzero, a = map(Tensor, masked.inputs[:2])
    finite = xp.isfinite(a) & (xp.real(a - Tensor(peak)) < math.floor(math.log(float_limits(a.dtype).max)))
    return xp.exp(xp.where(nonzero | finite, a, -math.inf) - Tensor(peak))
