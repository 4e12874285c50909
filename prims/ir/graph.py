"""Nodes and operators. A node is one equation and the value that it defines; a graph is what its nodes reach."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from prims.ir.effort import spend
from prims.ir.options import LimitError, current_options, setting
from prims.ir.types import ArrayType, DType, Shape

if TYPE_CHECKING:
    from prims.ir.axes import AxisMap

T = TypeVar("T")
Params = Mapping[str, Any]
# (operands, which of them have a leading batch axis, its size, **params) -> (results, which of them have it)
BatchRule = Callable[..., tuple[Sequence["Node"], Sequence[bool]]]

next_serial = itertools.count().__next__
# Higher than the level of any placeholder so far.
next_level = itertools.count(2).__next__
_interned: ContextVar[dict[Any, Node] | None] = ContextVar("interned", default=None)


class Node:
    """`op[params](inputs)`. An operator with several results is read through `pick` nodes.

    `level` is the highest level among the placeholders that the node depends on, so 0 means a constant.
    `known` is for whoever traces: it keeps a value once that has been computed.
    """

    __slots__ = ("__weakref__", "dtype", "inputs", "known", "level", "op", "params", "serial", "shape", "types")

    def __init__(self, op: Op, inputs: tuple[Node, ...], params: Params, types: tuple[ArrayType, ...]) -> None:
        self.op, self.inputs, self.params, self.types = op, inputs, params, types
        self.shape: Shape = types[0].shape if types else ()
        self.dtype: DType = types[0].dtype if types else None
        self.level: int = max([operand.level for operand in inputs], default=0)
        self.serial = next_serial()
        self.known: Any = None

    @property
    def type(self) -> ArrayType:
        return self.types[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def results(self) -> tuple[Node, ...]:
        if not self.op.multiple:
            return (self,)
        return tuple(_make(PICK, (self,), {"index": index}, (type_,)) for index, type_ in enumerate(self.types))

    def rebuild(self, inputs: Sequence[Node]) -> tuple[Node, ...]:
        """The same equation on other operands of the same types."""
        return _make(self.op, tuple(inputs), self.params, self.types).results

    def __repr__(self) -> str:
        return f"<{self.op.name} {' '.join(map(str, self.types))}>"


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """An operator. `infer`, `axes` take the operands' types and the params as keywords.

    Params named `axis` or `axes` hold non-negative axes and `shape` holds the result's shape. Batching and tiling
    rely on that to move an equation to another rank or size, unless `batch` says otherwise. `follow` stands in for
    `prims.ir.axes.follow_axis` where no axis rule can tell, as for an equation with a body.
    """

    name: str
    infer: Callable[..., Any]
    axes: Callable[..., AxisMap] | None = None
    batch: BatchRule | None = None
    multiple: bool = False
    pointwise: bool = False
    commutative: bool = False
    follow: Callable[[Node, list[int | None]], Sequence[int | None]] | None = None

    def __call__(self, *inputs: Node, **params: Any) -> Node:
        return _make(self, inputs, params, None)

    def bind(self, inputs: Sequence[Node], params: Params) -> tuple[Node, ...]:
        return _make(self, tuple(inputs), params, None).results

    def result_types(self, inputs: Sequence[Node], params: Params) -> tuple[ArrayType, ...]:
        types = [operand.types[0] for operand in inputs]
        try:
            inferred = self.infer(*types, **params)
        except (ValueError, TypeError) as error:
            error.args = (f"{self.name}({', '.join(map(str, types))}): {error}",)
            raise
        return tuple(inferred) if self.multiple else (inferred,)

    def __repr__(self) -> str:
        return self.name


def _never_inferred(*_: Any, **__: Any) -> ArrayType:
    raise TypeError("this node is given its type when it is made")


INPUT = Op("input", _never_inferred)
PICK = Op("pick", _never_inferred)


def placeholder(type_: ArrayType, level: int = 1) -> Node:
    """A new input, equal to no other node."""
    node = Node(INPUT, (), {}, (type_,))
    node.level = level
    return node


def _make(op: Op, inputs: tuple[Node, ...], params: Params, types: tuple[ArrayType, ...] | None) -> Node:
    spend()
    table = _interned.get()
    if table is None:
        return Node(op, inputs, params, op.result_types(inputs, params) if types is None else types)
    operands = inputs[::-1] if op.commutative and inputs[0].serial > inputs[1].serial else inputs
    key = (op, operands, *sorted(params.items())) if params else (op, operands)
    node = table.get(key)
    if node is None or (op.multiple and is_distinct(params)):
        node = table[key] = Node(op, inputs, params, op.result_types(inputs, params) if types is None else types)
        if not len(table) % 1024 and len(table) > (limit := current_options().max_equations):
            raise LimitError(
                f"the program has grown past {limit:,} equations. Roll Python loops into ad.scan, leave the planner "
                "on for high orders, or raise the limit with ad.options(max_equations=...)"
            )
    return node


def is_distinct(params: Params) -> bool:
    """Whether a param says that two such equations differ in their derivatives from one that is read twice."""
    values = [item for value in params.values() for item in (value if type(value) is tuple else (value,))]
    return any(getattr(value, "distinct", False) for value in values)


def interning(enabled: bool = True) -> AbstractContextManager[None]:
    """Within the block, building the same equation twice gives the same node, unless it `is_distinct`."""
    return setting(_interned, {} if enabled else None)


def topological(
    outputs: Iterable[Node], done: Container[Node] = (), enter: Callable[[Node], bool] | None = None
) -> list[Node]:
    """The nodes that `outputs` need, operands first, short of those in `done` and those that `enter` turns down."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(outputs))]
    while stack:
        for operand in stack[-1][1]:
            if operand not in seen and operand not in done:
                seen.add(operand)
                if enter is None or enter(operand):
                    stack.append((operand, iter(operand.inputs)))
                    break
        else:
            finished = stack.pop()[0]
            if finished is not None:
                order.append(finished)
    return order


def fold(
    outputs: Sequence[Node],
    values: dict[Node, Any],
    visit: Callable[[Node, list[T]], Sequence[T]],
    order: Iterable[Node] | None = None,
) -> list[T]:
    """Give every equation one value per result, from the values of its operands. `values` is filled as it goes."""
    for node in topological(outputs, values) if order is None else order:
        if node.op is PICK:
            values[node] = values[node.inputs[0]][node.params["index"]]
        else:
            results = visit(node, [values[operand] for operand in node.inputs])
            values[node] = results if node.op.multiple else results[0]
    return [values[output] for output in outputs]


def copy_equation(node: Node, inputs: list[Node]) -> Sequence[Node]:
    return (node,) if node.op is INPUT else node.rebuild(inputs)


def rebuild_if_changed(node: Node, inputs: list[Node]) -> Sequence[Node]:
    return node.results if tuple(inputs) == node.inputs else node.rebuild(inputs)


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Replace nodes by others of the same type. What does not depend on them is left as it is."""
    return fold(outputs, dict(replacements), rebuild_if_changed)


def behind(node: Node, *ops: Op) -> Node:
    """The first node that is none of `ops`, going back along first operands."""
    while node.op in ops:
        node = node.inputs[0]
    return node


def consumers(order: Iterable[Node]) -> dict[Node, list[Node]]:
    """Who reads each node, once per use."""
    readers: dict[Node, list[Node]] = {}
    for node in order:
        readers.setdefault(node, [])
        for operand in node.inputs:
            readers.setdefault(operand, []).append(node)
    return readers
