"""Declaring a function of one variable together with all of its derivatives."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, count
from typing import Any

import numpy as np

from autodiff.numpy.creation import astype
from autodiff.numpy.declare import Pointwise, pointwise
from autodiff.tracing.promotion import apply_pointwise
from autodiff.tracing.tensor import ArrayLike, Tensor


def at_least_single(formula: Callable[..., Any]) -> Callable[..., Any]:
    """The formula, computed in float32 for narrower operands. The coefficients of a series do not fit those."""

    def value(*operands: Tensor, **params: Any) -> Any:
        if operands[0].dtype.itemsize >= 4:
            return formula(*operands, **params)
        return astype(formula(*[astype(x, np.float32) for x in operands], **params), operands[0].dtype)

    return value


def family(
    name: str, formula: Callable[[Tensor, int], Any], *, takes_complex: bool = False
) -> Callable[[ArrayLike, int], Tensor]:
    """The operator `name[n]`, whose value is `formula(x, n)` and whose derivative is `name[n + 1]`."""

    def member(x: ArrayLike, n: int) -> Tensor:
        return apply_pointwise(op, x, floating=True, n=n)

    value = at_least_single(lambda x, n: formula(x, n))
    op = pointwise(name, value, Pointwise(lambda x, n: member(x, n + 1), family=True), takes_complex=takes_complex)
    return member


def horner(coefficients: Sequence[Any], x: Tensor) -> Any:
    """The polynomial with these coefficients, the highest power's first."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def is_double(x: Tensor) -> bool:
    return bool(x.dtype.itemsize > 4)


def series(terms: Iterable[float], t: Tensor) -> Any:
    """The power series with these coefficients, the constant first, up to where they are negligible for |t| ≤ 1."""
    kept, largest, negligible = [], 0.0, float(np.finfo(t.dtype).eps) / 16
    for term in terms:
        if abs(term) < negligible * largest:
            break
        kept.append(float(term))
        largest = max(largest, abs(term))
    return horner(kept[::-1], t)


def terms_from(first: float, ratio: Callable[[int], float]) -> Iterator[float]:
    """The sequence in which term k is `ratio(k)` times the one before."""
    return accumulate(count(1), lambda term, k: term * ratio(k), initial=first)


def chain_rule(outer: Sequence[Any], inner: Sequence[Any]) -> list[Any]:
    """The derivatives of f(g(x)) from order 0 on, given as many of f. Those of g start at order 1, and end in zeros."""
    derivatives: list[Any] = []
    for value in reversed(outer):
        # Leibniz's rule on f'(g)·g', where `derivatives` are those of f'(g).
        rows = [zip(range(n + 1), inner, derivatives[n::-1]) for n in range(len(derivatives))]
        products = [[float(math.comb(n, j)) * g * f for j, g, f in row] for n, row in enumerate(rows)]
        derivatives = [value, *[sum(row[1:], row[0]) for row in products]]
    return derivatives
