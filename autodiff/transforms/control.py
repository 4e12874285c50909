"""Branches, loops and `checkpoint`, with the signatures that JAX gives them. Each body is traced, never unrolled."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autodiff.derivatives import checkpointing
from autodiff.tracing.bodies import Body, all_captured, describe, trace_body, tracing_body
from autodiff.tracing.errors import user_facing
from autodiff.tracing.operators import deliver
from autodiff.tracing.promotion import apply_pointwise, as_tensor, promote
from autodiff.tracing.reading import known_value
from autodiff.tracing.recording import (
    Argnums,
    Function,
    TreeDef,
    as_argument,
    chosen_positions,
    flatten,
    leaf_path,
    transformed,
)
from autodiff.tracing.tensor import ArrayLike, Tensor
from prims.ir.graph import Node
from prims.ir.program import Program
from prims.ir.types import BOOL, INT32, ArrayType, is_integer
from prims.primitives import build, control, elementwise


def _require_functions(name: str, *functions: Any) -> None:
    for function in functions:
        if not callable(function):
            raise TypeError(f"{name}: expected a function, got {type(function).__name__}; wrap a value in a lambda")


def _scalar(name: str, what: str, value: ArrayLike) -> Tensor:
    tensor = as_argument(value)
    if tensor.shape:
        raise TypeError(
            f"{name}: {what} must be a scalar, but it is {tensor._node.type}. To choose entry by entry, use xp.where "
            "or ad.vmap"
        )
    return tensor


def _converted(program: Program, types: Sequence[ArrayType]) -> Program:
    return Program(program.inputs, [build.convert(y, type_.dtype) for y, type_ in zip(program.outputs, types)])


def _agreed_type(values: Sequence[Tensor]) -> ArrayType | None:
    """The type that all the values can take, if only weak ones have to change."""
    first = values[0]._node.type
    if all(x._node.type == first for x in values):
        return first
    if not all(x.shape == first.shape and isinstance(x.dtype, np.dtype) for x in values):
        return None
    dtype = promote(*values)[0][0].dtype
    return ArrayType(first.shape, dtype) if all(x._weak or x.dtype == dtype for x in values) else None


def _outputs(body: Body) -> list[Tensor]:
    return list(map(Tensor, body.program.outputs, body.weak))


def _branch(name: str, index: Node, functions: Sequence[Function], operands: Any) -> Any:
    _require_functions(name, *functions)
    leaves, structure = flatten(name, "operands", operands)
    bodies = [trace_body(name, function, leaves, structure) for function in functions]
    agreed = [_agreed_type(column) for column in zip(*map(_outputs, bodies))]
    types = [type_ for type_ in agreed if type_ is not None]
    if len(types) < len(agreed) or any(body.output_tree != bodies[0].output_tree for body in bodies):
        returned = [body.describe() for body in (bodies[::-1] if name == "cond" else bodies)]
        raise TypeError(
            f"{name}: the branches return {' and '.join(returned)}; they must agree in structure, shapes and dtypes"
        )
    captured = all_captured(bodies)
    branches = tuple(_converted(body.taking(captured), types) for body in bodies)
    results = control.cond.bind([index, *[x._node for x in leaves], *captured], {"branches": branches})
    weak = [all(column) for column in zip(*[body.weak for body in bodies])]
    return deliver(bodies[0]._replace(weak=weak).unflatten(results))


@user_facing
def cond(pred: ArrayLike, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands)` if the scalar `pred` is not zero, and otherwise `false_fun(*operands)`.

    Under `vmap` with a `pred` that varies by row, both run. Either way, a NaN in the branch that is not taken reaches
    no result and no derivative.
    """
    index = build.convert(build.convert(_scalar("cond", "pred", pred)._node, BOOL), INT32)
    return _branch("cond", index, (false_fun, true_fun), operands)


@user_facing
def switch(index: ArrayLike, branches: Sequence[Function], *operands: Any) -> Any:
    """`branches[index](*operands)`, with the integer scalar `index` clamped to the branches there are."""
    node, branches = _scalar("switch", "the index", index)._node, tuple(branches)
    if not is_integer(node.dtype):
        raise TypeError(f"switch: the index must be an integer, but it is {node.type}; for a boolean, use ad.cond")
    if not branches:
        raise ValueError("switch: there must be at least one branch")
    # Clamped before it is narrowed, a large index cannot wrap around.
    last = build.full(node.type, min(len(branches) - 1, np.iinfo(node.dtype).max))
    node = elementwise.minimum(elementwise.maximum(node, build.zeros(node.type)), last)
    return _branch("switch", build.convert(node, INT32), branches, operands)


def _trace_loop(name: str, init: Any, trace: Callable[[list[Tensor], TreeDef], Body]) -> tuple[Body, list[Tensor]]:
    """A body that returns (carry, ys), and the initial carry, whose Python scalars take the dtypes the body gives."""
    carry, structure = flatten(name, "the initial carry", init)
    while True:
        body = trace(carry, structure)
        after, returned = _outputs(body)[: len(carry)], body.output_tree.children()[0]
        agreed = [_agreed_type(pair) for pair in zip(carry, after)]
        types = [type_ for type_ in agreed if type_ is not None]
        if returned != structure or len(types) < len(agreed):
            raise TypeError(
                f"{name}: the body takes the carry {describe(structure, [x._node.type for x in carry])} and returns "
                f"{describe(returned, body.program.output_types[: returned.num_leaves])}. The two must agree in "
                "structure, shapes and dtypes: give the initial value the type that the body returns"
            )
        settled = types == [x._node.type for x in carry]
        carry = [
            Tensor(build.convert(x._node, type_.dtype), x._weak and y._weak) for x, y, type_ in zip(carry, after, types)
        ]
        if settled:
            program = _converted(body.program, [*types, *body.program.output_types[len(carry) :]])
            return body._replace(program=program, weak=[x._weak for x in carry] + body.weak[len(carry) :]), carry


def _consts_first(body: Body, captured: Sequence[Node]) -> Program:
    program = body.taking(captured)
    count = len(program.inputs) - len(captured)
    return Program([*program.inputs[count:], *program.inputs[:count]], program.outputs)


def _number_of_steps(xs: Any, leaves: Sequence[Tensor], length: int | None) -> int:
    sizes = {} if length is None else {"length": operator.index(length)}
    for at, x in enumerate(leaves):
        if not x.shape:
            raise ValueError(f"scan: xs{leaf_path(xs, at)} is {x._node.type}, which has no axis to scan along")
        sizes[f"xs{leaf_path(xs, at)}"] = x.shape[0]
    if not sizes:
        raise ValueError("scan: there is nothing to scan along; pass xs or length")
    if len(set(sizes.values())) > 1 or min(sizes.values()) < 0:
        found = ", ".join(f"{size} for {what}" for what, size in sizes.items())
        raise ValueError(f"scan: there must be one number of steps, 0 or more, but it is {found}")
    return min(sizes.values())


def _scan(name: str, f: Function, init: Any, xs: Any, length: int | None, reverse: bool) -> Any:
    leaves, xs_tree = flatten(name, "xs", xs)
    steps = _number_of_steps(xs, leaves, length)

    def trace(carry: list[Tensor], structure: TreeDef) -> Body:
        with tracing_body(name) as body:
            state = structure.unflatten(body.standing_for(body.like(carry), carry))
            rows = [body.input(ArrayType(x.shape[1:], x.dtype), x._weak) for x in leaves]
            result = f(state, xs_tree.unflatten(body.standing_for(rows, leaves, aliases=False)))
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(f"{name}: the body must return a pair (carry, y); write `return carry, None` for no y")
            return body.close(tuple(result), len(carry))

    body, carry = _trace_loop(name, init, trace)
    params = {"length": steps, "reverse": bool(reverse), "consts": len(body.captured), "carries": len(carry)}
    operands = [*body.captured, *[x._node for x in (*carry, *leaves)]]
    return body.unflatten(control.scan.bind(operands, {"body": _consts_first(body, body.captured), **params}))


@user_facing
def scan(
    f: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False, unroll: int | bool = 1
) -> tuple[Any, Any]:
    """Loop `carry, y = f(carry, x)` over the first axis of `xs`. Returns the last carry and the stacked `y`.

    Reverse mode keeps one carry for each step, and recomputes the rest. `unroll` is accepted and has no effect.
    """
    _require_functions("scan", f)
    carry, ys = deliver(_scan("scan", f, init, xs, length, reverse))
    return carry, ys


def _while(name: str, cond_fun: Function, body_fun: Function, init: Any) -> Any:
    def trace(carry: list[Tensor], structure: TreeDef) -> Body:
        return trace_body(name, lambda state: (body_fun(state), None), carry, jax.tree.structure((init,)), len(carry))

    body, carry = _trace_loop(name, init, trace)
    test = trace_body(name, cond_fun, carry, jax.tree.structure((init,)))
    if test.program.output_types != (ArrayType((), BOOL),) or not jax.tree_util.treedef_is_leaf(test.output_tree):
        raise TypeError(
            f"{name}: cond_fun must return one boolean scalar, but it returned {test.describe()}. Compare, and reduce "
            "with xp.any or xp.all"
        )
    captured = all_captured([body, test])
    params = {"test": _consts_first(test, captured), "body": _consts_first(body, captured), "consts": len(captured)}
    return body.unflatten(control.while_.bind([*captured, *[x._node for x in carry]], params))[0]


@user_facing
def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Repeat `val = body_fun(val)` while `cond_fun(val)` holds.

    Derivatives go through it in forward mode only, and are those of the steps that were taken. For reverse mode use
    `scan`, and for the derivative of the point that a loop converges to, `custom_root`.
    """
    _require_functions("while_loop", cond_fun, body_fun)
    return deliver(_while("while_loop", cond_fun, body_fun, init_val))


@user_facing
def fori_loop(
    lower: ArrayLike, upper: ArrayLike, body_fun: Function, init_val: Any, *, unroll: int | bool | None = None
) -> Any:
    """Repeat `val = body_fun(i, val)` for `i` in `range(lower, upper)`.

    With known bounds this is a `scan`, and otherwise a `while_loop`. `unroll` is accepted and has no effect.
    """
    _require_functions("fori_loop", body_fun)
    bounds = [_scalar("fori_loop", "a bound", bound) for bound in (lower, upper)]
    if not all(is_integer(bound.dtype) for bound in bounds):
        raise TypeError(f"fori_loop: the bounds must be integers, but they are {bounds[0].dtype} and {bounds[1].dtype}")
    (start, stop), weak = promote(*bounds)
    first, end, state = known_value(bounds[0]), known_value(bounds[1]), (Tensor(start, weak), init_val)
    step: Function = lambda state: (apply_pointwise(elementwise.add, state[0], 1), body_fun(*state))
    if first is None or end is None:
        return deliver(
            _while("fori_loop", lambda state: apply_pointwise(elementwise.lt, state[0], Tensor(stop)), step, state)[1]
        )
    steps = max(int(end) - int(first), 0)
    return deliver(_scan("fori_loop", lambda state, _: (step(state), None), state, None, steps, False)[0][1])


@user_facing
def checkpoint(fun: Function, *, prevent_cse: bool = True, static_argnums: Argnums = ()) -> Function:
    """`fun`, whose intermediates reverse mode computes again instead of keeping them. Values do not change.

    Arguments that are no arrays, and those in `static_argnums`, reach `fun` as they are. `prevent_cse` is accepted and
    has no effect: the second run is always kept apart from the first.
    """

    def traced(leaf: Any) -> Any:
        return as_tensor(leaf) if isinstance(leaf, np.ndarray | jax.Array) else leaf

    def recomputed(*args: Any, **kwargs: Any) -> Any:
        static = chosen_positions("checkpoint", static_argnums, len(args))
        with tracing_body("checkpoint") as trace:
            arguments = [arg if at in static else jax.tree.map(traced, arg) for at, arg in enumerate(args)]
            body = trace.close(fun(*arguments, **jax.tree.map(traced, kwargs)))
        return deliver(body.unflatten(checkpointing.checkpoint.bind(body.captured, {"body": body.program})))

    return transformed(fun, "checkpoint", recomputed)
