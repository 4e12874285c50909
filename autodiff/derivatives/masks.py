"""Masks: boolean nodes, in the shape of a derivative, outside which it is zero whatever was computed there.

`None` is the mask that holds everywhere. A mask that the user drew with `where` is *lasting*: it passes products and
loops, which takes reductions and selections. An *incidental* one, such as that of `relu`, passes only where it is free.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary

from prims.ir.axes import axis_map
from prims.ir.graph import Node, behind, fold
from prims.ir.operators import Composite, composite, decomposition
from prims.ir.types import Shape, has_tangent, without
from prims.primitives import build, elementwise as ew, reduction, shape

Mask = Node | None

_INCIDENTAL = composite("incidental", lambda condition: condition, pointwise=True)
VIEWS = (shape.broadcast, shape.reshape, shape.slice_, shape.transpose)
# A longer conjunction is not taken apart, so that a chain of masks costs linear time.
_MOST_CLAUSES = 8


def is_incidental(mask: Node) -> bool:
    return behind(mask, *VIEWS).op is _INCIDENTAL


def incidental(mask: Node) -> Node:
    return mask if is_incidental(mask) else _INCIDENTAL(mask)


def _unmarked(mask: Node) -> Node:
    return mask.inputs[0] if mask.op is _INCIDENTAL else mask


def _marked_like(sources: Sequence[Node], mask: Node) -> Node:
    return incidental(mask) if any(map(is_incidental, sources)) else mask


def complement(mask: Node) -> Node:
    bare = _unmarked(mask)
    return _marked_like([mask], bare.inputs[0] if bare.op is ew.not_ else ew.not_(bare))


def _are_complements(a: Node, b: Node) -> bool:
    a, b = _unmarked(a), _unmarked(b)
    return (a.op is ew.not_ and a.inputs[0] is b) or (b.op is ew.not_ and b.inputs[0] is a)


def _clauses(mask: Mask) -> list[Node]:
    found: list[Node] = []
    pending = [mask] if mask else []
    while pending:
        node = pending.pop()
        if node.op is ew.and_ and len(found) + len(pending) < _MOST_CLAUSES:
            pending += node.inputs[::-1]
        else:
            found.append(node)
    return list(dict.fromkeys(found))


def intersection(*masks: Mask) -> Mask:
    """The lasting clauses come last, where `lasting` finds them however many the others are."""
    clauses = list(dict.fromkeys(clause for mask in masks for clause in _clauses(mask)))
    groups = [[clause for clause in clauses if is_incidental(clause) is flag] for flag in (True, False)]
    parts = [_marked_like(group, reduce(ew.and_, group)) for group in groups if group]
    return reduce(ew.and_, parts) if parts else None


def union(masks: Sequence[Mask]) -> Mask:
    each = list(map(_clauses, masks))
    common = [clause for clause in each[0] if all(clause in clauses for clauses in each)]
    rests = [intersection(*[clause for clause in clauses if clause not in common]) for clauses in each]
    present = [rest for rest in rests if rest]
    if len(present) < len(rests) or (len(present) == 2 and _are_complements(*present)):
        return intersection(*common)
    firm = list(map(lasting, present))
    if firm == present:
        return intersection(*common, reduce(ew.or_, present))
    return intersection(*common, incidental(reduce(ew.or_, present)), union(firm) if all(firm) else None)


def lasting(mask: Mask) -> Mask:
    """The mask without its incidental clauses."""
    clauses = _clauses(mask)
    kept = [clause for clause in clauses if not is_incidental(clause)]
    return mask if kept == clauses else intersection(*kept)


def as_lasting_as(original: Mask, mask: Node) -> Node:
    """A mask that stands for another on the far side of a body's edge."""
    return mask if lasting(original) else incidental(mask)


def moved(masks: Sequence[Mask], move: Callable[[Sequence[Mask]], Sequence[Mask]]) -> list[Mask]:
    """What `move` makes of the masks. It is run on their lasting clauses too, which keeps those apart."""
    firm, results = list(map(lasting, masks)), move(masks)
    if any(masks) and firm == list(masks):
        return list(results)
    kept = move(firm) if any(firm) else [None] * len(results)
    return [intersection(result and incidental(result), own) for result, own in zip(results, kept)]


def viewed(mask: Node, view: Callable[[Node], Node]) -> Mask:
    """`moved`, for one of the `VIEWS`."""
    return intersection(*map(view, _clauses(mask)))


def as_counts(mask: Mask, like: Node, otherwise: int = 1) -> Node:
    """Ones where the mask holds, for an operator that moves and sums numbers. No mask gives `otherwise`."""
    return build.full(like.type, otherwise) if mask is None else build.convert(mask, like.dtype)


def from_counts(counts: Node) -> Node:
    return ew.ne(counts, build.zeros(counts.type))


def through(node: Node, inputs: Sequence[Node], given: Sequence[Mask], otherwise: int = 1) -> list[Node]:
    """Where a linear equation on `inputs` puts the entries within their masks."""
    counts = [as_counts(mask, x, otherwise) if mask or has_tangent(x.dtype) else x for x, mask in zip(inputs, given)]
    return list(map(from_counts, node.rebuild(counts)))


def projected(mask: Node, axes: Mapping[int, int], target: Shape) -> Node:
    """The mask in another shape, in which its `axes` have counterparts. It holds if it does anywhere along the rest."""
    others = without(tuple(range(mask.ndim)), tuple(axes))
    reduced = reduction.reduce_max(mask, axes=others) if others else mask
    return _marked_like([mask], build.broadcast_along(reduced, target, [axes[axis] for axis in sorted(axes)]))


def axes_in_step(node: Node, operand: int) -> dict[int, int]:
    """For each axis of the result that runs in step with one of that operand, which."""
    rule = axis_map(node)
    assert rule is not None
    names = rule.operands[operand]
    return {axis: names.index(name) for axis, name in enumerate(rule.result) if name is not None and name in names}


_varying: Any = WeakKeyDictionary()


def varying_axes(mask: Node) -> frozenset[int]:
    """The axes along which it is not plain from the program that the node repeats itself."""
    return fold([mask], _varying, _derive_varying)[0]


def _derive_varying(node: Node, operands: list[frozenset[int]]) -> Sequence[frozenset[int]]:
    if node.op is shape.broadcast:
        kept = without(tuple(range(node.ndim)), node.params["axes"])
        return [frozenset(kept[axis] for axis in operands[0])]
    rule = axis_map(node) if node.inputs and not node.op.multiple else None
    if rule is None and isinstance(node.op, Composite):
        return decomposition(node).fold(operands, _derive_varying)
    repeated: set[int] = set()
    if rule is not None:
        names = {None, *[own[axis] for own, axes in zip(rule.operands, operands) for axis in axes]}
        repeated = {axis for axis, name in enumerate(rule.result) if name not in names}
    return [frozenset(at for at, size in enumerate(type_.shape) if size != 1) - repeated for type_ in node.types]
