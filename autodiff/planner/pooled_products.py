"""A program goes in. A layer on joined features, of which some are the same for all rows, comes out as two products.

    in:  concatenate([h, broadcast(mean(h))], -1) @ w
    out: h @ w[:n] + broadcast(mean(h) @ w[n:])

Every derivative of the pooled features then passes the layer once, and not once for each row.
"""

import itertools
from collections import defaultdict

from autodiff.derivatives import joining, masks, requests
from autodiff.derivatives.products import PRODUCTS
from autodiff.planner.descending import in_every_body, replacing
from prims.ir.axes import axis_map
from prims.ir.graph import Node, behind
from prims.ir.program import Program
from prims.ir.types import BOOL
from prims.primitives import build
from prims.primitives.accumulation import is_narrow

# Adding up the two products takes a pass over the result, which this many pooled features pay for.
_LEAST_FEATURES = 16


def split_pooled_products(program: Program) -> Program:
    return in_every_body(program, _reads_a_join, lambda body: replacing(body, _either_side))


def _reads_a_join(node: Node) -> bool:
    return node.op in PRODUCTS and any(behind(x, requests.identity).op in joining.CONCATENATIONS for x in node.inputs)


def _either_side(node: Node) -> list[Node] | None:
    return (_split(node, 0) or _split(node, 1)) if _reads_a_join(node) else None


def _split(node: Node, side: int) -> list[Node] | None:
    joined, rule = behind(node.inputs[side], requests.identity), axis_map(node)
    assert rule is not None
    own, theirs = rule.operands[side], rule.operands[1 - side]
    # A narrow type would round each part.
    if (
        joined.op not in joining.CONCATENATIONS
        or own[axis := joined.params["axis"]] in rule.result
        or is_narrow(node.dtype)
        or node.dtype == BOOL
    ):
        return None
    rows = {at for at, name in enumerate(own) if name not in theirs and joined.shape[at] > 1}
    along, groups = theirs.index(own[axis]), defaultdict[frozenset[int], list[tuple[Node, Node]]](list)
    for part, stop in zip(joined.inputs, itertools.accumulate(x.shape[axis] for x in joined.inputs)):
        repeated = frozenset(rows - masks.varying_axes(part))
        for at in repeated:
            part = build.slice_axis(part, at, 0, 1)
        groups[repeated].append((part, build.slice_axis(node.inputs[1 - side], along, stop - part.shape[axis], stop)))
    if not any(
        repeated and sum(x.shape[axis] for x, _ in parts) >= _LEAST_FEATURES for repeated, parts in groups.items()
    ):
        return None
    products = []
    for parts in groups.values():
        factors = [build.concatenate(each, at) for each, at in zip(zip(*parts), (axis, along))]
        products.append(build.broadcast_to(node.op(*factors[:: -1 if side else 1], **node.params), node.shape))
    return [build.or_zeros(build.add_all(products), node.type)]
