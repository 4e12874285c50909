"""Implicit differentiation: the derivative of a root comes from its equation, not from the steps that found it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import jax
import numpy as np

from autodiff.derivatives.custom import custom_call
from autodiff.derivatives.forward import jvp_program, push_forward
from autodiff.derivatives.implicit import Implicit
from autodiff.derivatives.linear_solves import LinearSolve, linear_solve
from autodiff.derivatives.linearity import LinearMap
from autodiff.derivatives.rule import Tangents
from autodiff.runtime.scalars import EXTENSIBLE
from autodiff.tracing.bodies import Body, all_captured, describe, tracing_body
from autodiff.tracing.errors import UnknownValueError, user_facing
from autodiff.tracing.operators import deliver
from autodiff.tracing.promotion import as_tensor
from autodiff.tracing.reading import known_value, read
from autodiff.tracing.recording import Function, TreeDef, flatten, leaf_path, require_float_input
from autodiff.tracing.sources import defined_at
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import state
from autodiff.transforms.differentiation import jvp
from prims.ir.graph import Node, Params
from prims.ir.program import Program
from prims.primitives import build, elementwise
from prims.primitives.control import split


@dataclass(frozen=True)
class _Root(Implicit):
    """`residual(x, operands)` is zero at the first results x, and `inverse(x, operands, y)` inverts its Jacobian."""

    exact: bool
    source: str = field(default="", compare=False)

    def __str__(self) -> str:
        return "implicit"

    @property
    def solves_exactly(self) -> bool:
        return self.exact

    def residual_change(self, node: Node, of_results: Tangents, of_operands: Tangents) -> Tangents:
        residual, count = node.params["residual"], len(node.params["residual"].outputs)
        return push_forward(residual, [*node.results[:count], *node.inputs], [*of_results[:count], *of_operands])[1]

    def solve(self, node: Node, sides: Tangents) -> Tangents:
        inverse: Program = node.params["inverse"]
        residual, count = node.params["residual"], len(sides)
        point, filled = [*node.results[:count], *node.inputs], list(map(build.or_zeros, sides, node.types))
        if LinearMap(inverse, count).transposable:
            return inverse.inline(*point, *filled)
        # Its steps would not give the derivative of an iterative solve either, so that is implicit too.
        both, _ = jvp_program(residual, [at < count for at in range(len(point))], [True] * count)
        programs = {"body": inverse, "product": Program(both.inputs, both.outputs[count:])}
        params = {key: Program([*p.inputs[-count:], *p.inputs[:-count]], p.outputs) for key, p in programs.items()}
        return linear_solve.bind([*filled, *point], {**params, "rule": _Iterated("custom_root")})


class _Iterated(LinearSolve):
    def transposed_params(self, node: Node) -> Params:
        raise ValueError(
            "custom_root: reverse mode needs a tangent_solve that is linear in y and has no while_loop of its own. "
            "Use xp.linalg.gmres(g, y)[0] or xp.linalg.solve(ad.jacobian(g)(y), y), or forward mode (ad.jvp, ad.jacfwd)"
        )


EXTENSIBLE[custom_call("custom_root")] = lambda params, body: len(body.outputs) if body is params["inverse"] else 0
EXTENSIBLE[linear_solve] = lambda params, body: 0


def require_like(what: str, returned: Any, name: str, expected: Any) -> None:
    """Two pytrees of tensors must agree in structure and types."""
    found, wanted = (
        (structure, [x._node.type for x in leaves]) for leaves, structure in map(jax.tree.flatten, (returned, expected))
    )
    if found != wanted:
        raise TypeError(
            f"{what} returned {describe(*found)}; it must have the structure, shapes and dtypes of {name}, "
            f"{describe(*wanted)}"
        )


def with_aux(what: str, solve: Function, has_aux: bool) -> Function:
    """The solver as one that returns a pair (solution, aux)."""

    def both(*args: Any) -> tuple[Any, Any]:
        found = solve(*args)
        if has_aux and not (isinstance(found, tuple | list) and len(found) == 2):
            raise TypeError(f"{what} must return a pair (solution, aux), since has_aux=True")
        return tuple(found) if has_aux else (found, None)

    return both


def _trace(function: Function, like: Sequence[Tensor], structure: TreeDef, values: Sequence[Node] = ()) -> Body:
    """Trace `function` on arguments `like` these. If it needs the first ones' `values`, it holds for those alone."""

    def trace(sources: Sequence[Node]) -> Body:
        with tracing_body("custom_root", differentiates=bool(sources)) as body:
            inputs = [body.input(x._node.type, x._weak, source) for x, source in zip_longest(like, sources)]
            return body.close(function(*structure.unflatten(inputs)))

    with suppress(UnknownValueError):
        return trace(())
    return trace(values)


def _trace_solver(solve: Function, f: Function, guess: Sequence[Tensor], structure: TreeDef) -> Body:
    try:
        with tracing_body("custom_root") as body:
            return body.close(solve(f, *structure.unflatten(body.like(guess))))
    except (TypeError, ValueError, SystemError):
        # Compiled solvers fail on a tensor in ways of their own. A real fault comes up again.
        return _run_solver(solve, f, guess, structure)


def _run_solver(solve: Function, f: Function, guess: Sequence[Tensor], structure: TreeDef) -> Body:
    """Run a solver that cannot be traced, such as SciPy's. Nothing differentiates it, so it may read any value."""

    def on_arrays(x: Any) -> Any:
        if any(isinstance(leaf, Tensor) for leaf in jax.tree.leaves(x)):
            return f(x)
        # However often the solver calls it, nothing of a call stays.
        with state.replaced(operations=state.operations, peeked=dict(state.peeked)):
            values = jax.tree.map(as_tensor, f(jax.tree.map(as_tensor, x)))
            return jax.tree.map(lambda y: np.array(read(y, "custom_root: this solver", detaches=False)), values)

    with jax.ensure_compile_time_eval(), tracing_body("custom_root") as body:
        body.trace.constant = True
        inputs = [body.input(x._node.type, x._weak, x._node) for x in guess]
        starts = [x if (value := known_value(x)) is None else jax.numpy.asarray(value) for x in inputs]
        return body.close(solve(on_arrays, *structure.unflatten(starts)))


@user_facing
def custom_root(
    f: Function, initial_guess: Any, solve: Function, tangent_solve: Function, has_aux: bool = False
) -> Any:
    """The root `solve(f, initial_guess)` of `f`, with derivatives of every order in all that `f` closes over.

    `solve` is never differentiated, so it may use `while_loop`, or SciPy where values are known. `tangent_solve(g, y)`
    returns the x with `g(x) == y` for a linear `g`: `y / g(1.0)` for a scalar, `xp.linalg.solve(ad.jacobian(g)(y), y)`
    for a vector. With `has_aux`, `solve` and this function return `(root, aux)`, and aux is a constant to derivatives.
    """
    both = root_and_aux(f, initial_guess, with_aux("custom_root: solve", solve, has_aux), tangent_solve, exact=False)
    return both if has_aux else both[0]


def root_and_aux(f: Function, initial_guess: Any, solve: Function, tangent_solve: Function, *, exact: bool) -> Any:
    """A user's `tangent_solve` may be an approximation on purpose. An `exact` one is not."""
    guess, structure = flatten("custom_root", "initial_guess", initial_guess)
    one, two = jax.tree.structure((initial_guess,)), jax.tree.structure((initial_guess, initial_guess))
    solver = _trace_solver(solve, f, guess, one)
    found, _ = solver.unflatten(solver.program.outputs)
    root, returned = jax.tree.flatten(found)
    if returned != structure or [x.shape for x in root] != [x.shape for x in guess]:
        raise TypeError(
            f"custom_root: solve returned {describe(returned, [x._node.type for x in root])}; it must have the "
            f"structure and shapes of initial_guess, {describe(structure, [x._node.type for x in guess])}"
        )
    for at, x in enumerate(root):
        require_float_input("custom_root", f"the root{leaf_path(found, at)}", x._node)
    values = solver.program.inline(*[x._node for x in guess], *solver.captured)[: len(root)]
    residual = _trace(f, root, one, values)
    require_like("custom_root: f", residual.unflatten(residual.program.outputs), "the root", found)
    inverted = lambda x, y: tangent_solve(lambda v: jvp(f, (x,), (v,))[1], y)
    inverse = _trace(inverted, root * 2, two, values)
    require_like("custom_root: tangent_solve", inverse.unflatten(inverse.program.outputs), "the root", found)

    starts, captured = [x._node for x in guess], all_captured([solver, residual, inverse])
    # The guess is an operand that only the solver reads.
    operands = [*[elementwise.stop_gradient(x) for x in starts], *captured]
    program = inverse.taking(operands)
    x, y, rest = split(program.inputs, len(root), len(root))
    programs = {"residual": residual.taking(operands), "inverse": Program([*x, *rest, *y], program.outputs)}
    rule = _Root(exact, defined_at(tangent_solve))
    results = custom_call("custom_root").bind(operands, {"body": solver.taking(captured), **programs, "rule": rule})
    return deliver(solver.unflatten(results))
