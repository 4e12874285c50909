"""The NumPy interpreter: slow, simple, and the reference for everything else."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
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
is_looking = _looking.get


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
    with only_looking():
        return None if node.level else fold([node], {}, run_equation)[0]
