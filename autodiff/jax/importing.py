"""From a JAX function to a traced program, and from a program back to JAX's values."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Var, jaxprs_in_params, primitives

from autodiff.jax import eager, fallback
from autodiff.jax.programs import without_detours
from autodiff.jax.request import Nest
from autodiff.jax_import.jaxprs import Body, Equation, body_of, own_caches, type_of
from autodiff.jax_import.translation import importing, replay
from autodiff.runtime import scalars
from autodiff.runtime.caching import BoundedCache, settings
from autodiff.runtime.executable import footprint
from autodiff.runtime.export import sharded_like
from autodiff.runtime.leaves import cut, find_leaves, is_basis, leaf_of, literals_among, value_of
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import state, tracing
from prims.ir.graph import Node, interning
from prims.ir.options import current_options
from prims.ir.program import Program
from prims.primitives.constants import literal
from prims.runtime.workspace import is_eager


class Closure(NamedTuple):
    """A program, and the JAX values that are its last inputs."""

    program: Program
    captured: list[Any]


def equations(jaxpr: Any) -> Iterator[Equation]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def trace(function: Callable[..., Sequence[Any]], arguments: Sequence[Any]) -> Body:
    """What the function closes over, traced values included, is among the body's constants."""
    if eager.computes_at_once():
        function = eager.staging_tracers_only()(function)
    with fallback.nesting(), own_caches():
        return body_of(jax.make_jaxpr(function)(*arguments))


def read(name: str, body: Body, literals: Callable[[Node], bool] = is_basis) -> Closure:
    """The body in our operators, without its prints and checks. The arrays that are `literals` become part of it."""
    jaxpr = body.jaxpr
    results = [var for equation in equations(jaxpr) for var in equation.outvars]
    for var in (*jaxpr.constvars, *jaxpr.invars, *results):
        if any(map(jax.export.is_symbolic_dim, getattr(var.aval, "shape", ()))):
            raise NotImplementedError(f"a plan needs known shapes, and the function works on {var.aval}")
    if jaxpr.effects:
        pure = jaxpr.replace(eqns=[equation for equation in jaxpr.eqns if not _only_reports(equation)])
        body = body._replace(jaxpr=pure)
    with fallback.nesting(), state.replaced(traces={}), tracing(name) as open_:
        inputs = [Tensor(open_.input(type_of(var))) for var in jaxpr.invars]
        with importing(inputs):
            program, captured = close([x._node for x in inputs], [y._node for y in replay(body, inputs)], literals)
    return Closure(without_detours(program), captured)


def close(inputs: Sequence[Node], outputs: Sequence[Node], literals: Callable[[Node], bool] = is_basis) -> Closure:
    leaves = find_leaves(outputs, inputs)
    program, passed = cut(inputs, leaves, outputs, literals_among(leaves, literals, outputs))
    return Closure(program, [value_of(leaves[at]) for at in passed])


def _only_reports(equation: Equation) -> bool:
    return equation.primitive.name in ("debug_print", "debug_callback", "check")


def report(body: Body, arguments: Sequence[Any]) -> None:
    """Have JAX run the prints and checks that `read` left out, and as much of the body as they need."""
    needed, kept = set[Var](), []
    for equation in reversed(body.jaxpr.eqns if body.jaxpr.effects else ()):
        if _only_reports(equation) or not needed.isdisjoint(equation.outvars):
            needed.update(var for var in equation.invars if isinstance(var, Var))
            kept.append(equation)
    if kept:
        jax.core.eval_jaxpr(body.jaxpr.replace(eqns=kept[::-1], outvars=[]), body.constants, *arguments)


def as_operand(value: Any) -> Any:
    """A number or a NumPy array as JAX would take it. It stays on the host, where the planner can see it."""
    return value if isinstance(value, jax.Array) else np.array(value, jax.typeof(value).dtype)


def call(program: Program, operands: Sequence[Any], constants: Sequence[Any] = ()) -> list[Any]:
    """The program's results, as JAX's values. Of its last operands, the `constants`, numbers become literals."""
    leaves = [leaf_of(as_operand(x)) for x in (*operands, *constants)]
    for at, leaf in list(enumerate(leaves))[len(operands) :]:
        if isinstance(leaf.known, np.ndarray) and not leaf.shape:
            leaves[at] = literal(leaf.known)
    with interning(False):
        closure = close((), program.inline(*leaves))
    nest = Nest(closure.program, current_options())
    if is_eager():
        with _planning():
            return nest.bind(closure.captured)
    if not fallback.is_nested():
        require_plan(nest)
    return nest.bind(closure.captured)


@contextmanager
def _planning() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise fallback.PlanningError from error


_plannable: BoundedCache[bool] = BoundedCache(2**24)


def require_plan(nest: Nest) -> None:
    """Plan now, while the function can still go to JAX. When JAX lowers the nest it would be too late."""
    key = scalars.outline(nest.program, []), settings()
    if _plannable.get(key) is None:
        with _planning():
            _ = nest.executable
        _plannable.put(key, True, footprint(nest.program, compiled=False))


def typed_like(x: Any, like: Any) -> Any:
    """A result with the sharding and the weakness of the type that JAX gives it."""
    if like.dtype == jax.dtypes.float0:
        return np.zeros(like.shape, like.dtype)
    if like.weak_type:
        x = primitives.convert_element_type_p.bind(x, new_dtype=like.dtype, weak_type=True, sharding=None)
    return sharded_like(x, like)
