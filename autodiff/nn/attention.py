"""Multi-head attention."""

import math
from typing import Any

import numpy as np

from autodiff import numpy as xp
from autodiff.nn.dense import Linear
from autodiff.nn.module import Module
from autodiff.nn.parameters import require_features, require_sizes, split
from autodiff.tracing.errors import user_facing
from autodiff.tracing.promotion import as_tensor
from autodiff.tracing.tensor import Array, ArrayLike
from prims.ir.types import BOOL


class MultiHeadAttention(Module):
    """Scaled dot-product attention of `x`, `[..., queries, features]`, to `context` (by default `x` itself).

    `mask` is boolean, `[..., queries, keys]`, and true where a query may look; all heads share it. With `causal`,
    query i sees the keys up to i. A query that may look nowhere gathers zeros.
    """

    def __init__(self, features: int, heads: int, *, key: ArrayLike, dtype: Any = None) -> None:
        require_sizes(self, features=features, heads=heads)
        if features % heads:
            raise ValueError(f"MultiHeadAttention: {heads} heads do not divide {features} features")
        self.query, self.key, self.value, self.output = (
            Linear(features, features, key=part, dtype=dtype) for part in split(key, 4)
        )
        self.heads = heads

    @user_facing
    def __call__(
        self, x: ArrayLike, context: ArrayLike | None = None, *, mask: ArrayLike | None = None, causal: bool = False
    ) -> Array:
        context = x if context is None else context
        features = self.query.weight.shape[0]
        queries, keys = (require_features(self, given, features, rank=2)[-2] for given in (x, context))
        if mask is not None and as_tensor(mask).dtype != BOOL:
            raise TypeError("MultiHeadAttention: the mask must be boolean, true where a query may look")
        if causal:
            earlier = np.tri(queries, keys, dtype=bool)
            mask = earlier if mask is None else xp.logical_and(mask, earlier)
        scaled = self._by_head(self.query(x)) / math.sqrt(features // self.heads)
        scores = xp.matmul(scaled, xp.swapaxes(self._by_head(self.key(context)), -1, -2))
        gathered = xp.swapaxes(xp.matmul(_weights(scores, mask), self._by_head(self.value(context))), -2, -3)
        return self.output(xp.reshape(gathered, (*gathered.shape[:-2], features)))

    def _by_head(self, x: Array) -> Array:
        """`[..., heads, positions, features of one head]`."""
        return xp.swapaxes(xp.reshape(x, (*x.shape[:-1], self.heads, x.shape[-1] // self.heads)), -2, -3)


def _weights(scores: Array, mask: ArrayLike | None) -> Array:
    if mask is None:
        return xp.softmax(scores, -1)
    allowed = xp.expand_dims(xp.atleast_2d(mask), -3)
    # A row of nothing but -inf would be NaN.
    blind = xp.logical_not(xp.any(allowed, -1, keepdims=True))
    return xp.where(blind, 0, xp.softmax(xp.where(xp.logical_or(allowed, blind), scores, -np.inf), -1))
