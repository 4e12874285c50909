"""Programs: closed graphs with ordered inputs and outputs, compared by structure."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from prims.ir.graph import Node, Params, copy_equation, fold, interning, is_distinct, placeholder, topological
from prims.ir.printer import format_program
from prims.ir.types import ArrayType

T = TypeVar("T")


class Program:
    """A function of `inputs`. Its equations are those that `outputs` need, so it never holds dead code."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)

    @staticmethod
    def build(types: Sequence[ArrayType], function: Callable[..., Sequence[Node]]) -> Program:
        """The interned program that `function` makes of fresh inputs."""
        inputs = [placeholder(type_) for type_ in types]
        with interning():
            return Program(inputs, function(*inputs))

    @cached_property
    def nodes(self) -> list[Node]:
        return topological(self.outputs, set(self.inputs))

    @property
    def input_types(self) -> tuple[ArrayType, ...]:
        return tuple(node.type for node in self.inputs)

    @property
    def output_types(self) -> tuple[ArrayType, ...]:
        return tuple(node.type for node in self.outputs)

    def fold(self, arguments: Sequence[T], visit: Callable[[Node, list[T]], Sequence[T]]) -> list[T]:
        return fold(self.outputs, dict(zip(self.inputs, arguments, strict=True)), visit, self.nodes)

    def inline(self, *arguments: Node) -> list[Node]:
        """Copy the equations into the graph of `arguments`, which have the types of the inputs."""
        return self.fold(arguments, copy_equation)

    def rewrite(self, visit: Callable[[Node, list[Node]], Sequence[Node]]) -> Program:
        """An interned program in which `visit` has replaced each equation."""
        return Program.build(self.input_types, lambda *inputs: self.fold(inputs, visit))

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested bodies included."""
        for node in self.nodes:
            yield node
            for body in bodies(node.params):
                yield from body.walk()

    @cached_property
    def distinct(self) -> bool:
        return any(node.op.multiple and is_distinct(node.params) for node in self.nodes)

    def described(self, params_of: Callable[[Node], Params]) -> tuple[Any, ...]:
        """A hashable description that refers to no node, and so keeps no array alive."""
        number = {node: position for position, node in enumerate((*self.inputs, *self.nodes))}
        equations = [(y.op, *[number[x] for x in y.inputs], *sorted(params_of(y).items())) for y in self.nodes]
        return (self.input_types, tuple(number[node] for node in self.outputs), *equations)

    @cached_property
    def structure(self) -> tuple[Any, ...]:
        return self.described(lambda node: node.params)

    @cached_property
    def _hash(self) -> int:
        return hash(self.structure)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._hash == other._hash and self.structure == other.structure

    def __str__(self) -> str:
        return format_program(self)


def bodies(params: Params) -> list[Program]:
    """The programs among an equation's params, alone or in a tuple."""
    found: list[Program] = []
    for value in params.values():
        if isinstance(value, Program):
            found.append(value)
        elif isinstance(value, tuple) and value and isinstance(value[0], Program):
            found += value
    return found


def map_bodies(params: Params, change: Callable[[Program], Program]) -> Params:
    """`params` with each of its programs changed; the same object if it has none."""
    changed = {body: change(body) for body in bodies(params)}
    if not changed:
        return params

    def mapped(value: Any) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Program):
            return tuple(changed[body] for body in value)
        return changed[value] if isinstance(value, Program) else value

    return {name: mapped(value) for name, value in params.items()}


def with_bodies(node: Node, inputs: Sequence[Node], change: Callable[[Program], Program]) -> tuple[Node, ...]:
    """The equation on other operands, with each of its programs changed."""
    params = map_bodies(node.params, change)
    return node.rebuild(inputs) if params is node.params else node.op.bind(inputs, params)


def alone(node: Node) -> Program:
    """The program of one equation."""
    return Program.build([x.type for x in node.inputs], lambda *inputs: node.rebuild(inputs))
