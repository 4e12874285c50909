"""Derivatives of loops and branches."""

from collections.abc import Sequence
from functools import partial

from autodiff.derivatives import masks
from autodiff.derivatives.cotangents import Cotangent, Cotangents, pack_cotangents, unpack_cotangents
from autodiff.derivatives.jet_rules import JetRule, Lift, Present, Series, jet_of_body, pack, padded, presence, unpack
from autodiff.derivatives.reverse import active_outputs, pull_back_body
from autodiff.derivatives.rule import register_rule
from prims.ir.graph import Node, placeholder
from prims.ir.program import Program
from prims.ir.types import BOOL, ArrayType, Shape
from prims.passes.loops import Loop
from prims.primitives import build, elementwise
from prims.primitives.control import cond, fixed_point, scan, split, while_


def _jet_of_loop(
    body: Program, present: Sequence[Present], consts: int, carries: int, tails: Sequence[Shape], lift: Lift
) -> tuple[Program, list[Present], list[Present]]:
    """The jet of the body, and the coefficients of its inputs and outputs. A carry has those of every step."""
    fixed, carry, xs = split(present, consts, carries)
    while True:
        wide, found = jet_of_body(body, [*fixed, *carry, *xs], tails, lift)
        before, carry = carry, [own | gained for own, gained in zip(carry, found)]
        if carry == before:
            outputs = [*carry, *found[carries:]]
            return padded(wide, found, outputs, tails), [*fixed, *carry, *xs], outputs


def _width(present: Sequence[Present]) -> int:
    """How many nodes `pack` makes of these values."""
    return sum(1 + len(own) for own in present)


def _active_inputs(body: Program, active: Sequence[bool], consts: int, carries: int) -> list[bool]:
    """Which inputs of a loop's body a derivative reaches in some step."""
    fixed, initial, xs = split(active, consts, carries)
    return [*fixed, *fixed_point(initial, lambda carry: active_outputs(body, [*fixed, *carry, *xs])), *xs]


class _Scan(JetRule):
    def jet(self, node: Node, series: Sequence[Series], tails: Sequence[Shape], lift: Lift) -> list[Series]:
        consts, carries = node.params["consts"], node.params["carries"]
        body, inputs, outputs = _jet_of_loop(node.params["body"], presence(series), consts, carries, tails, lift)
        params = {**node.params, "body": body, "consts": _width(inputs[:consts]), "carries": _width(outputs[:carries])}
        return unpack(scan.bind(pack(node.inputs, series, inputs, tails), params), outputs, tails)[1]

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        body, consts, carries = node.params["body"], node.params["consts"], node.params["carries"]
        inputs = _active_inputs(body, active, consts, carries)
        return [*inputs[consts:][:carries], *active_outputs(body, inputs)[carries:]]

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        """Run forward again to keep each step's carry, then backward, recomputing one step at a time."""
        loop = Loop.of(node)
        consts, carries = len(loop.consts), len(loop.carry)
        if not node.params["length"]:
            return [*[None] * consts, *cotangents[:carries], *[None] * len(loop.xs)]
        of_carry, of_ys = split(list(map(_lasting, cotangents)), carries)
        active = _active_inputs(loop.body, wanted, consts, carries)
        step, carried, found = _backward_step(loop, of_carry, of_ys, active)
        # What the backward loop holds for each operand: a running total, a carry, or a slice for each step.
        like = [*map(_lasting, found[:consts]), *carried, *map(_lasting, found[consts + carries :])]
        zeros = [own and _shaped_like(own, None) for own in like[:consts]]
        start = [own and _shaped_like(own, g) for own, g in zip(carried, of_carry)]

        def backward(*inputs: Node) -> list[Node]:
            counts = [len(pack_cotangents(part)) for part in (zeros, start)]
            fixed, totals, flowing, state, given = split(inputs, consts, *counts, len(wanted) - consts)
            pulled = unpack_cotangents(step.inline(*fixed, *state, *flowing, *given), found)
            results = [own and _shaped_like(own, _lasting(g)) for own, g in zip(like, pulled)]
            sums = map(_accumulated, unpack_cotangents(totals, zeros), results)
            return pack_cotangents([*sums, *results[consts:]])

        remembering = Program(loop.body.inputs, [*loop.body.outputs[:carries], *loop.body.inputs[consts:][:carries]])
        history = loop._replace(body=remembering).bind()[carries:]
        xs = [*history, *loop.xs, *pack_cotangents(of_ys)]
        params = {"length": node.params["length"], "reverse": not node.params["reverse"]}
        results = Loop.build(params, loop.consts, pack_cotangents([*zeros, *start]), xs, backward).without_unread()
        return unpack_cotangents(results.bind(), like)


def _lasting(cotangent: Cotangent | None) -> Cotangent | None:
    """The cotangent with its mask applied, and with what lasts of that mask."""
    return cotangent and Cotangent(cotangent.selected(), masks.lasting(cotangent.mask))


def _accumulated(total: Cotangent | None, part: Cotangent | None) -> Cotangent | None:
    if total is None or part is None:
        return None
    return Cotangent(elementwise.add(total.value, part.value), part.mask and masks.union([total.mask, part.mask]))


def _backward_step(
    loop: Loop, of_carry: Cotangents, of_ys: Cotangents, active: Sequence[bool]
) -> tuple[Program, Cotangents, Cotangents]:
    """`pull_back_body` of one step, and between its results, cotangents like those that the carries need.

    A carry has a cotangent if it has one in some step, and a mask if that has one in every step.
    """

    def like(x: Node, parts: Cotangents) -> Cotangent | None:
        masked = all(masks.lasting(part.mask) for part in parts if part)
        mask = placeholder(ArrayType(x.shape, BOOL)) if masked else None
        return Cotangent(placeholder(x.type), mask) if any(parts) else None

    outputs = [like(y, [g]) for y, g in zip(loop.body.outputs, [*of_carry, *of_ys])]
    while True:
        step, pulled = pull_back_body(loop.body, outputs, active)
        carried = [like(x, [own, g]) for x, own, g in zip(loop.carry, outputs, pulled[len(loop.consts) :])]
        if len(pack_cotangents(carried)) == len(pack_cotangents(outputs[: len(carried)])) and all(
            bool(own) == bool(g) for own, g in zip(carried, outputs)
        ):
            return step, carried, pulled
        outputs[: len(carried)] = carried


class _While(JetRule):
    pins = "forward"

    def jet(self, node: Node, series: Sequence[Series], tails: Sequence[Shape], lift: Lift) -> list[Series]:
        consts, test, body = node.params["consts"], node.params["test"], node.params["body"]
        body, inputs, outputs = _jet_of_loop(body, presence(series), consts, len(node.types), tails, lift)
        wide_test = Program.build(body.input_types, lambda *packed: test.inline(*unpack(packed, inputs, tails)[0]))
        params = {"test": wide_test, "body": body, "consts": _width(inputs[:consts])}
        return unpack(while_.bind(pack(node.inputs, series, inputs, tails), params), outputs, tails)[1]

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        consts = node.params["consts"]
        return _active_inputs(node.params["body"], active, consts, len(node.types))[consts:]

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        body, consts = node.params["body"], node.params["consts"]
        if any(g and y is not x for g, x, y in zip(cotangents, body.inputs[consts:], body.outputs)):
            raise ValueError(
                "while_loop has no reverse-mode derivative, since the number of steps to remember is not known. Use "
                "ad.scan (or ad.fori_loop with known bounds) for a fixed number of steps, ad.custom_root for a loop "
                "that runs to convergence, or forward mode (ad.jvp, ad.jacfwd)"
            )
        return [*[None] * consts, *cotangents]


class _Cond(JetRule):
    def jet(self, node: Node, series: Sequence[Series], tails: Sequence[Shape], lift: Lift) -> list[Series]:
        inputs = presence(series[1:])
        wide = [jet_of_body(branch, inputs, tails, lift) for branch in node.params["branches"]]
        outputs: list[Present] = [frozenset().union(*column) for column in zip(*[found for _, found in wide])]
        branches = tuple(padded(branch, found, outputs, tails) for branch, found in wide)
        packed = pack(node.inputs[1:], series[1:], inputs, tails)
        return unpack(cond.bind([node.inputs[0], *packed], {"branches": branches}), outputs, tails)[1]

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        return [any(column) for column in zip(*[active_outputs(body, active[1:]) for body in node.params["branches"]])]

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        """An operand that the taken branch does not use is masked out, as `where` would mask it."""
        each = [pull_back_body(branch, cotangents, wanted[1:]) for branch in node.params["branches"]]
        like = [
            Cotangent(x, _mask_like(x, column)) if any(column) else None
            for x, column in zip(node.inputs[1:], zip(*[pulled for _, pulled in each]))
        ]

        def backward(program: Program, pulled: Cotangents, *inputs: Node) -> list[Node]:
            found = unpack_cotangents(program.inline(*inputs), pulled)
            return pack_cotangents([own and _shaped_like(own, g) for own, g in zip(like, found)])

        branches = tuple(Program.build(body.input_types, partial(backward, body, pulled)) for body, pulled in each)
        results = cond.bind([*node.inputs, *pack_cotangents(cotangents)], {"branches": branches})
        return [None, *unpack_cotangents(results, like)]


def _mask_like(x: Node, branches: Cotangents) -> Node | None:
    """What stands for the mask of an operand's cotangent, from those that the branches give it."""
    if all(g and not g.mask for g in branches):
        return None
    mask = placeholder(ArrayType(x.shape, BOOL))
    return mask if any(g is None or masks.lasting(g.mask) for g in branches) else masks.incidental(mask)


def _shaped_like(like: Cotangent, cotangent: Cotangent | None) -> Cotangent:
    value, mask = cotangent or (build.zeros(like.value.type), None)
    return Cotangent(value, like.mask and (mask or build.full(ArrayType(value.shape, BOOL), cotangent is not None)))


register_rule(scan, _Scan())
register_rule(while_, _While())
register_rule(cond, _Cond())
