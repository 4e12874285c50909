"""The NumPy interpreter: slow, simple, and the reference for everything else."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np

from prims.ir.graph import Node, fold
from prims.ir.operators import Composite, Primitive, decomposition
from prims.ir.options import setting
from prims.ir.program import Program
from prims.ir.types import is_key

_looking: ContextVar[bool] = ContextVar("looking", default=False)
_optional: ContextVar[bool] = ContextVar("optional", default=False)
is_looking = _looking.get


class _NotYet(Exception):
    pass


def require_a_real_need() -> None:
    """For a kernel that calls the user's Python, which may raise in a branch that the program never takes."""
    if _optional.get():
        raise _NotYet


def if_harmless(compute: Callable[[], np.ndarray | None]) -> np.ndarray | None:
    """A value that the caller can do without, unless computing it would call the user's Python."""
    with suppress(_NotYet), only_looking(), setting(_optional, True):
        return compute()
    return None


def only_looking() -> AbstractContextManager[None]:
    """Values are computed to be looked at while a program is built, so no kernel may have a side effect."""
    return setting(_looking, True)


def run_equation(node: Node, operands: list[Any]) -> Sequence[Any]:
    if isinstance(node.op, Composite):
        return decomposition(node).fold(operands, run_equation)
    if not isinstance(node.op, Primitive):
        raise TypeError(f"{node.op.name} cannot run before it is planned; use the stage 'planned' or a later one")
    with np.errstate(all="ignore"):
        if is_key(node.dtype) and not node.op.multiple:
            # NumPy cannot hold JAX's random keys.
            with jax.core.eval_context():
                return [node.op.lower(*operands, **node.params)]
        results = node.op.kernel(*operands, **node.params)
        return [
            np.asarray(result, type_.dtype) if isinstance(type_.dtype, np.dtype) else result
            for result, type_ in zip(results if node.op.multiple else [results], node.types, strict=True)
        ]


def interpret(program: Program, arguments: Sequence[Any]) -> list[Any]:
    return program.fold(arguments, run_equation)


def constant_value(node: Node) -> np.ndarray | None:
    """The value of a node that depends on no input."""
    return None if node.level else if_harmless(lambda: fold([node], {}, run_equation)[0])
