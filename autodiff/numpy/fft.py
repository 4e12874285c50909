"""Discrete Fourier transforms. They are linear, so a derivative of any order is one more transform.

`n` and `s` cut the axes, or pad them with zeros. `norm` says which direction divides by the number of entries:
"backward" (the default), "forward", or "ortho" for both, by its square root.
"""

import math
import operator as python
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.numpy.complex_numbers import conj
from autodiff.numpy.creation import asarray
from autodiff.numpy.devices import placed
from autodiff.numpy.repeating import roll
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import Axis, as_float, as_inexact, as_tensor, normal_axes
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from prims.ir.graph import Node
from prims.ir.types import complex_dtype, real_dtype
from prims.primitives import build, fourier

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Ints = Sequence[Any] | None
_OPPOSITE = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _lengths(x: Tensor, s: Ints, axes: Ints, *, of_half_spectrum: bool = False) -> dict[int, int]:
    """For each axis in turn, the length of the signal."""
    sizes = None if s is None else list(s)
    given = range(-(x.ndim if sizes is None else len(sizes)), 0) if axes is None else axes
    chosen = normal_axes(given, x.ndim)
    if sizes is not None and len(sizes) != len(chosen):
        raise ValueError(f"s has {len(sizes)} lengths for {len(chosen)} axes; give one for each")
    lengths = {}
    for axis, size in zip(chosen, sizes or [None] * len(chosen)):
        whole = 2 * (x.shape[axis] - 1) if of_half_spectrum and axis == chosen[-1] and size is None else x.shape[axis]
        lengths[axis] = whole if size is None or size == -1 else python.index(size)
        if lengths[axis] < 1:
            raise ValueError(f"a transform needs at least one point, and axis {axis} would have {lengths[axis]}")
    return lengths


def _resized(x: Node, sizes: dict[int, int]) -> Node:
    for axis, size in sizes.items():
        x = build.pad_axis(
            build.slice_axis(x, axis, 0, min(size, x.shape[axis])), axis, 0, max(size - x.shape[axis], 0)
        )
    return x


def _normalised(y: Node, lengths: dict[int, int], norm: str | None, *, inverse: bool) -> Tensor:
    _opposite(norm)
    power = {"ortho": 0.5, "forward": 1}.get(norm or "", 0)
    return Tensor(build.scale(y, math.prod(lengths.values()) ** (power if inverse else -power)))


def _opposite(norm: str | None) -> str:
    if norm not in _OPPOSITE:
        raise ValueError(f"there is no norm {norm!r}; use 'backward', 'ortho' or 'forward'")
    return _OPPOSITE[norm]


def _along(x: Node, axes: Sequence[int], *, inverse: bool) -> Node:
    for start in range(0, len(axes), fourier.MOST_AXES):
        x = (fourier.ifft if inverse else fourier.fft)(x, axes=tuple(sorted(axes[start : start + fourier.MOST_AXES])))
    return x


def _split_axes(lengths: dict[int, int]) -> tuple[Sequence[int], tuple[int, ...]]:
    """The axes that a real transform leaves to a complex one, and its own."""
    if not lengths:
        raise ValueError("a real transform needs at least one axis")
    return list(lengths)[: -fourier.MOST_AXES], tuple(lengths)[-fourier.MOST_AXES :]


def _complex(a: ArrayLike, s: Ints, axes: Ints, norm: str | None, *, inverse: bool) -> Tensor:
    x = as_inexact(a)
    lengths = _lengths(x, s, axes)
    signal = build.convert(_resized(x._node, lengths), complex_dtype(x.dtype))
    return _normalised(_along(signal, list(lengths), inverse=inverse), lengths, norm, inverse=inverse)


def _from_real(a: ArrayLike, s: Ints, axes: Ints, norm: str | None) -> Tensor:
    x = as_float(a)
    others, own = _split_axes(lengths := _lengths(x, s, axes))
    signal = build.convert(_resized(x._node, lengths), real_dtype(complex_dtype(x.dtype)))
    return _normalised(_along(fourier.rfft(signal, axes=own), others, inverse=False), lengths, norm, inverse=False)


def _to_real(a: ArrayLike, s: Ints, axes: Ints, norm: str | None) -> Tensor:
    x = as_inexact(a)
    others, own = _split_axes(lengths := _lengths(x, s, axes, of_half_spectrum=True))
    length = lengths[own[-1]]
    spectrum = build.convert(_resized(x._node, lengths | {own[-1]: length // 2 + 1}), complex_dtype(x.dtype))
    signal = fourier.irfft(_along(spectrum, others, inverse=True), axes=own, length=length)
    return _normalised(signal, lengths, norm, inverse=True)


@operator
def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The spectrum along `axis`: entry k is the sum over j of `a[j] * exp(-2πi jk / n)`."""
    return _complex(a, [n], [axis], norm, inverse=False)


@operator
def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `fft`."""
    return _complex(a, [n], [axis], norm, inverse=True)


@operator
def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """`fft` of a real array, at the `n // 2 + 1` frequencies that are not negative."""
    return _from_real(a, [n], [axis], norm)


@operator
def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `rfft`, with `n` entries; give `n` if it is odd.

    The imaginary parts at frequency 0 and at `n / 2` are not read, and have a zero derivative.
    """
    return _to_real(a, [n], [axis], norm)


@operator
def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The real spectrum of a signal with Hermitian symmetry, from its first half."""
    return _to_real(conj(a), [n], [axis], _opposite(norm))


@operator
def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `hfft`."""
    return conj(_from_real(a, [n], [axis], _opposite(norm)))


@operator
def fft2(a: ArrayLike, s: Ints = None, axes: Ints = (-2, -1), norm: str | None = None) -> Array:
    """`fft` over two axes."""
    return _complex(a, s, axes, norm, inverse=False)


@operator
def ifft2(a: ArrayLike, s: Ints = None, axes: Ints = (-2, -1), norm: str | None = None) -> Array:
    """The inverse of `fft2`."""
    return _complex(a, s, axes, norm, inverse=True)


@operator
def rfft2(a: ArrayLike, s: Ints = None, axes: Ints = (-2, -1), norm: str | None = None) -> Array:
    """`rfft` along the last of `axes`, and `fft` along the other."""
    return _from_real(a, s, axes, norm)


@operator
def irfft2(a: ArrayLike, s: Ints = None, axes: Ints = (-2, -1), norm: str | None = None) -> Array:
    """The inverse of `rfft2`, with the lengths `s`."""
    return _to_real(a, s, axes, norm)


@operator
def fftn(a: ArrayLike, s: Ints = None, axes: Ints = None, norm: str | None = None) -> Array:
    """`fft` over `axes`, or over all."""
    return _complex(a, s, axes, norm, inverse=False)


@operator
def ifftn(a: ArrayLike, s: Ints = None, axes: Ints = None, norm: str | None = None) -> Array:
    """The inverse of `fftn`."""
    return _complex(a, s, axes, norm, inverse=True)


@operator
def rfftn(a: ArrayLike, s: Ints = None, axes: Ints = None, norm: str | None = None) -> Array:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    return _from_real(a, s, axes, norm)


@operator
def irfftn(a: ArrayLike, s: Ints = None, axes: Ints = None, norm: str | None = None) -> Array:
    """The inverse of `rfftn`, with the lengths `s`."""
    return _to_real(a, s, axes, norm)


def _frequencies(cycles: np.ndarray, n: int, d: ArrayLike, dtype: Any) -> Array:
    if python.index(n) < 1:
        raise ValueError(f"a transform needs at least one point, not {n}")
    frequencies = asarray(cycles, float if dtype is None else dtype) / (n * as_float(d))
    return asarray(frequencies, dtype)


@placed
@operator
def fftfreq(n: int, d: ArrayLike = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each entry of `fft`, for `n` points that are `d` apart. It is differentiable in `d`."""
    return _frequencies(np.fft.ifftshift(np.arange(n) - n // 2), n, d, dtype)


@placed
@operator
def rfftfreq(n: int, d: ArrayLike = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each entry of `rfft`."""
    return _frequencies(np.arange(n // 2 + 1), n, d, dtype)


def _shifted(x: Tensor, axes: Axis, direction: int) -> Array:
    for axis in normal_axes(axes, x.ndim):
        x = roll(x, direction * (x.shape[axis] // 2), axis)
    return x


@operator
def fftshift(x: ArrayLike, axes: Axis = None) -> Array:
    """A spectrum with its frequencies in ascending order, along `axes` or along all."""
    return _shifted(as_tensor(x), axes, 1)


@operator
def ifftshift(x: ArrayLike, axes: Axis = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted(as_tensor(x), axes, -1)
