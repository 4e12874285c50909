"""JAX's primitives that work entry by entry."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from autodiff import numpy as xp
from autodiff.jax_import.inlined import as_one_operator, steady_if_empty
from autodiff.jax_import.translation import Site, translates, widened
from autodiff.jax_import.weights import revived
from autodiff.numpy.complex_numbers import from_parts
from autodiff.numpy.declare import General, pointwise
from autodiff.numpy.families import horner
from autodiff.numpy.incomplete import gammainc_slope_in_shape
from autodiff.numpy.logic import by_cases
from autodiff.numpy.powers import one_minus_square
from autodiff.tracing.promotion import apply_pointwise
from autodiff.tracing.tensor import Tensor
from autodiff.transforms.differentiation import stop_gradient
from prims.ir.graph import Op
from prims.ir.interpreter import constant_value
from prims.ir.types import has_tangent, is_complex
from prims.primitives import build, elementwise as ew
from prims.primitives.constants import constant, literal
from prims.primitives.uniform import uniform_value

_SAME_NAME = ("abs", "floor", "ceil", "sqrt", "square", "exp", "log", "tanh", "real", "imag")
# Each of these is several steps here, or its derivative is.
_IN_STEPS = (
    *("rsqrt", "cbrt", "exp2", "expm1", "log2", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "asinh", "acosh", "atanh", "erf", "erfc", "digamma"),
)


def _rounded_once(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(widened, operands))


def _divide(x: Tensor, y: Tensor) -> Any:
    if has_tangent(x.dtype):
        return x / y
    # An integer divided by zero has every bit set in XLA, and is 0 in NumPy.
    return xp.where(y == 0, np.invert(np.zeros((), x.dtype)), apply_pointwise(ew.quotient, x, y))


def _remainder(x: Tensor, y: Tensor) -> Any:
    rest = apply_pointwise(ew.rem, x, y)
    return rest if has_tangent(x.dtype) else xp.where(y == 0, x, rest)


def _sign(x: Tensor) -> Any:
    """The phase of a complex number has a derivative, which JAX drops. At the jump it is 0, as in JAX."""
    return by_cases(x == 0, stop_gradient(x), xp.sign(x)) if is_complex(x.dtype) else xp.sign(x)


def _clamp(low: Tensor, x: Tensor, high: Tensor) -> Any:
    """As in JAX, nothing has a derivative at a bound."""
    fixed = stop_gradient(xp.clip(x, low, high))
    if not has_tangent(x.dtype):
        return fixed
    inside = xp.where((low < x) & (x < high), x, xp.where((x < low) & (low < high), low, fixed))
    return xp.where((high < x) & (low == low), high, inside)


@translates("polynomial", ignoring="unroll")
def _polynomial(site: Site, x: Tensor, *rising: Tensor) -> Any:
    x, *falling = map(widened, (x, *reversed(rising)))
    return xp.broadcast_to(horner(falling, x), site.result.shape)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(xp, name) for name in _SAME_NAME},
    **{name: _rounded_once(getattr(xp, name)) for name in _IN_STEPS},
    "add_any": xp.add,
    "complex": from_parts,
    "sign": _sign,
    "sub": xp.subtract,
    "neg": xp.negative,
    "max": xp.maximum,
    "min": xp.minimum,
    "logistic": _rounded_once(xp.sigmoid),
    "lgamma": _rounded_once(xp.gammaln),
    "bessel_i0e": xp.i0e,
    "bessel_i1e": xp.i1e,
    "igamma": xp.gammainc,
    "igammac": xp.gammaincc,
    "igamma_grad_a": gammainc_slope_in_shape,
    "regularized_incomplete_beta": xp.betainc,
    "is_finite": xp.isfinite,
    "eq": xp.equal,
    "ne": xp.not_equal,
    "lt": xp.less,
    "le": xp.less_equal,
    "gt": xp.greater,
    "ge": xp.greater_equal,
    "not": xp.invert,
    "and": xp.bitwise_and,
    "or": xp.bitwise_or,
    "xor": xp.bitwise_xor,
    "shift_left": xp.left_shift,
    "stop_gradient": stop_gradient,
    "rem": _remainder,
    "div": _divide,
    "clamp": _clamp,
    "fmuladd": _rounded_once(lambda a, b, c: a * b + c),
    "one_minus_square": _rounded_once(one_minus_square),
}


@translates(*_FUNCTIONS)
def _function(site: Site, *operands: Tensor) -> Any:
    return _FUNCTIONS[site.name](*operands)


@translates("conj", ignoring="input_dtype")
def _conjugate(_site: Site, x: Tensor) -> Any:
    return xp.conj(x)


@translates("mul", ignoring="out_dtype")
def _multiply(site: Site, x: Tensor, y: Tensor) -> Any:
    # The result may be asked for in another dtype. JAX converts the operands to it first.
    x, y = x.astype(site.result.dtype), y.astype(site.result.dtype)
    return as_one_operator(revived(x, y) * revived(y, x))


@translates("add")
def _add(_site: Site, x: Tensor, y: Tensor) -> Any:
    return steady_if_empty(x, y) + y


@translates("convert_element_type", ignoring="new_dtype weak_type")
def _convert(site: Site, x: Tensor) -> Any:
    y = Tensor(build.convert(x._node, site.result.dtype))
    # The 0 of `where(mask, x, 0)` arrives as an integer, and must still be seen to be zero.
    return Tensor(literal(constant_value(y._node))) if x._node.op is constant and has_tangent(y.dtype) else y


# Hints about placement and names.
@translates("copy", "stage")
@translates("pvary", ignoring="axes axis_index_groups")
@translates("reshard", ignoring="dst_sharding concrete_mesh")
@translates("name", ignoring="name")
@translates("device_put", ignoring="devices srcs copy_semantics")
@translates("sharding_constraint", ignoring="layout context_mesh unconstrained_dims")
def _unchanged(_site: Site, *operands: Tensor) -> Sequence[Tensor]:
    return operands


@translates("integer_pow")
def _integer_power(_site: Site, x: Tensor, *, y: int) -> Any:
    if not has_tangent(x.dtype) and y > np.iinfo(x.dtype).max:
        return NotImplemented
    return xp.power(x if y in (0, 1, 2) else widened(x), y)


# Unlike the square root, it is positive at -0 and at -inf.
_half_power: Op = pointwise(
    "half_power",
    lambda x: xp.where(x == -math.inf, math.inf, abs(xp.sqrt(x))),
    General(lambda x, dx: dx[0] / (2 * apply_pointwise(_half_power, x[0]))),
)


@translates("pow")
def _power(_site: Site, x: Tensor, y: Tensor) -> Any:
    fixed = uniform_value(y._node)
    if fixed is not None and not fixed.imag and math.isfinite(fixed := float(fixed.real)) and not y.ndim:
        is_real_root = fixed == 0.5 and not is_complex(x.dtype)
        return apply_pointwise(_half_power, widened(x)) if is_real_root else xp.power(widened(x), fixed)
    return xp.power(widened(x), widened(y.astype(x.dtype)))


@translates("polygamma")
def _polygamma(site: Site, order: Tensor, x: Tensor) -> Any:
    node = order._node
    while node.op is ew.convert or (uniform_value(node) is None and node.op.name in ("broadcast", "reshape")):
        node = node.inputs[0]
    fixed = uniform_value(node)
    if fixed is None or fixed < 0 or fixed % 1:
        return NotImplemented
    return xp.broadcast_to(xp.polygamma(int(fixed), x), site.result.shape)


@translates("round")
def _round(_site: Site, x: Tensor, *, rounding_method: lax.RoundingMethod) -> Any:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return xp.round(x)
    whole = xp.trunc(x)
    return xp.where(abs(x - whole) >= 0.5, whole + xp.sign(x), whole)


@translates("select_n")
def _select(_site: Site, which: Tensor, *cases: Tensor) -> Any:
    if which.dtype == bool and len(cases) == 2:
        return as_one_operator(xp.where(which, cases[1], cases[0]))
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = xp.where(which >= number, case, chosen)
    return chosen
