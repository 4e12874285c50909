"""A node goes in. Its value comes out if it depends on no input, and is kept for the nodes that read it.

in:  arange(3) + 1, and x + 1
out: [1, 2, 3], and `None`
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from prims.ir.graph import Node, fold
from prims.ir.interpreter import if_harmless, run_equation
from prims.ir.operators import Composite, Primitive
from prims.ir.program import bodies

# A value that is larger than this and than its operands, as the mask of all directions and pairs is, stays unknown.
_MOST_ENTRIES = 2**24


def run_if_known(node: Node, operands: list[Any]) -> Sequence[Any]:
    """The results of an equation, with `None` for a value that is not known."""
    fits = not node.inputs or node.size <= max(_MOST_ENTRIES, sum(x.size for x in node.inputs))
    runs = fits and isinstance(node.op, Primitive | Composite) and not bodies(node.params)
    run: Any = partial(run_equation, node, operands)
    found: Any = if_harmless(run) if runs and all(x is not None for x in operands) else None
    return found or [None] * len(node.types)


class KnownValues:
    def __init__(self) -> None:
        self._values: dict[Node, Any] = {}

    def __call__(self, node: Node) -> np.ndarray | None:
        return None if node.level else fold([node], self._values, run_if_known)[0]
