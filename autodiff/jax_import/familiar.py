"""Functions of JAX's that have a more accurate or cheaper counterpart here.

A name only suggests a candidate. It is confirmed by tracing JAX's own function and comparing source, body and rules.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, lru_cache, partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special

from autodiff import numpy as xp
from autodiff.jax_import import jaxprs
from autodiff.jax_import.jaxprs import Equation, type_of
from autodiff.jax_import.translation import holds
from autodiff.numpy.exponential import times_log, times_log1p
from autodiff.numpy.logic import by_cases
from autodiff.tracing.operators import on_nodes
from autodiff.tracing.promotion import apply_pointwise
from autodiff.tracing.tensor import Tensor
from autodiff.transforms.mapping import vmap
from prims.ir.graph import placeholder
from prims.ir.operators import composite
from prims.ir.types import ArrayType, Shape, has_tangent, is_float, without

Function = Callable[..., Any]
InAxes = tuple[int | None, ...]
# The `in_axes` and `out_axes` of the maps around a call, from the outermost on.
Nest = tuple[tuple[InAxes, int], ...]

_ACTIVATIONS = (
    *("relu", "relu6", "leaky_relu", "elu", "selu", "hard_tanh", "hard_sigmoid", "hard_silu"),
    *("softplus", "log_sigmoid", "silu", "mish"),
)


def _hypot_with_slopes(x: Tensor, y: Tensor) -> Any:
    """At the origin it keeps the slopes of JAX's."""
    origin = (x == 0) & (y == 0)
    return by_cases(origin, xp.maximum(abs(x), abs(y)), xp.hypot(by_cases(origin, 1, x), y))


# One equation, so that an even function of it is seen to be smooth.
_hypot = composite("hypot", on_nodes(_hypot_with_slopes), pointwise=True)

# The name in a jaxpr: JAX's function, and ours.
_COUNTERPARTS: dict[str, tuple[Function, Function]] = {
    **{name: (getattr(jax.nn, name), getattr(xp, name)) for name in _ACTIVATIONS},
    **{name: (getattr(jnp, name), getattr(xp, name)) for name in ("logaddexp", "logaddexp2", "sinc", "i0")},
    **{name: (getattr(special, name), getattr(xp, name)) for name in ("ndtr", "log_ndtr", "expi")},
    **{f"_{name}": (getattr(special, name), getattr(xp, name)) for name in ("erfcx", "ndtri", "betaln", "i1")},
    **{name: (getattr(jnp.linalg, name), getattr(xp.linalg, name)) for name in ("solve", "inv", "det", "slogdet")},
    "i0_impl": (special.i0, xp.i0),
    "gamma_real": (special.gamma, xp.gamma),
    "xlogy": (special.xlogy, partial(apply_pointwise, times_log)),
    "xlog1py": (special.xlog1py, partial(apply_pointwise, times_log1p)),
    "hypot": (jnp.hypot, partial(apply_pointwise, _hypot) if jaxprs.HYPOT_SORTS_OPERANDS else xp.hypot),
    "_softmax": (jax.nn.softmax, xp.softmax),
    "_logsumexp_impl": (jax.nn.logsumexp, xp.logsumexp),
}
_TAKE_COMPLEX = ("sinc", "solve", "inv", "det", "slogdet")


def _options(name: str, rank: int) -> list[dict[str, Any]]:
    if name == "_softmax":
        return [{"axis": axis} for axis in range(-rank, 0)]
    if name == "_logsumexp_impl":
        return [{"axis": axis, "keepdims": keep} for axis in (*range(-rank, 0), None) for keep in (False, True)]
    return [{}]


def _description(equation: Equation) -> Iterator[str]:
    """The source and text of a call's body, and then that of each rule in it. A rule is traced only if it is read."""
    if (body := jaxprs.callee(equation)) is not None:
        yield f"{equation.primitive.name} {body.jaxpr.debug_info.func_src_info} {body.jaxpr} {list(body.constants)}"
        if equation.primitive.name == "custom_jvp_call":
            rule, zeros = jaxprs.forward_rule(equation, [True] * (len(equation.invars) - equation.params["num_consts"]))
            yield f"{rule.jaxpr} {list(rule.constants)} {zeros}"
        for inner in body.jaxpr.eqns:
            yield from _description(inner)


def _nests(shapes: Sequence[Shape]) -> Iterator[Nest]:
    """The usual ways in which `jax.vmap` could have led to operands of these shapes, the likeliest first."""

    def maps(shapes: Sequence[Shape], axis: int) -> Iterator[tuple[InAxes, list[Shape]]]:
        for in_axes in product((axis, None), repeat=len(shapes)):
            sizes = {shape[axis : axis + 1] for shape, at in zip(shapes, in_axes) if at is not None}
            if len(sizes) == 1 and () not in sizes:
                yield in_axes, [shape if at is None else without(shape, (at,)) for shape, at in zip(shapes, in_axes)]

    yield ()
    yield from (((in_axes, 0),) for in_axes, _ in maps(shapes, 0))
    yield from (((outer, 0), (inner, 0)) for outer, rows in maps(shapes, 0) for inner, _ in maps(rows, 0))
    for axis in range(1, max(map(len, shapes))):
        yield from (((in_axes, out),) for in_axes, _ in maps(shapes, axis) for out in (0, axis))


class _Candidate:
    """A call of JAX's own function, whose first operands are its `tables` of coefficients, and ours for it."""

    def __init__(self, equation: Equation, tables: Sequence[Any], ours: Function) -> None:
        self.tables = tables
        self.ours, self._equation, self.body = ours, equation, next(_description(equation))

    @cached_property
    def rest(self) -> list[str]:
        return list(_description(self._equation))[1:]


@lru_cache(maxsize=256)
def _candidates(name: str, operands: tuple[tuple[ArrayType, bool], ...], nest: Nest, _x64: bool) -> list[_Candidate]:
    like = [Tensor(placeholder(type_), weak) for type_, weak in operands]
    # Ours take leading axes as they come, if every operand has them.
    leading = all(set(in_axes) == {0} for in_axes, _ in nest) and len({x.ndim for x in like}) == 1
    found = []
    theirs: Function
    ours: Function
    for options in _options(name, like[0].ndim - len(nest)):
        theirs, ours = (partial(function, **options) for function in _COUNTERPARTS[name])
        for in_axes, out_axis in reversed(nest):
            theirs = jax.vmap(theirs, in_axes, out_axis)
            ours = ours if leading and options.get("axis", 0) is not None else vmap(ours, in_axes, out_axis)
        try:
            jaxpr, tables = jaxprs.trace(theirs, like)
        except (TypeError, ValueError):
            # JAX's function does not take these operands.
            continue
        if len(jaxpr.eqns) == 1 and list(jaxpr.eqns[0].invars) == [*jaxpr.constvars, *jaxpr.invars]:
            found.append(_Candidate(jaxpr.eqns[0], tables, ours))
    return found


def _with_weak_types(function: Function, weak: Sequence[bool], *operands: Tensor) -> Any:
    return function(*[Tensor(x._node, flag) for x, flag in zip(operands[-len(weak) :], weak)])


def counterpart(equation: Equation, operands: Sequence[Tensor]) -> Function | None:
    """Our function for the one that an equation calls, if that is known to be JAX's own."""
    if (body := jaxprs.callee(equation)) is None or jaxprs.is_users_function(body):
        return None
    name = equation.params.get("name", body.jaxpr.debug_info.func_name)
    count = equation.params.get("num_consts", 0)
    tables, operands = operands[:count], operands[count:]
    # A call that JAX has differentiated keeps its name, but has more operands or results.
    if name not in _COUNTERPARTS or len(operands) not in (1, 2) or len(equation.outvars) != 1 + (name == "slogdet"):
        return None
    accepts = has_tangent if name in _TAKE_COMPLEX else is_float
    if not all(accepts(x.dtype) and x.size for x in operands):
        return None
    types = tuple((type_of(var), var.aval.weak_type) for var in equation.invars[count:])
    text, rest = next(lines := _description(equation)), cache(lambda: list(lines))
    for nest in _nests([x.shape for x in operands]):
        for candidate in _candidates(name, types, nest, jax.enable_x64.value):
            if candidate.body == text and candidate.rest == rest() and all(map(holds, tables, candidate.tables)):
                return partial(_with_weak_types, candidate.ours, [weak for _, weak in types])
    return None
