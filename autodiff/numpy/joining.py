"""Joining, splitting and padding."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from autodiff.derivatives import joining
from autodiff.numpy.creation import full
from autodiff.numpy.reshaping import atleast_1d, atleast_2d, atleast_3d, ravel, with_rank
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_tensor, int_tuple, normal_axis, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Node
from prims.ir.types import replaced, without
from prims.primitives import build

__all__ = [
    "append",
    "array_split",
    "block",
    "column_stack",
    "concatenate",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "pad",
    "split",
    "stack",
    "unstack",
    "vsplit",
    "vstack",
]


def _promoted(arrays: Any) -> list[Node]:
    parts = list(arrays)
    if not parts:
        raise ValueError("there is nothing to join; pass at least one array")
    return promote(*parts)[0]


@operator
def stack(arrays: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Arrays of one shape, joined along a new axis."""
    nodes = _promoted(arrays)
    if len({node.shape for node in nodes}) > 1:
        raise ValueError("the arrays must all have one shape; use concatenate to join along an axis that differs")
    return Tensor(joining.stack.op(*nodes, axis=normal_axis(axis, nodes[0].ndim + 1)))


@operator
def unstack(x: ArrayLike, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices along `axis`."""
    x = as_tensor(x)
    axis = normal_axis(axis, x.ndim)
    return tuple(x[(slice(None),) * axis + (at,)] for at in range(x.shape[axis]))


@operator
def concatenate(arrays: Sequence[ArrayLike], axis: int | None = 0) -> Array:
    """Arrays joined along an existing axis; with `axis=None` they are flattened first."""
    nodes = _promoted(map(ravel, arrays) if axis is None else arrays)
    if not all(node.ndim for node in nodes):
        raise ValueError("0-D arrays have no axis to join along; use stack")
    at = normal_axis(axis or 0, nodes[0].ndim)
    if len({(node.ndim, without(node.shape, (at,))) for node in nodes}) > 1:
        raise ValueError(f"the shapes must agree on every axis but axis {at}")
    return Tensor(joining.concatenate.op(*nodes, axis=at))


@operator
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut into that many equal parts, or at the given positions."""
    parts: list[Array] = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        total = as_tensor(ary).shape[axis]
        raise ValueError(f"{total} entries do not make {len(parts)} equal parts; use array_split, or pass positions")
    return parts


@operator
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """`split`, but the parts need not be equal: the first ones get one entry more."""
    x = as_tensor(ary)
    axis, cuts = normal_axis(axis, x.ndim), int_tuple(indices_or_sections)
    if not np.ndim(indices_or_sections):
        (count,) = cuts
        if count <= 0:
            raise ValueError(f"there cannot be {count} parts; ask for at least one")
        each, extra = divmod(x.shape[axis], count)
        cuts = tuple(each * at + min(at, extra) for at in range(1, count))
    return [x[(slice(None),) * axis + (slice(start, stop),)] for start, stop in zip((0, *cuts), (*cuts, None))]


@operator
def pad(array: ArrayLike, pad_width: Any, mode: str = "constant", *, constant_values: ArrayLike = 0) -> Array:
    """Pad each axis by `(before, after)`, with a constant or in the mode "edge", "reflect", "symmetric" or "wrap"."""
    x, widths = as_tensor(array), np.asarray(pad_width)
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise ValueError(f"there is no mode {mode!r}; use 'constant', 'edge', 'reflect', 'symmetric' or 'wrap'")
    if widths.size and widths.dtype.kind not in "iu":
        raise TypeError("pad_width must hold integers")
    if np.any(widths < 0):
        raise ValueError("pad_width must not be negative; slice to make an array smaller")
    plain = mode == "constant" and isinstance(constant_values, int | float) and constant_values == 0
    for axis, (before, after) in enumerate(np.broadcast_to(widths, (x.ndim, 2)).tolist()):
        if not before and not after:
            continue
        if plain:
            x = Tensor(build.pad_axis(x._node, axis, before, after))
        elif mode == "constant":
            fills = full((x.ndim, 2), constant_values, x.dtype)[axis]
            low, high = (full(replaced(x.shape, axis, width), fill) for width, fill in zip((before, after), fills))
            x = concatenate([low, x, high], axis)
        else:
            sources = np.pad(np.arange(x.shape[axis]), (before, after), mode)  # type: ignore[call-overload]
            x = x[(slice(None),) * axis + (sources,)]
    return x


@operator
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`values` after `arr`. Without an axis both are flattened."""
    return concatenate([arr, values], axis)


@operator
def hstack(tup: Sequence[ArrayLike]) -> Array:
    """Arrays side by side: along axis 1, or end to end for vectors."""
    parts = [atleast_1d(part) for part in tup]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0)


@operator
def vstack(tup: Sequence[ArrayLike]) -> Array:
    """Arrays joined along axis 0, with vectors as rows."""
    return concatenate([atleast_2d(part) for part in tup], 0)


@operator
def dstack(tup: Sequence[ArrayLike]) -> Array:
    """Arrays joined along axis 2, after `atleast_3d`."""
    return concatenate([atleast_3d(part) for part in tup], 2)


@operator
def column_stack(tup: Sequence[ArrayLike]) -> Array:
    """Arrays joined along axis 1, with vectors as columns."""
    return concatenate([part[:, None] if part.ndim == 1 else part for part in map(atleast_1d, tup)], 1)


def _nesting(arrays: Any) -> int:
    if isinstance(arrays, tuple):
        raise TypeError("only lists arrange blocks; replace the tuple by a list, or by an array")
    if not isinstance(arrays, list):
        return 0
    depths = {_nesting(item) for item in arrays}
    if len(depths) != 1:
        raise ValueError("the lists must not be empty, and every block must be nested equally deep")
    return depths.pop() + 1


@operator
def block(arrays: Any) -> Array:
    """An array from nested lists of blocks. The innermost lists are joined along the last axis."""
    depth = _nesting(arrays)
    rank = max(depth, *[as_tensor(leaf).ndim for leaf in jax.tree.leaves(arrays)])

    def assemble(items: Any, level: int) -> Array:
        return concatenate([assemble(item, level - 1) for item in items], -level) if level else with_rank(items, rank)

    return assemble(arrays, depth)


@operator
def hsplit(ary: ArrayLike, indices_or_sections: Any) -> Array:
    """`split` along axis 1, or along the only axis."""
    return split(ary, indices_or_sections, 1 if as_tensor(ary).ndim > 1 else 0)


@operator
def vsplit(ary: ArrayLike, indices_or_sections: Any) -> Array:
    """`split` along axis 0."""
    return split(ary, indices_or_sections, 0)


@operator
def dsplit(ary: ArrayLike, indices_or_sections: Any) -> Array:
    """`split` along axis 2."""
    return split(ary, indices_or_sections, 2)
