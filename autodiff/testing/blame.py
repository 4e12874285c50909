"""Finding the operator at fault, by checking a program's equations one by one at the values that reach them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.derivatives.custom import CustomRule
from autodiff.derivatives.rule import INLINED, rule_of
from autodiff.extending.user_rules import UserRule
from autodiff.tracing.arrays import capture
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import PICK, Node, fold
from prims.ir.interpreter import run_equation
from prims.ir.operators import Composite, Primitive, decomposition
from prims.ir.program import Program, bodies
from prims.ir.types import ArrayType, has_tangent

# Whether an equation, given also as a function, fails the check at these arguments.
Fails = Callable[[Node, Callable[..., Any], Sequence[Any]], bool]


def find_culprit(program: Program, arguments: Sequence[Any], moving: int, fails: Fails) -> Node | None:
    """The first equation that fails alone. Derivatives are taken in the first `moving` inputs."""
    values: dict[Node, Any] = dict(zip(program.inputs, arguments))
    fold(program.outputs, values, run_equation, program.nodes)
    active = {x for x in program.inputs[:moving] if has_tangent(x.dtype)}
    feeding = _feeding_results(program)
    for node in program.nodes:
        if active.isdisjoint(node.inputs) or not any(has_tangent(type_.dtype) for type_ in node.types):
            continue
        active.add(node)
        if node.op is PICK or node not in feeding:
            continue
        operands = [values[x] for x in node.inputs]
        chosen = [at for at, x in enumerate(node.inputs) if x in active]
        if fails(node, _alone(node, operands, chosen), [operands[at] for at in chosen]):
            return _within(node, operands, fails) or node
    return None


def _alone(node: Node, operands: Sequence[Any], chosen: Sequence[int]) -> Callable[..., Any]:
    def equation(*tensors: Tensor) -> list[Tensor]:
        given = {at: x.astype(node.inputs[at].dtype)._node for at, x in zip(chosen, tensors)}
        return [Tensor(y) for y in node.rebuild([given.get(at) or capture(x) for at, x in enumerate(operands)])]

    return equation


def _within(node: Node, operands: Sequence[Any], fails: Fails) -> Node | None:
    """The culprit inside an equation that has no rule but that of its parts: a plain composite, a loop or a branch."""
    if isinstance(node.op, Composite) and rule_of(node.op) is INLINED:
        return find_culprit(decomposition(node), operands, len(operands), fails)
    for body in bodies(node.params) if isinstance(node.op, Primitive) else ():
        if culprit := find_culprit(body, _plausible(body.input_types, operands), len(body.inputs), fails):
            return culprit
    return None


def is_made_of_parts(node: Node) -> bool:
    """Whether the equation has no rule but that of its parts."""
    if isinstance(node.op, Composite) and rule_of(node.op) is INLINED:
        return True
    return bool(bodies(node.params)) and not any(isinstance(rule, CustomRule) for rule in node.params.values())


def _plausible(types: Sequence[ArrayType], operands: Sequence[Any]) -> list[Any]:
    """Arguments for a body: its equation's operands, or their first rows. A fault at any point is a fault."""
    unused, chosen = list(operands), []
    for shape, dtype in types:
        fits = [at for at, x in enumerate(unused) if x.dtype == dtype and x.size and shape in (x.shape, x.shape[1:])]
        found = unused.pop(fits[0]) if fits else np.ones(shape, dtype)
        chosen.append(found if found.shape == shape else found[0, ...])
    return chosen


def _feeding_results(program: Program) -> set[Node]:
    """The nodes that reach a result as floats, and not by way of a comparison or an index."""
    found = set(program.outputs)
    for node in reversed(program.nodes):
        if node in found and any(has_tangent(type_.dtype) for type_ in node.types):
            found.update(node.inputs)
    return found


def may_misstate(program: Program) -> bool:
    """Whether it holds a derivative that is declared, and so need not be the function's around the point."""
    return any(node.op.name == "stop_gradient" or source_of(node) for node in program.walk())


def source_of(node: Node) -> str | None:
    """The file and line of the equation's rule, if the user wrote it."""
    return next((rule.source for rule in node.params.values() if isinstance(rule, CustomRule) and rule.source), None)


def described(node: Node) -> str:
    source = source_of(node)
    call = f"{name_of(node)}({', '.join(str(x.type) for x in node.inputs)})"
    return f"{call}, whose rule is at {source}" if source else call


def name_of(node: Node) -> str:
    """The operator's name, and that of the user's function if it stands for one."""
    names = [rule.name for rule in node.params.values() if isinstance(rule, UserRule)]
    return f"{node.op.name} {names[0]}" if names else node.op.name
