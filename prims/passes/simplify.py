"""Local rewrites: fold constants, drop identities, and do broadcasts and transposes as late as they can be done.

Each rule takes an equation whose operands are already simple and gives a replacement, or `None`. No rule assumes that
a value is finite: `0 * x` stays. Nor does one move a factor across a sum, which may overflow without it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from prims.ir.axes import axis_map, resized
from prims.ir.graph import INPUT, PICK, Node, Op, behind, topological
from prims.ir.interpreter import run_equation
from prims.ir.program import Program, bodies
from prims.ir.types import has_tangent, is_complex, without
from prims.primitives import build, complex_numbers, elementwise as ew, reduction, shape
from prims.primitives.accumulation import accumulator, is_narrow
from prims.primitives.constants import constant, iota, literal
from prims.primitives.contraction import dot, dot_sizes, make_spec, split_spec
from prims.primitives.uniform import is_zero, uniform_value

Rewrite = Callable[[Node], Node | None]
_RULES: dict[Op, list[Rewrite]] = defaultdict(list)
_FOLDED_ENTRIES = 4096


def _rule(*ops: Op) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        for op in ops:
            _RULES[op].append(rewrite)
        return rewrite

    return register


def simplify(program: Program) -> Program:
    simple: dict[Node, Node] = {}

    def settle(node: Node) -> Node:
        """The simple form of what a rule built. Only the few new nodes on top are visited."""
        for new in topological([node], simple):
            inputs = [simple[x] for x in new.inputs]
            if new.op is INPUT or new.op is PICK or new.op.multiple:
                simple[new] = new
                continue
            (current,) = new.rebuild(inputs)
            if current not in simple:
                rules = (_fold, *_RULES.get(current.op, ()), _delay_broadcast)
                found = (rule(current) for rule in rules)
                replacement = next((x for x in found if x is not None and x is not current), current)
                simple[current] = current if replacement is current else settle(replacement)
            simple[new] = simple[current]
        return simple[node]

    return program.rewrite(lambda node, inputs: [settle(result) for result in node.rebuild(inputs)])


def _fold(node: Node) -> Node | None:
    if node.level or node.op in (constant, iota, shape.broadcast) or bodies(node.params):
        return None
    if not isinstance(node.dtype, np.dtype) or node.size > _FOLDED_ENTRIES:
        return None
    if not all(x.op is constant or uniform_value(x) is not None for x in node.inputs):
        return None
    operands = [
        x.params["value"].array if x.op is constant else np.broadcast_to(uniform_value(x), x.shape) for x in node.inputs
    ]
    if any(operand.size > 16 * _FOLDED_ENTRIES for operand in operands):
        return None
    return _as_constant(run_equation(node, operands)[0])


def _as_constant(value: np.ndarray) -> Node:
    first = value.reshape(-1)[:1]
    if value.size and value.tobytes() == first.tobytes() * value.size:
        return build.broadcast(literal(first[0]), value.shape, range(value.ndim))
    return literal(value)


@_rule(constant)
def _uniform_constant(node: Node) -> Node | None:
    return _as_constant(node.params["value"].array)


def _new_axes(x: Node) -> tuple[int, ...]:
    return x.params["axes"] if x.op is shape.broadcast else ()


def _without_new_axes(x: Node, axes: Sequence[int]) -> Node:
    """A broadcast, less some of the axes that it adds."""
    if not axes:
        return x
    remaining = without(tuple(range(x.ndim)), tuple(axes))
    new = [at for at, axis in enumerate(remaining) if axis in _new_axes(x)]
    return build.broadcast(x.inputs[0], without(x.shape, tuple(axes)), new)


def _delay_broadcast(node: Node) -> Node | None:
    """Along an axis on which every operand repeats, compute once and repeat the result."""
    if not any(x.op is shape.broadcast for x in node.inputs) or node.op in (shape.broadcast, shape.reshape):
        return None
    if (rule := axis_map(node)) is None or not node.size:
        return None
    varying = {
        name for x, names in zip(node.inputs, rule.operands) for at, name in enumerate(names) if at not in _new_axes(x)
    }
    # Outside pointwise operators the axis stays, at size 1.
    axes = [
        at
        for at, name in enumerate(rule.result)
        if name is not None and name not in varying and (node.op.pointwise or node.shape[at] > 1)
    ]
    if not axes:
        return None
    if node.op.pointwise:
        (once,) = node.op.bind([_without_new_axes(x, axes) for x in node.inputs], node.params)
        return build.broadcast(once, node.shape, axes)
    repeated = {rule.result[at] for at in axes}
    narrow = []
    for x, names in zip(node.inputs, rule.operands):
        sizes = [1 if name in repeated else size for name, size in zip(names, x.shape)]
        narrow.append(build.broadcast(x.inputs[0], sizes, _new_axes(x)) if repeated.intersection(names) else x)
    (once,) = resized(node, narrow, dict.fromkeys(axes, 1))
    return build.broadcast(build.reshape(once, without(node.shape, tuple(axes))), node.shape, axes)


@_rule(shape.broadcast)
def _broadcast(node: Node) -> Node | None:
    (x,), kept = node.inputs, without(tuple(range(node.ndim)), node.params["axes"])
    if x.op is shape.broadcast:
        return build.broadcast_along(x.inputs[0], node.shape, without(kept, x.params["axes"]))
    if x.size == node.size and x.ndim:
        return build.reshape(x, node.shape)
    if 1 in x.shape:
        long = [axis for axis in kept if node.shape[axis] != 1]
        return build.broadcast_along(build.reshape(x, [node.shape[axis] for axis in long]), node.shape, long)
    return None


@_rule(shape.reshape)
def _reshape(node: Node) -> Node | None:
    (x,) = node.inputs
    if x.shape == node.shape or x.op is shape.reshape:
        return build.reshape(x.inputs[0] if x.op is shape.reshape else x, node.shape)
    if x.op is shape.broadcast and (rule := axis_map(node)):
        kept = without(tuple(range(x.ndim)), x.params["axes"])
        if all(axis in rule.result for axis in kept):
            return build.broadcast_along(x.inputs[0], node.shape, [rule.result.index(axis) for axis in kept])
    return None


@_rule(shape.transpose)
def _transpose(node: Node) -> Node | None:
    (x,), order = node.inputs, node.params["order"]
    if shape.moves_only_unit_axes(node):
        return build.reshape(x, node.shape)
    if x.op is shape.transpose:
        return build.transpose(x.inputs[0], [x.params["order"][axis] for axis in order])
    if x.op is shape.broadcast:
        kept = without(tuple(range(x.ndim)), x.params["axes"])
        return build.broadcast_along(x.inputs[0], node.shape, [order.index(axis) for axis in kept])
    return None


@_rule(shape.slice_)
def _slice(node: Node) -> Node | None:
    (x,), (axis, *others) = node.inputs, node.params["axes"]
    start, stop, step = (node.params[name][0] for name in ("starts", "stops", "steps"))
    if others:
        return None
    if axis in _new_axes(x):
        return build.broadcast(x.inputs[0], node.shape, _new_axes(x))
    if x.op is shape.concatenate and x.params["axis"] == axis:
        for part in x.inputs:
            if start >= 0 and stop <= part.shape[axis]:
                return build.slice_axis(part, axis, start, stop, step)
            start, stop = start - part.shape[axis], stop - part.shape[axis]
    if x.op is shape.pad and (x.params["axes"], x.params["between"]) == ((axis,), (0,)):
        start, stop, length = start - x.params["before"][0], stop - x.params["before"][0], x.inputs[0].shape[axis]
        if stop <= 0 or start >= length:
            return build.zeros(node.type)
        if start >= 0 and stop <= length:
            return build.slice_axis(x.inputs[0], axis, start, stop, step)
    return None


@_rule(shape.concatenate)
def _single_part(node: Node) -> Node | None:
    parts = [x for x in node.inputs if x.shape[node.params["axis"]]] or node.inputs[:1]
    return build.concatenate(parts, node.params["axis"]) if len(parts) < max(len(node.inputs), 2) else None


@_rule(ew.add, ew.sub)
def _sum(node: Node) -> Node | None:
    x, y = node.inputs
    # What changes nothing is to add -0, or to subtract 0: -0 + 0 is 0.
    if uniform_value(y) == 0:
        return x if is_zero(y, negative=node.op is ew.add) else _plus_zero(x)
    if is_zero(x, negative=True):
        return y if node.op is ew.add else ew.neg(y)
    if uniform_value(x) == 0 and node.op is ew.add:
        return _plus_zero(y)
    if y.op is ew.neg:
        return (ew.sub if node.op is ew.add else ew.add)(x, y.inputs[0])
    return ew.sub(y, x.inputs[0]) if x.op is ew.neg and node.op is ew.add else None


def _plus_zero(x: Node) -> Node:
    """A sum starts from 0, so it is never -0; nor is a square."""
    inner = behind(x, shape.reshape, shape.transpose, shape.broadcast)
    squared = inner.op is ew.mul and inner.inputs[0] is inner.inputs[1]
    positive = (squared or inner.op in (ew.abs_, ew.exp)) and not is_complex(x.dtype)
    summed = inner.op is reduction.reduce_sum or (inner.op is dot and not _is_outer(inner))
    return x if positive or summed else build.plus_zero(x)


def _is_outer(product: Node) -> bool:
    left, _, result = split_spec(product.params["spec"])
    return set(left) <= set(result)


@_rule(ew.mul)
def _product(node: Node) -> Node | None:
    for x, y in (node.inputs, node.inputs[::-1]):
        # -1 * (4 + 0j) is -4 + 0j, and its negative is on the other side of a branch cut.
        if (factor := uniform_value(x)) == 1 or (factor == -1 and not is_complex(x.dtype)):
            return y if factor == 1 else ew.neg(y)
    return None


@_rule(ew.mul)
def _squared_magnitude(node: Node) -> Node | None:
    x, y = node.inputs
    return ew.mul(x.inputs[0], x.inputs[0]) if x is y and x.op is ew.abs_ else None


@_rule(ew.div)
def _quotient(node: Node) -> Node | None:
    return node.inputs[0] if uniform_value(node.inputs[1]) == 1 else None


@_rule(ew.neg, ew.not_, complex_numbers.conj)
def _twice(node: Node) -> Node | None:
    return node.inputs[0].inputs[0] if node.inputs[0].op is node.op else None


@_rule(complex_numbers.real, complex_numbers.imag)
def _part(node: Node) -> Node | None:
    (z,), imaginary = node.inputs, node.op is complex_numbers.imag
    if z.op is ew.convert and not is_complex(z.inputs[0].dtype):
        return build.zeros(node.type) if imaginary else build.convert(z.inputs[0], node.dtype)
    return z.inputs[imaginary] if z.op is complex_numbers.from_parts else None


@_rule(ew.select)
def _select(node: Node) -> Node | None:
    condition, chosen, other = node.inputs
    if (fixed := uniform_value(condition)) is not None or chosen is other:
        return chosen if fixed else other
    if condition.op is ew.not_:
        return ew.select(condition.inputs[0], other, chosen)
    repeated = chosen.op is ew.select and chosen.inputs[0] is condition
    return ew.select(condition, chosen.inputs[1], other) if repeated else None


@_rule(*reduction.REDUCTIONS.values())
def _reduction(node: Node) -> Node | None:
    (x,), axes = node.inputs, node.params["axes"]
    if all(x.shape[axis] == 1 for axis in axes):
        return build.reshape(x, node.shape)
    if x.op is shape.transpose:
        order = x.params["order"]
        kept = without(order, axes)
        reduced = node.op(x.inputs[0], axes=tuple(sorted(order[axis] for axis in axes)))
        return build.transpose(reduced, [sorted(kept).index(axis) for axis in kept])
    repeated = [axis for axis in axes if axis in _new_axes(x)]
    if repeated and x.size and (node.op is not reduction.reduce_sum or has_tangent(x.dtype)):
        rest = tuple(axis - sum(at < axis for at in repeated) for axis in axes if axis not in repeated)
        if node.op is not reduction.reduce_sum:
            return node.op(_without_new_axes(x, repeated), axes=rest)
        once = node.op(build.convert(_without_new_axes(x, repeated), accumulator(x.dtype)), axes=rest)
        once = once if once.size < once.inputs[0].size else build.plus_zero(once)
        return build.convert(build.scale(once, math.prod(x.shape[axis] for axis in repeated)), x.dtype)
    return None


@_rule(reduction.reduce_sum)
def _sum_of_products(node: Node) -> Node | None:
    """Summing per-row outer products, as per-example gradients are, is one contraction."""
    (x,) = node.inputs
    if x.op is not dot or x.size <= sum(operand.size for operand in x.inputs):
        return None
    left, right, result = split_spec(x.params["spec"])
    summed = {result[at] for at in node.params["axes"]}
    shared = summed.intersection(left, right)
    # A narrow product would be rounded before the rest is summed, when it is already larger than its terms.
    if not shared or (shared != summed and is_narrow(x.dtype)):
        return None
    kept = [name for name in result if name not in shared]
    product = dot(*x.inputs, spec=make_spec(left, right, kept))
    return build.sum_over(product, map(kept.index, summed - shared))


@_rule(dot)
def _dot(node: Node) -> Node | None:
    *sides, result = split_spec(node.params["spec"])
    sizes = dot_sizes(node.params["spec"], *[x.shape for x in node.inputs])
    operands: list[Any] = []
    batch, dropped = set(result).intersection(*sides), set[str]()
    for x, names in zip(node.inputs, sides):
        if x.op is shape.transpose:
            x, names = x.inputs[0], "".join(names[x.params["order"].index(at)] for at in range(x.ndim))
        # An operand need not repeat along a batch axis, if the other one keeps it.
        spare = [at for at in _new_axes(x) if names[at] in batch - dropped]
        dropped.update(names[at] for at in spare)
        names = "".join(name for at, name in enumerate(names) if at not in spare and sizes[name] != 1)
        operands += [build.reshape(_without_new_axes(x, spare), [sizes[name] for name in names]), names]
    kept = [name for name in result if sizes[name] != 1]
    x, left, y, right = operands
    if set(left + right) == set(kept) and math.prod(sizes[name] for name in kept) <= max(x.size, y.size):
        factors = [
            build.broadcast_along(z, [sizes[n] for n in kept], [kept.index(n) for n in names])
            for z, names in ((x, left), (y, right))
        ]
        return build.reshape(ew.mul(*factors), node.shape)
    return build.reshape(dot(x, y, spec=make_spec(left, right, kept)), node.shape)
