"""Gradient rules that can be called as operators."""

from collections.abc import Sequence

from autodiff.derivatives.joining import stack
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_node, normal_axis, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor

__all__ = ["stack_double_grad", "stack_grad"]


@operator
def stack_grad(grad_out: ArrayLike, axis: int = 0) -> list[Array]:
    """The transpose of `stack`: the cotangent of each stacked array."""
    node = as_node(grad_out)
    return [Tensor(part) for part in stack.grad.bind([node], {"axis": normal_axis(axis, node.ndim)})]


@operator
def stack_double_grad(grad_x_grads: Sequence[ArrayLike | None], axis: int = 0) -> Array | None:
    """The transpose of `stack_grad`: stacks the cotangents, with zeros for each `None`. All `None` gives `None`."""
    present = [part for part in grad_x_grads if part is not None]
    if not present:
        return None
    nodes, _ = promote(*present)
    if len({node.shape for node in nodes}) > 1:
        raise ValueError("the cotangents must all have one shape; pass None for a missing one")
    flags = tuple(part is not None for part in grad_x_grads)
    return Tensor(stack.double_grad(*nodes, axis=normal_axis(axis, nodes[0].ndim + 1), present=flags))
