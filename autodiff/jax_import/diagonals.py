"""A sum of what a constant mask makes zero off a diagonal is a sum of that diagonal.

JAX spells `trace` and `einsum("ii")` so, and users write `H * eye`. The planner builds only the entries of a Hessian
that are read, and a mask reads them all.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from autodiff.derivatives import requests, slicing
from autodiff.jax_import.translation import may_be_active
from autodiff.tracing.reading import known_value
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node, Op, fold
from prims.ir.program import bodies
from prims.ir.types import has_tangent, without
from prims.primitives import build, elementwise as ew
from prims.primitives.uniform import uniform_value
from prims.primitives.views import Axes, operand_axes, own_axes, source

# The mask is looked for among so many nested factors, and larger constants are not searched.
_MOST_FACTORS, _MOST_ENTRIES = 4, 2**24
# The operands whose zeros are zeros of the result.
_FACTORS: dict[Op, tuple[int, ...]] = {ew.mul: (0, 1), ew.div: (0,), ew.neg: (0,)}

_reads_requests: Any = WeakKeyDictionary()


class _Diagonal(NamedTuple):
    """`entries` lie along two `axes` of the summand, from `starts` on."""

    axes: tuple[int, ...]
    starts: tuple[int, ...]
    entries: np.ndarray

    @property
    def is_even(self) -> bool:
        return bool(np.all(self.entries == self.entries[0]))


def sum_along_diagonal(x: Node, summed: tuple[int, ...]) -> Node | None:
    """The sum of `x` over those axes, if it holds a derivative and is zero off a diagonal that the sum crosses."""
    if not has_tangent(x.dtype) or x.ndim < 2 or not x.size or not fold([x], _reads_requests, _reads_request)[0]:
        return None
    if (found := _unmasked(x, own_axes(x), _MOST_FACTORS)) is None or set(found[1].axes).isdisjoint(summed):
        return None
    (bare, (pair, starts, entries)), shape = found, x.shape
    for axis, start in zip(pair, starts):
        bare = build.slice_axis(bare, axis, start, start + len(entries))
    others = without(tuple(range(x.ndim)), pair)
    along = slicing.diagonal(build.transpose(bare, [*others, *pair]), axis=len(others))
    # The diagonal stands for whichever of its axes is kept.
    last, start = min(zip(pair, starts), key=lambda item: item[0] in summed)
    names = [*others, last]
    total = build.sum_over(along, [at for at, axis in enumerate(names) if axis in summed])
    if last not in summed:
        total = build.pad_axis(total, total.ndim - 1, start, shape[last] - start - len(entries))
    return build.transpose(total, np.argsort([axis for axis in names if axis not in summed]).tolist())


def _reads_request(node: Node, operands: list[bool]) -> Sequence[bool]:
    inner = (part for body in bodies(node.params) if node.op is requests.vmap for part in body.walk())
    return [any(operands) or any(part.op in requests.DERIVATIVES for part in (node, *inner))] * len(node.types)


def _unmasked(x: Node, axes: Axes, depth: int) -> tuple[Node, _Diagonal] | None:
    """The diagonal off which `x` is zero, and a node that equals `x` on it, without the mask if that is even."""
    if (diagonal := _diagonal_of(x, axes)) is not None:
        return build.full(x.type, diagonal.entries[0]) if diagonal.is_even else x, diagonal
    if x.op is ew.select:
        condition, *branches = x.inputs
        for mask, (kept, other) in ((condition, branches), (ew.not_(condition), branches[::-1])):
            if uniform_value(other) == 0 and (diagonal := _diagonal_of(mask, axes)) is not None:
                return kept if diagonal.is_even else x, diagonal
    if (inner := operand_axes(x, axes)) is not None:
        found = _unmasked(x.inputs[0], inner, depth)
        return found and (x.rebuild(found[:1])[0], found[1])
    for at in _FACTORS.get(x.op, ()) if depth else ():
        if (found := _unmasked(x.inputs[at], axes, depth - 1)) is not None:
            return x.rebuild([*x.inputs[:at], found[0], *x.inputs[at + 1 :]])[0], found[1]
    return None


def _diagonal_of(mask: Node, axes: Axes) -> _Diagonal | None:
    """The diagonal that holds all nonzero entries of a constant which varies along two axes."""
    if mask.level:
        return None
    negated = mask.op is ew.not_
    core, axes = source(mask.inputs[0] if negated else mask, axes)
    long = [axis for axis in axes if axis is not None]
    if len(long) < 2 or core.size > _MOST_ENTRIES or may_be_active(Tensor(core)):
        return None
    if (value := known_value(Tensor(core))) is None:
        return None
    value = np.squeeze(~value if negated else value)
    varying = [at for at in range(value.ndim) if np.any(value != value.take([0], at))]
    if len(varying) != 2:
        return None
    matrix = value[tuple(slice(None) if at in varying else 0 for at in range(value.ndim))]
    rows, columns = np.nonzero(matrix)
    if np.ptp(columns - rows):
        return None
    entries = matrix[rows[0] : rows[-1] + 1, columns[0] :].diagonal()
    return _Diagonal(tuple(long[at] for at in varying), (int(rows[0]), int(columns[0])), entries)
