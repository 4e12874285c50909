"""Paths that `gradients` cannot follow, because the edge of a transform cuts them.

A transform traces its function on placeholders and records one closed equation. Inside, nothing shows that one argument
was computed from another; outside, nothing shows that of its results. Such a path is found here, and refused.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from weakref import WeakSet

from autodiff.derivatives.rule import passes_derivatives
from autodiff.tracing import history
from autodiff.tracing.traces import Question, Trace, state
from prims.ir.graph import PICK, Node, topological
from prims.ir.program import Program, bodies
from prims.primitives.control import scan
from prims.primitives.shape import transpose


class HiddenPathError(ValueError):
    """`gradients` would miss a path from an input to the outputs."""


class RequestBody(Program):
    """A body that is a copy of nodes which the user may hold. It stays one object when its request is copied."""

    def __init__(self, program: Program, swallowed: Iterable[Node]) -> None:
        super().__init__(program.inputs, program.outputs)
        self.swallowed = WeakSet(swallowed)
        history.ever_swallowed.update(self.swallowed)


def _read_by(outputs: Collection[Node], oldest: int = 0) -> set[Node]:
    """The outputs and what their derivatives reach, up to the first nodes that were made before `oldest`."""
    passed = topological(outputs, enter=lambda node: node.serial >= oldest and passes_derivatives(node))
    return set(outputs).union(*[node.inputs for node in passed], *map(history.swallowed_by, passed))


def _operands(nodes: Iterable[Node]) -> list[Node]:
    return [x for node in nodes if passes_derivatives(node) for x in node.inputs]


def _related(read: Mapping[Node, Node], asked: Mapping[Node, Node]) -> bool:
    """Whether a node that is read stands for another that is asked about, or for something computed from one."""
    if not read or not asked:
        return False
    standing_for: dict[Node, set[Node]] = {}
    for inside, outside in asked.items():
        standing_for.setdefault(outside, set()).add(inside)
    if any(standing_for.get(outside, set()) - {inside} for inside, outside in read.items()):
        return True
    return not _read_by(_operands(read.values()), min(x.serial for x in standing_for)).isdisjoint(standing_for)


def _hidden_by_arguments(trace: Trace) -> HiddenPathError:
    return HiddenPathError(
        f"gradients: the outputs depend on an input through a value that enters {trace.transform} from outside, or "
        "from an earlier step, and that path cannot be followed. Compute that value inside the function. To leave the "
        "path out, mark the input there with x = ad.variable(x)"
    )


def _from_outside(question: Question, trace: Trace) -> list[Question]:
    """What the question comes to, in the nodes that the trace's arguments stand for and those that it closes over."""
    asked = {x: trace.origins.get(x, x) for x in question.inputs if x in trace.origins or x.serial < trace.start}
    if not asked:
        return []
    trace.questions.append(question)
    read = _read_by(question.outputs, trace.start)
    arguments = {x: trace.origins[x] for x in read if x in trace.origins}
    closed_over = {x: x for x in read if x.serial < trace.start}
    aliases = {x: origin for x, origin in asked.items() if x in trace.aliases}
    if _related(arguments, asked) or _related(closed_over, aliases):
        raise _hidden_by_arguments(trace)
    own = [origin for x, origin in asked.items() if x in trace.origins and x not in aliases]
    shared = [origin for x, origin in asked.items() if x not in trace.origins or x in aliases]
    return [Question([*arguments.values()], own), Question([*arguments.values(), *closed_over], shared)]


def require_none_between_steps(trace: Trace, following: Mapping[Node, Node]) -> None:
    """`following` gives the next value of each part of a loop's carry."""
    for outputs, inputs in trace.questions:
        carried = {x: following[x] for x in _read_by(outputs, trace.start) if x in following}
        earlier = _read_in_any_step(carried.values(), following, trace.start)
        behind = {x: trace.origins.get(x, x) for x in earlier if x in trace.origins or x.serial < trace.start}
        closed_over = {x for x in inputs if x.serial < trace.start}
        if _related(carried, {x: following[x] for x in inputs if x in following}) or (
            closed_over and not _read_by(behind.values(), min(x.serial for x in closed_over)).isdisjoint(closed_over)
        ):
            raise _hidden_by_arguments(trace)


def _read_in_any_step(outputs: Collection[Node], following: Mapping[Node, Node], oldest: int = 0) -> set[Node]:
    read = _read_by(outputs, oldest)
    while more := {following[x] for x in following.keys() & read} - read:
        read |= _read_by(more, oldest)
    return read


def _may_have_swallowed(equation: Node, node: Node) -> bool:
    """In a closed body only copies are left, so any intermediate of the same kind might be the node."""
    body = equation.params.get("body")
    return isinstance(body, RequestBody) and any(
        x.op is node.op and x.types == node.types for part in body.nodes for x in part.inputs
    )


def _hidden_in_body(equation: Node, body: Program, asked: int, others: set[int]) -> bool:
    """Whether one of the `others` among the equation's results is computed from the result that is `asked` about."""
    count, params = len(body.outputs), equation.params
    if asked >= count:
        return False
    outputs = [body.outputs[at] for at in others if at < count]
    if max(others) >= count:
        # A derivative depends on what its function's value was computed from.
        outputs += _operands(body.outputs[at] for at in params["of"])
    stacked = equation.op is scan and asked >= params["carries"]
    following = dict(zip(body.inputs[params["consts"] :], body.outputs[: params["carries"]])) if stacked else {}
    read, node = _read_in_any_step(outputs, following), body.outputs[asked]
    return node in read or any(_may_have_swallowed(x, node) for x in read) or _hiding(read, node) is not None


def _result_behind(node: Node) -> Node | None:
    """The node as one of several results of an equation. `vmap` moves the mapped axis after that."""
    result = node.inputs[0] if node.op is transpose else node
    return result if result.op is PICK else None


def _hiding(read: Collection[Node], node: Node) -> Node | None:
    """The equation that gives `node`, if another of its results is read and was computed from that one."""
    if (result := _result_behind(node)) is None:
        return None
    (equation,), asked = result.inputs, result.params["index"]
    others = {x.params["index"] for x in read if x.op is PICK and x.inputs[0] is equation} - {asked}
    # The steps that find a root play no part in its derivatives.
    if not others or "residual" in equation.params:
        return None
    programs = [body for body in bodies(equation.params) if body is not equation.params.get("test")]
    return equation if any(_hidden_in_body(equation, body, asked, others) for body in programs) else None


def _swallows_unseen(equation: Node, nodes: Collection[Node]) -> bool:
    """Whether a transform has closed over a request of `gradients` that ran through one of the nodes."""
    if history.swallowed_by(equation):
        return False
    parts = [equation, *[part for body in bodies(equation.params) for part in body.walk()]]
    inner = [body for part in parts if isinstance(body := part.params.get("body"), RequestBody)]
    return any(node in body.swallowed for body in inner for node in nodes)


def require_none_hidden(outputs: Sequence[Node], inputs: Sequence[Node]) -> None:
    questions = [Question(outputs, inputs)]
    for trace in reversed(state.traces.values()):
        _require_none_among_results(questions)
        questions = [outer for question in questions for outer in _from_outside(question, trace) if outer.inputs]
    _require_none_among_results(questions)


def _require_none_among_results(questions: Sequence[Question]) -> None:
    for outputs, inputs in questions:
        results = list(filter(None, map(_result_behind, inputs)))
        swallowed = [x for x in inputs if x in history.ever_swallowed]
        if not results and not swallowed:
            continue
        read = _read_by(outputs, min(x.serial for x in (*results, *swallowed)))
        hiding = [_hiding(read, x) for x in results] + [x for x in read if swallowed and _swallows_unseen(x, swallowed)]
        for equation in filter(None, hiding):
            raise HiddenPathError(
                f"gradients: the outputs depend on an input by a path inside {equation.op.name}, which cannot be "
                "followed from here. Take the gradient inside that function. To leave the path out, go on with "
                "x = xp.copy(x), and ask about that copy"
            )
