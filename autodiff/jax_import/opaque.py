"""JAX equations that are carried through unread. They run and batch, and refuse to be differentiated."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from autodiff.derivatives.rule import register_rule
from autodiff.jax_import.jaxprs import Equation, bind, type_of
from autodiff.numpy.declare import General
from autodiff.tracing.tensor import Tensor
from prims.ir.axes import AxisMap
from prims.ir.graph import Node
from prims.ir.operators import Primitive
from prims.ir.types import ArrayType
from prims.primitives import build

# For each leading batch axis, from the outermost on: which operands have it.
Mapped = tuple[tuple[bool, ...], ...]

# These treat leading axes as a batch by themselves, which is far quicker than a loop.
_TAKE_LEADING_AXES = frozenset(
    {"bitcast_convert_type", "erf_inv", "nextafter", "shift_right_logical", "threefry2x32"}
    | {"acospi", "asinpi", "atan2pi", "atanpi", "cospi", "sinpi", "tanpi", "exp2m1", "log2p1"}
    | {"bessel_i0e", "bessel_i1e", "shift_right_arithmetic"}
    | {f"random_{name}" for name in ("bits", "clone", "fold_in", "seed", "split", "unwrap", "wrap")}
)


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


def apply(equation: Equation, description: str, operands: Sequence[Tensor]) -> list[Tensor]:
    params = tuple((name, _hashable(value)) for name, value in sorted(equation.params.items()))
    types = [tuple(map(type_of, variables)) for variables in (equation.invars, equation.outvars)]
    call = Foreign(equation.primitive, params, repr(equation.ctx), types[0], types[1], description, equation)
    return [Tensor(node) for node in foreign.bind([x._node for x in operands], {"call": call, "mapped": ()})]


def _levels(mapped: Mapped, operand: int) -> list[int]:
    return [level for level, flags in enumerate(mapped) if flags[operand]]


def _batch_shape(operands: Sequence[Any], mapped: Mapped) -> tuple[int, ...]:
    sizes = {level: size for at, x in enumerate(operands) for level, size in zip(_levels(mapped, at), x.shape)}
    return tuple(sizes[level] for level in range(len(mapped)))


def _types(*operands: ArrayType, call: Foreign, mapped: Mapped) -> list[ArrayType]:
    return [ArrayType(_batch_shape(operands, mapped) + type_.shape, type_.dtype) for type_ in call.results]


def _axes(*_: ArrayType, call: Foreign, mapped: Mapped) -> AxisMap:
    operands = tuple((*_levels(mapped, at), *[None] * type_.ndim) for at, type_ in enumerate(call.operands))
    return AxisMap(operands, (*range(len(mapped)), *[None] * min((y.ndim for y in call.results), default=0)))


def _batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, *, call: Foreign, mapped: Mapped) -> Any:
    if _takes_leading_axes(call):
        inputs = [build.with_batch(x, flag, size) for x, flag in zip(inputs, batched)]
        batched = [True] * len(inputs)
    return foreign.bind(inputs, {"call": call, "mapped": (tuple(batched), *mapped)}), [True] * len(call.results)


def _takes_leading_axes(call: Foreign) -> bool:
    return str(call) in _TAKE_LEADING_AXES and len({type_.shape for type_ in call.operands}) == 1


def _lower(*operands: Any, call: Foreign, mapped: Mapped) -> list[Any]:
    if not mapped or _takes_leading_axes(call):
        return bind(call.equation, *operands)

    def on_row(rows: dict[int, Any]) -> list[Any]:
        return _lower(*[rows.get(at, x) for at, x in enumerate(operands)], call=call, mapped=mapped[1:])

    return lax.map(on_row, {at: x for at, x in enumerate(operands) if mapped[0][at]})  # type: ignore[no-any-return]


def _kernel(*operands: Any, call: Foreign, mapped: Mapped) -> list[Any]:
    with jax.core.eval_context():
        return _lower(*map(jnp.asarray, operands), call=call, mapped=mapped)


def _refuse(*_: Any, call: Foreign, mapped: Mapped) -> Any:
    raise NotImplementedError(
        f"from_jax: a derivative reaches JAX's primitive {call.description}, which has no rule here. Write that "
        "step with other operations, give it a jax.custom_jvp, or apply lax.stop_gradient to its operands"
    )


foreign: Primitive = Primitive("jax", _types, _axes, _batch, multiple=True, kernel=_kernel, lower=_lower)
register_rule(foreign, General(_refuse))
