"""Normalisation, embedding and convolution."""

import math
from collections.abc import Sequence
from typing import Any

from autodiff import numpy as xp
from autodiff.nn.module import Module
from autodiff.nn.parameters import filled, normal, require_features, require_sizes, uniform
from autodiff.numpy.indexing import getitem
from autodiff.tracing.errors import user_facing
from autodiff.tracing.promotion import as_tensor, int_tuple
from autodiff.tracing.tensor import Array, ArrayLike
from prims.ir.types import is_integer


class LayerNorm(Module):
    """Bring the last axis to mean 0 and variance 1, with `epsilon` added to the variance; then scale and shift."""

    def __init__(self, features: int, *, epsilon: float = 1e-5, dtype: Any = None) -> None:
        require_sizes(self, features=features)
        self.scale = filled(features, 1, dtype)
        self.bias = filled(features, 0, dtype)
        self.epsilon = float(epsilon)

    @user_facing
    def __call__(self, x: ArrayLike) -> Array:
        require_features(self, x, self.scale.shape[0])
        centred = xp.subtract(x, xp.mean(x, -1, keepdims=True))
        variance = xp.mean(xp.square(centred), -1, keepdims=True)
        return centred * xp.rsqrt(variance + self.epsilon) * self.scale + self.bias


class Embedding(Module):
    """A table of `count` vectors, which start standard normal. Integers `[...]` give `[..., features]`."""

    def __init__(self, count: int, features: int, *, key: ArrayLike, dtype: Any = None) -> None:
        require_sizes(self, count=count, features=features)
        self.weight = normal(key, (count, features), 1, dtype)

    @user_facing
    def __call__(self, indices: ArrayLike) -> Array:
        rows = as_tensor(indices)
        if not is_integer(rows.dtype):
            raise TypeError(f"Embedding: the indices must be integers, not {rows.dtype}; convert them with astype")
        return getitem(self.weight, rows)


class Conv(Module):
    """`xp.conv` and a bias, on `[..., *space, in_features]`. `window` has a size for each axis of space: `(3, 3)`.

    The weight is `[*window, in_features // groups, out_features]` and starts Glorot uniform.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        window: Sequence[int],
        *,
        key: ArrayLike,
        stride: int | Sequence[int] = 1,
        padding: Any = "SAME",
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        if not isinstance(window, Sequence) or not window:
            raise TypeError(f"Conv: the window is {window}; give a size for each axis of space: (3,) or (3, 3)")
        window = int_tuple(window)
        require_sizes(self, in_features=in_features, out_features=out_features, groups=groups, window=min(window))
        if in_features % groups or out_features % groups:
            raise ValueError(f"Conv: {groups} groups do not divide {in_features} inputs and {out_features} outputs")
        fans = math.prod(window) * (in_features + out_features) / groups
        self.weight = uniform(key, (*window, in_features // groups, out_features), math.sqrt(6 / fans), dtype)
        self.bias = filled(out_features, 0, dtype) if bias else None
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    def _setting_meant(self, name: str, setting: Any) -> Any:
        if name == "padding" and isinstance(setting, str):
            setting = 0 if setting.upper() == "VALID" else setting.upper()
            stride, dilation = _one_for_all(self.stride), _one_for_all(self.dilation)
            if setting == "SAME" and type(stride) is type(dilation) is int and stride == 1:
                # At this stride it does not depend on the input's size.
                totals = [(size - 1) * dilation for size in getattr(self.weight, "shape", ())[:-2]]
                setting = [[total // 2, total - total // 2] for total in totals] or setting
        return _one_for_all(setting) if name in ("stride", "padding", "dilation") else setting

    @user_facing
    def __call__(self, x: ArrayLike) -> Array:
        require_features(self, x, self.weight.shape[-2] * self.groups, rank=self.weight.ndim - 1)
        y = xp.conv(x, self.weight, self.stride, self.padding, self.dilation, self.groups)
        return y if self.bias is None else xp.add(y, self.bias)


def _one_for_all(sizes: Any) -> Any:
    """The shortest spelling of a number, or a pair of them, for each axis."""
    if not isinstance(sizes, list | tuple) or not sizes:
        return sizes
    items = [_one_for_all(item) for item in sizes]
    return items[0] if not isinstance(items[0], list) and all(item == items[0] for item in items) else items
