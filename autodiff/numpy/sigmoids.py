"""`sigmoid` and `tanh`. Their derivatives of every order keep their relative accuracy in the tails."""

from collections import Counter
from functools import cache
from typing import Any

from autodiff.derivatives.rule import register_rule
from autodiff.numpy.complex_numbers import real
from autodiff.numpy.declare import Pointwise, pointwise
from autodiff.numpy.exponential import exp
from autodiff.numpy.logic import where
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.types import is_complex
from prims.primitives import elementwise as ew

__all__ = ["sigmoid", "tanh"]


@cache
def _terms(n: int) -> dict[int, int]:
    """The n-th derivative of y = tanh is the sum of c · y^(n+1-2b) · s^b over these b: c, where s = sech²."""
    if n == 0:
        return {0: 1}
    terms: Counter[int] = Counter()
    for b, c in _terms(n - 1).items():
        terms[b + 1] += c * (n - 2 * b)
        terms[b] -= c * 2 * b
    return {b: c for b, c in sorted(terms.items()) if c}


def _in_right_half(x: Tensor) -> Any:
    """`x` or `-x`, whichever has no negative real part."""
    return where(real(x) < 0, -x, x) if is_complex(x.dtype) else abs(x)


def _sigmoid_value(x: Tensor) -> Any:
    if not is_complex(x.dtype):
        return 1 / (1 + exp(-x))
    # A complex quotient with an infinity in it is NaN.
    decay = exp(-_in_right_half(x))
    return where(real(x) < 0, decay, 1) / (1 + decay)


def _tanh_derivative(x: Tensor, *, n: int) -> Any:
    # 1 - tanh² would be exactly zero in the tails. In y and s, both the tails and the centre have one leading term.
    decay = exp(-2 * _in_right_half(x))
    y, s = tanh(x), 4 * decay / ((1 + decay) * (1 + decay))
    total: Any = None
    for b, c in _terms(n).items():
        term = s**b if c == 1 else float(c) * s**b
        total = term if total is None else total * (y * y) + term
    return total if n % 2 else total * y


def tanh_derivative(x: ArrayLike, n: int) -> Tensor:
    return apply_pointwise(_tanh_grad, x, n=n)


# Through 1 - tanh², order k costs k² products where the family takes k³. Only its value would lose the tails.
_next_order = Pointwise(
    lambda x, n=0: tanh_derivative(x, n + 1),
    family=True,
    varies_like=lambda x, n=0: -(tanh(x) * tanh(x)) if n == 1 else None,
)
_tanh_grad = pointwise("tanh_grad", _tanh_derivative, _next_order, takes_complex=True)
register_rule(ew.tanh, _next_order)
_sigmoid = pointwise(
    "sigmoid", _sigmoid_value, Pointwise(lambda x: 0.25 * tanh_derivative(0.5 * x, 1)), takes_complex=True
)


@operator
def tanh(x: ArrayLike) -> Array:
    """The hyperbolic tangent."""
    return apply_pointwise(ew.tanh, x, floating=True)


@operator
def sigmoid(x: ArrayLike) -> Array:
    """The logistic function, 1 / (1 + exp(-x))."""
    return apply_pointwise(_sigmoid, x, floating=True)
