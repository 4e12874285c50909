"""The arrays at which a traced graph ends, and cutting it from them: each becomes a literal or an argument."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from autodiff.derivatives.requests import jacobian, unbounded
from prims.ir.graph import Node, Op, copy_equation, fold, interning, placeholder, topological
from prims.ir.program import Program, bodies
from prims.ir.types import BOOL, ArrayType, is_float, is_integer
from prims.primitives.constants import Literal, constant

# An array from outside, kept in the node's `known`.
CAPTURED = Op("captured", lambda *, type_: type_)
# Larger arrays are always arguments: XLA compiles slowly around big constants.
LITERAL_ENTRIES = 2**14
_LARGE_JACOBIAN = 2**20


def leaf_of(value: Any) -> Node:
    node = CAPTURED(type_=ArrayType(tuple(value.shape), value.dtype))
    node.known = value
    return node


def value_of(leaf: Node) -> Any:
    return leaf.params["value"].array if leaf.op is constant else leaf.known


def find_leaves(outputs: Sequence[Node], inputs: Sequence[Node] = ()) -> list[Node]:
    """The nodes with a value at which the graph ends."""
    leaves: list[Node] = []

    def enter(node: Node) -> bool:
        if value_of(node) is None:
            return True
        leaves.append(node)
        return False

    topological(outputs, set(inputs), enter)
    return leaves


def inside_jax(leaves: Sequence[Node]) -> bool:
    return any(isinstance(leaf.known, jax.core.Tracer) for leaf in leaves)


def first_holders(leaves: Sequence[Node]) -> tuple[int, ...]:
    """For each leaf, the first one that holds the same array."""
    first: dict[int, int] = {}
    return tuple(first.setdefault(id(value_of(leaf)), at) for at, leaf in enumerate(leaves))


def holds_infinity(leaf: Node) -> bool:
    """Only NumPy's arrays and small ones on the CPU are looked at, since others would have to be waited for."""
    value = value_of(leaf)
    if not is_float(leaf.dtype) or isinstance(value, jax.core.Tracer) or not isinstance(value, np.ndarray | jax.Array):
        return False
    if isinstance(value, jax.Array) and not (can_be_literal(leaf) and jax.default_backend() == "cpu"):
        return False
    return bool(np.isinf(np.asarray(value)).any())


def cut(
    inputs: Sequence[Node], leaves: Sequence[Node], outputs: Sequence[Node], literals: Mapping[int, Literal]
) -> tuple[Program, list[int]]:
    """The program of `inputs` and of the leaves that are not `literals`, and the positions of those leaves."""
    holders = first_holders(leaves)
    passed = [at for at in dict.fromkeys(holders) if at not in literals]
    fresh = {node: placeholder(node.type) for node in (*inputs, *[leaves[at] for at in passed])}
    arguments = list(fresh.values())
    with interning(False):
        fresh |= {leaves[at]: unbounded(fresh[leaves[at]]) for at in passed if holds_infinity(leaves[at])}
        for leaf, at in zip(leaves, holders):
            fresh[leaf] = constant(value=literals[at]) if at in literals else fresh[leaves[at]]
        return Program(arguments, fold(outputs, fresh, copy_equation)), passed


def literals_among(
    leaves: Sequence[Node], eligible: Callable[[Node], bool], outputs: Sequence[Node] = ()
) -> dict[int, Literal]:
    """Where a large Jacobian is asked for among the `outputs`, index arrays of any size are worth knowing."""
    indices = {leaf for leaf in leaves if is_integer(leaf.dtype) or leaf.dtype == BOOL}
    sparse = any(leaf.size > LITERAL_ENTRIES for leaf in indices) and _has_large_jacobian(outputs)
    return {
        at: leaf.params["value"] if leaf.op is constant else Literal(np.asarray(leaf.known))
        for at, leaf in enumerate(leaves)
        if leaf.op is constant or (can_be_literal(leaf, any_size=sparse and leaf in indices) and eligible(leaf))
    }


def _has_large_jacobian(outputs: Sequence[Node]) -> bool:
    nodes = [
        part for node in topological(outputs) for part in (node, *[x for b in bodies(node.params) for x in b.walk()])
    ]
    return any(type_.size > _LARGE_JACOBIAN for node in nodes if node.op is jacobian for type_ in node.types)


def can_be_literal(leaf: Node, *, any_size: bool = False) -> bool:
    concrete = not isinstance(leaf.known, jax.core.Tracer) and getattr(leaf.known, "is_fully_addressable", True)
    return concrete and (any_size or leaf.size <= LITERAL_ENTRIES) and isinstance(leaf.dtype, np.dtype)


def freeze(body: Program, captured: Sequence[Node], infinite: Collection[int] = ()) -> tuple[Program, list[Any]]:
    """The body with its small `captured` arrays as literals, and the other arrays, which are its last inputs.

    The arguments at the positions `infinite` were seen to hold an infinity.
    """
    inputs = body.inputs[: len(body.inputs) - len(captured)]
    outputs = body.inline(*[unbounded(x) if at in infinite else x for at, x in enumerate(inputs)], *captured)
    leaves = find_leaves(outputs, inputs)
    program, passed = cut(inputs, leaves, outputs, literals_among(leaves, lambda _: True, outputs))
    return program, [value_of(leaves[at]) for at in passed]


def is_basis(leaf: Node) -> bool:
    """A row of the identity, or all of it: the planner makes good use of knowing those."""
    value = leaf.known
    if not isinstance(value, np.ndarray) or not 1 <= value.ndim <= 2 or value.size < 2 or value.dtype.kind != "f":
        return False
    return bool(np.all(np.count_nonzero(value, axis=-1) == 1) and np.all(value.sum(axis=-1) == 1))
