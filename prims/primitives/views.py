"""Looking through the broadcasts, transposes and unit axes with which operands are lined up."""

from prims.ir.graph import Node
from prims.ir.types import without
from prims.primitives import shape

# For each axis of a node: the axis of some later value that it runs along, or `None` if its size is 1.
Axes = tuple[int | None, ...]


def own_axes(node: Node) -> Axes:
    return tuple(None if size == 1 else axis for axis, size in enumerate(node.shape))


def operand_axes(node: Node, axes: Axes) -> Axes | None:
    """Those of the node's operand, if the node only spreads it out or turns it."""
    if node.op is shape.broadcast:
        return tuple(axes[at] for at in without(tuple(range(node.ndim)), node.params["axes"]))
    if node.op is shape.transpose:
        return tuple(axes[node.params["order"].index(at)] for at in range(node.ndim))
    if node.op is shape.reshape and _long(node.inputs[0]) == _long(node):
        long = (axis for axis in axes if axis is not None)
        return tuple(None if size == 1 else next(long) for size in node.inputs[0].shape)
    return None


def source(node: Node, axes: Axes | None = None) -> tuple[Node, Axes]:
    """The node that this one only spreads out or turns."""
    axes = own_axes(node) if axes is None else axes
    while (inner := operand_axes(node, axes)) is not None:
        node, axes = node.inputs[0], inner
    return node, axes


def _long(node: Node) -> list[int]:
    return [size for size in node.shape if size != 1]
