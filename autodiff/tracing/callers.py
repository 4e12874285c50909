"""Who is asking for a tensor's value. Python has one hook both for reading a value and for computing on with it.

`np.asarray(t)`, `array[:2] = t` and `jnp.asarray(t)` all call `__array__`, so only the calling frame tells them apart.
"""

import dis
import inspect
from functools import lru_cache
from types import CodeType, FrameType

from autodiff.tracing.errors import is_our_file

_COMPUTING = {"jax": "JAX", "numpy": "NumPy", "scipy": "SciPy"}
# These compare values, hand them to a function of the user's, or read what such a function returns.
_READING = {"testing", "tree_util", "optimize", "integrate"}
_ARRAY_METHODS = frozenset({"choose", "clip", "dot", "fill", "put"})


def _caller() -> FrameType | None:
    frame = inspect.currentframe()
    while frame is not None and is_our_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def _module(frame: FrameType) -> list[str]:
    return str(frame.f_globals.get("__name__")).split(".")


def _start(item: dis.Instruction) -> tuple[int | None, int | None] | None:
    return (item.positions.lineno, item.positions.col_offset) if item.positions else None


@lru_cache(maxsize=256)
def _instruction(code: CodeType, offset: int) -> tuple[str, str | None]:
    """What the instruction at `offset` does, and the last name in the expression that it calls."""
    *earlier, last = [item for item in dis.get_instructions(code) if item.offset <= offset]
    names = (x.argval for x in reversed(earlier) if x.opname.startswith("LOAD_") and _start(x) == _start(last))
    return last.opname, next(names, None) if "CALL" in last.opname else None


def computes_on() -> str | None:
    """What would go on computing with the value that is asked for, or `None` if it is only read."""
    if (frame := _caller()) is None:
        return None
    library, *parts = _module(frame)
    if library in _COMPUTING:
        reads = not _READING.isdisjoint(parts) or "device_get" in frame.f_code.co_name
        return None if reads else f"handing a tensor to {_COMPUTING[library]}"
    action, called = _instruction(frame.f_code, frame.f_lasti)
    if action in ("STORE_SUBSCR", "STORE_SLICE"):
        return "writing a tensor into a NumPy array"
    return f"handing a tensor to ndarray.{called}" if called in _ARRAY_METHODS else None


def is_jax_indexing() -> bool:
    """JAX has no hook for a foreign index. All that it does with one is to format it, for its error."""
    frame = _caller()
    return frame is not None and _module(frame)[0] == "jax" and _module(frame)[-1] == "indexing"
