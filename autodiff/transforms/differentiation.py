"""First derivatives, under JAX's names. Higher ones are these, nested."""

from collections.abc import Sequence
from typing import Any

import jax

from autodiff.derivatives import requests
from autodiff.tracing.errors import user_facing
from autodiff.tracing.operators import deliver, operator
from autodiff.tracing.promotion import as_tensor
from autodiff.tracing.recording import (
    Argnums,
    Function,
    Recording,
    chosen_positions,
    matching,
    record,
    require_dtypes,
    transformed,
)
from autodiff.tracing.tensor import Tensor
from prims.ir.types import is_complex
from prims.primitives import build, elementwise


def _per_argument(recording: Recording, leaves: Sequence[Any], argnums: Argnums) -> Any:
    trees = recording.argument_tree.unflatten(leaves)
    return trees if isinstance(argnums, Sequence) else trees[0]


def _value_and_grad(
    name: str, fun: Function, argnums: Argnums, has_aux: bool, holomorphic: bool, args: Any, kwargs: Any
) -> Any:
    recording = record(name, fun, args, kwargs, chosen_positions(name, argnums, len(args)), has_aux)
    outputs = recording.outputs
    if not jax.tree_util.treedef_is_leaf(recording.output_tree) or len(outputs) != 1 or outputs[0].shape:
        returned = recording.output_tree.unflatten([str(y._node.type) for y in outputs])
        raise TypeError(
            f"{name}: the function must return one scalar, but it returned {returned}. Reduce it with xp.sum or "
            "xp.mean, use ad.jacobian for all its derivatives, or pass has_aux=True if it returns (loss, extras)"
        )
    require_dtypes(name, requests.REVERSE, recording.arguments, outputs, holomorphic)
    value, aux, grads = recording.request(
        requests.gradient, [build.full(outputs[0]._node.type, 1)], mode=requests.REVERSE
    )
    return value, aux, _per_argument(recording, grads, argnums)


@user_facing
def grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """The gradient of a scalar function in the arguments `argnums`. The planner chooses the mode.

    With `has_aux`, `fun` returns `(loss, aux)` and the new function returns `(gradient, aux)`. As in JAX, the gradient
    in x + iy is ∂/∂x - i ∂/∂y, so a descent steps along its conjugate. The result of `fun` must be real, unless
    `holomorphic` promises that it is a holomorphic function of complex arguments.
    """

    def gradient(*args: Any, **kwargs: Any) -> Any:
        _, aux, grads = _value_and_grad("grad", fun, argnums, has_aux, holomorphic, args, kwargs)
        return deliver((grads, aux) if has_aux else grads)

    return transformed(fun, "grad", gradient)


@user_facing
def value_and_grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """Like `grad`, but the new function returns `(value, gradient)`, or `((value, aux), gradient)`."""

    def both(*args: Any, **kwargs: Any) -> Any:
        value, aux, grads = _value_and_grad("value_and_grad", fun, argnums, has_aux, holomorphic, args, kwargs)
        return deliver(((value, aux) if has_aux else value, grads))

    return transformed(fun, "value_and_grad", both)


def _push(name: str, recording: Recording, tangents: Sequence[Any]) -> tuple[Any, Any, Any]:
    directions = matching(name, "tangent", tuple(tangents), recording.arguments, recording.argument_tree)
    value, aux, pushed = recording.request(requests.derivative, directions)
    return value, recording.output_tree.unflatten(pushed), aux


def record_jvp(name: str, fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`jvp` without computing anything: (value, tangent, aux) as tensors."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError(f"{name}: primals and tangents must be tuples with one item per argument: jvp(f, (x,), (v,))")
    return _push(name, record(name, fun, primals, {}, range(len(primals)), has_aux), tangents)


@user_facing
def jvp(fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`(fun(*primals), its derivative along tangents)`, by forward mode. With `has_aux`, aux comes third."""
    return deliver(record_jvp("jvp", fun, primals, tangents, has_aux)[: 2 + has_aux])


def _with_linear_map(recording: Recording, linear_map: Function, has_aux: bool) -> Any:
    value, aux = deliver(recording.primal())
    return (value, user_facing(linear_map), aux)[: 2 + has_aux]


def _still_valid(recording: Recording) -> Recording:
    for operand in recording.operands:
        as_tensor(Tensor(operand))
    return recording


@user_facing
def linearize(fun: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`(fun(*primals), the linear map from tangents to the output's tangent)`. With `has_aux`, aux comes third."""
    recording = record("linearize", fun, primals, {}, range(len(primals)), has_aux)
    return _with_linear_map(
        recording, lambda *tangents: deliver(_push("linearize", _still_valid(recording), tangents)[1]), has_aux
    )


@user_facing
def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`(fun(*primals), pull_back)`, by reverse mode. With `has_aux`, aux comes third.

    `pull_back(cotangent)` returns a tuple with the cotangent of each primal.
    """
    recording = record("vjp", fun, primals, {}, range(len(primals)), has_aux)

    def pull_back(cotangent: Any) -> Any:
        cotangents = matching("vjp", "cotangent", cotangent, recording.outputs, recording.output_tree)
        pulled = _still_valid(recording).request(requests.gradient, cotangents, mode=requests.PINNED_REVERSE)[2]
        return deliver(recording.argument_tree.unflatten(pulled))

    return _with_linear_map(recording, pull_back, has_aux)


def _jacobian(
    name: str, mode: str | None, fun: Function, argnums: Argnums, has_aux: bool, holomorphic: bool
) -> Function:
    """Without a `mode` it is reverse, unless the Jacobian is that of a complex field."""

    def matrix(*args: Any, **kwargs: Any) -> Any:
        recording = record(name, fun, args, kwargs, chosen_positions(name, argnums, len(args)), has_aux)
        is_field = not holomorphic and any(is_complex(y.dtype) for y in recording.outputs)
        written = mode or (requests.FORWARD if is_field else requests.REVERSE)
        require_dtypes(name, written, recording.arguments, recording.outputs, holomorphic)
        _, aux, blocks = recording.request(requests.jacobian, [], mode=written)
        width = len(recording.arguments)
        rows = [_per_argument(recording, blocks[at * width :][:width], argnums) for at in range(len(recording.outputs))]
        result = recording.output_tree.unflatten(rows)
        return deliver((result, aux) if has_aux else result)

    return transformed(fun, name, matrix)


@user_facing
def jacfwd(fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """`jacobian`, column by column unless the planner finds a cheaper way. The outputs may be complex."""
    return _jacobian("jacfwd", requests.FORWARD, fun, argnums, has_aux, holomorphic)


@user_facing
def jacrev(fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """`jacobian`, row by row unless the planner finds a cheaper way. The arguments may be complex."""
    return _jacobian("jacrev", requests.REVERSE, fun, argnums, has_aux, holomorphic)


@user_facing
def jacobian(fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """All first derivatives. Each block has the axes of an output, then those of an input."""
    return _jacobian("jacobian", requests.REVERSE, fun, argnums, has_aux, holomorphic)


@user_facing
def hessian(fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """All second derivatives. Inside a transform, reading just a fixed entry, the diagonal or the trace costs less."""
    inner = _jacobian("hessian", None, fun, argnums, has_aux, holomorphic)
    return _jacobian("hessian", requests.FORWARD, inner, argnums, has_aux, holomorphic)


@operator
def stop_gradient(x: Any) -> Any:
    """The same values, as constants to every derivative of every order. Takes a pytree."""

    def stop(leaf: Any) -> Tensor:
        tensor = as_tensor(leaf)
        return Tensor(elementwise.stop_gradient(tensor._node), tensor._weak)

    return jax.tree.map(stop, x)
