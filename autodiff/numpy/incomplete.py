"""Incomplete gamma and beta functions. Derivatives keep their relative accuracy in both tails.

The smaller tail is integrated by quadrature, in a variable that makes the logarithm of the density concave. So the work
does not grow with the shape, and the derivatives in the shape are moments of the same integral.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import roots_legendre

from autodiff.numpy.arithmetic import maximum
from autodiff.numpy.creation import ones_like, zeros_like
from autodiff.numpy.declare import Pointwise, pointwise
from autodiff.numpy.exponential import exp, expm1, log, log1p
from autodiff.numpy.families import at_least_single, chain_rule, horner, is_double
from autodiff.numpy.gammas import STIRLING_FROM, betaln, digamma, gammaln, gammaln_rise, polygamma, stirling_correction
from autodiff.numpy.logic import where
from autodiff.numpy.polar import hypot
from autodiff.numpy.powers import power_times_logarithm, sqrt
from autodiff.tracing.operators import on_nodes, operator
from autodiff.tracing.promotion import apply_pointwise
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Op
from prims.ir.program import Program
from prims.ir.types import ArrayType
from prims.primitives import control
from prims.primitives.constants import literal

__all__ = ["betainc", "gammainc", "gammaincc"]

# (s, *operands) -> the logarithm of an integrand, which is concave in s and 0 at 0
Exponent = Callable[..., Any]
# For more entries than this, a loop over the nodes saves memory.
_ALL_NODES_AT_ONCE = 1024


def _reach(exponent: Callable[[Tensor], Any], slope: Tensor, curvature: Tensor, drop: float) -> Any:
    """A distance at which the exponent has fallen by `drop` or a little more, from its first two derivatives at 0."""
    half = maximum(slope, 0) / 2
    distance = drop / (half + hypot(half, math.sqrt(drop / 2) * sqrt(curvature)))
    # A concave function lies below its chord from 0 once it has crossed it.
    distance = where(distance < drop, distance, drop)
    return distance * maximum(drop / -exponent(distance), 1)


def _moment(exponent: Exponent, operands: Sequence[Tensor], end: Tensor, power: int) -> Any:
    """The integral of sᵖ·exp(exponent(s)) between 0 and `end`, by Gauss's rule."""
    nodes, weights = roots_legendre(64 if is_double(end) else 32)
    table = [Tensor(literal(np.asarray(column, end.dtype))) for column in ((nodes + 1) / 2, weights / 2)]

    def term(node: Tensor, weight: Tensor, end: Tensor, *operands: Tensor) -> Any:
        return weight * (end * node) ** power * exp(exponent(end * node, *operands))

    if end.size <= _ALL_NODES_AT_ONCE:
        return abs(end) * term(*table, *[x[..., None] for x in (end, *operands)]).sum(-1)
    given = [x._node for x in (end, *operands, zeros_like(end))]
    step = on_nodes(lambda *values: [values[-3] + term(*values[-2:], *values[:-3])])
    body = Program.build([x.type for x in given] + [ArrayType((), end.dtype)] * 2, step)
    params = {"body": body, "length": len(nodes), "reverse": False, "consts": len(given) - 1, "carries": 1}
    return abs(end) * Tensor(control.scan.bind([*given, *[x._node for x in table]], params)[0])


def _drop(like: Tensor, power: int) -> float:
    return (38 if is_double(like) else 18) + 2.5 * power


def _exp_beyond_tangent(s: Tensor) -> Any:
    """exp(s) - 1 - s."""
    return where(abs(s) < 1e-3, s * s * horner([1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2], s), expm1(s) - s)


def _log_poisson(a: Tensor, x: Tensor) -> Any:
    """The value of log(xᵃ·exp(-x) / Γ(a + 1)). For a large `a` its terms cancel, so they are paired first."""
    deviance = where(abs(x - a) < a / 2, a * _exp_beyond_tangent(log1p((x - a) / a)), (x - a) - a * log(x / a))
    paired = -deviance - 0.5 * (math.log(2 * math.pi) + log(a)) - stirling_correction(a)
    plain = a * log(x) - x - gammaln(a + 1)
    return where((a == math.inf) | (x == math.inf), -math.inf, where(a < STIRLING_FROM, plain, paired))


_log_poisson_weight = pointwise(
    "log_poisson",
    at_least_single(_log_poisson),
    Pointwise(lambda a, x: log(x) - digamma(a + 1), lambda a, x: (a - x) / x),
)


def _shape_factors(a: Tensor, log_x: Any, n: int) -> list[Any]:
    """The derivatives in `a` of xᵃ / Γ(a + 1) up to order n, over that function itself."""
    return chain_rule([1.0] * (n + 1), [log_x - digamma(a + 1), *[-polygamma(k, a + 1) for k in range(1, n)]])


def _times_shape(a: Tensor, derivatives: Sequence[Any]) -> list[Any]:
    """The derivatives of a·f(a). Those of 1/Γ(a) would cancel for a small `a` if it were not written a/Γ(a + 1)."""
    return [a * value + k * derivatives[k - 1] if k else a * value for k, value in enumerate(derivatives)]


def _leibniz(first: Sequence[Any], second: Sequence[Any]) -> Any:
    n = len(first) - 1
    return sum((float(math.comb(n, k)) * first[n - k] * second[k] for k in range(1, n + 1)), first[n] * second[0])


def _gamma_density(a: Tensor, x: Tensor, n: int) -> Any:
    """The n-th derivative in `a` of xᵃ⁻¹·exp(-x) / Γ(a). Near 0 it is a power, whose derivatives there are exact."""
    powers = [power_times_logarithm(x, a - 1, k) for k in range(n + 1)]
    near = exp(-x - gammaln(a + 1)) * _leibniz(_times_shape(a, _shape_factors(a, 0.0, n)), powers)
    far = exp(apply_pointwise(_log_poisson_weight, a, x)) * (_times_shape(a, _shape_factors(a, log(x), n))[n] / x)
    density = where((x == math.inf) | (a == math.inf), 0, where(x < 1, near, far))
    return density * where((a < 0) | (x < 0), math.nan, 1.0)


def _gamma_exponent(s: Tensor, gap: Tensor, x: Tensor) -> Any:
    return gap * s - x * _exp_beyond_tangent(s)


def _upper_tail_near_origin(a: Tensor, x: Tensor) -> Any:
    """For a and x below 1, where a small `a` puts nearly all the mass below x."""
    leading = a * log(x) - gammaln_rise(ones_like(a), a)
    rest: Any = 0.0
    for k in range(18 if is_double(x) else 11, 0, -1):
        rest = x * (1 / math.factorial(k) / (a + k) - rest)
    return a * exp(leading) * rest - expm1(leading)


def _gamma_tail(a: Tensor, x: Tensor, *, n: int, upper: bool) -> Any:
    """The n-th derivative in `a`, as an integral over s = log(t / x).

    Below x it is first integrated by parts, which raises the shape by 1 and so bounds the length of the tail.
    """
    below = x < maximum(a, 1)
    gap, side = where(below, a - x + 1, a - x), where(below, -ones_like(x), 1)
    ends = [_reach(lambda s: _gamma_exponent(side * s, gap, x), abs(gap), x, _drop(x, k)) for k in range(n + 1)]
    moments = [_moment(_gamma_exponent, (gap, x), side * end, k) for k, end in enumerate(ends)]
    factors, weight = _shape_factors(a, log(x), n), exp(_log_poisson(a, x))
    integral = where(below, factors[n] + x * _leibniz(factors, moments), _leibniz(_times_shape(a, factors), moments))
    tail = where(weight == 0, 0, weight * integral)
    if n:
        result = -side * tail
    else:
        small = _upper_tail_near_origin(a, x)
        is_small = (a < 1) & (x < 1) & (small < 0.5)
        tail, below = where(is_small, small, tail), below & ~is_small
        result = where(below == upper, 1 - tail, tail)
    return where((a >= 0) & (x >= 0) & ((a != x) | ((a > 0) & (a < math.inf))), result, math.nan)


def _signed(value: Any, upper: bool) -> Any:
    return -value if upper else value


_gammainc: Op = pointwise(
    "gammainc",
    at_least_single(_gamma_tail),
    Pointwise(
        lambda a, x, n, upper: _signed(apply_pointwise(_gammainc, a, x, n=n + 1, upper=False), upper),
        lambda a, x, n, upper: _signed(at_least_single(_gamma_density)(a, x, n=n), upper),
        family=True,
        steep=lambda **_: True,
    ),
)


@operator
def gammainc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function, differentiable in both arguments. Neither may be negative."""
    return apply_pointwise(_gammainc, a, x, floating=True, n=0, upper=False)


@operator
def gammaincc(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - gammainc(a, x)`, accurate where it is small."""
    return apply_pointwise(_gammainc, a, x, floating=True, n=0, upper=True)


def gammainc_slope_in_shape(a: Tensor, x: Tensor) -> Tensor:
    return apply_pointwise(_gammainc, a, x, n=1, upper=False)


def _log_binomial(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Any:
    """log(xᵃ·yᵇ·Γ(a + b + 1) / Γ(a + 1) / Γ(b + 1)) for x + y = 1, in three terms that are small near the mean."""
    # The scale cancels, and any that is not tiny will do for small shapes.
    scale = maximum(a + b, 1)
    first, second, both = (
        apply_pointwise(_log_poisson_weight, shape, mean)
        for shape, mean in ((a, scale * x), (b, scale * y), (a + b, scale))
    )
    return first + second - both


def _beta_density(a: Tensor, b: Tensor, x: Tensor) -> Any:
    """Near the nearer end it is a power, as `_gamma_density` is."""
    outside, mirrored = (a <= 0) | (b <= 0) | (x < 0) | (x > 1), x > 0.5
    a, b, x = where(mirrored, b, a), where(mirrored, a, b), where(mirrored, 1 - x, x)
    total = maximum(a + b, 1)
    near = (total * x) ** (a - 1) * exp((b - 1) * log1p(-x) - betaln(a, b) - (a - 1) * log(total))
    far = exp(_log_binomial(a, b, x, 1 - x)) * (a / (a + b) * b) / (x * (1 - x))
    return where(total * x < 1, near, far) * where(outside, math.nan, 1.0)


def _beta_exponent(s: Tensor, shape: Tensor, total: Tensor, x: Tensor) -> Any:
    return shape * s - total * log1p(x * expm1(s))


def _betainc_value(a: Tensor, b: Tensor, x: Tensor) -> Any:
    """As `_gamma_tail` below x, but over the difference s of the logits of t and x."""
    valid, mirrored = (a >= 0) & (b >= 0) & (a + b > 0) & (x >= 0) & (x <= 1), x * (b + 1) > (1 - x) * (a + 1)
    a, b, x, y = (where(mirrored, *pair) for pair in ((b, a), (a, b), (1 - x, x), (x, 1 - x)))
    # Of the two ways to write the exponent, that with the smaller of x and y does not cancel.
    operands = where(x < y, a + 1, b), a + b + 1, where(x < y, x, y)
    side = where(x < y, -ones_like(x), 1)
    exponent = lambda s: _beta_exponent(side * s, *operands)
    end = _reach(exponent, (a + 1) * y - b * x, (a + b + 1) * x * y, _drop(x, 0))
    weight = where(x == 0, 0, exp(_log_binomial(a, b, x, y)) * (b / (a + b)))
    tail = where(weight == 0, 0, weight * (1 + (a + b) * x * _moment(_beta_exponent, operands, side * end, 0)))
    return where(valid, where(mirrored, 1 - tail, tail), math.nan)


def _in_a_shape(*_: Tensor) -> Any:
    raise NotImplementedError(
        "betainc has a derivative in x alone. If a and b are meant to be constants, apply ad.stop_gradient to them"
    )


_betainc = pointwise(
    "betainc",
    at_least_single(_betainc_value),
    Pointwise(_in_a_shape, _in_a_shape, at_least_single(_beta_density), steep=lambda: True),
)


@operator
def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function. As in JAX, a derivative in `a` or `b` is an error.

    For `x` near 1 and a `b` far below 1, the value's relative error is about the dtype's epsilon over `b`.
    """
    return apply_pointwise(_betainc, a, b, x, floating=True)
