"""Planning may take a small multiple of the plain expansion's steps. Past that, the program is expanded as written.

The plain expansion can itself be exponential, so the two take turns: each time that the planner has used up its
allowance, the plain expansion gets a fraction of that. If it does not end either, the allowance grows.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from autodiff.planner.plain import expand_plainly
from prims.effort import Meter, metered
from prims.ir.program import Program
from prims.options import LimitError

# The planner gives up at the first multiple. From the second on, it tries no rival to a plan that it has.
MULTIPLE, _MULTIPLE_FOR_RIVALS = 16, 6
# The plain expansion counts as at least this many steps. XLA takes longer to compile than the planner then gets.
_LEAST_STEPS = 2000
# What the plain expansion gets for a program that the planner refuses.
_LAST_RESORT = 50_000


class _OverBudget(BaseException):
    """Not an `Exception`, because it passes through users' rules on its way out."""


def _give_up() -> None:
    raise _OverBudget


class Budget:
    def __init__(self, program: Program) -> None:
        self.plain: Program | None = None
        self._program, self._hopeless, self._open_rivals = program, False, 0
        # The steps of the plain expansion, or until it has ended, a lower bound.
        self._steps = _LEAST_STEPS
        self._meter = Meter(_MULTIPLE_FOR_RIVALS * self._steps, self._overrun)

    def _overrun(self) -> None:
        if self.plain is None:
            self._expand_within(2 * self._steps)
        multiple = _MULTIPLE_FOR_RIVALS if self._open_rivals or self.plain is None else MULTIPLE
        self._meter.allowed = multiple * self._steps
        if self.plain is not None and self._meter.spent > self._meter.allowed:
            _give_up()

    def _expand_within(self, steps: int) -> None:
        meter = Meter(0 if self._hopeless else steps, _give_up)
        try:
            with suppress(_OverBudget), metered(meter):
                self.plain = expand_plainly(self._program)
        except (LimitError, TypeError, ValueError):
            # As written it is too large, or asks a loop or a rule for a mode that it lacks.
            self._hopeless = True
        self._steps = steps if self.plain is None else max(meter.spent, _LEAST_STEPS)

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """The block is left early, without an error, if `plain` must stand in for its plan."""
        try:
            with suppress(_OverBudget), metered(self._meter):
                yield
        except LimitError:
            if self.plain is None:
                self._expand_within(_LAST_RESORT)
            if self.plain is None:
                raise

    @contextmanager
    def for_a_rival(self) -> Iterator[None]:
        """The block is left early if it costs too much or passes a limit."""
        self._open_rivals += 1
        self._meter.allowed = _MULTIPLE_FOR_RIVALS * self._steps
        try:
            with suppress(_OverBudget, LimitError):
                yield
        finally:
            self._open_rivals -= 1
