"""`Module`: a class whose instances are immutable pytrees."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import jax
import numpy as np

from autodiff.core.tensor import Tensor
from prims.ir.types import ArrayType

T = TypeVar("T")

ARRAYS = (Tensor, jax.Array, np.ndarray, jax.ShapeDtypeStruct)
_LINE_WIDTH = 88


class _Layout(NamedTuple):
    """All of a module but its children. It is fixed when the module is made, so `jax.tree.map` may put anything in."""

    names: tuple[str, ...]
    structure: Any
    paths: tuple[str, ...]
    # For each path: `None` for a child, else the type's name and the value, since 1, 1.0 and True are equal.
    static: tuple[tuple[str, Any] | None, ...]


class _FreezesAfterInit(type):
    def __call__(cls: type[T], *args: Any, **kwargs: Any) -> T:
        module = type.__call__(cls, *args, **kwargs)
        module._freeze()
        return module  # type: ignore[no-any-return]


class Module(metaclass=_FreezesAfterInit):
    """The base of models: set attributes in `__init__`, and compute in `__call__` or any other method.

    Arrays and modules, alone or in lists, tuples and dicts, are the pytree's leaves and subtrees. Everything else
    (sizes, Python numbers, functions) is static, and must be hashable. A module cannot change after `__init__`.
    """

    __slots__ = ("__dict__", "__weakref__", "_layout")
    _layout: _Layout

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        jax.tree_util.register_pytree_with_keys(
            cls, cls._flatten_with_keys, lambda layout, children: _rebuild(cls, layout, children), cls._flatten
        )

    def _freeze(self) -> None:
        attributes = vars(self)
        attributes.update({name: tuple(value) for name, value in attributes.items() if type(value) is list})
        names = tuple(attributes)
        items, structure = jax.tree_util.tree_flatten_with_path(list(attributes.values()), is_leaf=_is_module)
        paths = tuple(names[path[0].idx] + jax.tree_util.keystr(path[1:]) for path, _ in items)
        static = tuple(_static(f"{type(self).__name__}.{path}", item) for path, (_, item) in zip(paths, items))
        object.__setattr__(self, "_layout", _Layout(names, structure, paths, static))

    def _flatten(self) -> tuple[list[Any], _Layout]:
        layout = self._layout
        items = layout.structure.flatten_up_to([self.__dict__[name] for name in layout.names])
        return [item for item, static in zip(items, layout.static) if static is None], layout

    def _flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], _Layout]:
        children, layout = self._flatten()
        keys = [jax.tree_util.GetAttrKey(path) for path, static in zip(layout.paths, layout.static) if static is None]
        return list(zip(keys, children)), layout

    def replace(self, **changes: Any) -> Self:
        """A copy with other values for the named attributes."""
        if unknown := changes.keys() - vars(self).keys():
            raise AttributeError(f"{type(self).__name__} has no attribute {min(unknown)}; it has {list(vars(self))}")
        module = object.__new__(type(self))
        vars(module).update({**vars(self), **changes})
        module._freeze()
        return module

    def __setattr__(self, name: str, value: Any) -> None:
        self._require_unfrozen(name)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        self._require_unfrozen(name)
        object.__delattr__(self, name)

    def _require_unfrozen(self, name: str) -> None:
        if hasattr(self, "_layout"):
            raise AttributeError(f"{type(self).__name__} is immutable; make a copy with module.replace({name}=...)")

    def __reduce__(self) -> tuple[Any, ...]:
        children, layout = self._flatten()
        return _rebuild, (type(self), layout, children)

    def __repr__(self) -> str:
        fields = [f"{name}={describe(value)}" for name, value in vars(self).items()]
        return _bracketed(f"{type(self).__name__}(", fields, ")")


def _is_module(value: Any) -> bool:
    return isinstance(value, Module)


def _static(name: str, item: Any) -> tuple[str, Any] | None:
    if isinstance(item, (Module, *ARRAYS)):
        return None
    if _is_module(getattr(item, "__self__", None)):
        raise TypeError(f"{name} is a method of a module, whose parameters would never train; keep the module itself")
    try:
        hash(item)
    except TypeError:
        raise TypeError(f"{name} is no array, so it is static, but a {type(item).__name__} is not hashable") from None
    return type(item).__name__, item


def _rebuild(cls: type[Module], layout: _Layout, children: Any) -> Module:
    module, rest = object.__new__(cls), iter(children)
    values = layout.structure.unflatten([next(rest) if static is None else static[1] for static in layout.static])
    module.__dict__.update(zip(layout.names, values))
    object.__setattr__(module, "_layout", layout)
    return module


def settings(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The path and the value of everything static in the modules of a pytree."""
    for path, module in jax.tree_util.tree_leaves_with_path(tree, is_leaf=_is_module):
        if _is_module(module):
            here, children = prefix + jax.tree_util.keystr(path), iter(module._flatten()[0])
            for name, static in zip(module._layout.paths, module._layout.static):
                yield from [(f"{here}.{name}", static[1])] if static else settings(next(children), f"{here}.{name}")


def describe(value: Any) -> str:
    """A short `repr`: an array's type, a function's name."""
    if isinstance(value, ARRAYS):
        return str(ArrayType(tuple(value.shape), value.dtype))
    if type(value) in (tuple, list):
        return _bracketed("[", [describe(item) for item in value], "]")
    if type(value) is dict:
        return _bracketed("{", [f"{key!r}: {describe(item)}" for key, item in value.items()], "}")
    return getattr(value, "__name__", None) or repr(value)


def _bracketed(opening: str, items: Sequence[str], closing: str) -> str:
    line = opening + ", ".join(items) + closing
    if len(line) <= _LINE_WIDTH and "\n" not in line:
        return line
    return f"{opening}\n" + textwrap.indent("".join(f"{item},\n" for item in items), "  ") + closing
