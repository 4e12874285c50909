"""The law: with the planner and each pass on, a result that is finite with them off stays finite and agrees."""

import random
import time
import traceback
from dataclasses import dataclass

import jax

import autodiff as ad
from tests.fuzzing.planning_time import SlowPlanning, expanded_plainly, made_in_time
from tests.fuzzing.programs import draw, kind_of
from tests.fuzzing.reference import AGREED, ALL_OFF, UNJUDGED, Disagreement, Reference, run_on_jax
from tests.fuzzing.source import JAX_OUTSIDE

PASSES = ("simplify", "tiling", "layout", "fuse_reductions")
FAILED, REFUSED = "failed", "refused"
# These kinds test what only compiled code or a call outside every transform does.
ALWAYS_ON_XLA = ("rows", "scaled", "tensors", "large")


@dataclass
class Outcome:
    seed: int
    verdict: str = AGREED
    on_xla: bool = False
    on_jax: bool = False
    seconds: float = 0.0
    # For a failure: its first words, such as "wrong number", and all that is known of it.
    symptom: str = ""
    details: str = ""


def _evaluated(f):
    return lambda *arguments: ad.evaluate(f(*arguments))


CALLERS = {
    "ad.jit": lambda source: ad.jit(source.on_engine()),
    "jax.jit": lambda source: jax.jit(_evaluated(source.on_engine())),
    "a plain call": lambda source: _evaluated(source.on_engine()),
    "JAX's derivative of ad.jit": lambda source: jax.jit(source.on_engine(JAX_OUTSIDE)),
}


class _Trial:
    """A leg is one way to run the program."""

    def __init__(self, source, outcome):
        self.source, self.outcome, self.random = source, outcome, random.Random(f"legs {outcome.seed}")
        self.function, self.arguments = source.on_engine(), list(source.arguments.values())
        self.leg, self.verdicts = "tracing", set()

    def verdict(self, xla_share, jax_share):
        on_xla = self.random.random() < xla_share or (xla_share > 0 and kind_of(self.outcome.seed) in ALWAYS_ON_XLA)
        on_jax = self.random.random() < jax_share * (10 if self.source.needs_jax else 1) and self.source.runs_on_jax
        plain = self._unless_refused("everything off", self._plain)
        self.leg = "the reference"
        self.reference = Reference(self.source, plain)
        if self.reference.is_empty:
            return UNJUDGED
        if plain is not None:
            self._check("everything off", lambda: plain)
            for stage, options in self._stages():
                self._check(f"the interpreter with {options}", self._interpreted, stage, options)
        for _ in range(on_xla + self.source.is_large):
            self._check_on_xla()
        if on_jax:
            self.outcome.on_jax = True
            self._check("JAX", run_on_jax, self.source)
        return next(verdict for verdict in (UNJUDGED, AGREED, REFUSED) if verdict in self.verdicts)

    def _unless_refused(self, leg, run, *arguments):
        self.leg = leg
        try:
            return jax.tree.leaves(run(*arguments))
        except (TypeError, ValueError):
            if not self.source.may_be_refused:
                raise
            self.verdicts.add(REFUSED)
            return None

    def _check(self, leg, run, *arguments):
        if (results := self._unless_refused(leg, run, *arguments)) is not None:
            self.verdicts.add(self.reference.verdict(results))

    def _plain(self):
        program, self.plain_seconds = expanded_plainly(self.function, self.arguments)
        return program.interpret(*self.arguments)

    def _tiling(self, budgets):
        return {"memory_budget": self.random.choice(budgets), "threads": self.random.choice([1, 1, 2, 3])}

    def _some_passes(self):
        return {name: self.random.random() < 0.7 for name in ALL_OFF}

    def _stages(self):
        """All together; and the planner alone, one pass or several, since one can hide another's fault."""
        planner_alone = "planned", {"planner": True}
        if self.source.is_large:
            return [planner_alone]
        # The interpreter is slow on many small blocks.
        optimized = lambda options: ("optimized", options | self._tiling(self.source.budgets[-3:]))
        alone = optimized(ALL_OFF | {self.random.choice(PASSES): True})
        several = optimized(self._some_passes() | {"planner": False})
        return [optimized(dict.fromkeys(ALL_OFF, True)), self.random.choice([*[alone] * 4, several, planner_alone])]

    def _interpreted(self, stage, options):
        with ad.options(**options):
            program = made_in_time(self.function, self.arguments, stage, self.plain_seconds)
        return program.interpret(*self.arguments)

    def _compiled(self, caller, options, x64):
        with ad.options(**options), jax.enable_x64(x64):
            results = jax.block_until_ready(CALLERS[caller](self.source)(*self.arguments))
        self.outcome.on_xla = True
        return results

    def _check_on_xla(self):
        callers = ["ad.jit", "ad.jit", "jax.jit"]
        # Without a transform, a plain call would leave the arithmetic to NumPy.
        callers += ["a plain call"] * (self.source.mentions("ad.", "outer.") and not self.source.is_large)
        callers += ["a plain call"] * 5 * self.source.mentions("ad.variable(")
        callers += ["JAX's derivative of ad.jit"] * 2 * self.source.mentions("outer.")
        tiling = {"threads": 2} if self.source.is_large else self._tiling(self.source.budgets)
        options = self.random.choice([{}, tiling, tiling, tiling, tiling | self._some_passes()])
        caller, x64 = self.random.choice(callers), self.source.needs_float64 or self.random.random() < 0.3
        leg = f"XLA through {caller} with {options}{' and x64 off' * (not x64)}"
        try:
            self._check(leg, self._compiled, caller, options, x64)
        except Disagreement:
            if not self.source.is_extreme or self._xla_agrees_by_itself(caller, x64):
                raise
            self.verdicts.add(UNJUDGED)

    def _xla_agrees_by_itself(self, caller, x64):
        """XLA flushes subnormal numbers and reorders constant factors, which shows at the ends of a type's range."""
        try:
            if caller == "jax.jit":
                # There, `/` and `*` on the arguments are JAX's own.
                self.reference.verdict(jax.tree.leaves(jax.jit(self.source.on_jax())(*self.arguments)))
            return self.reference.verdict(jax.tree.leaves(self._compiled(caller, ALL_OFF, x64))) == AGREED
        except Disagreement:
            return False


def judge(seed, xla_share=0.0, jax_share=0.0):
    outcome, start = Outcome(seed), time.process_time()
    trial = _Trial(draw(seed), outcome)
    try:
        outcome.verdict = trial.verdict(xla_share, jax_share)
    except Exception as error:
        is_finding = isinstance(error, Disagreement | SlowPlanning)
        outcome.verdict, outcome.symptom = FAILED, str(error).split(":")[0] if is_finding else "error"
        outcome.details = f"{trial.leg}\n{error if is_finding else traceback.format_exc(limit=-4)}\n{trial.source}"
    outcome.seconds = time.process_time() - start
    return outcome
