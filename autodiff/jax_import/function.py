"""`from_jax`: trace a function with JAX, and replay its jaxpr on tensors."""

from typing import Any

import jax
import numpy as np

from autodiff.jax_import.jaxprs import trace
from autodiff.jax_import.translation import importing, replay
from autodiff.tracing.errors import EscapedTensorError
from autodiff.tracing.operators import deliver
from autodiff.tracing.promotion import as_tensor
from autodiff.tracing.recording import Function, transformed
from autodiff.tracing.tensor import Tensor

_ARRAYS = (Tensor, jax.Array, np.ndarray, np.generic)
_CLOSURE = (
    "from_jax: the function closes over a tensor, which JAX cannot compute on. Pass it as an argument: "
    "from_jax(model.apply)(params, x), not from_jax(lambda x: model.apply(params, x))(x)"
)


def partition(tree: Any, kinds: Any = _ARRAYS) -> tuple[list[Any], Function]:
    """The arrays of a pytree, and the function that puts others in their places."""
    leaves, structure = jax.tree.flatten(tree)
    count = len(leaves)
    static = {at: leaf for at, leaf in enumerate(leaves) if not isinstance(leaf, kinds)}

    def combine(arrays: Any) -> Any:
        rest = iter(arrays)
        return jax.tree.unflatten(structure, [static[at] if at in static else next(rest) for at in range(count)])

    return [leaf for at, leaf in enumerate(leaves) if at not in static], combine


def from_jax(fun: Function) -> Function:
    """A JAX function as one of ours, which every transform can differentiate at every order.

    Arguments and results are pytrees. Arrays and PRNG keys are traced; other leaves (functions, strings, Python
    numbers) are static. `fun` may close over arrays, but tensors must be arguments. Custom rules are honoured.
    A primitive that we lack lends JAX's own rule. Prints and callbacks run when a value or a derivative is computed.
    """

    def imported(*args: Any, **kwargs: Any) -> Any:
        arrays, combine_arguments = partition((args, kwargs))
        combine_results: Function

        def on_arrays(*tracers: Any) -> list[Any]:
            nonlocal combine_results
            given, named = combine_arguments(tracers)
            results, combine_results = partition(fun(*given, **named))
            if any(isinstance(result, Tensor) for result in results):
                raise TypeError(_CLOSURE)
            return results

        arguments = [as_tensor(array) for array in arrays]
        try:
            body = trace(on_arrays, arguments)
        except (EscapedTensorError, TypeError) as error:
            # JAX names the class of an operand that it cannot take.
            if isinstance(error, EscapedTensorError) or "Tensor" in str(error):
                raise TypeError(_CLOSURE) from error
            raise
        if body.jaxpr.effects and not body.jaxpr.outvars:
            raise NotImplementedError(
                "from_jax: a side effect runs when the function's result is computed, and it has none. Return an array"
            )
        weak = [getattr(var.aval, "weak_type", False) for var in body.jaxpr.outvars]
        with importing(arguments):
            results = [Tensor(result._node, flag) for result, flag in zip(replay(body, arguments), weak)]
        return combine_results(deliver(results))

    return transformed(fun, "from_jax", imported)
