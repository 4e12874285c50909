"""Holds the planner to a multiple of the plain expansion's CPU time, and stops it there."""

import gc
import signal
import time

import autodiff as ad

MOST_TIMES = 20
# A plain expansion counts as at least this long: the planner's own budget has such a floor, and below it cold caches
# decide the ratio.
LEAST_SECONDS = 0.07


class SlowPlanning(AssertionError):
    pass


class _Stopped(BaseException):
    """No `except Exception` in the engine may swallow it."""


def _stop(*_):
    raise _Stopped


def _made(function, arguments, stage, limit=0.0):
    """The program at a stage, and the seconds from the end of tracing. A limit of zero is none."""
    started = []

    def traced(*arguments):
        results = function(*arguments)
        started.append(time.thread_time())
        signal.setitimer(signal.ITIMER_VIRTUAL, limit)
        return results

    handler = signal.signal(signal.SIGVTALRM, _stop)
    gc.disable()
    try:
        program = ad.make_program(traced, stage)(*arguments)
        return program, time.thread_time() - started[-1]
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        gc.enable()


def expanded_plainly(function, arguments):
    with ad.options(planner=False):
        return _made(function, arguments, "planned")


def made_in_time(function, arguments, stage, plain_seconds):
    """The program at a stage. If that takes long, planning is timed alone, and is too slow only if it is so twice."""
    for timed in (stage, "planned", "planned"):
        try:
            program, _ = _made(function, arguments, timed, MOST_TIMES * max(plain_seconds, LEAST_SECONDS))
            return program if timed == stage else ad.make_program(function, stage)(*arguments)
        except _Stopped:
            plain_seconds = max(plain_seconds, expanded_plainly(function, arguments)[1])
    raise SlowPlanning(f"slow planning: over {MOST_TIMES} times the plain expansion's {plain_seconds:.3f} s")
