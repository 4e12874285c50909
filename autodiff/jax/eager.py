"""Outside `jit`, JAX's transforms compute at once whatever is not differentiated. A function may count on that.

It may branch on such a value or keep it, as when it splits a random key that an object holds.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax.extend.core import set_current_trace, take_current_trace

from prims.runtime.workspace import is_eager


class _StagingTracersOnly:
    """A trace that stages only what reads a tracer. The body of a loop or a branch has a trace of its own."""

    def __init__(self, staging: Any) -> None:
        self._staging = staging

    def process_primitive(self, primitive: Any, operands: Any, params: Any, /) -> Any:
        if any(isinstance(x, jax.core.Tracer) for x in operands):
            return self._staging.process_primitive(primitive, operands, params)
        with jax.core.eval_context():
            return primitive.bind(*operands, **params)

    def stage_value(self, value: Any) -> Any:
        with jax.core.eval_context(), take_current_trace() as at_once:
            return (self._staging if isinstance(value, jax.core.Tracer) else at_once).stage_value(value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._staging, name)


def computes_at_once() -> bool:
    with take_current_trace() as trace:
        inside_eager = isinstance(trace, _StagingTracersOnly)
    return inside_eager or is_eager()


@contextmanager
def staging_tracers_only() -> Iterator[None]:
    with take_current_trace() as staging, set_current_trace(_StagingTracersOnly(staging)):
        yield
