"""Batching: run a graph on many examples at once. The batch axis is always the first."""

from collections.abc import Sequence
from typing import Any

from prims.ir.graph import Node, Op, Params
from prims.ir.operators import Composite, decomposition
from prims.ir.program import Program
from prims.ir.types import ArrayType
from prims.primitives.build import with_batch

Batched = tuple[Node, bool]
# What a batching rule gives: the results, and which of them have the batch axis.
BatchResults = tuple[Sequence[Node], Sequence[bool]]


def with_leading_axis(params: Params, size: int) -> Params:
    """The params of the same equation, for operands and results that have one more axis in front."""
    moved = dict(params)
    if "axis" in moved:
        moved["axis"] += 1
    if "axes" in moved:
        moved["axes"] = tuple(axis + 1 for axis in moved["axes"])
    if "shape" in moved:
        moved["shape"] = (size, *moved["shape"])
    return moved


def batch_in_step(op: Op, inputs: Sequence[Node], batched: Sequence[bool], size: int, params: Params) -> BatchResults:
    """Batch an operator whose leading axes all run in step."""
    results = op.bind([with_batch(x, flag, size) for x, flag in zip(inputs, batched)], with_leading_axis(params, size))
    return results, [True] * len(results)


def batch_equation(node: Node, operands: Sequence[Batched], size: int) -> list[Batched]:
    inputs, batched = [x for x, _ in operands], [flag for _, flag in operands]
    op = node.op
    if not any(batched):
        return [(result, False) for result in node.rebuild(inputs)]
    if op.batch is not None:
        return list(zip(*op.batch(inputs, batched, size, **node.params)))
    if op.pointwise or op.axes is not None:
        return list(zip(*batch_in_step(op, inputs, batched, size, node.params)))
    if isinstance(op, Composite):
        return batch_inline(decomposition(node), operands, size)
    raise NotImplementedError(f"vmap: {op.name} has no batching rule")


def batch_inline(program: Program, arguments: Sequence[Batched], size: int) -> list[Batched]:
    return program.fold(arguments, lambda node, operands: batch_equation(node, operands, size))


def batch_all(program: Program, arguments: Sequence[Batched], size: int) -> list[Node]:
    """The outputs, each with the batch axis, even if it is the same for all examples."""
    return [with_batch(y, flag, size) for y, flag in batch_inline(program, arguments, size)]


def batched_type(type_: ArrayType, size: int) -> ArrayType:
    return ArrayType((size, *type_.shape), type_.dtype)


def batch_program(
    program: Program, batched: Sequence[bool], size: int, force: Sequence[bool] | None = None
) -> tuple[Program, list[bool]]:
    """The program for batched inputs, and which outputs are batched. Those flagged in `force` always are."""
    flags: list[bool] = []

    def build(*inputs: Node) -> Any:
        results = batch_inline(program, list(zip(inputs, batched)), size)
        flags.extend(flag or forced for (_, flag), forced in zip(results, force or [False] * len(results)))
        return [with_batch(x, was, size) if flag else x for (x, was), flag in zip(results, flags)]

    types = [batched_type(type_, size) if flag else type_ for type_, flag in zip(program.input_types, batched)]
    return Program.build(types, build), flags
