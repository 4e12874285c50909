"""Run the shares of a `parallel` equation at once, each on a core of its own.

Within one executable XLA gives two loops the same scratch memory, so they run in turn, and it spreads each small
operation over the cores, which moves the data from cache to cache. Executables that different threads launch do run
side by side. So the program is cut at each such equation. The threads only launch; the results stay asynchronous.
"""

import itertools
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any, NamedTuple

import jax
from jax import jit

from prims.ir.graph import PICK, Node, topological
from prims.ir.operators import x64_enabled
from prims.ir.program import Program
from prims.primitives.parallel import arguments_by_share, parallel
from prims.primitives.shape import broadcast
from prims.runtime.workspace import Emit, Function, compile_with_workspace

# A share has its core to itself, so it is quickest as one sequence of whole operations, on the widest vectors.
_ON_ONE_CORE = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_prefer_vector_width": 512,
}


class _Stage(NamedTuple):
    run: Function
    reads: Sequence[Node]
    # `None` for a result that nothing uses.
    gives: Sequence[Node | None]


def has_threads(program: Program) -> bool:
    return any(node.op is parallel for node in program.nodes)


def compile_with_threads(program: Program, emit: Emit) -> Function:
    """The program as a compiled function of arrays."""
    cuts = [node for node in program.nodes if node.op is parallel]
    picks = {(node.inputs[0], node.params["index"]): node for node in program.nodes if node.op is PICK}
    stages, known = [], set(program.inputs)

    def compute(nodes: Sequence[Node]) -> None:
        reads = _boundary(nodes, known.__contains__)
        stages.append(_Stage(compile_with_workspace(Program(reads, nodes), emit), reads, nodes))
        known.update(nodes)

    for cut in cuts:
        compute(_kept_from_before(cut, program, known))
        results = [picks.get((cut, at)) for at in range(len(cut.types))]
        stages.append(_Stage(_AtOnce(cut, emit), cut.inputs, results))
        known.update(filter(None, results))
    compute(program.outputs)

    in_one_piece = jit(emit(program))

    def run(*arguments: Any) -> list[Any]:
        if jax.debug_nans.value or jax.debug_infs.value:
            # JAX checks the results of every executable, and what passes between stages may yet be discarded.
            return in_one_piece(*arguments)  # type: ignore[no-any-return]
        values: dict[Node | None, Any] = dict(zip(program.inputs, arguments))
        for stage in stages:
            values.update(zip(stage.gives, stage.run(*[values[node] for node in stage.reads])))
        return [values[node] for node in program.outputs]

    return run


def _boundary(outputs: Sequence[Node], is_end: Callable[[Node], bool]) -> list[Node]:
    """The ends that a walk back from `outputs` reaches first."""
    passed = topological(outputs, enter=lambda node: not is_end(node))
    return list(filter(is_end, dict.fromkeys(itertools.chain(outputs, *[node.inputs for node in passed]))))


def _kept_from_before(cut: Node, program: Program, known: set[Node]) -> list[Node]:
    """The operands of `cut`, and what is computed on the way to them and read again later."""
    before = set(topological(cut.inputs, known))

    def is_stored(node: Node) -> bool:
        computed = node in before or (node.op is PICK and node.inputs[0] in before)
        return node in known or (computed and bool(node.level) and node.op is not broadcast)

    later = _boundary(program.outputs, lambda node: node is cut or is_stored(node))
    return [node for node in dict.fromkeys([*cut.inputs, *later]) if node not in known and node is not cut]


class _AtOnce:
    def __init__(self, cut: Node, emit: Emit) -> None:
        self._params, self._x64 = cut.params, x64_enabled()
        self._nested = jit(emit(cut.params["body"]))
        self._alone = jit(emit(cut.params["body"]), compiler_options=_ON_ONE_CORE)
        self._compiled = False

    def __call__(self, *operands: Any) -> list[Any]:
        first, *others = shares = arguments_by_share(operands, self._params["consts"], self._params["count"])
        if any(isinstance(operand, jax.core.Tracer) for operand in operands):
            return [result for share in shares for result in self._nested(*share)]
        if not self._compiled:
            # Or every thread would compile it.
            self._alone.lower(*first).compile()
            self._compiled = True
        launched: list[Future[list[Any]]] = [Future() for _ in others]
        for at, (future, share) in enumerate(zip(launched, others)):
            _launcher(at).put((future, self._launch, share))
        return list(itertools.chain(self._alone(*first), *[future.result() for future in launched]))

    def _launch(self, *share: Any) -> list[Any]:
        with jax.enable_x64(self._x64), jax.debug_nans(False), jax.debug_infs(False):
            return self._alone(*share)  # type: ignore[no-any-return]


@cache
def _launcher(number: int) -> queue.SimpleQueue[Any]:
    """The queue of one thread. A pool might give two shares to one thread, and refuses work once `main` has ended."""
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def serve(future: Future[Any], function: Function, arguments: Sequence[Any]) -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    def serve_forever() -> None:
        while True:
            serve(*requests.get())

    threading.Thread(target=serve_forever, name=f"prims-launcher-{number}", daemon=True).start()
    return requests
