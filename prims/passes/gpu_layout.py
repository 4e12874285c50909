"""Layout for the GPU. XLA transposes an operand to suit one product or sum, and spreads that order to whole layers.

Each equation is given a form that leaves it no reason to.
"""

import itertools
from collections.abc import Sequence

from prims.ir.graph import Node
from prims.ir.operators import Primitive
from prims.ir.program import Program
from prims.ir.types import is_float
from prims.passes.simplify import simplify
from prims.passes.stacking import stack_products
from prims.primitives import build, elementwise as ew
from prims.primitives.accumulation import is_narrow
from prims.primitives.contraction import dot, dot_sizes, make_spec, split_spec
from prims.primitives.hints import in_row_major
from prims.primitives.reduction import reduce_sum
from prims.target import Target

# XLA has no reason to turn the operand of a shorter sum.
_LONG_SUM = 32

row_major = Primitive("row_major", lambda x: x, pointwise=True, kernel=lambda x: x, lower=in_row_major)


def lay_out_for_gpu(program: Program, target: Target) -> Program:
    # Merging axes could merge one that is sharded, and a layout is that of a whole array.
    alone = target.devices == 1

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node.op is dot:
            return [_as_sum(node, inputs) or _as_matrices(node, inputs, merge_axes=alone)]
        return node.rebuild([row_major(*inputs)] if alone and _sums_a_middle_axis(node) else inputs)

    return stack_products(simplify(program.rewrite(visit)))


def _sums_a_middle_axis(node: Node) -> bool:
    """As the gradient of a batch of directions does, over the rows."""
    if node.op is not reduce_sum or len(node.params["axes"]) != 1 or not node.level:
        return False
    (x,), (axis,) = node.inputs, node.params["axes"]
    return bool(0 < axis < x.ndim - 1 and x.shape[axis] >= max(_LONG_SUM, *x.shape))


def _as_sum(node: Node, inputs: list[Node]) -> Node | None:
    """A product with a vector, or an outer one, as pointwise work. That fuses with the layer beside it."""
    left, right, result = split_spec(node.params["spec"])
    every = max(left, right, result, key=len)
    # A narrow product would be rounded before it is summed.
    if set(every) != set(left + right) or not is_float(node.dtype) or is_narrow(node.dtype):
        return None
    sizes = dot_sizes(node.params["spec"], *[x.shape for x in inputs])
    factors = [
        build.broadcast_along(x, [sizes[name] for name in every], list(map(every.index, names)))
        for x, names in zip(inputs, (left, right))
    ]
    total = build.sum_over(ew.mul(*factors), [at for at, name in enumerate(every) if name not in result])
    kept = [name for name in every if name in result]
    return build.transpose(total, list(map(kept.index, result)))


def _as_matrices(node: Node, inputs: list[Node], *, merge_axes: bool) -> Node:
    """The operands in the order of the result, with the axes that are neighbours everywhere made into one."""
    left, right, result = parts = split_spec(node.params["spec"])
    sizes = dot_sizes(node.params["spec"], *[x.shape for x in inputs])
    if next((name in right for name in result if (name in left) != (name in right)), False):
        left, right, inputs = right, left, inputs[::-1]
    pairs = [pair for part in parts for pair in itertools.pairwise(part)] if merge_axes else []
    joined = {b: a for a, b in pairs if all(a + b in part or not (a in part or b in part) for part in parts)}
    for name in joined:
        first = name
        while first in joined:
            first = joined[first]
        sizes[first] *= sizes[name]
    names = [[name for name in part if name not in joined] for part in (left, right, result)]
    operands = [build.reshape(x, [sizes[name] for name in own]) for x, own in zip(inputs, names)]
    return build.reshape(dot(*operands, spec=make_spec(*names)), node.shape)
