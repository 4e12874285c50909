"""Switches and limits of the compiler. They are part of every cache key."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax


class LimitError(RuntimeError):
    """A program went past one of the limits in `options`."""


class Options(NamedTuple):
    planner: bool = True
    simplify: bool = True
    reorder: bool = True
    tiling: bool = True
    layout: bool = True
    fuse_reductions: bool | None = None
    max_fused_operands: int = 8
    memory_budget: int | None = None
    threads: int | None = None
    matmul_precision: str = "highest"
    max_order: int = 64
    max_operations: int = 250_000
    max_equations: int = 2_000_000
    max_jacobian_bytes: int = 8 * 2**30


_current: ContextVar[Options] = ContextVar("options", default=Options())  # noqa: B039
current_options = _current.get
# `jax.jit` traces again when this changes, so no function of ours keeps the options of its first call there.
_seen_by_jax = jax.make_user_context(None)


@contextmanager
def options(**changes: Any) -> Iterator[None]:
    """Change the compiler's switches and limits within a `with` block, in this thread.

    planner: plan derivatives; if false, expand them as written, innermost first.
    simplify: fold constants, delay broadcasts, and merge and prune loops.
    reorder: after `simplify`, multiply large products out in the cheapest order.
    tiling: run a large batch in tiles that fit `memory_budget`, shared among `threads`.
    layout: order axes for fast products, and merge products. On a GPU, stack what travels through a layer.
    fuse_reductions: make one pass of several reductions: where it pays (`None`), wherever it is legal, or never.
    max_fused_operands: the most reductions that become one.
    memory_budget: bytes of scratch memory that tiling aims at; `None` is the platform's default.
    threads: the most CPU cores among which tiling shares out a batch; `None` is all that the process may use.
    matmul_precision: a `jax.lax.Precision` by name. "default" allows TF32 on a GPU.
    max_order: the deepest nest of derivatives.
    max_operations: the most operators that a function may apply while it is traced.
    max_equations: the most equations that one stage of compilation may build, or is foreseen to.
    max_jacobian_bytes: the largest dense Jacobian or Hessian.
    """
    if unknown := changes.keys() - set(Options._fields):
        raise TypeError(f"options: there is no option {min(unknown)!r}; choose from {', '.join(Options._fields)}")
    if (threads := changes.get("threads")) is not None and not (isinstance(threads, int) and threads > 0):
        raise ValueError(f"options: threads must be a positive integer or None, not {threads!r}")
    chosen = current_options()._replace(**changes)
    with using(chosen), _seen_by_jax(None if chosen == Options() else chosen):
        yield


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def using(chosen: Options) -> AbstractContextManager[None]:
    return setting(_current, chosen)


def check_order(order: int) -> None:
    if order > (limit := current_options().max_order):
        raise LimitError(
            f"derivatives are nested more than {limit} deep. If that is meant, raise the limit with "
            "ad.options(max_order=...); if a function differentiates itself, end the recursion"
        )
