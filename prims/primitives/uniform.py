"""Recognising an array that one scalar fills."""

from typing import Any

import numpy as np

from prims.ir.graph import Node, behind
from prims.ir.types import has_tangent, is_complex
from prims.primitives.constants import constant
from prims.primitives.shape import broadcast, reshape


def repeated_core(node: Node) -> Node:
    """What is left of a node without its reshapes and broadcasts."""
    return behind(node, broadcast, reshape)


def uniform_value(node: Node) -> Any:
    """The scalar that plainly fills the node, or `None`."""
    node = behind(node, broadcast, reshape)
    return node.params["value"].array.flat[0] if node.op is constant and node.size == 1 else None


def is_zero(node: Node, *, negative: bool) -> bool:
    """Whether the node is plainly filled with the zero of that sign. An integer zero has both."""
    value = uniform_value(node)
    if value != 0 or not has_tangent(node.dtype):
        return bool(value == 0)
    return all(
        np.signbit(part) == negative for part in ((value.real, value.imag) if is_complex(node.dtype) else [value])
    )
