"""Never worse than JAX: what cannot be planned goes to JAX's own transform, with one warning.

The outermost of our transforms answers for all those inside it. Whatever stops it, JAX is asked next, so a user's error
is raised by JAX, in its own words.
"""

import inspect
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import jax

from autodiff.jax_import.jaxprs import is_tracing_a_rule
from prims.ir.options import setting

T = TypeVar("T")


class NotPlannedWarning(UserWarning):
    """A derivative was left to JAX's own transform. Its numbers are JAX's, and so is its cost."""


class PlanningError(Exception):
    """A nest could be read, but not planned. Its cause says why."""


class _Retry(NamedTuple):
    depth: int = 0
    # The transforms inside are JAX's too.
    all_by_jax: bool = False
    warned: bool = False


# The packages whose frames lie between the user's line and a warning.
_BETWEEN = ("autodiff", "contextlib", "jax")
# Part of the key of JAX's caches, so that a second attempt meets no jaxpr that the first one left there.
_retry = jax.make_user_context(_Retry())
_nested: ContextVar[bool] = ContextVar("nested", default=False)
is_nested = _nested.get
# Each is told, in words, of every plan and every derivative that is left to JAX.
listeners: list[Callable[[str], None]] = []


def nesting() -> AbstractContextManager[None]:
    return setting(_nested, True)


def all_by_jax() -> bool:
    return bool(_retry.value.all_by_jax) or is_tracing_a_rule()


def again(**changes: bool) -> Any:
    return _retry(_retry.value._replace(depth=_retry.value.depth + 1, **changes))


def planned_or_by_jax(name: str, planned: Callable[[], T], by_jax: Callable[[], T]) -> T:
    if all_by_jax():
        return by_jax()
    if is_nested():
        return planned()
    try:
        return planned()
    except PlanningError as error:
        reason, unplannable = _in_brief(error.__cause__), True
    except Exception as error:
        # The transforms inside may still be planned, each by itself.
        reason, unplannable = _in_brief(error), False
    with again(all_by_jax=unplannable, warned=True):
        result = by_jax()
    if not _retry.value.warned:
        _warn(f"{name} is not planned, and goes to JAX's own transform: {reason}")
    return result


def _in_brief(error: BaseException | None) -> str:
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return f"Python needs a value that is not known while the function is traced ({type(error).__name__})"
    return str(error).partition("\n")[0].removeprefix("from_jax: ") or type(error).__name__


def _warn(message: str) -> None:
    for listen in listeners:
        listen(message)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _BETWEEN:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, NotPlannedWarning, stacklevel=level)
