"""Exponentials and logarithms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.declare import General, Pointwise, pointwise
from autodiff.numpy.logic import where
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise, as_inexact, promote
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Op
from prims.ir.types import is_complex
from prims.primitives import elementwise as ew

__all__ = ["exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "xlog1py", "xlogy"]


@operator
def exp(x: ArrayLike) -> Array:
    """e to the power `x`."""
    return apply_pointwise(ew.exp, x, floating=True)


@operator
def expm1(x: ArrayLike) -> Array:
    """`exp(x) - 1`, accurate near 0. Its derivatives keep their relative accuracy for very negative `x`."""
    return apply_pointwise(ew.expm1, x, floating=True)


@operator
def exp2(x: ArrayLike) -> Array:
    """2 to the power `x`."""
    return apply_pointwise(_exp2, x, floating=True)


@operator
def log(x: ArrayLike) -> Array:
    """The natural logarithm."""
    return apply_pointwise(ew.log, x, floating=True)


@operator
def log1p(x: ArrayLike) -> Array:
    """`log(1 + x)`, accurate near 0."""
    return apply_pointwise(ew.log1p, x, floating=True)


register_rule(ew.exp, Pointwise(exp))
register_rule(ew.expm1, Pointwise(exp))
register_rule(ew.log, General(lambda x, dx: dx[0] / x[0]))
register_rule(ew.log1p, General(lambda x, dx: dx[0] / (1 + x[0])))
_exp2 = pointwise(
    "exp2", lambda x: apply_pointwise(ew.pow_, 2, x), Pointwise(lambda x: math.log(2) * exp2(x)), takes_complex=True
)


def _in_base(x: Tensor, *, base: int) -> Any:
    estimate = log(x) / math.log(base)
    if is_complex(x.dtype):
        return estimate
    whole = apply_pointwise(ew.round_, estimate)
    return where(apply_pointwise(ew.pow_, base, whole) == x, whole, estimate)


_log_base = pointwise(
    "log_base", _in_base, General(lambda x, dx, base: dx[0] / x[0] / math.log(base)), takes_complex=True
)


@operator
def log2(x: ArrayLike) -> Array:
    """The logarithm in base 2, exact at powers of 2."""
    return apply_pointwise(_log_base, as_inexact(x), base=2)


@operator
def log10(x: ArrayLike) -> Array:
    """The logarithm in base 10, exact at powers of 10."""
    return apply_pointwise(_log_base, as_inexact(x), base=10)


def _quotient_derivative(x: Tensor, y: Tensor, scale: Tensor, *, n: int) -> Any:
    """The n-th derivative of x / y in y, times scaleⁿ. Each tangent of y is divided by that constant instead."""
    return math.prod([-k * (scale / y) for k in range(1, n + 1)], start=x / y)


def _quotient_jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor | None], *, n: int) -> Any:
    (x, y, scale), (dx, dy, _) = operands, tangents
    terms = [] if dy is None else [apply_pointwise(_quotient, x, y, scale, n=n + 1) * (dy / scale)]
    terms += [] if dx is None else [apply_pointwise(_quotient, 1, y, scale, n=n) * dx if n else dx / y]
    return sum(terms[1:], terms[0])


_quotient: Op = pointwise("quotient_grad", _quotient_derivative, General(_quotient_jvp))


def _times_logarithm(name: str, logarithm: Callable[[Tensor], Any], argument: Callable[[Tensor], Any]) -> Op:
    def jvp(operands: Sequence[Tensor], tangents: Sequence[Tensor | None]) -> Any:
        (x, y), (dx, dy) = operands, tangents
        # Tangents are measured against a tiny y, lest its powers overflow. At x = 0 it is they that would.
        z = argument(y)
        scale = apply_pointwise(ew.stop_gradient, where((x == 0) | (z == 0) | (z == math.inf), 1, z))
        terms = [] if dy is None else [apply_pointwise(_quotient, x, z, scale, n=0) * dy]
        terms += [] if dx is None else [dx * logarithm(y)]
        return sum(terms[1:], terms[0])

    return pointwise(name, lambda x, y: where((x == 0) & (y == y), 0, x * logarithm(y)), General(jvp))


times_log = _times_logarithm("xlogy", log, lambda y: y)
times_log1p = _times_logarithm("xlog1py", log1p, lambda y: 1 + y)


def _zero_wins(op: Op, x: ArrayLike, y: ArrayLike, pole: int) -> Tensor:
    nodes, weak = promote(x, y, floating=True)
    x, y = (Tensor(node, weak) for node in nodes)
    return apply_pointwise(op, x, where((x == 0) & ((y <= pole) | (y == math.inf)), pole + 1, y))


@operator
def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, and 0 where `x` is 0.

    At `x = 0` the derivatives are the true ones if `log(y)` is finite. If not, the partials are taken to be 0, so
    an entry of probability zero drops out of an entropy.
    """
    return _zero_wins(times_log, x, y, 0)


@operator
def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, and 0 where `x` is 0, with the conventions of `xlogy`."""
    return _zero_wins(times_log1p, x, y, -1)
