"""`jit`: trace once per signature, compile once, and call with little overhead."""

import functools
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from types import MethodType
from typing import Any

import jax
import numpy as np
from jax import jit as jax_jit

from autodiff.runtime.caching import settings
from autodiff.runtime.executable import Executable
from autodiff.runtime.leaves import find_leaves, freeze, holds_infinity, inside_jax
from autodiff.tracing import history
from autodiff.tracing.bodies import Body
from autodiff.tracing.edges import HiddenPathError
from autodiff.tracing.errors import user_facing
from autodiff.tracing.operators import deliver
from autodiff.tracing.recording import Argnums, Function, TreeDef, flatten, transformed
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import VARIABLE, count_operations, state, tracing
from autodiff.transforms.statics import split_static, static_arguments
from prims.ir.program import Program

CACHED_SIGNATURES = 128


@dataclass
class TracedCall:
    """A traced function, with what `jit` keeps beside it."""

    body: Body
    # How many operators a call stands for.
    operations: int = 0
    # Whether what `gradients` finds, in the function or after it, can depend on how tensors are related outside.
    context_matters: bool = False
    # The arguments that were seen to hold an infinity.
    infinite: Collection[int] = ()

    def apply(self, arguments: Sequence[Tensor]) -> Any:
        count_operations(self.operations)
        return self.body.unflatten(self.body.program.inline(*[x._node for x in arguments], *self.body.captured))

    def freeze(self) -> tuple[Program, list[Any]]:
        return freeze(self.body.program, self.body.captured, self.infinite)

    @functools.cached_property
    def level(self) -> int:
        return max((node.level for node in self.body.captured), default=0)

    @functools.cached_property
    def reusable(self) -> bool:
        """What belongs to an open trace, ours or JAX's, is gone by the next call."""
        return self.level <= VARIABLE and not inside_jax(find_leaves(self.body.captured))

    @functools.cached_property
    def compiled(self) -> tuple[Executable, list[Any]]:
        program, constants = self.freeze()
        with jax.ensure_compile_time_eval():
            return Executable(program), [jax.numpy.asarray(value) for value in constants]


def trace_call(transform: str, function: Function, arguments: Sequence[Tensor], structure: TreeDef) -> TracedCall:
    """Trace `function(*args, **kwargs)`, where `structure` is that of `(args, kwargs)`."""
    # The operators count where the call is applied.
    with tracing(transform) as trace, state.replaced(operations=state.operations):
        inputs, before = [Tensor(trace.input(x._node.type), x._weak) for x in arguments], state.operations
        trace.connect([x._node for x in inputs], [x._node for x in arguments], aliases=True)
        args, kwargs = structure.unflatten(inputs)
        outputs, output_tree = flatten(transform, "the output", function(*args, **kwargs))
        body, captured = trace.close([x._node for x in inputs], [y._node for y in outputs])
        operations = state.operations - before
    context_matters = bool(trace.questions) or any(y._node in history.ever_swallowed for y in outputs)
    infinite = {at for at, x in enumerate(arguments) if holds_infinity(x._node)}
    return TracedCall(
        Body(body, captured, output_tree, [y._weak for y in outputs]), operations, context_matters, infinite
    )


def _call_in_place(function: Function, arguments: Sequence[Tensor], structure: TreeDef) -> Any:
    """Call `function` on the tensors themselves, so that `gradients` meets no edge."""
    with tracing("jit"):
        args, kwargs = structure.unflatten(arguments)
        outputs, output_tree = flatten("jit", "the output", function(*args, **kwargs))
    return deliver(output_tree.unflatten(outputs))


def flatten_call(transform: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Tensor], TreeDef]:
    try:
        leaves = flatten(transform, "args", args)[0] + flatten(transform, "kwargs", kwargs)[0]
    except TypeError as error:
        error.args = (f"{error}. Close over what is no array, or name it in jit's static_argnums",)
        raise
    return leaves, jax.tree.structure((tuple(args), kwargs))


def _signature(x: Tensor) -> Hashable:
    """A JAX array would have to be waited for, so it is searched for infinities only when the function is traced."""
    return x._node.type, x._weak, isinstance(x._node.known, np.ndarray) and holds_infinity(x._node)


@user_facing
def jit(fun: Function, *, static_argnums: Argnums = (), static_argnames: str | Sequence[str] = ()) -> Function:
    """Trace `fun` once per signature and compile it as a whole. Static arguments are part of the signature.

    As in JAX, `jit(fun).lower(*args)` gives the lowered function, as one executable without CPU threads.
    """
    positions, names = static_arguments(fun, static_argnums, static_argnames)
    slot_for: Function = functools.lru_cache(maxsize=CACHED_SIGNATURES)(lambda _key: [None])

    def compiled(*args: Any, **kwargs: Any) -> Any:
        function, static = fun, ()
        if positions or names:
            function, args, kwargs, static = split_static(fun, positions, names, args, kwargs)
        leaves, structure = _flatten((args, kwargs))
        context = (structure, static, settings())
        shortcut = None
        if not state.traces and _device_arrays.issuperset(map(type, leaves)):
            shortcut = slot_for((context, *map(_aval, leaves)))
            if shortcut[0] is not None:
                run, constants, output_tree = shortcut[0]
                return output_tree.unflatten(run(*leaves, *constants))
        arguments, _ = flatten_call("jit", args, kwargs)
        slot = slot_for((context, tuple(map(_signature, arguments))))
        try:
            call = slot[0] or trace_call("jit", function, arguments, structure)
        except HiddenPathError:
            call = None
        if call is None:
            return _call_in_place(function, arguments, structure)
        slot[0] = call if call.reusable else None
        if (
            state.traces
            or state.in_operator
            or call.level
            or not call.reusable
            or any(x._node.known is None or x._node.level for x in arguments)
        ):
            if call.context_matters:
                return _call_in_place(function, arguments, structure)
            return deliver(call.apply(arguments))
        executable, constants = call.compiled
        values = [x._node.known for x in arguments]
        _device_arrays.update(
            type(x) for x in leaves if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)
        )
        if shortcut is not None and all(value is leaf for value, leaf in zip(values, leaves)):
            shortcut[0] = executable.on_arrays, constants, call.body.output_tree
        return call.body.output_tree.unflatten(executable(*values, *constants))

    return _Jitted(transformed(fun, "jit", compiled), tuple(positions), names)


class _Jitted:
    """A function with one method. As an attribute, `lower` would be copied onto whatever wraps the function."""

    __slots__ = ("__call__", "__dict__", "__weakref__", "_static")
    __call__: Function

    def __init__(self, function: Function, positions: Sequence[int], names: Collection[str]) -> None:
        self.__call__, self._static = function, {"static_argnums": positions, "static_argnames": names}
        functools.update_wrapper(self, function, updated=())

    def lower(self, *args: Any, **kwargs: Any) -> Any:
        return jax_jit(self, **self._static).lower(*args, **kwargs)  # type: ignore[call-overload]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        """By name, as a function is."""
        return str(vars(self).get("__qualname__"))


_aval = attrgetter("aval")
_flatten = jax.tree_util.default_registry.flatten
# JAX does not export the class of its concrete arrays, and an exact type is far quicker to test than `jax.Array`.
_device_arrays: set[type] = set()
