"""Prints and callbacks. Our programs keep only what their outputs need, so the outputs are made to need these.

Each takes a token and gives one. The chain of tokens runs through loops and branches, and ends in the results.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax.numpy as jnp

from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.linearity import WAITING
from autodiff.derivatives.rule import register_rule
from autodiff.jax_import.jaxprs import Equation
from autodiff.jax_import.opaque import Foreign, Level, Mapped, foreign
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node
from prims.ir.interpreter import is_looking
from prims.ir.operators import Primitive
from prims.ir.options import setting
from prims.ir.types import BOOL, ArrayType, is_key
from prims.primitives import build, elementwise
from prims.primitives.constants import literal

# No token, or the latest one.
Tokens = list[Tensor]
_chain: ContextVar[Tokens] = ContextVar("chain")


def _lower(_token: Any, *operands: Any, call: Foreign, mapped: Mapped) -> list[Any]:
    foreign.lower(*operands, call=call, mapped=mapped)
    return [jnp.asarray(True)]


def _kernel(_token: Any, *operands: Any, call: Foreign, mapped: Mapped) -> list[Any]:
    if not is_looking():
        foreign.kernel(*operands, call=call, mapped=mapped)
    return [True]


def _batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, *, call: Foreign, mapped: Mapped) -> Any:
    """It runs for each row, and all rows share the token."""
    token, *operands = inputs
    if batched[0]:
        token = build.convert(build.sum_over(build.convert(token, jnp.dtype("int32")), [0]), BOOL)
    levels = (Level(tuple(batched[1:]), loop=True), *mapped) if any(batched[1:]) else mapped
    return _effect.bind([token, *operands], {"call": call, "mapped": levels}), [False]


_effect: Primitive = Primitive(
    "jax_effect", lambda *_, **__: [ArrayType((), BOOL)], batch=_batch, multiple=True, kernel=_kernel, lower=_lower
)
# XLA keeps an effect by itself, so nothing is left of this.
_after = Primitive("jax_after", lambda x, _: x, pointwise=True, kernel=lambda x, _: x, lower=lambda x, _: x)
register_rule(_after, Linear(lambda node, cotangent: [*node.rebuild([cotangent, node.inputs[1]]), None]))
WAITING.add(_after)


@contextmanager
def chain(start: Sequence[Tensor] = ()) -> Iterator[Tokens]:
    """A chain of its own for the block. The list holds its end."""
    tokens = list(start)
    with setting(_chain, tokens):
        yield tokens


def needed_by(equation: Equation) -> Tokens:
    """The token that an equation's bodies start from, if they have effects."""
    return (list(_chain.get()) or [Tensor(literal(True))]) if equation.effects else []


def resume(results: Sequence[Tensor], count: int) -> list[Tensor]:
    """The results of an equation that gave back `count` tokens first. The chain goes on from those."""
    if count:
        _chain.get()[:] = results[:count]
    return list(results[count:])


def join(token: Tensor) -> None:
    """Add the end of another chain to this one."""
    tokens = _chain.get()
    tokens[:] = [Tensor(elementwise.and_(tokens[0]._node, token._node)) if tokens else token]


def append(call: Foreign, operands: Sequence[Tensor]) -> None:
    nodes = [x._node for x in (*needed_by(call.equation), *operands)]
    resume(list(map(Tensor, _effect.bind(nodes, {"call": call, "mapped": ()}))), 1)


def after(tokens: Tokens, results: Sequence[Tensor]) -> list[Tensor]:
    """The same values, which cannot be had, nor their derivatives, without the effects of the chain."""
    return [
        Tensor(_after(y._node, build.broadcast_to(tokens[0]._node, y.shape))) if tokens and not is_key(y.dtype) else y
        for y in results
    ]


def tied(compute: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    with chain() as tokens:
        results = compute()
    return after(tokens, results)
