"""`jit`: JAX's own, around a function that hands the planner all of itself if it holds a derivative."""

import functools
import types
import weakref
from collections.abc import Sequence
from typing import Any

import jax
from jax import jit as jax_jit
from jax.extend.core import Literal

from autodiff.jax import fallback, importing
from autodiff.jax.request import Nest, request
from autodiff.jax_import.jaxprs import Body, body_of, type_of
from autodiff.tracing.errors import user_facing
from autodiff.tracing.recording import Function
from autodiff.transforms.statics import split_static, static_arguments
from prims.ir.options import current_options
from prims.runtime.workspace import is_eager

_config: Any = jax.config
# As a decorator with options, `jit` gets its function later.
_LATER = object()
# A function that places its values is left as it is, and each derivative in it is planned by itself.
_PLACING = {"sharding_constraint", "shard_map", "reshard", "xla_pmap"}
# With any other option, the step must be the one executable that JAX makes.
_PLAIN_OPTIONS = {"static_argnums", "static_argnames", "donate_argnums", "donate_argnames", "keep_unused", "inline"}


class _Whole:
    """A function as `jax.jit` is given it. JAX's caches know it by identity, so it lives as long as the function."""

    def __init__(self, fun: Function) -> None:
        self._fun = weakref.ref(fun)
        self.__name__ = getattr(fun, "__name__", None) or getattr(getattr(fun, "func", None), "__name__", "<unnamed>")
        self.nests = 0

    @property
    def __wrapped__(self) -> Any:
        return self._fun()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = functools.partial(self.__wrapped__, *args, **kwargs)
        try:
            body, tree = _trace_whole(function)
            results = self._bind(body)
        except Exception:
            results = None
        if results is not None:
            return tree.unflatten(results)
        with fallback.again():
            return function()

    def _bind(self, body: Body) -> list[Any] | None:
        names = {equation.primitive.name for equation in importing.equations(body.jaxpr)}
        if request.name not in names:
            return list(jax.core.eval_jaxpr(body.jaxpr, body.constants))
        if names & _PLACING:
            return None
        program, captured = importing.read("jit", body, lambda _: True)
        nest = Nest(program, current_options(), kept=True)
        importing.require_plan(nest)
        with jax.ensure_compile_time_eval():
            operands = list(map(jax.numpy.asarray, captured))
        if body.jaxpr.effects:
            jax_jit(lambda: importing.report(body, ()))()
        self.nests += 1
        return list(map(importing.typed_like, nest.bind(operands), [var.aval for var in body.jaxpr.outvars]))


def _trace_whole(function: Function) -> tuple[Body, Any]:
    """A function that has closed over its arguments, and the structure of its result."""
    with fallback.nesting():
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)()
    return body_of(jaxpr), jax.tree.structure(shapes)


def _evaluate(body: Body, arguments: Sequence[Any]) -> list[Any]:
    """`eval_jaxpr` enters each equation's context. Our other threads would lack it, and compile their share again."""
    values = dict(zip([*body.jaxpr.constvars, *body.jaxpr.invars], [*body.constants, *arguments], strict=True))
    read = lambda var: var.val if isinstance(var, Literal) else values[var]
    for equation in body.jaxpr.eqns:
        primitive = equation.primitive
        results = primitive.bind(*map(read, equation.invars), **primitive.get_bind_params(equation.params))
        values.update(zip(equation.outvars, results if primitive.multiple_results else [results]))
    return list(map(read, body.jaxpr.outvars))


_wholes: dict[int, _Whole] = {}


def _whole_of(fun: Function) -> _Whole:
    if id(fun) not in _wholes:
        _wholes[id(fun)] = _Whole(fun)
        weakref.finalize(fun, _wholes.pop, id(fun))
    return _wholes[id(fun)]


@jax.tree_util.register_static
class _Slot:
    """What to call for one signature. As the result of a jitted function, it is looked up by JAX's own quick cache."""

    call: Function | None = None


class Jitted:
    """What `jit` gives. It has the methods and attributes of what `jax.jit` gives."""

    def __init__(self, fun: Function, options: dict[str, Any]) -> None:
        self._as_written, self._function, self._options = jax_jit(fun, **options), fun, options
        self._whole = _whole_of(fun)
        self._planned = jax_jit(self._whole, **options)
        self._may_run_by_itself = options.keys() <= _PLAIN_OPTIONS
        # How many nests the function had made when its calls were last seen to gain nothing by themselves.
        self._nests_seen: int | None = None
        self._runs_by_itself = False
        functools.update_wrapper(self, fun, updated=())

    @property
    def _jitted(self) -> Any:
        """Inside one of our transforms, that one plans."""
        return self._as_written if fallback.is_nested() or fallback.all_by_jax() else self._planned

    @functools.cached_property
    def _static(self) -> tuple[Any, Any]:
        return static_arguments(self._function, *map(self._options.get, ("static_argnums", "static_argnames")))

    @functools.cached_property
    def _slot_for(self) -> Any:
        def slot(*_args: Any, **_kwargs: Any) -> _Slot:
            return _Slot()

        slot.__name__ = self._whole.__name__
        return jax_jit(slot, static_argnums=tuple(self._static[0]), static_argnames=tuple(self._static[1]))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        jitted = self._jitted
        worth_a_look = self._may_run_by_itself and (self._runs_by_itself or self._nests_seen != self._whole.nests)
        if not worth_a_look or jitted is not self._planned or not is_eager() or _config.jax_disable_jit:
            return jitted(*args, **kwargs)
        slot = self._slot_for(*args, **kwargs) if self._runs_by_itself else _Slot()
        call = slot.call = slot.call or self._quickest(jitted.trace(*args, **kwargs))
        return call(*args, **kwargs)

    def _quickest(self, traced: Any) -> Any:
        """JAX's executable has no threads or workspace, so the nest, nearly all of the jaxpr, may run alone."""
        body, donated, self._nests_seen = body_of(traced.jaxpr), traced.donate_argnums, self._whole.nests
        nests = [equation.params["nest"] for equation in body.jaxpr.eqns if equation.primitive is request]
        executables = [nest.executable for nest in nests if nest.kept]
        # By itself, a nest does not reuse the caller's donated buffers.
        given_up = sum(type_of(body.jaxpr.invars[at]).nbytes for at in donated)
        if not any(own.has_threads or own.workspace_bytes > given_up for own in executables):
            return self._planned
        self._runs_by_itself = True
        function, static, out_tree = self._function, self._static, traced.out_tree

        def by_itself(*args: Any, **kwargs: Any) -> Any:
            leaves = jax.tree.leaves(split_static(function, *static, args, kwargs)[1:3])
            results = _evaluate(body, leaves)
            for at in donated:
                if isinstance(leaves[at], jax.Array) and not any(leaves[at] is y for y in results):
                    leaves[at].delete()
            return out_tree.unflatten(results)

        return by_itself

    def clear_cache(self) -> None:
        self._planned.clear_cache()  # type: ignore[attr-defined]
        self._slot_for.clear_cache()

    def trace(self, *args: Any, **kwargs: Any) -> Any:
        return self._jitted.trace(*args, **kwargs)

    def lower(self, *args: Any, **kwargs: Any) -> Any:
        return self._jitted.lower(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._planned if hasattr(type(self._planned), name) else self._as_written, name)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return Jitted, (self._function, self._options)


@user_facing
@functools.wraps(jax_jit, assigned=("__doc__",), updated=())
def jit(fun: Any = _LATER, /, **options: Any) -> Any:
    return functools.partial(jit, **options) if fun is _LATER else Jitted(fun, options)
