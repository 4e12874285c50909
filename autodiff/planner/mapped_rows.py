"""A program goes in. Its Jacobians of independent rows in what the rows share come out, as maps of one row's.

in:  jacobian(lambda w: vmap(f, (None, 0))(w, xs))(w), or the same with `f` written for a batch
out: vmap(grad(f), (None, 0))(w, xs), which is one reverse pass for each row and not one over all rows for each
"""

from collections.abc import Sequence
from typing import Any

from autodiff.derivatives import joining, requests
from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.rule import INLINED, passes_derivatives, rule_of
from autodiff.planner.descending import in_every_body, replacing
from autodiff.planner.inlining import FEW_DIRECTIONS
from autodiff.planner.recursion import Steps, each, recurse
from autodiff.planner.request_analysis import RequestAnalysis
from prims.ir.axes import axis_map, resized
from prims.ir.graph import INPUT, PICK, Node, fold, placeholder
from prims.ir.operators import Composite
from prims.ir.program import Program
from prims.ir.types import ArrayType, is_float, without
from prims.primitives import build, shape


class _NoRows(Exception):
    """The output's rows meet, or come from the arguments themselves."""


def jacobians_by_row(program: Program) -> Program:
    """The same object if there is none."""
    return in_every_body(program, _is_candidate, lambda body: replacing(body, _by_row))


def _is_candidate(node: Node) -> bool:
    if node.op is not requests.jacobian or not all(is_float(type_.dtype) for type_ in node.types):
        return False
    outputs = [node.params["body"].outputs[at] for at in node.params["of"]]
    width = sum(node.inputs[at].size for at in node.params["wrt"])
    return width > FEW_DIRECTIONS and any(y.size > FEW_DIRECTIONS for y in outputs)


def _by_row(request: Node) -> list[Node] | None:
    if not _is_candidate(request) or requests.FORWARD in RequestAnalysis().pins(request):
        return None
    body, results, width = request.params["body"], list(request.results), len(request.params["wrt"])
    for number, at in enumerate(request.params["of"]):
        try:
            blocks = _blocks(request, body.outputs[at])
        except _NoRows:
            continue
        for place, block in enumerate(blocks, len(body.outputs) + number * width):
            results[place] = build.convert(build.reshape(block, results[place].shape), results[place].dtype)
    return None if tuple(results) == request.results else results


def _blocks(request: Node, y: Node) -> list[Node]:
    """For each argument, the derivatives of the entries of `y`, which are flattened along the first axis."""
    while y.op is shape.reshape or y.op is requests.identity:
        (y,) = y.inputs
    if y.op in joining.CONCATENATIONS and y.params["axis"] == 0:
        return [build.concatenate(parts, 0) for parts in zip(*[_blocks(request, part) for part in y.inputs])]
    body = request.params["body"]
    sources = [body.inputs[at] for at in request.params["wrt"]]
    if not y.ndim or not y.size:
        raise _NoRows
    rows = _OneRow(sources)
    row = recurse((rows.of, y, 0), {})
    others = [x for x in body.inputs if x not in sources]
    one = Program([*sources, *rows.mapped.values(), *others], [row])
    params = {"body": one, "wrt": tuple(range(len(sources))), "of": (0,), "mode": requests.REVERSE}

    def derivatives(*inputs: Node) -> Sequence[Node]:
        given = dict(zip([*rows.mapped.values(), *body.inputs], inputs))
        operands = [given[x] for x in one.inputs]
        if row.size == 1:
            return requests.gradient.bind([*operands, build.full(row.type, 1)], params)[1:]
        return requests.jacobian.bind(operands, params)[1:]

    data = Program(body.inputs, [build.move_axis(x, axis, 0) for x, axis in rows.mapped]).inline(*request.inputs)
    if not data:
        raise _NoRows
    each_row = Program.build([x.type for x in (*rows.mapped.values(), *body.inputs)], derivatives)
    blocks = requests.vmap.bind([*data, *request.inputs], {"body": each_row, "mapped": len(data), "size": y.shape[0]})
    return [build.reshape(block, (y.size, *x.shape)) for block, x in zip(blocks, sources)]


class _OneRow:
    """A node at one position along an axis, which stays with size 1. Rows that no derivative reaches are `mapped`."""

    def __init__(self, sources: Sequence[Node]) -> None:
        self.mapped: dict[tuple[Node, int], Node] = {}
        self._active: dict[Node, Any] = dict.fromkeys(sources, True)

    def _is_active(self, node: Node) -> bool:
        return fold([node], self._active, lambda x, operands: [any(operands) and passes_derivatives(x)] * len(x.types))[
            0
        ]

    def of(self, node: Node, axis: int) -> Steps[Node]:
        if not self._is_active(node):
            self.mapped[node, axis] = placeholder(ArrayType(without(node.shape, (axis,)), node.dtype))
            return build.new_axis(self.mapped[node, axis], axis)
        if node.op is PICK and node.inputs[0].op is requests.vmap and axis == 0:
            return build.new_axis((yield self._of_map, node.inputs[0])[node.params["index"]], 0)
        if node.op is INPUT or node.op is PICK:
            raise _NoRows
        rule = axis_map(node)
        if (
            rule is None
            and isinstance(node.op, Composite)
            and (rule_of(node.op) is INLINED or isinstance(rule_of(node.op), Linear))
        ):
            return (yield self.of, node.op.expand(node.inputs, node.params)[0], axis)  # type: ignore[no-any-return]
        if rule is None or axis >= len(rule.result) or (name := rule.result[axis]) is None or rule_of(node.op) is None:
            raise _NoRows
        inputs = []
        for x, names in zip(node.inputs, rule.operands):
            inputs.append((yield self.of, x, names.index(name)) if name in names else x)
        return resized(node, inputs, {axis: 1})[0]

    def _of_map(self, node: Node) -> Steps[list[Node]]:
        rows = yield from each((self.of, x, 0) for x in node.inputs[: node.params["mapped"]])
        return node.params["body"].inline(*[build.reshape(x, x.shape[1:]) for x in rows], *node.inputs[len(rows) :])  # type: ignore[no-any-return]
