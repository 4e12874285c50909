"""Runs one program in every way, against the interpreter on the plain expansion of its derivatives."""

import random
import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from unittest import mock

import jax
import numpy as np

import autodiff as ad
from autodiff import planner
from prims import interpreter
from prims.ir.operators import decompose
from prims.ir.validate import validate
from prims.passes import blocks, layout, products
from prims.passes.pipeline import optimize
from prims.passes.target import Target
from prims.threads import has_threads
from tests.fuzzing.programs import draw

TOLERANCE, FLOAT32_TOLERANCE = 1e-9, 2e-5
PASSES = ("simplify", "tiling", "layout", "fuse_reductions")
TINY_BUDGETS = (64, 64, 300, 1500)
_QUICKLY = {"xla_backend_optimization_level": 0}


@dataclass
class Report:
    counts: Counter = field(default_factory=Counter)
    failures: list = field(default_factory=list)
    unjudged: list = field(default_factory=list)
    operators: set = field(default_factory=set)


def distance(found, expected):
    """The largest difference, as a share of the largest entry or of 1. Infinite if types differ or for a NaN."""
    if [(np.shape(x), x.dtype) for x in found] != [(np.shape(x), x.dtype) for x in expected]:
        return np.inf
    gaps = [np.abs(a - b).max(initial=0) / np.abs(b).max(initial=1) for a, b in zip(map(np.asarray, found), expected)]
    return max(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf))


def _rounding_matters(program, values, expected, gap):
    """Whether errors the size of rounding in each equation move the result that far: a kink, or bad conditioning."""
    noise, run_equation = np.random.default_rng(0), interpreter.run_equation

    def shaken(node, operands):
        results = run_equation(node, operands)
        if not node.level or node.op.multiple or node.dtype not in (np.float32, np.float64):
            return results
        # What lies on the grid is at a kink on purpose, and is exact.
        (y,), size = results, 4 * np.finfo(node.dtype).eps
        return [np.asarray(y + (y % 0.25 != 0) * (np.abs(y) + 0.1) * noise.normal(0, size, y.shape), y.dtype)]

    with mock.patch.object(interpreter, "run_equation", shaken), np.errstate(all="ignore"):
        moves = (distance(interpreter.interpret(program, values), expected) for _ in range(6))
        return any(move > min(gap, 1e-3) / 30 for move in moves)


@contextmanager
def _passes_at_any_size():
    """They would pass over programs as small as these."""
    with (
        mock.patch.multiple(layout, _LEAST_SIDE=1, _LEAST_PRODUCT=1, _LEAST_SLAB=1, _LEAST_ROWS=8),
        mock.patch.multiple(products, _LEAST_ENTRIES=1, _LEAST_RATIO=0),
        mock.patch.multiple(blocks, _WORK_PER_LAUNCH=1, _LEAST_SHARE=1),
    ):
        yield


def _evaluated(f):
    return lambda *arguments: ad.evaluate(f(*arguments))


class _Trial:
    def __init__(self, seed, source, counts):
        self.source, self.counts, self.random = source, counts, random.Random(f"legs {seed}")
        self.arguments, self.leg = list(source.arguments.values()), "tracing"

    def verdict(self, xla_share, jax_share):
        on_xla, on_jax = self.random.random() < xla_share, self.random.random() < jax_share
        traced = ad.make_program(self.source.on_engine(), "traced")(*self.arguments)
        self.values, self.leg = [*self.arguments, *map(np.asarray, traced._constants)], "planner off"
        with ad.options(planner=False):
            plain = planner.plan(traced._ir)
        expected = self._interpreted(plain)
        if not all(np.isfinite(y).all() for y in expected):
            return "not judged: not finite"
        for found in self._large_legs() if self.source.is_large else self._legs(traced._ir, on_xla, on_jax):
            if (gap := distance(found, expected)) > (FLOAT32_TOLERANCE if self.source.has_float32 else TOLERANCE):
                if _rounding_matters(plain, self.values, expected, gap):
                    return "not judged: a kink, or ill-conditioned"
                raise AssertionError(f"off by {gap:.1e}\nfound    {found}\nexpected {expected}")
        self.counts["agreed, but on zeros alone"] += not any(y.any() for y in expected)
        return "agreed"

    def _interpreted(self, program, primitives_only=False):
        validate(program, primitives_only=primitives_only)
        return interpreter.interpret(program, self.values)

    def _legs(self, traced, on_xla, on_jax):
        self.leg = "planned"
        planned = planner.plan(traced)
        yield self._interpreted(planned)
        self.leg = "primitive"
        primitive = decompose(planned)
        yield self._interpreted(primitive, True)
        some = {name: self.random.random() < 0.7 for name in PASSES} | {
            "memory_budget": self.random.choice(TINY_BUDGETS),
            "threads": self.random.choice([1, 2, 3]),
        }
        yield from self._optimized(primitive, some)
        if on_xla:
            options = self.random.choice([{}, some, some, some | {"planner": False}])
            callers = {"ad.jit": ad.jit, "jax.jit": lambda f: jax.jit(_evaluated(f)), "a plain call": _evaluated}
            caller = self.random.choice(["ad.jit", *callers])
            self.leg = f"XLA through {caller} with {options}"
            self.counts["run on XLA"] += 1
            self.counts.update(f"run on XLA, without {name}" for name, on in options.items() if on is False)
            with ad.options(**options), _passes_at_any_size() if options else nullcontext():
                found = jax.tree.leaves(callers[caller](self.source.on_engine())(*self.arguments))
            yield found
        if on_jax:
            self.leg = "JAX"
            function, is_own = self.source.on_jax()
            self.counts["run on JAX" if is_own else "run on JAX, with a borrowed operator"] += 1
            yield jax.tree.leaves(jax.jit(function, compiler_options=_QUICKLY)(*self.arguments))

    def _large_legs(self):
        """What these test is XLA's library kernels, and the passes at the sizes that they were made for."""
        self.counts["large, and run on XLA"] += 1
        some = {name: self.random.random() < 0.5 for name in (*PASSES, "planner")}
        for options, caller in [({"threads": 2}, ad.jit), (some, self.random.choice([ad.jit, jax.jit]))]:
            self.leg = f"XLA through {caller.__module__} with {options}"
            with ad.options(**options):
                found = jax.tree.leaves(caller(self.source.on_engine())(*self.arguments))
            yield found

    def _optimized(self, primitive, some):
        """One pass alone, which shows whether it acts, and a random choice of them."""
        alone = self.random.choice(PASSES)
        choices = {f"{alone} alone": {name: name == alone for name in PASSES}, "some passes": some}
        seen = {primitive}
        for name, options in choices.items():
            self.leg = f"optimized with {options}"
            with ad.options(**some | options), _passes_at_any_size():
                program = optimize(primitive, Target("cpu", devices=self.random.choice([1, 1, 1, 2])).with_threads())
            self.counts["optimized, and shared among threads"] += has_threads(program)
            self.counts[f"optimized by {name}"] += 1
            self.counts[f"optimized by {name}, and changed"] += program != primitive
            if program not in seen:
                seen.add(program)
                yield self._interpreted(program, True)


def judge(seed, report, xla_share=0.0, jax_share=0.0):
    source = draw(seed)
    trial = _Trial(seed, source, report.counts)
    report.counts["programs"] += 1
    report.operators |= {use.record.name for use in source.operators.values()}
    try:
        verdict = trial.verdict(xla_share, jax_share)
        report.counts[verdict] += 1
        if verdict != "agreed":
            report.unjudged.append(f"seed {seed}, {trial.leg}, {verdict}")
    except Exception:
        report.counts["failed"] += 1
        report.failures.append(f"seed {seed}, {trial.leg}\n{source}\n{traceback.format_exc(limit=-4)}")
