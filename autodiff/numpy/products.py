"""Matrix and tensor products."""

from collections.abc import Hashable, Sequence

from autodiff.core.operators import operator
from autodiff.core.promotion import common_shape, promote
from autodiff.core.tensor import Array, ArrayLike, Tensor
from autodiff.rules import products
from prims import build
from prims.ir.graph import Node
from prims.ir.types import BOOL, INT32
from prims.primitives.contraction import make_spec

__all__ = ["dot", "matmul"]

Names = Sequence[Hashable]


def contract(x: Node, left: Names, y: Node, right: Names, result: Names) -> Tensor:
    """The product of operands whose axes are named as in einsum. Each name stands in at least two of the lists."""
    if x.dtype == BOOL:
        counts = contract(build.convert(x, INT32), left, build.convert(y, INT32), right, result)
        return Tensor(build.convert(counts._node, BOOL))
    return Tensor(products.matmul(x, y, spec=make_spec(left, right, result)))


def _require_inner_sizes(x: Node, y: Node) -> None:
    inner = y.shape[-2 if y.ndim > 1 else -1]
    if x.shape[-1] != inner:
        raise ValueError(
            f"the last axis of {x.shape} has size {x.shape[-1]}, but it is summed against an axis of size {inner} in "
            f"{y.shape}; transpose or reshape an operand so that they match"
        )


@operator
def matmul(x1: ArrayLike, x2: ArrayLike) -> Array:
    """`x1 @ x2`, with leading axes broadcast. On a GPU float32 runs at full precision."""
    (x, y), _ = promote(x1, x2)
    if not x.ndim or not y.ndim:
        raise ValueError("a 0-D operand has no axis to sum over; use * to scale")
    _require_inner_sizes(x, y)
    batch = common_shape(x.shape[:-2], y.shape[:-2])

    def named(node: Node, core: list[str]) -> tuple[Node, Names]:
        # An axis of size 1 that broadcasts is dropped: the product takes that axis from the other operand.
        kept = [at for at in range(-len(node.shape[:-2]), 0) if node.shape[at - 2] == batch[at]]
        return build.reshape(node, [*[batch[at] for at in kept], *node.shape[-2:]]), [*kept, *core]

    rows, columns = ["row"] * (x.ndim > 1), ["column"] * (y.ndim > 1)
    return contract(
        *named(x, [*rows, "inner"]), *named(y, ["inner", *columns]), [*range(-len(batch), 0), *rows, *columns]
    )


@operator
def dot(a: ArrayLike, b: ArrayLike) -> Array:
    """The sum over the last axis of `a` and the second last of `b` (or its only one). A 0-D operand scales."""
    (x, y), weak = promote(a, b)
    if not x.ndim or not y.ndim:
        return Tensor(x, weak) * Tensor(y, weak)
    _require_inner_sizes(x, y)
    left, right = list(range(x.ndim - 1)), list(range(x.ndim, x.ndim + y.ndim - 1))
    return contract(x, [*left, "inner"], y, [*right[:-1], "inner", *right[-1:]], left + right)
