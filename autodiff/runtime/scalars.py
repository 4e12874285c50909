"""Python scalars that lie inside a program, as a param or as a literal in a body, and turning them into arguments.

A program is first compiled with its scalars in place, where the planner and the passes can use them. One that is seen
to change is then lifted out, so that its later values need no new code.
"""

from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.derivatives import requests
from autodiff.runtime.caching import Describer
from autodiff.runtime.leaves import leaf_of
from prims.ir.graph import Node, Op, Params, interning, placeholder
from prims.ir.operators import Composite
from prims.ir.program import Program, bodies
from prims.ir.types import ArrayType
from prims.primitives.constants import Literal, constant
from prims.primitives.control import cond, scan, while_
from prims.primitives.elementwise import stop_gradient
from prims.primitives.linalg import eigh, svd


class GeneralForm(NamedTuple):
    """`build(*operands, scalar, **other_params)` is the equation with its param `name` as a 0-D operand.

    `kind(value)` is what `build` takes for granted about that value. It is passed as the keyword `kind`.
    The param stays in place in an equation that `needs_value`.
    """

    name: str
    build: Callable[..., Node]
    kind: Callable[[Any], Hashable] = lambda _: None
    needs_value: Callable[[Node], bool] = lambda _: False


GENERAL_FORMS: dict[Op, GeneralForm] = {}
# More operators that can take an operand after their last, with how many inputs follow the operands in each body.
EXTENSIBLE: dict[Op, Callable[[Params, Program], int]] = {}


def _scalar(node: Node) -> Literal | None:
    if (form := GENERAL_FORMS.get(node.op)) and not form.needs_value(node):
        with np.errstate(over="ignore"):
            return Literal(np.asarray(node.params[form.name]).astype(node.dtype))
    return node.params["value"] if node.op is constant and not node.shape else None


def _is_extensible(node: Node) -> bool:
    is_call = isinstance(node.op, Composite) and node.params.keys() == {"body"}
    return is_call or node.op in (scan, while_, cond, requests.vmap, *requests.DERIVATIVES, *EXTENSIBLE)


def _other_params(node: Node) -> dict[str, Any]:
    if (form := GENERAL_FORMS.get(node.op)) is None:
        return {}
    params = dict(node.params)
    return {"kind": form.kind(params.pop(form.name)), **params}


def _rule(node: Node) -> Any:
    """The user's rule that the equation carries, if it has been traced. Rules refer to each other in cycles."""
    rule = node.params.get("rule")
    return rule if isinstance(getattr(rule, "traced", None), Program) else None


def _outline_of_params(node: Node, scalars: list[Literal], rules: dict[int, int] | None) -> Params:
    if (scalar := _scalar(node)) is not None:
        scalars.append(scalar)
        return _other_params(node)
    if rule := _rule(node):
        rules = {} if rules is None else rules
        body = outline(node.params["body"], scalars, rules)
        if id(rule) in rules:
            return {"body": body, "rule": rules[id(rule)]}
        rules[id(rule)] = len(rules)
        return {"body": body, "rule": (rule.traits, outline(rule.traced, scalars, rules))}
    if _is_extensible(node):
        plain = {name: value for name, value in node.params.items() if not bodies({name: value})}
        return {**plain, "bodies": tuple(outline(body, scalars, rules) for body in bodies(node.params))}
    return Describer(unread_rules_alike=True)(node)


def outline(program: Program, scalars: list[Literal], rules: dict[int, int] | None = None) -> Hashable:
    """The program's structure without the values of its scalars, which are added to `scalars`.

    `rules` numbers those that have been met since the outermost equation with a rule.
    """
    return program.described(lambda node: _outline_of_params(node, scalars, rules))


def lift(program: Program, scalars: Sequence[Literal], chosen: Container[int]) -> list[Node]:
    """The outputs, with a new leaf for each of the `scalars` of the `outline` that has a `chosen` place there."""
    # A function of eigenvalues is only seen to be symmetric if its equal scalars stay one value.
    shared = {scalar: scalar for scalar in scalars} if any(x.op in (eigh, svd) for x in program.walk()) else {}
    supply = lambda place: leaf_of(shared.get(scalars[place], scalars[place]).array)
    with interning(False):
        return _Lifting(scalars, chosen).rewrite(program, supply, None)


# Gives the node that holds the scalar at a place, in the graph that is being built.
Supply = Callable[[int], Node]


class _Cycle(NamedTuple):
    """The equations within one that has a rule may share rules, so they all take the same new operands."""

    places: list[int]
    rules: dict[int, Any]


class _Lifting:
    """Meets the scalars in the order of `outline`."""

    def __init__(self, scalars: Sequence[Literal], chosen: Container[int]) -> None:
        self._scalars, self._chosen, self._met = scalars, chosen, 0

    def _placeholder(self, place: int) -> Node:
        return placeholder(ArrayType((), self._scalars[place].array.dtype))

    def rewrite(self, program: Program, supply: Supply, cycle: _Cycle | None) -> list[Node]:
        def visit(node: Node, operands: list[Node]) -> Sequence[Node]:
            if _rule(node):
                return self._restate(node, operands, supply, cycle or self._cycle_of(node))
            if _is_extensible(node):
                return self._extend(node, operands, supply, cycle)
            if _scalar(node) is not None:
                place, self._met = self._met, self._met + 1
                if place in self._chosen:
                    # JAX may hand over a tangent of zeros for it, and the derivative in an exponent can be NaN.
                    operand, form = stop_gradient(supply(place)), GENERAL_FORMS.get(node.op)
                    return [form.build(*operands, operand, **_other_params(node)) if form else operand]
            return node.rebuild(operands)

        return program.fold(program.inputs, visit)

    def _extend(self, node: Node, operands: list[Node], supply: Supply, cycle: _Cycle | None) -> Sequence[Node]:
        slots: dict[int, Node] = {}
        pass_in: Supply = lambda place: slots.setdefault(place, self._placeholder(place))
        changed = [Program(body.inputs, self.rewrite(body, pass_in, cycle)) for body in bodies(node.params)]
        return _with_operands(node, operands, changed, {supply(place): slot for place, slot in slots.items()})

    def _cycle_of(self, node: Node) -> _Cycle:
        within: list[Literal] = []
        _outline_of_params(node, within, None)
        return _Cycle([at for at in range(self._met, self._met + len(within)) if at in self._chosen], {})

    def _restate(self, node: Node, operands: list[Node], supply: Supply, cycle: _Cycle) -> Sequence[Node]:
        def extended(program: Program) -> Program:
            slots, at = {place: self._placeholder(place) for place in cycle.places}, len(operands)
            outputs = self.rewrite(program, slots.__getitem__, cycle)
            return Program([*program.inputs[:at], *slots.values(), *program.inputs[at:]], outputs)

        body, rule = extended(node.params["body"]), _rule(node)
        if id(rule) not in cycle.rules:
            cycle.rules[id(rule)] = rule.untraced()
            cycle.rules[id(rule)].traced = extended(rule.traced)
        return node.op.bind([*operands, *map(supply, cycle.places)], {"body": body, "rule": cycle.rules[id(rule)]})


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
