"""Static values as JSON that says what they mean, and whether two of those mean the same.

Numbers, strings, `None` and lists stand for themselves. All else is a dict whose "kind" says how to read it.
"""

import datetime
import enum
import functools
import hashlib
import inspect
import json
import math
import numbers
import re
import types
from collections.abc import Callable, Mapping, Set
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import jax
import numpy as np

from autodiff.nn.functions import lambda_text, same_samples, samples
from autodiff.nn.statics import attributes_of, closure_of, is_from_a_library

_DEEPEST = 8


def setting_of(value: Any, around: tuple[Any, ...] = ()) -> Any:
    """`around` has the values that this one was reached through."""
    inner: Callable[[Any], Any] = lambda item: setting_of(item, (*around, value))
    if isinstance(value, enum.Enum) and not isinstance(value, int | str):
        return _named("member", f"{type(value).__name__}.{value.name}")
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, np.generic | numbers.Number) and (number := _number(value)) is not None:
        return number
    if value is None:
        return None
    if (text := _text(value)) is not None:
        return _named("value", text)
    if len(around) >= _DEEPEST or any(value is outer for outer in around):
        return _named("unknown", type(value).__name__)
    if isinstance(value, np.ndarray | jax.Array):
        return _array(value)
    if isinstance(value, tuple | list | range):
        return [inner(item) for item in value]
    if isinstance(value, Set):
        return {**_named("set", "a set"), "items": sorted(map(inner, value), key=_sorted_json)}
    if isinstance(value, Mapping):
        pairs = [[inner(key), inner(item)] for key, item in value.items()]
        return {**_named("dict", "a dict"), "items": sorted(pairs, key=lambda pair: _sorted_json(pair[0]))}
    if isinstance(value, slice | types.SimpleNamespace):
        parts = (value.start, value.stop, value.step) if isinstance(value, slice) else vars(value)
        return {**_named("object", type(value).__name__), "holds": {"parts": inner(parts)}}
    if callable(value):
        return _function(value, (*around, value))
    if (attributes := attributes_of(value)) is not None:
        return {**_named("object", type(value).__name__), "holds": {name: inner(x) for name, x in attributes.items()}}
    return _named("unknown", type(value).__name__)


def _named(kind: str, name: str) -> dict[str, Any]:
    return {"kind": kind, "name": name}


def _sorted_json(setting: Any) -> str:
    return json.dumps(setting, sort_keys=True)


def _number(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, complex | np.complexfloating):
        parts = [_number(value.real), _number(value.imag)]
        return {**_named("complex", "a complex number"), "items": parts} if value.imag else parts[0]
    if isinstance(value, numbers.Real | Decimal) or jax.numpy.issubdtype(type(value), np.floating):
        # float32(0.1) was written to mean 0.1.
        number = float(np.format_float_scientific(value) if isinstance(value, np.float32) else value)
        return number if math.isfinite(number) else _named("value", str(number))
    return None


def _text(value: Any) -> str | None:
    if isinstance(value, bytes | bytearray):
        return f"the bytes {value.hex()}"
    if isinstance(value, PurePath):
        return f"the path {value.as_posix()}"
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()} seconds"
    if isinstance(value, re.Pattern):
        return f"the pattern {value.pattern}"
    if isinstance(value, np.dtype):
        return value.name
    if isinstance(value, types.ModuleType):
        return f"the module {value.__name__}"
    if isinstance(value, type):
        # Among classes are the many spellings of a dtype.
        is_dtype = issubclass(value, np.generic) or isinstance(getattr(value, "dtype", None), np.dtype)
        return np.dtype(value).name if is_dtype else value.__name__
    return None


def _array(array: Any) -> Any:
    if isinstance(array, jax.core.Tracer):
        return _named("unknown", "array")
    entries = np.asarray(array if isinstance(array.dtype, np.dtype) else jax.random.key_data(array))
    if not entries.ndim or entries.dtype.kind in "OSUT":
        return setting_of(entries.tolist())
    digest = hashlib.sha256(entries.astype(entries.dtype.newbyteorder("<")).tobytes()).hexdigest()
    return _named("value", f"the array {list(entries.shape)} of {entries.dtype.name} with the digest {digest[:16]}")


def _function(function: Any, around: tuple[Any, ...]) -> dict[str, Any]:
    values = samples(function)
    held: dict[str, Any] = {}
    while isinstance(function := inspect.unwrap(function, stop=inspect.ismethod), functools.partial | types.MethodType):
        if isinstance(function, functools.partial):
            held = {**{f"argument {at}": x for at, x in enumerate(function.args)}, **function.keywords, **held}
            function = function.func
        else:
            held["self"], function = function.__self__, function.__func__
    if inspect.isfunction(function) and not is_from_a_library(function):
        parameters = inspect.signature(function).parameters.values()
        held = {**closure_of(function), **{x.name: x.default for x in parameters if x.default is not x.empty}, **held}
    if jax.tree_util.all_leaves([function]):
        held.update(attributes_of(function) or {})
    else:
        held["leaves"] = jax.tree.leaves(function)
    setting = _named("function", getattr(function, "__name__", type(function).__name__))
    if values is not None:
        # The samples speak for all else. A number may be a bound that they do not reach.
        held = {name: x for name, x in held.items() if isinstance(x, numbers.Number | str) and name[0] != "_"}
        setting["samples"] = values
    elif setting["name"] == "<lambda>" and inspect.isfunction(function) and not is_from_a_library(function):
        setting["source"] = lambda_text(function)
    return {**setting, "holds": {name: setting_of(x, around) for name, x in held.items()}}


def is_unknown(setting: Any) -> bool:
    """Whether nothing but the name of its class could be recorded."""
    return isinstance(setting, dict) and setting["kind"] == "unknown"


def same(first: Any, second: Any) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same, first, second))
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return bool(first == second)
    alike, holds = first["name"] == second["name"], (first.get("holds", {}), second.get("holds", {}))
    shared = holds[0].keys() & holds[1].keys()
    hold_the_same = all(same(holds[0][name], holds[1][name]) for name in shared)
    if "samples" in first and "samples" in second:
        return same_samples(first["samples"], second["samples"]) and (hold_the_same or not alike)
    if first["kind"] != second["kind"] or not alike or not hold_the_same or "samples" in first or "samples" in second:
        return False
    source = first.get("source", "")
    if source is None or source != second.get("source", ""):
        return False
    # A private attribute that only one side has is a cache.
    unshared = [name for name in holds[0].keys() ^ holds[1].keys() if not name.startswith("_")]
    return not unshared and same(first.get("items"), second.get("items"))


def shown(setting: Any) -> str:
    if isinstance(setting, list):
        return f"({', '.join(map(shown, setting))})"
    if not isinstance(setting, dict):
        return repr(setting)
    if "items" in setting:
        return f"{setting['name']} {shown(setting['items'])}"
    if "source" in setting:
        return str(setting["source"] or "a lambda that takes no plain array and whose source is lost")
    holds = ", ".join(f"{name}={shown(item)}" for name, item in setting.get("holds", {}).items())
    return f"{setting['name']}({holds})" if holds else str(setting["name"])
