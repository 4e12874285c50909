"""An axis of some nodes goes in. Where it is in any later node comes out, which proves that rows are independent.

in:  axis 0 of x, asked of sin(x).T and of x - mean(x, axis=0)
out: axis 1, and `MIXED`
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from autodiff.planner.jets import JET, Facts
from autodiff.planner.named_axes import BIND_AXIS, PSUM, UNBIND_AXIS, AxisName
from autodiff.planner.sharing import is_extreme
from prims.ir.axes import MIXED, follow_axis
from prims.ir.graph import Node, fold, topological
from prims.primitives import build, elementwise as ew, reduction, shape

_MOST_SUMMANDS = 16
# Where a node has the rows: along an axis, along a named axis, `MIXED`, or `None` if they do not reach it.
BatchPosition = int | AxisName | None


def _follow(node: Node, rows: list[BatchPosition]) -> Sequence[BatchPosition]:
    present = {where for where in rows if where is not None}
    if node.op is JET:
        return [rows[0] if all(where is None for where in rows[2::2]) else MIXED]
    if node.op is BIND_AXIS and rows[0] == node.params["axis"]:
        return [node.params["axis_name"]]
    if node.op in (UNBIND_AXIS, PSUM) and rows[0] == node.params["axis_name"]:
        return [node.params.get("axis", MIXED)]
    if any(isinstance(where, AxisName) for where in present):
        return [present.pop() if len(present) == 1 else MIXED] * len(node.types)
    return follow_axis(node, rows)  # type: ignore[arg-type]


class RowMap:
    """Follows one axis of some nodes through everything that reads them."""

    def __init__(self, sources: Mapping[Node, int]) -> None:
        self._rows: dict[Node, Any] = dict(sources)

    def __getitem__(self, node: Node) -> BatchPosition:
        return fold([node], self._rows, _follow)[0]

    def first_to_mix(self, outputs: Sequence[Node]) -> str:
        """The name of the first operator at which rows meet."""
        mixed = [y for y in outputs if self[y] == MIXED]
        return next(x.op.name for x in topological(mixed) if self._rows.get(x) == MIXED)

    def spread(self, weight: Node, like: Node) -> Node | None:
        """One weight per row, in the shape of `like`; `None` if that has no rows."""
        where, flat = self[like], build.reshape(weight, (weight.size,))
        if isinstance(where, AxisName):
            return build.broadcast_to(BIND_AXIS(flat, axis_name=where, axis=0), like.shape)
        return None if where in (None, MIXED) else build.broadcast_along(flat, like.shape, [where or 0])


def rows_between(seeds: Sequence[Node], target: Node, facts: Facts) -> RowMap | None:
    """The axis of the seeds that runs in step with the only long axis of `target`, if there is one."""
    long = [axis for axis, size in enumerate(target.shape) if size != 1]
    if len(long) != 1 or any(seed in facts[other].tags for seed in seeds for other in seeds if other is not seed):
        return None
    for axis in range(min(seed.ndim for seed in seeds)):
        if all(seed.shape[axis] == target.size for seed in seeds):
            rows = RowMap(dict.fromkeys(seeds, axis))
            if rows[target] == long[0]:
                return rows
    return None


def summands(node: Node, factor: float, facts: Facts) -> list[tuple[Node, float]]:
    """Look through sums and constant scales: the sum of `node` times `factor` is that of the pairs returned."""
    pending = [(node, factor)]
    found: list[tuple[Node, float]] = []
    while pending:
        node, factor = pending.pop()
        scalar = node.size == 1 and len(pending) + len(found) < _MOST_SUMMANDS
        numbers = [facts.number(x) for x in node.inputs] if scalar and node.op in (ew.mul, ew.div) else [None, None]
        if any(is_extreme(Fraction(number), node.dtype) for number in (factor, *numbers) if number):
            # Multiplied together here, such scales would overflow.
            numbers = [None, None]
        if node.op is reduction.reduce_sum or (scalar and node.op is shape.reshape):
            pending.append((node.inputs[0], factor))
        elif scalar and node.op in (ew.add, ew.sub, ew.neg):
            signs = {ew.add: (1, 1), ew.sub: (1, -1), ew.neg: (-1,)}[node.op]
            pending += [(x, sign * factor) for x, sign in zip(node.inputs, signs)]
        elif numbers[1]:
            pending.append((node.inputs[0], factor * numbers[1] if node.op is ew.mul else factor / numbers[1]))
        elif numbers[0] and node.op is ew.mul:
            pending.append((node.inputs[1], factor * numbers[0]))
        else:
            found.append((node, factor))
    return found
