"""Functions that JAX writes out in pieces, recognised by the equations that the pieces became."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from autodiff import numpy as xp
from autodiff.numpy.logic import by_cases
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import INPUT, Node, placeholder
from prims.ir.types import ArrayType, DType, is_float
from prims.primitives import elementwise as ew
from prims.primitives.uniform import uniform_value

_ROOT_HALF = math.sqrt(0.5)


def _ndtr_in_pieces(x: Any) -> Any:
    w = x * _ROOT_HALF
    return 0.5 * xp.where(abs(w) < _ROOT_HALF, 1 + xp.erf(w), xp.where(w > 0, 2 - xp.erfc(abs(w)), xp.erfc(abs(w))))


# Each function of ours, which costs half as much at any order, and the product that JAX writes for it.
_SPELLINGS: dict[Callable[[Any], Any], Callable[[Any], Any]] = {
    xp.gelu: lambda x: 0.5 * x * xp.erfc(-x * _ROOT_HALF),
    xp.ndtr: _ndtr_in_pieces,
}


@cache
def _pattern(function: Callable[[Any], Any], dtype: DType) -> Node:
    return _SPELLINGS[function](Tensor(placeholder(ArrayType((), dtype))))._node  # type: ignore[no-any-return]


def _argument(pattern: Node, node: Node) -> Node | None:
    """The value at which `pattern`, a function of one scalar, gives the entries of `node`."""
    found, pending = set(), [(pattern, node)]
    while pending:
        part, node = pending.pop()
        if part.op is INPUT:
            found.add(node)
        elif (number := uniform_value(part)) is not None:
            if uniform_value(node) != number:
                return None
        elif part.op is node.op and part.params == node.params:
            pending += zip(part.inputs, node.inputs)
        else:
            return None
    return found.pop() if len(found) == 1 else None


def as_one_operator(product: Tensor) -> Any:
    """The product, or the function that it spells."""
    for function in _SPELLINGS if is_float(product.dtype) else ():
        if (x := _argument(_pattern(function, product.dtype), product._node)) is not None:
            return function(Tensor(x))
    return product


def steady_if_empty(logarithm: Tensor, shift: Tensor) -> Any:
    """`logsumexp` ends in `log(total) + shift`. A group of nothing but `-inf` gets the derivative 0, not 0/0."""
    log, held = logarithm._node, shift._node
    if log.op is not ew.log or held.op is not ew.stop_gradient:
        return logarithm
    if held.inputs[0].op is not ew.select or uniform_value(held.inputs[0].inputs[2]) != 0:
        return logarithm
    total, peak = Tensor(log.inputs[0]), Tensor(held.inputs[0].inputs[1])
    empty = (peak == -math.inf) & (total == 0)
    return by_cases(empty, -math.inf, xp.log(by_cases(empty, 1, total)))
