"""Functions that JAX writes out in pieces, recognised by the equations that the pieces became."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

from jax.scipy import special

from autodiff import numpy as xp
from autodiff.jax_import.jaxprs import trace
from autodiff.jax_import.on_demand import trace_closed
from autodiff.jax_import.translation import holds, replay
from autodiff.numpy.logic import by_cases
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import INPUT, Node
from prims.ir.operators import is_same_expression, x64_enabled
from prims.ir.options import setting
from prims.ir.program import Program
from prims.ir.types import ArrayType, DType, is_float
from prims.primitives import elementwise as ew
from prims.primitives.constants import constant
from prims.primitives.control import scan
from prims.primitives.shape import broadcast
from prims.primitives.uniform import repeated_core, uniform_value

Function = Callable[..., Any]
_ROOT_HALF = math.sqrt(0.5)
_recognising: ContextVar[bool] = ContextVar("recognising", default=True)


def _ndtr_in_pieces(x: Any) -> Any:
    w = x * _ROOT_HALF
    return 0.5 * xp.where(abs(w) < _ROOT_HALF, 1 + xp.erf(w), xp.where(w > 0, 2 - xp.erfc(abs(w)), xp.erfc(abs(w))))


def _approximate_gelu_in_pieces(x: Any) -> Any:
    return x * (0.5 * (1.0 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))


def _imported(function: Function, arguments: Sequence[Tensor]) -> Any:
    with setting(_recognising, False):
        return replay(trace(function, arguments), arguments)[0]


def _is_product(node: Node) -> bool:
    return node.op is ew.mul


def _ends_like_betaln(node: Node) -> bool:
    return node.op is ew.select and node.inputs[0].op is ew.lt and node.inputs[0].inputs[0].op is ew.maximum


def _ends_like_ndtri(node: Node) -> bool:
    chosen = repeated_core(node.inputs[1]) if node.op is ew.select else node
    return chosen.op is ew.neg and uniform_value(chosen.inputs[0]) == math.inf


class _Spelling(NamedTuple):
    """A function of ours, and what JAX writes for it. `fits` is a glance at the last equation, which saves a trace."""

    ours: Function
    pieces: Function
    fits: Callable[[Node], bool] = _is_product
    arity: int = 1


# Ours cost less at every order, keep their tails, and have no kink where the pieces meet.
_SPELLINGS = (
    _Spelling(xp.gelu, lambda x: 0.5 * x * xp.erfc(-x * _ROOT_HALF)),
    _Spelling(partial(xp.gelu, approximate=True), _approximate_gelu_in_pieces),
    _Spelling(xp.ndtr, _ndtr_in_pieces),
    _Spelling(xp.i0, lambda x: xp.exp(abs(x)) * xp.i0e(x)),
    _Spelling(xp.i1, lambda x: xp.exp(abs(x)) * xp.i1e(x)),
    _Spelling(xp.ndtri, lambda *p: _imported(special.ndtri, p), _ends_like_ndtri),
    _Spelling(xp.betaln, lambda *shapes: _imported(special.betaln, shapes), _ends_like_betaln, 2),
)


@cache
def _pattern(spelling: _Spelling, dtype: DType, _x64: bool) -> Program:
    return trace_closed(
        "a function of JAX's", [ArrayType((), dtype)] * spelling.arity, lambda xs: [spelling.pieces(*xs)]
    )


def _is_same_step(part: Node, node: Node) -> bool:
    if part.op is not node.op or len(part.inputs) != len(node.inputs):
        return False
    if part.op is not scan:
        return part.params == node.params
    ours, theirs = part.params["body"], node.params["body"]
    same_loop = {**part.params, "body": theirs} == node.params
    return same_loop and list(map(repeated_core, _arguments(ours, theirs.outputs) or ())) == list(theirs.inputs)


def _arguments(pattern: Program, results: Sequence[Node]) -> list[Node] | None:
    """The values at which `pattern`, a function of scalars, gives the entries of the results."""
    found: dict[Node, Node] = {}
    seen, pending = set(), list(zip(pattern.outputs, results))
    while pending:
        if (pair := pending.pop()) in seen:
            continue
        seen.add(pair)
        part, node = pair
        if part.op is INPUT:
            matches = is_same_expression(found.setdefault(part, node), node)
        elif (number := uniform_value(part)) is not None:
            matches = uniform_value(node) == number
        elif part.op is constant:
            matches = holds(Tensor(node), part.params["value"].array)
        elif not part.level and node.op is broadcast:
            matches = True
            pending.append((part, node.inputs[0]))
        else:
            matches = _is_same_step(part, node)
            pending += zip(part.inputs, node.inputs)
        if not matches:
            return None
    return [found[x] for x in pattern.inputs] if len(found) == len(pattern.inputs) else None


def as_one_operator(result: Tensor) -> Any:
    """The result, or the function that it spells."""
    node = result._node
    for spelling in _SPELLINGS if is_float(node.dtype) and _recognising.get() else ():
        if spelling.fits(node) and (found := _arguments(_pattern(spelling, node.dtype, x64_enabled()), [node])):
            return xp.broadcast_to(spelling.ours(*map(Tensor, found)), node.shape)
    return result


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
