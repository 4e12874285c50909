"""Any equation that keeps rows apart goes in, on local tangents. Each row comes out with all directions of that row.

in:  the tangent of a loop that runs on each element of a mesh, whose 3 nodes have a direction each
out: that loop on a batch of 3 directions
"""

import math
from collections.abc import Sequence

import numpy as np

from autodiff.planner.local import marks as marking, terms as summing
from autodiff.planner.local.batch import Batch, Mixed, Value
from autodiff.planner.local.terms import Regrouping, Term
from prims.ir.axes import MIXED, follow_axis
from prims.ir.graph import Node
from prims.ir.types import Shape, replaced
from prims.primitives import build
from prims.primitives.batching import batch_equation


def batch_by_rows(batch: Batch, node: Node, operands: Sequence[Value]) -> list[Value]:
    terms = [(at, term) for at, x in enumerate(operands) if isinstance(x, list) for term in x]
    if not terms or any(isinstance(term.marks, Node) for _, term in terms):
        raise Mixed
    # Only the longest axis of the marks is tried: along any other, a row would have that many directions.
    rows = max(size for _, term in terms for size in (1, *term.marks.shape[1:]))
    axes = [_row_axis(x, y.shape, rows) if isinstance(x, list) and x else None for x, y in zip(operands, node.inputs)]
    if MIXED in (followed := follow_axis(node, axes)):
        raise Mixed

    lined_up = [np.moveaxis(np.asarray(term.marks), (axes[at] or 0) + 1, -1) for at, term in terms]
    lined_up = [np.broadcast_to(marks, (*marks.shape[:-1], rows)) for marks in lined_up]
    union, slots = marking.distinct(np.concatenate([marks.reshape(-1, rows) for marks in lined_up]))
    if len(union) > batch.most_slots:
        raise Mixed
    batch.widest, cores = max(batch.widest, len(union)), [list[Node]() for _ in operands]
    ends = np.cumsum([math.prod(marks.shape[:-1]) for marks in lined_up])
    for (at, term), marks, own in zip(terms, lined_up, np.split(slots, ends)):
        own = marking.compact(np.moveaxis(own.reshape(marks.shape), -1, (axes[at] or 0) + 1))
        cores[at].append(batch.regrouped(term.core, Regrouping(union, own, is_plain=False)).core)

    inputs = [
        (build.or_zeros(summing.plus(parts), x.type), bool(parts)) if isinstance(value, list) else value
        for value, parts, x in zip(operands, cores, node.inputs)
    ]
    results: list[Value] = []
    for (y, batched), axis in zip(batch_equation(node, inputs, len(union)), followed):
        if axis is None or not batched:
            # A loop gives values beside their tangents.
            results.append((build.take_one(y, 0, 0) if batched else y, False))
        else:
            results.append([Term(y, union.reshape(replaced((len(union), *[1] * (y.ndim - 1)), axis + 1, rows)))])
    return results


def _row_axis(terms: Sequence[Term], sizes: Shape, rows: int) -> int:
    for own in (*[term.marks.shape[1:] for term in terms], sizes):
        if rows in own:
            return own.index(rows)
    raise Mixed
