"""Running a traced graph: cut it from its leaves, find the code compiled for its structure, and call that."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from autodiff.core.executable import Executable
from prims.ir.graph import Node, copy_equation, fold, interning, placeholder, topological
from prims.ir.operators import x64_enabled
from prims.ir.program import Program
from prims.options import current_options
from prims.primitives.constants import Literal, constant

CACHED_STRUCTURES = 1024
# Larger arrays are always arguments: XLA compiles slowly around big constants.
LITERAL_ENTRIES = 2**14
# Compiled code does not depend on a user's rule that planning never read, unless JAX may yet ask for derivatives.
unread_rules_alike: ContextVar[bool] = ContextVar("unread_rules_alike", default=False)


def _value(leaf: Node) -> Any:
    return leaf.params["value"].array if leaf.op is constant else leaf.known


def find_leaves(outputs: Sequence[Node], inputs: Sequence[Node] = ()) -> list[Node]:
    """The nodes with a value at which the graph ends."""
    leaves: list[Node] = []

    def enter(node: Node) -> bool:
        if _value(node) is None:
            return True
        leaves.append(node)
        return False

    topological(outputs, set(inputs), enter)
    return leaves


def _first_holders(leaves: Sequence[Node]) -> tuple[int, ...]:
    """For each leaf, the first one that holds the same array."""
    first: dict[int, int] = {}
    return tuple(first.setdefault(id(_value(leaf)), at) for at, leaf in enumerate(leaves))


def _cut(
    inputs: Sequence[Node], leaves: Sequence[Node], outputs: Sequence[Node], literals: Mapping[int, Literal]
) -> tuple[Program, list[int]]:
    """The program of `inputs` and of the leaves that are not `literals`, and the positions of those leaves."""
    holders = _first_holders(leaves)
    passed = [at for at in dict.fromkeys(holders) if at not in literals]
    fresh = {node: placeholder(node.type) for node in (*inputs, *[leaves[at] for at in passed])}
    arguments = list(fresh.values())
    with interning(False):
        for leaf, at in zip(leaves, holders):
            fresh[leaf] = constant(value=literals[at]) if at in literals else fresh[leaves[at]]
        return Program(arguments, fold(outputs, fresh, copy_equation)), passed


def _literals(leaves: Sequence[Node], eligible: Callable[[Node], bool]) -> dict[int, Literal]:
    return {
        at: leaf.params["value"] if leaf.op is constant else Literal(np.asarray(leaf.known))
        for at, leaf in enumerate(leaves)
        if leaf.op is constant or (_can_be_literal(leaf) and eligible(leaf))
    }


def _can_be_literal(leaf: Node) -> bool:
    concrete = not isinstance(leaf.known, jax.core.Tracer) and getattr(leaf.known, "is_fully_addressable", True)
    return concrete and leaf.size <= LITERAL_ENTRIES and isinstance(leaf.dtype, np.dtype)


def freeze(inputs: Sequence[Node], outputs: Sequence[Node]) -> tuple[Program, list[Any]]:
    """The program of a function that is traced once, and the captured arrays that follow its own arguments."""
    leaves = find_leaves(outputs, inputs)
    program, passed = _cut(inputs, leaves, outputs, _literals(leaves, lambda _: True))
    return program, [_value(leaves[at]) for at in passed]


@dataclass
class _Compiled:
    """The code for one structure. `literals` are the leaves that have had the same value in every call."""

    literals: dict[int, Literal]
    passed: list[int]
    executable: Executable


@lru_cache(maxsize=CACHED_STRUCTURES)
def _slot(_key: Any) -> list[_Compiled | None]:
    return [None]


def _find_slot(key: Any, inside_jax: bool) -> list[_Compiled | None]:
    token = unread_rules_alike.set(not inside_jax)
    try:
        return _slot((key, inside_jax))
    finally:
        unread_rules_alike.reset(token)


def _is_basis(leaf: Node) -> bool:
    """A row of the identity, or all of it: the planner makes good use of knowing those."""
    value = leaf.known
    if not isinstance(value, np.ndarray) or not 1 <= value.ndim <= 2 or value.size < 2 or value.dtype.kind != "f":
        return False
    return bool(np.all(np.count_nonzero(value, axis=-1) == 1) and np.all(value.sum(axis=-1) == 1))


def run(outputs: Sequence[Node]) -> list[Any]:
    """The values of nodes whose leaves all have one.

    Arrays are arguments. Scalars start as literals, and one that is seen to change becomes an argument too.
    """
    if all(output.known is not None for output in outputs):
        return [jax.numpy.asarray(output.known) for output in outputs]
    leaves = find_leaves(outputs)
    inside_jax = any(isinstance(leaf.known, jax.core.Tracer) for leaf in leaves)
    key = (Program(leaves, outputs).structure, _first_holders(leaves), current_options(), x64_enabled())
    literals, compiled = _literals(leaves, _is_basis), _find_slot(key, inside_jax)[0]
    if compiled is not None:
        literals = {at: value for at, value in compiled.literals.items() if literals.get(at) == value}
    if compiled is None or len(literals) < len(compiled.literals):
        program, passed = _cut((), leaves, outputs, literals)
        compiled = _Compiled(literals, passed, Executable(program))
        # Planning may have read a rule that the first look-up passed over.
        _find_slot(key, inside_jax)[0] = compiled
    return compiled.executable(*[_value(leaves[at]) for at in compiled.passed])


def evaluate(nodes: Sequence[Node]) -> list[Any]:
    """`run`, and remember the values: a tensor that is read twice is computed once."""
    values = run(nodes)
    for node, value in zip(nodes, values):
        if node.known is None and not isinstance(value, jax.core.Tracer):
            node.known = value
    return values
