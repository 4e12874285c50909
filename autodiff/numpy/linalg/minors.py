"""The derivatives of `det` at a diagonal matrix whose entries, the pivots, fall in size.

A k-th derivative is a sum of products that each leave out k pivots. So the k smallest form a block that is expanded in
minors, with no division, and the rest is eliminated. Then no term that is computed exceeds the largest true one.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff.derivatives.reverse import vjp_program
from autodiff.numpy.arithmetic import sign
from autodiff.numpy.creation import ones, ones_like, zeros_like
from autodiff.numpy.exponential import exp, log
from autodiff.numpy.linalg.matrices import diagonal_matrix, diagonal_of, take_entries
from autodiff.numpy.logic import where
from autodiff.tracing.operators import on_nodes
from autodiff.tracing.tensor import Tensor
from prims.ir.program import Program
from prims.primitives.constants import literal

# An exponent for each direction.
Powers = tuple[int, ...]
# A polynomial in the distances along those directions.
Series = dict[Powers, Any]


def product_in_range(pivots: Tensor) -> Any:
    """The product along the last axis. Logarithms take over where a partial product leaves the dtype's range."""
    direct = pivots.prod(-1)
    by_logarithms = sign(pivots).prod(-1) * exp(log(abs(pivots)).sum(-1))
    return where((direct != 0) & (abs(direct) < np.inf), direct, by_logarithms)


def _each(function: Callable[[Tensor], Any], x: Series) -> Series:
    return {powers: function(coefficient) for powers, coefficient in x.items()}


def _sum(parts: Iterable[Series]) -> Series:
    total: Series = {}
    for part in parts:
        total |= {powers: total[powers] + x if powers in total else x for powers, x in part.items()}
    return total


def _times(x: Series, y: Series, highest: Powers, product: Callable[..., Any] = operator.mul) -> Series:
    pairs = ((tuple(map(operator.add, a, b)), x[a], y[b]) for a in x for b in y)
    return _sum({powers: product(u, v)} for powers, u, v in pairs if all(map(operator.le, powers, highest)))


def _signed_entries(a: Tensor, row: int, columns: Any) -> Any:
    return Tensor(literal((-1) ** np.arange(len(columns[0])), a.dtype)) * take_entries(a[..., row, :], columns)


def _by_minors(a: Series, n: int, highest: Powers) -> Series:
    """Laplace's expansion: all minors of the last k rows at once, from those of the last k - 1."""
    minors = _each(lambda x: x[..., -1, :], a)
    for k in range(2, n + 1):
        place = {columns: at for at, columns in enumerate(itertools.combinations(range(n), k - 1))}
        chosen = list(itertools.combinations(range(n), k))
        rest = [[place[columns[:at] + columns[at + 1 :]] for at in range(k)] for columns in chosen]
        entries = _each(partial(_signed_entries, row=-k, columns=chosen), a)
        minors = _each(lambda x: x.sum(-1), _times(entries, _each(partial(take_entries, places=rest), minors), highest))
    return _each(lambda x: x[..., 0], minors)


def det_by_minors(a: Tensor) -> Any:
    """A polynomial, and so right at every order. It costs n · 2^(n - 1) products."""
    return _by_minors({(): a}, a.shape[-1], ())[()]


def _trace_of_product(x: Tensor, y: Tensor) -> Any:
    return (x * y.mT).sum((-2, -1))


def _det_beside_identity(z: Series, one: Series, highest: Powers) -> Series:
    """det(1 - z), from the traces of the powers of z by Newton's identities."""
    traces, terms, power = [_each(lambda x: diagonal_of(x).sum(-1), z)], [one], z
    for degree in range(1, sum(highest) + 1):
        total = _sum(_times(trace, term, highest) for trace, term in zip(traces, reversed(terms)))
        terms.append(_each(partial(operator.mul, -1 / degree), total))
        traces.append(_times(power, z, highest, _trace_of_product))
        power = _times(power, z, highest, operator.matmul)
    return _sum(terms)


def _derivative(pivots: Tensor, directions: Sequence[Tensor], highest: Powers) -> Any:
    order, constant = sum(highest), (0,) * len(highest)
    large, small = slice(None, -order), slice(-order, None)
    change = {tuple(int(i == at) for i in range(len(highest))): x for at, x in enumerate(directions)}
    volume = product_in_range(pivots[..., large])
    # Where the volume is zero so is the derivative, and any divisor will do.
    divisors = where(volume[..., None] == 0, 1, -pivots[..., large])[..., None]
    z = _each(lambda x: x[..., large, large] / divisors, change)
    # The Schur complement, with the inverse of 1 - z as its geometric series.
    complement = [{constant: diagonal_matrix(pivots[..., small])}, _each(lambda x: x[..., small, small], change)]
    below = _each(lambda x: x[..., small, large], change)
    beside = _each(lambda x: x[..., large, small] / divisors, change)
    while beside:
        complement.append(_times(below, beside, highest, operator.matmul))
        beside = _times(z, beside, highest, operator.matmul)
    leading = _det_beside_identity(z, {constant: ones_like(volume)}, highest)
    coefficient = _times(leading, _by_minors(_sum(complement), order, highest), highest)[highest]
    return volume * coefficient * float(math.prod(map(math.factorial, highest)))


def cofactors_along(diagonal: Tensor, directions: Sequence[Tensor], powers: Powers) -> Any:
    """The gradient of `det`, differentiated along each direction as often as its power says."""
    operands = [zeros_like(diagonal), diagonal, *directions]
    along_one_more = on_nodes(lambda last, a, *others: [_derivative(diagonal_of(a), [*others, last], (*powers, 1))])
    program = Program.build([x._node.type for x in operands], along_one_more)
    gradient = vjp_program(program, [True], [at == 0 for at in range(len(operands))])
    return Tensor(gradient.inline(*[x._node for x in (*operands, ones(diagonal.shape[:-2], diagonal.dtype))])[1])
