"""Where JAX's derivative is a convention and not that of the value: at clamped indices, and in half-read matrices.

And JAX applies a custom rule once: the next derivative goes through the value that the rule returned.

`from_jax` gives the derivative of the value. A stand-in for one of JAX's transforms gives JAX's.
"""

from contextlib import AbstractContextManager
from contextvars import ContextVar

from prims.ir.options import setting

_mode: ContextVar[str | None] = ContextVar("imitated_mode", default=None)
imitated_mode = _mode.get


def imitating(mode: str | None) -> AbstractContextManager[None]:
    """What is imported in the block has the derivatives that JAX's `FORWARD` or `REVERSE` mode gives it."""
    return setting(_mode, mode)
