"""What may be static in a module, and how a change in it is noticed."""

import contextlib
import dataclasses
import enum
import functools
import inspect
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

_LIBRARIES = {"autodiff", "prims", "jax", "jaxlib", "numpy", "ml_dtypes", *sys.stdlib_module_names}
_DEEPEST = 5


def is_from_a_library(definition: Any) -> bool:
    """Whether the insides of a class or a function are free to change from release to release."""
    return str(getattr(definition, "__module__", None)).partition(".")[0] in _LIBRARIES


def attributes_of(value: Any) -> dict[str, Any] | None:
    """The attributes of an instance of the user's own class, and `None` for any other value."""
    if is_from_a_library(type(value)) or isinstance(value, type | enum.Enum):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    classes = [cls for cls in type(value).__mro__ if not is_from_a_library(cls)]
    slots = [name for cls in classes for name, x in vars(cls).items() if inspect.ismemberdescriptor(x)]
    return {
        name: getattr(value, name, None)
        for name in (*slots, *getattr(value, "__dict__", ()))
        if not isinstance(getattr(type(value), name, None), functools.cached_property)
    }


def closure_of(function: Any) -> dict[str, Any]:
    values = {}
    if inspect.isfunction(function):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            # A cell is empty until its variable is set.
            with contextlib.suppress(ValueError):
                values[name] = cell.cell_contents
    return values


def parts_of(function: Any) -> tuple[Any, list[Any], tuple[str, ...]]:
    """The function behind any `partial`, the values that it holds, and the names of the attributes that it reads."""
    held: list[Any] = []
    while isinstance(function, functools.partial):
        function, held = function.func, [*held, function.func, *function.args, *function.keywords.values()]
    names = function.__code__.co_names if inspect.isfunction(function) else ()
    return function, [*held, *closure_of(function).values()], names


class _Identical:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identical) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def hidden_state(value: Any) -> Hashable:
    """What `==` may overlook in a static value. It is a tuple if it can change, as an object's attributes can."""
    if isinstance(value, float | np.floating) and value == 0:
        return f"{type(value).__name__} {value}"
    return _snapshot(value, _DEEPEST) if attributes_of(value) is not None else type(value).__name__


def _snapshot(value: Any, depth: int) -> Hashable:
    if isinstance(value, int | float | complex | str | np.generic):
        return type(value).__name__, str(value)
    if not depth:
        return None
    if isinstance(value, dict):
        return "dict", *[(key, _snapshot(item, depth - 1)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return "sequence", *[_snapshot(item, depth - 1) for item in value]
    if isinstance(value, set):
        return frozenset(value)
    if (attributes := attributes_of(value)) is not None:
        # Private attributes are where objects keep their caches.
        public = {name: item for name, item in attributes.items() if not name.startswith("_")}
        return type(value).__name__, _snapshot(public, depth)
    try:
        hash(value)
    except TypeError:
        return _Identical(value)
    return type(value).__name__, value
