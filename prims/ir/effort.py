"""Counting the steps that building a program takes, so that a caller can bound them."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass

from prims.ir.options import setting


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


def metered(meter: Meter) -> AbstractContextManager[None]:
    return setting(_current, meter)


def unmetered() -> AbstractContextManager[None]:
    return metered(Meter(math.inf, lambda: None))
