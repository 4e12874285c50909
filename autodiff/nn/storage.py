"""Saving and loading pytrees as safetensors files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from autodiff.nn import files, format_1, leaves
from autodiff.nn.contents import Contents, Setting, is_within, name_of_part, spelled
from autodiff.nn.files import Saved
from autodiff.nn.fixed import Fixed, is_uniform
from autodiff.nn.settings import is_unknown, same, setting_of, shown
from autodiff.tracing.errors import user_facing

FilePath = str | os.PathLike[str]


def _path(path: FilePath, usage: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{usage.partition('(')[0]}: the path is a {type(path).__name__}; write {usage}")
    return Path(path)


def _is_data(leaf: Any) -> bool:
    return leaves.is_numeric(leaf) or leaves.as_text(leaf) is not None


def _settings(contents: Contents) -> dict[str, Setting]:
    """A leaf that no file can give back, such as a function, is compared as a setting is."""
    return {**contents.settings, **{name: Setting(x) for name, x in contents.leaves.items() if not _is_data(x)}}


def _described(settings: dict[str, Setting]) -> dict[str, Any]:
    # Layers share their activation, and an optimiser's state repeats the model.
    distinct = {id(setting.value): setting.value for setting in settings.values()}
    descriptions = {identity: setting_of(value) for identity, value in distinct.items()}
    return {name: descriptions[id(setting.value)] for name, setting in settings.items()}


@user_facing
def save(path: FilePath, tree: Any) -> None:
    """Write a model, or any pytree, to a safetensors file with a checksum. A failure leaves the old file whole.

    Arrays, random keys, numbers and strings are stored, and settings are described. To describe a function, it is
    called on a small array. A leaf that can be neither stored nor described is a `TypeError`.
    """
    target, contents = _path(path, "save(path, model)"), Contents(tree)
    if not contents.fixed and not any(map(_is_data, contents.leaves.values())):
        raise ValueError(f"save: this {type(tree).__name__} holds no arrays; a model must subclass ad.nn.Module")
    saved = Saved({}, _described(_settings(contents)), {}, {}, contents.classes, sorted(contents.fixed))
    for name, leaf in contents.leaves.items():
        if text := leaves.as_text(leaf):
            saved.values[name] = text
        elif leaves.is_numeric(leaf):
            saved.arrays[name] = leaves.as_array(name, leaf)
            saved.keys.update({name: leaves.algorithm_of(leaf)} if leaves.holds_keys(leaf) else {})
        elif is_unknown(saved.settings[name]):
            raise TypeError(f"save: {name} is a {type(leaf).__name__}; save its state as arrays, numbers or strings")
    for name, array in contents.fixed.items():
        is_blank = isinstance(array, jax.ShapeDtypeStruct)
        saved.arrays[name] = leaves.as_array(name, np.zeros(array.shape, array.dtype) if is_blank else array)
    files.write(target, saved)


@user_facing
def load(path: FilePath, like: Any, *, part: Any = (), check_settings: bool = True) -> Any:
    """A pytree with the structure, shardings and weak types of `like`, and the values that `save` wrote.

    `part` reads one subtree of the file: a key, an index or an attribute, or a tuple of them that leads further in.
    Names and shapes must match, and a dtype may only widen. With `check_settings`, the modules' classes and static
    values must mean the same too. Any other file, or a damaged one, is a `ValueError`. Nothing in it is executed.
    """
    saved = files.read(_path(path, "load(path, model)"))
    root = _name_of(part, saved)
    contents = Contents(like, root, str if saved.version == 1 else spelled)
    values, faults = _values(saved, contents, root)
    if check_settings:
        faults += [
            f"{name or 'the class'} is {theirs} in the file and {'another ' * (ours == theirs)}{ours} in the model "
            "(check_settings=False allows that)"
            for name, theirs, ours in _differences(saved, contents, root)
        ]
    if faults:
        listed = "; ".join(faults[:4]) + (f"; and {len(faults) - 4} more" if len(faults) > 4 else "")
        raise ValueError(
            f"load: {path} holds another model: {listed}. Build the model as it was when it was saved, or name the "
            "part of the file that holds it with part="
        )
    return contents.rebuild(values)


@user_facing
def load_arrays(path: FilePath, *, part: Any = ()) -> dict[str, np.ndarray]:
    """The arrays of a file that `save` wrote, by their paths, such as `"layers[0].weight"`. No template is needed.

    They are NumPy's: a number is 0-D, and a random key is its data. With `part`, as in `load`, paths start there.
    """
    saved = files.read(_path(path, "load_arrays(path)"))
    root = _name_of(part, saved)
    return {name[len(root) :].removeprefix("."): x for name, x in saved.arrays.items() if is_within(name, root)}


def _name_of(part: Any, saved: Saved) -> str:
    return name_of_part(part, dict.fromkeys([*saved.arrays, *saved.values, *saved.settings, *saved.classes]))


def _values(saved: Saved, contents: Contents, root: str) -> tuple[dict[str, Any], list[str]]:
    """What takes the place of each leaf and fixed array, and why some have nothing."""
    wanted, values = {**contents.leaves, **contents.fixed}, {}
    faults = []
    for name, like in wanted.items():
        is_fixed = name in contents.fixed or (
            name in contents.unfixed and (name in saved.fixed or isinstance(like, jax.ShapeDtypeStruct))
        )
        try:
            if name in saved.values:
                values[name] = leaves.from_text(saved.values[name], like)
            elif name in saved.arrays and is_fixed:
                values[name] = _fixed_array(name, saved.arrays, like)
            elif name in saved.arrays:
                values[name] = leaves.from_array(saved.arrays[name], like, saved.keys.get(name))
            elif leaves.is_numeric(like) or (saved.version > 1 and _is_data(like)):
                faults.append(f"it lacks {name}")
        except leaves.MisfitError as error:
            faults.append(f"{name or 'the leaf'} {error}")
    extra = [name for name in (*saved.arrays, *saved.values) if is_within(name, root) and name not in wanted]
    return values, [*faults, *[f"the model has no {name}" for name in extra]]


def _fixed_array(name: str, arrays: dict[str, np.ndarray], like: Any) -> Fixed:
    array, attribute = arrays[name], name.rpartition(".")[2]
    if is_uniform(array) and (isinstance(like, jax.ShapeDtypeStruct) or not is_uniform(like)):
        namesakes = [x for other, x in arrays.items() if other.rpartition(".")[2] == attribute]
        if array.shape[-like.ndim :] == like.shape and not (array.any() and all(map(is_uniform, namesakes))):
            # It is an optimiser's moment, from when the array was a leaf.
            return Fixed.blank(like)
    # A cast with `jax.tree.map` does not reach it, so the template's dtype says nothing.
    dtype = like.dtype if np.can_cast(array.dtype, like.dtype) else array.dtype
    template = np.empty(like.shape, dtype) if isinstance(like, np.ndarray) else jax.ShapeDtypeStruct(like.shape, dtype)
    return Fixed(leaves.from_array(array, template, None))


def _differences(saved: Saved, contents: Contents, root: str) -> Iterator[tuple[str, str, str]]:
    """The name of each setting that differs, with its text in the file and in the model."""
    theirs = {name: setting for name, setting in saved.settings.items() if is_within(name, root)}
    if saved.version == 1:
        yield from format_1.differences(theirs, contents.settings)
        return
    for name, ours in contents.classes.items():
        if saved.classes.get(name, ours) != ours:
            yield name, saved.classes[name], ours
    settings = _settings(contents)
    described = _described(settings)
    for name in {**described, **theirs}:
        if not (name in theirs and name in described) and name.rpartition(".")[0] in contents.dataclasses:
            continue
        meant = settings.get(name, Setting(None)).meant
        if not same(meant(theirs.get(name)), meant(described.get(name))):
            yield name, shown(theirs.get(name)), shown(described.get(name))
