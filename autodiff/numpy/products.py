"""Matrix and tensor products."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from autodiff.derivatives import products
from autodiff.numpy.complex_numbers import conj
from autodiff.numpy.joining import stack, unstack
from autodiff.numpy.reshaping import expand_dims, moveaxis, ravel, with_rank
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_tensor, common_shape, normal_axes, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Node
from prims.ir.types import BOOL, INT32, without
from prims.primitives import build
from prims.primitives.contraction import make_spec

__all__ = ["cross", "dot", "inner", "kron", "matmul", "matvec", "outer", "tensordot", "vdot", "vecdot", "vecmat"]

Names = Sequence[Hashable]


def contract(x: Node, left: Names, y: Node, right: Names, result: Names) -> Tensor:
    """The product of operands whose axes are named as in einsum. Each name stands in at least two of the lists."""
    if x.dtype == BOOL:
        counts = contract(build.convert(x, INT32), left, build.convert(y, INT32), right, result)
        return Tensor(build.convert(counts._node, BOOL))
    return Tensor(products.matmul(x, y, spec=make_spec(left, right, result)))


def _broadcast_product(x: Node, left: Names, y: Node, right: Names, result: Names) -> Tensor:
    """`contract`, with names for the last axes alone. The axes before those broadcast, and lead the result."""
    leading = x.shape[: x.ndim - len(left)], y.shape[: y.ndim - len(right)]
    batch = common_shape(*leading)

    def named(node: Node, sizes: tuple[int, ...], core: Names) -> tuple[Node, Names]:
        # An axis of size 1 that broadcasts is dropped: the product takes that axis from the other operand.
        kept = [at for at in range(-len(sizes), 0) if sizes[at] == batch[at]]
        return build.reshape(node, [*[batch[at] for at in kept], *node.shape[len(sizes) :]]), [*kept, *core]

    return contract(*named(x, leading[0], left), *named(y, leading[1], right), [*range(-len(batch), 0), *result])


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
    rows, columns = ["row"] * (x.ndim > 1), ["column"] * (y.ndim > 1)
    return _broadcast_product(x, [*rows, "inner"], y, ["inner", *columns], [*rows, *columns])


@operator
def dot(a: ArrayLike, b: ArrayLike) -> Array:
    """The sum over the last axis of `a` and the second last of `b` (or its only one). A 0-D operand scales."""
    (x, y), weak = promote(a, b)
    if not x.ndim or not y.ndim:
        return Tensor(x, weak) * Tensor(y, weak)
    _require_inner_sizes(x, y)
    left, right = list(range(x.ndim - 1)), list(range(x.ndim, x.ndim + y.ndim - 1))
    return contract(x, [*left, "inner"], y, [*right[:-1], "inner", *right[-1:]], left + right)


@operator
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Array:
    """The sum over the last `axes` axes of `a` and the first of `b`, or over a pair of lists of axes."""
    (x, y), _ = promote(a, b)
    if isinstance(axes, int | np.integer):
        if not 0 <= axes <= min(x.ndim, y.ndim):
            raise ValueError(f"cannot sum over {axes} axes; use a number from 0 to {min(x.ndim, y.ndim)}")
        axes = range(-int(axes), 0), range(axes)
    of_x, of_y = (normal_axes(given, node.ndim) for given, node in zip(axes, (x, y), strict=True))
    sizes = [x.shape[at] for at in of_x], [y.shape[at] for at in of_y]
    if sizes[0] != sizes[1]:
        raise ValueError(f"the summed axes have the sizes {sizes[0]} and {sizes[1]}; they must match pair by pair")
    partners = dict(zip(of_y, of_x))
    left, right = tuple(range(x.ndim)), tuple(partners.get(at, x.ndim + at) for at in range(y.ndim))
    return contract(x, left, y, right, without(left, of_x) + without(right, of_y))


@operator
def inner(a: ArrayLike, b: ArrayLike) -> Array:
    """The sum over the last axis of both. A 0-D operand scales."""
    x, y = as_tensor(a), as_tensor(b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


@operator
def outer(a: ArrayLike, b: ArrayLike) -> Array:
    """The matrix of all products of the flattened operands."""
    return ravel(a)[:, None] * ravel(b)


@operator
def vdot(a: ArrayLike, b: ArrayLike) -> Array:
    """The dot product of the flattened operands, with the first one conjugated."""
    return inner(conj(ravel(a)), ravel(b))


@operator
def vecdot(x1: ArrayLike, x2: ArrayLike, *, axis: int = -1) -> Array:
    """The dot products along `axis`, with `x1` conjugated. The other axes broadcast."""
    return _vector_products(conj(x1), x2, axis)


def _vector_products(x1: ArrayLike, x2: ArrayLike, axis: int) -> Tensor:
    (x, y), _ = promote(moveaxis(x1, axis, -1), moveaxis(x2, axis, -1))
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"the vectors have the lengths {x.shape[-1]} and {y.shape[-1]}; they must match")
    return _broadcast_product(x, ["inner"], y, ["inner"], [])


@operator
def matvec(x1: ArrayLike, x2: ArrayLike) -> Array:
    """Matrices times vectors. The leading axes broadcast."""
    return _vector_products(_matrices(x1), expand_dims(x2, -2), -1)


@operator
def vecmat(x1: ArrayLike, x2: ArrayLike) -> Array:
    """Conjugated vectors times matrices. The leading axes broadcast."""
    return vecdot(expand_dims(x1, -1), _matrices(x2), axis=-2)


def _matrices(a: ArrayLike) -> Tensor:
    if (x := as_tensor(a)).ndim < 2:
        raise ValueError(f"the shape {x.shape} is not that of a matrix; use vecdot for two vectors")
    return x


@operator
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """The cross product of vectors of length 3. `axis` stands for all of `axisa`, `axisb` and the result's `axisc`."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)
    if (x.shape[-1], y.shape[-1]) != (3, 3):
        raise ValueError("the vectors must have length 3; in the plane, write a[0] * b[1] - a[1] * b[0]")
    u, v = unstack(x, axis=-1), unstack(y, axis=-1)
    return stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


@operator
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a block `entry * b` for each entry of `a`."""
    rank = max(as_tensor(a).ndim, as_tensor(b).ndim)
    x, y = with_rank(a, rank), with_rank(b, rank)
    blocks = expand_dims(x, range(1, 2 * rank, 2)) * expand_dims(y, range(0, 2 * rank, 2))
    return blocks.reshape([m * n for m, n in zip(x.shape, y.shape)])
