"""Errors that end at the user's line."""

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import ParamSpec, TypeVar

import prims

P = ParamSpec("P")
R = TypeVar("R")

_OUR_FOLDERS = (Path(__file__).parents[1], Path(prims.__file__).parent)
_HIDDEN = (*[f"{folder}{os.sep}" for folder in _OUR_FOLDERS], contextlib.__file__)


class EscapedTensorError(RuntimeError):
    """A tensor was used after the transform that made it had returned."""


class UnknownValueError(TypeError):
    """Python asked for the value of a tensor that has none yet, or must not give it up."""


def is_our_file(file: str) -> bool:
    return file.startswith(_HIDDEN)


def hide_our_frames(error: BaseException) -> None:
    """Cut the engine's frames from a traceback, unless AUTODIFF_FULL_TRACEBACK is set."""
    if os.environ.get("AUTODIFF_FULL_TRACEBACK"):
        return
    kept: list[TracebackType] = []
    entry = error.__traceback__
    while entry is not None:
        if not is_our_file(entry.tb_frame.f_code.co_filename):
            kept.append(entry)
        entry = entry.tb_next
    for frame in reversed(kept):
        entry = TracebackType(entry, frame.tb_frame, frame.tb_lasti, frame.tb_lineno)
    error.__traceback__ = entry


def user_facing(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_our_frames(error)
            raise

    return call
