"""The parts of a pytree that go into a file, by their names there."""

import dataclasses
import enum
import json
import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import tree_util

from autodiff.nn.fixed import Fixed
from autodiff.nn.module import Module, with_fixed
from autodiff.nn.settings import setting_of

# The text of one step into a pytree, from JAX's key for it.
Spelling = Callable[[Any], str]


def subscript(key: Any) -> str:
    """Unlike a `repr`, it is the same in every process and release."""
    if isinstance(key, enum.Enum) and not isinstance(key, int | str):
        return f"[{type(key).__name__}.{key.name}]"
    if isinstance(setting := setting_of(key), str):
        escaped = setting.replace("\\", "\\\\").replace("'", "\\'").encode(errors="backslashreplace").decode()
        return f"['{escaped}']"
    return f"[{json.dumps(setting, sort_keys=True)}]"


def spelled(key: Any) -> str:
    if isinstance(key, tree_util.GetAttrKey):
        return f".{key.name}"
    if isinstance(key, tree_util.SequenceKey):
        return subscript(key.idx)
    return subscript(key.key if isinstance(key, tree_util.DictKey | tree_util.FlattenedIndexKey) else key)


class Setting(NamedTuple):
    value: Any
    # Turns a description of it into the one spelling of what it means.
    meant: Callable[[Any], Any] = lambda setting: setting


class Contents:
    def __init__(self, tree: Any, name: str = "", spell: Spelling = spelled) -> None:
        self.leaves: dict[str, Any] = {}
        self.fixed: dict[str, Any] = {}
        # The leaves that could be fixed arrays.
        self.unfixed: set[str] = set()
        self.settings: dict[str, Setting] = {}
        self.classes: dict[str, str] = {}
        # The nodes that are dataclasses. Another library's may gain or lose a field in its next release.
        self.dataclasses: set[str] = set()
        self._spell = spell
        self.rebuild = self._enter(tree, name)

    def _enter(self, node: Any, name: str) -> Callable[[dict[str, Any]], Any]:
        """Returns the function that makes `node` again, with other values for some names."""
        if isinstance(node, Module):
            return self._enter_module(node, name)
        children, structure = jax.tree.flatten_with_path(node, lambda child: child is not node)
        if children and not children[0][0]:
            if (name := name.removeprefix(".")) in self.leaves:
                raise ValueError(f"two leaves have the path {name}; give the pytree's children distinct keys")
            self.leaves[name] = node
            return lambda values: values.get(name, node)
        if dataclasses.is_dataclass(node):
            # Equinox and Flax keep their static fields so.
            self.dataclasses.add(name.removeprefix("."))
            for field in dataclasses.fields(node):
                value = getattr(node, field.name, None)
                if not any(value is child for _, child in children) and (_is_plain(value) or callable(value)):
                    self.settings[f"{name}.{field.name}".removeprefix(".")] = Setting(value)
        makers = [self._enter(child, name + self._spelled(keys)) for keys, child in children]
        return lambda values: jax.tree.unflatten(structure, [make(values) for make in makers])

    def _enter_module(self, module: Module, name: str) -> Callable[[dict[str, Any]], Any]:
        children, layout = module._flatten()
        named: Callable[[str], str] = lambda attribute: f"{name}.{attribute}".removeprefix(".")
        self.classes[name.removeprefix(".")] = type(module).__name__
        places, _ = jax.tree.flatten_with_path(layout.structure.unflatten(range(len(layout.paths))))
        places_of_children = [keys for keys, at in places if layout.static[at] is None]
        mixed = {layout.names[keys[0].idx] for keys in places_of_children}
        for attribute in layout.names:
            if attribute not in mixed and (value := vars(module)[attribute]) is not None:
                self.settings[named(attribute)] = Setting(value, _meaning_in(module, attribute))
        path: Callable[[Any], str] = lambda keys: layout.names[keys[0].idx] + self._spelled(keys[1:])
        for keys, at in places:
            if (static := layout.static[at]) and layout.names[keys[0].idx] in mixed:
                self.settings[named(path(keys))] = Setting(static[1])
        self.fixed.update({named(attribute): fixed.array for attribute, fixed in layout.fixed})
        attributes = vars(module)
        self.unfixed.update(named(x) for x, rank in layout.unfixed if getattr(attributes[x], "ndim", None) == rank)
        makers = [self._enter(child, f"{name}.{path(keys)}") for keys, child in zip(places_of_children, children)]
        structure = jax.tree.structure(module, lambda child: child is not module)

        def rebuild(values: dict[str, Any]) -> Module:
            made: Module = jax.tree.unflatten(structure, [make(values) for make in makers])
            declared = {attribute: values.get(named(attribute)) for attribute, _ in (*layout.fixed, *layout.unfixed)}
            fixed = {attribute: value for attribute, value in declared.items() if isinstance(value, Fixed)}
            return with_fixed(made, fixed) if fixed else made

        return rebuild

    def _spelled(self, keys: Iterable[Any]) -> str:
        return "".join(map(self._spell, keys))


def _meaning_in(module: Module, attribute: str) -> Callable[[Any], Any]:
    return lambda setting: module._setting_meant(attribute, setting)


def _is_plain(value: Any) -> bool:
    return all(isinstance(leaf, numbers.Number | np.generic | str) for leaf in jax.tree.leaves(value))


def is_within(name: str, part: str) -> bool:
    return not part or (name.startswith(part) and name[len(part) : len(part) + 1] in ("", ".", "["))


def name_of_part(part: Any, names: Iterable[str]) -> str:
    """`part` is a key, an index or an attribute, or a tuple of them that leads further in."""
    reached, names = "", list(names)
    for step in part if isinstance(part, tuple | list) else [part]:
        options = [reached + subscript(step), f"{reached}.{step}".removeprefix(".")]
        found = [option for option in options if option and any(is_within(name, option) for name in names)]
        if not found:
            inside = [name for name in names if name != reached and is_within(name, reached)]
            listed = ", ".join(inside[:4]) + (f" and {len(inside) - 4} more" if len(inside) > 4 else "")
            raise ValueError(
                f"the file has no part {step!r}{f' in {reached}' * bool(reached)}, but {listed or 'nothing'}. Name a "
                'key, an index or an attribute, or a tuple of them: part=("model", "layers", 0)'
            )
        reached = found[0]
    return reached
