"""Sparse Jacobians and Hessians, with the pattern found from the program."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import sparse as jax_sparse
from scipy import sparse

from autodiff import numpy as xp, planner
from autodiff.derivatives import masks, requests
from autodiff.derivatives.custom import as_written
from autodiff.derivatives.products import PRODUCTS
from autodiff.planner.jets import Facts
from autodiff.planner.preparing import prepared
from autodiff.planner.request_analysis import specialized
from autodiff.planner.sparse.jacobians import FOUND, most_entries, sparse_entries
from autodiff.planner.sparse.pattern import AT_TRACED_INDICES, TooDense
from autodiff.runtime.caching import BoundedCache, Describer, settings
from autodiff.runtime.executable import footprint
from autodiff.tracing.errors import user_facing
from autodiff.tracing.operators import deliver
from autodiff.tracing.reading import known_value
from autodiff.tracing.recording import Argnums, Function, chosen_positions, record, transformed
from autodiff.tracing.tensor import Tensor
from autodiff.transforms.differentiation import grad
from prims.ir.graph import Node, Op
from prims.ir.options import LimitError
from prims.ir.program import Program
from prims.ir.types import has_tangent, is_float
from prims.primitives import elementwise, shape
from prims.primitives.constants import literal
from prims.primitives.convolution import conv

_KEEPING_ZEROS = (*masks.VIEWS, shape.reverse, elementwise.convert, elementwise.neg, requests.identity)
# A larger kernel is taken for weights, and not read at each call.
_LARGEST_STENCIL = 1024
_FOR_MIXING = "Differentiate the parts before and after that operator on their own"
_FOR_TRACED_INDICES = "Close over the indices so that they are known, list each point's neighbours in a row of a table"


@dataclass(frozen=True, eq=False)
class _Pattern:
    """Known rows and columns. They belong to the structure of the pytree, so they stay known inside any transform."""

    rows: np.ndarray
    columns: np.ndarray

    @cached_property
    def _hash(self) -> int:
        return hash((self.rows.tobytes(), self.columns.tobytes()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, _Pattern):
            return self is other
        return np.array_equal(self.rows, other.rows) and np.array_equal(self.columns, other.columns)


class SparseMatrix:
    """A matrix with the numbers `data` at the places `(rows, columns)`. Numbers at one place add up.

    It is a pytree. Where the program's indices are known, `rows` and `columns` are NumPy arrays that list each place
    once, row by row, and `data` is the only leaf. Where they are traced, all three are leaves.
    """

    def __init__(self, data: Any, places: Any, shape: tuple[int, int]) -> None:
        self.data, self._places, self.shape = data, places, shape

    @property
    def rows(self) -> Any:
        """The row of each number."""
        return self._places.rows if isinstance(self._places, _Pattern) else self._places[0]

    @property
    def columns(self) -> Any:
        """The column of each number."""
        return self._places.columns if isinstance(self._places, _Pattern) else self._places[1]

    def _flattened(self) -> tuple[Any, Any]:
        pattern = self._places if isinstance(self._places, _Pattern) else None
        return (self.data, *(() if pattern else self._places)), (pattern, self.shape)

    @classmethod
    def _unflattened(cls, static: Any, leaves: Any) -> "SparseMatrix":
        return cls(leaves[0], static[0] or tuple(leaves[1:]), static[1])

    def __repr__(self) -> str:
        return f"SparseMatrix(shape={self.shape}, data={self.data!r})"

    def _require_one(self) -> None:
        if self.data.ndim != 1:
            raise ValueError("this is a batch of sparse matrices, from vmap or scan; use it inside vmap, or take one")

    @user_facing
    def __matmul__(self, other: Any) -> Any:
        """The product with a dense vector or matrix."""
        self._require_one()
        if xp.ndim(other) not in (1, 2) or xp.shape(other)[0] != self.shape[1]:
            raise ValueError(
                f"a sparse matrix of shape {self.shape} cannot multiply the shape {xp.shape(other)}; pass "
                f"{self.shape[1]} entries, or a matrix with as many rows, flattened as the function's arguments are"
            )
        factors = xp.reshape(self.data, (-1, *[1] * (xp.ndim(other) - 1)))
        return xp.segment_sum(factors * xp.take(other, self.columns, axis=0), self.rows, self.shape[0])

    @user_facing
    def to_scipy(self) -> Any:
        """A `scipy.sparse.csr_array`, with the numbers at one place summed."""
        self._require_one()
        return sparse.csr_array((np.asarray(self.data), (np.asarray(self.rows), np.asarray(self.columns))), self.shape)

    @user_facing
    def to_bcoo(self) -> Any:
        """A `jax.experimental.sparse.BCOO`."""
        self._require_one()
        known, leaves = isinstance(self._places, _Pattern), (self.data, xp.stack([self.rows, self.columns], axis=1))
        make = partial(jax_sparse.BCOO, shape=self.shape, indices_sorted=known, unique_indices=known)
        # Its constructor refuses tensors, but as a pytree it can hold them until they leave the transform.
        like = jax.eval_shape(make, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves])
        return jax.tree.unflatten(jax.tree.structure(like), leaves)


jax.tree_util.register_pytree_node(SparseMatrix, SparseMatrix._flattened, SparseMatrix._unflattened)


class _Assembled(NamedTuple):
    """The program gives the numbers, and then the rows and columns unless the pattern is known."""

    program: Program
    pattern: _Pattern | None


_assembled: BoundedCache[_Assembled] = BoundedCache(256 * 2**20)


def _is_read_by(body: Program, x: Node, ops: Container[Op]) -> bool:
    """Whether an input of the body, or a view of it, is an operand of one of the operators."""
    views = {x}
    for node in body.nodes:
        if views.isdisjoint(node.inputs):
            continue
        if node.op in ops:
            return True
        if node.op in _KEEPING_ZEROS:
            views.add(node)
        inner = node.params.get("body")
        if inner and any(_is_read_by(inner, own, ops) for own, y in zip(inner.inputs, node.inputs) if y in views):
            return True
    return False


def _structural(body: Program, position: int, operand: Node) -> Node | None:
    """As a literal, a known operand that shapes the pattern: indices, a mask, a stencil, or a mostly zero matrix."""
    if operand.level or not isinstance(operand.dtype, np.dtype):
        return None
    if not has_tangent(operand.dtype):
        most_nonzeros = operand.size
    elif operand.size <= _LARGEST_STENCIL and _is_read_by(body, body.inputs[position], [conv]):
        most_nonzeros = operand.size - 1
    elif operand.ndim > 1 and _is_read_by(body, body.inputs[position], PRODUCTS):
        most_nonzeros = operand.size // 2
    else:
        return None
    value = known_value(Tensor(operand))
    return None if value is None or np.count_nonzero(value) > most_nonzeros else literal(value)


def _assemble(name: str, body: Program, count: int) -> _Assembled:
    patterns: list[_Pattern] = []

    params = {"body": body, "wrt": tuple(range(count)), "of": tuple(range(len(body.outputs))), "mode": requests.FORWARD}
    # Only what a request differentiates is prepared for it.
    dense = prepared(Program.build(body.input_types, lambda *inputs: requests.jacobian.bind(inputs, params)))

    def build(*inputs: Node) -> Sequence[Node]:
        (request,) = dense.inline(*inputs)[-1].inputs
        function, arguments = specialized(request.params["body"], request.inputs, count, Facts())
        try:
            with as_written(False):
                assembly, found = sparse_entries(function, arguments, count, planner.plan_prepared, most_entries())
        except TooDense as error:
            remedy = _FOR_TRACED_INDICES if AT_TRACED_INDICES in str(error) else _FOR_MIXING
            raise LimitError(
                f"{name}: {error} mixes the entries, so the matrix is dense and has over {most_entries():,} of them. "
                f"{remedy}, use ad.jvp or ad.hvp with a matrix-free solver, or raise the limit with "
                "ad.options(max_jacobian_bytes=...)"
            ) from None
        data, (rows, columns) = assembly.listed()
        if isinstance(rows, np.ndarray) and isinstance(columns, np.ndarray):
            rows.flags.writeable = columns.flags.writeable = False
            patterns.append(_Pattern(rows, columns))
        return [FOUND(data, structure=found), *[x for x in (rows, columns) if isinstance(x, Node)]]

    return _Assembled(Program.build(body.input_types, build), patterns[0] if patterns else None)


def _matrix(name: str, f: Function, argnums: Argnums, args: Any, kwargs: Any) -> Any:
    recording = record(name, f, args, kwargs, chosen_positions(name, argnums, len(args)), has_aux=False)
    sides, count = (recording.outputs, recording.arguments), len(recording.arguments)
    if not all(sides):
        raise TypeError(f"{name}: the function's arguments and its output must each hold an array")
    if not all(is_float(x.dtype) for side in sides for x in side):
        raise TypeError(f"{name}: the arguments and the output must be real; pass and return real and imaginary parts")
    fixed = {at: _structural(recording.body, at, x) for at, x in enumerate(recording.operands) if at >= count}
    passed = [at for at in range(len(recording.operands)) if fixed.get(at) is None]

    def with_literals(*inputs: Node) -> list[Node]:
        given = fixed | dict(zip(passed, inputs))
        return recording.body.inline(*[given[at] for at in sorted(given)])  # type: ignore[arg-type]

    body = Program.build([recording.operands[at].type for at in passed], with_literals)
    key = body.described(Describer(unread_rules_alike=False)), count, settings()
    if (assembled := _assembled.get(key)) is None:
        assembled = _assemble(name, body, count)
        _assembled.put(
            key, assembled, footprint(body, compiled=False) + 3 * footprint(assembled.program, compiled=False)
        )
    data, *places = map(Tensor, assembled.program.inline(*[recording.operands[at] for at in passed]))
    height, width = (sum(x.size for x in side) for side in sides)
    return deliver(SparseMatrix(data, assembled.pattern or tuple(places), (height, width)))


@user_facing
def sparse_jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """The Jacobian as a `SparseMatrix`. Its pattern is found from the program, and holds at every point.

    It has a row for each entry of the output and a column for each entry of the arguments `argnums`, both flattened
    in the order of their leaves.
    """
    return transformed(
        f, "sparse_jacobian", lambda *args, **kwargs: _matrix("sparse_jacobian", f, argnums, args, kwargs)
    )


@user_facing
def sparse_hessian(f: Function, argnums: Argnums = 0) -> Function:
    """The Hessian of the scalar `f` as a `SparseMatrix` with both triangles, laid out as by `sparse_jacobian`."""
    slope = grad(f, argnums)
    return transformed(
        f, "sparse_hessian", lambda *args, **kwargs: _matrix("sparse_hessian", slope, argnums, args, kwargs)
    )
