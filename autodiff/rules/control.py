"""Derivatives of loops and branches."""

from collections.abc import Sequence
from functools import partial

from autodiff.rules.kinds import Cotangent, Cotangents, selected, state_derivative, unmasked
from autodiff.rules.reverse import moving_outputs
from autodiff.rules.widening import (
    Companions,
    Lift,
    Present,
    Widened,
    Widening,
    pack,
    pack_cotangents,
    padded,
    presence,
    pull_back_body,
    unpack,
    unpack_cotangents,
    widen_body,
    width,
)
from prims import build
from prims.ir.graph import Node, placeholder
from prims.ir.program import Program
from prims.ir.types import BOOL, ArrayType, Shape
from prims.passes.loops import Loop
from prims.primitives import elementwise
from prims.primitives.control import cond, either, fixed_point, scan, split, while_


def _widen_loop(
    body: Program, present: Sequence[Present], consts: int, carries: int, tails: Sequence[Shape], lift: Lift
) -> tuple[Program, list[Present], list[Present]]:
    """The widened body, and the companions of its inputs and outputs: a carry has all that it gains in any step."""
    fixed, carry, xs = split(present, consts, carries)
    while True:
        wide, found = widen_body(body, [*fixed, *carry, *xs], tails, lift)
        before, carry = carry, [own | gained for own, gained in zip(carry, found)]
        if carry == before:
            outputs = [*carry, *found[carries:]]
            return padded(wide, found, outputs, tails), [*fixed, *carry, *xs], outputs


def _moving_inputs(body: Program, moving: Sequence[bool], consts: int, carries: int) -> list[bool]:
    """Which inputs of a loop's body a derivative reaches in some step."""
    fixed, initial, xs = split(moving, consts, carries)
    return [*fixed, *fixed_point(initial, lambda carry: moving_outputs(body, [*fixed, *carry, *xs]), either), *xs]


class _Scan(Widening):
    def widen(
        self, node: Node, operands: Sequence[Node], companions: Sequence[Companions], tails: Sequence[Shape], lift: Lift
    ) -> Widened:
        consts, carries = node.params["consts"], node.params["carries"]
        body, inputs, outputs = _widen_loop(node.params["body"], presence(companions), consts, carries, tails, lift)
        params = {**node.params, "body": body, "consts": width(inputs[:consts]), "carries": width(outputs[:carries])}
        return unpack(scan.bind(pack(operands, companions, inputs, tails), params), outputs, tails)

    def reaches(self, node: Node, moving: Sequence[bool]) -> Sequence[bool]:
        body, consts, carries = node.params["body"], node.params["consts"], node.params["carries"]
        inputs = _moving_inputs(body, moving, consts, carries)
        return [*inputs[consts:][:carries], *moving_outputs(body, inputs)[carries:]]

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        """Run forward again to keep each step's carry, then backward, recomputing one step at a time."""
        loop = Loop.of(node)
        consts, carries = len(loop.consts), len(loop.carry)
        if not node.params["length"]:
            return [*[None] * consts, *cotangents[:carries], *[None] * len(loop.xs)]
        of_carry, of_ys = split(selected(cotangents), carries)
        step, live, pulled = _backward_step(loop, of_carry, of_ys, _moving_inputs(loop.body, wanted, consts, carries))
        summed = [at for at in range(consts) if pulled[at]]
        sliced = [at for at in range(consts + carries, len(wanted)) if pulled[at]]
        carried = [at for at in range(carries) if live[at]]
        positions = [*[consts + at for at in carried], *summed, *sliced]

        def backward(*inputs: Node) -> list[Node]:
            fixed, flowing, totals, state, given = split(
                inputs, consts, len(carried), len(summed), len(wanted) - consts
            )
            found = selected(unpack_cotangents(step.inline(*fixed, *state, *flowing, *given), pulled))
            at_input = {at: build.or_zeros(found[at], loop.body.inputs[at].type) for at in positions}
            return [
                *[at_input[consts + at] for at in carried],
                *[elementwise.add(total, at_input[at]) for total, at in zip(totals, summed)],
                *[at_input[at] for at in sliced],
            ]

        remembering = Program(loop.body.inputs, [*loop.body.outputs[:carries], *loop.body.inputs[consts:][:carries]])
        history = loop._replace(body=remembering).bind()[carries:]
        start = [build.or_zeros(of_carry[at], loop.carry[at].type) for at in carried]
        start += [build.zeros(loop.consts[at].type) for at in summed]
        xs = [*history, *loop.xs, *[g for g in of_ys if g is not None]]
        params = {"length": node.params["length"], "reverse": not node.params["reverse"]}
        results = Loop.build(params, loop.consts, start, xs, backward).without_unread().bind()
        at_operand = dict(zip(positions, results, strict=True))
        return unmasked([at_operand.get(at) for at in range(len(wanted))])


def _backward_step(
    loop: Loop, of_carry: Sequence[Node | None], of_ys: Sequence[Node | None], moving: Sequence[bool]
) -> tuple[Program, list[bool], Cotangents]:
    """`pull_back_body` of one step, and which carries have a cotangent in some step."""
    live = [g is not None for g in of_carry]
    while True:
        given = [*live, *[g is not None for g in of_ys]]
        like = unmasked([placeholder(y.type) if flag else None for y, flag in zip(loop.body.outputs, given)])
        step, pulled = pull_back_body(loop.body, like, moving)
        before, live = live, [flag or g is not None for flag, g in zip(live, pulled[len(loop.consts) :])]
        if live == before:
            return step, live, pulled


class _While(Widening):
    pins = "forward"

    def widen(
        self, node: Node, operands: Sequence[Node], companions: Sequence[Companions], tails: Sequence[Shape], lift: Lift
    ) -> Widened:
        consts, test = node.params["consts"], node.params["test"]
        body, inputs, outputs = _widen_loop(
            node.params["body"], presence(companions), consts, len(node.types), tails, lift
        )
        wide_test = Program.build(body.input_types, lambda *packed: test.inline(*unpack(packed, inputs, tails)[0]))
        params = {"test": wide_test, "body": body, "consts": width(inputs[:consts])}
        return unpack(while_.bind(pack(operands, companions, inputs, tails), params), outputs, tails)

    def reaches(self, node: Node, moving: Sequence[bool]) -> Sequence[bool]:
        consts = node.params["consts"]
        return _moving_inputs(node.params["body"], moving, consts, len(node.types))[consts:]

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        body, consts = node.params["body"], node.params["consts"]
        if any(g and y is not x for g, x, y in zip(cotangents, body.inputs[consts:], body.outputs)):
            raise ValueError(
                "while_loop has no reverse-mode derivative, since the number of steps to remember is not known. Use "
                "ad.scan (or ad.fori_loop with known bounds) for a fixed number of steps, ad.custom_root for a loop "
                "that runs to convergence, or forward mode (ad.jvp, ad.jacfwd)"
            )
        return [*[None] * consts, *cotangents]


class _Cond(Widening):
    def widen(
        self, node: Node, operands: Sequence[Node], companions: Sequence[Companions], tails: Sequence[Shape], lift: Lift
    ) -> Widened:
        inputs = presence(companions[1:])
        wide = [widen_body(branch, inputs, tails, lift) for branch in node.params["branches"]]
        outputs: list[Present] = [frozenset().union(*column) for column in zip(*[found for _, found in wide])]
        branches = tuple(padded(branch, found, outputs, tails) for branch, found in wide)
        packed = pack(operands[1:], companions[1:], inputs, tails)
        return unpack(cond.bind([operands[0], *packed], {"branches": branches}), outputs, tails)

    def reaches(self, node: Node, moving: Sequence[bool]) -> Sequence[bool]:
        return [any(column) for column in zip(*[moving_outputs(body, moving[1:]) for body in node.params["branches"]])]

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        """An operand that the taken branch does not use is masked out, as `where` would mask it."""
        each = [pull_back_body(branch, cotangents, wanted[1:]) for branch in node.params["branches"]]
        like = [
            Cotangent(x, None if all(g and not g.mask for g in column) else x) if any(column) else None
            for x, column in zip(node.inputs[1:], zip(*[pulled for _, pulled in each]))
        ]

        def backward(program: Program, pulled: Cotangents, *inputs: Node) -> list[Node]:
            found = unpack_cotangents(program.inline(*inputs), pulled)
            return pack_cotangents([own and _shaped_like(own, g) for own, g in zip(like, found)])

        branches = tuple(Program.build(body.input_types, partial(backward, body, pulled)) for body, pulled in each)
        results = cond.bind([*node.inputs, *pack_cotangents(cotangents)], {"branches": branches})
        return [None, *unpack_cotangents(results, like)]


def _shaped_like(like: Cotangent, cotangent: Cotangent | None) -> Cotangent:
    value, mask = cotangent or (build.zeros(like.value.type), None)
    return Cotangent(value, like.mask and (mask or build.full(ArrayType(value.shape, BOOL), cotangent is not None)))


state_derivative(scan, _Scan())
state_derivative(while_, _While())
state_derivative(cond, _Cond())
