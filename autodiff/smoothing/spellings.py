"""Other spellings of equations on a spectrum, in operators that its terms can be followed through."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from autodiff import numpy as xp
from autodiff.derivatives import slicing
from autodiff.derivatives.products import PRODUCTS
from autodiff.derivatives.support import keeps_zero
from autodiff.numpy.linalg.matrices import adjoint, held
from autodiff.smoothing.diagonals import diagonal_entries
from autodiff.smoothing.forms import Forms
from autodiff.smoothing.terms import INDEX, size_of
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node, fold, topological
from prims.ir.interpreter import constant_value
from prims.primitives import build, complex_numbers, elementwise as ew, reduction
from prims.primitives.constants import literal
from prims.primitives.contraction import split_spec
from prims.primitives.views import source

# A sum over pairs of eigenvalues is written out up to this many terms.
_MOST_PAIRS = 16


class Spelling(NamedTuple):
    """`build(*operands)` has the value of the equation."""

    operands: Sequence[Node]
    build: Callable[..., Node]


def spelling(node: Node, forms: Forms) -> Spelling | None:
    kinds = (_as_plain_sum, _as_transpose, _on_the_diagonal, _diagonal_of_product, _as_complex_product, _pair_by_pair)
    return next(filter(None, (kind(node, forms) for kind in kinds)), None)


def _as_plain_sum(node: Node, forms: Forms) -> Spelling | None:
    """A reduction with a rule of its own. Its own value, as a constant, keeps the sum in range."""
    name, term = node.op.name, forms.single(node.inputs[0])
    if name not in ("norm", "logsumexp", "softmax", "log_softmax") or term is None or not term.is_plain:
        return None
    axes = node.params["axes"]

    def spelled(x: Tensor) -> Any:
        if name == "norm":
            size, p = Tensor(node.rebuild([held(x)._node])[0]), node.params["p"]
            size = xp.where(size > 0, size, 1)
            scaled = x / xp.expand_dims(size, axes)
            return size * ((scaled if p % 2 == 0 else abs(scaled)) ** p).sum(axes) ** (1 / p)
        shift = xp.logsumexp(held(x), axes, keepdims=True)
        weight = xp.exp(x - shift).sum(axes, keepdims=True)
        if name == "logsumexp":
            return xp.squeeze(shift + xp.log(weight), axes)
        return xp.exp(x - shift) / weight if name == "softmax" else x - shift - xp.log(weight)

    return (
        Spelling(node.inputs, lambda x: spelled(Tensor(x))._node) if INDEX in [term.axes[at] for at in axes] else None
    )


def _as_transpose(node: Node, forms: Forms) -> Spelling | None:
    """The inverse of all the vectors of one side."""
    x, term = node.inputs[0], forms.single(node.inputs[0])
    is_whole = node.op.name == "inv" and term and x in term.spectrum.results
    return Spelling([x], lambda y: adjoint(Tensor(y))._node) if is_whole else None


def _on_the_diagonal(node: Node, forms: Forms) -> Spelling | None:
    """An operator that takes diagonal matrices to a diagonal matrix, as in `sqrt(diag(λ))` or `diag(λ) + ε I`."""
    op, last, dtype = node.op, node.ndim - 2, node.inputs[0].dtype
    is_term = [(term := forms.single(x)) is not None and term.axes[-2:] == (INDEX, INDEX) for x in node.inputs]
    if not any(is_term) or node.dtype != dtype:
        return None
    is_unary = op.pointwise and len(is_term) == 1
    if not (op.name == "inv" or op in (ew.add, ew.sub) or (is_unary and keeps_zero(op, dtype, *node.params.items()))):
        return None
    others = (diagonal_entries(x, last) for x, flag in zip(node.inputs, is_term) if not flag)
    if not all(found and found[1][-1] == last for found in others):
        return None

    def spelled(*matrices: Node) -> Node:
        xs = [slicing.diagonal(x, axis=last) for x in matrices]
        return slicing.diagonal_grad(op(*xs, **node.params) if op.pointwise else (1 / Tensor(xs[0]))._node, axis=last)

    return Spelling(node.inputs, spelled)


def _diagonal_of_product(node: Node, forms: Forms) -> Spelling | None:
    """Only on its diagonal does each entry of `V.T @ M @ V` read a single eigenpair."""
    x, axes = source(node.inputs[0])
    if node.op is not slicing.diagonal or x.op not in PRODUCTS or x in forms or not all(y in forms for y in x.inputs):
        return None
    left, right, result = split_spec(x.params["spec"])
    if None in axes or x.ndim != node.ndim + 1:
        return None
    merged = {name: min(axis, node.ndim - 1) for name, axis in zip(result, axes)}  # type: ignore[type-var]
    labels = [[merged.get(name, ord(name)) for name in names] for names in (left, right)]
    product = lambda a, b: xp.einsum(Tensor(a), labels[0], Tensor(b), labels[1], list(range(node.ndim)))._node
    return Spelling(x.inputs, product)


def _as_complex_product(node: Node, _forms: Forms) -> Spelling | None:
    """JAX may scale a complex number by a real one part by part."""
    if node.op is not complex_numbers.from_parts or {x.op for x in node.inputs} not in ({ew.mul}, {ew.div}):
        return None
    first, second = node.inputs
    scale = next((x for x in first.inputs[first.op is ew.div :] if x in second.inputs[first.op is ew.div :]), None)
    if scale is None:
        return None
    (real, axes), (imag, others) = (source(x.inputs[x.inputs[0] is scale]) for x in node.inputs)
    if (real.op, imag.op, real.inputs, axes) != (complex_numbers.real, complex_numbers.imag, imag.inputs, others):
        return None

    def product(z: Node, y: Node) -> Node:
        long = build.reshape(z, [size for size in z.shape if size != 1])
        spread = build.broadcast_along(long, node.shape, [axis for axis in axes if axis is not None])
        return first.op(spread, build.convert(y, z.dtype))

    return Spelling([real.inputs[0], scale], product)


def _pair_by_pair(node: Node, forms: Forms) -> Spelling | None:
    """A short sum whose terms each read several eigenvalues, as in `sum(λ * roll(λ, 1))`."""
    (x, *_), axes = node.inputs, node.params.get("axes", ())
    if node.op is not reduction.reduce_sum or x in forms or x.size > _MOST_PAIRS * node.size:
        return None
    order = topological([x], enter=lambda y: y.op.pointwise and not forms.single(y))
    operands = list(dict.fromkeys(y for own in order for y in own.inputs if y not in order))
    terms = [term for term in map(forms.single, operands) if term and INDEX in term.axes]
    is_small = all(size_of(term.spectrum) ** 2 <= _MOST_PAIRS for term in terms)
    if not is_small or len({(term.eigenpair, term.axes) for term in terms}) < 2:
        return None
    constants = {y: known for y in operands if (known := constant_value(y)) is not None}
    varying = [y for y in operands if y not in constants]

    def entry(y: Node, place: Sequence[int]) -> Node:
        return reduce(lambda z, at: build.take_one(z, *at), reversed(list(zip(axes, place))), y)

    def constant(y: Node, place: Sequence[int]) -> Node:
        known = np.moveaxis(constants[y], axes, range(len(axes)))[place]
        return build.broadcast_to(literal(known.flat[0] if np.all(known == known.flat[0]) else known), node.shape)

    def visit(y: Node, inputs: list[Node]) -> Sequence[Node]:
        flag = constant_value(inputs[0]) if y.op is ew.select else None
        if flag is not None and np.all(flag) == np.any(flag):
            return [inputs[1 if np.all(flag) else 2]]
        return [y.op(*inputs, **y.params)]

    def written_out(*given: Node) -> Node:
        parts = []
        # The diagonal comes first, so that the sum is symmetric when it ends and not before.
        for place in sorted(np.ndindex(*[x.shape[axis] for axis in axes]), key=lambda place: len(set(place))):
            known = {y: constant(y, place) for y in constants} | {y: entry(z, place) for y, z in zip(varying, given)}
            parts += fold([x], known, visit, order)
        return reduce(ew.add, parts)

    return Spelling(varying, written_out)
