"""Looking at the plans of JAX functions, and checking their derivatives."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from autodiff import testing
from autodiff.jax import fallback, importing
from autodiff.jax_import.function import from_jax, partition
from autodiff.jax_import.jaxprs import body_of
from autodiff.planner.report import describe
from autodiff.tracing.errors import user_facing
from autodiff.tracing.recording import Function, transformed


def _as_a_whole(f: Function, args: Any, kwargs: Any) -> str:
    arrays, combine = partition((args, kwargs), (jax.Array, np.ndarray, np.generic, float))

    def on_arrays(*tracers: Any) -> list[Any]:
        given, named = combine(tracers)
        return partition(f(*given, **named), jax.Array)[0]

    with fallback.nesting():
        body = body_of(jax.make_jaxpr(on_arrays)(*arrays))
        return describe(importing.read("explain", body, lambda _: True).program)


def _call_by_call(f: Function, args: Any, kwargs: Any) -> str:
    heard: list[str] = []
    fallback.listeners.append(heard.append)
    try:
        with warnings.catch_warnings(action="ignore", category=fallback.NotPlannedWarning), fallback.again():
            f(*args, **kwargs)
    finally:
        fallback.listeners.remove(heard.append)
    return "\n".join(dict.fromkeys(heard)) or "No derivatives are asked for."


@user_facing
def explain(f: Function) -> Callable[..., str]:
    """`ad.explain` of a JAX function. One that cannot be planned as a whole is run, to see what goes to JAX and why."""

    def tell(*args: Any, **kwargs: Any) -> str:
        text = None
        with suppress(Exception):
            text = _as_a_whole(f, args, kwargs)
        text = text or _call_by_call(f, args, kwargs)
        print(text)
        return text

    return transformed(f, "explain", tell)


@user_facing
def check_grads(f: Function, args: Sequence[Any], order: int = 2, **settings: Any) -> None:
    """`ad.testing.check_grads` of a JAX function, with the same keywords."""
    with fallback.nesting():
        testing.check_grads(from_jax(f), args, order, **settings)
