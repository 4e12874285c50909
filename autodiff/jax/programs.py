"""What JAX's transforms make of a traced program: the same program inside one more request. Nothing is planned here."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from autodiff.derivatives import requests
from prims.ir.axes import MIXED, follow_axis
from prims.ir.graph import PICK, Node, Op, interning, placeholder
from prims.ir.program import Program
from prims.ir.types import ArrayType
from prims.primitives import build
from prims.primitives.batching import batched_type
from prims.primitives.control import cond, scan, while_
from prims.primitives.shape import broadcast, reshape

Flags = Sequence[bool]


def traced(types: Sequence[ArrayType], function: Callable[[list[Node]], Sequence[Node]]) -> Program:
    inputs = list(map(placeholder, types))
    with interning(False):
        return Program(inputs, function(inputs))


def without_detours(program: Program) -> Program:
    """JAX adds axes of size 1 before it broadcasts, more of them under `vmap`. Equal work must be spelled alike."""

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node.op is not reshape:
            return node.rebuild(inputs)
        (x,) = inputs
        while x.op in (reshape, broadcast) and x.inputs[0].size == x.size:
            (x,) = x.inputs
        return [build.reshape(x, node.shape)]

    return traced(program.input_types, lambda inputs: program.fold(inputs, visit))


def _flagged_first(items: Sequence[Any], flags: Flags) -> list[Any]:
    return [*compress(items, flags), *[x for x, flag in zip(items, flags) if not flag]]


def requested(op: Op, program: Program, wrt: Flags, of: Flags, **params: Any) -> Program:
    """(inputs, then the request's tangents or cotangents) -> (outputs, then the derivatives)."""
    body, count = Program(_flagged_first(program.inputs, wrt), program.outputs), len(wrt)
    params |= {"body": body, "wrt": tuple(range(sum(wrt))), "of": tuple(compress(range(len(of)), of))}
    linear = {requests.derivative: compress(program.inputs, wrt), requests.gradient: compress(program.outputs, of)}
    types = [x.type for x in (*program.inputs, *linear.get(op, ()))]
    return traced(types, lambda inputs: op.bind([*_flagged_first(inputs[:count], wrt), *inputs[count:]], params))


def derivatives_only(request: Program, of: Flags) -> Program:
    return Program(request.inputs, request.outputs[len(of) :])


def mapped(program: Program, batched: Flags, size: int, varying: Flags) -> Program:
    """The program along a first axis of the `batched` inputs. Only the `varying` outputs have that axis."""
    params = {"body": Program(_flagged_first(program.inputs, batched), program.outputs), "mapped": sum(batched)}

    def on_rows(inputs: list[Node]) -> list[Node]:
        results = requests.vmap.bind(_flagged_first(inputs, batched), {**params, "size": size})
        return [y if flag else build.take_one(y, 0, 0) for y, flag in zip(results, varying)]

    return traced([batched_type(x.type, size) if flag else x.type for x, flag in zip(program.inputs, batched)], on_rows)


def without_inputs(program: Program, dropped: Flags) -> Program:
    """The program with zeros for some of its inputs."""

    def filled(inputs: list[Node]) -> list[Node]:
        given = iter(inputs)
        return program.inline(
            *[build.zeros(x.type) if flag else next(given) for x, flag in zip(program.inputs, dropped)]
        )

    return traced([x.type for x, flag in zip(program.inputs, dropped) if not flag], filled)


def transposed(program: Program, linear: Flags, given: Flags) -> Program:
    """(the other inputs, cotangents of the `given` outputs) -> cotangents of the `linear` inputs."""
    function, wrt, of = program, linear, given
    if request := _lone_jvp(program, linear):
        # Reversing the function itself asks no rule for a forward mode.
        body, count = request.params["body"], len(request.params["body"].outputs)
        sources = request.inputs[: len(request.params["wrt"])]
        outputs = [body.outputs[request.params["of"][y.params["index"] - count]] for y in program.outputs]
        inner = dict(zip(request.inputs, body.inputs))
        function = Program([inner[x] for x, flag in zip(program.inputs, linear) if not flag], outputs)
        wrt = [x in sources for x, flag in zip(program.inputs, linear) if not flag]
    backward = derivatives_only(requested(requests.gradient, function, wrt, of, mode=requests.PINNED_REVERSE), of)
    # A transpose is the same at any value of the linear inputs.
    return backward if request else without_inputs(backward, [*linear, *[False] * sum(given)])


def _lone_jvp(program: Program, linear: Flags) -> Node | None:
    """The request, if the program is `derivatives_only` of a jvp whose tangents are the `linear` inputs."""
    if not program.nodes:
        return None
    request, *picks = program.nodes
    if request.op is not requests.derivative or any(y.op is not PICK for y in program.outputs):
        return None
    body = request.params["body"]
    primals, tangents = requests.split_operands(request, request.inputs)
    fits = tangents == list(compress(program.inputs, linear)) and len(request.inputs) == len(program.inputs)
    distinct = set(request.inputs) == set(program.inputs)
    in_order = primals[: len(tangents)] == [x for x in program.inputs if x in primals[: len(tangents)]]
    only = all(y.inputs == (request,) and y.params["index"] >= len(body.outputs) for y in picks)
    return request if fits and distinct and in_order and only else None


def reached(program: Program, flags: Flags) -> list[bool]:
    """Which outputs depend on the flagged inputs."""
    return program.fold(flags, _reached_by_equation)


def _reached_by_equation(node: Node, flags: list[bool]) -> Sequence[bool]:
    if not any(flags):
        return [False] * len(node.types)
    if node.op is requests.vmap:
        return reached(node.params["body"], flags)
    if node.op in requests.DERIVATIVES:
        count = len(node.params["body"].inputs)
        values = reached(node.params["body"], flags[:count])
        return [*values, *[True] * (len(node.types) - len(values))]
    if node.op in (scan, while_, cond):
        return [axis is not None for axis in follow_axis(node, [MIXED if flag else None for flag in flags])]
    return [True] * len(node.types)
