"""Derivatives of tensors with respect to tensors, as in Paddle and PyTorch."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import jax

from autodiff.derivatives import requests
from autodiff.derivatives.requests import identity
from autodiff.runtime.leaves import find_leaves, inside_jax
from autodiff.tracing import edges, history
from autodiff.tracing.errors import user_facing
from autodiff.tracing.operators import deliver
from autodiff.tracing.promotion import as_node, as_tensor
from autodiff.tracing.recording import matching, require_float_input, require_float_output
from autodiff.tracing.tensor import Array, ArrayLike, Tensor
from autodiff.tracing.traces import VARIABLE, close, state, variables
from prims.ir.graph import Node, placeholder, topological
from prims.ir.types import is_complex
from prims.primitives import build, elementwise


@user_facing
def variable(array: ArrayLike) -> Tensor:
    """A tensor that `gradients` can be taken with respect to. What is computed from it is recorded, and run when read.

    Outside a transform it starts a new graph from the value of `array`; inside one it stays part of the trace.
    """
    tensor = as_tensor(array)
    if state.traces:
        node = identity(tensor._node)
        variables.add(node)
    else:
        node = placeholder(tensor._node.type, VARIABLE)
        (node.known,) = history.evaluate([tensor._node])
    return Tensor(node)


@user_facing
def evaluate(tree: Any) -> Any:
    """Compute the tensors of a pytree in one compiled program, and give JAX arrays. Inside a transform, do nothing."""
    leaves, structure = jax.tree.flatten(tree)
    nodes = [as_node(leaf) for leaf in leaves if isinstance(leaf, Tensor)]
    if state.traces:
        return tree
    values = iter(history.evaluate(nodes))
    return jax.tree.unflatten(structure, [next(values) if isinstance(leaf, Tensor) else leaf for leaf in leaves])


class _Origin(NamedTuple):
    """What a request of `gradients` was made from, in case a later call asks about a tensor inside its body."""

    outputs: Sequence[Node]
    inputs: Sequence[Node]
    cotangents: Sequence[Node]


_origins: WeakKeyDictionary[Node, _Origin] = WeakKeyDictionary()
# The requests whose inputs were themselves computed from a gradient, as in a descent from its second step on.
_later_steps: WeakSet[Node] = WeakSet()


def _downstream(outputs: Sequence[Node], inputs: Sequence[Node]) -> set[Node]:
    """The nodes up to `outputs` that read one of `inputs`, directly or not."""
    oldest, sources = min(node.serial for node in inputs), set(inputs)
    found: set[Node] = set()
    for node in topological(outputs, enter=lambda node: node.serial >= oldest):
        read = (*node.inputs, *history.swallowed_by(node))
        if not (found.isdisjoint(read) and sources.isdisjoint(read)):
            found.add(node)
    return found


def _shift(outputs: Sequence[Node], shifts: dict[Node, Node], done: dict[Node, Any]) -> list[Node]:
    """The outputs, with its shift added to each node in `shifts`, also inside the bodies of earlier requests."""
    oldest = min(node.serial for node in shifts)
    for node in topological(outputs, done, lambda node: node.serial >= oldest):
        operands = tuple(done.get(x, x) for x in node.inputs)
        if operands == node.inputs and history.swallowed_by(node).isdisjoint(shifts):
            done[node] = node
        elif node in _origins:
            done[node] = _request(*[_shift(nodes, shifts, done) for nodes in _origins[node]])
        else:
            done[node] = Node(node.op, operands, node.params, node.types)
        if node in shifts:
            done[node] = elementwise.add(done[node], shifts[node])
    return [done.get(output, output) for output in outputs]


def _request(outputs: Sequence[Node], inputs: Sequence[Node], cotangents: Sequence[Node]) -> Node:
    inside, origin = _downstream(outputs, inputs), _Origin(outputs, inputs, cotangents)
    swallowed = frozenset(inside).union(*map(history.swallowed_by, inside))
    if not swallowed.isdisjoint(inputs):
        # Cutting the graph at an input would lose the paths that run through it, so differentiate in a shift of it.
        shifts = {node: build.zeros(node.type) for node in inputs}
        outputs, inputs = _shift(outputs, shifts, {}), list(shifts.values())
        inside = _downstream(outputs, inputs)
    program, captured = close(inputs, outputs, inside.__contains__)
    body = edges.RequestBody(program, swallowed)
    positions = {"wrt": tuple(range(len(inputs))), "of": tuple(range(len(outputs)))}
    request = requests.gradient(*inputs, *captured, *cotangents, body=body, **positions, mode=requests.REVERSE)
    _origins[request] = origin
    history.swallow(request, swallowed)
    return request


def _keep_pace(request: Node, inputs: Sequence[Node]) -> None:
    """Compute a descent step by step. Left until it is read, it would be one program that is as long as the loop."""
    earlier = [] if state.traces else [node for node in history.pending(inputs) if node in _origins]
    if earlier:
        _later_steps.add(request)
    if any(node in _later_steps for node in earlier) and not inside_jax(find_leaves(inputs)):
        history.evaluate(inputs)


def _as_list(tensors: Any) -> list[Any]:
    return list(tensors) if isinstance(tensors, list | tuple) else [tensors]


@user_facing
def gradients(outputs: Any, inputs: Any, grad_outputs: Any = None, *, allow_unused: bool = False) -> Array:
    """The gradient of `sum(outputs * grad_outputs)` in `inputs`, which can be differentiated again.

    `outputs` is a tensor or a list, and an omitted `grad_outputs`, or a `None` in it, stands for ones. `inputs` is a
    tensor, a list or another pytree, and the result is laid out likewise. An input may be an intermediate: paths that
    run through it from another input still count. An input that the outputs were not computed from is an error,
    unless `allow_unused` asks for zeros. So is a path that the edge of a transform hides, as between two results of a
    `vmap`.
    """
    targets = [as_tensor(output) for output in _as_list(outputs)]
    sources, structure = jax.tree.flatten(inputs)
    for number, source in enumerate(sources):
        if not isinstance(source, Tensor):
            raise TypeError(
                f"gradients: input {number} is a plain array, so nothing records its use; make it with ad.variable"
            )
        require_float_input("gradients", f"input {number}", as_node(source))
    weights = [None] * len(targets) if grad_outputs is None else _as_list(grad_outputs)
    if len(weights) != len(targets):
        raise ValueError(
            f"gradients: there are {len(targets)} outputs and {len(weights)} grad_outputs; give one for each"
        )
    cotangents = []
    for number, (target, weight) in enumerate(zip(targets, weights)):
        require_float_output("gradients", f"output {number}", target._node)
        if weight is None and is_complex(target.dtype):
            raise TypeError(
                f"gradients: output {number} is complex, and ones would give the gradient of its real part alone. "
                "Differentiate its .real and .imag apart, or pass grad_outputs"
            )
        given = (
            None if weight is None else matching("gradients", "grad_outputs", weight, [target], jax.tree.structure(0))
        )
        cotangents += given or [build.full(target._node.type, 1)]
    distinct = list(dict.fromkeys(source._node for source in sources))
    if not distinct:
        return inputs
    nodes = [target._node for target in targets]
    edges.require_none_hidden(nodes, distinct)
    request = _request(nodes, distinct, cotangents)
    swallowed = history.swallowed_by(request)
    used = {*nodes, *swallowed}.union(*[node.inputs for node in swallowed])
    for number, source in enumerate(sources):
        if source._node not in used and not allow_unused:
            raise ValueError(
                f"gradients: the outputs were not computed from input {number}, {source._node.type}. Pass the very "
                "tensor that the model read (indexing makes a new one), or allow_unused=True for zeros"
            )
    _keep_pace(request, distinct)
    found = dict(zip(distinct, request.results[len(targets) :]))
    return deliver(jax.tree.unflatten(structure, [Tensor(found[source._node]) for source in sources]))
