"""A node goes in. Its value comes out if it depends on no input, and is kept for the nodes that read it.

in:  arange(3) + 1, and x + 1
out: [1, 2, 3], and `None`
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from prims.ir.graph import Node, fold
from prims.ir.interpreter import if_harmless, run_equation
from prims.ir.operators import Composite, Primitive
from prims.ir.program import bodies


def _run(node: Node, operands: list[Any]) -> Sequence[Any]:
    runs = isinstance(node.op, Primitive | Composite) and not bodies(node.params)
    return run_equation(node, operands) if runs and all(x is not None for x in operands) else [None] * len(node.types)


class KnownValues:
    def __init__(self) -> None:
        self._values: dict[Node, Any] = {}

    def __call__(self, node: Node) -> np.ndarray | None:
        return None if node.level else if_harmless(lambda: fold([node], self._values, _run)[0])
