"""Running a traced graph: cut it from its leaves, find the code compiled for its structure, and call that."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from autodiff.core import history, scalars
from autodiff.core.caching import BoundedCache, settings
from autodiff.core.executable import Executable, footprint
from autodiff.core.requests import unbounded
from prims.ir.graph import Node, copy_equation, fold, interning, placeholder, topological
from prims.ir.program import Program
from prims.ir.types import is_float
from prims.primitives.constants import Literal, constant

CACHED_BYTES = 256 * 2**20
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


def inside_jax(leaves: Sequence[Node]) -> bool:
    return any(isinstance(leaf.known, jax.core.Tracer) for leaf in leaves)


def _first_holders(leaves: Sequence[Node]) -> tuple[int, ...]:
    """For each leaf, the first one that holds the same array."""
    first: dict[int, int] = {}
    return tuple(first.setdefault(id(_value(leaf)), at) for at, leaf in enumerate(leaves))


def holds_infinity(leaf: Node) -> bool:
    """Only NumPy's arrays and small ones on the CPU are looked at, since others would have to be waited for."""
    value = _value(leaf)
    if not is_float(leaf.dtype) or isinstance(value, jax.core.Tracer) or not isinstance(value, np.ndarray | jax.Array):
        return False
    if isinstance(value, jax.Array) and not (_can_be_literal(leaf) and jax.default_backend() == "cpu"):
        return False
    return bool(np.isinf(np.asarray(value)).any())


def _cut(
    inputs: Sequence[Node], leaves: Sequence[Node], outputs: Sequence[Node], literals: Mapping[int, Literal]
) -> tuple[Program, list[int]]:
    """The program of `inputs` and of the leaves that are not `literals`, and the positions of those leaves."""
    holders = _first_holders(leaves)
    passed = [at for at in dict.fromkeys(holders) if at not in literals]
    fresh = {node: placeholder(node.type) for node in (*inputs, *[leaves[at] for at in passed])}
    arguments = list(fresh.values())
    with interning(False):
        fresh |= {leaves[at]: unbounded(fresh[leaves[at]]) for at in passed if holds_infinity(leaves[at])}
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


@dataclass
class _Outline:
    """The scalars that a program had when it was first seen, and the places of those that have changed since."""

    first: list[Literal]
    changed: set[int]


_code: BoundedCache[_Compiled] = BoundedCache(CACHED_BYTES)
_outlines: BoundedCache[_Outline] = BoundedCache(CACHED_BYTES // 16)


@contextmanager
def _comparing_programs(leaves: Sequence[Node]) -> Iterator[Hashable]:
    """Gives the part of a cache key that is not the program."""
    traced_by_jax = inside_jax(leaves)
    token = unread_rules_alike.set(not traced_by_jax)
    try:
        yield _first_holders(leaves), tuple(map(holds_infinity, leaves)), traced_by_jax, settings()
    finally:
        unread_rules_alike.reset(token)


def _with_changing_scalars_lifted(program: Program) -> list[Node] | None:
    """`None` unless the program has been seen with other scalars inside it."""
    found: list[Literal] = []
    outline = scalars.outline(program, found)
    if not found:
        return None
    with _comparing_programs(program.inputs) as context:
        if (seen := _outlines.get((outline, context))) is None:
            seen = _Outline(found, set())
            _outlines.put((outline, context), seen, footprint(program, compiled=False))
    seen.changed.update(at for at, (a, b) in enumerate(zip(seen.first, found)) if a != b)
    return scalars.lift(program, found, frozenset(seen.changed)) if seen.changed else None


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
    program, compiled = _look_up(outputs)
    if compiled is None and (lifted := _with_changing_scalars_lifted(program)):
        program, compiled = _look_up(lifted)
    leaves = program.inputs
    literals = _literals(leaves, _is_basis)
    if compiled is not None:
        literals = {at: value for at, value in compiled.literals.items() if literals.get(at) == value}
    if compiled is None or len(literals) < len(compiled.literals):
        cut, passed = _cut((), leaves, program.outputs, literals)
        compiled = _Compiled(literals, passed, Executable(cut))
        with _comparing_programs(leaves) as context:
            _code.put((program.structure, context), compiled, compiled.executable.nbytes)
    return compiled.executable(*[_value(leaves[at]) for at in compiled.passed])


def _look_up(outputs: Sequence[Node]) -> tuple[Program, _Compiled | None]:
    program = Program(find_leaves(outputs), outputs)
    with _comparing_programs(program.inputs) as context:
        return program, _code.get((program.structure, context))


def evaluate(nodes: Sequence[Node]) -> list[Any]:
    """`run`, and remember the values: a tensor that is read twice is computed once."""
    kept = [*nodes, *history.worth_keeping(nodes)]
    values = run(kept)
    for node, value in zip(kept, values):
        if node.known is None and not isinstance(value, jax.core.Tracer):
            node.known = value
    history.forget(nodes)
    return values[: len(nodes)]
