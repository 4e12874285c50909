"""Our named derivatives, for JAX functions."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from autodiff import higher_order, sparse_matrices
from autodiff.jax import fallback, importing
from autodiff.jax.recording import of_chosen, record
from autodiff.runtime.leaves import leaf_of
from autodiff.tracing.errors import user_facing
from autodiff.tracing.promotion import as_node
from autodiff.tracing.recording import Argnums, Function, TreeDef, transformed
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import state, tracing


def _on_jax(name: str, f: Function, primals: Sequence[Any], build: Callable[..., Any], *directions: Any) -> Any:
    """`build(f, primals, *directions)`, which is written for tensors."""
    recording = record(name, f, primals)
    if not all(recording.arguments.floats):
        raise TypeError(f"{name}: there is no derivative with respect to integers. Pass floats (1.0, not 1)")
    linear_tree: TreeDef
    tree: TreeDef
    linear, linear_tree = jax.tree.flatten(directions)
    types = [*recording.program.input_types, *[as_node(importing.as_operand(x)).type for x in linear]]
    count, operands = len(recording.arguments.types), len(recording.operands)
    with fallback.nesting(), state.replaced(traces={}), tracing(name) as trace:
        inputs = [trace.input(type_) for type_ in types]
        # What the function closed over stays in sight if it is known: its indices shape a sparse matrix.
        closed_over = [
            x if isinstance(value, jax.core.Tracer) else leaf_of(value)
            for x, value in zip(inputs[count:operands], recording.operands[count:])
        ]

        def on_tensors(*arguments: Any) -> Any:
            results = recording.program.inline(*map(as_node, jax.tree.leaves(arguments)), *closed_over)
            return recording.outputs.tree.unflatten(list(map(Tensor, results)))

        weak = [Tensor(x, jax.typeof(value).weak_type) for x, value in zip(inputs[operands:], linear)]
        point = recording.arguments.tree.unflatten(list(map(Tensor, inputs[:count])))
        outputs, tree = jax.tree.flatten(build(on_tensors, point, *linear_tree.unflatten(weak)))
        program, captured = importing.close(inputs, list(map(as_node, outputs)))
    try:
        return tree.unflatten(recording.call(program, [*linear, *captured]))
    except fallback.PlanningError as error:
        raise error.__cause__ or error from None


def _in_arguments(name: str, f: Function, argnums: Argnums, transform: Callable[[Function, Argnums], Any]) -> Function:
    def derivative(*args: Any, **kwargs: Any) -> Any:
        function, primals = of_chosen(name, f, argnums, args, kwargs)
        chosen = tuple(range(len(primals))) if isinstance(argnums, Sequence) else 0
        return _on_jax(name, function, primals, lambda g, point: transform(g, chosen)(*point))

    return transformed(f, name, derivative)


@user_facing
def laplacian(f: Function, argnums: Argnums = 0) -> Function:
    """`ad.laplacian` of a JAX function."""
    return _in_arguments("laplacian", f, argnums, higher_order.laplacian)


@user_facing
def hessian_diagonal(f: Function, argnums: Argnums = 0) -> Function:
    """`ad.hessian_diagonal` of a JAX function."""
    return _in_arguments("hessian_diagonal", f, argnums, higher_order.hessian_diagonal)


@user_facing
def sparse_jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """`ad.sparse_jacobian` of a JAX function."""
    return _in_arguments("sparse_jacobian", f, argnums, sparse_matrices.sparse_jacobian)


@user_facing
def sparse_hessian(f: Function, argnums: Argnums = 0) -> Function:
    """`ad.sparse_hessian` of a JAX function."""
    return _in_arguments("sparse_hessian", f, argnums, sparse_matrices.sparse_hessian)


@user_facing
def derivative(f: Function, *axes: Any, argnums: Argnums = 0) -> Function:
    """`ad.derivative` of a JAX function."""
    return _in_arguments("derivative", f, argnums, lambda g, chosen: higher_order.derivative(g, *axes, argnums=chosen))


@user_facing
def hvp(f: Function, x: Any, v: Any) -> Any:
    """`ad.hvp` of a JAX function."""
    return _on_jax("hvp", f, (x,), lambda g, point, along: higher_order.hvp(g, point[0], along), v)


@user_facing
def taylor(f: Function, x: Any, v: Any, order: int) -> list[Any]:
    """`ad.taylor` of a JAX function."""
    return list(_on_jax("taylor", f, (x,), lambda g, point, along: higher_order.taylor(g, point[0], along, order), v))
