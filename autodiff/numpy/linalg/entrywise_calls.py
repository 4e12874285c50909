"""A user's function with a rule of its own, which was traced at one shape, as an operator on arrays of any shape."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from autodiff.derivatives.custom import Custom
from autodiff.derivatives.forward import push_forward
from autodiff.derivatives.rule import rule_of
from autodiff.numpy.declare import Pointwise, pointwise
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import PICK, Node
from prims.ir.program import Program, alone
from prims.primitives import build
from prims.primitives.batching import batch_all
from prims.primitives.uniform import uniform_value


@dataclass(frozen=True)
class _Call:
    """The planner takes it for no body of an equation."""

    program: Program

    def __str__(self) -> str:
        return "<call>"


@lru_cache(maxsize=64)
def _slope(call: _Call) -> _Call:
    def derive(x: Node) -> list[Node]:
        return [build.or_zeros(push_forward(call.program, [x], [build.full(x.type, 1)])[1][0], x.type)]

    return _Call(Program.build(call.program.input_types, derive))


def _value(x: Tensor, *, call: _Call) -> Any:
    (like,) = call.program.inputs
    count = -(-x.size // like.size)
    # Filled up with the last entry, so that the function meets no value outside its domain.
    flat = build.reshape(x._node, (x.size,))
    filling = build.broadcast_to(build.slice_axis(flat, 0, x.size - 1, x.size), (count * like.size - x.size,))
    chunks = build.reshape(build.concatenate([flat, filling], 0), (count, *like.shape))
    (y,) = batch_all(call.program, [(chunks, True)], count)
    return build.reshape(build.slice_axis(build.reshape(y, (y.size,)), 0, 0, x.size), x.shape)


entrywise_call: Any = pointwise(
    "entrywise_call", _value, Pointwise(lambda x, call: entrywise_call(x._node, call=_slope(call)), family=True)
)


def as_entrywise(node: Node) -> Program | None:
    """The equation as one pointwise operator, if it has a user's rule and does the same to each entry of one array."""
    rule = rule_of(node.op)
    if not isinstance(rule, Custom) or len(node.inputs) != 1 or node.dtype.kind != "f":
        return None
    parts = (x for x in node.params["body"].walk() if not (x.op.pointwise or x.op is PICK or "rule" in x.params))
    if any(x.size > 1 and uniform_value(x) is None for x in parts):
        return None
    if not node.params["rule"].has_forward_mode or node.params["rule"].restates or not rule.acts_on_one_number(node):
        return None
    return Program.build(node.types, lambda x: [entrywise_call(x, call=_Call(alone(node)))])
