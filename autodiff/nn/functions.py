"""What tells one function from another in a file. Bytecode would not do: each Python compiles its own."""

import ast
import inspect
import linecache
import math
import sys
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autodiff.nn.statics import parts_of

# These points are part of the format. Each row has a scale of its own, so that a softmax is not saturated in all.
_POINTS = (
    (-0.31, -0.17, -0.06, -0.004, 0.0, 0.02, 0.11, 0.23),
    (0.37, 0.52, 0.69, 0.83, 0.97, 1.21, 1.57, 1.93),
    (-0.47, -0.71, -0.94, -1.33, -1.87, -2.41, -2.93, -3.71),
    (2.27, 2.79, 3.43, 4.61, 5.87, 7.3, -5.3, -8.9),
    (13.1, -17.3, 29.7, -43.1, 113.0, -251.0, 1021.0, 70001.0),
)
_MOST_ARGUMENTS, _MOST_SAMPLES = 3, 80


def samples(function: Callable[..., Any]) -> list[str] | None:
    """The shapes and values of its results at fixed points, or `None` if it is no pure function of such arrays."""
    inner = parts_of(function)[0]
    if inspect.isbuiltin(inner) or str(getattr(inner, "__module__", None)).partition(".")[0] in sys.stdlib_module_names:
        # Its name says all, and it may be `print`.
        return None
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"), jax.enable_x64(True), jax.core.eval_context():
            warnings.simplefilter("ignore")
            first, second = _sampled(function), _sampled(function)
    except Exception:
        # It is the user's code, and may object in any way to an argument that it was not written for.
        return None
    return first if first == second else None


def _sampled(function: Callable[..., Any]) -> list[str] | None:
    count = _required_arguments(function)
    if not 1 <= count <= _MOST_ARGUMENTS:
        return None
    arguments = [jax.numpy.asarray(np.roll(_POINTS, 11 * at)) for at in range(count)]
    results = [np.asarray(leaf) for leaf in jax.tree.leaves(function(*arguments))]
    numbers = np.concatenate([np.ravel([x.real, x.imag] if np.iscomplexobj(x) else x) for x in results]).astype(float)
    if not np.isfinite(numbers).any():
        return None
    chosen = numbers[:: math.ceil(numbers.size / _MOST_SAMPLES)]
    return [str([list(x.shape) for x in results]), *[f"{round(float(x), 9) + 0.0:.7g}" for x in chosen]]


def _required_arguments(function: Callable[..., Any]) -> int:
    if isinstance(function, np.ufunc):
        return function.nin
    parameters = inspect.signature(function).parameters.values()
    required = [x for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD and x.default is x.empty]
    return len(required) or sum(x.kind is x.VAR_POSITIONAL for x in parameters)


def same_samples(first: list[str], second: list[str]) -> bool:
    """Up to the rounding of another device or release, in a function that may compute in float32."""
    if len(first) != len(second) or first[0] != second[0]:
        return False
    return np.allclose(np.array(first[1:], float), np.array(second[1:], float), rtol=1e-5, atol=1e-6, equal_nan=True)


def lambda_text(function: Any) -> str | None:
    """Its source without white space, if Python can still find that."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:
        return None
    spans = [((line, start), (last, end)) for line, last, start, end in code.co_positions() if end]
    holds_code: Callable[[ast.Lambda], bool] = lambda body: all(
        (body.lineno, body.col_offset) <= start and end <= (body.end_lineno, body.end_col_offset)
        for start, end in spans
    )
    found = [x for x in nodes if isinstance(x, ast.Lambda) and x.lineno == code.co_firstlineno]
    # Of lambdas inside each other, the walk finds the innermost last.
    found = [x for x in found if holds_code(x)]
    return "".join((ast.get_source_segment(source, found[-1]) or "").split()) if found and spans else None
