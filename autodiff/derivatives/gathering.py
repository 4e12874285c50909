"""`gather` and `scatter` with their gradients. The layout of indices is that of the primitives."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from autodiff.derivatives.kinds import General, Linear
from autodiff.derivatives.rule import Tangents, register_rule
from prims.ir.graph import Node
from prims.ir.operators import Composite, composite
from prims.ir.types import BOOL, INT32, ArrayType, Shape
from prims.primitives import build, elementwise as ew, indexing, reduction
from prims.primitives.batching import batch_in_step
from prims.primitives.constants import iota


def _declare(name: str, decompose: Any, *, multiple: bool = False) -> Composite:
    def batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, **params: Any) -> Any:
        depth = params["batch"]
        if decompose is indexing.gather and not batched[0]:
            # All examples read one array. A copy for each would make its gradient that large too.
            read = op(inputs[0], build.move_axis(inputs[1], 0, depth), **params)
            return [build.move_axis(read, params["axis"], 0)], [True]
        if batched[1]:
            return batch_in_step(op, inputs, batched, size, {**params, "batch": depth + 1})
        # One index serves all examples, so the new axis goes behind the axes that run in step with the index.
        moved = [
            x if at == 1 else build.move_axis(build.with_batch(x, flag, size), 0, depth)
            for at, (x, flag) in enumerate(zip(inputs, batched))
        ]
        results = op.bind(moved, {**params, "axis": params["axis"] + 1})
        return [build.move_axis(result, depth, 0) for result in results], [True] * len(results)

    op: Composite = composite(name, decompose, multiple=multiple, batch=batch)
    return op


def _indexed_sizes(x: Node, index: Node, axis: int) -> Shape:
    return x.shape[axis : axis + index.shape[-1]]


def _sum_into_zeros(updates: Node, index: Node, *, axis: int, batch: int, sizes: Shape) -> Node:
    shape = updates.shape[:axis] + sizes + updates.shape[axis + index.ndim - batch - 1 :]
    zeros = build.zeros(ArrayType(shape, updates.dtype))
    return indexing.scatter(zeros, index, updates, axis=axis, batch=batch, reducer="sum")


gather = _declare("gather", indexing.gather)
gather_grad = _declare("gather_grad", _sum_into_zeros)
gather_double_grad = _declare("gather_double_grad", indexing.gather)


def _gather_transpose(node: Node, cotangent: Node) -> Tangents:
    x, index = node.inputs
    return [gather_grad(cotangent, index, **node.params, sizes=_indexed_sizes(x, index, node.params["axis"])), None]


def _gather_grad_transpose(node: Node, cotangent: Node) -> Tangents:
    return [gather_double_grad(cotangent, node.inputs[1], axis=node.params["axis"], batch=node.params["batch"]), None]


for _op in (gather, gather_double_grad, indexing.gather):
    register_rule(_op, Linear(_gather_transpose, moves=True))
register_rule(gather_grad, Linear(_gather_grad_transpose, moves=True, fills=True))


def _last_writers(index: Node, sizes: Shape, batch: int) -> tuple[Node, Node]:
    """For each place, the number of the last update that names it or -1; and each update's own number."""
    updates = index.shape[batch:-1]
    numbers = build.reshape(iota(size=math.prod(updates), dtype=INT32), updates)
    numbers = build.broadcast(numbers, index.shape[:-1], range(batch))
    nobody = build.full(ArrayType(index.shape[:batch] + sizes, INT32), -1)
    return indexing.scatter(nobody, index, numbers, axis=batch, batch=batch, reducer="max"), numbers


def _spread(flags: Node, like: Node, axis: int, batch: int) -> Node:
    return build.broadcast_along(flags, like.shape, [*range(batch), *range(axis, axis + flags.ndim - batch)])


def _scatter(x: Node, index: Node, updates: Node, *, axis: int, batch: int, overwrite: bool) -> Node:
    if not overwrite or not updates.size:
        return indexing.scatter(x, index, updates, axis=axis, batch=batch, reducer="sum")
    # Each place reads its last update. XLA's own overwriting scatter leaves the winner to the device.
    writers, _ = _last_writers(index, _indexed_sizes(x, index, axis), batch)
    zero = build.zeros(writers.type)
    listed = build.reshape(
        updates, (*x.shape[:axis], math.prod(index.shape[batch:-1]), *x.shape[axis + index.shape[-1] :])
    )
    written = indexing.gather(listed, build.new_axis(ew.maximum(writers, zero), writers.ndim), axis=axis, batch=batch)
    return ew.select(_spread(ew.le(zero, writers), x, axis, batch), written, x)


def _scatter_grad(cotangent: Node, index: Node, *, axis: int, batch: int, overwrite: bool) -> list[Node]:
    read = indexing.gather(cotangent, index, axis=axis, batch=batch)
    if not overwrite:
        return [cotangent, read]
    writers, numbers = _last_writers(index, _indexed_sizes(cotangent, index, axis), batch)
    untouched = ew.lt(writers, build.zeros(writers.type))
    won = ew.eq(indexing.gather(writers, index, axis=batch, batch=batch), numbers)
    return [build.keep_where(_spread(flags, x, axis, batch), x) for flags, x in ((untouched, cotangent), (won, read))]


scatter = _declare("scatter", _scatter)
scatter_grad = _declare("scatter_grad", _scatter_grad, multiple=True)
scatter_double_grad = _declare("scatter_double_grad", _scatter)


def _scatter_transpose(node: Node, cotangent: Node) -> Tangents:
    of_x, of_updates = scatter_grad.bind([cotangent, node.inputs[1]], node.params)
    return [of_x, None, of_updates]


def _scatter_grad_transpose(node: Node, *cotangents: Node | None) -> Tangents:
    of_x, of_updates = map(build.or_zeros, cotangents, node.types)
    return [scatter_double_grad(of_x, node.inputs[1], of_updates, **node.params), None]


for _op in (scatter, scatter_double_grad):
    register_rule(_op, Linear(_scatter_transpose, moves=True))
register_rule(scatter_grad, Linear(_scatter_grad_transpose, moves=True))


def _declare_extreme(reducer: str) -> Composite:
    def jvp(operands: Sequence[Node], tangents: Tangents, **layout: int) -> Node:
        x, index, updates = operands
        result = op(x, index, updates, **layout)
        tied = ew.eq(x, result), ew.eq(updates, gather(result, index, **layout))

        def sum_of_tied(*parts: Node) -> Node:
            of_x, of_updates = map(build.keep_where, tied, parts)
            return scatter(of_x, index, of_updates, **layout, overwrite=False)

        active = [build.or_zeros(t, part.type) for part, t in zip((x, updates), tangents[::2])]
        return ew.div(sum_of_tied(*active), sum_of_tied(build.full(x.type, 1), build.full(updates.type, 1)))

    op = _declare(f"scatter_{reducer}", partial(indexing.scatter, reducer=reducer))
    register_rule(op, General(jvp, steep=False))
    return op


scatter_min, scatter_max = _declare_extreme("min"), _declare_extreme("max")


def scatter_product(x: Node, index: Node, updates: Node, *, axis: int, batch: int) -> Node:
    """Multiply the places by their updates, with multiplications alone, so that it needs no rule.

    The updates are sorted by place. The running product within each run of equal places ends in that place's factor.
    """
    assert not batch
    times = ew.and_ if x.dtype == BOOL else ew.mul
    depth, count = index.shape[-1], math.prod(index.shape[:-1])
    index = build.reshape(index, (count, depth))
    updates = build.reshape(updates, (*x.shape[:axis], count, *x.shape[axis + depth :]))
    # The last writer's number is the same for all updates of one place.
    keys = indexing.gather(_last_writers(index, _indexed_sizes(x, index, axis), 0)[0], index, axis=0, batch=0)
    order = build.new_axis(reduction.argsort(keys, axis=0), 1)
    keys, index = (indexing.gather(part, order, axis=0, batch=0) for part in (keys, index))
    factors = gather(updates, order, axis=axis, batch=0)
    for shift in (2**bit for bit in range(max(count - 1, 0).bit_length())):
        same = ew.eq(build.slice_axis(keys, 0, 0, count - shift), build.slice_axis(keys, 0, shift, count))
        earlier = build.pad_axis(build.slice_axis(factors, axis, 0, count - shift), axis, shift, 0)
        in_run = _spread(build.pad_axis(same, 0, shift, 0), factors, axis, 0)
        factors = ew.select(in_run, times(earlier, factors), factors)
    return scatter(x, index, times(gather(x, index, axis=axis, batch=0), factors), axis=axis, batch=0, overwrite=True)
