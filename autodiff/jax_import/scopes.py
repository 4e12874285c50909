"""The values of the jaxprs that are being replayed. A custom rule may close over one, and then holds its tracer."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from jax.extend.core import Var

from autodiff.tracing.tensor import Tensor
from prims.ir.options import setting

# From the innermost jaxpr on: a tensor for each variable, and for the `id` of each tracer among the constants.
Scope = tuple[Mapping[Any, Tensor], ...]
NONE: Scope = ()

_scope: ContextVar[Scope] = ContextVar("scope", default=NONE)
current = _scope.get


def within(scope: Scope) -> AbstractContextManager[None]:
    return setting(_scope, scope)


def find(tracer: Any) -> Tensor | None:
    variable = getattr(tracer, "val", None)
    keys = [id(tracer), *[variable] * isinstance(variable, Var)]
    return next((values[key] for values in current() for key in keys if key in values), None)
