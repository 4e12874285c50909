"""The graph behind a tensor that depends on a variable: which values to keep of it, and when to let it go.

A loop such as `w = w - rate * gradients(loss(w), w)` lengthens that graph at each step. Kept values end the part that a
read computes. The rest serves only `gradients`, which can be asked about no node that the user has no tensor of.
"""

from collections.abc import Sequence
from typing import Any
from weakref import ReferenceType, WeakKeyDictionary, WeakSet, WeakValueDictionary, ref

import jax

from autodiff.derivatives.rule import passes_derivatives
from autodiff.runtime.execution import run
from autodiff.runtime.leaves import CAPTURED
from autodiff.tracing.traces import VARIABLE
from prims.ir.graph import INPUT, Node, topological
from prims.primitives.reduction import reduce_max, reduce_min


class Hold:
    """The tensors of one node share this, so it lives as long as any of them."""

    def __init__(self, node: Node) -> None:
        self.serial = node.serial


_holds: WeakValueDictionary[Node, Hold] = WeakValueDictionary()
# For a node with a value, the oldest hold that was found behind it. While that lives, there is no need to look again.
_held_behind: WeakKeyDictionary[Node, ReferenceType[Hold]] = WeakKeyDictionary()
_computed: WeakSet[Node] = WeakSet()
# For a request of `gradients`, the nodes that its body is a copy of.
_swallowed_by: WeakKeyDictionary[Node, frozenset[Node]] = WeakKeyDictionary()
# The nodes that any body is a copy of.
ever_swallowed: WeakSet[Node] = WeakSet()


def hold(node: Node) -> Hold:
    return _holds.setdefault(node, Hold(node))


def swallow(request: Node, nodes: frozenset[Node]) -> None:
    _swallowed_by[request] = nodes


def swallowed_by(node: Node) -> frozenset[Node]:
    return _swallowed_by.get(node, frozenset()) if node.op.multiple else frozenset()


def pending(outputs: Sequence[Node]) -> list[Node]:
    """The nodes downstream of a variable that a read of `outputs` has to compute."""
    return topological(outputs, enter=lambda node: node.level == VARIABLE and node.known is None)


def _is_extreme(node: Node) -> bool:
    while len(node.inputs) == 1 and node.inputs[0].size == node.size:
        node = node.inputs[0]
    return node.op in (reduce_max, reduce_min)


def _worth_keeping(outputs: Sequence[Node]) -> list[Node]:
    """The nodes at which this read takes up the work of an earlier one again, such as the state of a loop."""
    needed = pending(outputs)
    new = topological(outputs, enter=lambda node: node.known is None and (node.op.multiple or node not in _computed))
    again = dict.fromkeys(x for node in new for x in node.inputs if x in _computed and x.known is None)
    _computed.update(node for node in needed if not node.op.multiple)
    # Anything larger may be a Hessian that is never built. A maximum may be compared with entries computed later.
    largest = max((x.size for node in needed for x in node.inputs if x.known is not None), default=0)
    return [node for node in again if node.size <= largest and node not in outputs and not _is_extreme(node)]


def _forget(outputs: Sequence[Node]) -> None:
    """Make a leaf of each node up to `outputs` that has a value, and no tensor left behind it."""
    oldest: dict[Node, Hold | None] = {}

    def is_unsettled(node: Node) -> bool:
        oldest[node] = _held_behind[node]() if node in _held_behind else None
        return node.level == VARIABLE and oldest[node] is None

    for node in topological(outputs, enter=is_unsettled):
        behind = [oldest[x] for x in node.inputs] + [_holds.get(x) for x in (*node.inputs, *swallowed_by(node))]
        oldest[node] = first = min(filter(None, behind), key=lambda found: found.serial, default=None)
        if node.known is None or not node.inputs:
            continue
        if first is not None:
            _held_behind[node] = ref(first)
        elif node not in ever_swallowed:
            # A request may have to be made anew from the nodes that it swallowed.
            node.op, node.inputs, node.params = INPUT if passes_derivatives(node) else CAPTURED, (), {}


def evaluate(nodes: Sequence[Node]) -> list[Any]:
    """`run`, and remember the values: a tensor that is read twice is computed once."""
    kept = [*nodes, *_worth_keeping(nodes)]
    values = run(kept)
    for node, value in zip(kept, values):
        if node.known is None and not isinstance(value, jax.core.Tracer):
            node.known = value
    _forget(nodes)
    return values[: len(nodes)]
