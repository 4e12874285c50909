"""What tiling may not compute twice.

A later loop recomputes the rows that it needs, and two computations of a value can differ in the last bit. That is
rounding, until the value meets a copy of its first computation: no `x` would equal `max(x)`, and `sqrt(x - min(x))`
would be NaN. There the later loop reads what the earlier one stored.
"""

from prims.ir.graph import Node
from prims.ir.program import Program, bodies
from prims.ir.types import has_tangent
from prims.passes.regions import TiledRegion
from prims.primitives import elementwise as ew, reduction
from prims.primitives.contraction import dot
from prims.primitives.convolution import conv
from prims.primitives.indexing import scatter

# The last bit of an operand can change the whole result.
_STEPS = (ew.eq, ew.ne, ew.lt, ew.le, ew.sign, ew.signbit, ew.floor, ew.round_, reduction.argsort)
# Operands of equal size give exactly 0 or 1.
_CANCELLING = (ew.add, ew.sub, ew.div, ew.rem)


def store_ties(program: Program, rows: TiledRegion) -> None:
    """Fill in `rows.stored`."""
    stage = rows.stages(program)
    if not any(stage[node] for node in rows.reads):
        return
    copies, watched = _copies(program, rows), set[Node]()
    for node in reversed(program.nodes):
        sources = rows.sources(node)
        cancels = node.op in _CANCELLING and _reads_copy(node, rows, copies)
        if (
            cancels
            or _is_step(node)
            or _may_tie_inside(node, rows, copies)
            or (node in watched and not _rounds_ties_away(node, rows))
        ):
            watched.update(read.node for read, _ in sources)
            earlier = [read.node for read, same in sources if same and stage[read.node] < stage[node]]
            rows.stored.update((node, x) for x in earlier if x in rows.axis and has_tangent(x.dtype))


def _is_step(node: Node) -> bool:
    return node.op in _STEPS or (node.op is ew.convert and not has_tangent(node.dtype))


def _may_tie_inside(node: Node, rows: TiledRegion, copies: set[Node]) -> bool:
    """Whether a loop or a branch gets an extreme, or gets stored rows and compares something."""
    if node not in rows.inner:
        return False
    compares = any(_is_step(inner) for body in bodies(node.params) for inner in body.walk())
    return any(_is_copy(x, same, rows, copies) for (x, axis), same in rows.sources(node) if compares or axis is None)


def _adds_up(node: Node) -> bool:
    return node.op in (dot, conv, reduction.reduce_sum) or (node.op is scatter and node.params["reducer"] == "sum")


def _rounds_ties_away(node: Node, rows: TiledRegion) -> bool:
    return _adds_up(node) or (node.op is ew.mul and all(same for _, same in rows.sources(node)))


def _copies(program: Program, rows: TiledRegion) -> set[Node]:
    """What is made, without a sum and without recomputing, from the extremes or the rows that a loop gave."""
    copies: set[Node] = set()
    for node in program.nodes:
        recomputes = any(same and has_tangent(x.dtype) and x not in copies for (x, _), same in rows.sources(node))
        if not recomputes and not _adds_up(node) and _reads_copy(node, rows, copies):
            copies.add(node)
    return copies


def _reads_copy(node: Node, rows: TiledRegion, copies: set[Node]) -> bool:
    return any(_is_copy(x, same, rows, copies) for (x, _), same in rows.sources(node))


def _is_copy(x: Node, same: bool, rows: TiledRegion, copies: set[Node]) -> bool:
    return x in copies or (x in rows.reads and not same and rows.reducer.get(x) != "sum")
