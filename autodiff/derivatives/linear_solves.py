"""The derivative of a linear solve that is given as programs: another solve with the same operator, or its transpose.

The operands are the right-hand sides, then all that the programs read. So are the inputs of each program.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from autodiff.derivatives import masks
from autodiff.derivatives.cotangents import (
    Cotangent,
    Cotangents,
    pack_cotangents,
    selected,
    unmasked,
    unpack_cotangents,
)
from autodiff.derivatives.custom import custom_call, transposed
from autodiff.derivatives.forward import push_forward
from autodiff.derivatives.implicit import Implicit
from autodiff.derivatives.linearity import WAITING, LinearMap
from autodiff.derivatives.reverse import active_outputs, pull_back_body
from autodiff.derivatives.rule import Tangents
from prims.ir.graph import Node, Params
from prims.ir.program import Program
from prims.primitives import build, elementwise
from prims.primitives.control import split

linear_solve = custom_call("linear_solve")


def as_linear_map(product: Program) -> LinearMap:
    vector, rest = split(product.inputs, len(product.outputs))
    return LinearMap(Program([*rest, *vector], product.outputs), len(vector))


def transposed_product(product: Program) -> Program:
    def pull(*inputs: Node) -> list[Node]:
        vector, rest = split(inputs, len(product.outputs))
        apply = lambda slots: product.inline(*slots, *rest)
        pulled = selected(transposed(apply, vector, unmasked(vector), [True] * len(vector)))
        return [build.or_zeros(g, x.type) for g, x in zip(pulled, vector)]

    return Program.build(product.input_types, pull)


@dataclass(frozen=True)
class LinearSolve(Implicit):
    """The param `body` inverts `product`, and `transposed` its transpose."""

    name: str
    symmetric: bool = False

    def __str__(self) -> str:
        return self.name

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        count = len(node.params["product"].outputs)
        moves = any(active[:count]) or any(active_outputs(node.params["product"], active))
        return [moves and at < count for at in range(len(node.types))]

    def is_linear_in(self, node: Node, operands: Sequence[bool]) -> bool | None:
        count = len(node.params["product"].outputs)
        return not any(active_outputs(node.params["product"], [*[False] * count, *operands[count:]]))

    def transposed_params(self, node: Node) -> Params:
        params = node.params
        if "transposed" not in params:
            raise TypeError(
                f"{self.name}: reverse mode needs a transpose_solve. Give one, or symmetric=True, or use forward mode "
                "(ad.jvp, ad.jacfwd)"
            )
        product = params["product"] if self.symmetric else transposed_product(params["product"])
        return {**params, "body": params["transposed"], "transposed": params["body"], "product": product}

    def for_derivatives(self, operands: Sequence[Node]) -> Sequence[Node]:
        """The operands after the right-hand sides, as the solve for a derivative takes them."""
        return operands

    def _solve(self, node: Node, sides: Tangents, params: Params) -> Sequence[Node]:
        filled = map(build.or_zeros, sides, node.types)
        return node.op.bind([*filled, *self.for_derivatives(node.inputs[len(sides) :])], params)[: len(sides)]

    def _product(self, node: Node) -> tuple[Program, int, list[Node]]:
        """The product, the number of its outputs, and its arguments at the solution."""
        product, count = node.params["product"], len(node.params["product"].outputs)
        if (fault := as_linear_map(product).fault) and not any(part.op in WAITING for part in product.walk()):
            raise TypeError(
                f"{self.name}: the operator must be linear in the vectors that it is given, but it {fault}. For a "
                "nonlinear equation, use ad.fixed_point or ad.custom_root"
            )
        return product, count, [*node.results[:count], *node.inputs[count:]]

    def residual_change(self, node: Node, of_results: Tangents, of_operands: Tangents) -> Tangents:
        product, count, point = self._product(node)
        _, moved = push_forward(product, point, [*of_results[:count], *of_operands[count:]])
        return [build.add_all([change, db and elementwise.neg(db)]) for change, db in zip(moved, of_operands)]

    def solve(self, node: Node, sides: Tangents) -> Tangents:
        return self._solve(node, sides, node.params)

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        product, count, point = self._product(node)
        given = cotangents[:count]
        if not any(given):
            return [None] * len(wanted)
        solved = self._solve(node, selected(given), self.transposed_params(node))
        # The whole system is discarded, or none of it.
        kept = [masks.lasting(g.mask) for g in given if g]
        of_sides = [Cotangent(y, masks.union([m and masks.projected(m, {}, y.shape) for m in kept])) for y in solved]
        negated = [Cotangent(elementwise.neg(value), mask) for value, mask in of_sides]
        backward, pulled = pull_back_body(product, negated, [*[False] * count, *wanted[count:]])
        return [*of_sides, *unpack_cotangents(backward.inline(*point, *pack_cotangents(negated)), pulled)[count:]]
