"""Einstein summation. Diagonals and sums come first, then products of pairs in the order that opt_einsum finds."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import opt_einsum

from autodiff.numpy.products import contract
from autodiff.numpy.reshaping import diagonal
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_node, promote
from autodiff.tracing.tensor import Array, Tensor
from prims.ir.graph import Node
from prims.ir.types import BOOL, Shape, without
from prims.primitives import build

__all__ = ["einsum"]

# A letter's code or a sublist's number names an axis. The axes under `...` are numbered from the last, -1, downwards.
Labels = tuple[int, ...]


class _Term(NamedTuple):
    node: Node
    labels: Labels


def _letters(part: str) -> list[Any]:
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", part):
        raise ValueError(f"the subscripts {part!r} must be letters, with at most one '...'")
    return [... if letter == "." else ord(letter) for letter in part.replace("...", ".")]


def _numbers(sublist: Any) -> list[Any]:
    items = list(sublist)
    if items.count(...) > 1 or any(item is not ... and item < 0 for item in items):
        raise ValueError(f"the sublist {items} must hold non-negative integers, with at most one ...")
    return items


def _parse(arguments: Sequence[Any]) -> tuple[Sequence[Any], list[list[Any]], list[Any] | None]:
    """The operands, their subscripts, and the result's if they are given."""
    if len(arguments) < 2:
        raise ValueError("give the subscripts and at least one operand")
    if not isinstance(arguments[0], str):
        output = _numbers(arguments[-1]) if len(arguments) % 2 else None
        return arguments[:-1:2], [_numbers(sublist) for sublist in arguments[1::2]], output
    inputs, arrow, result = arguments[0].replace(" ", "").partition("->")
    parts = inputs.split(",")
    if len(parts) != len(arguments) - 1:
        raise ValueError(f"the subscripts name {len(parts)} operands, but {len(arguments) - 1} are given")
    return arguments[1:], [_letters(part) for part in parts], _letters(result) if arrow else None


def _labels(subscripts: list[Any], unnamed: int) -> Labels:
    return tuple(label for item in subscripts for label in (range(-unnamed, 0) if item is ... else [item]))


def _term(node: Node, subscripts: list[Any]) -> _Term:
    labels = _labels(subscripts, node.ndim - len(subscripts) + 1)
    if len(labels) != node.ndim:
        raise ValueError(f"{len(labels)} subscripts do not fit the shape {node.shape}; give one per axis, or use '...'")
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second = [at for at, label in enumerate(labels) if label == repeated[0]][:2]
        if node.shape[first] != node.shape[second]:
            raise ValueError("a subscript that is repeated in an operand must name axes of one size")
        node = diagonal(Tensor(node), 0, first, second)._node
        labels = (*without(labels, (first, second)), repeated[0])
    return _Term(node, labels)


def _result_labels(inputs: list[list[Any]], output: list[Any] | None, terms: list[_Term]) -> Labels:
    present = {label for term in terms for label in term.labels}
    if output is None:
        counts = Counter(item for subscripts in inputs for item in subscripts if item is not ...)
        output = [..., *sorted(label for label, count in counts.items() if count == 1)]
    # As in JAX, the axes under `...` are summed if the result leaves them out.
    labels = _labels(output, -min(present | {0}))
    if len(set(labels)) < len(labels) or not present.issuperset(labels):
        raise ValueError("each subscript of the result must appear there once, and in an operand")
    return labels


def _without_stretched_axes(terms: list[_Term]) -> list[_Term]:
    """Drop each axis of size 1 that broadcasts: the product takes it from another operand."""
    sizes: dict[int, int] = {}
    for node, labels in terms:
        for label, size in zip(labels, node.shape):
            if size != 1 and sizes.setdefault(label, size) != size:
                raise ValueError(f"one subscript names axes of the sizes {sizes[label]} and {size}; they must match")

    def narrowed(node: Node, labels: Labels) -> _Term:
        stretched = tuple(at for at, label in enumerate(labels) if node.shape[at] == 1 and label in sizes)
        return _Term(build.reshape(node, without(node.shape, stretched)), without(labels, stretched))

    return [narrowed(*term) for term in terms]


def _summed(term: _Term, needed: Container[int]) -> _Term:
    axes = tuple(at for at, label in enumerate(term.labels) if label not in needed)
    x = Tensor(term.node)
    total = x.any(axes) if x.dtype == BOOL else x.sum(axes, x.dtype)
    return _Term(total._node, without(term.labels, axes))


def _product(x: _Term, y: _Term, labels: Labels) -> _Term:
    sizes = dict(zip(x.labels + y.labels, x.node.shape + y.node.shape))
    if len(labels) < len(sizes):
        return _Term(contract(*x, *y, labels)._node, labels)
    shape = [sizes[label] for label in labels]
    left, right = (build.broadcast_along(node, shape, [labels.index(at) for at in own]) for node, own in (x, y))
    return _Term(as_node(Tensor(left) * Tensor(right)), labels)


@lru_cache(maxsize=256)
def _path(inputs: tuple[Labels, ...], result: Labels, shapes: tuple[Shape, ...], optimize: Any) -> list[Labels]:
    """The positions of the operands to multiply at each step. Their product goes to the end of the list."""
    if len(inputs) < 3 or optimize is False:
        return [tuple(range(len(inputs)))]
    symbols = {label: opt_einsum.get_symbol(at) for at, label in enumerate(sorted(set().union(*inputs)))}
    *parts, output = ("".join(symbols[label] for label in labels) for labels in (*inputs, result))
    path, _ = opt_einsum.contract_path(f"{','.join(parts)}->{output}", *shapes, shapes=True, optimize=optimize)
    return list(path)


@operator
def einsum(*operands: Any, optimize: bool | str = "auto") -> Array:
    """Einstein summation: `einsum("ij,jk->ik", a, b)`, or each operand followed by a list of numbers for its axes.

    `...` and axes of size 1 broadcast. `optimize` names opt_einsum's strategy; `False` multiplies from left to right.
    """
    arrays, inputs, output = _parse(operands)
    terms = _without_stretched_axes(list(map(_term, promote(*arrays)[0], inputs)))
    result = _result_labels(inputs, output, terms)

    def needed_by(others: list[_Term]) -> set[int]:
        return set(result).union(*[term.labels for term in others])

    terms = [_summed(term, needed_by(terms[:at] + terms[at + 1 :])) for at, term in enumerate(terms)]
    for step in _path(tuple(term.labels for term in terms), result, tuple(term.node.shape for term in terms), optimize):
        product, *factors = [terms[at] for at in sorted(step)]
        terms = [term for at, term in enumerate(terms) if at not in step]
        while factors:
            factor = factors.pop(0)
            needed = needed_by(terms + factors)
            kept = tuple(label for label in dict.fromkeys(product.labels + factor.labels) if label in needed)
            product = _product(product, factor, kept if terms or factors else result)
        terms.append(product)
    ((node, labels),) = terms
    return Tensor(build.transpose(node, [labels.index(label) for label in result]))
