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
from prims.ir.types import float_limits, without
from prims.primitives import elementwise as ew, shape
from prims.primitives.uniform import uniform_value

# For each axis of a node: the axis of the product that it runs along, or `None` if its size is 1.
Axes = tuple[int | None, ...]


def _source(node: Node, axes: Axes) -> tuple[Node, Axes]:
    """The node that this one only spreads out or turns."""
    while True:
        if node.op is shape.broadcast:
            axes = tuple(axes[at] for at in without(tuple(range(node.ndim)), node.params["axes"]))
        elif node.op is shape.transpose:
            axes = tuple(axes[node.params["order"].index(at)] for at in range(node.ndim))
        elif node.op is shape.reshape and _long(node.inputs[0]) == _long(node):
            long = (axis for axis in axes if axis is not None)
            axes = tuple(None if size == 1 else next(long) for size in node.inputs[0].shape)
        else:
            return node, axes
        node = node.inputs[0]


def _long(node: Node) -> list[int]:
    return [size for size in node.shape if size != 1]


def _own_axes(node: Node) -> Axes:
    return tuple(None if size == 1 else axis for axis, size in enumerate(node.shape))


def _is_nonzero(condition: Node, weight: Node) -> bool:
    test, axes = _source(condition, _own_axes(condition))
    if test.op is not ew.ne or uniform_value(test.inputs[1]) != 0:
        return False
    return _source(test.inputs[0], axes) == _source(weight, _own_axes(weight))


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
    finite = xp.isfinite(a) & (a - Tensor(peak) < math.floor(math.log(float_limits(a.dtype).max)))
    return xp.exp(xp.where(nonzero | finite, a, -math.inf) - Tensor(peak))
