"""Keep the memory of a program's large values from one call to the next, on the CPU.

XLA asks the allocator for its scratch memory in one piece on every call. Above 32 MiB glibc maps new pages each time,
and to touch them takes as long as the arithmetic. So large values that XLA stores anyway become further results, and
the next call is donated their buffers.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import jit
from jax.extend.core import get_opaque_trace_state

from prims.cost import last_uses, peak_bytes
from prims.ir.graph import PICK, Node
from prims.ir.program import Program
from prims.ir.types import is_float
from prims.primitives import elementwise as ew
from prims.primitives.contraction import dot
from prims.primitives.control import scan
from prims.primitives.convolution import conv
from prims.primitives.indexing import gather
from prims.target import MIB

Function = Callable[..., list[Any]]
# Gives a program as a function that JAX can trace.
Emit = Callable[[Program], Function]

# The workspaces of all programs together. Those that ran least recently are let go.
MOST_BYTES = 256 * MIB
# Our estimate of the peak knows of no fusion, so it is higher than XLA's scratch memory.
_LEAST_PEAK, _SHARE_OF_PEAK = 48 * MIB, 2 / 3
_LEAST_VALUE = MIB // 4
_STORED = (dot, conv, gather, ew.once, ew.exp, ew.tanh)


def values_to_keep(program: Program) -> list[Node]:
    """The stored values that live longest."""
    if (peak := peak_bytes(program.nodes)) < _LEAST_PEAK:
        return []
    until, room, kept = last_uses(program.nodes), min(_SHARE_OF_PEAK * peak, MOST_BYTES), []
    lives = {node: until[node] - at for at, node in enumerate(program.nodes) if _is_large_and_stored(node)}
    for node in sorted(lives, key=lives.__getitem__, reverse=True):
        if node.type.nbytes <= room and node not in program.outputs:
            kept.append(node)
            room -= node.type.nbytes
    return kept


def _is_large_and_stored(node: Node) -> bool:
    stored = node.inputs[0].op is scan if node.op is PICK else node.op in _STORED
    return stored and bool(node.level) and is_float(node.dtype) and node.type.nbytes >= _LEAST_VALUE


class _Workspace(NamedTuple):
    buffers: Sequence[Any]
    nbytes: int
    # Whether the arguments were placed on a device. If the buffers differed in that, JAX would compile again.
    committed: bool


_idle: weakref.WeakKeyDictionary[Function, _Workspace] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def compile_with_workspace(program: Program, emit: Emit) -> Function:
    """The program as a compiled function of arrays."""
    plain = jit(emit(program))
    if not (kept := values_to_keep(program)):
        return plain
    with_kept, types = emit(Program(program.inputs, [*program.outputs, *kept])), [node.type for node in kept]
    reusing = jit(lambda _, *arguments: with_kept(*arguments), donate_argnums=0, keep_unused=True)
    allocate = jit(lambda: [jnp.zeros(type_.shape, type_.dtype) for type_ in types])
    count, nbytes = len(program.outputs), sum(type_.nbytes for type_ in types)

    def run(*arguments: Any) -> list[Any]:
        # JAX's checks would look into the kept values, whose NaNs may yet be discarded.
        if not is_eager() or jax.debug_nans.value or jax.debug_infs.value:
            return plain(*arguments)  # type: ignore[no-any-return]
        committed = any(getattr(argument, "committed", False) for argument in arguments)
        if (buffers := _take(reusing, committed)) is None:
            buffers = jax.device_put(allocate(), jax.devices()[0] if committed else None)
        results = reusing(buffers, *arguments)
        _leave(reusing, _Workspace(results[count:], nbytes, committed))
        return results[:count]  # type: ignore[no-any-return]

    return run


def _take(owner: Function, committed: bool) -> Sequence[Any] | None:
    with _lock:
        found = _idle.pop(owner, None)
    if found is None or found.committed != committed:
        return None
    try:
        found.buffers[0].block_until_ready()
    except jax.errors.JaxRuntimeError:
        # The results of that call carry its error. It must not reach this one.
        return None
    return found.buffers


def _leave(owner: Function, workspace: _Workspace) -> None:
    with _lock:
        _idle[owner] = workspace
        while sum(own.nbytes for own in _idle.values()) > MOST_BYTES:
            del _idle[next(iter(_idle))]


def is_eager() -> bool:
    """Whether JAX computes at once, and does not trace."""
    here = get_opaque_trace_state()
    with jax.core.eval_context():
        return bool(here == get_opaque_trace_state())
