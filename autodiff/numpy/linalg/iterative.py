"""Linear systems without a matrix. `A` and the preconditioner `M` are matrices, or linear functions of pytrees like
`b`. Each solver returns `(x, info)`, with derivatives of every order in `b` and in all that `A` closes over. It has
converged, and `info` is 0, when the norm of `b - A(x)` is at most `max(tol * norm(b), atol)`. Where only rounding keeps
it above that, up to `norm(b)` times the cube root of the dtype's epsilon passes too.
"""

import operator as python
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from autodiff.derivatives.linear_solves import LinearSolve, as_linear_map, linear_solve, transposed_product
from autodiff.numpy.arithmetic import maximum, minimum
from autodiff.numpy.creation import asarray, astype, zeros, zeros_like
from autodiff.numpy.joining import concatenate
from autodiff.numpy.linalg import krylov
from autodiff.numpy.linalg.krylov import Map, Method, length
from autodiff.numpy.logic import where
from autodiff.tracing.bodies import Body, all_captured, describe, trace_apart, tracing_body
from autodiff.tracing.operators import on_nodes, operator
from autodiff.tracing.promotion import as_inexact, promote
from autodiff.tracing.recording import TreeDef, flatten
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from autodiff.transforms.control import while_loop
from prims.ir.graph import Node, Params, placeholder
from prims.ir.program import Program
from prims.ir.types import INT32, ArrayType, float_limits, is_complex

DEFAULT_TOLERANCE = 1e-5


@dataclass(frozen=True)
class _Layout:
    """How the leaves of a pytree lie in one vector."""

    structure: TreeDef
    types: tuple[ArrayType, ...]

    def __str__(self) -> str:
        return describe(self.structure, self.types)

    @property
    def vector(self) -> ArrayType:
        widest = promote(*[zeros((), dtype) for dtype in (np.float32, *[x.dtype for x in self.types])])[0][0]
        return ArrayType((sum(x.size for x in self.types),), widest.dtype)

    def leaves(self, what: str, tree: Any) -> list[Tensor]:
        leaves, structure = flatten("the solver", what, tree)
        if structure != self.structure or [x.shape for x in leaves] != [x.shape for x in self.types]:
            found = describe(structure, [x._node.type for x in leaves])
            raise ValueError(f"{what} is {found}; it must have the structure and shapes of b, {self}")
        return leaves

    def widened(self, leaves: Sequence[Tensor]) -> "_Layout":
        both = [promote(zeros(*type_), x)[0][0].type for type_, x in zip(self.types, leaves)]
        return _Layout(self.structure, tuple(both))

    def join(self, leaves: Sequence[Tensor]) -> Any:
        return concatenate([astype(x, self.vector.dtype).reshape(x.size) for x in leaves] or [zeros(0)])

    def split(self, vector: Tensor) -> Any:
        ends = np.cumsum([x.size for x in self.types]).tolist()
        parts = [vector[end - x.size : end].reshape(x.shape) for x, end in zip(self.types, ends)]
        typed = [astype(part if is_complex(x.dtype) else part.real, x.dtype) for x, part in zip(self.types, parts)]
        return self.structure.unflatten(typed)


def _trace_map(what: str, given: Any, layout: _Layout) -> tuple[Body, _Layout]:
    """The map on flat vectors, and a layout that is wide enough for what it returns."""
    if not callable(given) and (len(np.shape(given)) != 2 or len(set(np.shape(given))) != 1):
        raise ValueError(f"{what} must be a function or a square matrix, but it has the shape {np.shape(given)}")
    with tracing_body(what) as body:
        x = layout.split(body.input(layout.vector))
        leaves = layout.leaves(f"{what}(b)", given(x) if callable(given) else given @ x)
        wide = layout.widened(leaves)
        return body.close(wide.join(leaves)), wide


def _converge(
    method: Method, epsilon: float, apply: Map, precondition: Map, b: Tensor, x0: Tensor, *limits: Tensor
) -> tuple[Any, Any]:
    """Restart `method` until the true residual is small: its recurrence may have drifted, or broken down."""
    tol, atol, maxiter = limits
    # Squares of the scaled residuals stay in range.
    largest = abs(b).max()
    scale = where(largest == 0, 1, largest)
    size = length(b / scale)
    target = maximum(tol * size, atol / scale)
    aim = maximum(target, epsilon * size)

    def residual(x: Tensor) -> tuple[Tensor, Tensor]:
        r = (b - apply(x)) / scale
        return r, length(r)

    # `exact` is what the norm would be without rounding.
    def going(carry: Any) -> Any:
        steps, _, _, norm, exact, improving = carry
        return (steps < maxiter) & (norm > target) & (improving | (exact > aim))

    def restart(carry: Any) -> Any:
        steps, x, r, before, exact, _ = carry
        change, claimed, taken = method(apply, precondition, r, aim, maxiter - steps)
        x = x + scale * change
        r, norm = residual(x)
        return steps + maximum(taken, 1), x, r, norm, minimum(exact / before * claimed, norm), norm < 0.5 * before

    x = where(largest == 0, 0, x0)
    r, norm = residual(x)
    steps, x, _, norm, exact, _ = while_loop(going, restart, (zeros_like(maxiter), x, r, norm, norm, True))
    converged = (norm <= target) | ((exact <= aim) & (norm <= epsilon ** (1 / 3) * size))
    return where(converged, x, np.nan), where(converged, 0, maximum(steps, 1))


@dataclass(frozen=True, kw_only=True)
class _Iterative(LinearSolve):
    """The operands are b, x0, tol, atol and maxiter, then what `product` and `preconditioner` read."""

    method: Method
    epsilon: float

    def params(self, product: Program, preconditioner: Program) -> Params:
        def solve(operands: list[Tensor]) -> Any:
            apply = lambda program, x: Tensor(program.inline(*[y._node for y in (x, *operands[1:])])[0])
            maps = partial(apply, product), partial(apply, preconditioner)
            return _converge(self.method, self.epsilon, *maps, *operands[:5])

        body = trace_apart(self.name, product.input_types, solve)
        return {"body": body, "product": product, "preconditioner": preconditioner, "rule": self}

    def transposed_params(self, node: Node) -> Params:
        """Any preconditioner gives the right solution, so one without a transpose stays as it is."""
        preconditioner = node.params["preconditioner"]
        if as_linear_map(preconditioner).transposable:
            preconditioner = transposed_product(preconditioner)
        return self.params(transposed_product(node.params["product"]), preconditioner)

    def for_derivatives(self, operands: Sequence[Node]) -> Sequence[Node]:
        """A guess and an absolute tolerance say nothing about a derivative, whose scale is arbitrary."""

        def relative(x0: Tensor, tol: Tensor, atol: Tensor) -> list[Any]:
            return [zeros_like(x0), where(tol > 0, tol, minimum(atol, DEFAULT_TOLERANCE)), zeros_like(atol)]

        return [*on_nodes(relative)(*operands[:3]), *operands[3:]]


def limit(name: str, value: ArrayLike, dtype: Any) -> Any:
    if np.ndim(value) or (isinstance(value, int | float) and not value >= 0):
        raise ValueError(f"{name} must be one number, 0 or more")
    return asarray(value, dtype)


def solve_iteratively(
    name: str, method: Method, A: Any, b: Any, x0: Any, tol: Any, atol: Any, maxiter: Any, M: Any
) -> tuple[Any, Array]:
    sides, structure = flatten(name, "b", b, as_inexact)
    layout, wide = None, _Layout(structure, tuple(x._node.type for x in sides))
    while layout != wide:
        layout, (product, wide) = wide, _trace_map("A", A, wide)
    preconditioner, widest = _trace_map("M", (lambda x: x) if M is None else M, wide)
    if widest.vector != wide.vector:
        raise TypeError(f"M returns {widest}, which is wider than the solution, {wide}; convert b or M")
    vector = wide.join(sides)
    guess = zeros_like(vector) if x0 is None else wide.join(wide.leaves("x0", x0))
    if not vector.size:
        return wide.split(vector), zeros((), INT32)
    real = abs(vector).dtype
    steps = min(10 * vector.size, np.iinfo(INT32).max) if maxiter is None else maxiter
    limits = limit("tol", tol, real), limit("atol", atol, real), limit("maxiter", steps, INT32)
    captured = all_captured([product, preconditioner])
    unread = [placeholder(x._node.type) for x in (guess, *limits)]
    programs = [body.taking([*unread, *captured]) for body in (product, preconditioner)]
    rule = _Iterative(name, method=method, epsilon=max(float(float_limits(x.dtype).eps) for x in wide.types))
    x, info = linear_solve.bind([*[x._node for x in (vector, guess, *limits)], *captured], rule.params(*programs))
    return wide.split(Tensor(x)), Tensor(info)


Operator = Callable[[Any], Any] | ArrayLike


@operator
def cg(
    A: Operator,
    b: Any,
    x0: Any = None,
    *,
    tol: ArrayLike = DEFAULT_TOLERANCE,
    atol: ArrayLike = 0.0,
    maxiter: ArrayLike | None = None,
    M: Operator | None = None,
) -> tuple[Any, Array]:
    """Conjugate gradients, for a Hermitian, positive definite `A` and `M`. `maxiter` defaults to 10 per entry of `b`.

    Unless it converges, `x` is NaN and `info` the number of iterations. A derivative is another solve, from zero and
    to the relative `tol`, and is NaN if that one fails.
    """
    return solve_iteratively("cg", krylov.conjugate_gradients, A, b, x0, tol, atol, maxiter, M)


@operator
def bicgstab(
    A: Operator,
    b: Any,
    x0: Any = None,
    *,
    tol: ArrayLike = DEFAULT_TOLERANCE,
    atol: ArrayLike = 0.0,
    maxiter: ArrayLike | None = None,
    M: Operator | None = None,
) -> tuple[Any, Array]:
    """BiCGSTAB, for a general `A`, with the conventions of `cg`. It restarts where it would break down."""
    method = krylov.stabilised_biconjugate_gradients
    return solve_iteratively("bicgstab", method, A, b, x0, tol, atol, maxiter, M)


@operator
def gmres(
    A: Operator,
    b: Any,
    x0: Any = None,
    *,
    tol: ArrayLike = DEFAULT_TOLERANCE,
    atol: ArrayLike = 0.0,
    restart: int = 20,
    maxiter: ArrayLike | None = None,
    M: Operator | None = None,
    solve_method: str = "batched",
) -> tuple[Any, Array]:
    """GMRES, for a general `A`, with the conventions of `cg`. `maxiter` counts cycles of `restart` steps.

    `solve_method` is "batched" or "incremental", and has no effect: a cycle always ends once it has converged.
    """
    if python.index(restart) < 1:
        raise ValueError(f"restart is {restart}; it must be 1 or more")
    if solve_method not in ("batched", "incremental"):
        raise ValueError(f"solve_method is {solve_method!r}; it must be 'batched' or 'incremental'")
    return solve_iteratively("gmres", krylov.MinimalResidual(int(restart)), A, b, x0, tol, atol, maxiter, M)
