"""JAX's primitives that work entry by entry."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from jax import lax

from autodiff import numpy as xp
from autodiff.core.promotion import apply_pointwise
from autodiff.core.tensor import Tensor
from autodiff.jax_import.translation import Site, translates
from autodiff.transforms.differentiation import stop_gradient
from prims.interpreter import uniform_value
from prims.ir.types import is_float
from prims.primitives import elementwise as ew

_SAME_NAME = (
    *("abs", "add", "sign", "floor", "ceil", "sqrt", "rsqrt", "cbrt", "square", "exp", "exp2", "expm1"),
    *("log", "log2", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh", "erf", "erfc", "digamma"),
)

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(xp, name) for name in _SAME_NAME},
    "add_any": xp.add,
    "sub": xp.subtract,
    "neg": xp.negative,
    "max": xp.maximum,
    "min": xp.minimum,
    "logistic": xp.sigmoid,
    "lgamma": xp.gammaln,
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
    "rem": lambda x, y: apply_pointwise(ew.rem, x, y),
    "div": lambda x, y: x / y if is_float(x.dtype) else apply_pointwise(ew.quotient, x, y),
    "clamp": lambda low, x, high: xp.clip(x, low, high),
    "fma": lambda a, b, c: a * b + c,
    "fmuladd": lambda a, b, c: a * b + c,
    "one_minus_square": lambda x: xp.where(abs(x) < 0.5, 1 - x * x, (1 + x) * (1 - x)),
    "polynomial": lambda x, *rising: reduce(lambda total, c: total * x + c, rising[-2::-1], rising[-1] + 0 * x),
}


@translates(*_FUNCTIONS)
def _function(site: Site, *operands: Tensor, **_: Any) -> Any:
    return _FUNCTIONS[site.name](*operands)


@translates("mul")
def _multiply(site: Site, x: Tensor, y: Tensor, **_: Any) -> Any:
    # The result may be asked for in a wider dtype than the operands'.
    return x.astype(site.result.dtype) * y.astype(site.result.dtype)


@translates("convert_element_type")
def _convert(site: Site, x: Tensor, **_: Any) -> Any:
    return x.astype(site.result.dtype)


# Hints about placement, scheduling and names.
@translates("copy", "device_put", "name", "optimization_barrier", "sharding_constraint", "stage")
def _unchanged(_site: Site, *operands: Tensor, **_: Any) -> Sequence[Tensor]:
    return operands


@translates("integer_pow")
def _integer_power(_site: Site, x: Tensor, *, y: int) -> Any:
    return xp.power(x, y)


@translates("pow")
def _power(_site: Site, x: Tensor, y: Tensor) -> Any:
    fixed = uniform_value(y._node)
    if fixed is not None and math.isfinite(fixed) and not y.ndim:
        return xp.power(x, float(fixed))
    return xp.power(x, y.astype(x.dtype))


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
        return xp.where(which, cases[1], cases[0])
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = xp.where(which >= number, case, chosen)
    return chosen
