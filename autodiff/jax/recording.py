"""A JAX function, traced and imported with respect to the floats among some of its arguments."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import jax
from jax import lax

from autodiff.derivatives.requests import FORWARD
from autodiff.jax import importing
from autodiff.jax.programs import Flags, requested
from autodiff.jax_import.conventions import imitating
from autodiff.jax_import.function import partition
from autodiff.jax_import.jaxprs import Body
from autodiff.tracing.recording import Argnums, Function, TreeDef, chosen_positions
from prims.ir.graph import Op
from prims.ir.program import Program
from prims.ir.types import has_tangent
from prims.primitives.control import split, uncompress, varies_over


@dataclass(frozen=True)
class Layout:
    """A pytree of arrays, by JAX's types."""

    tree: TreeDef
    types: tuple[Any, ...]

    @property
    def floats(self) -> list[bool]:
        return [has_tangent(type_.dtype) for type_ in self.types]

    def values(self, leaves: Sequence[Any]) -> Any:
        return self.tree.unflatten(list(map(importing.typed_like, leaves, self.types)))

    def derivatives(self, of_floats: Sequence[Any]) -> Any:
        """As in JAX, what is no float has a zero of the dtype float0."""
        leaves = uncompress(of_floats, self.floats)
        return Layout(self.tree, tuple(type_.to_tangent_aval() for type_ in self.types)).values(leaves)

    def matching(self, derivatives: Any) -> list[Any]:
        """The leaves of the tangents or cotangents that belong to floats."""
        leaves, tree = jax.tree.flatten(derivatives)
        expected = [(type_.shape, type_.to_tangent_aval().dtype) for type_ in self.types]
        if tree != self.tree or [(type_.shape, type_.dtype) for type_ in map(jax.typeof, leaves)] != expected:
            raise TypeError("the tangents or cotangents do not have the types of their values")
        return list(compress(leaves, self.floats))

    def zeros(self) -> Any:
        return self.tree.unflatten([jax.numpy.zeros(type_.shape, type_.dtype) for type_ in self.types])


@dataclass
class Recording:
    """The program takes the float arguments, then what the function closed over. It gives the outputs, then aux."""

    body: Body
    program: Program
    operands: list[Any]
    arguments: Layout
    outputs: Layout
    aux: Layout
    with_static_aux: Function

    @property
    def wrt(self) -> Flags:
        count = sum(self.arguments.floats)
        return [at < count for at in range(len(self.operands))]

    @property
    def of(self) -> Flags:
        return [*self.outputs.floats, *[False] * len(self.aux.types)]

    def request(self, op: Op, **params: Any) -> Program:
        return requested(op, self.program, self.wrt, self.of, **params)

    def call(self, program: Program, linear: Sequence[Any] = ()) -> list[Any]:
        """Run a program of the operands and some tangents or cotangents, and the function's prints with it."""
        results = importing.call(program, self.operands, linear)
        importing.report(self.body, list(compress(self.operands, self.wrt)))
        return results

    def evaluate(
        self, request: Program, linear: Sequence[Any] = (), *, value: bool = True
    ) -> tuple[Any, Any, list[Any]]:
        """The output if its `value` is wanted, the aux, and the flat derivatives."""
        count = len(self.outputs.types)
        results = self.call(request if value else Program(request.inputs, request.outputs[count:]), linear)
        output, aux, derivatives = split(results, count * value, len(self.aux.types))
        return (
            self.outputs.values(output) if value else None,
            self.with_static_aux(self.aux.values(aux)),
            list(derivatives),
        )


def of_chosen(name: str, fun: Function, argnums: Argnums, args: Any, kwargs: Any) -> tuple[Function, tuple[Any, ...]]:
    """The function of the arguments `argnums` alone, and those."""
    positions = chosen_positions(name, argnums, len(args))

    def partial(*chosen: Any) -> Any:
        given = dict(zip(positions, chosen))
        return fun(*[given.get(at, arg) for at, arg in enumerate(args)], **kwargs)

    return partial, tuple(args[at] for at in positions)


def record(name: str, fun: Function, primals: Sequence[Any], has_aux: bool = False, mode: str = FORWARD) -> Recording:
    """`mode` is that of JAX's transform, whose conventions the program gets."""
    tree: TreeDef
    leaves, tree = jax.tree.flatten(tuple(primals))
    arguments, found = Layout(tree, tuple(map(jax.typeof, leaves))), []

    def on_floats(*floats: Any) -> list[Any]:
        given = iter(floats)
        result = fun(*tree.unflatten([next(given) if flag else x for x, flag in zip(leaves, arguments.floats)]))
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("with has_aux=True the function must return a pair")
        output, aux = result if has_aux else (result, None)
        outputs, output_tree = jax.tree.flatten(output)
        aux_arrays, with_static_aux = partition(aux, jax.core.Tracer)
        found.extend([output_tree, with_static_aux])
        return [*outputs, *aux_arrays]

    floats = list(compress(leaves, arguments.floats))
    body = importing.trace(on_floats, floats)
    (output_tree, with_static_aux), types = found, tuple(var.aval for var in body.jaxpr.outvars)
    with imitating(mode):
        program, captured = importing.read(name, body)
    operands, count = [*floats, *captured], output_tree.num_leaves
    shards = frozenset().union(*map(varies_over, operands))
    if any(varies_over(type_) != shards for type_ in types):
        raise NotImplementedError("under shard_map, some of the function's results vary by shard and others do not")
    aux = Layout(jax.tree.structure([0] * (len(types) - count)), types[count:])
    return Recording(body, program, operands, arguments, Layout(output_tree, types[:count]), aux, with_static_aux)


def summed_over_shards(cotangents: Sequence[Any], arguments: Layout) -> list[Any]:
    """Under shard_map, the cotangent of what the shards share is the sum of theirs."""
    types = compress(arguments.types, arguments.floats)
    extra = [tuple(sorted(varies_over(g) - varies_over(type_))) for g, type_ in zip(cotangents, types)]
    return [lax.psum(g, axes) if axes else g for g, axes in zip(cotangents, extra)]
