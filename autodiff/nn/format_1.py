"""The settings of format 1: the text of each Python number and string, the name of each function, and no more."""

import ast
import functools
import re
from collections.abc import Iterator
from typing import Any

import jax

from autodiff.nn.contents import Setting, is_within
from autodiff.nn.functions import same_samples, samples
from autodiff.nn.settings import same, setting_of, shown


def differences(texts: dict[str, str], settings: dict[str, Setting]) -> Iterator[tuple[str, str, str]]:
    """The name of each setting that the file shows to differ, with its text there and in the model."""
    unmatched = dict(texts)
    for name, setting in settings.items():
        saved = {path[len(name) :]: unmatched.pop(path) for path in list(unmatched) if is_within(path, name)}
        given = {jax.tree_util.keystr(keys): item for keys, item in jax.tree.leaves_with_path(setting.value)}
        agreeing = all(place in given and _agrees(text, given[place]) for place, text in saved.items())
        # Only what the format leaves out can be missing from a list that it has.
        complete = not any(type(given[place]) in (bool, int, float, str) for place in given.keys() - saved)
        if not saved or (agreeing and complete):
            continue
        whole, described = _assembled(saved), setting_of(setting.value)
        if not same(setting.meant(whole), setting.meant(described)):
            yield name, shown(whole) if "" not in saved else saved[""], shown(described)
    for name, text in unmatched.items():
        yield name, text, "absent"


def _parsed(text: str) -> Any:
    try:
        return setting_of(float(text) if text in ("inf", "-inf", "nan") else ast.literal_eval(text))
    except (SyntaxError, ValueError):
        return {"kind": "value", "name": text}


def _agrees(text: str, value: Any) -> bool:
    if isinstance(value, functools.partial) and not hasattr(value, "__name__"):
        ours, plain = samples(value), samples(value.func)
        return _agrees(text, value.func) and bool(ours and plain and same_samples(ours, plain))
    return text == getattr(value, "__name__", None) or (not callable(value) and same(_parsed(text), setting_of(value)))


def _assembled(texts: dict[str, str]) -> Any:
    """The nested lists that have these texts at these subscripts, with `None` for what the file left out."""
    if "" in texts:
        return _parsed(texts[""])
    items: dict[int, dict[str, str]] = {}
    for place, text in texts.items():
        if not (match := re.match(r"\[(\d+)\]", place)):
            return {"kind": "value", "name": str(texts)}
        items.setdefault(int(match[1]), {})[place[match.end() :]] = text
    return [_assembled(items[at]) if at in items else None for at in range(max(items) + 1)]
