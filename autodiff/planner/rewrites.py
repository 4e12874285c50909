"""A program goes in. It comes out with the same values, and derivatives that exist where only its parts lack them.

    in:  grad(lambda x: norm(x) ** 2)
    out: grad(lambda x: sum(x * x))

The rewrites are written with operators, so they are in `autodiff.smoothing`, which enters them here.
"""

from collections.abc import Callable, Container, Sequence
from functools import cache, reduce
from typing import NamedTuple

from autodiff.derivatives import requests
from autodiff.derivatives.reverse import active_nodes
from autodiff.planner.request_analysis import captured
from prims.ir.graph import Node, copy_equation, fold, substitute
from prims.ir.program import Program, bodies, with_bodies
from prims.ir.types import without
from prims.primitives import build
from prims.primitives.views import source

Flags = tuple[bool, ...]


class Rewrite(NamedTuple):
    """`apply(body, active inputs)` gives the very same program if it changes nothing.

    It is only tried on a body that holds an operator with one of the names in `sources`.
    """

    sources: Container[str]
    apply: Callable[[Program, Flags], Program]


REWRITES: list[Rewrite] = []
# For a whole program whose results JAX goes on to use, out of our sight.
BEFORE_EXPORT: list[Callable[[Program], Program]] = []


def for_export(program: Program) -> Program:
    """JAX may differentiate in any input, and not only in those that the program's own requests name."""
    return reduce(lambda changed, step: step(changed), BEFORE_EXPORT, _rewritten(program, in_all_inputs=True))


def in_all_bodies(program: Program) -> Program:
    """For equations that a rewrite has built, and that a derivative reaches."""
    return _rewritten(program, in_all_inputs=True)


def rewritten(program: Program, linear: int = 0) -> Program:
    """A derivative rule, which is `linear` in that many of its last inputs, may yet be differentiated in the others."""
    changed = _rewritten(program, in_all_inputs=False)
    if not linear:
        return changed
    # What reads those last inputs must stay plainly linear in them.
    reads_linear = set(changed.inputs[-linear:])
    for node in changed.nodes:
        reads_linear.update([node] if not reads_linear.isdisjoint(node.inputs) else [])
    read = (x for node in changed.nodes if node in reads_linear for x in node.inputs)
    factors = Program(changed.inputs, list(dict.fromkeys(x for x in read if x not in reads_linear)))
    if (smooth := _rewritten(factors, in_all_inputs=True)) is factors:
        return changed
    return Program(
        changed.inputs, substitute(changed.outputs, dict(zip(factors.outputs, smooth.inline(*changed.inputs))))
    )


def _rewritten(program: Program, in_all_inputs: bool) -> Program:
    """Only what a derivative reaches is changed: that of a request, or with `in_all_inputs`, one yet to come."""

    @cache
    def needed(body: Program) -> list[Rewrite]:
        names = {node.op.name for node in body.walk()}
        return [rewrite for rewrite in REWRITES if any(name in rewrite.sources for name in names)]

    @cache
    def of_body(body: Program, flags: Flags) -> Program:
        active = active_nodes(body.nodes, [x for x, flag in zip(body.inputs, flags) if flag])
        inner: dict[tuple[Node, Program], Program] = {}
        # A user's rule stands in for the body of its equation.
        for node in (node for node in body.nodes if "rule" not in node.params):
            for part in filter(needed, bodies(node.params)):
                informed = _with_what_is_known(node, part)
                if (new := of_body(informed, _active_inputs(node, part, active))) != informed:
                    inner[node, part] = new

        def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
            return with_bodies(node, inputs, lambda part: inner.get((node, part), part))

        changed = body.rewrite(visit) if inner else body
        for rewrite in needed(body) if any(flags) else ():
            changed = rewrite.apply(changed, flags)
        return changed

    if not needed(program) or not (in_all_inputs or any(node.op in requests.DERIVATIVES for node in program.walk())):
        return program
    merged = program.rewrite(copy_equation)
    changed = of_body(merged, (in_all_inputs,) * len(program.inputs))
    return program if changed is merged else changed


def _with_what_is_known(node: Node, body: Program) -> Program:
    """A body in which a captured value is seen to be a constant, to equal another, or to be repeated along axes."""
    fixed = {at: x for at, x in captured(node, node.inputs, body).items() if x.size}

    def informed(*inputs: Node) -> list[Node]:
        known: dict[Node, Node] = {}
        for at, x in fixed.items():
            core, axes = source(x)
            if x.level and core not in known:
                kept = [axis for axis in axes if axis is not None]
                entries = inputs[at]
                for axis in set(range(x.ndim)).difference(kept):
                    entries = build.slice_axis(entries, axis, 0, 1)
                order = [*kept, *without(tuple(range(x.ndim)), tuple(kept))]
                known[core] = build.reshape(build.transpose(entries, order), core.shape)
        given = dict(zip(fixed, fold(list(fixed.values()), known, copy_equation)))
        return body.inline(*[given.get(at, x) for at, x in enumerate(inputs)])

    return Program.build(body.input_types, informed)


def _active_inputs(node: Node, body: Program, active: Container[Node]) -> Flags:
    flags = [x in active for x in node.inputs]
    if node.op is requests.vmap or node.op in requests.DERIVATIVES:
        return tuple(flag or at in node.params.get("wrt", ()) for at, flag in enumerate(flags[: len(body.inputs)]))
    return (any(flags),) * len(body.inputs)
