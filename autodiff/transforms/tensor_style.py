"""Derivatives of tensors with respect to tensors, as in Paddle and PyTorch."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax

from autodiff.core import execution, requests
from autodiff.core.errors import user_facing
from autodiff.core.operators import deliver, identity
from autodiff.core.tensor import Array, ArrayLike, Tensor, as_node, as_tensor
from autodiff.core.tracing import VARIABLE, close, state
from autodiff.transforms.recording import matching, require_float_input, require_float_output
from prims import build
from prims.ir.graph import Node, fold, placeholder, topological
from prims.primitives import elementwise


@user_facing
def variable(array: ArrayLike) -> Tensor:
    """A tensor that `gradients` can be taken with respect to. What is computed from it is recorded, and run when read.

    Outside a transform it starts a new graph from the value of `array`; inside one it stays part of the trace.
    """
    tensor = as_tensor(array)
    if state.traces:
        return Tensor(identity(tensor._node))
    node = placeholder(tensor._node.type, VARIABLE)
    (node.known,) = execution.evaluate([tensor._node])
    return Tensor(node)


@user_facing
def evaluate(tree: Any) -> Any:
    """Compute the tensors of a pytree in one compiled program, and give JAX arrays. Inside a transform, do nothing."""
    leaves, structure = jax.tree.flatten(tree)
    nodes = [as_node(leaf) for leaf in leaves if isinstance(leaf, Tensor)]
    if state.traces:
        return tree
    values = iter(execution.evaluate(nodes))
    return jax.tree.unflatten(structure, [next(values) if isinstance(leaf, Tensor) else leaf for leaf in leaves])


class _Origin(NamedTuple):
    """What a request of `gradients` was made from, in case a later call asks about a tensor inside its body."""

    outputs: Sequence[Node]
    inputs: Sequence[Node]
    cotangents: Sequence[Node]
    swallowed: frozenset[Node]


_origins: WeakKeyDictionary[Node, _Origin] = WeakKeyDictionary()


def _downstream(outputs: Sequence[Node], inputs: Sequence[Node]) -> set[Node]:
    """The nodes up to `outputs` that read one of `inputs`, directly or not."""
    oldest, sources = min(node.serial for node in inputs), set(inputs)
    found: set[Node] = set()
    for node in topological(outputs, enter=lambda node: node.serial >= oldest):
        origin = _origins.get(node)
        read = (*node.inputs, *origin.swallowed) if origin else node.inputs
        if not (found.isdisjoint(read) and sources.isdisjoint(read)):
            found.add(node)
    return found


def _shift(outputs: Sequence[Node], shifts: dict[Node, Node], done: dict[Node, Any]) -> list[Node]:
    """The outputs, with its shift added to each node in `shifts`, also inside the bodies of earlier requests."""
    for node in topological(outputs, done):
        origin = _origins.get(node)
        if origin and (not origin.swallowed.isdisjoint(shifts) or any(done[x] is not x for x in node.inputs)):
            done[node] = _request(*[_shift(nodes, shifts, done) for nodes in origin[:3]]).results
        else:
            fold(
                [],
                done,
                lambda node, inputs: node.results if tuple(inputs) == node.inputs else node.rebuild(inputs),
                [node],
            )
        if node in shifts:
            done[node] = elementwise.add(done[node], shifts[node])
    return [done[output] for output in outputs]


def _request(outputs: Sequence[Node], inputs: Sequence[Node], cotangents: Sequence[Node]) -> Node:
    inside = _downstream(outputs, inputs)
    hidden = [_origins[node].swallowed for node in inside if node in _origins]
    origin = _Origin(outputs, inputs, cotangents, frozenset(inside).union(*hidden))
    if not inside.isdisjoint(inputs) or any(not nodes.isdisjoint(inputs) for nodes in hidden):
        # Cutting the graph at an input would lose the paths that run through it, so differentiate in a shift of it.
        shifts = {node: build.zeros(node.type) for node in inputs}
        outputs, inputs = _shift(outputs, shifts, {}), list(shifts.values())
        inside = _downstream(outputs, inputs)
    body, captured = close(inputs, outputs, inside.__contains__)
    positions = {"wrt": tuple(range(len(inputs))), "of": tuple(range(len(outputs)))}
    request = requests.gradient(*inputs, *captured, *cotangents, body=body, **positions, mode=requests.REVERSE)
    _origins[request] = origin
    return request


def _as_list(tensors: Any) -> list[Any]:
    return list(tensors) if isinstance(tensors, list | tuple) else [tensors]


@user_facing
def gradients(outputs: Any, inputs: Any, grad_outputs: Any = None, *, allow_unused: bool = False) -> Array:
    """The gradient of `sum(outputs * grad_outputs)` in `inputs`, which can be differentiated again.

    `outputs` is a tensor or a list, and an omitted `grad_outputs`, or a `None` in it, stands for ones. `inputs` is a
    tensor, a list or another pytree, and the result is laid out likewise. An input may be an intermediate: paths that
    run through it from another input still count. An input that the outputs were not computed from is an error,
    unless `allow_unused` asks for zeros.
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
        given = (
            None if weight is None else matching("gradients", "grad_outputs", weight, [target], jax.tree.structure(0))
        )
        cotangents += given or [build.full(target._node.type, 1)]
    distinct = list(dict.fromkeys(source._node for source in sources))
    if not distinct:
        return inputs
    nodes = [target._node for target in targets]
    request = _request(nodes, distinct, cotangents)
    used = {*nodes, *_origins[request].swallowed}
    used.update(*[node.inputs for node in _origins[request].swallowed])
    for number, source in enumerate(sources):
        if source._node not in used and not allow_unused:
            raise ValueError(
                f"gradients: the outputs were not computed from input {number}, {source._node.type}. Pass the very "
                "tensor that the model read (indexing makes a new one), or allow_unused=True for zeros"
            )
    found = dict(zip(distinct, request.results[len(targets) :]))
    return deliver(jax.tree.unflatten(structure, [Tensor(found[source._node]) for source in sources]))
