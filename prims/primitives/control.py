"""Control flow: equations with closed bodies, which are never unrolled."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import or_
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from prims.ir.axes import MIXED, follow_axis, join_axes
from prims.ir.graph import Node
from prims.ir.interpreter import interpret
from prims.ir.lowering import emit
from prims.ir.operators import Composite, Primitive
from prims.ir.program import Program
from prims.ir.types import BOOL, INT32, ArrayType, has_tangent, require
from prims.primitives import build, elementwise
from prims.primitives.batching import BatchResults, batch_all, batch_program, batched_type

T = TypeVar("T")
BatchAxes = list[int | None]
MeshAxes = frozenset[Any]


def split(items: Sequence[T], *counts: int) -> list[list[T]]:
    """Groups of the given sizes, and then the rest."""
    groups, start = [], 0
    for count in counts:
        groups.append(list(items[start : start + count]))
        start += count
    return [*groups, list(items[start:])]


def uncompress(items: Iterable[T], flags: Iterable[Any]) -> list[T | None]:
    """The items where the flags are true, and `None` elsewhere."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def fixed_point(start: list[T], step: Callable[[list[T]], Sequence[T]], join: Callable[..., T] = or_) -> list[T]:
    """What holds of a loop's carries in every iteration, if `start` holds before the first."""
    while (joined := list(map(join, start, step(start)))) != start:
        start = joined
    return start


def varies_over(value: Any) -> MeshAxes:
    """The axes of a `shard_map` along which a JAX value, or one of a JAX type, differs."""
    type_ = value if isinstance(value, jax.core.ShapedArray) else jax.typeof(value)
    manual = getattr(type_, "manual_axis_type", None)
    return frozenset(getattr(type_, "vma", ()) if manual is None else manual.varying)


def _outputs_vary_over(body: Program, inputs: Sequence[MeshAxes]) -> list[MeshAxes]:
    if not any(inputs):
        return [frozenset()] * len(body.outputs)
    return body.fold(inputs, lambda node, operands: [frozenset().union(*operands)] * len(node.types))


def _made_varying(values: Sequence[Any], axes: Sequence[MeshAxes]) -> list[Any]:
    """JAX wants a carry to vary alike in every iteration, and a result in every branch."""
    missing = [tuple(sorted(wanted - varies_over(value), key=str)) for value, wanted in zip(values, axes)]
    return [lax.pcast(value, names, to="varying") if names else value for value, names in zip(values, missing)]


def varying_alike(values: Sequence[Any]) -> list[Any]:
    """The values, each varying over all the mesh axes that one of them does."""
    return _made_varying(values, [frozenset().union(*map(varies_over, values))] * len(values))


def _scan_types(*types: ArrayType, body: Program, length: int, consts: int, carries: int, **_: Any) -> list[ArrayType]:
    fixed, carry, slices = split(body.input_types, consts, carries)
    require(list(types) == [*fixed, *carry, *[batched_type(x, length) for x in slices]], "operands must fit the body")
    after, ys = split(body.output_types, carries)
    require(after == carry, "the body must keep the types of the carry")
    return [*carry, *[batched_type(y, length) for y in ys]]


def _scan_kernel(*operands: Any, body: Program, length: int, reverse: bool, consts: int, carries: int) -> list[Any]:
    fixed, carry, xs = split(operands, consts, carries)
    steps: list[Any] = [None] * length
    for at in reversed(range(length)) if reverse else range(length):
        carry, steps[at] = split(interpret(body, [*fixed, *carry, *[x[at] for x in xs]]), carries)
    for number, (shape, dtype) in enumerate(body.output_types[carries:]):
        arrays: Any = np if isinstance(dtype, np.dtype) else jnp
        carry.append(arrays.stack([ys[number] for ys in steps]) if length else arrays.zeros((0, *shape), dtype))
    return carry


def _lower_scan(*operands: Any, body: Program, length: int, reverse: bool, consts: int, carries: int) -> list[Any]:
    fixed, start, xs = split(operands, consts, carries)
    before, initial, after = split([varies_over(x) for x in operands], consts, carries)
    varying = fixed_point(initial, lambda carry: _outputs_vary_over(body, [*before, *carry, *after]))

    def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
        carry, ys = split(emit(body, [*fixed, *carry, *slices]), carries)
        return _made_varying(carry, varying), ys

    carry, ys = lax.scan(step, _made_varying(start, varying), xs, length=length, reverse=reverse)
    return [*carry, *ys]


def _batch_scan(inputs: Sequence[Node], batched: Sequence[bool], size: int, **params: Any) -> BatchResults:
    body, consts, carries = params["body"], params["consts"], params["carries"]
    before, initial, after = split(batched, consts, carries)
    carry = fixed_point(initial, lambda carry: batch_program(body, [*before, *carry, *after], size)[1])
    body, flags = batch_program(body, [*before, *carry, *after], size, carry + [False] * (len(body.outputs) - carries))
    fixed, start, xs = split(inputs, consts, carries)
    start = [build.with_batch(x, was, size) if flag else x for x, was, flag in zip(start, initial, carry)]
    xs = [build.move_axis(x, 0, 1) if flag else x for x, flag in zip(xs, after)]
    final, ys = split(scan.bind([*fixed, *start, *xs], {**params, "body": body}), carries)
    return final + [build.move_axis(y, 1, 0) if flag else y for y, flag in zip(ys, flags[carries:])], flags


def _follow_scan(node: Node, axes: BatchAxes) -> BatchAxes:
    body, carries = node.params["body"], node.params["carries"]
    fixed, initial, xs = split(axes, node.params["consts"], carries)
    slices = [axis if axis is None else MIXED if axis <= 0 else axis - 1 for axis in xs]
    carry = fixed_point(initial, lambda carry: body.fold([*fixed, *carry, *slices], follow_axis), join_axes)
    ys = body.fold([*fixed, *carry, *slices], follow_axis)[carries:]
    if set(xs) <= {0, None} and all(axis is None for axis in (*fixed, *carry)):
        # The rows are the steps, and nothing of one is carried to the next.
        return [*carry, *[None if axis is None else 0 for axis in ys]]
    return [*carry, *[axis if axis in (None, MIXED) else axis + 1 for axis in ys]]


# (*consts, *carry, *xs) -> (*carry, *ys). The body has the same layout, with one slice of each of xs and ys.
scan = Primitive(
    "scan", _scan_types, batch=_batch_scan, multiple=True, follow=_follow_scan, kernel=_scan_kernel, lower=_lower_scan
)


def _while_types(*types: ArrayType, test: Program, body: Program, consts: int) -> Sequence[ArrayType]:
    require(types == test.input_types == body.input_types, "operands must fit the test and the body")
    require(body.output_types == types[consts:], "the body must keep the types of the carry")
    require([y.dtype for y in test.outputs] == [BOOL], "the test must give one boolean result")
    rows = test.outputs[0].shape
    require(all(x.shape[: len(rows)] == rows for x in types[consts:]), "each carry must start with the test's axes")
    return types[consts:]


def _for_all_rows(test: Program, body: Program, consts: int) -> Program:
    """The body, which leaves the rows that have finished as they are."""
    if not test.outputs[0].shape:
        return body

    def step(*inputs: Node) -> list[Node]:
        (going,) = test.inline(*inputs)
        return [_choose(going, new, old) for new, old in zip(body.inline(*inputs), inputs[consts:])]

    return Program.build(body.input_types, step)


def _choose(rows: Node, chosen: Node, other: Node) -> Node:
    return elementwise.select(build.broadcast_along(rows, chosen.shape, range(rows.ndim)), chosen, other)


def _while_kernel(*operands: Any, test: Program, body: Program, consts: int) -> list[Any]:
    (fixed, carry), body = split(operands, consts), _for_all_rows(test, body, consts)
    while np.any(interpret(test, [*fixed, *carry])[0]):
        carry = interpret(body, [*fixed, *carry])
    return carry


def _lower_while(*operands: Any, test: Program, body: Program, consts: int) -> list[Any]:
    (fixed, start), body = split(operands, consts), _for_all_rows(test, body, consts)
    before, initial = split([varies_over(x) for x in operands], consts)

    def after_step(carry: list[MeshAxes]) -> list[MeshAxes]:
        (going,) = _outputs_vary_over(test, [*before, *carry])
        return [axes | going for axes in _outputs_vary_over(body, [*before, *carry])]

    varying = fixed_point(initial, after_step)
    return lax.while_loop(
        lambda carry: jnp.any(emit(test, [*fixed, *carry])[0]),
        lambda carry: _made_varying(emit(body, [*fixed, *carry]), varying),
        _made_varying(start, varying),
    )


def _batch_while(
    inputs: Sequence[Node], batched: Sequence[bool], size: int, *, test: Program, body: Program, consts: int
) -> BatchResults:
    before, initial = split(batched, consts)
    carry = fixed_point(initial, lambda carry: batch_program(body, [*before, *carry], size)[1])
    by_row = bool(test.outputs[0].shape) or batch_program(test, [*before, *carry], size)[1][0]
    carry = [flag or by_row for flag in carry]
    test, _ = batch_program(test, [*before, *carry], size, [by_row])
    body, _ = batch_program(body, [*before, *carry], size, carry)
    start = [build.with_batch(x, was, size) if flag else x for x, was, flag in zip(inputs[consts:], initial, carry)]
    return while_.bind([*inputs[:consts], *start], {"test": test, "body": body, "consts": consts}), carry


def _follow_while(node: Node, axes: BatchAxes) -> BatchAxes:
    fixed, initial = split(axes, node.params["consts"])

    def after_step(carry: BatchAxes) -> BatchAxes:
        (going,) = node.params["test"].fold([*fixed, *carry], follow_axis)
        return [join_axes(axis, going) for axis in node.params["body"].fold([*fixed, *carry], follow_axis)]

    return fixed_point(initial, after_step, join_axes)


# (*consts, *carry) -> carry. The test and the body take all operands. A test with axes, which batching makes, runs
# one loop for each of its entries, and every carry starts with those axes.
while_ = Primitive(
    "while",
    _while_types,
    batch=_batch_while,
    multiple=True,
    follow=_follow_while,
    kernel=_while_kernel,
    lower=_lower_while,
)


def _cond_types(index: ArrayType, *types: ArrayType, branches: tuple[Program, ...]) -> Sequence[ArrayType]:
    require(index == ArrayType((), INT32), "the index must be an int32 scalar")
    require(all(branch.input_types == types for branch in branches), "operands must fit every branch")
    require(len({branch.output_types for branch in branches}) == 1, "the branches must agree in their results' types")
    return branches[0].output_types


def _cond_kernel(index: Any, *operands: Any, branches: tuple[Program, ...]) -> list[Any]:
    return interpret(branches[min(max(int(index), 0), len(branches) - 1)], operands)


def _lower_cond(index: Any, *operands: Any, branches: tuple[Program, ...]) -> list[Any]:
    each = [_outputs_vary_over(branch, [varies_over(x) for x in operands]) for branch in branches]
    varying = [varies_over(index).union(*axes) for axes in zip(*each)]
    run = lambda branch, *arguments: _made_varying(emit(branch, arguments), varying)
    return list(lax.switch(index, [partial(run, branch) for branch in branches], *operands))


def _batch_cond(
    inputs: Sequence[Node], batched: Sequence[bool], size: int, *, branches: tuple[Program, ...]
) -> BatchResults:
    if batched[0]:
        results = _select_among(branches, inputs[0], list(zip(inputs[1:], batched[1:])), size)
        return results, [True] * len(results)
    flags = [any(column) for column in zip(*[batch_program(branch, batched[1:], size)[1] for branch in branches])]
    branches = tuple(batch_program(branch, batched[1:], size, flags)[0] for branch in branches)
    return cond.bind(inputs, {"branches": branches}), flags


def _select_among(branches: Sequence[Program], index: Node, operands: list[tuple[Node, bool]], size: int) -> list[Node]:
    """Run every branch on every row, and keep for each row the results of its own."""
    last = len(branches) - 1
    index = elementwise.minimum(elementwise.maximum(index, build.zeros(index.type)), build.full(index.type, last))
    chosen: list[Node] = []
    for number, branch in enumerate(branches):
        taken = elementwise.eq(index, build.full(index.type, number))
        arguments = [_only_through(taken, x, flag) for x, flag in operands]
        results = batch_all(branch, arguments, size)
        chosen = [_choose(taken, new, old) for new, old in zip(results, chosen)] if number else results
    return chosen


def _only_through(taken: Node, x: Node, batched: bool) -> tuple[Node, bool]:
    """`x`, as a constant to the rows that are not `taken`: no NaN of theirs can come back as a cotangent."""
    if not x.level or not has_tangent(x.dtype):
        return x, batched
    x = build.with_batch(x, batched, taken.size)
    return _choose(taken, x, elementwise.stop_gradient(x)), True


def _follow_cond(node: Node, axes: BatchAxes) -> BatchAxes:
    each = [branch.fold(axes[1:], follow_axis) for branch in node.params["branches"]]
    return [join_axes(axes[0], *column) for column in zip(*each)]


# (index, *operands) -> the results of that branch. The index is clamped.
cond = Primitive(
    "cond", _cond_types, batch=_batch_cond, multiple=True, follow=_follow_cond, kernel=_cond_kernel, lower=_lower_cond
)


def _lower_barrier(*operands: Any) -> Sequence[Any]:
    ready = list(lax.optimization_barrier(operands))
    zeros = lambda: _made_varying([jnp.zeros_like(x) for x in ready], [varies_over(x) for x in ready])

    def through_branch() -> Any:
        # On the CPU, XLA drops barriers before it merges equal work. A branch that is always taken outlives that.
        return lax.cond(lax.optimization_barrier(True), lambda: ready, zeros)

    return list(lax.platform_dependent(cpu=through_branch, default=lambda: ready))


# Gives its operands back once all are ready. No compiler may tell that the results are the operands.
barrier: Primitive = Primitive(
    "barrier",
    lambda *types: types,
    batch=lambda inputs, batched, _: (barrier.bind(inputs, {}), batched),
    multiple=True,
    follow=lambda _, axes: axes,
    kernel=lambda *operands: operands,
    lower=_lower_barrier,
)


def call_types(*types: ArrayType, body: Program, **_: Any) -> Sequence[ArrayType]:
    require(types == body.input_types, "operands must fit the body")
    return body.output_types


def call(name: str) -> Composite:
    """A named equation that runs its param `body`, and keeps its name under `vmap`."""

    def batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, *, body: Program) -> BatchResults:
        body, flags = batch_program(body, batched, size)
        return op.bind(inputs, {"body": body}), flags

    op = Composite(name, call_types, batch=batch, multiple=True, decompose=lambda *xs, body: body.inline(*xs))
    return op
