"""JAX equations that are carried through unread. They run and batch as in JAX, and have no derivative of their own."""

import numbers
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from autodiff.derivatives.rule import register_rule
from autodiff.jax_import.jaxprs import Equation, bind, trace, type_of
from autodiff.numpy.declare import General
from autodiff.tracing.tensor import Tensor
from prims.ir.axes import AxisMap
from prims.ir.graph import Node, placeholder
from prims.ir.interpreter import require_a_real_need
from prims.ir.operators import Primitive
from prims.ir.types import ArrayType


class Level(NamedTuple):
    """A leading batch axis, and which operands have it.

    JAX's batching rule is used unless the level is a `loop`. If that rule makes one result of all rows, as a test of
    whether any row has failed does, the results are `shared` and lack the axis.
    """

    operands: tuple[bool, ...]
    loop: bool = False
    shared: bool = False


# From the outermost axis on.
Mapped = tuple[Level, ...]


@dataclass(frozen=True)
class Foreign:
    """An equation of JAX's. Equal ones share compiled code."""

    primitive: Any
    params: tuple[tuple[str, Any], ...]
    context: str
    operands: tuple[ArrayType, ...]
    results: tuple[ArrayType, ...]
    description: str
    equation: Equation = field(compare=False)

    def __str__(self) -> str:
        return str(self.primitive.name)


def _hashable(value: Any) -> Any:
    try:
        hash(value)
    except TypeError:
        # The equation keeps the value alive, so its identity is not reused.
        return id(value)
    # Python holds 0.0 equal to -0.0, and 1 to 1.0.
    return repr(value) if isinstance(value, numbers.Number) else value


def foreign_call(equation: Equation, description: str) -> Foreign:
    params = tuple((name, _hashable(value)) for name, value in sorted(equation.params.items()))
    types = [tuple(map(type_of, variables)) for variables in (equation.invars, equation.outvars)]
    return Foreign(equation.primitive, params, repr(equation.ctx), types[0], types[1], description, equation)


def apply(call: Foreign, operands: Sequence[Tensor]) -> list[Tensor]:
    return [Tensor(node) for node in foreign.bind([x._node for x in operands], {"call": call, "mapped": ()})]


def _levels(mapped: Mapped, operand: int) -> list[int]:
    return [number for number, level in enumerate(mapped) if level.operands[operand]]


def _kept(mapped: Mapped) -> list[int]:
    return [number for number, level in enumerate(mapped) if not level.shared]


def _types(*operands: ArrayType, call: Foreign, mapped: Mapped) -> list[ArrayType]:
    sizes = {level: size for at, x in enumerate(operands) for level, size in zip(_levels(mapped, at), x.shape)}
    return [ArrayType((*map(sizes.__getitem__, _kept(mapped)), *y.shape), y.dtype) for y in call.results]


def _axes(*_: ArrayType, call: Foreign, mapped: Mapped) -> AxisMap:
    kept = _kept(mapped)
    operands = tuple(
        (*[level if level in kept else None for level in _levels(mapped, at)], *[None] * type_.ndim)
        for at, type_ in enumerate(call.operands)
    )
    return AxisMap(operands, (*kept, *[None] * min((y.ndim for y in call.results), default=0)))


def _batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, *, call: Foreign, mapped: Mapped) -> Any:
    level = _new_level(call, mapped, tuple(x.type for x in inputs), tuple(batched))
    return foreign.bind(inputs, {"call": call, "mapped": (level, *mapped)}), [not level.shared] * len(call.results)


@lru_cache(maxsize=1024)
def _new_level(call: Foreign, mapped: Mapped, types: tuple[ArrayType, ...], batched: tuple[bool, ...]) -> Level:
    """The first way that JAX can trace. It would unroll the rows of a print, so those always loop."""
    for level in [] if call.equation.effects else [Level(batched, shared=True), Level(batched)]:
        with suppress(Exception):
            trace(partial(_lower, call=call, mapped=(level, *mapped)), [Tensor(placeholder(x)) for x in types])
            return level
    return Level(batched, loop=True)


def _lower(*operands: Any, call: Foreign, mapped: Mapped) -> list[Any]:
    if not mapped:
        return bind(call.equation, *operands)
    level, rows = mapped[0], {at: x for at, x in enumerate(operands) if mapped[0].operands[at]}

    def on_row(row: dict[int, Any]) -> list[Any]:
        return _lower(*[row.get(at, x) for at, x in enumerate(operands)], call=call, mapped=mapped[1:])

    if level.loop:
        return list(lax.map(on_row, rows))
    return jax.vmap(on_row, out_axes=None if level.shared else 0)(rows)


def _kernel(*operands: Any, call: Foreign, mapped: Mapped) -> list[Any]:
    if str(call) == "pure_callback":
        require_a_real_need()
    with jax.core.eval_context():
        return _lower(*map(jnp.asarray, operands), call=call, mapped=mapped)


def _refuse(*_: Any, call: Foreign, mapped: Mapped) -> Any:
    raise NotImplementedError(
        f"from_jax: a derivative reaches JAX's primitive {call.description}, which has no rule here. Write that "
        "step with other operations, give it a jax.custom_jvp, or apply lax.stop_gradient to its operands"
    )


foreign: Primitive = Primitive("jax", _types, _axes, _batch, multiple=True, kernel=_kernel, lower=_lower)
register_rule(foreign, General(_refuse))
