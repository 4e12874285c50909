"""A planned function goes in. Its Jacobian comes out, as linear maps between nodes, to be applied and looked into.

in:  sin(x)
out: v -> cos(x) * v
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from autodiff.derivatives import requests
from autodiff.derivatives.forward import push_forward
from autodiff.derivatives.reverse import vjp_program
from autodiff.derivatives.rule import Tangents
from autodiff.planner.local.marks import Marks
from autodiff.planner.request_analysis import RequestAnalysis
from prims.ir.graph import Node
from prims.ir.program import Program
from prims.ir.types import ArrayType
from prims.primitives import build


class Entries(NamedTuple):
    """Numbers, with marks for their rows and columns that broadcast to them. Those at one place add up."""

    values: Node
    rows: Marks
    columns: Marks


class LinearMap(NamedTuple):
    """Its matrix has a column for each entry of the inputs, flattened in order, and a row for each of the outputs."""

    apply: Callable[[Sequence[Node]], Tangents]
    inputs: Sequence[ArrayType]
    outputs: Sequence[ArrayType]
    # Whether that matrix is the transpose of the Jacobian.
    transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return sum(type_.size for type_ in self.outputs), sum(type_.size for type_ in self.inputs)

    def of_jacobian(self, entries: Entries) -> Entries:
        return Entries(entries.values, entries.columns, entries.rows) if self.transposed else entries


def pinned_modes(body: Program, count: int) -> set[str]:
    """The modes that rules insist on, for derivatives in the first `count` inputs."""
    positions = {"wrt": tuple(range(count)), "of": ()}
    return RequestAnalysis().pins(requests.jacobian(*body.inputs, body=body, **positions, mode=requests.FORWARD))


def linear_maps(body: Program, arguments: Sequence[Node], count: int) -> list[LinearMap]:
    """Those that the rules allow, forward first, in the first `count` arguments."""
    inputs, outputs, pins = body.input_types[:count], body.output_types, pinned_modes(body, count)

    def push(tangents: Sequence[Node]) -> Tangents:
        return push_forward(body, arguments, [*tangents, *[None] * (len(arguments) - count)])[1]

    def pull(cotangents: Sequence[Node]) -> Tangents:
        back = vjp_program(body, [True] * len(outputs), [at < count for at in range(len(arguments))])
        return back.inline(*arguments, *cotangents)[len(outputs) :]

    forward, reverse = LinearMap(push, inputs, outputs), LinearMap(pull, outputs, inputs, transposed=True)
    return [reverse] if requests.REVERSE in pins else [forward] if pins else [forward, reverse]


def flattened(parts: Sequence[Node]) -> Node:
    return build.concatenate([build.reshape(part, (part.size,)) for part in parts], 0)
