"""Stacking for the GPU, where a step is bound by its launches and its traffic to memory.

The values that travel through a layer become one array. Then the layer has one product on the way forward, one on
the way back and one for the gradient of its weights, and XLA fuses the pointwise work between them into the stacking.

- `a @ w`, `b @ w` become `[a; b] @ w`.
- `aᵀ @ c + bᵀ @ d` becomes `[a; b]ᵀ @ [c; d]`, which reads the same stacks.

The new axis comes just before the last. So the values of one row lie together, and a sharded batch stays as it is.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import reduce
from itertools import starmap

from prims.ir.graph import Node, consumers, copy_equation, fold, substitute
from prims.ir.program import Program
from prims.ir.types import Shape
from prims.passes.layout import stored
from prims.passes.siblings import independent_groups
from prims.primitives import build, elementwise as ew
from prims.primitives.contraction import dot, make_spec, split_spec
from prims.primitives.reduction import reduce_sum
from prims.primitives.shape import concatenate, reshape
from prims.target import MIB

# The order in which each set of values is stacked, so that all products read one array.
Orders = dict[frozenset[Node], tuple[Node, ...]]
_MOST_STACKED = 32
# Reading and writing this many bytes outlasts a launch. Then it takes several values to repay their stack.
_BYTES_PER_LAUNCH, _LEAST_LARGE = 4 * MIB, 4


def stack_products(program: Program) -> Program:
    sums = _sums_of_products(program)
    summed = {term for groups in sums.values() for terms in groups for term in terms}
    siblings = independent_groups(program, lambda node: None if node in summed else _shared_weights(node))
    if not sums and not siblings:
        return program
    orders: Orders = {}
    for terms in (terms for groups in sums.values() for terms in groups):
        _align(terms, (0, 1), orders)

    def build_outputs(*inputs: Node) -> list[Node]:
        new: dict[Node, Node] = dict(zip(program.inputs, inputs))

        def visit(node: Node, operands: list[Node]) -> Sequence[Node]:
            if node not in sums:
                return node.rebuild(operands)
            groups = [([fold(y.inputs, new, visit) for y in terms], terms[0].params["spec"]) for terms in sums[node]]
            return [reduce(ew.add, starmap(_end_to_end, groups))]

        for group in (part for whole in siblings for part in _in_parts(whole) if len(part) > 1):
            _align(group, (_travelling(group[0]),), orders)
            new.update(zip(group, _side_by_side(group[0], [fold(node.inputs, new, visit) for node in group])))
        return fold(program.outputs, new, visit)

    return _sum_from_stacks(Program.build(program.input_types, build_outputs))


def _sum_from_stacks(program: Program) -> Program:
    """The gradient of a bias reads its part of a stack. Otherwise that part is stored first, by a kernel of its own."""
    places = {
        part.inputs[0]: (node, at)
        for node in program.nodes
        if node.op is concatenate and node.params["axis"] == node.ndim - 2
        for at, part in enumerate(node.inputs)
        if part.op is reshape and part.inputs[0].ndim > 1 and part.shape == _with_new_axis(part.inputs[0].shape)
    }
    readers, feeding = consumers(program.nodes), set[Node]()
    for node in reversed(program.nodes):
        feeding.update([node] if any(y.op is dot or y in feeding for y in readers[node]) else [])
    # What leads to a product could lead to the stack itself.
    sums = [y for y in program.nodes if y.op is reduce_sum and y.inputs[0] in places and y not in feeding]
    new = {}
    for node in sums:
        stack, at = places[node.inputs[0]]
        if any(y.op is dot for y in readers[stack]):
            (new[node],) = node.rebuild([build.take_one(stored(stack), stack.ndim - 2, at)])
    return Program(program.inputs, substitute(program.outputs, new)).rewrite(copy_equation) if new else program


def _with_new_axis(shape: Shape) -> Shape:
    return (*shape[:-1], 1, shape[-1])


def _in_parts(products: list[Node]) -> list[list[Node]]:
    large = max(x.type.nbytes for x in products[0].inputs) >= _BYTES_PER_LAUNCH
    size = 1 if large and len(products) < _LEAST_LARGE else _MOST_STACKED
    return [products[at : at + size] for at in range(0, len(products), size)]


def _travelling(product: Node) -> int:
    """The position of the larger operand."""
    return int(product.inputs[1].size > product.inputs[0].size)


def _shared_weights(node: Node) -> Hashable:
    if node.op is not dot or not node.level or node.inputs[1 - (at := _travelling(node))].size > node.size:
        return None
    return node.params["spec"], at, node.inputs[1 - at], node.inputs[at].type


def _sums_of_products(program: Program) -> dict[Node, list[list[Node]]]:
    """The sums of nothing but products over rows, each with its terms in groups of like ones.

    Any other term may be there to cancel what comes before it.
    """
    readers, outputs = consumers(program.nodes), set(program.outputs)
    terms: dict[Node, list[Node]] = {}
    for node in program.nodes:
        if node.op is dot and node.size <= min(x.size for x in node.inputs):
            terms[node] = [node]
        elif node.op is ew.add and all(x in terms and len(readers[x]) == 1 and x not in outputs for x in node.inputs):
            terms[node] = terms.pop(node.inputs[0]) + terms.pop(node.inputs[1])
    sums = {}
    for node, own in terms.items():
        alike = defaultdict(list)
        for term in own:
            alike[term.params["spec"], *[x.type for x in term.inputs]].append(term)
        if len(alike) < len(own):
            sums[node] = [part for group in alike.values() for part in _in_parts(group)]
    return sums


def _align(products: list[Node], sides: Sequence[int], orders: Orders) -> None:
    """Put products in the order of a stack that they read, and note the order of those that are new."""
    for at in sides:
        if order := orders.get(frozenset(node.inputs[at] for node in products)):
            products.sort(key=lambda node: order.index(node.inputs[at]))
    for at in sides:
        side = tuple(node.inputs[at] for node in products)
        orders.setdefault(frozenset(side), side)


def _new_axis(rank: int) -> int:
    return max(rank - 1, 0)


def _stacked(names: str) -> str:
    return names[: _new_axis(len(names))] + "*" + names[_new_axis(len(names)) :]


def _stack(parts: Sequence[Node]) -> Node:
    return build.stack(parts, _new_axis(parts[0].ndim))


def _side_by_side(first: Node, operands: list[list[Node]]) -> list[Node]:
    at, (*names, result) = _travelling(first), split_spec(first.params["spec"])
    spec = make_spec(_stacked(names[at]), names[1 - at], _stacked(result))
    product = dot(_stack([pair[at] for pair in operands]), operands[0][1 - at], spec=spec)
    return [build.take_one(product, _new_axis(len(result)), number) for number in range(len(operands))]


def _end_to_end(terms: list[list[Node]], spec: str) -> Node:
    if len(terms) == 1:
        return dot(*terms[0], spec=spec)
    left, right, result = split_spec(spec)
    return dot(*map(_stack, zip(*terms)), spec=make_spec(_stacked(left), _stacked(right), result))
