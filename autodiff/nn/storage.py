"""Saving and loading pytrees as safetensors files."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from autodiff.core.errors import user_facing
from autodiff.core.leaves import PYTHON_SCALARS
from autodiff.nn.module import ARRAYS, describe, settings
from prims.ir.types import ArrayType, is_key

FORMAT_VERSION = 1
_VERSION_FIELD, _SETTINGS_FIELD = "autodiff.format", "autodiff.settings"
_STORED = (*ARRAYS, np.generic, *PYTHON_SCALARS)


def _stored_leaves(tree: Any) -> dict[str, tuple[int, Any]]:
    """The position and the value of each leaf that goes into a file, by its name there."""
    named: dict[str, tuple[int, Any]] = {}
    for at, (path, leaf) in enumerate(jax.tree_util.tree_leaves_with_path(tree)):
        name = jax.tree_util.keystr(path).removeprefix(".")
        if name in named:
            raise ValueError(f"two leaves have the path {name}; give the pytree's children distinct keys")
        if isinstance(leaf, _STORED):
            named[name] = at, leaf
    return named


def _plain_settings(tree: Any) -> dict[str, str]:
    """The static values whose text is the same in every process."""
    return {
        path.removeprefix("."): describe(value)
        for path, value in settings(tree)
        if type(value) in (*PYTHON_SCALARS, str) or hasattr(value, "__name__")
    }


def _holds_keys(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and is_key(leaf.dtype)


@user_facing
def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Write the arrays of a model, or of any pytree, to a safetensors file. A failure leaves the old file whole."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save: the path is a {type(path).__name__}; write save(path, model)")
    arrays = {
        name: np.asarray(jax.random.key_data(leaf) if _holds_keys(leaf) else leaf, order="C")
        for name, (_, leaf) in _stored_leaves(tree).items()
    }
    if not arrays:
        raise ValueError(f"save: this {type(tree).__name__} holds no arrays; a model must subclass ad.nn.Module")
    metadata = {_VERSION_FIELD: str(FORMAT_VERSION), _SETTINGS_FIELD: json.dumps(_plain_settings(tree))}
    _replace_atomically(Path(path).resolve(), safetensors.numpy.save(arrays, metadata))


def _replace_atomically(path: Path, content: bytes) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"save: there is no folder {path.parent}; make it first")
    unfinished = path.with_name(f".{uuid.uuid4().hex}.unfinished")
    try:
        with unfinished.open("xb") as file:
            if path.exists():
                unfinished.chmod(path.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@user_facing
def load(path: str | os.PathLike[str], like: Any, *, check_settings: bool = True) -> Any:
    """A pytree with the structure of `like` and the arrays that `save` wrote.

    Names and shapes must match, and a dtype may only widen. With `check_settings`, so must the modules' static
    numbers, strings and function names. Any other file is a `ValueError`. Nothing in the file is executed.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"load: the path is a {type(path).__name__}; write load(path, model)")
    arrays, saved_settings = _read(Path(path))
    wanted = _stored_leaves(like)
    faults = [f"it lacks {name}" for name in wanted if name not in arrays]
    faults += [f"the model has no {name}" for name in arrays if name not in wanted]
    for name, (_, leaf) in wanted.items():
        if name in arrays and not _fits(arrays[name], expected := _stored_type(leaf)):
            faults.append(f"{name} is {describe(arrays[name])} in the file and {expected} in the model")
    if check_settings:
        faults += [
            f"{name} is {saved_settings[name]} in the file and {value} in the model (check_settings=False allows that)"
            for name, value in _plain_settings(like).items()
            if saved_settings.get(name, value) != value
        ]
    if faults:
        listed = "; ".join(faults[:4]) + (f"; and {len(faults) - 4} more" if len(faults) > 4 else "")
        raise ValueError(f"load: {path} holds another model: {listed}. Build the model as it was when it was saved")
    leaves, structure = jax.tree.flatten(like)
    for name, (at, leaf) in wanted.items():
        leaves[at] = _restored(arrays[name], leaf)
    return jax.tree.unflatten(structure, leaves)


def _read(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    # Python's own errors for a missing or unreadable file are the clearer ones.
    path.open("rb").close()
    try:
        with safe_open(path, "np") as file:
            metadata, names = file.metadata() or {}, file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        saved_settings = json.loads(metadata.get(_SETTINGS_FIELD, "{}"))
    except (SafetensorError, json.JSONDecodeError) as error:
        raise ValueError(f"load: {path} is truncated, damaged or no safetensors file ({error})") from None
    version = metadata.get(_VERSION_FIELD)
    if version is None:
        raise ValueError(f"load: {path} was not written by ad.nn.save; read it with safetensors.numpy.load_file")
    if version != str(FORMAT_VERSION):
        raise ValueError(f"load: {path} has format {version}, and this release reads {FORMAT_VERSION}; upgrade it")
    return arrays, saved_settings


def _stored_type(leaf: Any) -> ArrayType:
    if _holds_keys(leaf):
        leaf = jax.eval_shape(jax.random.key_data, leaf)
    array = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
    return ArrayType(tuple(array.shape), array.dtype)


def _fits(array: np.ndarray, expected: ArrayType) -> bool:
    return array.shape == expected.shape and np.can_cast(array.dtype, expected.dtype)


def _restored(array: np.ndarray, like: Any) -> Any:
    if _holds_keys(like):
        return jax.random.wrap_key_data(jax.numpy.asarray(array), dtype=like.dtype)
    if type(like) in PYTHON_SCALARS:
        return type(like)(array)
    widened = array.astype(like.dtype)
    return widened if isinstance(like, np.ndarray | np.generic) else jax.numpy.asarray(widened)
