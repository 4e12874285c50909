"""A program goes in, and comes out with each region multiplied out anew if that saves work."""

from collections.abc import Collection, Container

from prims.cost import work
from prims.ir.graph import PICK, Node, copy_equation, fold, interning, topological
from prims.ir.program import Program
from prims.passes.loops import Loop
from prims.passes.reordering.concatenations import split_concatenations
from prims.passes.reordering.factored import Factoring
from prims.passes.reordering.loops import with_products_inside
from prims.passes.reordering.order import multiplied_out
from prims.passes.reordering.regions import Regions
from prims.passes.reordering.terms import Factored, Unfactorable
from prims.passes.simplify import simplify
from prims.primitives import shape
from prims.primitives.contraction import dot
from prims.primitives.control import scan, while_
from prims.primitives.reduction import REDUCTIONS

# A rewrite must leave at most this share of a region's cost, and save enough to be worth compiling.
_MOST_LEFT, _LEAST_SAVED = 0.75, 2**20
# Together the rewrites must save this share of the program's cost.
_LEAST_SHARE = 1 / 16
_PER_ENTRY_PASSED, _PER_LAUNCH, _PER_EQUATION = 4, 2**16, 2**15
_MOST_NODES = 96


def reorder_products(program: Program) -> Program:
    regions = Regions(program)
    if work(regions.linear).total < _LEAST_SAVED // 4:
        return program
    if loops := _cheaper_loops(program, regions):
        program = _replaced(program, loops)
        regions = Regions(program)
    joined = {x for node in program.nodes if node.op is shape.concatenate for x in node.inputs}
    if joined and not joined.isdisjoint(bulky := regions.bulky(lambda _: True)):
        split = simplify(split_concatenations(program, bulky, regions.linear))
        if (found := _reordered(split, Regions(split))) is not split:
            return min(_reordered(program, regions), found, key=lambda other: _cost(other.nodes))
    return _reordered(program, regions)


def _cost(nodes: Collection[Node]) -> int:
    """A thin product is bound by the memory that it passes over, and a tiny equation by its launch."""
    passed = sum(x.size for node in nodes if node.op is dot for x in (node, *node.inputs))
    launches = sum(node.op is dot or node.op in REDUCTIONS.values() for node in nodes)
    return work(nodes).total + _PER_ENTRY_PASSED * passed + _PER_LAUNCH * launches + _PER_EQUATION * len(nodes)


def _cheaper_loops(program: Program, regions: Regions) -> dict[Node, Node]:
    """Other results for the loops whose steps are cheaper on the factors of an operand than on the operand."""
    loops = [node for node in program.nodes if node.op in (scan, while_)]
    bulky, better = regions.bulky(lambda _: True) if loops else {}, {}
    for node in loops:
        if moved := with_products_inside(loop := Loop.of(node), bulky):
            body = reorder_products(simplify(moved.body))
            if _cost(body.nodes) <= _cost(loop.body.nodes):
                better[node] = moved._replace(body=body).bind()
    picks = (y for y in program.nodes if y.op is PICK and y.inputs[0] in better)
    return {y: better[y.inputs[0]][y.params["index"]] for y in picks}


def _reordered(program: Program, regions: Regions) -> Program:
    tried: set[frozenset[Node]] = set()
    total = _cost(program.nodes)
    for search in Regions.SEARCHES:
        unstored = search(regions)
        groups = [group for group in regions.connected(unstored) if len(group) <= _MOST_NODES]
        groups = [group for group in groups if _cost(group) > _LEAST_SAVED and frozenset(group) not in tried]
        tried.update(map(frozenset, groups))
        if sum(map(_cost, groups)) < _LEAST_SHARE * total:
            continue
        written, opaque = {*program.inputs, *program.nodes}, {node for group in groups for node in group}
        found = [_cheaper(group, unstored, Factoring(opaque), written) for group in groups]
        if sum(saved for _, saved in found) >= _LEAST_SHARE * total:
            program = simplify(_replaced(program, {old: new for own, _ in found for old, new in own.items()}))
            regions, total = Regions(program), _cost(program.nodes)
    return program


def _cheaper(
    group: list[Node], unstored: Container[Node], factoring: Factoring, written: set[Node]
) -> tuple[dict[Node, Node], int]:
    """Other equations for the values of the group that are stored, and the cost that they save."""
    stored: dict[Node, Factored] = {}
    found: dict[Node, Node] = {}
    before = after = _cost(group)
    try:
        with interning():
            for node in group:
                (factoring.forms if node in unstored else stored)[node] = factoring.of(node)
            for node, form in stored.items():
                found[node] = multiplied_out(form, node.type)
                after = _cost(topological(found.values(), written))
                if after > min(_MOST_LEFT * before, before - _LEAST_SAVED):
                    return {}, 0
    except Unfactorable:
        return {}, 0
    return found, before - after


def _replaced(program: Program, replacements: dict[Node, Node]) -> Program:
    """The replacements read the program's own nodes, and among them others that are replaced."""

    def build_outputs(*inputs: Node) -> list[Node]:
        new = dict(zip(program.inputs, inputs))
        for node in filter(replacements.__contains__, program.nodes):
            (new[node],) = fold([replacements[node]], new, copy_equation)
        return fold(program.outputs, new, copy_equation)

    return Program.build(program.input_types, build_outputs)
