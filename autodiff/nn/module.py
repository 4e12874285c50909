"""`Module`: a class whose instances are immutable pytrees."""

import functools
import inspect
import textwrap
from collections.abc import Collection, Sequence
from typing import Any, Self, TypeVar

import jax
import numpy as np

from autodiff.nn.fixed import Fixed, can_be_fixed
from autodiff.nn.layout import ARRAYS, Layout, in_the_order_of
from autodiff.nn.statics import parts_of
from prims.ir.types import ArrayType

T = TypeVar("T")

_LINE_WIDTH = 88
# What an Optax mask, or a tree of labels, has in the place of a parameter.
_LABELS = (bool, np.bool_, str)


class _FreezesAfterInit(type):
    def __call__(cls: type[T], *args: Any, **kwargs: Any) -> T:
        module = type.__call__(cls, *args, **kwargs)
        module._freeze()
        return module  # type: ignore[no-any-return]


class Module(metaclass=_FreezesAfterInit):
    """The base of models: set attributes in `__init__`, and compute in `__call__` or any other method.

    Arrays and modules, alone or in lists, tuples and dicts, are the pytree's leaves and subtrees. Everything else
    (sizes, Python numbers, functions) is static, and must be hashable. No attribute can be set after `__init__`.
    """

    __slots__ = ("__dict__", "__weakref__", "_layout")
    _layout: Layout

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        jax.tree_util.register_pytree_with_keys(
            cls, cls._flatten_with_keys, functools.partial(_rebuild, cls), cls._flatten
        )

    def _fixed_ranks(self) -> dict[str, int]:
        """The attributes that are arrays but must not train, with the number of axes of each."""
        return {}

    def _setting_meant(self, name: str, setting: Any) -> Any:
        """One spelling for all that mean the same here, of a setting as a file has it."""
        return setting

    def _freeze(self, kept: Collection[str] = (), known: dict[str, Fixed] | None = None) -> None:
        """Whatever lies at the paths in `kept` is a child. `known` has the arrays that are fixed already.

        An array that is traced here stays a child for good: `jax.jit` crashes if unflattening changes the structure.
        """
        attributes, ranks, known = vars(self), self._fixed_ranks(), known or {}
        attributes.update({name: tuple(value) for name, value in attributes.items() if type(value) is list})
        fixed = {
            name: known.get(name) or Fixed(attributes[name])
            for name, rank in ranks.items()
            if name in known or (name not in kept and can_be_fixed(attributes[name], rank))
        }
        is_child = lambda path, item: path in kept or isinstance(item, (Module, *ARRAYS))
        layout = Layout.of(attributes, is_child, fixed, ranks)
        items = layout.structure.flatten_up_to([attributes[name] for name in layout.names])
        children = {path: item for path, item, static in zip(layout.paths, items, layout.static) if static is None}
        for path, static in zip(layout.paths, layout.static):
            if static is not None:
                self._require_static(path, static[1], children)
        # The caller keeps the lists and dicts that it passed.
        attributes.update(layout.attributes(children.values()))
        object.__setattr__(self, "_layout", layout)

    def _require_static(self, path: str, item: Any, children: dict[str, Any]) -> None:
        name, (function, held, read) = f"{type(self).__name__}.{path}", parts_of(item)
        if isinstance(getattr(function, "__self__", None), Module):
            raise TypeError(
                f"{name} is a method of a module, whose parameters would never train; keep the module itself"
            )
        modules = [x for x in held if isinstance(x, Module)]
        calls_a_method = any(inspect.isfunction(getattr(type(self), attribute, None)) for attribute in read)
        for place, child in children.items() if modules else ():
            through_self = calls_a_method or place.partition("[")[0] in read
            if any(x is child or (x is self and through_self) for x in modules) and _holds_arrays(child):
                raise TypeError(
                    f"{name} is a function that holds on to the first value of {place}, which would never train "
                    "through it; write it as a method, or keep the module itself"
                )
        try:
            hash(item)
        except TypeError:
            raise TypeError(
                f"{name} is no array, so it is static, but a {type(item).__name__} is not hashable"
            ) from None

    def _flatten(self) -> tuple[list[Any], Layout]:
        children = self._layout.children(self.__dict__)
        if children is None:
            # A list, a dict or an object was changed in place. Transforms must see what a plain call sees.
            attributes = self._attributes()
            is_mask = not _holds_arrays(list(attributes.values()))
            kept = self._layout.child_paths() if is_mask else dict(self._layout.unfixed)
            children, layout = _assembled(type(self), attributes, kept, dict(self._layout.fixed))._flatten()
            object.__setattr__(self, "_layout", layout)
        return children, self._layout

    def _flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Layout]:
        children, layout = self._flatten()
        return list(zip(map(jax.tree_util.GetAttrKey, layout.child_paths()), children)), layout

    def _attributes(self) -> dict[str, Any]:
        """Without what a `cached_property` has left among them."""
        names = {*self._layout.names, *dict(self._layout.fixed)}
        return {name: value for name, value in vars(self).items() if name in names}

    def replace(self, **changes: Any) -> Self:
        """A copy with other values for the named attributes. In a mask or a tree of labels, leaves stay leaves."""
        (children, layout), old = self._flatten(), self._attributes()
        if unknown := changes.keys() - old.keys():
            raise AttributeError(f"{type(self).__name__} has no attribute {min(unknown)}; it has {list(old)}")
        for path, static in zip(layout.paths, layout.static):
            _, held, read = parts_of(static and static[1])
            stale = changes.keys() & read if any(type(x) is type(self) for x in held) else set()
            if stale and path.partition("[")[0] not in changes:
                raise TypeError(
                    f"{type(self).__name__}.{path} is a function that would go on reading the old {min(stale)}; "
                    "write it as a method"
                )
        fixed, new = dict(layout.fixed), dict(old)
        for name, value in changes.items():
            if name not in fixed:
                new[name] = _spread(old[name], in_the_order_of(old[name], value))
            elif isinstance(value, ARRAYS):
                new[name] = value
                del fixed[name]
            elif not isinstance(value, _LABELS):
                raise TypeError(f"{type(self).__name__}.{name} is a fixed array; a {type(value).__name__} is no array")
        kept = {path for path, child in zip(layout.child_paths(), children) if _stands_in(child)}
        # Arithmetic on a 0-D NumPy array gives a scalar.
        kept |= set(layout.child_paths()) & _paths_of((*_LABELS, np.generic), new)
        kept |= dict(layout.unfixed).keys() - changes.keys()
        return _assembled(type(self), new, kept, fixed)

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


M = TypeVar("M", bound=Module)


def _is_module(value: Any) -> bool:
    return isinstance(value, Module)


def _holds_arrays(tree: Any) -> bool:
    return any(isinstance(leaf, ARRAYS) for leaf in jax.tree.leaves(tree))


def _stands_in(child: Any) -> bool:
    """Whether `jax.tree.map` has put something in the place of the parameters here."""
    return not _holds_arrays(child) and (not _is_module(child) or bool(jax.tree.leaves(child)))


def _spread(old: Any, new: Any) -> Any:
    """One label for a list or a dict of modules is the label of each."""
    modules = jax.tree.leaves(old, _is_module)
    if isinstance(new, _LABELS) and modules and all(map(_is_module, modules)):
        return jax.tree.map(lambda _: new, old)
    return new


def _paths_of(types: tuple[type, ...], attributes: dict[str, Any]) -> set[str]:
    return {
        name + jax.tree_util.keystr(keys)
        for name, value in attributes.items()
        for keys, item in jax.tree.leaves_with_path(value, _is_module)
        if isinstance(item, types)
    }


def _assembled(cls: type[M], attributes: dict[str, Any], kept: Collection[str], fixed: dict[str, Fixed]) -> M:
    module = object.__new__(cls)
    vars(module).update(attributes)
    module._freeze(kept, fixed)
    return module


def with_fixed(module: M, fixed: dict[str, Fixed]) -> M:
    layout = module._layout
    return _assembled(type(module), module._attributes(), layout.child_paths(), {**dict(layout.fixed), **fixed})


def _rebuild(cls: type[Module], layout: Layout, children: Any) -> Module:
    module = object.__new__(cls)
    module.__dict__.update(layout.attributes(children))
    object.__setattr__(module, "_layout", layout)
    return module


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
