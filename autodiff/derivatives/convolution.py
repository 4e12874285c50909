"""The two transposes of a convolution. Each is a convolution again."""

from collections.abc import Collection

import numpy as np

from autodiff.derivatives import masks
from autodiff.derivatives.kinds import Bilinear
from autodiff.derivatives.rule import register_rule
from prims.ir.graph import Node
from prims.ir.types import ArrayType
from prims.primitives import build
from prims.primitives.convolution import Layout, conv, layout_of, span
from prims.primitives.shape import reverse


def _axes(node: Node) -> Layout:
    x, kernel = node.inputs
    return layout_of(tuple(range(x.ndim)), tuple(range(kernel.ndim)), **node.params)


def _spans(node: Node) -> list[tuple[int, int, int, int]]:
    """Per axis of space: the padding before, and the lengths of the input, window and result when spread out."""
    (x, kernel), params, space = node.inputs, node.params, _axes(node).space
    return [
        (
            params["padding"][at][0],
            span(x.shape[axis], params["input_dilation"][at]),
            span(kernel.shape[at], params["dilation"][at]),
            span(node.shape[axis], params["strides"][at]),
        )
        for at, axis in enumerate(space)
    ]


def _input_cotangent(node: Node, cotangent: Node) -> Node:
    """The reversed kernel runs over the cotangent, which the strides spread out."""
    (x, kernel), params, axes = node.inputs, node.params, _axes(node)
    if not x.size or not cotangent.size:
        return build.zeros(x.type)
    kept = len(axes.window) + len(axes.groups)
    order = [*range(kept), *axes.features, *range(kept, kept + len(axes.summed))]
    return conv(
        cotangent,
        build.transpose(reverse(kernel, axes=axes.window), order),
        strides=params["input_dilation"],
        padding=tuple((window - 1 - before, given + before - result) for before, given, window, result in _spans(node)),
        input_dilation=params["strides"],
        dilation=params["dilation"],
        grouped=len(axes.groups),
        summed=len(axes.features),
    )


def _kernel_cotangent(node: Node, cotangent: Node) -> Node:
    """The cotangent runs over the input as a kernel, and the examples are summed."""
    (x, kernel), params, axes = node.inputs, node.params, _axes(node)
    if not x.size or not cotangent.size:
        return build.zeros(kernel.type)
    kept, summed = axes.space + axes.groups, len(axes.summed)
    pulled = conv(
        build.transpose(x, axes.summed + kept + axes.examples),
        build.transpose(cotangent, [*kept, *axes.examples, *range(kept[-1] + 1, cotangent.ndim)]),
        strides=params["dilation"],
        padding=tuple((before, window - 1 + result - given - before) for before, given, window, result in _spans(node)),
        input_dilation=params["input_dilation"],
        dilation=params["strides"],
        grouped=len(axes.groups),
        summed=len(axes.examples),
    )
    features = summed + len(kept)
    return build.transpose(pulled, [*range(summed, features), *range(summed), *range(features, pulled.ndim)])


class _Convolution(Bilinear):
    """A mask follows the windows, so that the padded end of a sequence is read by nothing that is kept."""

    def axes_reached(self, node: Node, operand: int) -> Collection[int]:
        return [*super().axes_reached(node, operand), *(_axes(node).space if operand == 0 else ())]

    def entries_read(self, node: Node, operand: int, mask: Node) -> Node:
        (x, kernel), axes = node.inputs, _axes(node)
        if operand == 1 or masks.varying_axes(mask).isdisjoint(axes.space) or not node.size:
            return super().entries_read(node, operand, mask)
        # The same convolution without its channels counts the kept results that read each place.
        leading = {axis: axis for axis in range(x.ndim - len(axes.summed))}
        places, window = x.shape[: len(leading)], kernel.shape[: len(axes.window) + len(axes.groups)]
        ones = [build.full(ArrayType(shape, np.dtype(np.float32)), 1) for shape in (places, window)]
        counting = conv(*ones, **{**node.params, "summed": 0})
        counts = masks.as_counts(masks.projected(mask, leading, counting.shape), counting)
        return masks.projected(masks.from_counts(_input_cotangent(counting, counts)), leading, x.shape)


register_rule(conv, _Convolution((_input_cotangent, _kernel_cotangent)))
