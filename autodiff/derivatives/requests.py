"""What transforms record: closed equations whose `body` takes the first operands. The planner carries them out.

`wrt` are positions among the body's inputs and `of` among its outputs. A request's results are the body's outputs,
followed by the derivatives. `mode` is how it was written: only a pinned mode binds the planner.
"""

from collections.abc import Sequence
from typing import Any

from prims.ir.graph import Node, Op
from prims.ir.operators import composite
from prims.ir.program import Program
from prims.ir.types import ArrayType, require
from prims.primitives import build
from prims.primitives.batching import batched_type

Positions = tuple[int, ...]
FORWARD, REVERSE, PINNED_REVERSE = "forward", "reverse", "pinned_reverse"


def _check(types: Sequence[ArrayType], body: Program, extra: Sequence[ArrayType]) -> None:
    require(tuple(types) == (*body.input_types, *extra), "the operands do not fit the body")


def _derivative_types(*types: ArrayType, body: Program, wrt: Positions, of: Positions) -> list[ArrayType]:
    _check(types, body, [types[at] for at in wrt])
    return [*body.output_types, *[body.output_types[at] for at in of]]


def _gradient_types(*types: ArrayType, body: Program, wrt: Positions, of: Positions, **_: Any) -> list[ArrayType]:
    _check(types, body, [body.outputs[at].type for at in of])
    return [*body.output_types, *[types[at] for at in wrt]]


def _jacobian_types(*types: ArrayType, body: Program, wrt: Positions, of: Positions, mode: str) -> list[ArrayType]:
    _check(types, body, [])
    pairs = [(body.outputs[y], types[x]) for y in of for x in wrt]
    return [*body.output_types, *[ArrayType(y.shape + x.shape, (y if mode == FORWARD else x).dtype) for y, x in pairs]]


def _vmap_types(*types: ArrayType, body: Program, mapped: int, size: int) -> list[ArrayType]:
    expected = [batched_type(type_, size) if at < mapped else type_ for at, type_ in enumerate(body.input_types)]
    require(list(types) == expected, "the operands do not fit the body")
    return [batched_type(type_, size) for type_ in body.output_types]


# Further operands: a tangent for each of `wrt`. Derivatives: a tangent for each of `of`.
derivative = Op("derivative", _derivative_types, multiple=True)
# Further operands: a cotangent for each of `of`. Derivatives: a cotangent for each of `wrt`.
gradient = Op("gradient", _gradient_types, multiple=True)
# Derivatives: a block for each of `of` and, within that, each of `wrt`.
jacobian = Op("jacobian", _jacobian_types, multiple=True)
# The first `mapped` operands, and all results, have one more axis than in the body, in front.
vmap = Op("vmap", _vmap_types, multiple=True)

# A node of its own for the same value, which `gradients` can be asked about.
identity = composite("copy", lambda x: x, pointwise=True)
# The identity, on an argument that was seen to hold an infinity.
unbounded = composite("unbounded", lambda x: x, pointwise=True)

DERIVATIVES = (derivative, gradient, jacobian)


def jacobian_results(node: Node, values: list[Node], blocks: Sequence[Node]) -> list[Node]:
    types = node.types[len(values) :]
    return values + [build.convert(build.reshape(block, t.shape), t.dtype) for block, t in zip(blocks, types)]


def split_operands(node: Node, operands: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The body's arguments, and the tangents or cotangents."""
    count = len(node.params["body"].inputs)
    return list(operands[:count]), list(operands[count:])
