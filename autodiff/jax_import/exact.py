"""JAX's primitives whose results depend on every bit. JAX computes those, entry by entry."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.rule import NONE, Rule, register_rule
from autodiff.jax_import.translation import Site, translates
from autodiff.numpy.declare import Pointwise
from autodiff.numpy.gaussian import ERFINV_RULE
from autodiff.tracing.promotion import apply_pointwise
from autodiff.tracing.tensor import Tensor
from prims.ir.operators import Primitive
from prims.ir.options import setting
from prims.ir.types import ArrayType, has_tangent, is_float

_on_tangents: ContextVar[bool] = ContextVar("on_tangents", default=False)
is_on_tangents = _on_tangents.get


def on_tangents(enabled: bool) -> AbstractContextManager[None]:
    """While a rule is imported, its equations must be seen to be linear."""
    return setting(_on_tangents, enabled)


def _declare(
    name: str, lower: Callable[..., Any], rule: Rule, infer: Callable[..., Any] = lambda first, *_, **__: first
) -> Primitive:
    def kernel(*operands: Any, **params: Any) -> Any:
        with jax.core.eval_context():
            return lower(*map(jnp.asarray, operands), **params)

    op = Primitive(f"jax_{name}", infer, pointwise=True, kernel=kernel, lower=lower)
    register_rule(op, rule)
    return op


_its_own_transpose = Linear(lambda node, cotangent: node.rebuild([cotangent]))
_barrier = _declare("barrier", lax.optimization_barrier, _its_own_transpose)
_reduce_precision = _declare("reduce_precision", lax.reduce_precision, _its_own_transpose)
_ldexp = _declare("ldexp", jnp.ldexp, Linear(lambda node, g: [*node.rebuild([g, node.inputs[1]]), None]))
# Normal draws are made with it.
_erf_inv = _declare("erf_inv", lax.erf_inv, ERFINV_RULE)
_fused = _declare(
    "fma",
    # It is newer than the oldest JAX that we support.
    lambda *operands: vars(lax)["fma"](*operands),
    Pointwise(lambda a, b, c: b, lambda a, b, c: a, lambda a, b, c: 1),
)


def _ordinal_type(x: ArrayType) -> ArrayType:
    return ArrayType(x.shape, np.dtype(f"i{x.dtype.itemsize}"))


def _lower_ordinal(x: Any) -> Any:
    bits = lax.bitcast_convert_type(x, _ordinal_type(x).dtype)
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


_ordinal = _declare("ordinal", _lower_ordinal, NONE, _ordinal_type)


def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """JAX's own works on bits, which hides that it is linear."""
    return Tensor(_ldexp(x._node, exponent._node))


def total_order(x: Tensor) -> Tensor:
    """Integers in XLA's order of floats: -NaN, -inf, ..., -0, +0, ..., inf, NaN."""
    return Tensor(_ordinal(x._node)) if is_float(x.dtype) else x


@translates("optimization_barrier")
def _keep_apart(_site: Site, *operands: Tensor) -> Sequence[Tensor]:
    return [apply_pointwise(_barrier, x) if has_tangent(x.dtype) else x for x in operands]


@translates("reduce_precision")
def _round_to_bits(_site: Site, x: Tensor, *, exponent_bits: int, mantissa_bits: int) -> Any:
    return apply_pointwise(_reduce_precision, x, exponent_bits=exponent_bits, mantissa_bits=mantissa_bits)


@translates("reduction_fence", "row_major")
def _without_hint(_site: Site, x: Tensor) -> Any:
    """It comes from our own lowering, which gives its hints anew."""
    return x


@translates("erf_inv")
def _inverse_error_function(_site: Site, x: Tensor) -> Any:
    return apply_pointwise(_erf_inv, x)


@translates("fma")
def _multiply_add(_site: Site, a: Tensor, b: Tensor, c: Tensor) -> Any:
    return a * b + c if is_on_tangents() else apply_pointwise(_fused, a, b, c)
