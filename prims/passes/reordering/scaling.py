"""Factors go in, and come out near 1 in size, so that no order of multiplying them overflows.

    in:  a, b and v, of about 1e-30, 1e30 and 1e30, where a @ b is finite and b @ v is not
    out: a, and b and v divided by their sizes, which then multiply the result in turn

The sizes are multiplied in the written order, so they stay in range as the written products do.
"""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from prims.ir.graph import Node
from prims.ir.types import float_limits
from prims.passes.reordering.terms import Factor, Names, distinct
from prims.primitives import build, elementwise as ew
from prims.primitives.reduction import reduce_max

# A factor whose size is this near to 1 keeps its bits. No product of such factors leaves the range of float32.
_ORDINARY = 2.0**12


def largest(factor: Factor, kept: Names) -> Factor:
    """The largest magnitude at each position along `kept`."""
    axes = tuple(at for at, name in enumerate(factor.names) if name not in kept)
    magnitudes = ew.abs_(factor.node)
    return Factor(reduce_max(magnitudes, axes=axes) if axes else magnitudes, tuple(filter(kept.count, factor.names)))


def _scale_of(size: Node) -> Node:
    """A number with a normal reciprocal. An infinity or a NaN must reach only the results that read it."""
    full, tiny = functools.partial(build.full, size.type), float_limits(size.dtype).tiny
    large = ew.and_(ew.lt(full(_ORDINARY), size), ew.lt(size, full(np.inf)))
    normal = ew.minimum(ew.maximum(size, full(tiny)), full(1 / tiny))
    return ew.select(ew.or_(large, ew.lt(size, full(1 / _ORDINARY))), normal, full(1))


def within_range(factors: list[Factor], kept: Names) -> tuple[list[Factor], list[Factor]]:
    """The scaled factors, and what their product must then be multiplied by, one after another."""
    # A sum along an axis that only one factor has can be taken first, and overflow before the others scale it.
    readers = Counter(name for factor in factors for name in factor.names)
    summed_alone = any(readers[name] == 1 and name not in kept for name in readers)
    if sum(not factor.bounded for factor in factors) <= 2 - summed_alone:
        return factors, []
    rows = _rows(factors)
    # The product that is written first may keep its size. That saves two passes over the largest factor.
    leading = max(factors, key=lambda factor: factor.node.size)
    spared = set(rows) <= set(kept) and not leading.bounded and any(leading is factor for factor in factors[:2])
    spared = spared and all(readers[name] > 1 or name in kept for name in leading.names)
    scaled, scales = [], []
    for factor in factors:
        if factor.bounded or (spared and factor is leading):
            scaled.append(factor)
        elif set(factor.names) <= set(rows):
            scales.append(factor)
        else:
            size = largest(factor, rows)
            scales.append(size._replace(node=_scale_of(size.node)))
            inverse = size._replace(node=ew.div(build.full(size.node.type, 1), scales[-1].node))
            scaled.append(Factor(ew.mul(factor.node, inverse.spread(factor.names)), factor.names))
    if spared:
        return scaled, scales
    total = Factor(functools.reduce(ew.mul, [scale.spread(rows) for scale in scales]), rows)
    carriers = [at for at, factor in enumerate(scaled) if set(rows) <= set(factor.names)]
    if not carriers:
        return [*scaled, total], []
    if set(rows) <= set(kept):
        return scaled, [total]
    at = min(carriers, key=lambda at: scaled[at].node.size)
    scaled[at] = Factor(ew.mul(scaled[at].node, total.spread(scaled[at].names)), scaled[at].names)
    return scaled, []


def _rows(factors: Sequence[Factor]) -> Names:
    """Each row of a batch has scales of its own, so that it neither waits for the others nor is affected by them.

    The rows are along the longest axis, or along one that all factors have.
    """
    names = sorted(distinct(*[factor.names for factor in factors]), key=lambda name: -name.size)
    common = [name for name in names if all(name in factor.names for factor in factors if factor.names)]
    return distinct(names[:1], common[:1])
