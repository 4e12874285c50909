"""Holds the planner to a multiple of the plain expansion's CPU time, and stops it there."""

import gc
import signal
import time

import autodiff as ad

MOST_TIMES = 20
# A plain expansion counts as at least this long: the planner's own budget has such a floor, and below it cold caches
# decide the ratio.
LEAST_SECONDS = 0.06


class SlowPlanning(AssertionError):
    pass


class _Stopped(BaseException):
    """No `except Exception` in the engine may swallow it."""


def _stop(*_):
    raise _Stopped


def _planned(function, arguments, planner, limit=0.0):
    """The planned program, and the seconds from the end of tracing. A limit of zero is none."""
    started = []

    def traced(*arguments):
        results = function(*arguments)
        started.append(time.thread_time())
        signal.setitimer(signal.ITIMER_VIRTUAL, limit)
        return results

    handler = signal.signal(signal.SIGVTALRM, _stop)
    gc.disable()
    try:
        with ad.options(planner=planner):
            program = ad.make_program(traced, "planned")(*arguments)
        return program, time.thread_time() - started[-1]
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        gc.enable()


def expanded_plainly(function, arguments):
    return _planned(function, arguments, planner=False)


def planned_in_time(function, arguments, plain_seconds):
    """It is too slow only if it is so twice."""
    for _ in range(2):
        try:
            return _planned(function, arguments, True, MOST_TIMES * max(plain_seconds, LEAST_SECONDS))[0]
        except _Stopped:
            plain_seconds = max(plain_seconds, expanded_plainly(function, arguments)[1])
    raise SlowPlanning(f"slow planning: over {MOST_TIMES} times the plain expansion's {plain_seconds:.3f} s")
