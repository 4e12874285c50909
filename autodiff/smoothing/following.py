"""Copying a program while following what is known of some of its values, also through small bodies."""

from collections.abc import Container, Sequence
from typing import Any, Generic, TypeVar

from autodiff.derivatives import requests
from autodiff.derivatives.checkpointing import checkpoint
from autodiff.derivatives.rule import passes_derivatives
from autodiff.numpy.linalg.entrywise_calls import as_entrywise
from autodiff.planner.plain import expand_plainly
from autodiff.tracing.traces import state
from prims.ir.graph import Node, fold
from prims.ir.program import Program, alone, bodies
from prims.primitives import build
from prims.primitives.batching import batch_all
from prims.primitives.control import scan, split

Form = TypeVar("Form")

_REQUESTS = (requests.vmap, *requests.DERIVATIVES)
# A body is only looked into if it has no more equations than this, and no more orders.
_MOST_EQUATIONS, _MOST_ORDERS = 300, 2


class Follower(Generic[Form]):
    """Gives some nodes a form, starting at the operators named in `sources`, and replaces others."""

    sources: Container[str]

    def __init__(self) -> None:
        self.forms: dict[Node, Form] = {}
        self.replacements = 0
        self._reached: dict[Node, Any] = {}

    def replacement(self, node: Node) -> Node:
        """The node, or a smoother one with the same value. Either may get a form."""
        raise NotImplementedError

    def start(self, equation: Node) -> None:
        """Give forms to the results of a source that a derivative reaches."""
        raise NotImplementedError

    def across(self, node: Node) -> Sequence[Node]:
        """The results of an equation whose bodies are not opened."""
        return node.results

    def run(self, program: Program, active: Sequence[bool]) -> Program:
        def copy(*inputs: Node) -> list[Node]:
            self._reached = {x: frozenset([None] if flag else []) for x, flag in zip(inputs, active)}
            return program.fold(inputs, self._visit)

        with state.replaced(in_operator=True, in_rule=True):
            changed = Program.build(program.input_types, copy)
        return changed if self.replacements else program

    def reaching(self, node: Node) -> frozenset[Node | None]:
        """The sources from which a derivative reaches the node, with `None` if one from an input does."""

        def passed(node: Node, operands: list[frozenset[Node | None]]) -> Sequence[frozenset[Node | None]]:
            own = [node] if node.op.name in self.sources else []
            return [frozenset(own).union(*operands) if passes_derivatives(node) else frozenset()] * len(node.types)

        return fold([node], self._reached, passed)[0]

    def reach_like(self, node: Node, other: Node) -> None:
        self._reached[node] = self.reaching(other)

    def through(self, program: Program, node: Node, operands: Sequence[Node] | None = None) -> Sequence[Node]:
        """The results of an equation, with the forms that they have in a program that stands for it."""
        before = self.replacements
        results = program.fold(operands or node.inputs, self._visit)
        if self.replacements > before:
            return results
        self.forms.update({own: self.forms[y] for own, y in zip(node.results, results) if y in self.forms})
        return node.results

    def _visit(self, original: Node, inputs: list[Node]) -> Sequence[Node]:
        results = original.rebuild(inputs)
        if not results or not all(y.size for y in (*inputs, *results)):
            return results
        node = results[0].inputs[0] if original.op.multiple else results[0]
        if bodies(node.params):
            return self.through(opened, node) if (opened := self._opened(node)) else self.across(node)
        if not node.op.multiple and (smooth := self.replacement(node)) is not node:
            self.replacements += 1
            return [smooth]
        if node.op.name in self.sources and None in self.reaching(results[0]):
            self.start(node)
        return results

    def _opened(self, node: Node) -> Program | None:
        """The equation without its bodies, if a form may cross their edge."""
        parts = [part for body in bodies(node.params) for part in body.walk()]
        reads_forms = not self.forms.keys().isdisjoint(node.inputs)
        if "rule" in node.params:
            return as_entrywise(node) if reads_forms else None
        has_source = any(part.op.name in self.sources for part in parts)
        orders = sum(part.op in requests.DERIVATIVES for part in (node, *parts))
        if len(parts) > _MOST_EQUATIONS or not (not orders if has_source else reads_forms and orders <= _MOST_ORDERS):
            return None
        if any(bodies(part.params) and part.op not in _REQUESTS for part in parts):
            return None
        flat = alone(node) if node.op in _REQUESTS else node.params["body"] if node.op is checkpoint else None
        flat = _without_loop(node) if node.op is scan else flat
        return flat and expand_plainly(flat)


def _without_loop(node: Node) -> Program | None:
    """A scan without a carry as a map, and a short one step by step."""
    body, length, consts, carries = (node.params[name] for name in ("body", "length", "consts", "carries"))

    def mapped(*inputs: Node) -> list[Node]:
        return batch_all(expand_plainly(body), [(x, at >= consts) for at, x in enumerate(inputs)], length)

    def unrolled(*inputs: Node) -> list[Node]:
        (fixed, carry, xs), steps = split(inputs, consts, carries), {}
        for at in range(length)[:: -1 if node.params["reverse"] else 1]:
            carry, steps[at] = split(body.inline(*fixed, *carry, *[build.take_one(x, 0, at) for x in xs]), carries)
        return [*carry, *[build.stack(ys, 0) for ys in zip(*map(steps.__getitem__, range(length)))]]

    if not length or (carries and length * len(body.nodes) > _MOST_EQUATIONS):
        return None
    return Program.build([x.type for x in node.inputs], unrolled if carries else mapped)
