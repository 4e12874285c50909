"""`matmul` with its gradients: one contraction under three names, so that a program shows where each came from."""

from functools import partial

from autodiff.derivatives.kinds import Bilinear
from autodiff.derivatives.rule import register_rule
from prims.ir.graph import Node, Op
from prims.ir.operators import Composite
from prims.primitives.contraction import batch_product, dot, dot_axes, dot_type, make_spec, split_spec


def _declare(name: str) -> Composite:
    op: Composite = Composite(
        name,
        dot_type,
        dot_axes,
        lambda inputs, batched, _, *, spec: batch_product(op, inputs, batched, spec),
        decompose=dot,
    )
    return op


matmul, matmul_grad, matmul_double_grad = map(_declare, ("matmul", "matmul_grad", "matmul_double_grad"))
PRODUCTS = (matmul, matmul_grad, matmul_double_grad, dot)


def _left_cotangent(op: Op, node: Node, cotangent: Node) -> Node:
    left, right, result = split_spec(node.params["spec"])
    return op(cotangent, node.inputs[1], spec=make_spec(result, right, left))


def _right_cotangent(op: Op, node: Node, cotangent: Node) -> Node:
    left, right, result = split_spec(node.params["spec"])
    return op(node.inputs[0], cotangent, spec=make_spec(left, result, right))


for _op, _transposed in zip(PRODUCTS, (matmul_grad, matmul_double_grad, matmul_grad, dot)):
    register_rule(_op, Bilinear((partial(_left_cotangent, _transposed), partial(_right_cotangent, _transposed))))
