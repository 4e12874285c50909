"""A model as one vector."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import jax

from autodiff import numpy as xp
from autodiff.nn.layout import ARRAYS
from autodiff.tracing.operators import operator
from autodiff.tracing.promotion import as_tensor
from autodiff.tracing.tensor import Array, ArrayLike
from prims.ir.types import has_tangent, is_complex


def _is_parameter(leaf: Any) -> bool:
    return isinstance(leaf, float | complex) or (isinstance(leaf, ARRAYS) and has_tangent(leaf.dtype))


@operator
def ravel(tree: Any) -> tuple[Array, Callable[[ArrayLike], Any]]:
    """`(vector, unravel)`: the float leaves of a pytree end to end, and the function that makes a tree of a vector.

    Both directions can be differentiated. `unravel` restores each leaf's dtype, and keeps all other leaves. With a
    complex leaf the vector is complex.
    """
    leaves, structure = jax.tree.flatten(tree)
    parts = {at: as_tensor(leaf) for at, leaf in enumerate(leaves) if _is_parameter(leaf)}
    types = {at: part._node.type for at, part in parts.items()}
    others = [None if at in parts else leaf for at, leaf in enumerate(leaves)]
    starts = [0, *accumulate(type_.size for type_ in types.values())]

    @operator
    def unravel(vector: ArrayLike) -> Any:
        flat, restored = as_tensor(vector), list(others)
        if flat.shape != (starts[-1],):
            raise ValueError(f"the tree has {starts[-1]} parameters, so the vector needs the shape ({starts[-1]},)")
        for start, (at, type_) in zip(starts, types.items()):
            entries = flat[start : start + type_.size].reshape(type_.shape)
            restored[at] = (entries if is_complex(type_.dtype) else entries.real).astype(type_.dtype)
        return jax.tree.unflatten(structure, restored)

    return xp.concatenate([part.reshape(part.size) for part in parts.values()]) if parts else xp.zeros(0), unravel
