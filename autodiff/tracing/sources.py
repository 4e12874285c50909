"""Where the user wrote a function, for reports that point at it."""

import functools
import inspect
import traceback
from typing import Any

from autodiff.tracing.errors import is_our_file


def defined_at(*functions: Any) -> str:
    """The file and line of each. One of ours, or one without Python source, is placed where it is handed in."""
    return ", ".join(dict.fromkeys(_own_line(function) or _calling_line() for function in functions))


def _own_line(function: Any) -> str | None:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _own_line(function.func)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return None if code is None or is_our_file(code.co_filename) else f"{code.co_filename}:{code.co_firstlineno}"


def _calling_line() -> str:
    lines = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(inspect.currentframe()))
    return next((f"{file}:{line}" for file, line in lines if not is_our_file(file)), "an unknown line")
