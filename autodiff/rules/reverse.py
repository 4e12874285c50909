"""Reverse mode, one order at a time, on programs without requests."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from autodiff.rules.kinds import (
    Cotangent,
    Cotangents,
    Tangents,
    passes_derivatives,
    required_rule,
    rule_of,
    selected,
    unmasked,
)
from prims import build
from prims.ir.graph import PICK, Node, placeholder, substitute, topological
from prims.ir.program import Program
from prims.primitives import elementwise


def _total(parts: Sequence[Cotangent]) -> Cotangent | None:
    if len(parts) <= 1:
        return parts[0] if parts else None
    by_mask: dict[Node | None, list[Node]] = defaultdict(list)
    for value, mask in parts:
        by_mask[mask].append(value)
    sums = [Cotangent(reduce(elementwise.add, values), mask) for mask, values in by_mask.items()]
    if len(sums) == 1:
        return sums[0]
    masks = [mask for mask in by_mask if mask is not None]
    union = reduce(elementwise.or_, masks) if len(masks) == len(sums) else None
    return Cotangent(reduce(elementwise.add, [part.selected() for part in sums]), union)


def active_nodes(order: Sequence[Node], sources: Sequence[Node]) -> set[Node]:
    """The sources, and the nodes of `order` that a derivative reaches from them."""
    active = set(sources)
    reached: dict[Node, Sequence[bool]] = {}
    for node in order:
        if active.isdisjoint(node.inputs) or not passes_derivatives(node):
            continue
        if node.op.multiple and (rule := rule_of(node.op)):
            reached[node] = rule.reaches(node, [operand in active for operand in node.inputs])
        if node.inputs[0] not in reached or reached[node.inputs[0]][node.params["index"]]:
            active.add(node)
    return active


def moving_outputs(program: Program, moving: Sequence[bool]) -> list[bool]:
    """Which outputs a derivative reaches from the `moving` inputs."""
    active = active_nodes(program.nodes, [x for x, flag in zip(program.inputs, moving) if flag])
    return [y in active for y in program.outputs]


def pull_back_masked(outputs: Tangents, cotangents: Cotangents, inputs: Sequence[Node]) -> Cotangents:
    """The cotangents of the placeholders `inputs`."""
    lowest = min((node.level for node in inputs), default=0)
    order = topological([y for y in outputs if y is not None], set(inputs), lambda node: node.level >= lowest)
    active = active_nodes(order, inputs)
    arrived: dict[tuple[Node, int], list[Cotangent]] = defaultdict(list)

    def send(node: Node | None, cotangent: Cotangent | None) -> None:
        if node is not None and cotangent is not None and node in active:
            arrived[(node.inputs[0], node.params["index"]) if node.op is PICK else (node, 0)].append(cotangent)

    for output, cotangent in zip(outputs, cotangents, strict=True):
        send(output, cotangent)
    for node in reversed(order):
        totals = [_total(arrived.pop((node, index), ())) for index in range(len(node.types))]
        if any(totals):
            wanted = [operand in active for operand in node.inputs]
            for operand, cotangent in zip(
                node.inputs, required_rule(node.op).cotangents(node, totals, wanted), strict=True
            ):
                send(operand, cotangent)
    return [_total(arrived[node, 0]) for node in inputs]


def pull_back(
    program: Program, arguments: Sequence[Node], cotangents: Tangents, wanted: Sequence[bool]
) -> tuple[list[Node], Tangents]:
    """The program's outputs, and the cotangents of its `wanted` inputs, built in the graph of `arguments`."""
    # Fresh inputs keep two arguments apart that are one node, or that depend on each other.
    inputs = [placeholder(type_) for type_ in program.input_types]
    slots = [cotangent and placeholder(cotangent.type) for cotangent in cotangents]
    outputs = program.inline(*inputs)
    found = iter(selected(pull_back_masked(outputs, unmasked(slots), [x for x, flag in zip(inputs, wanted) if flag])))
    pulled = [next(found) if flag else None for flag in wanted]
    actual = {slot: node for slot, node in zip([*inputs, *slots], [*arguments, *cotangents]) if slot and node}
    results = iter(substitute([*outputs, *[x for x in pulled if x is not None]], actual))
    return [next(results) for _ in outputs], [x and next(results) for x in pulled]


def vjp_program(program: Program, given: Sequence[bool], wanted: Sequence[bool]) -> Program:
    """(inputs, cotangents of the `given` outputs) -> (outputs, cotangents of the `wanted` inputs)."""

    def derive(*inputs: Node) -> list[Node]:
        arguments, rest = inputs[: len(wanted)], iter(inputs[len(wanted) :])
        outputs = program.inline(*arguments)
        sources = [x for x, flag in zip(arguments, wanted) if flag]
        pulled = selected(
            pull_back_masked(outputs, unmasked([next(rest) if flag else None for flag in given]), sources)
        )
        return outputs + [build.or_zeros(found, x.type) for found, x in zip(pulled, sources)]

    return Program.build([*program.input_types, *[y.type for y, flag in zip(program.outputs, given) if flag]], derive)
