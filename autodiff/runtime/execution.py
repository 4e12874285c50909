"""Running a traced graph: cut it from its leaves, find the code compiled for its structure, and call that."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from autodiff.runtime import scalars
from autodiff.runtime.caching import BoundedCache, Describer, settings
from autodiff.runtime.executable import Executable, footprint
from autodiff.runtime.leaves import (
    cut,
    find_leaves,
    first_holders,
    holds_infinity,
    inside_jax,
    is_basis,
    literals_among,
    value_of,
)
from prims.ir.graph import Node
from prims.ir.program import Program
from prims.primitives.constants import Literal

CACHED_BYTES = 256 * 2**20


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


def _key(program: Program) -> Hashable:
    """Code does not depend on a user's rule that planning never read, unless JAX may yet ask for derivatives."""
    leaves, traced_by_jax = program.inputs, inside_jax(program.inputs)
    structure = program.described(Describer(unread_rules_alike=not traced_by_jax))
    return structure, first_holders(leaves), tuple(map(holds_infinity, leaves)), traced_by_jax, settings()


def _with_changing_scalars_lifted(program: Program) -> list[Node] | None:
    """`None` unless the program has been seen with other scalars inside it."""
    found: list[Literal] = []
    key = scalars.outline(program, found), first_holders(program.inputs), inside_jax(program.inputs), settings()
    if not found:
        return None
    if (seen := _outlines.get(key)) is None:
        seen = _Outline(found, set())
        _outlines.put(key, seen, footprint(program, compiled=False))
    seen.changed.update(at for at, (a, b) in enumerate(zip(seen.first, found)) if a != b)
    return scalars.lift(program, found, frozenset(seen.changed)) if seen.changed else None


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
    literals = literals_among(leaves, is_basis)
    if compiled is not None:
        literals = {at: value for at, value in compiled.literals.items() if literals.get(at) == value}
    if compiled is None or len(literals) < len(compiled.literals):
        closed, passed = cut((), leaves, program.outputs, literals)
        compiled = _Compiled(literals, passed, Executable(closed))
        _code.put(_key(program), compiled, compiled.executable.nbytes)
    return compiled.executable(*[value_of(leaves[at]) for at in compiled.passed])


def _look_up(outputs: Sequence[Node]) -> tuple[Program, _Compiled | None]:
    program = Program(find_leaves(outputs), outputs)
    return program, _code.get(_key(program))
