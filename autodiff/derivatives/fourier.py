"""The Fourier transforms are linear. A complex one is its own transpose, and the two real ones are each other's."""

import math

import numpy as np

from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.rule import Tangents, register_rule
from prims.ir.graph import Node
from prims.primitives import build, elementwise as ew, fourier
from prims.primitives.complex_numbers import conj
from prims.primitives.constants import literal


def _weights(signal: Node, axes: tuple[int, ...]) -> np.ndarray:
    """The share of each frequency in the inverse transform."""
    count = math.prod(signal.shape[axis] for axis in axes)
    return np.where(fourier.is_its_own_mirror(signal.shape[axes[-1]]), 1, 2) / count


def _scaled(spectrum: Node, factors: np.ndarray, axis: int) -> Node:
    return ew.mul(build.broadcast_along(literal(factors, spectrum.dtype), spectrum.shape, [axis]), spectrum)


def _rfft_transpose(node: Node, cotangent: Node) -> Tangents:
    (signal,), axes = node.inputs, node.params["axes"]
    spectrum = _scaled(conj(cotangent), 1 / _weights(signal, axes), axes[-1])
    return [fourier.irfft(spectrum, axes=axes, length=signal.shape[axes[-1]])]


def _irfft_transpose(node: Node, cotangent: Node) -> Tangents:
    axes = node.params["axes"]
    return [_scaled(conj(fourier.rfft(cotangent, axes=axes)), _weights(node, axes), axes[-1])]


for _op in (fourier.fft, fourier.ifft):
    register_rule(_op, Linear(lambda node, g: node.rebuild([g])))
register_rule(fourier.rfft, Linear(_rfft_transpose))
register_rule(fourier.irfft, Linear(_irfft_transpose))
