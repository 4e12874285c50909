"""Counting the steps that building a program takes, so that a caller can bound them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Meter:
    """`overrun` is called when more than `allowed` steps are spent. It allows more, or raises."""

    allowed: float
    overrun: Callable[[], None]
    spent: int = 0


_current: ContextVar[Meter | None] = ContextVar("meter", default=None)


def spend(steps: int = 1) -> None:
    if (meter := _current.get()) is not None:
        meter.spent += steps
        if meter.spent > meter.allowed:
            meter.overrun()


@contextmanager
def metered(meter: Meter) -> Iterator[None]:
    token = _current.set(meter)
    try:
        yield
    finally:
        _current.reset(token)
