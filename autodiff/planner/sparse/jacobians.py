"""A function goes in. The entries of its Jacobian come out, by local tangents or else by colouring.

in:  a stencil; the same stencil in a loop; `u - mean(u)`
out: local tangents; a pattern and its colours; `TooDense("reduce_sum")` if that is large
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from autodiff.planner.local.batch import Mixed
from autodiff.planner.opening import opened
from autodiff.planner.sparse import colouring
from autodiff.planner.sparse.assembly import Assembly
from autodiff.planner.sparse.linear_maps import Entries, LinearMap, linear_maps
from autodiff.planner.sparse.pattern import TooDense, pattern_of
from autodiff.planner.sparse.waist import entries_by_local_tangents
from prims.cost import work
from prims.ir.graph import Node, topological
from prims.ir.operators import composite
from prims.ir.options import current_options
from prims.ir.program import Program

# The identity, on the numbers of a sparse matrix. It holds what `explain` says of them.
FOUND = composite("sparse", lambda x, *, structure: x, pointwise=True)
# Finding a pattern takes about this much memory for each of its entries.
_BYTES_PER_ENTRY = 64
# Colouring the rows takes a reverse pass for each colour, so it must need this many times fewer.
_WORTH_REVERSING = 2
# One full row gives its slots to all the rows of an array. With this many for each entry, colouring is tried as well.
_MOST_PADDING = 8


def most_entries() -> int:
    return current_options().max_jacobian_bytes // _BYTES_PER_ENTRY


def sparse_entries(
    body: Program, arguments: Sequence[Node], count: int, plan: Callable[[Program], Program], limit: int
) -> tuple[Assembly, str]:
    """Of the body's outputs in its first `count` arguments, and what was found. Raises `TooDense` past the limit."""
    maps = linear_maps(plan(opened(body)), arguments, count)
    dtype = jnp.result_type(*[type_.dtype for type_ in (*maps[0].inputs, *maps[0].outputs)])
    name = "a sparse {:,} × {:,} matrix".format(*maps[0].shape[:: -1 if maps[0].transposed else 1])
    if not all(maps[0].shape):
        return Assembly([], dtype), f"{name}: it is empty"
    try:
        parts, found = entries_by_local_tangents(maps[0], limit)
    except Mixed:
        return _by_colouring(maps, limit, name, dtype)
    ways = [(Assembly(list(map(maps[0].of_jacobian, parts)), dtype), f"{name}: {found}")]
    if ways[0][0].is_known and ways[0][0].values.size > _MOST_PADDING * sum(map(_placed, parts)):
        with suppress(TooDense):
            ways.append(_by_colouring(maps, limit, name, dtype))
    return min(ways, key=lambda way: work(topological([way[0].values], set(arguments))).total)


def _placed(entries: Entries) -> float:
    """About how many of the numbers have both a row and a column."""
    shares = [np.count_nonzero(np.asarray(marks)) / max(marks.size, 1) for marks in entries[1:]]
    return entries.values.size * min(shares)


def _by_colouring(maps: Sequence[LinearMap], limit: int, name: str, dtype: object) -> tuple[Assembly, str]:
    linear, (pattern, mixer) = maps[0], pattern_of(maps[0], limit)
    flipped = pattern.T.tocsr()
    if maps[1:] and _WORTH_REVERSING * colouring.fewest_colours(flipped) < colouring.fewest_colours(pattern):
        linear, pattern = maps[1], flipped
    found, parts = f"{name}: its {pattern.nnz:,} entries take", []
    if len(full := _full_rows(pattern) if linear is not maps[-1] else np.arange(0)):
        own = np.full(pattern.shape[0], -1)
        own[full] = range(len(full))
        of_full, pattern = (sparse.diags_array(flags, dtype=bool) @ pattern for flags in (own >= 0, own < 0))
        parts.append(maps[1].of_jacobian(colouring.entries_by_colouring(maps[1], of_full.T, own)))
        found += f" a reverse pass for each of {len(full):,} full rows, and"
    if (colouring.fewest_colours(pattern) + len(full)) * max(pattern.shape) > 16 * limit:
        raise TooDense(mixer)
    colours = colouring.colours_of(pattern)
    count, side = int(colours.max()) + 1, "rows" if linear.transposed else "columns"
    found += f" {count:,} colours of its {side}"
    found += f", since {mixer} mixes them" * (bool(mixer) and 2 * count > pattern.shape[1])
    parts.append(linear.of_jacobian(colouring.entries_by_colouring(linear, pattern, colours)))
    return Assembly(parts, dtype), found


def _full_rows(pattern: Any) -> np.ndarray:
    """Those that are cheaper in reverse than in colours for all columns, as the border of an arrowhead is."""
    lengths = np.diff(pattern.indptr)
    longest = np.argsort(-lengths, kind="stable")
    passes = _WORTH_REVERSING * np.arange(len(lengths)) + lengths[longest]
    return longest[: passes.argmin() if 2 * passes.min() < passes[0] else 0]
