"""What XLA may not compute twice.

XLA computes a value again in each fusion that reads it, and the last bit can differ. That is rounding, until the value
meets one of its own entries: no `x` would equal `max(x)`, and `sqrt(x - min(x))` would be NaN.
"""

from typing import Any

from jax import lax

from prims.ir.graph import Node, consumers
from prims.ir.program import Program
from prims.ir.types import is_float

# Operators that hand on entries of an operand: by their position, and by values.
_MOVING = {"broadcast", "pick", "reshape", "rev", "slice", "stop_gradient", "transpose"}
_CHOOSING = {"gather", "reduce_many", "reduce_max", "reduce_max_exp", "reduce_min", "scatter_reduce"}
_COMPARING, _CANCELLING = {"eq", "le", "lt", "ne"}, {"div", "sub"}


def meeting_own_entries(program: Program) -> set[Node]:
    """The values that are compared with some of their own entries, or cancel against chosen ones."""
    # The values whose entries a node hands on, and whether it chooses among them.
    sources: dict[Node, dict[Node, bool]] = {}
    found: set[Node] = set()
    readers = consumers(program.nodes)
    for node in program.nodes:
        name = node.op.name
        if name in _MOVING or name in _CHOOSING:
            passed = [x for x in node.inputs[-1 if name == "scatter_reduce" else 0 :] if is_float(x.dtype)]
            sources[node] = {
                source: chosen or name in _CHOOSING
                for x in passed
                for source, chosen in sources.get(x, {x: False}).items()
            }
        elif name in _COMPARING or (name in _CANCELLING and {y.op.name for y in readers[node]} != {"exp"}):
            a, b = (sources.get(x, {x: False}) for x in node.inputs)
            if node.inputs[0] is not node.inputs[1]:
                found.update(x for x in a.keys() & b.keys() if name in _COMPARING or a[x] or b[x])
    return {x for x in found if x.inputs and not x.op.multiple and x.op.name != "dot" and is_float(x.dtype)}


def computed_once(x: Any) -> Any:
    """XLA repeats no division, and cannot tell that this one is by 1. jaxlib 0.10.2 would fuse through a barrier."""
    return lax.div(x, lax.select(x != x, lax.full_like(x, 2), lax.full_like(x, 1)))
