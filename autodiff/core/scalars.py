"""Python scalars that lie inside a program, as a param or as a literal in a body, and turning them into arguments.

A program is first compiled with its scalars in place, where the planner and the passes can use them. One that is seen
to change is then lifted out, so that its later values need no new code.
"""

from collections.abc import Callable, Container, Hashable, Sequence
from itertools import count
from typing import Any, NamedTuple

from autodiff.core import requests
from autodiff.core.leaves import capture, cast_on_host
from prims.ir.graph import Node, Op, Params, fold, interning, placeholder
from prims.ir.operators import Composite
from prims.ir.program import Program, bodies
from prims.primitives.constants import Literal, constant
from prims.primitives.control import cond, scan, while_
from prims.primitives.elementwise import stop_gradient


class GeneralForm(NamedTuple):
    """`build(*operands, scalar, **other_params)` is the equation with its param `name` as a 0-D operand.

    `kind(value)` is what `build` takes for granted about that value. It is passed as the keyword `kind`.
    """

    name: str
    build: Callable[..., Node]
    kind: Callable[[Any], Hashable] = lambda _: None


GENERAL_FORMS: dict[Op, GeneralForm] = {}
# More operators that can take an operand after their last, with how many inputs follow the operands in each body.
EXTENSIBLE: dict[Op, Callable[[Params, Program], int]] = {}


def _scalar(node: Node) -> Literal | None:
    if form := GENERAL_FORMS.get(node.op):
        return Literal(cast_on_host(node.params[form.name], node.dtype))
    return node.params["value"] if node.op is constant and not node.shape else None


def _is_extensible(node: Node) -> bool:
    is_call = isinstance(node.op, Composite) and node.params.keys() == {"body"}
    return is_call or node.op in (scan, while_, cond, requests.vmap, *requests.DERIVATIVES, *EXTENSIBLE)


def _other_params(node: Node) -> dict[str, Any]:
    if (form := GENERAL_FORMS.get(node.op)) is None:
        return {}
    params = dict(node.params)
    return {"kind": form.kind(params.pop(form.name)), **params}


def outline(program: Program, scalars: list[Literal]) -> Hashable:
    """The program's structure without the values of its scalars, which are added to `scalars`."""
    number, equations = {node: at for at, node in enumerate((*program.inputs, *program.nodes))}, []
    for node in program.nodes:
        params: Any = node.params
        if (scalar := _scalar(node)) is not None:
            scalars.append(scalar)
            params = _other_params(node)
        elif _is_extensible(node):
            params = {name: value for name, value in params.items() if not bodies({name: value})}
            params["bodies"] = tuple(outline(body, scalars) for body in bodies(node.params))
        equations.append((node.op, node.types, *[number[x] for x in node.inputs], *sorted(params.items())))
    return program.input_types, tuple(number[node] for node in program.outputs), *equations


def lift(program: Program, chosen: Container[int]) -> list[Node]:
    """The outputs, with a new leaf for each scalar that has one of the `chosen` places in the `outline`."""
    places = count()

    def rewrite(program: Program, supply: Callable[[Literal], Node]) -> list[Node]:
        def visit(node: Node, operands: list[Node]) -> Sequence[Node]:
            if (scalar := _scalar(node)) is not None and next(places) in chosen:
                # JAX may hand over a tangent of zeros for it, and the derivative in an exponent can be NaN.
                operand, form = stop_gradient(supply(scalar)), GENERAL_FORMS.get(node.op)
                return [form.build(*operands, operand, **_other_params(node)) if form else operand]
            return extend(node, operands, supply) if _is_extensible(node) else node.rebuild(operands)

        return fold(program.outputs, {x: x for x in program.inputs}, visit, program.nodes)

    def extend(node: Node, operands: list[Node], supply: Callable[[Literal], Node]) -> Sequence[Node]:
        inner: dict[Node, Node] = {}

        def pass_in(scalar: Literal) -> Node:
            outer = supply(scalar)
            inner[outer] = placeholder(outer.type)
            return inner[outer]

        changed = [Program(body.inputs, rewrite(body, pass_in)) for body in bodies(node.params)]
        return _with_operands(node, operands, changed, inner)

    with interning(False):
        return rewrite(program, lambda scalar: capture(scalar.array))


def _with_operands(node: Node, operands: list[Node], changed: list[Program], new: dict[Node, Node]) -> Sequence[Node]:
    """The equation with `changed` bodies, which read each of the `new` operands through its placeholder."""
    params, is_loop, remaining = dict(node.params), node.op in (scan, while_), iter(changed)

    def extended(old: Program) -> Program:
        body = next(remaining)
        at = 0 if is_loop else len(old.inputs) - EXTENSIBLE.get(node.op, lambda *_: 0)(node.params, old)
        return Program([*body.inputs[:at], *new.values(), *body.inputs[at:]], body.outputs)

    for name, value in node.params.items():
        if bodies({name: value}):
            params[name] = extended(value) if isinstance(value, Program) else tuple(map(extended, value))
    if is_loop:
        params["consts"] += len(new)
    at = 0 if is_loop else len(changed[0].inputs) if node.op in requests.DERIVATIVES else len(operands)
    return node.op.bind([*operands[:at], *new, *operands[at:]], params)
