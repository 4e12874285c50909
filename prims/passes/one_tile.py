"""The equations of a region, built again for fewer rows."""

from collections.abc import Sequence
from typing import Any

from prims.ir.axes import resized
from prims.ir.graph import PICK, Node
from prims.ir.program import Program, bodies, map_bodies
from prims.ir.types import ArrayType, replaced
from prims.passes.regions import Read, TiledRegion, kept_axes
from prims.primitives import build, shape
from prims.primitives.accumulation import accumulator


def one_tile(rows: TiledRegion, nodes: Sequence[Node], given: dict[Read, Node], count: int) -> dict[Node, Any]:
    """`nodes` on `count` rows, from what they read outside the tile. Shares of sums have their accumulator's dtype."""
    computed: dict[Node, Any] = {}
    for node in nodes:
        inputs = [
            _repeated(read, computed[source.node] if same else given[source], count)
            for read, (source, same) in zip(rows.reads[node], rows.sources(node))
        ]
        if rows.reducer.get(node) != "sum":
            computed[node] = _equation(rows, node, inputs, count)
        elif node.op is PICK:
            computed[node] = _widened(_equation(rows, node, inputs, count))
        else:
            computed[node] = _equation(rows, node, list(map(_widened, inputs)), count)
    return computed


def _widened(x: Node) -> Node:
    return build.convert(x, accumulator(x.dtype))


def _repeated(read: Read, core: Node, count: int) -> Node:
    """What is read, given the tile's value of what is behind its broadcasts."""
    node, axis = read
    if node.op is not shape.broadcast:
        return core
    kept = kept_axes(node)
    inner = _repeated(Read(node.inputs[0], kept.index(axis) if axis in kept else None), core, count)
    return resized(node, [inner], {} if axis is None else {axis: count})[0]


def _equation(rows: TiledRegion, node: Node, inputs: list[Any], count: int) -> Any:
    """The result, or all of them if the operator has several."""
    if node.op is PICK:
        return inputs[0][node.params["index"]]
    if node in rows.inner:
        smaller = {body: _body(body, *inner, count) for body, inner in zip(bodies(node.params), rows.inner[node])}
        return node.op.bind(inputs, map_bodies(node.params, smaller.__getitem__))
    results = resized(node, inputs, {rows.axis[node]: count} if node in rows.axis else {})
    return results if node.op.multiple else results[0]


def _body(body: Program, rows: TiledRegion, outputs: list[Read], count: int) -> Program:
    def run(*inputs: Node) -> list[Node]:
        computed: dict[Node, Any] = dict(zip(body.inputs, inputs))
        value = lambda read: _repeated(read, computed[read.behind_broadcast().node], count)
        for node in (node for node in body.nodes if node.op is not shape.broadcast):
            reads = rows.reads.get(node) or [Read(x, None) for x in node.inputs]
            computed[node] = _equation(rows, node, list(map(value, reads)), count)
        return list(map(value, outputs))

    cut = lambda x: ArrayType(replaced(x.shape, rows.axis[x], count), x.dtype) if x in rows.axis else x.type
    return Program.build(list(map(cut, body.inputs)), run)
