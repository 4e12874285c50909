"""Declaring linear maps of matrices that vary with another matrix, and marking derivatives that do not exist."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.derivatives.kinds import Multilinear
from autodiff.derivatives.rule import register_rule
from autodiff.numpy.creation import ones_like
from autodiff.numpy.declare import General, OnTensors, multilinear, named
from autodiff.numpy.logic import where
from autodiff.numpy.reshaping import broadcast_to
from autodiff.tracing.operators import on_nodes
from autodiff.tracing.tensor import Tensor
from prims.ir.axes import AxisMap
from prims.ir.graph import Node
from prims.ir.operators import Composite
from prims.ir.types import ArrayType
from prims.primitives import build
from prims.primitives.batching import BatchResults


def linear_map(name: str, value: OnTensors, rule: Multilinear) -> Composite:
    """An operator whose first operand holds matrices, and whose factors and result are matrices of one shape.

    The other operands have the leading axes of the first. The factors may have more in front of those, so that many
    directions share one factorisation.
    """

    def split(operands: Sequence[Any], params: Any) -> tuple[int, Any, int]:
        """The number of other operands, an operand like the result, and how many more axes that has."""
        first = len(operands) - rule.count(**params)
        like = operands[-1 if first < len(operands) else 0]
        return first, like, like.ndim - operands[0].ndim

    def axes(*types: ArrayType, **params: Any) -> AxisMap:
        first, like, more = split(types, params)
        leading = tuple(range(like.ndim - 2))
        own = [leading[more:] if at < first else leading for at in range(len(types))]
        padded = tuple((*names, *[None] * (x.ndim - len(names))) for names, x in zip(own, types))
        return AxisMap(padded, (*leading, None, None))

    def batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, **params: Any) -> BatchResults:
        first, _, more = split(inputs, params)
        stacked = [build.with_batch(x, flag, size) for x, flag in zip(inputs, batched)]
        if not any(batched[:first]):
            return [op(*inputs[:first], *stacked[first:], **params)], [True]
        factors = [build.move_axis(x, 0, more) for x in stacked[first:]]
        return [build.move_axis(op(*stacked[:first], *factors, **params), more, 0)], [True]

    op: Composite = Composite(
        name, lambda *types, **params: split(types, params)[1], axes, batch, decompose=on_nodes(value)
    )
    register_rule(op, rule)
    return op


def nan_where(flags: Tensor, tangent: Tensor) -> Tensor:
    """A tangent that does not exist where `flags` hold. At every order that spoils only the entries that are read."""
    return Tensor(_nan_where(broadcast_to(flags, tangent.shape)._node, tangent._node))


_nan_where = named(
    "nan_where",
    lambda flags, tangent: where(flags, np.nan, ones_like(tangent)) * tangent,
    multilinear(lambda *_: None, lambda operands, cotangent, _: nan_where(operands[0], cotangent)),
    pointwise=True,
    takes_complex=True,
)
_kink = named("kink", lambda x, _: x, General(lambda x, dx: nan_where(x[1], dx[0])), pointwise=True, takes_complex=True)


def without_derivative(flags: Tensor, x: Tensor) -> Tensor:
    """`x`, whose derivatives are NaN where `flags` hold."""
    return Tensor(_kink(x._node, broadcast_to(flags, x.shape)._node))
