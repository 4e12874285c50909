"""Layers that multiply the last axis by a matrix."""

import contextlib
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import jax

from autodiff import numpy as xp
from autodiff.nn.module import Module
from autodiff.nn.parameters import filled, normal, require_features, require_sizes, split, uniform
from autodiff.tracing.errors import user_facing
from autodiff.tracing.tensor import Array, ArrayLike
from autodiff.transforms.differentiation import stop_gradient


class Linear(Module):
    """`x @ weight + bias` on `[..., in_features]`. The weight starts Glorot uniform and the bias at zero."""

    def __init__(
        self, in_features: int, out_features: int, *, key: ArrayLike, bias: bool = True, dtype: Any = None
    ) -> None:
        require_sizes(self, in_features=in_features, out_features=out_features)
        self.weight = uniform(key, (in_features, out_features), math.sqrt(6 / (in_features + out_features)), dtype)
        self.bias = filled(out_features, 0, dtype) if bias else None

    @user_facing
    def __call__(self, x: ArrayLike) -> Array:
        require_features(self, x, self.weight.shape[0])
        y = xp.matmul(x, self.weight)
        return y if self.bias is None else xp.add(y, self.bias)


class MLP(Module):
    """Linear layers with `activation` between them. `sizes` are the widths, from the input's to the output's."""

    def __init__(
        self, sizes: Sequence[int], activation: Callable[[Any], Any] = xp.tanh, *, key: ArrayLike, dtype: Any = None
    ) -> None:
        if not hasattr(sizes, "__len__") or len(sizes) < 2:
            raise ValueError(f"MLP: sizes is {sizes}; list the widths from input to output, such as [2, 64, 64, 1]")
        if not callable(activation):
            raise TypeError(f"MLP: the activation is {activation!r}; pass a function such as xp.tanh")
        keys = split(key, len(sizes) - 1)
        self.layers = tuple(Linear(m, n, key=key, dtype=dtype) for (m, n), key in zip(pairwise(sizes), keys))
        self.activation = activation

    @user_facing
    def __call__(self, x: ArrayLike) -> Array:
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        return self.layers[-1](x)


class FourierFeatures(Module):
    """The sines, then the cosines, of `x @ frequencies`: `out_features` values in all.

    The frequencies are angular, and normal with the deviation `scale`. Unless `trainable`, they are no leaves, so
    no optimiser moves them. If `key` is traced they have to be leaves, and their gradient is zero.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        key: ArrayLike,
        scale: float = 1.0,
        trainable: bool = False,
        dtype: Any = None,
    ) -> None:
        require_sizes(self, in_features=in_features, out_features=out_features)
        if out_features % 2:
            raise ValueError(f"FourierFeatures: out_features is {out_features}; sines and cosines need an even number")
        # Only a known value can be kept from an optimiser.
        is_known = isinstance(key, jax.Array) and not isinstance(key, jax.core.Tracer)
        with jax.core.eval_context() if is_known else contextlib.nullcontext():
            self.frequencies = normal(key, (in_features, out_features // 2), scale, dtype)
        self.trainable = trainable

    def _fixed_ranks(self) -> dict[str, int]:
        return {} if self.trainable else {"frequencies": 2}

    @user_facing
    def __call__(self, x: ArrayLike) -> Array:
        if isinstance(self.frequencies, jax.ShapeDtypeStruct):
            raise TypeError(
                "FourierFeatures: the frequencies have no values, as in a template or an optimiser's state. "
                "jax.tree.map takes them from its first tree, so pass the model first"
            )
        require_features(self, x, self.frequencies.shape[0])
        phases = xp.matmul(x, self.frequencies if self.trainable else stop_gradient(self.frequencies))
        return xp.concatenate([xp.sin(phases), xp.cos(phases)], -1)


class SineLayer(Module):
    """`sin(frequency * (x @ weight + bias))`, initialised as in SIREN. Pass `first=True` for the input layer."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        key: ArrayLike,
        frequency: float = 30.0,
        first: bool = False,
        dtype: Any = None,
    ) -> None:
        require_sizes(self, in_features=in_features, out_features=out_features)
        if not frequency > 0:
            raise ValueError(f"SineLayer: the frequency is {frequency}; it must be positive")
        weight_key, bias_key = split(key, 2)
        limit = 1 / in_features if first else math.sqrt(6 / in_features) / frequency
        self.weight = uniform(weight_key, (in_features, out_features), limit, dtype)
        self.bias = uniform(bias_key, (out_features,), 1 / math.sqrt(in_features), dtype)
        self.frequency = float(frequency)

    @user_facing
    def __call__(self, x: ArrayLike) -> Array:
        require_features(self, x, self.weight.shape[0])
        return xp.sin(self.frequency * xp.add(xp.matmul(x, self.weight), self.bias))
