"""A function goes in. It comes out without the bodies that would hide its structure from local tangents.

    in:  checkpoint(f)(x), and a loop over the elements of a mesh that adds up their forces
    out: f(x), and one scatter of the forces of all elements

Both save memory, but a sparse matrix holds as much as all the steps, and a dense batch of directions more.
"""

from collections.abc import Container, Iterable, Sequence

from autodiff.derivatives import gathering, requests
from autodiff.derivatives.checkpointing import checkpoint
from prims.ir.graph import Node
from prims.ir.program import Program, with_bodies
from prims.ir.types import is_integer
from prims.primitives import build, elementwise as ew, shape
from prims.primitives.constants import iota
from prims.primitives.control import scan, split
from prims.primitives.uniform import uniform_value

# The operators whose bodies may be opened.
CLOSED = (checkpoint, scan)
# A loop over layers is unrolled up to this many steps, and this many equations in all.
_MOST_STEPS, _MOST_UNROLLED = 16, 2000


def with_open_functions(program: Program, differentiated: bool = False) -> Program:
    """Opens the innermost function of each nest of derivatives. A loop around a request, as over walkers, stays."""

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if "rule" in node.params:
            return node.rebuild(inputs)
        is_request = node.op in requests.DERIVATIVES
        if is_request and not any(inner.op in requests.DERIVATIVES for inner in node.params["body"].walk()):
            has_directions = differentiated or node.op is not requests.gradient
            return with_bodies(node, inputs, lambda body: opened(body, unroll=True) if has_directions else body)
        return with_bodies(node, inputs, lambda body: with_open_functions(body, differentiated or is_request))

    return program.rewrite(visit)


def opened(program: Program, *, unroll: bool = False) -> Program:
    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node.op is checkpoint:
            return node.params["body"].fold(inputs, visit)  # type: ignore[no-any-return]
        if "rule" in node.params:
            return node.rebuild(inputs)
        results = with_bodies(node, inputs, lambda body: opened(body, unroll=unroll))
        if node.op is not scan or not results:
            return results
        loop = results[0].inputs[0]
        return _as_map(loop) or _without_delays(loop) or (unroll and _unrolled(loop)) or results

    return program.rewrite(visit) if any(node.op in CLOSED for node in program.walk()) else program


def _unrolled(loop: Node) -> list[Node] | None:
    body, length, count = loop.params["body"], loop.params["length"], loop.params["carries"]
    if not 0 < length <= _MOST_STEPS or length * len(list(body.walk())) > _MOST_UNROLLED:
        return None
    (fixed, carry, xs), steps = split(loop.inputs, loop.params["consts"], count), {}
    for at in reversed(range(length)) if loop.params["reverse"] else range(length):
        carry, steps[at] = split(body.inline(*fixed, *carry, *[build.take_one(x, 0, at) for x in xs]), count)
    return [*carry, *[build.stack(ys, 0) for ys in zip(*[steps[at] for at in range(length)])]]


def _stride(before: Node, after: Node) -> int | None:
    """What each step adds to a carry that counts."""
    counts = is_integer(before.dtype) and not before.ndim and after.op is ew.add and after.inputs[0] is before
    return int(stride) if counts and (stride := uniform_value(after.inputs[1])) is not None else None


def _updates(before: Node, after: Node, carried: Container[Node]) -> list[Node] | None:
    """The equations from a carry to its next value, if they only add or write what no carry affects."""
    chain: list[Node] = []
    while after is not before:
        operands = [x for x in after.inputs if x in carried]
        if len(operands) != 1 or not (after.op is ew.add or operands[0] is after.inputs[0]):
            return None
        chain.insert(0, after)
        after = operands[0]
    # Writes that are out of range go to a spare place, which is added before them and cut off after.
    spare = {x for last in chain if _cuts_off_spare(last) for x in (last, last.inputs[0].inputs[0])}
    steps = [node for node in chain if node not in spare]
    adds_or_writes = all(x.op in (ew.add, ew.sub, gathering.scatter) and not x.params.get("batch") for x in steps)
    in_any_order = len(steps) == 1 or not any(x.params.get("overwrite") for x in steps)
    return chain if adds_or_writes and in_any_order else None


def _cuts_off_spare(node: Node) -> bool:
    if node.op is not shape.slice_ or node.inputs[0].op is not gathering.scatter:
        return False
    padded, axis = node.inputs[0].inputs[0], node.inputs[0].params["axis"]
    adds_one = padded.op is shape.pad and padded.params == {
        "axes": (axis,),
        "before": (0,),
        "after": (1,),
        "between": (0,),
    }
    return (
        adds_one
        and node.shape == padded.inputs[0].shape
        and {*node.params["starts"]} == {0}
        and {*node.params["steps"]} == {1}
    )


def _without_delays(loop: Node) -> list[Node] | None:
    """The results of a scan that is a map, once the carries that hold only the step before are shifted arrays."""
    body, length, reverse = loop.params["body"], loop.params["length"], loop.params["reverse"]
    counts = loop.params["consts"], loop.params["carries"]
    (fixed, starts, xs), (own_fixed, before, own_xs) = split(loop.inputs, *counts), split(body.inputs, *counts)
    carried = _reached(body, before)
    at = next((at for at, y in enumerate(body.outputs[: counts[1]]) if y not in carried), None)
    if at is None or not length:
        return None
    step = Program([*own_xs, *own_fixed], [body.outputs[at]])
    (after,) = requests.vmap.bind([*xs, *fixed], {"body": step, "mapped": len(xs), "size": length})
    every = build.concatenate([build.new_axis(starts[at], 0), after][:: -1 if reverse else 1], 0)
    delayed = build.slice_axis(every, 0, int(reverse), length + reverse)
    rest = Program([*own_fixed, *_but(before, at), before[at], *own_xs], _but(body.outputs, at))
    params = {**loop.params, "body": rest, "carries": counts[1] - 1}
    results = scan.bind([*fixed, *_but(starts, at), delayed, *xs], params)
    found = results and (_as_map(results[0].inputs[0]) or _without_delays(results[0].inputs[0]))
    return None if found is None else [*found[:at], build.take_one(every, 0, 0 if reverse else length), *found[at:]]


def _but(nodes: Sequence[Node], at: int) -> list[Node]:
    return [*nodes[:at], *nodes[at + 1 :]]


def _reached(body: Program, sources: Iterable[Node]) -> set[Node]:
    found = set(sources)
    for node in body.nodes:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def _as_map(loop: Node) -> list[Node] | None:
    """The results of a scan in which no step reads what another has computed."""
    body, length, counts = loop.params["body"], loop.params["length"], (loop.params["consts"], loop.params["carries"])
    if not length or (loop.params["reverse"] and counts[1]):
        return None
    fixed, starts, xs = split(loop.inputs, *counts)
    own_fixed, before, own_xs = split(body.inputs, *counts)
    after, ys = split(body.outputs, counts[1])
    strides = {x: stride for x, y in zip(before, after) if (stride := _stride(x, y)) is not None}
    carried = _reached(body, set(before).difference(strides))
    chains = [[] if x in strides else _updates(x, y, carried) for x, y in zip(before, after)]
    if None in chains or not carried.isdisjoint(ys):
        return None

    parts = [x for chain in chains for node in chain or () for x in node.inputs if x not in carried]
    counted = {x: _counted(start, strides[x], length + 1) for x, start in zip(before, starts) if x in strides}
    mapped = [*[build.slice_axis(x, 0, 0, length) for x in counted.values()], *xs]
    step = Program([*counted, *own_xs, *own_fixed], [*parts, *ys])
    results = requests.vmap.bind([*mapped, *fixed], {"body": step, "mapped": len(mapped), "size": length})
    stacked, finals = dict(zip(parts, results)), []
    for x, value, chain in zip(before, starts, chains):
        for node in chain or ():
            value = node.op(
                *[value if y in carried else _of_all_steps(node, at, stacked[y]) for at, y in enumerate(node.inputs)],
                **node.params,
            )
        finals.append(build.take_one(counted[x], 0, length) if x in counted else value)
    return [*finals, *results[len(parts) :]]


def _counted(start: Node, stride: int, count: int) -> Node:
    return ew.add(build.broadcast_to(start, (count,)), build.scale(iota(size=count, dtype=start.dtype), stride))


def _of_all_steps(node: Node, at: int, stacked: Node) -> Node:
    """An operand with which one update does the work of them all."""
    if node.op is not gathering.scatter:
        return build.sum_over(stacked, [0])
    return stacked if at == 1 else build.move_axis(stacked, 0, node.params["axis"])
