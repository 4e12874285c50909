"""The matrix product, with its axes named as in einsum."""

import string
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from jax import lax

from prims.ir.axes import AxisMap
from prims.ir.graph import BatchRule, Node, Op
from prims.ir.operators import Primitive
from prims.ir.options import current_options
from prims.ir.types import ArrayType, require
from prims.primitives.accumulation import accumulating


def make_spec(left: Sequence[Hashable], right: Sequence[Hashable], result: Sequence[Hashable]) -> str:
    """Spell a product from any names for its axes. Equal products get equal spellings."""
    letters = dict(zip(dict.fromkeys([*left, *right]), string.ascii_letters))
    return "{},{}->{}".format(*["".join(letters[name] for name in names) for names in (left, right, result)])


@lru_cache(maxsize=1024)
def split_spec(spec: str) -> tuple[str, str, str]:
    left, right, result = spec.replace("->", ",").split(",")
    return left, right, result


def dot_sizes(spec: str, x: tuple[int, ...], y: tuple[int, ...]) -> dict[str, int]:
    left, right, _ = split_spec(spec)
    return dict(zip(left + right, x + y))


def dot_type(x: ArrayType, y: ArrayType, *, spec: str) -> ArrayType:
    left, right, result = parts = split_spec(spec)
    every = left + right + result
    once_each = all(len(set(part)) == len(part) for part in parts)
    require(once_each and all(every.count(name) > 1 for name in every), f"each name in {spec} must be in two parts")
    sizes = dot_sizes(spec, x.shape, y.shape)
    fits = (len(left), len(right)) == (x.ndim, y.ndim) and tuple(sizes[name] for name in left) == x.shape
    require(fits and x.dtype == y.dtype, f"operands do not fit {spec}")
    return ArrayType(tuple(sizes[name] for name in result), x.dtype)


def dot_axes(*_: ArrayType, spec: str) -> AxisMap:
    left, right, result = (tuple(map(ord, part)) for part in split_spec(spec))
    return AxisMap((left, right), result, "sum")


def batch_product(op: Op, inputs: Sequence[Node], batched: Sequence[bool], spec: str) -> tuple[list[Node], list[bool]]:
    left, right, result = split_spec(spec)
    return [op(*inputs, spec=make_spec("*" * batched[0] + left, "*" * batched[1] + right, "*" + result))], [True]


def _lower_dot(x: Any, y: Any, *, spec: str) -> Any:
    left, right, result = split_spec(spec)
    batch = [name for name in result if name in left and name in right]

    def produced(first: str, second: str) -> str:
        return "".join([*batch, *[name for name in first + second if name in result and name not in batch]])

    if produced(left, right) != result == produced(right, left):
        x, y, left, right = y, x, right, left
    summed = [name for name in left if name not in result]
    contracting, batching = (
        ([left.index(n) for n in names], [right.index(n) for n in names]) for names in (summed, batch)
    )
    product = lax.dot_general(x, y, (contracting, batching), precision=current_options().matmul_precision)
    return lax.transpose(product, [produced(left, right).index(name) for name in result])


_batch_dot: BatchRule = lambda inputs, batched, _, *, spec: batch_product(dot, inputs, batched, spec)

dot: Primitive = Primitive(
    "dot",
    dot_type,
    dot_axes,
    _batch_dot,
    kernel=accumulating(lambda x, y, *, spec: np.einsum(spec, x, y, optimize=x.size * y.size > 2**16)),
    lower=_lower_dot,
)
