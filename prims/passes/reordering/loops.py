"""A loop that reads a bulky product goes in. It comes out reading the factors, so that its steps can be reordered.

in:  g = outer(a, b); loop(v -> g @ v)
out: loop(v -> outer(a, b) @ v)
"""

from collections.abc import Container

from prims.ir.graph import Node, topological
from prims.ir.program import Program
from prims.passes.loops import Loop
from prims.primitives import shape
from prims.primitives.constants import constant

_JOINING = (shape.concatenate, shape.reshape, shape.transpose, shape.broadcast)


def with_products_inside(loop: Loop, bulky: Container[Node]) -> Loop | None:
    """The loop that computes its bulky operands in each step, if it has any."""
    behind = {x: topological([x], enter=lambda y: y in bulky or y.op in _JOINING) for x in loop.consts}
    inside = {y: None for nodes in behind.values() if any(y in bulky for y in nodes) for y in nodes}
    if not inside:
        return None
    read = [*loop.consts, *[x for y in inside for x in y.inputs]]
    consts = [x for x in dict.fromkeys(read) if x not in inside and x.op is not constant]
    products = Program(consts, loop.consts)

    def step(*inputs: Node) -> list[Node]:
        return loop.body.inline(*products.inline(*inputs[: len(consts)]), *inputs[len(consts) :])

    return Loop.build(loop.steps, consts, loop.carry, loop.xs, step)
