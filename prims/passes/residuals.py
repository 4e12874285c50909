"""Hand a scan the products that an earlier one has computed.

A backward loop is given each step's carry, and computes the step again. That is quicker than storing pointwise work,
but not than storing a product.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from prims.cost import WORK_PER_BYTE, work
from prims.ir.graph import PICK, Node, copy_equation, fold, interning, placeholder, topological
from prims.ir.program import Program
from prims.passes.loops import Loop, tidy_loops
from prims.primitives.contraction import dot
from prims.primitives.control import scan
from prims.primitives.convolution import conv
from prims.target import Target

# Residuals may take this part of the memory limit.
_SHARE = 0.25


class _Residual(NamedTuple):
    loop: Node
    value: Node


def keep_residuals(program: Program, target: Target) -> Program:
    if not (reads := _residuals_to_read(program, _SHARE * target.memory_limit())):
        return program
    kept: dict[Node, list[Node]] = defaultdict(list)
    for loop, value in dict.fromkeys(residual for own in reads.values() for residual in own.values()):
        kept[loop].append(value)
    stacked: dict[_Residual, Node] = {}

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if node not in reads and node not in kept:
            return node.rebuild(inputs)
        loop, given = Loop.of(node), reads.get(node, {})
        consts, carry, xs = loop.split(inputs)
        outputs, names = [*loop.body.outputs, *kept[node]], [*loop.body.inputs, *given]
        step = lambda *arguments: fold(outputs, dict(zip(names, arguments)), copy_equation)
        results = Loop.build(loop.steps, consts, carry, [*xs, *map(stacked.__getitem__, given.values())], step).bind()
        stacked.update(zip([_Residual(node, value) for value in kept[node]], results[len(node.types) :]))
        return results[: len(node.types)]

    return tidy_loops(program.rewrite(visit))


def _residuals_to_read(program: Program, room: float) -> dict[Node, dict[Node, _Residual]]:
    """For each scan, the products of its body that it had better read, and where they are first computed."""
    first: dict[tuple[int, Node], _Residual] = {}
    stored: set[_Residual] = set()
    reads: dict[Node, dict[Node, _Residual]] = {}
    for node, meanings in _meanings(program).items():
        body, length = node.params["body"], node.params["length"]
        sources = {x: first.setdefault((length, meanings[x]), _Residual(node, x)) for x in body.nodes if _is_costly(x)}
        known = {x: source for x, source in sources.items() if source.loop is not node}
        computed = topological(body.outputs, {*body.inputs, *known})
        read = set(body.outputs).union(*[x.inputs for x in computed])
        own = {x: source for x, source in known.items() if x in read}
        nbytes = length * sum(source.value.type.nbytes for source in set(own.values()) - stored)
        if own and nbytes <= room:
            reads[node], room = own, room - nbytes
            stored.update(own.values())
    return reads


def _is_costly(node: Node) -> bool:
    return node.op in (dot, conv) and work([node]).products > WORK_PER_BYTE * node.type.nbytes


def _meanings(program: Program) -> dict[Node, dict[Node, Node]]:
    """For each scan, a node for each value of its body. Values with one node are equal, position by position."""
    loops = [node for node in program.nodes if node.op is scan]
    whole: dict[Node, Node] = {}
    sliced: dict[Node, Node] = {}
    meanings: dict[Node, dict[Node, Node]] = {}

    def slice_of(x: Node, inner: Node) -> Node:
        loop = x.inputs[0] if x.op is PICK else x
        if loop.op is scan and x.params["index"] >= loop.params["carries"]:
            return meanings[loop][loop.params["body"].outputs[x.params["index"]]]
        return sliced.setdefault(x, inner)

    with interning():
        for node in loops if len(loops) > 1 else ():
            loop = Loop.of(node)
            # Two scans may share a body, and so its inputs.
            consts, carry, xs = loop.split([placeholder(type_) for type_ in loop.body.input_types])
            inputs = [*map(whole.setdefault, loop.consts, consts), *carry, *map(slice_of, loop.xs, xs)]
            meanings[node] = dict(zip(loop.body.inputs, inputs))
            fold(loop.body.outputs, meanings[node], copy_equation)
    return meanings
