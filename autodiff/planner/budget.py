"""A way to plan goes in. Its plan comes out, or the plain expansion if planning takes many times as long as that.

    in:  a planner that never ends, for grad(sin)(x)
    out: cos(x) * 1, as written

The plain expansion can itself be exponential, so the two take turns: each time that the planner has used up its
allowance, the plain expansion gets a fraction of that. If it does not end either, the allowance grows.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from autodiff.derivatives.custom import CustomRule
from autodiff.planner.plain import expand_plainly
from prims.cost import work
from prims.ir.effort import Meter, metered
from prims.ir.options import LimitError
from prims.ir.program import Program

# The planner gives up at the first multiple. From the second on, a rival to a plan at hand gets little time of its own.
_MULTIPLE, _MULTIPLE_FOR_RIVALS = 13, 4
# The plain expansion counts as at least this many steps. XLA takes longer to compile than the planner then gets.
_LEAST_STEPS = 3000
# What the plain expansion gets for a program that the planner refuses.
_LAST_RESORT = 50_000
# A step takes about as long as this much work. A rival may take, for free, as long as one run of the plan at hand.
_WORK_PER_STEP = 2**19


class _OverBudget(BaseException):
    """Not an `Exception`, because it passes through users' rules on its way out."""


def _give_up() -> None:
    raise _OverBudget


class Budget:
    def __init__(self, program: Program) -> None:
        self.plain: Program | None = None
        self._program, self._hopeless, self._cut_short = program, False, False
        # The steps of the plain expansion, or until it has ended, a lower bound.
        self._steps = _LEAST_STEPS
        self._meter = Meter(_MULTIPLE_FOR_RIVALS * self._steps, self._overrun)
        # What had been spent when each of the rivals that are being planned was begun.
        self._rivals: list[int] = []
        rules = [node.params.get("rule") for node in program.walk()]
        # What such a rule raises in a mode that the planner chose rules out that plan, and not the program.
        imported = any(isinstance(rule, CustomRule) and rule.is_imported for rule in rules)
        self._refusals = (Exception,) if imported else ()

    def _allowance(self) -> float:
        if self.plain is None:
            return _MULTIPLE_FOR_RIVALS * self._steps
        # The plan that was written costs about what the plain expansion does, and as much again for local tangents.
        each = [max(_MULTIPLE_FOR_RIVALS * self._steps, start + 2 * self._steps) for start in self._rivals]
        return min([_MULTIPLE * self._steps, *each])

    def _overrun(self) -> None:
        if self.plain is None:
            self._expand_within(2 * self._steps)
        self._meter.allowed = self._allowance()
        if self.plain is not None and self._meter.spent > self._meter.allowed:
            self._cut_short = True
            _give_up()

    def _expand_within(self, steps: int) -> None:
        meter = Meter(0 if self._hopeless else steps, _give_up)
        try:
            with suppress(_OverBudget), metered(meter):
                self.plain = expand_plainly(self._program)
        except (LimitError, TypeError, ValueError, *self._refusals):
            # As written it is too large, or asks a loop or a rule for a mode that it lacks.
            self._hopeless = True
        self._steps = steps if self.plain is None else max(meter.spent, _LEAST_STEPS)

    def run(self, plan: Callable[[], Program]) -> Program:
        """The plan, or `plain` if that must stand in for it."""
        planned = None
        try:
            with suppress(_OverBudget), metered(self._meter):
                planned = plan()
        except LimitError:
            if self.plain is None:
                self._expand_within(_LAST_RESORT)
            if self.plain is None:
                raise
        except self._refusals:
            self._cut_short = True
        if planned is None and self.plain is None:
            self.plain = expand_plainly(self._program)
        # A plan whose rivals were cut short may be far worse than they are.
        found = [program for program in (planned, self.plain if self._cut_short or not planned else None) if program]
        return min(found, key=lambda program: work(program.nodes).total) if len(found) > 1 else found[0]

    @contextmanager
    def for_a_rival(self, at_stake: int = 0) -> Iterator[None]:
        """The block is left early if it costs too much or passes a limit. The plan at hand has the work `at_stake`."""
        self._rivals.append(self._meter.spent)
        self._meter.spent -= min(at_stake // _WORK_PER_STEP, _LAST_RESORT)
        self._meter.allowed = self._allowance()
        try:
            with suppress(_OverBudget, LimitError, *self._refusals):
                yield
        finally:
            self._meter.spent = max(self._meter.spent, self._rivals.pop())
