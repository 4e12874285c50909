"""Derivatives of the primitives that move or sum entries. Each one's transpose is another of them."""

import itertools

from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.rule import Tangents, register_rule
from prims.ir.graph import Node
from prims.primitives import build, reduction, shape


def _slice_transpose(node: Node, cotangent: Node) -> Tangents:
    for axis, start, step in zip(node.params["axes"], node.params["starts"], node.params["steps"]):
        cotangent = unslice_axis(cotangent, axis, start, step, node.inputs[0].shape[axis])
    return [cotangent]


def unslice_axis(x: Node, axis: int, start: int, step: int, size: int) -> Node:
    """Put the entries back at `start`, `start + step`, ... along an axis of `size` zeros."""
    span = max((x.shape[axis] - 1) * step + 1, 0)
    return build.pad_axis(x, axis, start, size - start - span, step - 1 if x.shape[axis] > 1 else 0)


def _pad_transpose(node: Node, cotangent: Node) -> Tangents:
    for axis, before, after, between in zip(*[node.params[name] for name in ("axes", "before", "after", "between")]):
        cotangent = build.slice_axis(cotangent, axis, before, cotangent.shape[axis] - after, between + 1)
    return [cotangent]


def split_axis(x: Node, axis: int, sizes: tuple[int, ...]) -> list[Node]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [build.slice_axis(x, axis, start, stop) for start, stop in edges]


def _concatenate_transpose(node: Node, cotangent: Node) -> Tangents:
    axis = node.params["axis"]
    return split_axis(cotangent, axis, tuple(part.shape[axis] for part in node.inputs))


def _cumsum_transpose(node: Node, cotangent: Node) -> Tangents:
    axes = (node.params["axis"],)
    return [shape.reverse(node.rebuild([shape.reverse(cotangent, axes=axes)])[0], axes=axes)]


for _op, _transpose in {
    shape.reshape: lambda node, g: [build.reshape(g, node.inputs[0].shape)],
    shape.transpose: lambda node, g: [build.transpose(g, [node.params["order"].index(axis) for axis in range(g.ndim)])],
    shape.broadcast: lambda node, g: [build.sum_over(g, node.params["axes"])],
    shape.reverse: lambda node, g: node.rebuild([g]),
    shape.slice_: _slice_transpose,
    shape.pad: _pad_transpose,
    shape.concatenate: _concatenate_transpose,
    reduction.reduce_sum: lambda node, g: [build.broadcast(g, node.inputs[0].shape, node.params["axes"])],
    reduction.cumsum: _cumsum_transpose,
}.items():
    register_rule(_op, Linear(_transpose, moves=True, fills=_op is shape.pad))
