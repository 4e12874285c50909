"""A batch of directions goes in, and its sum comes out, taken inside a contraction that leads to it if there is one.

    in:  p * broadcast(sum(x, -1)), where only x varies with the direction, as in a softmax
    out: p * broadcast(sum(sum(x, 0), -1))

For a matrix product of two batches, as in attention, the sum is one longer contraction.
"""

from autodiff.derivatives.products import PRODUCTS
from autodiff.planner.local.terms import total
from prims.ir.graph import Node
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.accumulation import is_narrow
from prims.primitives.contraction import make_spec, split_spec
from prims.primitives.reduction import reduce_sum
from prims.primitives.uniform import uniform_value

# How far the sum looks back, through linear equations, for a contraction.
_MOST_STEPS = 6


def sum_of_batch(x: Node) -> Node:
    return _inside(x, _MOST_STEPS) or total(x, [0])


def _inside(x: Node, steps: int) -> Node | None:
    if x.op is reduce_sum and 0 not in x.params["axes"] and not is_narrow(x.dtype):
        return build.sum_over(total(x.inputs[0], [0]), [axis - 1 for axis in x.params["axes"]])
    if (product := _longer_product(x)) or not steps:
        return product
    if x.op is ew.add or x.op is ew.sub:
        parts = [_inside(part, steps - 1) for part in x.inputs]
        return x.op(*[y or total(part, [0]) for y, part in zip(parts, x.inputs)]) if any(parts) else None
    if x.op is ew.mul and (factor := _common_factor(x.inputs[0])):
        inner = _inside(x.inputs[1], steps - 1)
        return inner and ew.mul(factor, inner)
    if x.op is ew.neg:
        inner = _inside(x.inputs[0], steps - 1)
        return inner and ew.neg(inner)
    if x.op is shape.broadcast and 0 not in x.params["axes"]:
        inner = _inside(x.inputs[0], steps - 1)
        return inner and build.broadcast(inner, x.shape[1:], [axis - 1 for axis in x.params["axes"]])
    return None


def _common_factor(x: Node) -> Node | None:
    """The value that all directions share, if their sum has the range to be taken without it."""
    if x.op is not shape.broadcast or 0 not in x.params["axes"] or (is_narrow(x.dtype) and uniform_value(x) is None):
        return None
    return build.broadcast(x.inputs[0], x.shape[1:], [axis - 1 for axis in x.params["axes"] if axis])


def _longer_product(x: Node) -> Node | None:
    product = x.inputs[0] if x.op is shape.reshape else x
    if product.op not in PRODUCTS or (count := product.ndim - x.ndim + 1) < 1 or product.shape[count:] != x.shape[1:]:
        return None
    left, right, result = split_spec(product.params["spec"])
    shared = set(result[:count]) <= set(left).intersection(right)
    return product.op(*product.inputs, spec=make_spec(left, right, result[count:])) if shared else None
