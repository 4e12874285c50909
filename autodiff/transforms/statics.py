"""The static arguments of a `jit`."""

import inspect
from collections.abc import Sequence
from typing import Any

from autodiff.runtime.caching import fine_print
from autodiff.tracing.promotion import int_tuple
from autodiff.tracing.recording import Argnums, Function


def static_arguments(
    fun: Function, argnums: Argnums | None, argnames: str | Sequence[str] | None
) -> tuple[set[int], set[str]]:
    """An argument is static whether it is passed by position or by name."""
    positions = set(() if argnums is None else int_tuple(argnums))
    names = {argnames} if isinstance(argnames, str) else set(argnames or ())
    if positions or names:
        for at, parameter in enumerate(inspect.signature(fun).parameters.values()):
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and (at in positions or parameter.name in names):
                positions.add(at)
                names.add(parameter.name)
    return positions, names


def split_static(fun: Function, positions: set[int], names: set[str], args: Any, kwargs: Any) -> tuple[Any, ...]:
    """The function of the dynamic arguments alone, those arguments, and a key for the static ones."""
    fixed = {at: arg for at, arg in enumerate(args) if at in positions or at - len(args) in positions}
    named = {name: kwargs[name] for name in sorted(names & kwargs.keys())}
    key = tuple((place, fine_print(value), value) for place, value in (*fixed.items(), *named.items()))
    try:
        hash(key)
    except TypeError as error:
        raise TypeError(f"jit: static arguments must be hashable ({error}); pass arrays as ordinary ones") from None

    def of_dynamic(*dynamic: Any, **dynamic_named: Any) -> Any:
        return fun(*[fixed.get(at, arg) for at, arg in enumerate(dynamic)], **dynamic_named, **named)

    dynamic_args = tuple(None if at in fixed else arg for at, arg in enumerate(args))
    return of_dynamic, dynamic_args, {name: value for name, value in kwargs.items() if name not in named}, key
