"""Discrete Fourier transforms along up to three `axes`. As in NumPy, the inverse ones divide by the number of entries.

Of a real array's spectrum, only the frequencies that are not negative along the last of `axes` are kept.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from prims.ir.axes import along_axes
from prims.ir.operators import Primitive
from prims.ir.types import ArrayType, complex_dtype, is_complex, real_dtype, replaced, require
from prims.primitives.shape import Axes, require_axes

# XLA takes no more at once.
MOST_AXES = 3


def _check(x: ArrayType, axes: Axes, *, takes_complex: bool) -> None:
    require_axes(tuple(sorted(axes)), x.ndim)
    require(0 < len(axes) <= MOST_AXES and all(x.shape[axis] for axis in axes), "it needs 1 to 3 axes with entries")
    fits = is_complex(x.dtype) == takes_complex and real_dtype(x.dtype) in (np.float32, np.float64)
    require(fits, f"the operand must be {'complex' if takes_complex else 'float32 or float64'}")


def _complex_type(x: ArrayType, *, axes: Axes) -> ArrayType:
    _check(x, axes, takes_complex=True)
    return x


def _rfft_type(x: ArrayType, *, axes: Axes) -> ArrayType:
    _check(x, axes, takes_complex=False)
    return ArrayType(replaced(x.shape, axes[-1], x.shape[axes[-1]] // 2 + 1), complex_dtype(x.dtype))


def _irfft_type(x: ArrayType, *, axes: Axes, length: int) -> ArrayType:
    _check(x, axes, takes_complex=True)
    require(length > 0 and x.shape[axes[-1]] == length // 2 + 1, f"the frequencies do not fit the length {length}")
    return ArrayType(replaced(x.shape, axes[-1], length), real_dtype(x.dtype))


def is_its_own_mirror(length: int) -> np.ndarray:
    """For each frequency of a real array, whether it is its own negative. Any other stands for two."""
    return np.isin(2 * np.arange(length // 2 + 1), (0, length))


def _irfft_kernel(x: np.ndarray, *, axes: Axes, length: int) -> np.ndarray:
    return np.fft.irfftn(x, [*[x.shape[axis] for axis in axes[:-1]], length], axes)


def _irfft_in_steps(x: Any, *, axes: Axes, length: int) -> Any:
    """What cuFFT makes of a spectrum that no real array has is not defined, so the ignored part is cleared first."""
    x = jnp.fft.ifftn(x, axes=axes[:-1])
    own = np.expand_dims(is_its_own_mirror(length), tuple(range(1, x.ndim - axes[-1])))
    return jnp.fft.irfft(jnp.where(own, x.real, x), length, axes[-1])


def _lower_irfft(x: Any, *, axes: Axes, length: int) -> Any:
    at_once = lambda x: jnp.fft.irfftn(x, [*[x.shape[axis] for axis in axes[:-1]], length], axes)
    return lax.platform_dependent(x, cpu=at_once, default=lambda x: _irfft_in_steps(x, axes=axes, length=length))


def _transform(
    name: str, infer: Callable[..., ArrayType], kernel: Callable[..., Any], lower: Callable[..., Any]
) -> Primitive:
    def lower_any_size(x: Any, **params: Any) -> Any:
        return lower(x, **params) if x.size else jnp.zeros(*infer(ArrayType(x.shape, x.dtype), **params))

    return Primitive(name, infer, along_axes, kernel=kernel, lower=lower_any_size)


fft = _transform("fft", _complex_type, np.fft.fftn, jnp.fft.fftn)
ifft = _transform("ifft", _complex_type, np.fft.ifftn, jnp.fft.ifftn)
rfft = _transform("rfft", _rfft_type, np.fft.rfftn, jnp.fft.rfftn)
irfft = _transform("irfft", _irfft_type, _irfft_kernel, _lower_irfft)
