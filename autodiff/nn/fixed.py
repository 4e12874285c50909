"""Arrays that must not train. An optimiser may move any leaf, whatever its gradient, so they are kept static."""

from typing import Any

import jax
import numpy as np

from prims.ir.types import ArrayType


class Fixed:
    """An array that is compared by value.

    A blank one, made of a `ShapeDtypeStruct`, equals any of its shape. It stands where a file has an optimiser's
    moment for the array, so that the state which is loaded has the structure of the model.
    """

    def __init__(self, array: Any) -> None:
        self.content = None if isinstance(array, jax.ShapeDtypeStruct) else (array.dtype, np.asarray(array).tobytes())
        if isinstance(array, np.ndarray):
            array = array.copy()
            array.flags.writeable = False
        elif self.content and array.committed:
            # It has to follow the leaves to whichever device they are put on.
            with jax.core.eval_context():
                array = jax.numpy.asarray(np.asarray(array))
        self.array = array

    @classmethod
    def blank(cls, like: Any) -> "Fixed":
        return cls(jax.ShapeDtypeStruct(like.shape, like.dtype))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fixed) or self.array.shape != other.array.shape:
            return False
        return self.content is None or other.content is None or self.content == other.content

    def __hash__(self) -> int:
        return hash(self.array.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fixed, (self.array,)

    def __repr__(self) -> str:
        return f"Fixed({ArrayType(self.array.shape, self.array.dtype)})"


def can_be_fixed(value: Any, rank: int) -> bool:
    """A traced array has no value yet, and one with further axes is an ensemble's, which `vmap` has to see."""
    return isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer) and value.ndim == rank


def is_uniform(array: Any) -> bool:
    """Whether it looks like the moment of a zero gradient, which stays at the one number that it starts at."""
    entries = np.asarray(array).ravel()
    return not entries.any() or (entries.size > 1 and bool((entries == entries[0]).all()))
