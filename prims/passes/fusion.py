"""Reduce fuses with reduce: chains, siblings, and a reduction that feeds another over the same axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from prims import build
from prims.interpreter import uniform_value
from prims.ir.axes import axis_map
from prims.ir.graph import Node, Op, consumers, fold
from prims.ir.program import Program
from prims.ir.types import BOOL, is_float, without
from prims.options import current_options
from prims.passes.siblings import merge_siblings
from prims.passes.target import Target
from prims.primitives import elementwise as ew, shape
from prims.primitives.fused_reduction import reduce_many, reduce_max_exp, reduce_moments
from prims.primitives.reduction import REDUCTIONS, reduce_max, reduce_sum

_REDUCER: dict[Op, str] = {op: reducer for reducer, op in REDUCTIONS.items()}
# On the CPU a lone reduction over more entries than this gets a library kernel, which a fused one cannot match.
_LONGEST_ON_CPU: dict[Op, int] = {reduce_many: 32, reduce_moments: 16, reduce_max_exp: 16}


def fuse_reductions(program: Program, target: Target) -> Program:
    forced = current_options().fuse_reductions
    if forced is False or sum(node.op in _REDUCER for node in program.nodes) < 2:
        return program

    def pays(form: Op, node: Node) -> bool:
        (x,), axes = node.inputs, node.params["axes"]
        last = axes == tuple(range(x.ndim - len(axes), x.ndim))
        return bool(forced) or (target.tuned and last and 0 < _length(node) <= _LONGEST_ON_CPU[form])

    program = _fuse_chains(program)
    program = _fuse_dependent(program, pays)
    return _fuse_siblings(program, pays)


def _length(node: Node) -> int:
    return math.prod(node.inputs[0].shape[axis] for axis in node.params["axes"])


def _fuse_chains(program: Program) -> Program:
    readers = consumers(program.nodes)
    shared = {node for node in program.nodes if len(readers[node]) != 1} | set(program.outputs)
    # The new nodes that stand for one that has other readers.
    kept: set[Node] = set()

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        results = node.rebuild(inputs)
        if node.op in _REDUCER:
            results = (_chained(results[0], kept) or results[0],)
        kept.update(results if node in shared else ())
        return results

    return program.rewrite(visit)


def _chained(outer: Node, kept: set[Node]) -> Node | None:
    """One reduction for `outer` and the one of its kind beneath it, across reshapes and constant scales."""
    (x,), axes = outer.inputs, outer.params["axes"]
    scales: list[Node] = []
    while x not in kept and x.op is not outer.op:
        if x.op is shape.reshape and (before := _axes_before_reshape(x, axes)) is not None:
            x, axes = x.inputs[0], before
        elif (scaled := _scaled_operand(x, outer.op is reduce_sum)) is not None:
            scales.append(x)
            x = scaled
        else:
            return None
    if x in kept:
        return None
    left = without(tuple(range(x.inputs[0].ndim)), x.params["axes"])
    merged = outer.op(x.inputs[0], axes=tuple(sorted([*x.params["axes"], *[left[axis] for axis in axes]])))
    result = build.reshape(merged, outer.shape)
    for scale in reversed(scales):
        result = scale.op(
            *[result if (v := uniform_value(y)) is None else build.full(result.type, v) for y in scale.inputs]
        )
    return result


def _scaled_operand(x: Node, any_sign: bool) -> Node | None:
    """What `x` is a finite constant multiple of. An extreme only commutes with a positive one."""
    factors = [uniform_value(operand) for operand in x.inputs] if x.op in (ew.mul, ew.div) and is_float(x.dtype) else []
    if len(factors) != 2 or (factors[0] is None) == (factors[1] is None) or (x.op is ew.div and factors[1] is None):
        return None
    factor, operand = (factors[1], x.inputs[0]) if factors[0] is None else (factors[0], x.inputs[1])
    return operand if 0 < (abs(factor) if any_sign else factor) < math.inf else None


def _axes_before_reshape(x: Node, axes: tuple[int, ...]) -> tuple[int, ...] | None:
    """The axes of a reshape's operand that hold what `axes` of its result hold, if all others stay whole."""
    rule = axis_map(x)
    assert rule is not None
    staying = [rule.result[axis] for axis in range(x.ndim) if axis not in axes and x.shape[axis] != 1]
    return None if None in staying or not x.size else tuple(at for at in range(x.inputs[0].ndim) if at not in staying)


def _centred(node: Node, axes: tuple[int, ...]) -> tuple[Node, Node] | None:
    """For `x - c`, where c is constant along `axes`: x, and c without those axes."""
    if node.op is not ew.sub or node.inputs[1].op is not shape.broadcast:
        return None
    x, centre = node.inputs
    if not set(axes) <= set(centre.params["axes"]) | {axis for axis in axes if x.shape[axis] == 1}:
        return None
    return x, centre


def _fuse_dependent(program: Program, pays: Callable[[Op, Node], bool]) -> Program:
    """The centre may be any function of the first reduction: the one-pass result is shifted to it afterwards."""
    first = {(node.op, node.inputs[0], node.params["axes"]): node for node in program.nodes if node.op in _REDUCER}
    readers, plans = consumers(program.nodes), dict[Node, tuple[Any, Node, Node | None]]()
    for node in (node for node in program.nodes if node.op is reduce_sum and is_float(node.dtype)):
        (summand,), axes = node.inputs, node.params["axes"]
        squared = summand.op is ew.mul and summand.inputs[0] is summand.inputs[1]
        if (squared or summand.op is ew.exp) and (found := _centred(summand.inputs[0], axes)) and node.inputs[0].size:
            fused, inner = (reduce_moments, reduce_sum) if squared else (reduce_max_exp, reduce_max)
            feeder = first.get((inner, found[0], axes))
            # Exponentials that are wanted themselves, as in a softmax, would be computed twice.
            wasteful = not squared and len(readers[summand]) > 1 and not current_options().fuse_reductions
            if feeder and not wasteful and pays(fused, node) and plans.get(feeder, (fused, None, None))[2] is None:
                plans[feeder], plans[node] = (fused, found[0], None), (fused, *found)
    if not plans:
        return program

    def build_outputs(*inputs: Node) -> list[Node]:
        new: dict[Node, Node] = dict(zip(program.inputs, inputs))

        def visit(node: Node, operands: list[Node]) -> Sequence[Node]:
            if node not in plans:
                return node.rebuild(operands)
            (fused, x, centre), axes = plans[node], node.params["axes"]
            leading, following = fused.bind([new[x]], {"axes": axes})
            if centre is None:
                return [leading]
            kept = without(tuple(range(x.ndim)), axes)
            varying = [axis for axis in kept if axis not in centre.params["axes"]]
            core = build.reshape(new[centre.inputs[0]], [x.shape[axis] for axis in varying])
            shift = build.broadcast_along(core, node.shape, [kept.index(axis) for axis in varying])
            if fused is reduce_max_exp:
                return [ew.mul(following, ew.exp(ew.sub(leading, shift)))]
            count = build.full(node.type, _length(node))
            gap = ew.sub(ew.div(leading, count), shift)
            return [ew.add(following, ew.mul(count, ew.mul(gap, gap)))]

        return fold(program.outputs, new, visit, program.nodes)

    return Program.build(program.input_types, build_outputs)


def _fuse_siblings(program: Program, pays: Callable[[Op, Node], bool]) -> Program:
    def kind(node: Node) -> Any:
        fits = node.dtype != BOOL and node.level and pays(reduce_many, node)
        # XLA refuses floats of two precisions in one reduction.
        return (node.inputs[0].type, node.params["axes"]) if fits else None

    def fused(group: list[Node], operands: list[list[Node]]) -> Sequence[Node]:
        params = {"axes": group[0].params["axes"], "reducers": tuple(_REDUCER[node.op] for node in group)}
        return reduce_many.bind([x for (x,) in operands], params)

    return merge_siblings(program, _REDUCER, kind, fused, max(current_options().max_fused_operands, 1))
