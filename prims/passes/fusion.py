"""Reduce fuses with reduce: chains, siblings, and a reduction that feeds another over the same axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from prims.ir.graph import Node, Op, behind, consumers, fold
from prims.ir.options import current_options
from prims.ir.program import Program
from prims.ir.types import BOOL, is_float, without
from prims.passes.chains import fuse_chains
from prims.passes.siblings import merge_siblings
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.accumulation import is_narrow
from prims.primitives.fused_reduction import reduce_many, reduce_max_exp, reduce_moments
from prims.primitives.reduction import REDUCTIONS, reduce_max, reduce_sum
from prims.primitives.uniform import uniform_value
from prims.target import Target

_REDUCER: dict[Op, str] = {op: reducer for reducer, op in REDUCTIONS.items()}
# On the CPU a lone reduction over more entries than this gets a library kernel, which a fused one cannot match.
_LONGEST_ON_CPU: dict[Op, int] = {reduce_many: 32, reduce_moments: 16, reduce_max_exp: 16}


def fuse_reductions(program: Program, target: Target) -> Program:
    forced = current_options().fuse_reductions
    if forced is False or sum(node.op in _REDUCER for node in program.nodes) < 2:
        return program

    def pays(form: Op, node: Node) -> bool:
        (x,), axes = node.inputs, node.params["axes"]
        if node.op is reduce_sum and is_narrow(node.dtype):
            # A fused reduction accumulates in the dtype of its operands.
            return False
        last = axes == tuple(range(x.ndim - len(axes), x.ndim))
        return bool(forced) or (target.is_cpu and last and 0 < _length(node) <= _LONGEST_ON_CPU[form])

    program = fuse_chains(program)
    program = _fuse_dependent(program, pays)
    return _fuse_siblings(program, pays)


def _length(node: Node) -> int:
    return math.prod(node.inputs[0].shape[axis] for axis in node.params["axes"])


def _centred(node: Node, axes: tuple[int, ...]) -> tuple[Node, Node] | None:
    """For `x - c`, where c is constant along `axes`: x, and c without those axes."""
    if node.op is not ew.sub or node.inputs[1].op is not shape.broadcast:
        return None
    x, centre = node.inputs
    return (x, centre) if all(axis in centre.params["axes"] or x.shape[axis] == 1 for axis in axes) else None


def _is_mean(centre: Node, total: Node) -> bool:
    """Whether a broadcast repeats, along the summed axes, `total` over the number of its terms."""
    differing = set(centre.params["axes"]) ^ set(total.params["axes"])
    mean = behind(centre.inputs[0], shape.reshape)
    if any(centre.shape[axis] != 1 for axis in differing) or mean.op is not ew.div:
        return False
    return behind(mean.inputs[0], shape.reshape) is total and bool(uniform_value(mean.inputs[1]) == _length(total))


def _fuse_dependent(program: Program, pays: Callable[[Op, Node], bool]) -> Program:
    """Exponentials may be shifted by anything, which is made good afterwards. Squares must be about the mean."""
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
            if feeder is None or (squared and not _is_mean(found[1], feeder)):
                continue
            if not wasteful and pays(fused, node) and plans.get(feeder, (fused, None, None))[2] is None:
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
            if centre is None or fused is reduce_moments:
                return [leading if centre is None else following]
            kept = without(tuple(range(x.ndim)), axes)
            varying = [axis for axis in kept if axis not in centre.params["axes"]]
            core = build.reshape(new[centre.inputs[0]], [x.shape[axis] for axis in varying])
            shift = build.broadcast_along(core, node.shape, [kept.index(axis) for axis in varying])
            return [ew.mul(following, ew.exp(ew.sub(leading, shift)))]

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
