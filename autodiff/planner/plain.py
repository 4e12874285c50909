"""A program goes in, and comes out with each request carried out as written. The planner is tested against this.

in:  jvp(sin, (x,), (v,))
out: sin(x) and cos(x) * v
"""

from collections.abc import Sequence

from autodiff.derivatives import requests
from autodiff.derivatives.custom import as_written
from autodiff.derivatives.forward import jvp_program, push_forward
from autodiff.derivatives.reverse import vjp_program
from autodiff.planner import limits
from autodiff.planner.request_analysis import with_known_zeros
from prims.ir.graph import Node, Params
from prims.ir.program import Program, bodies, map_bodies
from prims.ir.types import ArrayType
from prims.primitives import build, elementwise
from prims.primitives.batching import batch_all

# The blocks of a Jacobian, by the positions of their output and their input.
Blocks = dict[tuple[int, int], Node]


def expand_plainly(program: Program) -> Program:
    done: dict[Program, Program] = {}

    def expanded(body: Program, orders_around: int) -> Program:
        sizes = [len(body.nodes)]

        def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
            around = orders_around + (node.op in requests.DERIVATIVES)
            params = map_bodies(node.params, lambda inner: expanded(with_known_zeros(node, inputs, inner), around))
            sizes.extend(len(inner.nodes) for inner in bodies(params))
            return carry_out(node, inputs, params)

        if body not in done:
            done[body] = body.rewrite(visit)
            limits.foresee_growth(sum(sizes), len(done[body].nodes), orders_around)
        return done[body]

    return expanded(program, 0)


def carry_out(node: Node, inputs: Sequence[Node], params: Params) -> Sequence[Node]:
    """The results of an equation whose bodies, in `params`, hold no more requests."""
    if node.op is requests.vmap:
        return batch_all(params["body"], [(x, at < params["mapped"]) for at, x in enumerate(inputs)], params["size"])
    if node.op not in requests.DERIVATIVES:
        return node.rebuild(inputs) if params is node.params else node.op.bind(inputs, params)
    with as_written(True):
        return _derivatives(node, inputs, params)


def _derivatives(node: Node, inputs: Sequence[Node], params: Params) -> Sequence[Node]:
    body: Program = params["body"]
    wrt, of = params["wrt"], params["of"]
    arguments, extra = requests.split_operands(node, inputs)
    if node.op is requests.derivative:
        values, tangents = push_forward(body, arguments, list(map(dict(zip(wrt, extra)).get, range(len(arguments)))))
        return values + [build.or_zeros(tangents[at], values[at].type) for at in of]
    if node.op is requests.gradient:
        return vjp_program(body, _flags(of, body.outputs), _flags(wrt, body.inputs)).inline(*inputs)
    blocks = (_columns if params["mode"] == requests.FORWARD else _rows)(body, arguments, wrt, of)
    return requests.jacobian_results(node, body.inline(*inputs), [blocks[y, x] for y in of for x in wrt])


def _flags(positions: Sequence[int], among: Sequence[Node]) -> list[bool]:
    chosen = set(positions)
    return [at in chosen for at in range(len(among))]


def _basis(type_: ArrayType) -> Node:
    """The unit arrays of a type, along a new first axis."""
    square = (type_.size, type_.size)
    identity = elementwise.eq(build.positions(square, 0), build.positions(square, 1))
    return build.reshape(build.convert(identity, type_.dtype), (type_.size, *type_.shape))


def _along_basis(linear: Program, arguments: Sequence[Node], skip: int) -> list[Node]:
    """Apply a program to each unit array as its last input, and give the outputs after the first `skip`."""
    type_ = linear.input_types[-1]
    return batch_all(linear, [*[(x, False) for x in arguments], (_basis(type_), True)], type_.size)[skip:]


def _columns(body: Program, arguments: Sequence[Node], wrt: Sequence[int], of: Sequence[int]) -> Blocks:
    blocks: Blocks = {}
    for x in wrt:
        linear, present = jvp_program(body, _flags([x], body.inputs), force=_flags(of, body.outputs))
        outputs = [at for at, flag in enumerate(present) if flag]
        for y, block in zip(outputs, _along_basis(linear, arguments, len(body.outputs))):
            blocks[y, x] = build.move_axis(block, 0, block.ndim - 1)
    return blocks


def _rows(body: Program, arguments: Sequence[Node], wrt: Sequence[int], of: Sequence[int]) -> Blocks:
    blocks: Blocks = {}
    for y in of:
        linear = vjp_program(body, _flags([y], body.outputs), _flags(wrt, body.inputs))
        blocks |= {(y, x): block for x, block in zip(wrt, _along_basis(linear, arguments, len(body.outputs)))}
    return blocks
