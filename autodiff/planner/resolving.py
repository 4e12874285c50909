"""A graph with named axes goes in. It comes out with stored ones, by batching between binding each and unbinding it.

    in:  unbind_axis(sin(bind_axis(xs))), in which `sin` sees one row
    out: sin(xs)

A batch of unit directions is built both with local tangents and densely, and the one with less work is kept.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from autodiff.derivatives import slicing
from autodiff.planner.batch_sums import sum_of_batch
from autodiff.planner.local import terms as summing
from autodiff.planner.local.batch import Batch, Value
from autodiff.planner.local.equations import batch_locally
from autodiff.planner.local.terms import Term
from autodiff.planner.named_axes import BIND_AXIS, NAMING, ON_AXIS, ONE_HOT, PSUM, ROWS, AxisIndex, AxisName, places_of
from autodiff.planner.symmetry import SYMMETRIC, halve_symmetric
from prims.cost import work
from prims.ir.graph import INPUT, Node, fold, rebuild_if_changed, topological
from prims.ir.types import INT32, replaced, without
from prims.primitives import build, elementwise, shape
from prims.primitives.constants import iota

# Local tangents take more equations, so they must save this much of the work.
_WORTH_KEEPING_LOCAL = 0.9
# With fewer directions they save too little to be tried.
_LEAST_DIRECTIONS = 8


class Locality(NamedTuple):
    """What became of a batch of unit directions: the most that a local entry carries, and what made values dense."""

    directions: int
    widest: int | None
    mixers: tuple[str, ...]


def resolve_named_axes(
    outputs: Sequence[Node], axis_names: Iterable[AxisName] | None = None, report: list[Locality] | None = None
) -> list[Node]:
    def tidy(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node.op is ONE_HOT:
            return [_placed(inputs[0], node)]
        if node.op is shape.reshape and inputs[0].op is shape.reshape:
            # Demand leaves pairs of reshapes, which would keep equal layers from being interned.
            return [build.reshape(inputs[0].inputs[0], node.shape)]
        return rebuild_if_changed(node, inputs)

    if any(node.op is SYMMETRIC for node in topological(outputs)):
        outputs = halve_symmetric(outputs)
    results = fold(outputs, {}, tidy)
    order = topological(results)
    units = {node.params["axis_name"] for node in order if node.op is ON_AXIS}
    if axis_names is None:
        axis_names = {node.params["axis_name"] for node in order if node.op in NAMING}
    elif units:
        results, units = _with_dense_units(results, units), set()
    # The axis that is resolved last ends up first. Rows next to the features keep each direction's values contiguous.
    for axis_name in sorted(axis_names, key=lambda name: (name.kind != ROWS, name.key[0], -name.key[1], name.size)):
        dense = _with_dense_units(results, {axis_name}) if axis_name in units else results
        dense = _resolve(dense, axis_name, Batch(axis_name.size))
        if axis_name not in units or axis_name.size < _LEAST_DIRECTIONS:
            results = dense
            continue
        local, batch, dense_work = dense, Batch(axis_name.size), work(topological(dense)).total
        with suppress(_TooMuchWork):
            local = _resolve(results, axis_name, batch, most_work=dense_work)
        pays = local is not dense and work(topological(local)).total <= _WORTH_KEEPING_LOCAL * dense_work
        results = local if pays else dense
        if report is not None:
            report.append(Locality(axis_name.size, batch.widest if pays else None, tuple(batch.mixers)))
    return results


def _placed(x: Node, node: Node) -> Node:
    for axis, place in places_of(node).items():
        if isinstance(place, AxisIndex):
            x = ON_AXIS(x, axis_name=place.axis_name, axis=axis)
        start = place.start if isinstance(place, AxisIndex) else place
        x = build.pad_axis(x, axis, start, node.shape[axis] - start - x.shape[axis])
    return x


def _with_dense_units(outputs: Sequence[Node], axis_names: set[AxisName]) -> list[Node]:
    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node.op is not ON_AXIS or (name := node.params["axis_name"]) not in axis_names:
            return rebuild_if_changed(node, inputs)
        own = BIND_AXIS(iota(size=name.size, dtype=INT32), axis_name=name, axis=0)
        here = elementwise.eq(build.positions(node.shape, node.params["axis"]), build.broadcast_to(own, node.shape))
        return [build.keep_where(here, build.broadcast_to(inputs[0], node.shape))]

    return fold(outputs, {}, visit)


class _TooMuchWork(Exception):
    pass


def _resolve(outputs: Sequence[Node], axis_name: AxisName, batch: Batch, most_work: int | None = None) -> list[Node]:
    built: set[Node] = set()
    left = most_work or 0

    def counted(node: Node, operands: list[Value]) -> Sequence[Value]:
        nonlocal left
        values = visit(node, operands)
        parts = [part[0] for value in values for part in (value if isinstance(value, list) else [value])]
        built.update(new := topological(parts, built))
        if (left := left - work(new).total) < 0:
            raise _TooMuchWork
        return values

    def visit(node: Node, operands: list[Value]) -> Sequence[Value]:
        if node.op is INPUT:
            return [(node, False)]
        if node.op not in (*NAMING, ON_AXIS) or node.params["axis_name"] != axis_name:
            return batch_locally(batch, node, operands)
        (value,), axis, type_ = operands, node.params.get("axis", 0), node.inputs[0].type
        if isinstance(value, list) and node.op is PSUM:
            return [(build.or_zeros(summing.plus(sum_of_batch(core) for core, _ in value), type_), False)]
        if isinstance(value, list) and node.op is BIND_AXIS:
            own = batch.at(value, _in_turn(type_.ndim, axis, axis_name.size), type_.shape)
            return [(build.move_axis(build.reshape(own, type_.shape) if own else build.zeros(type_), axis, 0), True)]
        x, batched = batch.dense(value, type_)
        if node.op is BIND_AXIS:
            return [(_own_entries(x, axis + 1) if batched else build.move_axis(x, axis, 0), True)]
        if node.op is ON_AXIS:
            order = [axis + 1, *range(1, axis + 1), 0, *range(axis + 2, x.ndim)]
            core = build.transpose(x, order) if batched else build.broadcast_to(x, (1, *node.shape))
            return [[Term(core, _in_turn(node.ndim, axis, axis_name.size))]]
        x = build.with_batch(x, batched, axis_name.size)
        if node.op is PSUM:
            return [(build.sum_over(x, (0,)) if axis_name.kind == ROWS else sum_of_batch(x), False)]
        return [(build.move_axis(x, 0, axis), False)]

    results = fold(outputs, {}, visit if most_work is None else counted)
    assert not any(isinstance(value, list) or value[1] for value in results), f"{axis_name} is never unbound"
    return [value[0] for value in results]  # type: ignore[misc]


def _in_turn(ndim: int, axis: int, size: int) -> np.ndarray:
    """The marks of one slot, in which position i along the axis has direction i."""
    return np.arange(1, size + 1, dtype=INT32).reshape(replaced((1,) * (ndim + 1), axis + 1, size))


def _own_entries(x: Node, axis: int) -> Node:
    """Each position of the batch reads its own entry: the diagonal of the first axis and `axis`."""
    paired = build.transpose(x, [*without(tuple(range(x.ndim)), (0, axis)), 0, axis])
    return build.move_axis(slicing.diagonal(paired, axis=x.ndim - 2), x.ndim - 2, 0)
