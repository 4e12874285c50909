"""Where JAX's derivative is a convention and not that of the value: at clamped indices, and in half-read matrices.

And JAX applies a custom rule once: the next derivative goes through the value that the rule returned.

`from_jax` gives the derivative of the value. A stand-in for one of JAX's transforms gives JAX's.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_mode: ContextVar[str | None] = ContextVar("imitated_mode", default=None)
imitated_mode = _mode.get


@contextmanager
def imitating(mode: str | None) -> Iterator[None]:
    """What is imported in the block has the derivatives that JAX's `FORWARD` or `REVERSE` mode gives it."""
    token = _mode.set(mode)
    try:
        yield
    finally:
        _mode.reset(token)
