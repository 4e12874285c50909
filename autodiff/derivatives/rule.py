"""What a derivative rule is, and the table of them. One rule serves forward mode, reverse mode and every order."""

from collections.abc import Sequence
from typing import ClassVar

from autodiff.derivatives.cotangents import Cotangents
from prims.ir.graph import Node, Op
from prims.ir.operators import Composite, decomposition
from prims.ir.types import has_tangent

# `None` is a zero that costs nothing.
Tangents = Sequence[Node | None]


class Rule:
    """An operator's derivative. `pins` is the mode that it must be taken in, if only one will do."""

    kind: ClassVar[str]
    pins: ClassVar[str | None] = None

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        """One tangent per result, from one per operand. At least one of those is present."""
        raise NotImplementedError

    def cotangents(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        """One cotangent per operand, from one per result. Only the `wanted` ones are read."""
        raise NotImplementedError

    def reaches(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        """Which of several results a derivative may reach from the `active` operands."""
        return [True] * len(node.types)

    def commutes(self, node: Node) -> bool:
        """Whether mixed partials may be taken in any order. A user's rule need not be a true derivative."""
        return True

    def is_steep(self, node: Node, active: Sequence[bool]) -> bool:
        """Whether the slope in the `active` operands can be infinite or undefined where all operands are finite."""
        return False


class _NoDerivative(Rule):
    """The result is a constant to differentiation."""

    kind = "none"


class _Inlined(Rule):
    """A composite without a rule has the derivative of its parts. Each mode enters its body."""

    kind = "from its parts"

    def commutes(self, node: Node) -> bool:
        return all(commutes(part) for part in decomposition(node).nodes)


NONE, INLINED = _NoDerivative(), _Inlined()
RULES: dict[Op, Rule] = {}


def register_rule(op: Op, rule: Rule) -> None:
    if op in RULES:
        raise ValueError(f"the derivative of {op.name} is already registered")
    RULES[op] = rule


def rule_of(op: Op) -> Rule | None:
    return RULES.get(op, INLINED if isinstance(op, Composite) else None)


def required_rule(op: Op) -> Rule:
    if (rule := rule_of(op)) is None:
        raise NotImplementedError(f"{op.name} has no derivative rule")
    return rule


def commutes(node: Node) -> bool:
    rule = rule_of(node.op)
    return rule is None or rule.commutes(node)


def passes_derivatives(node: Node) -> bool:
    """Whether a derivative can reach the node from its operands."""
    return RULES.get(node.op) is not NONE and any(has_tangent(type_.dtype) for type_ in node.types)
