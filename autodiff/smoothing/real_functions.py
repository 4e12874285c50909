"""A scalar function with complex values or parameters, as functions of real numbers."""

from collections.abc import Callable, Sequence

from prims.ir.graph import Node
from prims.ir.program import Program
from prims.ir.types import is_complex, real_dtype
from prims.primitives import build, elementwise as ew
from prims.primitives.complex_numbers import conj, from_parts, imag, real
from prims.primitives.constants import literal
from prims.primitives.uniform import uniform_value


def _as_real(node: Node) -> Node | None:
    if not is_complex(node.dtype):
        return node
    if (number := uniform_value(node)) is not None:
        return None if number.imag else literal(number.real, real_dtype(node.dtype))
    if node.op not in (ew.convert, conj, ew.neg, ew.add, ew.sub, ew.mul, ew.div, ew.select):
        return None
    operands = [found for found in map(_as_real, node.inputs) if found]
    if len(operands) < len(node.inputs):
        return None
    return build.convert(operands[0], real_dtype(node.dtype)) if node.op in (ew.convert, conj) else node.op(*operands)


def with_real_values(function: Program) -> Program | None:
    """The function with a real dtype, if it is real or only does arithmetic on real numbers that it made complex."""
    if not is_complex(function.outputs[0].dtype):
        return function
    if _as_real(function.outputs[0]) is None:
        return None
    return Program.build(function.input_types, lambda *xs: [_as_real(function.inline(*xs)[0])])


def parts_of(x: Node) -> list[Node]:
    return [real(x), imag(x)] if is_complex(x.dtype) else [x]


def in_parts(function: Program) -> list[Program]:
    """The function, or its real and imaginary parts. They take the `parts_of` its inputs."""

    def part(at: int) -> Callable[..., Sequence[Node]]:
        def apply(*parts: Node) -> list[Node]:
            rest = iter(parts)
            whole = [from_parts(next(rest), next(rest)) if is_complex(x.dtype) else next(rest) for x in function.inputs]
            return [parts_of(function.inline(*whole)[0])[at]]

        return apply

    types = [y.type for x in function.inputs for y in parts_of(x)]
    return [Program.build(types, part(at)) for at in range(len(parts_of(function.outputs[0])))]
