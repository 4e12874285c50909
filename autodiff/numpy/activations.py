"""Activation functions. They are as in `jax.nn`, and smooth ones keep every order's relative accuracy in the tails."""

import math
from collections.abc import Callable
from typing import Any

from autodiff.numpy.arithmetic import clip, maximum, sign
from autodiff.numpy.declare import General, Pointwise, pointwise
from autodiff.numpy.exponential import exp, expm1, log1p
from autodiff.numpy.families import chain_rule, family
from autodiff.numpy.gaussian import ndtr_derivative
from autodiff.numpy.joining import split
from autodiff.numpy.logic import by_cases
from autodiff.numpy.predicates import isinf
from autodiff.numpy.sigmoids import sigmoid, tanh, tanh_derivative
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import apply_pointwise, as_float, as_tensor, normal_axis
from autodiff.tracing.tensor import Array, ArrayLike, Tensor

__all__ = [
    "celu",
    "elu",
    "gelu",
    "glu",
    "hard_sigmoid",
    "hard_silu",
    "hard_tanh",
    "leaky_relu",
    "log_sigmoid",
    "mish",
    "relu",
    "relu6",
    "selu",
    "silu",
    "soft_sign",
    "softplus",
]

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@operator
def relu(x: ArrayLike) -> Array:
    """`x` where it is positive, else 0. Its derivative at 0 is 0."""
    x = as_tensor(x)
    return by_cases(x <= 0, 0, x)


@operator
def relu6(x: ArrayLike) -> Array:
    """`relu`, capped at 6. Its derivative at 0 and at 6 is 0."""
    x = as_tensor(x)
    return by_cases(x >= 6, 6, relu(x))


@operator
def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """`x`, times `negative_slope` where it is negative. Its derivative at 0 is 1."""
    x = as_tensor(x)
    return by_cases(x >= 0, x, x * negative_slope)


@operator
def hard_tanh(x: ArrayLike) -> Array:
    """`x` clipped to [-1, 1]. Its derivative at ±1 is 1."""
    x = as_float(x)
    return by_cases(x > 1, 1, by_cases(x < -1, -1, x))


@operator
def hard_sigmoid(x: ArrayLike) -> Array:
    """`relu6(x + 3) / 6`. Its derivative at ±3 is 0."""
    return relu6(as_float(x) + 3) / 6


@operator
def hard_silu(x: ArrayLike) -> Array:
    """`x * hard_sigmoid(x)`. Its derivative is 0 at -3 and 1 at 3."""
    return as_float(x) * hard_sigmoid(x)


@operator
def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, else `alpha * expm1(x)`. At 0 its derivatives are those from the left."""
    x = as_float(x)
    return by_cases(x > 0, x, expm1(by_cases(x > 0, 0, x)) * alpha)


@operator
def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, else `alpha * expm1(x / alpha)`. At 0 its derivatives are those from the left."""
    x = as_float(x)
    return by_cases(x > 0, x, expm1(by_cases(x > 0, 0, x) / alpha) * alpha)


@operator
def selu(x: ArrayLike) -> Array:
    """`elu` with the constants that preserve a standard normal input's mean and variance."""
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


_softplus = pointwise("softplus", lambda x: maximum(x, 0) + log1p(exp(-abs(x))), Pointwise(sigmoid))


@operator
def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`, without overflow."""
    return apply_pointwise(_softplus, x, floating=True)


@operator
def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-as_float(x))


_soft_sign = pointwise(
    "soft_sign",
    lambda x: by_cases(isinf(x), sign(x), x / (1 + abs(x))),
    General(lambda x, dx: dx[0] / (1 + abs(x[0])) / (1 + abs(x[0])), steep=False),
)


@operator
def soft_sign(x: ArrayLike) -> Array:
    """`x / (1 + |x|)`. At 0 its derivative is 1, and the higher ones are taken to be 0."""
    return apply_pointwise(_soft_sign, x, floating=True)


def _gated(name: str, gate_derivative: Callable[[Tensor, int], Any]) -> Callable[[ArrayLike, int], Tensor]:
    """x times a gate, as one family: a high order then costs no product rule."""

    def formula(x: Tensor, n: int) -> Any:
        gate = gate_derivative(x, n)
        # The gate vanishes faster than x grows, so their product at an infinity is zero.
        product = by_cases(gate == 0, 0, x * gate)
        return product + n * gate_derivative(x, n - 1) if n else product

    return family(name, formula)


def _sigmoid_derivative(x: Tensor, n: int) -> Any:
    return 0.5 ** (n + 1) * tanh_derivative(0.5 * x, n) if n else sigmoid(x)


def _cubic_gate(x: Tensor, n: int) -> Any:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel on the left. It is constant beyond ±30 in any dtype."""
    x, linear = clip(x, -30, 30), math.sqrt(8 / math.pi)
    cubic = 0.044715 * linear
    outer = [_sigmoid_derivative(x * (linear + cubic * (x * x)), k) for k in range(n + 1)]
    return chain_rule(outer, [linear + 3 * cubic * (x * x), 6 * cubic * x, 6 * cubic])[n]


def _mish_gate(x: Tensor, n: int) -> Any:
    outer = [tanh_derivative(softplus(x), k) if k else tanh(softplus(x)) for k in range(n + 1)]
    return chain_rule(outer, [_sigmoid_derivative(x, k) for k in range(n)])[n]


_silu, _mish = _gated("silu", _sigmoid_derivative), _gated("mish", _mish_gate)
_gelu, _approximate_gelu = _gated("gelu", ndtr_derivative), _gated("approximate_gelu", _cubic_gate)


@operator
def silu(x: ArrayLike) -> Array:
    """`x * sigmoid(x)`."""
    return _silu(x, 0)


@operator
def gelu(x: ArrayLike, approximate: bool = False) -> Array:
    """`x * ndtr(x)`. With `approximate`, the tanh form, which is the default of `jax.nn.gelu` but not of this."""
    return (_approximate_gelu if approximate else _gelu)(x, 0)


@operator
def mish(x: ArrayLike) -> Array:
    """`x * tanh(softplus(x))`."""
    return _mish(x, 0)


@operator
def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half of `x` along `axis`, times the sigmoid of the second."""
    x = as_float(x)
    if (size := x.shape[normal_axis(axis, x.ndim)]) % 2:
        raise ValueError(f"axis {axis} has size {size}; it must be even, to be split into values and gates")
    values, gates = split(x, 2, axis)
    return values * sigmoid(gates)
