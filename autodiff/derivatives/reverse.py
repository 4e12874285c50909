"""Reverse mode, one order at a time, on programs without requests."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce

from autodiff.derivatives import masks
from autodiff.derivatives.cotangents import Cotangent, Cotangents, pack_cotangents, selected, unpack_cotangents
from autodiff.derivatives.kinds import Bilinear, General, Inverse, Linear, Multilinear
from autodiff.derivatives.rule import INLINED, Rule, Tangents, passes_derivatives, required_rule, rule_of
from autodiff.derivatives.support import support, support_from
from prims.ir.graph import PICK, Node, next_level, placeholder, substitute, topological
from prims.ir.operators import decomposition
from prims.ir.program import Program
from prims.ir.types import BOOL, ArrayType
from prims.passes.loops import merge_equal_loops
from prims.primitives import build, elementwise
from prims.primitives.control import scan, uncompress


def _total(parts: Sequence[Cotangent]) -> Cotangent | None:
    if len(parts) <= 1:
        return parts[0] if parts else None
    by_mask: dict[Node | None, list[Node]] = defaultdict(list)
    for value, mask in parts:
        by_mask[mask].append(value)
    sums = [Cotangent(reduce(elementwise.add, values), mask) for mask, values in by_mask.items()]
    if len(sums) == 1:
        return sums[0]
    return Cotangent(reduce(elementwise.add, [part.selected() for part in sums]), masks.union(list(by_mask)))


def _within(cotangent: Cotangent, mask: masks.Mask) -> Cotangent:
    return cotangent if mask is None else Cotangent(cotangent.value, masks.intersection(cotangent.mask, mask))


def _beside_clamps(rule: Bilinear, node: Node, cotangent: Cotangent, wanted: Sequence[bool]) -> Cotangents:
    """Where one factor is clamped to zero, not even an infinite cotangent reaches the other."""
    pulled = []
    for at, flag in enumerate(wanted):
        mask = support_from(node, 1 - at) if flag else None
        # The zeros of unit directions are in every product of a planned program, and never the cause of an infinity.
        given = _within(cotangent, mask if mask is None or mask.level else masks.lasting(mask))
        pulled.append(rule.cotangents(node, [given], [at == 0, at == 1])[at] if flag else None)
    return pulled


def _cotangents_of(rule: Rule, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
    if rule is INLINED:
        backward, pulled = pull_back_body(decomposition(node), cotangents, wanted)
        return unpack_cotangents(backward.inline(*node.inputs, *pack_cotangents(cotangents)), pulled)
    if isinstance(rule, Multilinear):
        first = rule.first_factor(node)
        others = [flag and at < first for at, flag in enumerate(wanted)]
        found = transpose_of(partial(rule.tangents, node), node.inputs, cotangents, others) if any(others) else None
        factors = [rule.of_factor(node, cotangents, at) if wanted[at] else None for at in range(first, len(wanted))]
        return [*(found[:first] if found else [None] * first), *factors]
    if isinstance(rule, General):
        return transpose_of(partial(rule.tangents, node), node.inputs, cotangents, wanted)
    if not isinstance(rule, Inverse):
        return rule.cotangents(node, cotangents, wanted)
    of_b, product = rule.of_numerator(node, cotangents), lambda slots: [rule.product(node, slots[0], node)]
    negated = [of_b._replace(value=elementwise.neg(of_b.value))]
    return [of_b, transpose_of(product, node.inputs[1:], negated, [True])[0] if wanted[1] else None]


def transpose_of(
    linear: Callable[[Tangents], Tangents], like: Sequence[Node], cotangents: Cotangents, wanted: Sequence[bool]
) -> Cotangents:
    """Linearise, then transpose: trace `linear` on placeholders, and pull the cotangents back to them."""
    level = next_level()
    slots = [placeholder(x.type, level) if flag else None for x, flag in zip(like, wanted)]
    given = [slot for slot in slots if slot is not None]
    pulled = pull_back_masked(linear(slots), cotangents, given)
    # A loop inside the linear map reads its own state on the way back. That state cannot matter, so zero will do.
    zeros = {slot: build.zeros(slot.type) for slot in given}
    cleared = (
        Cotangent(*substitute([x for x in found if x], zeros))
        if found and any(x and x.level >= level for x in found)
        else found
        for found in pulled
    )
    return uncompress(cleared, slots)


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


def active_outputs(program: Program, active: Sequence[bool]) -> list[bool]:
    """Which outputs a derivative reaches from the `active` inputs."""
    reached = active_nodes(program.nodes, [x for x, flag in zip(program.inputs, active) if flag])
    return [y in reached for y in program.outputs]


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
    # The nodes whose cotangents have passed a steep operator, and no contraction since.
    maybe_infinite: set[Node] = set()
    for node in reversed(order):
        totals = [_total(arrived.pop((node, index), ())) for index in range(len(node.types))]
        if not any(totals):
            continue
        rule, wanted = required_rule(node.op), [operand in active for operand in node.inputs]
        if steep := rule.is_steep(node, wanted):
            totals = [total and _within(total, support(total.value)) for total in totals]
        if steep or (node in maybe_infinite and (node.op.pointwise or isinstance(rule, Linear))):
            maybe_infinite.update(node.inputs)
        if node in maybe_infinite and isinstance(rule, Bilinear) and totals[0]:
            pulled = _beside_clamps(rule, node, totals[0], wanted)
        else:
            pulled = _cotangents_of(rule, node, totals, wanted)
        for operand, cotangent in zip(node.inputs, pulled, strict=True):
            send(operand, cotangent)
    return [_total(arrived[node, 0]) for node in inputs]


def pull_back_body(body: Program, like: Cotangents, wanted: Sequence[bool]) -> tuple[Program, Cotangents]:
    """(inputs, packed cotangents `like` these) -> packed cotangents of the inputs, and how to unpack those."""
    pulled: list[Cotangent | None] = []

    def derive(*inputs: Node) -> list[Node]:
        arguments, cotangents = inputs[: len(wanted)], unpack_cotangents(inputs[len(wanted) :], like)
        sources = [x for x, flag in zip(arguments, wanted) if flag]
        pulled.extend(uncompress(pull_back_masked(body.inline(*arguments), cotangents, sources), wanted))
        return pack_cotangents(pulled)

    return Program.build([*body.input_types, *[node.type for node in pack_cotangents(like)]], derive), pulled


def vjp_program(program: Program, given: Sequence[bool], wanted: Sequence[bool], masked: bool = False) -> Program:
    """(inputs, cotangents of the `given` outputs) -> (outputs, cotangents of the `wanted` inputs).

    If `masked`, each cotangent that is given is followed by an incidental mask.
    """
    # An inner gradient has run its loops twice. Each would get a backward loop of its own.
    program = merge_equal_loops(program) if sum(node.op is scan for node in program.nodes) > 2 else program
    each = [masks.incidental(placeholder(ArrayType(y.shape, BOOL))) if masked else None for y in program.outputs]
    like = [Cotangent(y, mask) if flag else None for y, mask, flag in zip(program.outputs, each, given)]

    def derive(*inputs: Node) -> list[Node]:
        arguments, cotangents = inputs[: len(wanted)], unpack_cotangents(inputs[len(wanted) :], like)
        outputs = program.inline(*arguments)
        sources = [x for x, flag in zip(arguments, wanted) if flag]
        pulled = selected(pull_back_masked(outputs, cotangents, sources))
        return outputs + [build.or_zeros(found, x.type) for found, x in zip(pulled, sources)]

    return Program.build([*program.input_types, *[node.type for node in pack_cotangents(like)]], derive)
