"""A linear solver of the user's, with derivatives that come from the equation."""

from functools import partial
from typing import Any

import jax

from autodiff.derivatives.linear_solves import LinearSolve, linear_solve
from autodiff.extending.roots import require_like, with_aux
from autodiff.numpy.creation import zeros_like
from autodiff.tracing.bodies import Body, all_captured, tracing_body
from autodiff.tracing.errors import user_facing
from autodiff.tracing.operators import deliver
from autodiff.tracing.recording import Function, flatten, leaf_path, require_float_input
from autodiff.tracing.tensor import Tensor
from autodiff.transforms.differentiation import vjp

_NAME = "custom_linear_solve"


@user_facing
def custom_linear_solve(
    matvec: Function,
    b: Any,
    solve: Function,
    transpose_solve: Function | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """The x with `matvec(x) == b`, as `solve(matvec, b)` finds it. `matvec` is linear, and `b` any pytree.

    It has derivatives of every order in `b` and in all that `matvec` closes over. Each is another call of `solve`,
    which is never differentiated, and is trusted to converge. Reverse mode needs `transpose_solve(vecmat, b)`, where
    `vecmat` is the transpose of `matvec`, or `symmetric=True`. With `has_aux`, the solvers and this function return
    `(x, aux)`, and aux is a constant to derivatives.
    """
    sides, structure = flatten(_NAME, "b", b)
    for at, x in enumerate(sides):
        require_float_input(_NAME, f"b{leaf_path(b, at)}", x._node)

    def trace(what: str, function: Function) -> Body:
        with tracing_body(_NAME) as open_:
            result, aux = function(structure.unflatten([open_.input(x._node.type) for x in sides]))
            body = open_.close((result, aux))
        require_like(f"{_NAME}: {what}", body.unflatten(body.program.outputs)[0], "b", structure.unflatten(sides))
        return body

    def solving(what: str, solver: Function, operator: Function) -> Body:
        return trace(what, partial(with_aux(f"{_NAME}: {what}", solver, has_aux), operator))

    def vecmat(y: Any) -> Any:
        return vjp(matvec, jax.tree.map(zeros_like, y))[1](y)[0]

    traced = {"product": trace("matvec", lambda x: (matvec(x), None)), "body": solving("solve", solve, matvec)}
    if transpose_solve is not None:
        traced["transposed"] = solving("transpose_solve", transpose_solve, matvec if symmetric else vecmat)
    elif symmetric:
        traced["transposed"] = traced["body"]
    captured = all_captured(list(traced.values()))
    params = {name: body.taking(captured) for name, body in traced.items()}
    rule = LinearSolve(_NAME, bool(symmetric))
    results = linear_solve.bind([*[x._node for x in sides], *captured], {**params, "rule": rule})
    x, aux = traced["body"].unflatten(results)
    both = deliver((jax.tree.map(lambda leaf: Tensor(leaf._node), x), aux))
    return both if has_aux else both[0]
