"""A factorisation and its use are brought to the same side of a branch's or a loop's edge, if they are smooth there.

    in:  λ = eigvalsh(a); cond(p, lambda: sum(log(λ)), ...)
    out: cond(p, lambda: trace(log(a)), ...)

What leads from the factorisation into a body is repeated inside it. What reads the results of a branch moves into each
branch. A loop that stacks spectra stacks the matrices instead. A move after which nothing is rewritten is undone.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from itertools import islice

from autodiff.derivatives import requests
from autodiff.derivatives.checkpointing import checkpoint
from autodiff.derivatives.reverse import active_nodes
from autodiff.derivatives.rule import passes_derivatives
from autodiff.planner.rewrites import Flags, in_all_bodies
from autodiff.smoothing.terms import FACTORISATIONS
from prims.ir.graph import PICK, Node, copy_equation, substitute, topological
from prims.ir.program import Program, bodies, map_bodies
from prims.primitives import build
from prims.primitives.control import cond, scan, split, while_

# No more equations than this are moved, at no more edges of one body.
_MOST_EQUATIONS, _MOST_EDGES = 300, 16
_CONTROL = (cond, scan, while_, checkpoint)


def _reading_pairs(program: Program, active: Container[Node] | None = None) -> set[Node]:
    """The nodes that a derivative reaches through single eigenpairs."""
    found: set[Node] = set()
    for node in filter(passes_derivatives, program.nodes):
        (x, *_) = node.inputs or (node,)
        if node.op is PICK and bodies(x.params) and found.isdisjoint(x.inputs):
            reads = x in found and _gives_pairs(x)[node.params["index"]]
        else:
            is_source = node.op.name in FACTORISATIONS or any(_gives_pairs(node))
            reads = not found.isdisjoint(node.inputs) or (is_source and (active is None or node in active))
        found.update([node] * reads)
    return found


def _gives_pairs(node: Node) -> list[bool]:
    """For each result, whether it reads single eigenpairs of a factorisation inside the equation."""
    flags = [False] * len(node.types)
    if node.op in (cond, scan, checkpoint, requests.vmap):
        for body in bodies(node.params):
            if any(part.op.name in FACTORISATIONS for part in body.walk()):
                inside = _reading_pairs(body)
                flags = [flag or y in inside for flag, y in zip(flags, body.outputs)]
    return flags


def _part(outputs: Sequence[Node], inside: Callable[[Node], bool], given: Sequence[Node] = ()) -> Program | None:
    """What computes the outputs from `given` and from whatever else is not `inside`, if that is small."""
    own = topological(outputs, set(given), enter=lambda x: inside(x) or not x.level)
    known = {*own, *given}
    read = (x for x in (*outputs, *[x for node in own for x in node.inputs]) if x not in known)
    return Program([*given, *dict.fromkeys(read)], outputs) if len(own) <= _MOST_EQUATIONS else None


def _results(program: Program, node: Node) -> list[Node]:
    """The very nodes that the program reads, where it does."""
    read = {y.params["index"]: y for y in program.nodes if y.op is PICK and y.inputs[0] is node}
    return [read.get(at, y) for at, y in enumerate(node.results)]


def _readers(program: Program, node: Node) -> set[Node]:
    """The first equations that follow from the node's results, short of further branches and loops."""
    reached, moved = {node}, {node}
    for other in program.nodes:
        if not reached.isdisjoint(other.inputs):
            fits = other.op is PICK or (len(moved) < _MOST_EQUATIONS // 2 and other.op not in _CONTROL)
            moved.update([other] if fits and all(x in moved for x in other.inputs if x in reached) else [])
            reached.add(other)
    return moved


def _moved_inside(program: Program, node: Node, pairs: set[Node]) -> Program | None:
    """The equation takes in what leads to its operands, and a branch also what reads its results."""
    first, is_loop = int(node.op is cond), node.op in (scan, while_)
    fixed, others = split(node.inputs[first:], node.params["consts"] if is_loop else len(node.inputs))
    if (before := _part(fixed, pairs.__contains__)) is None:
        return None
    # Values that also start a carry stay single there, and a second factorisation would hide their symmetry.
    if not pairs.intersection(before.nodes).isdisjoint(others):
        return None
    results = own = _results(program, node)
    after, further = None, list[Node]()
    if not is_loop and (moved := _readers(program, node)):
        read = (*program.outputs, *[x for other in program.nodes if other not in moved for x in other.inputs])
        results = list(dict.fromkeys(x for x in read if x in moved))
        if (after := _part(results, moved.__contains__, own)) is None:
            return None
        further = list(after.inputs[len(node.types) :])
    if pairs.isdisjoint(fixed) and (after is None or not after.nodes):
        return None
    operands = [*node.inputs[:first], *before.inputs, *further, *others]

    def equation(*given: Node) -> Sequence[Node]:
        def widened(body: Program, *inputs: Node) -> list[Node]:
            leading, following, rest = split(inputs, len(before.inputs), len(further))
            ys = body.inline(*before.inline(*leading), *rest)
            return after.inline(*ys, *following) if after else ys

        types = [x.type for x in (*before.inputs, *further, *bodies(node.params)[0].inputs[len(fixed) :])]
        params = map_bodies(node.params, lambda body: Program.build(types, partial(widened, body)))
        return node.op.bind(given, {**params, "consts": len(before.inputs)} if is_loop else params)

    whole = Program.build([x.type for x in operands], equation)
    if (smooth := in_all_bodies(whole)) is whole:
        return None
    return _with(program, zip(results, smooth.inline(*operands)))


def _moved_out_of_loop(program: Program, node: Node) -> Program | None:
    """What a scan stacks, or keeps from its last step without reading it again, is computed after it."""
    body, length, consts, carries = (node.params[name] for name in ("body", "length", "consts", "carries"))
    pairs, read = _reading_pairs(body), {*body.outputs, *[x for part in body.nodes for x in part.inputs]}
    places = [
        at
        for at, y in enumerate(body.outputs)
        if y in pairs and (at >= carries or body.inputs[consts + at] not in read)
    ]
    varying = set(body.inputs[consts:])
    for part in body.nodes:
        varying.update([] if varying.isdisjoint(part.inputs) else [part])
    inside = lambda x: x in pairs or x not in varying
    tail = _part([body.outputs[at] for at in places], inside, body.inputs[:consts])
    if not places or not length or tail is None or not (kept := tail.inputs[consts:]):
        return None
    longer = Program(body.inputs, [*body.outputs, *kept])
    operands = [
        build.zeros(x.type) if at - consts in places and at - consts < carries else x
        for at, x in enumerate(node.inputs)
    ]
    results, stacked = split(scan.bind(operands, {**node.params, "body": longer}), len(node.types))
    step = Program.build([x.type for x in (*kept, *body.inputs[:consts])], _in_order(tail, len(kept)))
    each = requests.vmap.bind([*stacked, *node.inputs[:consts]], {"body": step, "mapped": len(kept), "size": length})
    last = [build.take_one(x, 0, 0 if node.params["reverse"] else length - 1) for x in stacked]
    for at, final, every in zip(places, step.inline(*last, *node.inputs[:consts]), each):
        results[at] = final if at < carries else every
    return _with(program, zip(_results(program, node), results))


def _in_order(program: Program, count: int) -> Callable[..., list[Node]]:
    """The program as a function that takes its last `count` inputs first."""
    return lambda *inputs: program.inline(*inputs[count:], *inputs[:count])


def _with(program: Program, replacements: Iterable[tuple[Node, Node]]) -> Program:
    return Program(program.inputs, substitute(program.outputs, dict(replacements))).rewrite(copy_equation)


def smooth_across_edges(smooth: Callable[[Program, Flags], Program], program: Program, active: Flags) -> Program:
    """`smooth` rewrites the equations of one body."""

    def once(program: Program) -> Program | None:
        if not any(node.op in _CONTROL for node in program.nodes):
            return None
        pairs = _reading_pairs(program, active_nodes(program.nodes, [x for x, f in zip(program.inputs, active) if f]))
        for node in islice((node for node in program.nodes if node.op in _CONTROL and node in pairs), _MOST_EDGES):
            moved = _moved_out_of_loop(program, node) if node.op is scan else None
            if moved and (changed := smooth(moved, active)) != moved:
                return changed
            if moved := _moved_inside(program, node, pairs):
                return moved
        return None

    for _ in range(_MOST_EDGES):
        if (changed := once(program)) is None:
            break
        program = changed
    return program
