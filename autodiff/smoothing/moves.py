"""What the operators that move, join or sum entries make of terms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autodiff.derivatives import gathering, slicing
from autodiff.derivatives.requests import identity
from autodiff.smoothing.terms import INDEX, Labels, Part, Term, combined, known_positions, size_of
from prims.ir.axes import axis_map
from prims.ir.graph import Node
from prims.ir.interpreter import constant_value
from prims.ir.types import INT32, has_tangent, replaced, without
from prims.primitives import build, elementwise as ew, reduction, shape
from prims.primitives.constants import literal
from prims.primitives.views import operand_axes, own_axes

_SLICES = (shape.slice_, shape.reverse, slicing.strided_slice)


def moved(node: Node, term: Term) -> Term | None:
    """The result of a linear equation whose first operand is the term."""
    op, x, labels = node.op, node.inputs[0], own_axes(node)
    if op is identity:
        return term
    if (inner := operand_axes(node, labels)) is not None:
        old = dict(zip(inner, term.axes))
        return term.along(tuple(None if axis is None else old.get(axis, ("new", axis)) for axis in labels))
    if op is reduction.reduce_sum and has_tangent(x.dtype):
        return term.along(without(term.axes, node.params["axes"]), dict(zip(term.axes, x.shape)))
    if op is slicing.diagonal and term.axes[-2:] == (INDEX, INDEX):
        return term.along(term.axes[:-1])
    if term.axes.count(INDEX) > 1:
        return None
    if op is shape.reshape:
        return _reshaped(node, term)
    if op is slicing.diagonal_grad:
        return term.along((*term.axes, INDEX)) if term.axes[-1] == INDEX else None
    if op in _SLICES:
        places = {axis: Part.of(literal(_read(node, x, axis)), (labels[axis],)) for axis in node.params["axes"]}
        return _taken(term, places, labels)
    if op is slicing.strided_slice_grad:
        return _put_back(node, term)
    return _gathered(node, term) if op is gathering.gather else None


def _reshaped(node: Node, term: Term) -> Term | None:
    """Axes are merged or split, such as those of a batch, and that of the eigenvalues is kept."""
    rule = axis_map(node)
    assert rule is not None
    old = tuple(label for label, name in zip(term.axes, rule.operands[0]) if name is None and label is not None)
    axes = [("new", at) if name is None else term.axes[name] for at, name in enumerate(rule.result)]
    new = {axes[at]: size for at, size in enumerate(node.shape) if rule.result[at] is None and size > 1}

    def change(part: Part) -> Part:
        rest = tuple(label for label in part.labels if label not in old)
        if rest == part.labels:
            return part
        whole = part.spread(rest + old, dict(zip(term.axes, node.inputs[0].shape)) | part.sizes)
        return Part(build.reshape(whole, [*whole.shape[: len(rest)], *new.values()]), (*rest, *new))

    labels = tuple(label if size > 1 else None for label, size in zip(axes, node.shape))
    return None if INDEX in old else term.map(change).along(labels)


def _read(slice_: Node, whole: Node, axis: int) -> Any:
    """The positions along an axis that a slice reads, or that its gradient writes."""
    op = slicing.strided_slice if slice_.op is slicing.strided_slice_grad else slice_.op
    read: Any = constant_value(op(build.positions(whole.shape, axis), **slice_.params))
    return read[tuple(slice(None) if at == axis else 0 for at in range(whole.ndim))]


def _taken(term: Term, places: dict[int, Part], labels: Labels) -> Term:
    """The entries at some places along axes. The labels of those, and `labels`, are positions of axes."""
    for axis, found in places.items():
        if term.axes[axis] is not None:
            term = term.taken(term.axes[axis], Part(found.node, tuple(term.axes[at] for at in found.labels)))
    return term.along(
        tuple(None if new is None else ("new", new) if old is None else old for old, new in zip(term.axes, labels))
    )


def _gathered(node: Node, term: Term) -> Term | None:
    (x, index), axis, batch = node.inputs, node.params["axis"], node.params["batch"]
    if index.shape[-1] != 1 or node.ndim > x.ndim:
        return None
    # An index without an axis of its own is read like one with an axis of size 1.
    dropped = () if node.ndim == x.ndim else (axis,)
    labels = own_axes(node) if not dropped else replaced(own_axes(x), axis, None)  # type: ignore[arg-type]
    places = Part.of(build.convert(index, INT32), (*labels[:batch], *[labels[axis]] * (not dropped), None))
    found = _taken(term, {axis: places}, labels)
    return found.along(without(found.axes, dropped))


def _known_eigenpairs(term: Term, axis: int) -> np.ndarray | None:
    """Which eigenpair each entry along an axis reads, if that is all that tells those entries apart."""
    along = term.axes[axis] == INDEX or (term.axes[axis] is None and not term.chosen.labels)
    shared = not any(INDEX in part.labels for part in term.parameters) and set(term.chosen.labels) <= {INDEX}
    known = constant_value(term.chosen.node) if along and shared and term.is_entrywise else None
    return None if known is None else known.ravel()


def _with_eigenpairs(term: Term, axis: int, chosen: np.ndarray) -> Term:
    return replace(term, axes=replaced(term.axes, axis, INDEX), chosen=Part(known_positions(chosen), (INDEX,)))


def _put_back(node: Node, term: Term) -> Term | None:
    """Some eigenpairs in their own places among zeros, as in `V.at[:, -1].multiply(d)`."""
    (axis, *others), size = node.params["axes"], size_of(term.spectrum)
    if others or node.shape[axis] != size or (chosen := _known_eigenpairs(term, axis)) is None:
        return None
    if not np.array_equal(chosen, _read(node, node, axis)):
        return None
    kept = Part(literal(np.isin(np.arange(size), chosen)), (INDEX,))
    return combined(lambda y, flag: build.keep_where(flag, y), [_with_eigenpairs(term, axis, np.arange(size)), kept])


def joined(node: Node, terms: Sequence[Term]) -> Term | None:
    """A stack or a concatenation of terms of different eigenpairs, as in `array([f(λ₀), f(λ₁), f(λ₂)])`."""
    axis = node.params["axis"]
    if node.ndim > node.inputs[0].ndim:
        terms = [term.along((*term.axes[:axis], None, *term.axes[axis:])) for term in terms]
    each = [chosen for term in terms if (chosen := _known_eigenpairs(term, axis)) is not None]
    kinds = {(term.spectrum, term.matrix, term.rows, term.factors, term.dtype) for term in terms}
    if len(each) < len(terms) or len(kinds) > 1 or node.shape[axis] < 2:
        return None
    whole = [_with_eigenpairs(term, axis, np.concatenate(each)) for term in terms]
    result, owners = whole[0], np.repeat(np.arange(len(terms)), list(map(len, each)))
    for number, term in enumerate(whole):
        if term != result:
            own = Part(literal(owners == number), (INDEX,))
            result = combined(lambda other, flag, y: ew.select(flag, y, other), [result, own, term])
    return result
