"""Divisors, multiples and sorted search. They give integers, and none has a derivative."""

from typing import Any

from autodiff.derivatives.rule import NONE
from autodiff.numpy.arithmetic import minimum
from autodiff.numpy.creation import astype, zeros
from autodiff.numpy.declare import named, pointwise
from autodiff.numpy.logic import where
from autodiff.numpy.taking import take_along_axis
from autodiff.tracing.arrays import canonical_dtype
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise, as_tensor, broadcast_all, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Op
from prims.ir.types import INT32, is_integer
from prims.primitives import elementwise as ew
from prims.primitives.indexing import gather

__all__ = ["gcd", "lcm", "searchsorted"]


def _on_integers(op: Op, x1: ArrayLike, x2: ArrayLike) -> Tensor:
    nodes, weak = promote(x1, x2)
    if not is_integer(nodes[0].dtype):
        raise TypeError(f"the operands must be integers, not {nodes[0].dtype}; convert them with astype")
    return Tensor(op(*broadcast_all(nodes)), weak)


_lcm = pointwise("lcm", lambda x, y: abs(apply_pointwise(ew.quotient, x, apply_pointwise(ew.gcd, x, y)) * y), NONE)


@operator
def gcd(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greatest common divisor of integers. It is never negative, unless it does not fit the dtype."""
    return _on_integers(ew.gcd, x1, x2)


@operator
def lcm(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The least common multiple of integers. It divides before it multiplies, so only a result too large wraps."""
    return _on_integers(_lcm, x1, x2)


def _sorts_before(a: Tensor, b: Tensor) -> Any:
    return (a < b) | ((b != b) & (a == a))


def _bisect(sequence: Tensor, values: Tensor, *, right: bool, dtype: Any) -> Any:
    length, batch = sequence.shape[-1], sequence.ndim - 1
    passed = zeros(values.shape, INT32)
    for bit in reversed(range(length.bit_length())):
        candidate = passed + 2**bit
        index = (minimum(candidate, length) - 1)[..., None]
        entry = Tensor(gather(sequence._node, index._node, axis=batch, batch=batch))
        ahead = ~_sorts_before(values, entry) if right else _sorts_before(entry, values)
        passed = where(ahead & (candidate <= length), candidate, passed)
    return astype(passed, dtype)


_searchsorted = named("searchsorted", _bisect, NONE)


@operator
def searchsorted(
    sorted: ArrayLike,
    values: ArrayLike,
    side: str = "left",
    sorter: ArrayLike | None = None,
    *,
    right: bool = False,
    out_int32: bool = False,
) -> Array:
    """Where each value would go in `sorted`, with NaN last. An N-D `sorted` is searched along its last axis.

    `sorter` holds the positions that sort a sequence which is not sorted yet. `right=True` is Paddle's spelling
    of `side="right"`.
    """
    if side not in ("left", "right"):
        raise ValueError(f"side is {side!r}; it must be 'left' or 'right'")
    (sequence, sought), _ = promote(sorted, values)
    if not sequence.ndim:
        raise ValueError("the sorted sequence is 0-D; give it an axis to search along")
    if sequence.ndim > 1 and (sought.ndim != sequence.ndim or sought.shape[:-1] != sequence.shape[:-1]):
        raise ValueError(f"the values must have the sequence's leading axes {sequence.shape[:-1]}, and one more")
    if sorter is not None:
        if as_tensor(sorter).shape != sequence.shape:
            raise ValueError(f"the sorter must have the sequence's shape {sequence.shape}; use argsort")
        sequence = take_along_axis(Tensor(sequence), sorter)._node
    dtype = INT32 if out_int32 else canonical_dtype(int)
    return Tensor(_searchsorted(sequence, sought, right=bool(right) or side == "right", dtype=dtype))
