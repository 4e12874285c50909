"""The traces that are open in this thread, and closing a traced graph into a program.

Tracing neither interns nor folds: every call makes a node of its own, which `gradients` may be asked about.
"""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakSet

from autodiff.derivatives.masks import is_incidental
from prims.ir.graph import Node, copy_equation, fold, interning, next_level, next_serial, placeholder, topological
from prims.ir.options import LimitError, check_order, current_options
from prims.ir.program import Program
from prims.ir.types import ArrayType

# Level 0 is a constant and level 1 depends on a variable. Each trace takes a higher level than any before it.
VARIABLE = 1


class Question(NamedTuple):
    """What `gradients` was asked."""

    outputs: Sequence[Node]
    inputs: Sequence[Node]


@dataclass(eq=False)
class Trace:
    transform: str
    differentiates: bool
    level: int = field(default_factory=next_level)
    # Nodes with a lower serial were made outside.
    start: int = field(default_factory=next_serial)
    # No derivative from outside passes through what is traced here, so Python may read any value that is known.
    constant: bool = False
    # The outer node that each argument comes from. An alias is that very node, and no row or perturbation of it.
    origins: dict[Node, Node] = field(default_factory=dict)
    aliases: set[Node] = field(default_factory=set)
    # The questions about an argument, or about a tensor from outside.
    questions: list[Question] = field(default_factory=list)

    def connect(self, inputs: Iterable[Node], origins: Iterable[Node], *, aliases: bool) -> None:
        pairs = dict(zip(inputs, origins))
        self.origins.update(pairs)
        self.aliases.update(pairs if aliases else ())

    def input(self, type_: ArrayType, source: Node | None = None) -> Node:
        """A placeholder. With a `source`, Python control flow can look at its value."""
        node = placeholder(type_, self.level)
        node.known = source
        return node

    def close(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> tuple[Program, list[Node]]:
        # As a bare operand, an incidental mask would pass for one that the user drew.
        return close(inputs, outputs, lambda node: node.level >= self.level or is_incidental(node))


class _State(threading.local):
    def __init__(self) -> None:
        self.traces: dict[int, Trace] = {}
        # Inside an operator, results stay tensors. Inside a rule, arrays become literals as well.
        self.in_operator = False
        self.in_rule = False
        # These live as long as the outermost trace.
        self.operations = 0
        self.peeked: dict[Node, Any] = {}
        self.copies: dict[int, Any] = {}

    @contextmanager
    def replaced(self, **fields: Any) -> Iterator[None]:
        """The only way to set a field: for the length of a block."""
        before = {name: getattr(self, name) for name in fields}
        try:
            vars(self).update(fields)
            yield
        finally:
            vars(self).update(before)


state = _State()
# The nodes that `variable` has made inside a trace, where their level does not show it.
variables: WeakSet[Node] = WeakSet()


@contextmanager
def tracing(transform: str, *, differentiates: bool = False) -> Iterator[Trace]:
    trace = Trace(transform, differentiates)
    fresh = {} if state.traces else {"operations": 0, "peeked": {}, "copies": {}}
    traces = {**state.traces, trace.level: trace}
    check_order(sum(open_.differentiates for open_ in traces.values()))
    with state.replaced(traces=traces, in_operator=False, in_rule=False, **fresh), interning(False):
        yield trace


def count_operations(count: int) -> None:
    state.operations += count
    if state.traces and state.operations > (limit := current_options().max_operations):
        raise LimitError(
            f"the function has applied more than {limit:,} operators while it was traced. Python loops are unrolled: "
            "use ad.scan, ad.while_loop or ad.vmap, or raise the limit with ad.options(max_operations=...)"
        )


def close(
    inputs: Sequence[Node], outputs: Sequence[Node], inside: Callable[[Node], bool]
) -> tuple[Program, list[Node]]:
    """The program of the nodes `inside`, and the outer nodes that it reads, which follow `inputs` among its inputs."""
    own = set(inputs)
    order = topological(outputs, own, inside)
    own.update(order)
    read = itertools.chain(outputs, *[node.inputs for node in order])
    captured = list(dict.fromkeys(node for node in read if node not in own))
    fresh = {node: placeholder(node.type) for node in (*inputs, *captured)}
    return Program(list(fresh.values()), fold(outputs, fresh, copy_equation, order)), captured
