"""Marks say which direction each number of a local tangent belongs to. Marks go in, and come out moved or regrouped.

    in:  the marks [[1, 2, 3]] of x, through pad(x[1:], (0, 1))
    out: [[2, 3, 0]]

The first axis lists the slots, and the others are the value's, with size 1 where the marks repeat. Directions count
from 1, so the zeros that an operator fills in mark empty slots. Marks are a NumPy array if the program's indices are
known, and otherwise a node.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from autodiff.planner.known import KnownValues
from prims.ir.axes import axis_map, resized
from prims.ir.effort import spend
from prims.ir.graph import Node, behind, fold, placeholder
from prims.ir.interpreter import run_equation
from prims.ir.types import INT32, ArrayType, Shape, is_integer
from prims.primitives import build, shape
from prims.primitives.batching import batch_equation
from prims.primitives.constants import literal

Marks = np.ndarray | Node
# Marks that would have to be broadcast past these sizes, as for all pairs of many particles, are left to the program.
_MOST_COMPARED, _MOST_MOVED = 2**16, 2**22
# For the budget: as many equations could be built in the time that this takes on small marks.
_STEPS_TO_COMPARE, _STEPS_TO_SORT = 4, 10


def stay_known(*sources: Any, shape: Shape = (), limit: int = _MOST_COMPARED) -> bool:
    """Whether the planner can compute on these marks itself, broadcast to one another and to `shape`."""
    if not all(isinstance(marks, np.ndarray) for marks in sources):
        return False
    size = math.prod(np.broadcast_shapes(shape, *[marks.shape for marks in sources]))
    return size <= max(limit, *[64 * marks.size for marks in sources])


def compact(marks: np.ndarray) -> np.ndarray:
    """With size 1 along each of the value's axes on which they repeat."""
    for axis in varying_axes(marks):
        spend()
        along = marks.swapaxes(axis + 1, 0)
        if len(along) and (along[0] == along[-1]).all() and (along == along[0]).all():
            marks = along[:1].swapaxes(0, axis + 1)
    return marks


def as_node(marks: Marks) -> Node:
    return marks if isinstance(marks, Node) else literal(compact(marks))


def varying_axes(marks: Marks) -> list[int]:
    """Counted among the axes of the value."""
    return [axis for axis, size in enumerate(marks.shape[1:]) if size != 1]


def reshaped(marks: Marks, target: Sequence[int]) -> Marks:
    # Equal marks must be one node, whatever shapes they went through.
    return build.reshape(behind(marks, shape.reshape), target) if isinstance(marks, Node) else marks.reshape(target)


def broadcast(marks: Marks, target: Shape) -> Marks:
    return build.broadcast_to(marks, target) if isinstance(marks, Node) else np.broadcast_to(marks, target)


def renamed(marks: Marks, names: Sequence[Hashable], target: Sequence[Hashable]) -> Marks:
    """For a value whose axes have the names `target`, as in einsum. The marks must repeat along all that it lacks."""
    long = varying_axes(marks)
    sizes = {names[axis]: marks.shape[axis + 1] for axis in long}
    order = sorted(range(len(long)), key=lambda at: target.index(names[long[at]]))
    if order != sorted(order):
        squeezed, axes = reshaped(marks, [marks.shape[0], *sizes.values()]), [0, *[at + 1 for at in order]]
        marks = build.transpose(squeezed, axes) if isinstance(squeezed, Node) else squeezed.transpose(axes)
    return reshaped(marks, [marks.shape[0], *[sizes.get(name, 1) for name in target]])


def moved(marks: Marks, node: Node, operand: int, known: KnownValues) -> Marks:
    """Through a primitive that copies entries. Of its operands, the one at `operand` has these marks."""
    rule = axis_map(node)
    assert rule is not None
    indices = [at for at, x in enumerate(node.inputs) if is_integer(x.dtype)]
    read = {name for at in indices for name in rule.operands[at]}
    short = {name for name, size in zip(rule.operands[operand], marks.shape[1:]) if size == 1} - read - {None}
    narrow = [
        x
        if at in indices
        else build.zeros(ArrayType(tuple(1 if n in short else s for n, s in zip(names, x.shape)), INT32))
        for at, (x, names) in enumerate(zip(node.inputs, rule.operands))
    ]
    narrow[operand] = placeholder(narrow[operand].type)
    (equation,) = resized(node, narrow, {axis: 1 for axis, name in enumerate(rule.result) if name in short})
    values: dict[Node, Any] = {node.inputs[at]: known(node.inputs[at]) for at in indices}
    whole = (marks.shape[0], *narrow[operand].shape)
    is_known = stay_known(marks, shape=whole, limit=_MOST_MOVED) and all(value is not None for value in values.values())
    narrow[operand] = placeholder(ArrayType(whole, INT32)) if is_known else build.broadcast_to(as_node(marks), whole)
    ((result, _),) = batch_equation(equation, [(x, at == operand) for at, x in enumerate(narrow)], whole[0])
    if not is_known:
        return result
    return compact(fold([result], values | {narrow[operand]: broadcast(marks, whole)}, run_equation)[0])


def distinct(marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each entry, its different directions in order, and the slot among those of each mark, counted from 1."""
    spend(_STEPS_TO_SORT)
    order = np.argsort(marks, axis=0, kind="stable")
    ascending = np.take_along_axis(marks, order, 0)
    ranks = np.cumsum(np.diff(ascending, axis=0, prepend=0) != 0, axis=0, dtype=np.int32)
    union, slots = np.zeros((ranks.max() + 1, *marks.shape[1:]), np.int32), np.empty_like(ranks)
    np.put_along_axis(union, ranks, ascending, 0)
    np.put_along_axis(slots, order, ranks, 0)
    return union[1:], slots


def have_repeats(marks: np.ndarray) -> bool:
    """Whether some entry has one direction in two slots."""
    ascending = np.sort(marks, axis=0) if len(marks) > 1 else marks
    return bool(np.any((ascending[1:] == ascending[:-1]) & (ascending[1:] != 0)))


def agreement(first: Marks, second: Marks) -> int | None:
    """In how many places both have the same direction, if they have different ones nowhere and can be one term."""
    if first is second or first.shape[0] != second.shape[0] or not stay_known(first, second):
        return first.size if first is second else None
    spend(_STEPS_TO_COMPARE)
    a, b = np.broadcast_arrays(first, second)  # type: ignore[arg-type]
    # Most pairs differ all over, which a few entries show.
    for part in (tuple(slice(None, None, size // 8 + 1) for size in a.shape), ...):
        both = (a[part] != 0) & (b[part] != 0)
        if np.any(both & (a[part] != b[part])):
            return None
    return None if len(a) > 1 and not both.all() and have_repeats(np.maximum(a, b)) else int(both.sum())
