"""The two kinds of operator that can run: primitives, and composites that decompose into them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax

from prims.ir.graph import PICK, Node, Op, Params
from prims.ir.program import Program, with_bodies
from prims.ir.types import ArrayType

PRIMITIVES: dict[str, "Primitive"] = {}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Primitive(Op):
    """`kernel` computes on NumPy arrays and `lower` emits `jax.lax`; both take the params as keywords."""

    kernel: Callable[..., Any]
    lower: Callable[..., Any]

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Composite(Op):
    """One named equation that stands for the nodes that `decompose(*operands, **params)` builds."""

    decompose: Callable[..., Any]

    def body(self, types: Sequence[ArrayType], params: Params) -> Program:
        return _body(self.decompose, tuple(types), tuple(sorted(params.items())), x64_enabled())

    def expand(self, inputs: Sequence[Node], params: Params) -> list[Node]:
        return self.body([node.type for node in inputs], params).inline(*inputs)


def decomposition(node: Node) -> Program:
    """What a composite equation stands for."""
    assert isinstance(node.op, Composite)
    return node.op.body([x.type for x in node.inputs], node.params)


def is_same_expression(first: Node, second: Node) -> bool:
    """Whether both apply the same operators to the same values. Tracing gives each use a node of its own."""
    seen, pending = set(), [(first, second)]
    while pending:
        x, y = pair = pending.pop()
        if x is y or pair in seen:
            continue
        computed = x.op is PICK or isinstance(x.op, Primitive | Composite)
        if not computed or x.op is not y.op or x.params != y.params or len(x.inputs) != len(y.inputs):
            return False
        seen.add(pair)
        pending += zip(x.inputs, y.inputs)
    return True


def x64_enabled() -> bool:
    return bool(jax.enable_x64.value)


@lru_cache(maxsize=4096)
def _body(decompose: Callable[..., Any], types: tuple[ArrayType, ...], params: tuple[Any, ...], _x64: bool) -> Program:
    def build(*inputs: Node) -> Sequence[Node]:
        results = decompose(*inputs, **dict(params))
        return (results,) if isinstance(results, Node) else tuple(results)

    return Program.build(types, build)


def composite(name: str, decompose: Callable[..., Any], *, multiple: bool = False, **traits: Any) -> Composite:
    """A composite whose types are those of its decomposition."""

    def infer(*types: ArrayType, **params: Any) -> Any:
        results = op.body(types, params).output_types
        return results if multiple else results[0]

    op = Composite(name, infer, decompose=decompose, multiple=multiple, **traits)
    return op


def decompose(program: Program) -> Program:
    """The program in primitives alone."""

    def visit(node: Node, inputs: list[Node]) -> Sequence[Node]:
        if isinstance(node.op, Composite):
            return decomposition(node).fold(inputs, visit)
        return with_bodies(node, inputs, decompose)

    return program.rewrite(visit)
