"""How Python, NumPy and JAX values enter a graph."""

import warnings
from functools import cache
from typing import Any

import jax
import numpy as np

from autodiff.runtime.leaves import leaf_of
from autodiff.tracing.traces import state
from prims.ir.graph import Node
from prims.ir.operators import x64_enabled
from prims.ir.types import DType, has_tangent, is_complex, is_float, is_integer, real_dtype
from prims.primitives.constants import literal

PYTHON_SCALARS = (bool, int, float, complex)
_SWITCH = 'jax.config.update("jax_enable_x64", True)'


@cache
def _warn_of_narrowing() -> None:
    warnings.warn(f"float64 is narrowed to float32. To keep it, call {_SWITCH} first.", UserWarning, stacklevel=2)


def canonical_dtype(dtype: Any) -> DType:
    """What JAX computes in when asked for `dtype`."""
    return jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True)


def weak_example(dtype: DType) -> complex:
    """A Python scalar that promotes as a weak tensor of this dtype does."""
    return 0j if is_complex(dtype) else 0.0 if is_float(dtype) else 0


def requested_dtype(dtype: Any) -> DType:
    """`canonical_dtype` for a dtype that the user named."""
    if dtype is not float and dtype is not complex and real_dtype(np.dtype(dtype)) == np.float64 and not x64_enabled():
        _warn_of_narrowing()
    return canonical_dtype(dtype)


def require_plain(value: Any) -> None:
    """Refuse a subclass of `ndarray` that means more than its entries, as a mask or a unit does."""
    if type(value) is np.ndarray or not isinstance(value, np.ndarray):
        return
    if np.ma.is_masked(value):
        raise TypeError(
            "a masked array would lose its mask. Pass array.filled(0), and apply ~array.mask with xp.where, or pass "
            "array.compressed()"
        )
    if type(value).__array_ufunc__ is not np.ndarray.__array_ufunc__:
        raise TypeError(
            f"{type(value).__name__} has arithmetic of its own, which would be lost. If its bare entries are meant, "
            "pass np.asarray(array)"
        )


def cast_on_host(value: Any, dtype: DType) -> np.ndarray:
    """A copy in `dtype`. An integer that does not fit is an error."""
    require_plain(value)
    given = np.asarray(value)
    if is_integer(dtype) and given.dtype != dtype and given.dtype.kind in "iuO" and given.size:
        limits = np.iinfo(dtype)
        for extreme in (int(given.min()), int(given.max())):
            if not limits.min <= extreme <= limits.max:
                remedy = "use a wider dtype" if x64_enabled() else f"use a wider dtype; 64 bits need {_SWITCH}"
                raise OverflowError(f"{extreme} does not fit {dtype}: {remedy}")
    with np.errstate(over="ignore"):
        return given.astype(dtype)


def admit(value: Any) -> Any:
    """An array in a dtype that JAX computes in. A NumPy array is copied, since its owner may change it."""
    if not isinstance(value, jax.Array) and not (value.dtype.kind in "biufc" or is_float(value.dtype)):
        raise TypeError(f"expected numbers, got an array of {value.dtype}")
    dtype = canonical_dtype(value.dtype)
    if dtype != value.dtype and has_tangent(dtype) and not isinstance(value, np.generic):
        _warn_of_narrowing()
    if isinstance(value, jax.Array) and dtype == value.dtype:
        return value
    return value.astype(dtype) if isinstance(value, jax.core.Tracer) else cast_on_host(value, dtype)


def capture(value: Any) -> Node:
    """The leaf for an array that `admit` has passed."""
    return literal(value) if state.in_rule else leaf_of(value)


def capture_array(value: Any) -> Node:
    admitted = admit(value)
    if state.traces and isinstance(value, np.ndarray):
        # Leaves that hold one object become one argument, so two uses of a model's weights share their work.
        earlier = state.copies.get(id(value))
        if earlier is not None and earlier.dtype == admitted.dtype and _same_bits(earlier, admitted):
            admitted = earlier
        state.copies[id(value)] = admitted
    return capture(admitted)


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()
