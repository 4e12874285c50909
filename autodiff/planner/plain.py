"""Plain expansion: carry out each request as it was written, innermost first. The planner is tested against this."""

from collections.abc import Callable, Sequence

from autodiff.derivatives import requests
from autodiff.derivatives.forward import jvp_program, push_forward
from autodiff.derivatives.reverse import vjp_program
from autodiff.planner import limits
from autodiff.planner.request_analysis import with_known_zeros
from prims.ir.graph import Node, Params
from prims.ir.program import Program, bodies, map_bodies
from prims.ir.types import ArrayType
from prims.primitives import build, elementwise
from prims.primitives.batching import batch_inline

Planner = Callable[[Program], Program]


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
        arguments = [(x, at < params["mapped"]) for at, x in enumerate(inputs)]
        return [
            build.with_batch(y, flag, params["size"])
            for y, flag in batch_inline(params["body"], arguments, params["size"])
        ]
    if node.op not in requests.DERIVATIVES:
        return node.rebuild(inputs) if params is node.params else node.op.bind(inputs, params)
    body: Program = params["body"]
    wrt, of = params["wrt"], params["of"]
    arguments_, extra = requests.split_operands(node, inputs)
    if node.op is requests.derivative:
        values, tangents = push_forward(
            body, arguments_, [dict(zip(wrt, extra)).get(at) for at in range(len(arguments_))]
        )
        return values + [build.or_zeros(tangents[at], values[at].type) for at in of]
    if node.op is requests.gradient:
        return vjp_program(body, _flags(of, body.outputs), _flags(wrt, body.inputs)).inline(*inputs)
    blocks = (_columns if params["mode"] == requests.FORWARD else _rows)(body, arguments_, wrt, of)
    types = node.types[len(body.outputs) :]
    listed = [blocks[y, x] for y in of for x in wrt]
    return body.inline(*inputs) + [build.convert(build.reshape(b, t.shape), t.dtype) for b, t in zip(listed, types)]


def _flags(positions: Sequence[int], among: Sequence[Node]) -> list[bool]:
    chosen = set(positions)
    return [at in chosen for at in range(len(among))]


def basis(type_: ArrayType) -> Node:
    """The unit arrays of a type, along a new first axis."""
    square = (type_.size, type_.size)
    identity = elementwise.eq(build.positions(square, 0), build.positions(square, 1))
    return build.reshape(build.convert(identity, type_.dtype), (type_.size, *type_.shape))


def _along_basis(linear: Program, arguments: Sequence[Node], skip: int) -> list[Node]:
    """Apply a program to each unit array as its last input, and give the outputs after the first `skip`."""
    type_ = linear.input_types[-1]
    results = batch_inline(linear, [*[(x, False) for x in arguments], (basis(type_), True)], type_.size)
    return [build.with_batch(y, flag, type_.size) for y, flag in results[skip:]]


def _columns(
    body: Program, arguments: Sequence[Node], wrt: Sequence[int], of: Sequence[int]
) -> dict[tuple[int, int], Node]:
    blocks: dict[tuple[int, int], Node] = {}
    for x in wrt:
        linear, present = jvp_program(body, _flags([x], body.inputs), force=_flags(of, body.outputs))
        outputs = [at for at, flag in enumerate(present) if flag]
        for y, block in zip(outputs, _along_basis(linear, arguments, len(body.outputs))):
            blocks[y, x] = build.move_axis(block, 0, block.ndim - 1)
    return blocks


def _rows(
    body: Program, arguments: Sequence[Node], wrt: Sequence[int], of: Sequence[int]
) -> dict[tuple[int, int], Node]:
    blocks: dict[tuple[int, int], Node] = {}
    for y in of:
        linear = vjp_program(body, _flags([y], body.outputs), _flags(wrt, body.inputs))
        blocks |= {(y, x): block for x, block in zip(wrt, _along_basis(linear, arguments, len(body.outputs)))}
    return blocks
