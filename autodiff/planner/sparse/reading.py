"""A program that reads Jacobians at index arrays goes in. It comes out with those entries, and without the matrices.

    in:  jacobian(stencil)(u)[rows, columns], and hessian(network)(x)[at, at]
    out: the entries of a sparse matrix, and one jvp of a jvp for each of `at`

The places move back through views and pointwise operators until they reach a request.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from autodiff.derivatives import gathering, masks, requests, slicing
from autodiff.planner.descending import in_every_body, replacing
from autodiff.planner.inlining import FEW_DIRECTIONS
from autodiff.planner.jets import Facts
from autodiff.planner.known import KnownValues
from autodiff.planner.recursion import Steps, each, recurse
from autodiff.planner.request_analysis import specialized
from autodiff.planner.sparse import coordinates as placing
from autodiff.planner.sparse.coordinates import Coordinates, common_shape, gathered
from autodiff.planner.sparse.jacobians import FOUND, most_entries, sparse_entries
from autodiff.planner.sparse.linear_maps import pinned_modes
from autodiff.planner.sparse.pattern import TooDense
from prims.cost import WORK_PER_EQUATION, work
from prims.ir.graph import PICK, Node, copy_equation, fold, topological
from prims.ir.program import Program
from prims.ir.types import BOOL, ArrayType, Shape, is_float, replaced, without
from prims.primitives import build, elementwise, shape

# A smaller matrix is built whole.
_LEAST_ENTRIES = 64
# For up to this many directions, no time is spent on looking for a pattern.
_FEW_PASSES = 16
# A sparse matrix may take this many more equations than the passes. Any further ones must save work.
_FREE_EQUATIONS = 300
_VIEWS = (shape.transpose, shape.broadcast, shape.reshape, shape.slice_, slicing.strided_slice, slicing.diagonal)


def is_matrix(node: Node) -> bool:
    """Whether the node is a block of a Jacobian that is worth reading in part."""
    if node.op is not PICK or (request := node.inputs[0]).op is not requests.jacobian:
        return False
    return node.params["index"] >= len(request.params["body"].outputs) and node.size >= _LEAST_ENTRIES


def _gives_matrix(node: Node) -> bool:
    return is_matrix(node) or (node.op is requests.vmap and any(map(_gives_matrix, node.params["body"].nodes)))


def read_entries(program: Program, plan: Callable[[Program], Program], *, diagonals: bool) -> Program:
    """Without `diagonals`, those and a few fixed entries are left to demand, where they collapse with other terms."""
    reads = (gathering.gather, slicing.diagonal) if diagonals else (gathering.gather,)

    def change(body: Program) -> Program:
        reader = _Reader(plan)
        instead = lambda node: node.op in reads and (read := reader.instead_of(node, diagonals)) and [read]
        return replacing(body, instead) if any(node.op in reads for node in body.nodes) else body  # type: ignore[arg-type]

    return in_every_body(program, _gives_matrix, change)


class _Dense(Exception):
    """The matrix is best built whole."""


class _Reader:
    def __init__(self, plan: Callable[[Program], Program], in_one_pass: bool = False) -> None:
        """`in_one_pass` says that the read is inside a jvp that stands for one column of another."""
        self.plan, self.in_one_pass, self.known = plan, in_one_pass, KnownValues()
        self._holds: dict[Node, bool] = {}
        self._memo: dict[tuple[object, ...], object] = {}

    def _shows_matrix(self, node: Node) -> bool:
        def derive(node: Node, operands: list[bool]) -> list[bool]:
            if node.op is requests.jacobian:
                return list(map(is_matrix, node.results))
            if node.op is requests.vmap:
                return list(map(self._shows_matrix, node.params["body"].outputs))
            return [(node.op.pointwise or node.op in _VIEWS) and any(operands)] * len(node.types)

        return fold([node], self._holds, derive)[0]

    def instead_of(self, node: Node, diagonals: bool) -> Node | None:
        if not node.size or not self._shows_matrix(node.inputs[0]):
            return None
        if node.op is slicing.diagonal:
            own = placing.everywhere(node.shape)
            coordinates: Coordinates = (*own, own[-1])
        else:
            listed = self.known(node.inputs[1]) if node.inputs[1].ndim == 2 else None
            is_simple = listed is not None and (len(listed) <= FEW_DIRECTIONS or np.all(np.diff(listed, axis=0) == 1))
            if is_simple and not diagonals:
                return None
            coordinates = placing.of_gather(node, self.known)
        return self.read(node.inputs[0], coordinates, node.shape)

    def read(self, node: Node, coordinates: Coordinates, target: Shape) -> Node | None:
        try:
            return recurse((self._at, node, coordinates, target), self._memo)  # type: ignore[no-any-return]
        except _Dense:
            return None

    def _at(self, node: Node, coordinates: Coordinates, target: Shape) -> Steps[Node]:
        if is_matrix(node):
            return build.convert(self._entries(node, coordinates, target), node.dtype)
        if node.op is PICK and self._shows_matrix(node):
            return self._in_each(node, coordinates, target)
        if node.op.pointwise and (node.size > math.prod(target) or self._shows_matrix(node)):
            return node.op(*(yield from each((self._at, x, coordinates, target) for x in node.inputs)), **node.params)
        if (moved := placing.in_operand(node, coordinates, len(target))) is not None:
            return (yield self._at, node.inputs[0], moved, target)  # type: ignore[no-any-return]
        return gathered(node, coordinates, target)

    def _in_each(self, stacked: Node, coordinates: Coordinates, target: Shape) -> Node:
        """A read of all the matrices of a map moves into the map. JAX's `vmap` leaves it outside."""
        request, (first, *places) = stacked.inputs[0], coordinates
        body, size, which = request.params["body"], request.params["size"], self.known(first)
        axis = first.shape.index(size) if size in first.shape else None
        if axis is None or which is None or target[axis] != size or not np.array_equal(which.ravel(), range(size)):
            raise _Dense
        shared = {x: build.take_one(x, axis, 0) for x in places if not x.level and x.shape[axis] == 1}
        own = {
            x: build.move_axis(build.broadcast_to(x, replaced(x.shape, axis, size)), axis, 0)
            for x in places
            if x not in shared
        }

        def in_one(*inputs: Node) -> list[Node]:
            given = dict(zip(own, inputs)) | dict(zip(shared, fold(list(shared.values()), {}, copy_equation)))
            y, rest = body.inline(*inputs[len(own) :])[stacked.params["index"]], without(target, (axis,))
            if (read := _Reader(self.plan).read(y, tuple(given[x] for x in places), rest)) is None:
                raise _Dense
            return [read]

        each_one = Program.build(
            [*[x.type._replace(shape=x.shape[1:]) for x in own.values()], *body.input_types], in_one
        )
        params = {"body": each_one, "mapped": len(own) + request.params["mapped"], "size": size}
        return build.move_axis(requests.vmap.bind([*own.values(), *request.inputs], params)[0], 0, axis)

    def _entries(self, block: Node, coordinates: Coordinates, target: Shape) -> Node:
        request = block.inputs[0]
        body, wrt = request.params["body"], request.params["wrt"]
        of, at = divmod(block.params["index"] - len(body.outputs), len(wrt))
        order = [wrt[at], *[k for k in range(len(body.inputs)) if k != wrt[at]]]
        alone = Program([body.inputs[k] for k in order], [body.outputs[request.params["of"][of]]])
        function, arguments = specialized(alone, [request.inputs[k] for k in order], 1, Facts())
        (x, *_), (y,) = function.inputs, function.outputs
        if not (is_float(x.dtype) and is_float(y.dtype)):
            raise _Dense
        rows, columns = coordinates[: y.ndim], coordinates[y.ndim :]
        pins, counts = pinned_modes(function, 1), [math.prod(common_shape(side)) for side in (rows, columns)]
        forward = requests.REVERSE not in pins and (requests.FORWARD in pins or counts[1] <= counts[0])
        passes, whole = counts[forward], x.size if requests.FORWARD in pins else y.size if pins else min(x.size, y.size)
        if self.in_one_pass and forward and passes == 1:
            return self._by_passes(function, arguments, rows, columns, target, forward)
        if (needed := min(passes, whole)) > _FEW_PASSES and (
            found := self._sparse(function, arguments, rows, columns, target, needed)
        ):
            return found
        if passes >= whole:
            raise _Dense
        return self._by_passes(function, arguments, rows, columns, target, forward)

    def _sparse(
        self,
        function: Program,
        arguments: list[Node],
        rows: Coordinates,
        columns: Coordinates,
        target: Shape,
        passes: int,
    ) -> Node | None:
        """The entries from a sparse matrix, if that is less work than so many passes."""
        (x, *_), (y,), planned = function.inputs, function.outputs, cache(self.plan)
        largest = max(node.size for node in function.walk() if node.types)
        try:
            # A pattern that is dense inside the function is given up early.
            assembly, found = sparse_entries(
                function, arguments, 1, planned, min(most_entries(), passes * largest // 2)
            )
        except TooDense:
            return None
        places = []
        for side, like in ((rows, y), (columns, x)):
            flat = build.broadcast_to(placing.raveled(side, like.shape, len(target)), target)
            value = self.known(flat)
            places.append(build.reshape(flat, (flat.size,)) if value is None else value.ravel())
        own, one_pass = topological([assembly.values], set(arguments)), planned(function).nodes
        further = max(0, len(own) - 2 * len(one_pass) - _FREE_EQUATIONS)
        if work(own).total + WORK_PER_EQUATION * further > passes * work(one_pass).total * 2:
            return None
        return build.reshape(FOUND(assembly.at((places[0], places[1])), structure=f"entries of {found}"), target)

    def _by_passes(
        self,
        function: Program,
        arguments: list[Node],
        rows: Coordinates,
        columns: Coordinates,
        target: Shape,
        forward: bool,
    ) -> Node:
        """One jvp for each column that is read, or one vjp for each row."""
        chosen, others = (columns, rows) if forward else (rows, columns)
        sizes = np.broadcast_shapes(common_shape(chosen), (1,) * len(target))
        mapped = [axis for axis, size in enumerate(sizes) if size != 1]
        order, count = mapped + [axis for axis in range(len(target)) if axis not in mapped], math.prod(sizes)
        rest = tuple(target[axis] for axis in order[len(mapped) :])

        def listed(x: Node) -> Node:
            """With one first axis for all the passes."""
            lined_up = build.transpose(build.broadcast_to(x, np.broadcast_shapes(x.shape, sizes)), order)
            return build.reshape(lined_up, (count, *lined_up.shape[len(mapped) :]))

        def one_pass(*inputs: Node) -> list[Node]:
            unit, places, given = (
                inputs[: len(chosen)],
                inputs[len(chosen) : -len(arguments)],
                inputs[-len(arguments) :],
            )
            direction = _unit((function.inputs if forward else function.outputs)[0].type, unit)
            if not forward:
                params = {"body": function, "wrt": (0,), "of": (0,), "mode": requests.REVERSE}
                return [gathered(requests.gradient.bind([*given, direction], params)[-1], places, rest)]
            body = Program.build([x.type for x in (*given, *places)], lambda *xs: [self._inside(function, xs, rest)])
            return [requests.derivative.bind([*given, *places, direction], {"body": body, "wrt": (0,), "of": (0,)})[-1]]

        operands = [listed(x) for x in (*chosen, *others)]
        if count == 1:
            (result,) = one_pass(*[build.reshape(x, x.shape[1:]) for x in operands], *arguments)
        else:
            body = Program.build(
                [*[x.type._replace(shape=x.shape[1:]) for x in operands], *[x.type for x in arguments]], one_pass
            )
            (result,) = requests.vmap.bind(
                [*operands, *arguments], {"body": body, "mapped": len(operands), "size": count}
            )
        return build.transpose(build.reshape(result, [target[axis] for axis in order]), np.argsort(order).tolist())

    def _inside(self, function: Program, inputs: Sequence[Node], target: Shape) -> Node:
        """The function's output at some places. If that is itself a Jacobian, as in a Hessian, it is not built."""
        count, inner = len(function.inputs), _Reader(self.plan, in_one_pass=True)
        (y,), places = function.inline(*inputs[:count]), tuple(inputs[count:])
        return (inner._shows_matrix(y) and inner.read(y, places, target)) or gathered(y, places, target)


def _unit(type_: ArrayType, coordinates: Sequence[Node]) -> Node:
    here = build.full(ArrayType(type_.shape, BOOL), True)
    for axis, x in enumerate(coordinates):
        own = elementwise.eq(build.positions(type_.shape, axis), build.broadcast_to(build.reshape(x, ()), type_.shape))
        here = elementwise.and_(here, own) if axis else own
    return build.keep_where(masks.incidental(here), build.full(type_, 1))
