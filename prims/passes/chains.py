"""One reduction in place of a reduction of a reduction, across reshapes and constant scales."""

import math
from collections.abc import Sequence

from prims.ir.axes import axis_map
from prims.ir.graph import Node, consumers
from prims.ir.options import current_options
from prims.ir.program import Program
from prims.ir.types import has_tangent, is_float, without
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.accumulation import is_narrow
from prims.primitives.reduction import REDUCTIONS, reduce_sum
from prims.primitives.uniform import uniform_value

# Terms are scaled down by no more than this, so that they stay clear of underflow.
_LEAST_SCALE = 2.0**-16


def fuse_chains(program: Program) -> Program:
    readers = consumers(program.nodes)
    shared = {node for node in program.nodes if len(readers[node]) != 1} | set(program.outputs)
    # The new nodes that stand for one that has other readers.
    kept: set[Node] = set()

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        results = node.rebuild(inputs)
        if node.op in REDUCTIONS.values():
            results = (_chained(results[0], kept) or results[0],)
        kept.update(results if node in shared else ())
        return results

    return program.rewrite(visit)


def _chained(outer: Node, kept: set[Node]) -> Node | None:
    (x,), axes = outer.inputs, outer.params["axes"]
    scales: list[Node] = []
    while x not in kept and x.op is not outer.op:
        if x.op is shape.reshape and (before := _axes_before_reshape(x, axes)) is not None:
            x, axes = x.inputs[0], before
        elif (scaled := _scaled_operand(x)) is not None:
            scales.insert(0, x)
            x = scaled
        else:
            return None
    if x in kept:
        return None
    (terms,), summed = x.inputs, outer.op is reduce_sum and has_tangent(x.dtype)
    # A sum may need a scale that shrinks it, to stay finite. A power of two of it goes onto the terms, which is exact.
    powers = [_shrinking_power(scale) if summed else 1 for scale in scales]
    regroups = summed and terms.size > x.size > outer.size and not current_options().fuse_reductions
    if math.prod(powers) < _LEAST_SCALE or (summed and is_narrow(x.dtype)) or (regroups and _may_cancel(terms)):
        return None
    left = without(tuple(range(terms.ndim)), x.params["axes"])
    axes = tuple(sorted([*x.params["axes"], *[left[axis] for axis in axes]]))
    result = build.reshape(outer.op(build.scale(terms, math.prod(powers)), axes=axes), outer.shape)
    for scale, power in zip(scales, powers):
        rest = _constant_of(scale) / power if scale.op is ew.mul else _constant_of(scale) * power
        result = scale.op(result, build.full(result.type, rest))
    return result


def _may_cancel(terms: Node) -> bool:
    """Terms of both signs may cancel within the inner sum, and swamp the others or overflow in any other order."""
    while inner := terms.inputs[0] if terms.op in (shape.reshape, shape.transpose) else _scaled_operand(terms):
        terms = inner
    squared = terms.op is ew.mul and terms.inputs[0] is terms.inputs[1]
    return not (is_float(terms.dtype) and (squared or terms.op in (ew.abs_, ew.exp)))


def _scaled_operand(x: Node) -> Node | None:
    """What `x` is a positive constant multiple of."""
    if x.op not in (ew.mul, ew.div) or not is_float(x.dtype):
        return None
    varying = [operand for operand in x.inputs if uniform_value(operand) is None]
    if len(varying) != 1 or (x.op is ew.div and varying[0] is x.inputs[1]):
        return None
    return varying[0] if 0 < _constant_of(x) < math.inf else None


def _constant_of(scale: Node) -> float:
    return next(float(value) for value in map(uniform_value, scale.inputs) if value is not None)


def _shrinking_power(scale: Node) -> float:
    """The largest power of two that exceeds neither the factor nor 1."""
    factor = _constant_of(scale) if scale.op is ew.mul else 1 / _constant_of(scale)
    return math.ldexp(0.5, math.frexp(min(factor, 1))[1])


def _axes_before_reshape(x: Node, axes: tuple[int, ...]) -> tuple[int, ...] | None:
    """The axes of a reshape's operand that hold what `axes` of its result hold, if all others stay whole."""
    rule = axis_map(x)
    assert rule is not None
    staying = [rule.result[axis] for axis in range(x.ndim) if axis not in axes and x.shape[axis] != 1]
    return None if None in staying or not x.size else tuple(at for at in range(x.inputs[0].ndim) if at not in staying)
