"""Tidying loops and branches: differentiation leaves two runs of one loop, and results that nothing reads."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from prims.ir.graph import PICK, Node, copy_equation, fold, substitute, topological
from prims.ir.program import Program, with_bodies
from prims.ir.types import ArrayType, has_tangent
from prims.primitives.control import barrier, cond, fixed_point, scan, split, uncompress, while_
from prims.primitives.shape import broadcast, reshape

Results = Sequence[Node | None]
Step = Callable[..., list[Node]]


class Loop(NamedTuple):
    """A scan, or a while loop, which has no `steps`, no `xs`, and its test as the last output of its body."""

    steps: dict[str, Any]
    consts: list[Node]
    carry: list[Node]
    xs: list[Node]
    body: Program

    @staticmethod
    def of(node: Node) -> Loop:
        params, body = node.params, node.params["body"]
        if node.op is scan:
            consts, carry, xs = split(node.inputs, params["consts"], params["carries"])
            return Loop({"length": params["length"], "reverse": params["reverse"]}, consts, carry, xs, body)
        consts, carry = split(node.inputs, params["consts"])
        return Loop.build({}, consts, carry, [], lambda *xs: body.inline(*xs) + params["test"].inline(*xs))

    @staticmethod
    def build(steps: dict[str, Any], consts: list[Node], carry: list[Node], xs: list[Node], step: Step) -> Loop:
        types = [*[x.type for x in (*consts, *carry)], *[ArrayType(x.shape[1:], x.dtype) for x in xs]]
        return Loop(steps, consts, carry, xs, Program.build(types, step))

    @property
    def operands(self) -> list[Node]:
        return [*self.consts, *self.carry, *self.xs]

    def split(self, per_operand: Sequence[Any]) -> list[list[Any]]:
        return split(per_operand, len(self.consts), len(self.carry))

    def bind(self) -> list[Node]:
        if self.steps:
            params = {"body": self.body, **self.steps, "consts": len(self.consts), "carries": len(self.carry)}
            return list(scan.bind(self.operands, params))
        inputs, (*carry, going) = self.body.inputs, self.body.outputs
        params = {"test": Program(inputs, [going]), "body": Program(inputs, carry), "consts": len(self.consts)}
        return list(while_.bind(self.operands, params))

    def keeping(self, operands: Sequence[bool], body: Program) -> Loop:
        """The loop on some of its operands, with a `body` that takes all and reads only those."""
        consts, carry, xs = map(_kept, self.split(self.operands), self.split(operands))
        return Loop(self.steps, consts, carry, xs, Program(_kept(body.inputs, operands), body.outputs))

    def without_unread(self) -> Loop:
        consts, carry, xs = self.split(_read_inputs(self.body))
        return self.keeping([*consts, *[True] * len(carry), *xs], self.body)


def tidy_loops(program: Program) -> Program:
    """Run equal loops once, move work that no step changes out of scans, and drop what nothing reads."""
    if not any(node.op in (scan, while_, cond) for node in program.nodes):
        return program
    return _trimmed(merge_equal_loops(_trimmed(program).rewrite(_tidy_body)))


def _kept(items: Iterable[Node], flags: Iterable[bool]) -> list[Node]:
    return list(itertools.compress(items, flags))


def _read_inputs(program: Program) -> list[bool]:
    read = set(program.outputs).union(*[node.inputs for node in program.nodes])
    return [x in read for x in program.inputs]


def _tidy_body(node: Node, inputs: list[Node]) -> Sequence[Node]:
    if node.op not in (scan, while_, cond):
        return node.rebuild(inputs)
    results = with_bodies(node, inputs, tidy_loops)
    return hoisted(Loop.of(results[0].inputs[0])).bind() if node.op is scan and node.params["length"] else results


def hoisted(loop: Loop) -> Loop:
    """With the work that no step changes done ahead."""
    body, count = loop.body, len(loop.consts)
    varying = set(body.inputs[count:])
    for node in body.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.add(node)

    def stays(node: Node) -> bool:
        # A broadcast costs nothing where it is read, and memory if it is made ahead.
        return node in varying or not node.level or node.op in (broadcast, reshape)

    inside = topological(body.outputs, set(body.inputs), stays)
    read = dict.fromkeys(itertools.chain(body.outputs, *[node.inputs for node in inside]))
    ahead = [node for node in read if not stays(node)]

    def step(*inputs: Node) -> list[Node]:
        return fold(body.outputs, dict(zip([*ahead, *body.inputs[count:]], inputs)), copy_equation, inside)

    return Loop.build(loop.steps, Program(body.inputs[:count], ahead).inline(*loop.consts), loop.carry, loop.xs, step)


def _trimmed(program: Program) -> Program:
    """Without the results of loops and branches that nothing reads, and the operands that only those need."""
    live = set(program.outputs)
    used: dict[Node, set[int]] = {}
    smaller: dict[Node, Callable[[list[Any]], Results]] = {}
    for node in reversed(program.nodes):
        if node not in live:
            continue
        needed: Sequence[bool] = [True] * len(node.inputs)
        if node.op is PICK:
            used.setdefault(node.inputs[0], set()).add(node.params["index"])
        elif node.op in (scan, while_, cond):
            trim = _trim_cond if node.op is cond else _trim_loop
            needed, smaller[node] = trim(node, [at in used[node] for at in range(len(node.types))])
        elif node.op is barrier:
            needed = [at in used[node] for at in range(len(node.types))]
            smaller[node] = partial(_trimmed_barrier, needed)
        live.update(_kept(node.inputs, needed))

    def visit(node: Node, inputs: list[Any]) -> Any:
        if node not in live:
            return [None] * len(node.types)
        return smaller[node](inputs) if node in smaller else node.rebuild(inputs)

    return program.rewrite(visit) if smaller else program


def _trimmed_barrier(used: Sequence[bool], inputs: list[Any]) -> Results:
    return uncompress(barrier.bind(_kept(inputs, used), {}), used)


def _for_outputs(body: Program, used: Sequence[bool]) -> Program:
    return _trimmed(Program(body.inputs, _kept(body.outputs, used)))


def _trim_loop(node: Node, used: list[bool]) -> tuple[list[bool], Callable[[list[Any]], Results]]:
    loop = Loop.of(node)
    initial, ys = split(used, len(loop.carry))
    others = ys if loop.steps else [True]

    def carries_read(carry: list[bool]) -> list[bool]:
        return loop.split(_read_inputs(_for_outputs(loop.body, [*carry, *others])))[1]

    carry = fixed_point(initial, carries_read)
    body = _for_outputs(loop.body, [*carry, *others])
    consts, _, xs = loop.split(_read_inputs(body))
    needed = [*consts, *carry, *xs]

    def rebuild(inputs: list[Any]) -> Results:
        fixed, start, slices = loop.split(inputs)
        return uncompress(Loop(loop.steps, fixed, start, slices, body).keeping(needed, body).bind(), [*carry, *ys])

    return needed, rebuild


def _trim_cond(node: Node, used: list[bool]) -> tuple[list[bool], Callable[[list[Any]], Results]]:
    bodies = [_for_outputs(branch, used) for branch in node.params["branches"]]
    read = [any(column) for column in zip(*map(_read_inputs, bodies))]
    params = {"branches": tuple(Program(_kept(body.inputs, read), body.outputs) for body in bodies)}
    return [True, *read], lambda inputs: uncompress(cond.bind(_kept(inputs, [True, *read]), params), used)


def merge_equal_loops(program: Program) -> Program:
    """Loops that carry the same values run as one, and so do branches on one condition."""
    refused: set[tuple[Node, Node]] = set()
    merged = program
    while True:
        for a, b in _independent_pairs(merged):
            if (a, b) not in refused and (results := (_merge_conds if a.op is cond else _merge_loops)(a, b)):
                picks = [node for node in merged.nodes if node.op is PICK and node.inputs[0] in (a, b)]
                new = {x: results[x.params["index"] + len(a.types) * (x.inputs[0] is b)] for x in picks}
                # Interning again shows which of the loops further on now have equal operands.
                merged = Program(merged.inputs, substitute(merged.outputs, new)).rewrite(copy_equation)
                break
            refused.add((a, b))
        else:
            return merged


def _independent_pairs(program: Program) -> Iterable[tuple[Node, Node]]:
    """Loops, or branches, that start from something in common, and of which neither needs the other."""
    upstream: dict[Node, frozenset[Node]] = dict.fromkeys(program.inputs, frozenset())
    starting_from: dict[Hashable, list[Node]] = {}
    for node in program.nodes:
        upstream[node] = frozenset().union(*[upstream[x] for x in node.inputs])
        if node.op in (scan, while_, cond):
            keys = [(node.op, node.params.get("length"), node.params.get("reverse"), x) for x in _starts(node)]
            earlier = dict.fromkeys(other for key in keys for other in starting_from.get(key, ()))
            yield from ((other, node) for other in earlier if other not in upstream[node])
            for key in keys:
                starting_from.setdefault(key, []).append(node)
            upstream[node] |= {node}


def _starts(node: Node) -> Sequence[Node]:
    return node.inputs[:1] if node.op is cond else node.inputs[node.params["consts"] :]


def _merge_conds(a: Node, b: Node) -> list[Node]:
    operands = list(dict.fromkeys([*a.inputs[1:], *b.inputs[1:]]))

    def both(*branches: Program) -> Program:
        def run(*inputs: Node) -> list[Node]:
            inner = dict(zip(operands, inputs))
            own = ([inner[x] for x in node.inputs[1:]] for node in (a, b))
            return [y for body, arguments in zip(branches, own) for y in body.inline(*arguments)]

        return merge_equal_loops(Program.build([x.type for x in operands], run))

    branches = tuple(map(both, a.params["branches"], b.params["branches"]))
    return _bind_once(branches, lambda distinct: cond.bind([a.inputs[0], *operands], {"branches": distinct}))


def _bind_once(bodies: Sequence[Program], bind: Callable[[tuple[Program, ...]], Sequence[Node]]) -> list[Node]:
    """The results of an equation, which computes outputs that are equal in every body only once."""
    columns = list(zip(*[body.outputs for body in bodies]))
    distinct = list(dict.fromkeys(columns))
    fewer = tuple(Program(body.inputs, [column[at] for column in distinct]) for at, body in enumerate(bodies))
    results = dict(zip(distinct, bind(fewer)))
    return [results[column] for column in columns]


def _merge_loops(first: Node, second: Node) -> list[Node] | None:
    """The results of both loops from one, if they share work."""
    a, b = Loop.of(first), Loop.of(second)
    consts, xs = list(dict.fromkeys(a.consts + b.consts)), list(dict.fromkeys(a.xs + b.xs))
    starts, count = a.carry + b.carry, len(a.carry)
    # Suppose that carries which start equal stay equal, and split the classes for which one step disproves it.
    classes = _first_equal(starts)
    while True:
        kept = sorted(set(classes))
        both = Loop.build(a.steps, consts, [starts[at] for at in kept], xs, _step_of_both(a, b, consts, xs, classes))
        body = merge_equal_loops(both.body)
        after, ys = split(body.outputs, len(starts))
        before, classes = classes, _first_equal(list(zip(classes, after)))
        if classes == before:
            break
    shared = [starts[at] for at in set(classes[:count]) & set(classes[count:])]
    # A counter in common is no reason to merge, unless it is all that one of the loops carries.
    if not any(has_tangent(x.dtype) for x in shared) and len(shared) < min(count, len(b.carry)):
        return None
    if not a.steps and ys[0] is not ys[1]:
        return None
    distinct = list(dict.fromkeys(ys))
    results = both._replace(body=Program(body.inputs, [*[after[at] for at in kept], *distinct])).bind()
    final = [results[kept.index(at)] for at in classes]
    stacked = [results[len(kept) + distinct.index(y)] for y in ys] if a.steps else []
    ys_of_a, ys_of_b = split(stacked, len(first.types) - count)
    return [*final[:count], *ys_of_a, *final[count:], *ys_of_b]


def _first_equal(items: Sequence[Hashable]) -> list[int]:
    first: dict[Hashable, int] = {}
    return [first.setdefault(item, at) for at, item in enumerate(items)]


def _step_of_both(a: Loop, b: Loop, consts: list[Node], xs: list[Node], classes: list[int]) -> Step:
    """A step that takes one carry for each class, and returns the carries of both loops, then the ys of both."""
    kept = sorted(set(classes))

    def step(*inputs: Node) -> list[Node]:
        fixed, carry, slices = split(inputs, len(consts), len(kept))
        carries: list[Node] = []
        ys: list[Node] = []
        for loop, own in zip((a, b), split(classes, len(a.carry))):
            outputs = loop.body.inline(
                *[fixed[consts.index(x)] for x in loop.consts],
                *[carry[kept.index(at)] for at in own],
                *[slices[xs.index(x)] for x in loop.xs],
            )
            carries += outputs[: len(own)]
            ys += outputs[len(own) :]
        return carries + ys

    return step
