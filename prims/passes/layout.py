"""Layout for the CPU, where only a product of two matrices whose left one has the summed axis last is fast.

A weight gradient sums over the rows, so in the usual layout it takes twice as long as the forward product. Stored
with the features first and the rows last, all three products of a layer are fast.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jax import lax

from prims.ir.graph import Node
from prims.ir.operators import Primitive
from prims.ir.program import Program
from prims.passes.loops import Loop, hoisted
from prims.passes.products import halve_symmetric_products, merge_products
from prims.passes.rows import find_rows
from prims.passes.short_sums import write_out_short_sums
from prims.passes.simplify import simplify
from prims.primitives import build
from prims.primitives.contraction import dot, dot_sizes, make_spec, split_spec
from prims.primitives.control import scan
from prims.target import Target

# A product with a shorter side, or fewer multiplications, does not get the fast kernel anyway.
_LEAST_SIDE, _LEAST_PRODUCT = 16, 2**14
_FEW_ROWS = 1.5
_LEAST_STEPS = 4

# Keeps XLA from folding a transpose back into the product that reads it.
stored = Primitive("stored", lambda x: x, pointwise=True, kernel=lambda x: x, lower=lax.optimization_barrier)


def lay_out(program: Program, target: Target) -> Program:
    if region := _region_to_turn(program):
        program = simplify(program.rewrite(lambda node, inputs: _turn_within(region, node, inputs)))
    # Joining operands could cut across a sharded axis.
    program = halve_symmetric_products(merge_products(program)) if target.devices == 1 else program

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        return _as_matrices(node, inputs, target) or _transposed_ahead(node, inputs) or node.rebuild(inputs)

    return write_out_short_sums(program.rewrite(visit))


class _Groups(NamedTuple):
    """The names of a product's axes, by their role."""

    batch: str
    rows: str
    summed: str
    columns: str


def _groups(node: Node, *, thin_too: bool = False) -> _Groups | None:
    """The groups of a product that is large enough to be worth laying out. A thin one has a few rows or columns."""
    if node.op is not dot:
        return None
    left, right, result = split_spec(node.params["spec"])
    sizes = dot_sizes(node.params["spec"], *[x.shape for x in node.inputs])
    groups = _Groups(
        "".join(name for name in result if name in left and name in right),
        "".join(name for name in result if name not in right),
        "".join(name for name in left if name not in result),
        "".join(name for name in result if name not in left),
    )
    sides = [math.prod(sizes[name] for name in group) for group in groups[1:]]
    long = [sides[1], max(sides[::2])] if thin_too and not groups.batch else sides
    return groups if all(groups[1:]) and min(long) >= _LEAST_SIDE and math.prod(sides) >= _LEAST_PRODUCT else None


def _region_to_turn(program: Program) -> set[Node]:
    """The matrices that map over the rows of weight gradients, if all large values there can be computed turned."""
    region: set[Node] = set()
    seen: set[Node] = set()
    gradients = [node for node in program.nodes if _groups(node) and node.params["spec"] in ("ab,ac->bc", "ab,ac->cb")]
    # Turning transposes the weights. With few rows, it is cheaper to transpose those for the gradient alone.
    if sum(node.size for node in gradients) > _FEW_ROWS * sum(x.size for node in gradients for x in node.inputs):
        return region
    for node in gradients:
        for x in node.inputs:
            if x not in seen:
                found = find_rows(program, x, 0).axis
                seen.update(found)
                matrices = {y for y, axis in found.items() if (y.ndim, axis) == (2, 0)}
                turnable = {y for y in matrices if y.op.pointwise or y.op is dot}
                if all(y in turnable or y.size * _LEAST_SIDE <= x.size for y in found):
                    region |= turnable
    return region


def _turn_within(region: set[Node], node: Node, inputs: list[Node]) -> Sequence[Node]:
    """Compute the transpose, and turn it back. Between two such equations, the transposes cancel."""
    if node not in region:
        return node.rebuild(inputs)
    if node.op is dot:
        left, right, result = split_spec(node.params["spec"])
        return [build.transpose(dot(*inputs, spec=make_spec(left, right, result[::-1])), (1, 0))]
    return [build.transpose(node.op(*[build.transpose(x, (1, 0)) for x in inputs], **node.params), (1, 0))]


def _as_matrices(node: Node, inputs: list[Node], target: Target) -> list[Node] | None:
    """The product in the fast form. Left to itself, XLA would take the slow one, or transpose the larger operand."""
    # Merging axes could merge one that is sharded.
    if (groups := _groups(node, thin_too=True)) is None or (target.devices > 1 and max(map(len, groups)) > 1):
        return None
    (batch, rows, summed, columns), (x, y) = groups, inputs
    left, right, result = split_spec(node.params["spec"])
    sizes = dot_sizes(node.params["spec"], x.shape, y.shape)
    # Of a thin product, it is the small operand that is transposed.
    if y.size < x.size if _groups(node) is None else result == batch + columns + rows:
        x, y, left, right, rows, columns = y, x, right, left, columns, rows

    def matrix(operand: Node, names: str, order: list[str]) -> Node:
        moved = build.transpose(operand, [names.index(name) for name in "".join(order)])
        flat = build.reshape(moved, [math.prod(sizes[name] for name in group) for group in order])
        return flat if moved is operand else stored(flat)

    lead = [batch] if batch else []
    first = [*lead, rows, summed]
    second = [*lead, columns, summed] if right == batch + columns + summed else [*lead, summed, columns]
    product = dot(
        matrix(x, left, first), matrix(y, right, second), spec=make_spec(first, second, [*lead, rows, columns])
    )
    produced = batch + rows + columns
    unfolded = build.reshape(product, [sizes[name] for name in produced])
    return [build.transpose(unfolded, [produced.index(name) for name in result])]


def _transposed_ahead(node: Node, inputs: list[Node]) -> list[Node] | None:
    """A scan whose weights are transposed before the first step. The library would do it in every one."""
    if node.op is not scan or node.params["length"] < _LEAST_STEPS:
        return None
    loop = Loop.of(node)
    (consts, carry, xs), weights = loop.split(inputs), set(loop.body.inputs[: len(loop.consts)])

    def visit(step: Node, operands: list[Node]) -> Sequence[Node]:
        if _groups(step) and step.params["spec"] == "ab,cb->ac" and step.inputs[1] in weights:
            return [dot(operands[0], stored(build.transpose(operands[1], (1, 0))), spec="ab,bc->ac")]
        return step.rebuild(operands)

    return hoisted(Loop(loop.steps, consts, carry, xs, loop.body.rewrite(visit))).bind()
