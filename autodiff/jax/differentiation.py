"""JAX's differentiating transforms, with JAX's signatures. Each traces its function with JAX, and records a request."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import jvp as jax_jvp, vjp as jax_vjp

from autodiff.derivatives import requests
from autodiff.jax import fallback, importing
from autodiff.jax.programs import derivatives_only
from autodiff.jax.recording import Layout, Recording, of_chosen, record, summed_over_shards
from autodiff.jax.request import Nest
from autodiff.tracing.errors import user_facing
from autodiff.tracing.recording import Argnums, Function, require_dtypes
from prims.ir.options import current_options
from prims.ir.program import Program

Planned = Callable[..., Any]


def _understood(theirs: Function, planned: Planned, args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments that `planned` names. Any other of JAX's must have its default."""
    bound = _signature(theirs).bind(*args, **kwargs)
    bound.apply_defaults()
    known = _signature(planned).parameters
    for name, value in bound.arguments.items():
        if name not in known and value != bound.signature.parameters[name].default:
            raise NotImplementedError(f"{name}={value} is not supported")
    return {name: value for name, value in bound.arguments.items() if name in known}


_signature = functools.cache(inspect.signature)


def _applied(theirs: Function, planned: Planned) -> Function:
    """One of JAX's transforms that take a function and its arguments together."""

    @user_facing
    @functools.wraps(theirs, assigned=("__name__", "__qualname__", "__doc__"))
    def transform(*args: Any, **kwargs: Any) -> Any:
        ours = lambda: planned(**_understood(theirs, planned, args, kwargs))
        return fallback.planned_or_by_jax(theirs.__name__, ours, lambda: theirs(*args, **kwargs))

    return transform


def _deferred(theirs: Function, planned: Planned) -> Function:
    """One of JAX's transforms that give a function. `planned` takes that function's arguments first."""

    @user_facing
    @functools.wraps(theirs, assigned=("__name__", "__qualname__", "__doc__"))
    def transform(*settings: Any, **named_settings: Any) -> Function:
        by_jax = theirs(*settings, **named_settings)

        @user_facing
        @functools.wraps(by_jax, updated=())
        def derivative(*args: Any, **kwargs: Any) -> Any:
            ours = lambda: planned(args, kwargs, **_understood(theirs, planned, settings, named_settings))
            return fallback.planned_or_by_jax(theirs.__name__, ours, lambda: by_jax(*args, **kwargs))

        return derivative

    return transform


def _per_argument(derivatives: tuple[Any, ...], argnums: Argnums) -> Any:
    return derivatives if isinstance(argnums, Sequence) else derivatives[0]


def _gradient(
    with_value: bool,
    args: Any,
    kwargs: Any,
    fun: Function,
    argnums: Argnums,
    has_aux: bool,
    holomorphic: bool,
    allow_int: bool,
) -> Any:
    recording = record("grad", *of_chosen("grad", fun, argnums, args, kwargs), has_aux, requests.REVERSE)
    outputs = recording.outputs
    if not jax.tree_util.treedef_is_leaf(outputs.tree) or outputs.floats != [True] or outputs.types[0].shape:
        raise TypeError("the function must return one scalar")
    require_dtypes("grad", requests.REVERSE, recording.arguments.types, outputs.types, holomorphic)
    if not (allow_int or all(recording.arguments.floats)):
        raise TypeError("an argument is no float")
    request = recording.request(requests.gradient, mode=requests.REVERSE)
    value, aux, pulled = recording.evaluate(request, [np.ones((), outputs.types[0].dtype)], value=with_value)
    gradient = _per_argument(recording.arguments.derivatives(summed_over_shards(pulled, recording.arguments)), argnums)
    if with_value:
        return (value, aux) if has_aux else value, gradient
    return (gradient, aux) if has_aux else gradient


def _jvp(fun: Function, primals: Any, tangents: Any, has_aux: bool) -> Any:
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("primals and tangents must be tuples or lists")
    recording = record("jvp", fun, primals, has_aux)
    directions = recording.arguments.matching(tuple(tangents))
    value, aux, pushed = recording.evaluate(recording.request(requests.derivative), directions)
    return (value, recording.outputs.derivatives(pushed), aux)[: 2 + has_aux]


@dataclass(frozen=True)
class _LinearMap:
    """The static part of what `vjp` and `linearize` give. With the operands it makes a pytree, as JAX's is."""

    program: Program
    source: Layout
    target: Layout
    backward: bool

    def __call__(self, operands: Sequence[Any], *given: Any) -> Any:
        try:
            linear = self.source.matching(given[0] if self.backward and len(given) == 1 else given)
        except TypeError:
            linear = None
        if linear is None:
            linear = self.source.matching(self._as_jax_takes(given))
        results = importing.call(self.program, operands, linear)
        return self.target.derivatives(summed_over_shards(results, self.target) if self.backward else results)

    def _as_jax_takes(self, given: tuple[Any, ...]) -> Any:
        """Through JAX's derivative of the identity, which converts what it can, and raises JAX's errors."""
        if self.backward:
            return jax_vjp(lambda y: y, self.source.zeros())[1](*given)[0]
        return jax_jvp(lambda *xs: xs, self.source.zeros(), given)[1]


def _with_linear_map(recording: Recording, linear_map: _LinearMap, has_aux: bool) -> Any:
    if not fallback.is_nested():
        importing.require_plan(Nest(linear_map.program, current_options()))
    value, aux, _ = recording.evaluate(recording.program)
    return (value, jax.tree_util.Partial(linear_map, recording.operands), aux)[: 2 + has_aux]


def _vjp(fun: Function, primals: Any, has_aux: bool) -> Any:
    recording = record("vjp", fun, primals, has_aux, requests.REVERSE)
    backward = derivatives_only(recording.request(requests.gradient, mode=requests.PINNED_REVERSE), recording.of)
    return _with_linear_map(recording, _LinearMap(backward, recording.outputs, recording.arguments, True), has_aux)


def _linearize(fun: Function, primals: Any, has_aux: bool) -> Any:
    recording = record("linearize", fun, primals, has_aux)
    forward = derivatives_only(recording.request(requests.derivative), recording.of)
    return _with_linear_map(recording, _LinearMap(forward, recording.arguments, recording.outputs, False), has_aux)


def _jacobian(
    mode: str, args: Any, kwargs: Any, fun: Function, argnums: Argnums, has_aux: bool, holomorphic: bool
) -> Any:
    recording = record("jacobian", *of_chosen("jacobian", fun, argnums, args, kwargs), has_aux, mode)
    arguments, outputs = recording.arguments, recording.outputs
    if not all(arguments.floats + outputs.floats):
        raise TypeError("an argument or an output is no float")
    require_dtypes("jacobian", mode, arguments.types, outputs.types, holomorphic)
    _, aux, blocks = recording.evaluate(recording.request(requests.jacobian, mode=mode), value=False)
    width = len(arguments.types)
    rows = [blocks[at * width :][:width] for at in range(len(outputs.types))]
    if mode == requests.REVERSE:
        rows = [summed_over_shards(row, arguments) for row in rows]
    matrix = outputs.tree.unflatten([_per_argument(arguments.tree.unflatten(row), argnums) for row in rows])
    return (matrix, aux) if has_aux else matrix


def _hessian(args: Any, kwargs: Any, fun: Function, argnums: Argnums, has_aux: bool, holomorphic: bool) -> Any:
    return _jacobian(
        requests.FORWARD, args, kwargs, jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic
    )


grad = _deferred(jax.grad, functools.partial(_gradient, False))
value_and_grad = _deferred(jax.value_and_grad, functools.partial(_gradient, True))
jacfwd = _deferred(jax.jacfwd, functools.partial(_jacobian, requests.FORWARD))
jacrev = _deferred(jax.jacrev, functools.partial(_jacobian, requests.REVERSE))
jacobian = _deferred(jax.jacobian, functools.partial(_jacobian, requests.REVERSE))
hessian = _deferred(jax.hessian, _hessian)
jvp = _applied(jax.jvp, _jvp)
vjp = _applied(jax.vjp, _vjp)
linearize = _applied(jax.linearize, _linearize)
