"""A linear map and its pattern go in. Its entries come out, from one direction for each colour of its columns.

in:  a tridiagonal pattern
out: 3 directions, of which the first has ones at 0, 3, 6, ...
"""

import itertools
from typing import Any

import numpy as np

from autodiff.derivatives import gathering, masks
from autodiff.planner.sparse.linear_maps import Entries, LinearMap, flattened
from prims.ir.graph import INPUT, Node, fold, placeholder
from prims.ir.types import INT32, ArrayType
from prims.primitives import build, elementwise
from prims.primitives.batching import batch_equation
from prims.primitives.constants import iota, literal

# The rows that try each period first.
_SAMPLE = 512


def fewest_colours(pattern: Any) -> int:
    """A lower bound: the length of the longest row."""
    return int(np.diff(pattern.indptr).max(initial=1))


def _keeps_apart(pattern: Any, period: int) -> bool:
    rows = np.repeat(np.arange(pattern.shape[0], dtype=np.int64), np.diff(pattern.indptr))
    return bool(np.bincount(rows * period + pattern.indices % period).max(initial=0) <= 1)


def colours_of(pattern: Any) -> np.ndarray:
    """A colour for each column, such that no row has two entries of one colour."""
    (height, width), least = pattern.shape, fewest_colours(pattern)
    if 2 * least > width:
        return np.arange(width)
    # A stencil on a grid has a periodic colouring, which takes no loop over the columns.
    sample = pattern[:: height // _SAMPLE + 1]
    for period in range(least, min(2 * least, least + 32) + 1):
        if _keeps_apart(sample, period) and _keeps_apart(pattern, period):
            return np.arange(width) % period
    by_column, taken, colours = pattern.tocsc(), [0] * height, []
    readers = by_column.indices.tolist()
    for start, stop in itertools.pairwise(by_column.indptr.tolist()):
        # Sets of colours are the bits of an integer.
        used = 0
        for row in readers[start:stop]:
            used |= taken[row]
        free = ~used & (used + 1)
        for row in readers[start:stop]:
            taken[row] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours)


def entries_by_colouring(linear: LinearMap, pattern: Any, colours: np.ndarray) -> Entries:
    """A column with the colour -1 is left out."""
    colour, count, seeds = placeholder(ArrayType((), INT32)), int(colours.max()) + 1, []
    for type_, own in zip(linear.inputs, np.split(colours, np.cumsum([type_.size for type_ in linear.inputs]))):
        here = elementwise.eq(literal(own.reshape(type_.shape), INT32), build.broadcast_to(colour, type_.shape))
        # The zeros of a direction are zeros of structure, which an infinite slope does not spoil.
        seeds.append(build.keep_where(masks.incidental(here), build.full(type_, 1)))
    dtype = np.result_type(*[type_.dtype for type_ in linear.outputs])
    pushed = flattened(
        [build.convert(build.or_zeros(y, t), dtype) for y, t in zip(linear.apply(seeds), linear.outputs)]
    )

    def visit(node: Node, operands: list[Any]) -> Any:
        return [(node, False)] if node.op is INPUT else batch_equation(node, operands, count)

    ((batch, varies),) = fold([pushed], {colour: (iota(size=count, dtype=INT32), True)}, visit)
    rows, columns = pattern.nonzero()
    places = literal(np.stack([colours[columns], rows], 1), INT32)
    return Entries(
        gathering.gather(build.with_batch(batch, varies, count), places, axis=0, batch=0), rows + 1, columns + 1
    )
